//! Serves a connection from its first request to its last reply.

use std::convert::Infallible;
use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use compio::runtime::{JoinHandle, spawn};

use crate::api::Requests;
use crate::connection::{Closing, Connection, Receiver};
use crate::context::Context;
use crate::mailbox::ShardId;
use crate::peer::{self, Hello, Protocol};

/// When the broker stops, how long it goes on reading from clients that keep sending.
const READ_GRACE: Duration = Duration::from_millis(500);
/// And how long after that it waits for them to take their replies.
const REPLY_GRACE: Duration = Duration::from_secs(3);

/// `unread` is what another shard has taken off the socket already.
pub(super) fn start(
    context: &Rc<Context>,
    (stream, unread): (TcpStream, Vec<u8>),
    peer: SocketAddr,
    listener: String,
) {
    let connection = Rc::new(Connection::new(
        stream,
        peer,
        listener,
        context.budget.clone(),
    ));
    let key = context.connections.borrow_mut().insert(connection.clone());
    let context = context.clone();
    let serve = async move {
        match serve(&context, &connection, unread).await {
            Closing::Gone | Closing::Moved => {}
            idle @ Closing::Idle => tracing::info!("closing connection from {peer}: {idle}"),
            cause => context.complain(format_args!("closing connection from {peer}: {cause}")),
        }
        context.connections.borrow_mut().remove(key);
        context.node.connections.fetch_sub(1, Relaxed);
    };
    spawn(serve).detach();
}

/// Receiving, sending and the deadlines are a task each, so that none is polled for another's sake.
async fn serve(context: &Rc<Context>, connection: &Rc<Connection>, unread: Vec<u8>) -> Closing {
    let (sending, site) = (connection.clone(), context.partitions.site.clone());
    let sender = spawn(async move { sending.send_replies(site.disk()).await });
    let config = context.config();
    let mut watchdog = watch(context, connection, config.connections_max_idle);
    let mut receiver = Receiver::new(
        connection,
        config.socket_request_max_bytes,
        config.request_receive_timeout,
    );
    receiver.resume(&unread);
    drop(unread);
    let Err(cause) = receive(context, connection, receiver, &mut watchdog).await;
    connection.finish(cause);
    let _ = sender.await;
    connection.take_cause()
}

fn watch(context: &Context, connection: &Rc<Connection>, max_idle: Duration) -> JoinHandle<()> {
    let (watched, receive_timeout) = (connection.clone(), context.config().request_receive_timeout);
    spawn(async move { watched.enforce_deadlines(max_idle, receive_timeout).await })
}

/// The first frame tells a client from a peer.
async fn receive(
    context: &Rc<Context>,
    connection: &Rc<Connection>,
    mut receiver: Receiver<'_>,
    watchdog: &mut JoinHandle<()>,
) -> Result<Infallible, Closing> {
    let (frame, charge) = receiver.next().await?;
    let takes_peers = connection.listener == context.config().inter_broker_listener;
    let Some(hello) = Hello::decode(&frame).filter(|_| takes_peers) else {
        let mut requests = Requests::new(context.clone(), connection.clone());
        requests.handle(frame, charge).await?;
        loop {
            let (frame, charge) = receiver.next().await?;
            requests.handle(frame, charge).await?;
        }
    };
    let (hello, protocol) = hello?;
    hello.check(context.node.id, &context.view().image)?;
    // Nodes deal partitions to shards alike, so this is most likely where its messages are for.
    let home = ShardId(hello.shard % context.post.mailboxes.shards().len());
    if home != context.post.here
        && let Ok(stream) = connection.duplicate_socket()
    {
        let unread = [
            &(frame.len() as u32).to_be_bytes(),
            &frame[..],
            receiver.unread(),
        ]
        .concat();
        let (peer, listener) = (connection.peer, connection.listener.clone());
        context.node.connections.fetch_add(1, Relaxed);
        context.post.send(home, move |home| {
            start(home, (stream, unread), peer, listener)
        });
        return Err(Closing::Moved);
    }
    drop((frame, charge));
    receiver.trust_as_peer();
    *watchdog = watch(context, connection, Duration::MAX);
    if protocol == Protocol::Transactions {
        loop {
            context.route(peer::decode_note(&receiver.next().await?.0)?);
        }
    }
    loop {
        let (envelope, records) = peer::decode(&receiver.next().await?.0)?;
        let (id, view) = (envelope.partition, context.view());
        // A message that comes before its partition's metadata is dropped, and sent again.
        match view
            .route_by_id(id.topic)
            .and_then(|route| route.locate(id.index))
        {
            Ok((owner, _)) if owner == context.post.here => {
                context.partitions.receive(&envelope, records)
            }
            Ok((owner, _)) => context.post.send(owner, move |owner| {
                owner.partitions.receive(&envelope, records)
            }),
            Err(_) => {}
        }
    }
}

/// Handles the requests that have already arrived, sends their replies, and closes the shard's
/// connections. A client that won't let that finish is cut off.
pub(crate) async fn drain(context: Rc<Context>) {
    type Stage = (fn(&Connection), Duration);
    let stages: [Stage; 3] = [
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
