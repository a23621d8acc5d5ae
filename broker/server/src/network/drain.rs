//! Closes a shard's connections gracefully when the broker stops.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use penstock_node::connection::Closing;
use slab::Slab;

use crate::connection::TcpConnection;

/// How long a stopping broker goes on reading from clients that keep sending.
const READ_GRACE: Duration = Duration::from_millis(500);
/// How long it then waits for clients to take their replies.
const REPLY_GRACE: Duration = Duration::from_secs(3);

/// The open connections that a shard has accepted, from clients and peers.
pub(crate) type Accepted = RefCell<Slab<Rc<TcpConnection>>>;

/// Handles the requests that have already arrived, sends their replies, and closes the shard's
/// connections. A client that won't let that finish is cut off.
pub async fn drain(accepted: &Accepted) {
    close_all(
        accepted,
        READ_GRACE,
        TcpConnection::stop_waiting_for_requests,
    )
    .await;
    close_all(accepted, REPLY_GRACE, |it| it.finish(Closing::Gone)).await;
    close_all(accepted, Duration::ZERO, |it| it.abort(Closing::Gone)).await;
}

/// Applies `close` to every connection, and waits for at most `grace` until all have ended.
async fn close_all(accepted: &Accepted, grace: Duration, close: fn(&TcpConnection)) {
    accepted
        .borrow()
        .iter()
        .for_each(|(_, connection)| close(connection));
    let deadline = Instant::now() + grace;
    while !accepted.borrow().is_empty() && Instant::now() < deadline {
        compio::time::sleep(Duration::from_millis(2)).await;
    }
}
