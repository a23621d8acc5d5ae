//! Serves a connection from its first request to its last reply.

use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use compio::runtime::spawn;

use crate::api::Requests;
use crate::connection::{Closing, Connection, Receiver};
use crate::context::Context;

/// When the broker stops, how long it goes on reading from clients that keep sending.
const READ_GRACE: Duration = Duration::from_millis(500);
/// And how long after that it waits for them to take their replies.
const REPLY_GRACE: Duration = Duration::from_secs(3);

pub(super) fn start(context: &Rc<Context>, stream: TcpStream, peer: SocketAddr, listener: String) {
    let connection = Rc::new(Connection::new(
        stream,
        peer,
        listener,
        context.budget.clone(),
    ));
    let key = context.connections.borrow_mut().insert(connection.clone());
    let context = context.clone();
    let serve = async move {
        match serve(&context, &connection).await {
            Closing::Gone => {}
            idle @ Closing::Idle => tracing::info!("closing connection from {peer}: {idle}"),
            cause => context.complain(format_args!("closing connection from {peer}: {cause}")),
        }
        context.connections.borrow_mut().remove(key);
        context.node.connections.fetch_sub(1, Relaxed);
    };
    spawn(serve).detach();
}

/// Receiving, sending and the deadlines are a task each, so that none is polled for another's sake.
async fn serve(context: &Rc<Context>, connection: &Rc<Connection>) -> Closing {
    let config = context.config();
    let (max_idle, receive_timeout) = (config.connections_max_idle, config.request_receive_timeout);
    let (watched, sending, store) = (
        connection.clone(),
        connection.clone(),
        context.partitions.store.clone(),
    );
    let _watchdog =
        spawn(async move { watched.enforce_deadlines(max_idle, receive_timeout).await });
    let sender = spawn(async move { sending.send_replies(store.disk()).await });

    let mut receiver = Receiver::new(connection, config.socket_request_max_bytes, receive_timeout);
    let mut requests = Requests::new(context.clone(), connection.clone());
    let cause = loop {
        let handled = match receiver.next().await {
            Ok((frame, charge)) => requests.handle(frame, charge).await,
            Err(cause) => Err(cause),
        };
        if let Err(cause) = handled {
            break cause;
        }
    };
    drop((receiver, requests));
    connection.finish(cause);
    let _ = sender.await;
    connection.take_cause()
}

/// Handles the requests that have already arrived, sends their replies, and closes the shard's
/// connections. A client that won't let that finish is cut off.
pub(crate) async fn drain(context: Rc<Context>) {
    let stages: [(fn(&Connection), Duration); 3] = [
        (Connection::stop_waiting_for_requests, READ_GRACE),
        (|connection| connection.finish(Closing::Gone), REPLY_GRACE),
        (|connection| connection.abort(Closing::Gone), Duration::ZERO),
    ];
    for (apply, grace) in stages {
        context
            .connections
            .borrow()
            .iter()
            .for_each(|(_, connection)| apply(connection));
        let deadline = Instant::now() + grace;
        while !context.connections.borrow().is_empty() && Instant::now() < deadline {
            compio::time::sleep(Duration::from_millis(2)).await;
        }
    }
}
