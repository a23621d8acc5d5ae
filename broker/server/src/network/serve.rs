//! Serves an accepted connection, a client's or a peer's, from its first frame to its last.

use std::convert::Infallible;
use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use compio::runtime::{JoinHandle, spawn};
use penstock_auth::ListenerSecurity;

use crate::connection::{ConnectionPermit, Receiver, Session, TcpConnection};
use crate::env::{Context, ServerEnv};
use penstock_node::api::Requests;
use penstock_node::connection::{Closing, MemoryPermit};
use penstock_node::mailbox::ShardId;
use penstock_node::peer::{self, Handshake, Hello, Protocol, ProtocolKind};

/// How long a connection beyond the limits has to prove that it is a peer's.
const UNPROVEN_GRACE: Duration = Duration::from_secs(5);

/// A connection on its way to a shard.
pub(super) struct Incoming {
    pub stream: TcpStream,
    pub peer: SocketAddr,
    pub listener: String,
    pub origin: Origin,
}

/// How a connection comes to a shard.
pub(super) enum Origin {
    /// It has just been accepted.
    Accepted(ConnectionPermit),
    /// Another shard has found it to be a peer's, and had already read `unread` from it.
    Moved {
        session: Option<Box<Session>>,
        protocol: Protocol,
        unread: Vec<u8>,
    },
}

/// Spawns the task that serves a connection on this shard.
pub(super) fn start(context: &Rc<Context>, incoming: Incoming) {
    let Incoming {
        stream,
        peer,
        listener,
        origin,
    } = incoming;
    let connection = Rc::new(TcpConnection::new(
        stream,
        peer,
        listener,
        context.budget.clone(),
    ));
    let key = context
        .transport()
        .accepted
        .borrow_mut()
        .insert(connection.clone());
    let context = context.clone();
    let serve = async move {
        match serve(&context, &connection, origin).await {
            Closing::Gone | Closing::Moved | Closing::Idle => {}
            cause => {
                context.warn_rate_limited(format_args!("closing connection from {peer}: {cause}"))
            }
        }
        context.transport().accepted.borrow_mut().remove(key);
    };
    spawn(serve).detach();
}

/// Receiving, sending and the deadlines are a task each, so that none is polled for another's sake.
async fn serve(context: &Rc<Context>, connection: &Rc<TcpConnection>, origin: Origin) -> Closing {
    let sending = connection.clone();
    let shared = context.partitions.shared.clone();
    let sender = spawn(async move { sending.send_replies(shared.disk()).await });
    let mut watchdog = spawn_watchdog(context, connection, context.config().connections_max_idle);
    // A client counts against the connection quotas until its last reply has been sent.
    let mut connection_permit = None;
    let Err(cause) = receive(
        context,
        connection,
        origin,
        &mut connection_permit,
        &mut watchdog,
    )
    .await;
    connection.finish(cause);
    let _ = sender.await;
    connection.take_cause()
}

/// Does the TLS handshake and the login that the listener asks for, within their deadline.
async fn authenticate(
    context: &Rc<Context>,
    connection: &Rc<TcpConnection>,
    listener_security: &Arc<ListenerSecurity>,
    receiver: &mut Receiver<'_>,
) -> Result<Requests<ServerEnv>, Closing> {
    let to_abort = connection.clone();
    let limit = context.config().security.login_timeout;
    let _deadline =
        (listener_security.tls.is_some() || listener_security.sasl.is_some()).then(|| {
            spawn(async move {
                compio::time::sleep(limit).await;
                let cause = "it took longer than connection.authentication.timeout.ms";
                to_abort.abort(Closing::Authentication(cause.into()));
            })
        });
    let mut principal = listener_security
        .sasl
        .is_none()
        .then(penstock_auth::anonymous);
    if let Some(tls) = &listener_security.tls {
        let shared = listener_security.clone();
        let config =
            context.run_blocking(move || shared.tls.as_ref().map(penstock_auth::Tls::server));
        let config = config.await?.ok_or(Closing::Gone)?;
        let session = connection.accept_tls(config, context).await?;
        if let Some(principal) = &mut principal {
            let named = tls.principal(session.peer_certificates());
            *principal = named.map_err(Closing::Authentication)?;
        }
        connection.replace_session(Some(session));
    }
    let mut requests = Requests::new(
        context.clone(),
        connection.clone(),
        listener_security.clone(),
        principal,
    );
    if let Some(sasl) = &listener_security.sasl {
        receiver.set_max_request_bytes(sasl.max_frame_bytes);
        while requests.principal().is_none() {
            let (frame, memory_permit) = receiver.next().await.map_err(|cause| match cause {
                Closing::RequestSize { size, limit } => Closing::Authentication(format!(
                    "a request claims {size} bytes, and sasl.server.max.receive.size is {limit}"
                )),
                other => other,
            })?;
            requests.handle(frame, memory_permit).await?;
        }
        receiver.set_max_request_bytes(context.config().socket_request_max_bytes);
    }
    Ok(requests)
}

fn spawn_watchdog(
    context: &Context,
    connection: &Rc<TcpConnection>,
    max_idle: Duration,
) -> JoinHandle<()> {
    let watched = connection.clone();
    let receive_timeout = context.config().request_receive_timeout;
    spawn(async move { watched.enforce_deadlines(max_idle, receive_timeout).await })
}

