//! What a request's handler may ask of the connection that the request came on.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use super::replies::Replies;

/// A client's connection, whose replies may have ranges of files of type `F`.
#[allow(async_fn_in_trait, reason = "the futures never leave their thread")]
pub trait Connection<F>: 'static {
    fn client_address(&self) -> SocketAddr;

    /// The name of the listener that accepted it.
    fn listener(&self) -> &str;

    fn replies(&self) -> &Rc<Replies<F>>;

    /// Whether it can bring no more requests.
    fn is_hung_up(&self) -> bool;

    /// Completes soon after it can bring no more requests. A request that waits long, such as a
    /// fetch, uses this to stop early.
    async fn hung_up(&self);

    /// Waits for `time`, during which the client doesn't count as idle. The caller reads no
    /// requests meanwhile.
    async fn pause_reading(&self, time: Duration);

    /// Counts `work` as time spent computing, and lets the shard's other work run once enough of
    /// it has added up.
    async fn yield_after(&self, work: Duration);
}
