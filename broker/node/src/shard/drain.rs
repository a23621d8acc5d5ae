//! Closes a shard's connections gracefully when the broker stops.

use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::connection::{Closing, Connection};
use crate::context::Context;

/// How long a stopping broker goes on reading from clients that keep sending.
const READ_GRACE: Duration = Duration::from_millis(500);
/// How long it then waits for clients to take their replies.
const REPLY_GRACE: Duration = Duration::from_secs(3);

/// Handles the requests that have already arrived, sends their replies, and closes the shard's
/// connections. A client that won't let that finish is cut off.
pub async fn drain(context: Rc<Context>) {
    close_all(&context, READ_GRACE, Connection::stop_waiting_for_requests).await;
    close_all(&context, REPLY_GRACE, |it| it.finish(Closing::Gone)).await;
    close_all(&context, Duration::ZERO, |it| it.abort(Closing::Gone)).await;
}

/// Applies `close` to every connection, and waits for at most `grace` until all have ended.
async fn close_all(context: &Context, grace: Duration, close: fn(&Connection)) {
    context
        .connections
        .borrow()
        .iter()
        .for_each(|(_, connection)| close(connection));
    let deadline = Instant::now() + grace;
    while !context.connections.borrow().is_empty() && Instant::now() < deadline {
        compio::time::sleep(Duration::from_millis(2)).await;
    }
}