/// Who is on a new connection.
enum Caller {
    /// A client, with its first request.
    Client(Box<Requests<ServerEnv>>, Bytes, MemoryPermit),
    Peer(Hello, Protocol),
}

/// Authenticates a new connection. Its next frame tells a client from a peer, which must then prove
/// that it knows the cluster's secret.
async fn identify(
    context: &Rc<Context>,
    connection: &Rc<TcpConnection>,
    receiver: &mut Receiver<'_>,
) -> Result<Caller, Closing> {
    let security = &context.node.security;
    let listener_security = (security.for_listener(&connection.listener))
        .expect("every listener has security settings");
    let requests = authenticate(context, connection, listener_security, receiver).await?;
    let (frame, memory_permit) = receiver.next().await?;
    let takes_peers = connection.listener == context.config().inter_broker_listener;
    let Some(hello) = Hello::decode(&frame).filter(|_| takes_peers) else {
        return Ok(Caller::Client(Box::new(requests), frame, memory_permit));
    };
    let principal = requests.principal().ok_or(Closing::Gone)?;
    let image = context.view().image.clone();
    (security.check_member(
        listener_security,
        &image.access,
        principal,
        connection.peer.ip(),
    ))
    .map_err(Closing::Authentication)?;
    if let Some(refusal) = Protocol::refusal(&frame) {
        connection.replies.reserve().fill(peer::sized(&refusal));
        connection.replies.until_sent().await;
    }
    let (hello, protocol) = hello?;
    hello.check(context.node.id, &image)?;

    let handshake = Handshake::new(&image, &frame);
    let challenge = handshake.challenge();
    connection.replies.reserve().fill(peer::sized(&challenge));
    handshake.verify(&challenge, &receiver.next().await?.0)?;
    connection.replies.until_sent().await;
    Ok(Caller::Peer(hello, protocol))
}

/// Reads and handles frames until the connection ends. A client's permit is left in `kept_permit`.
async fn receive(
    context: &Rc<Context>,
    connection: &Rc<TcpConnection>,
    origin: Origin,
    kept_permit: &mut Option<ConnectionPermit>,
    watchdog: &mut JoinHandle<()>,
) -> Result<Infallible, Closing> {
    let config = context.config();
    let mut receiver = Receiver::new(
        connection,
        config.socket_request_max_bytes,
        config.request_receive_timeout,
    );
    let protocol = match origin {
        Origin::Accepted(connection_permit) => {
            let too_many =
                (connection_permit.exceeded_limit()).map(|limit| Closing::TooMany(limit.into()));
            let _deadline = too_many.map(|cause| {
                let to_abort = connection.clone();
                spawn(async move {
                    compio::time::sleep(UNPROVEN_GRACE).await;
                    to_abort.abort(cause);
                })
            });
            let caller = Box::pin(identify(context, connection, &mut receiver)).await?;
            match (caller, connection_permit.exceeded_limit()) {
                (Caller::Client(..), Some(limit)) => return Err(Closing::TooMany(limit.into())),
                (Caller::Client(mut requests, frame, memory_permit), None) => {
                    *kept_permit = Some(connection_permit);
                    requests.handle(frame, memory_permit).await?;
                    loop {
                        let (frame, memory_permit) = receiver.next().await?;
                        requests.handle(frame, memory_permit).await?;
                    }
                }
                (Caller::Peer(hello, protocol), _) => {
                    move_to_matching_shard(
                        context,
                        connection,
                        &hello,
                        protocol,
                        receiver.unread(),
                    )?;
                    protocol
                }
            }
        }
        Origin::Moved {
            session,
            protocol,
            unread,
        } => {
            connection.replace_session(session);
            receiver.resume(&unread);
            protocol
        }
    };
    receiver.trust_as_peer();
    // A peer may be idle for any time. Dropping the old watchdog's handle cancels it.
    *watchdog = spawn_watchdog(context, connection, Duration::MAX);
    receive_from_peer(context, &mut receiver, protocol).await
}

/// Gives a peer's connection to the shard with its sender's number, and fails as `Moved`, unless
/// that shard is this one. Nodes assign partitions to shards alike, so most of the connection's
/// messages are for that shard.
fn move_to_matching_shard(
    context: &Context,
    connection: &TcpConnection,
    hello: &Hello,
    protocol: Protocol,
    unread: &[u8],
) -> Result<(), Closing> {
    let target = ShardId(hello.shard % context.shard_sender.mailboxes.shards().len());
    if target != context.shard_sender.here
        && let Ok(stream) = connection.duplicate_socket()
    {
        let incoming = Incoming {
            stream,
            peer: connection.peer,
            listener: connection.listener.clone(),
            origin: Origin::Moved {
                session: connection.replace_session(None),
                protocol,
                unread: unread.to_vec(),
            },
        };
        context
            .shard_sender
            .send(target, move |target| start(target, incoming));
        return Err(Closing::Moved);
    }
    Ok(())
}

async fn receive_from_peer(
    context: &Context,
    receiver: &mut Receiver<'_>,
    protocol: Protocol,
) -> Result<Infallible, Closing> {
    if protocol.kind == ProtocolKind::Transactions {
        loop {
            context.route(protocol.decode_message(&receiver.next().await?.0)?);
        }
    }
    loop {
        let (envelope, records) = protocol.decode(&receiver.next().await?.0)?;
        context.receive(envelope, records);
    }
}
