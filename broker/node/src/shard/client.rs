//! Serves a connection from its first request to its last reply.

use std::convert::Infallible;
use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use compio::runtime::{JoinHandle, spawn};
use penstock_auth::ListenerSecurity;

use crate::api::Requests;
use crate::connection::{Charge, Closing, Connection, Place, Receiver, Session};
use crate::context::Context;
use crate::mailbox::ShardId;
use crate::peer::{self, Handshake, Hello, Protocol};

/// When the broker stops, how long it goes on reading from clients that keep sending.
const READ_GRACE: Duration = Duration::from_millis(500);
/// And how long after that it waits for them to take their replies.
const REPLY_GRACE: Duration = Duration::from_secs(3);

/// How long a connection beyond the limits has to prove that it is a peer's.
const UNPROVEN_GRACE: Duration = Duration::from_secs(5);

/// A connection on its way to a shard.
pub(super) struct Arrival {
    pub stream: TcpStream,
    pub peer: SocketAddr,
    pub listener: String,
    pub stage: Stage,
}

pub(super) enum Stage {
    New(Place),
    /// Another shard has found it to be a peer's.
    Moved {
        session: Option<Box<Session>>,
        protocol: Protocol,
        unread: Vec<u8>,
    },
}

pub(super) fn start(context: &Rc<Context>, arrival: Arrival) {
    let Arrival {
        stream,
        peer,
        listener,
        stage,
    } = arrival;
    let connection = Rc::new(Connection::new(
        stream,
        peer,
        listener,
        context.budget.clone(),
    ));
    let key = context.connections.borrow_mut().insert(connection.clone());
    let context = context.clone();
    let serve = async move {
        match serve(&context, &connection, stage).await {
            Closing::Gone | Closing::Moved | Closing::Idle => {}
            cause => context.complain(format_args!("closing connection from {peer}: {cause}")),
        }
        context.connections.borrow_mut().remove(key);
    };
    spawn(serve).detach();
}

/// Receiving, sending and the deadlines are a task each, so that none is polled for another's sake.
async fn serve(context: &Rc<Context>, connection: &Rc<Connection>, stage: Stage) -> Closing {
    let (sending, env) = (connection.clone(), context.partitions.env.clone());
    let sender = spawn(async move { sending.send_replies(env.disk()).await });
    let mut watchdog = watch(context, connection, context.config().connections_max_idle);
    // A client keeps its place until its last reply has gone.
    let mut place = None;
    let Err(cause) = receive(context, connection, stage, &mut place, &mut watchdog).await;
    connection.finish(cause);
    let _ = sender.await;
    connection.take_cause()
}

/// Does the TLS handshake and the login that the listener asks for, within their deadline.
async fn admit(
    context: &Rc<Context>,
    (connection, listener_security): (&Rc<Connection>, &Arc<ListenerSecurity>),
    receiver: &mut Receiver<'_>,
) -> Result<Requests, Closing> {
    let (late, limit) = (connection.clone(), context.config().security.login_timeout);
    let _deadline =
        (listener_security.tls.is_some() || listener_security.sasl.is_some()).then(|| {
            spawn(async move {
                compio::time::sleep(limit).await;
                let cause = "it took longer than connection.authentication.timeout.ms";
                late.abort(Closing::Authentication(cause.into()));
            })
        });
    let mut principal = listener_security
        .sasl
        .is_none()
        .then(penstock_auth::anonymous);
    if let Some(tls) = &listener_security.tls {
        let lent = listener_security.clone();
        let config = context
            .aside
            .run(move || lent.tls.as_ref().map(penstock_auth::Tls::server));
        let config = config.await?.ok_or(Closing::Gone)?;
        let session = connection.shake_hands(config, &context.aside).await?;
        if let Some(principal) = &mut principal {
            let named = tls.principal(session.peer_certificates());
            *principal = named.map_err(Closing::Authentication)?;
        }
        connection.secure(Some(session));
    }
    let mut requests = Requests::new(
        context.clone(),
        (connection.clone(), listener_security.clone()),
        principal,
    );
    if let Some(sasl) = &listener_security.sasl {
        receiver.set_max_request_bytes(sasl.max_frame_bytes);
        while requests.principal().is_none() {
            let (frame, charge) = receiver.next().await.map_err(|cause| match cause {
                Closing::RequestSize { size, limit } => Closing::Authentication(format!(
                    "a request claims {size} bytes, and sasl.server.max.receive.size is {limit}"
                )),
                other => other,
            })?;
            requests.handle(frame, charge).await?;
        }
        receiver.set_max_request_bytes(context.config().socket_request_max_bytes);
    }
    Ok(requests)
}

fn watch(context: &Context, connection: &Rc<Connection>, max_idle: Duration) -> JoinHandle<()> {
    let (watched, receive_timeout) = (connection.clone(), context.config().request_receive_timeout);
    spawn(async move { watched.enforce_deadlines(max_idle, receive_timeout).await })
}

