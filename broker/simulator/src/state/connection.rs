//! A simulated client's connection, as the request handlers see it.

use std::future::pending;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use penstock_engine::disk::sim::SimFile;
use penstock_node::connection::{Connection, Replies};

/// The broker never learns that a simulated client has gone, as when the network is cut.
#[derive(Default)]
pub(crate) struct SimConnection(Rc<Replies<SimFile>>);

impl Connection<SimFile> for SimConnection {
    fn client_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, 0).into()
    }

    fn listener(&self) -> &str {
        "PLAINTEXT"
    }

    fn replies(&self) -> &Rc<Replies<SimFile>> {
        &self.0
    }

    fn is_hung_up(&self) -> bool {
        false
    }

    async fn hung_up(&self) {
        pending().await
    }

    async fn pause_reading(&self, _: Duration) {
        unreachable!("no simulated client has a quota")
    }

    /// Never yields, because computing takes no simulated time.
    async fn yield_after(&self, _: Duration) {}
}