/// Who is on a new connection.
enum Caller {
    /// With its first request.
    Client(Box<Requests>, Bytes, Charge),
    Peer(Hello, Protocol),
}

/// The first frame after any login tells a client from a peer, which must then prove itself.
async fn identify(
    context: &Rc<Context>,
    connection: &Rc<Connection>,
    receiver: &mut Receiver<'_>,
) -> Result<Caller, Closing> {
    let security = &context.node.security;
    let listener_security =
        (security.for_listener(&connection.listener)).expect("every listener has a gate");
    let requests = admit(context, (connection, listener_security), receiver).await?;
    let (frame, charge) = receiver.next().await?;
    let takes_peers = connection.listener == context.config().inter_broker_listener;
    let Some(hello) = Hello::decode(&frame).filter(|_| takes_peers) else {
        return Ok(Caller::Client(Box::new(requests), frame, charge));
    };
    let principal = requests.principal().ok_or(Closing::Gone)?;
    let image = context.view().image.clone();
    (security.check_member(
        (listener_security, &image.access),
        principal,
        connection.peer.ip(),
    ))
    .map_err(Closing::Authentication)?;
    let (hello, protocol) = hello?;
    hello.check(context.node.id, &image)?;

    let handshake = Handshake::new(&image, &frame);
    let challenge = handshake.challenge();
    connection.reserve_reply().fill(peer::sized(&challenge));
    handshake.verify(&challenge, &receiver.next().await?.0)?;
    connection.replies_sent().await;
    Ok(Caller::Peer(hello, protocol))
}

async fn receive(
    context: &Rc<Context>,
    connection: &Rc<Connection>,
    stage: Stage,
    kept_place: &mut Option<Place>,
    watchdog: &mut JoinHandle<()>,
) -> Result<Infallible, Closing> {
    let config = context.config();
    let mut receiver = Receiver::new(
        connection,
        config.socket_request_max_bytes,
        config.request_receive_timeout,
    );
    let protocol = match stage {
        Stage::New(place) => {
            let too_many = (place.exceeded_limit()).map(|limit| Closing::TooMany(limit.into()));
            let _deadline = too_many.map(|cause| {
                let late = connection.clone();
                spawn(async move {
                    compio::time::sleep(UNPROVEN_GRACE).await;
                    late.abort(cause);
                })
            });
            let caller = Box::pin(identify(context, connection, &mut receiver)).await?;
            match (caller, place.exceeded_limit()) {
                (Caller::Client(..), Some(limit)) => return Err(Closing::TooMany(limit.into())),
                (Caller::Client(mut requests, frame, charge), None) => {
                    *kept_place = Some(place);
                    requests.handle(frame, charge).await?;
                    loop {
                        let (frame, charge) = receiver.next().await?;
                        requests.handle(frame, charge).await?;
                    }
                }
                (Caller::Peer(hello, protocol), _) => {
                    move_home(context, connection, &hello, protocol, receiver.unread())?;
                    protocol
                }
            }
        }
        Stage::Moved {
            session,
            protocol,
            unread,
        } => {
            connection.secure(session);
            receiver.resume(&unread);
            protocol
        }
    };
    receiver.trust_as_peer();
    *watchdog = watch(context, connection, Duration::MAX);
    receive_from_peer(context, &mut receiver, protocol).await
}

/// Gives a peer's connection to the shard with its sender's number, unless that is this one, and
/// then fails as `Moved`. Nodes deal partitions to shards alike, so most messages are for that shard.
fn move_home(
    context: &Context,
    connection: &Connection,
    hello: &Hello,
    protocol: Protocol,
    unread: &[u8],
) -> Result<(), Closing> {
    let home = ShardId(hello.shard % context.shard_sender.mailboxes.shards().len());
    if home != context.shard_sender.here
        && let Ok(stream) = connection.duplicate_socket()
    {
        let arrival = Arrival {
            stream,
            peer: connection.peer,
            listener: connection.listener.clone(),
            stage: Stage::Moved {
                session: connection.secure(None),
                protocol,
                unread: unread.to_vec(),
            },
        };
        context
            .shard_sender
            .send(home, move |home| start(home, arrival));
        return Err(Closing::Moved);
    }
    Ok(())
}

async fn receive_from_peer(
    context: &Context,
    receiver: &mut Receiver<'_>,
    protocol: Protocol,
) -> Result<Infallible, Closing> {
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
            Ok((owner, _)) if owner == context.shard_sender.here => {
                context.partitions.receive(&envelope, records)
            }
            Ok((owner, _)) => context.shard_sender.send(owner, move |owner| {
                owner.partitions.receive(&envelope, records)
            }),
            Err(_) => {}
        }
    }
}

/// Handles the requests that have already arrived, sends their replies, and closes the shard's
/// connections. A client that won't let that finish is cut off.
pub async fn drain(context: Rc<Context>) {
    type Step = (fn(&Connection), Duration);
    let stages: [Step; 3] = [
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
