//! One shard's connections to its peers.
//!
//! A connection is opened by the first message that needs it. Nothing is ever sent again here: what
//! can't go out is dropped, and replication's streams and the senders of `PeerMessage`s recover
//! from that.

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::net::{SocketAddr, TcpStream};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use compio::runtime::{spawn, spawn_blocking};
use futures_util::future::join;
use penstock_auth::{ListenerSecurity, Security};
use penstock_client::{ClientError, address};
use penstock_engine::disk::{CompioDisk, CompioFile};
use penstock_metadata::{BrokerState, Endpoint, Image, NodeId};
use penstock_replication::{Envelope, Lane, Records};
use rustc_hash::FxHashMap;

use crate::connection::{Receiver, Session, TcpConnection};
use penstock_node::connection::{Budget, Closing};
use penstock_node::mailbox::ShardId;
use penstock_node::peer::{self, Handshake, Hello, Outgoing, Protocol, ProtocolKind};
use penstock_node::peer_message::PeerMessage;

/// The time allowed for connecting, and for each step of the TLS handshake and the login.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// The time allowed for the peer's answer to the hello, which may come from a busy shard.
const PROOF_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CHALLENGE_BYTES: usize = 1024;
/// `TCP_USER_TIMEOUT`. After a long network partition, TCP would wait up to two minutes between
/// retransmissions. A new connection doesn't.
const USER_TIMEOUT_MS: u32 = 8000;
const RECONNECT_AFTER: Duration = Duration::from_millis(100);
/// Credits bound the records on a connection. This bounds the small messages that pile up for a
/// peer that has stopped reading.
const MAX_QUEUED_MESSAGES: usize = 200_000;

/// Record bytes pushed to followers, by the way they went.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sent {
    pub from_memory: u64,
    pub by_sendfile: u64,
}

enum Link {
    /// With the frames that wait for the connection.
    Connecting(Vec<Outgoing<CompioFile>>),
    Up(Rc<TcpConnection>, Protocol),
    /// Frames are dropped until `RECONNECT_AFTER` has passed.
    Down,
}

/// Names one connection to one incarnation of a peer.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct LinkKey {
    peer: NodeId,
    broker_epoch: i64,
    /// `None` for the connection that carries [`PeerMessage`]s.
    lane: Option<Lane>,
}

/// A socket that has been through its listener's TLS handshake and login.
struct Opened {
    socket: TcpStream,
    address: SocketAddr,
    session: Option<Box<Session>>,
}

pub struct Links {
    me: NodeId,
    shard: ShardId,
    security: Arc<Security>,
    /// This broker's own listener for peers.
    listener: String,
    /// The last reason for which a peer refused a connection.
    last_refusal: RefCell<String>,
    disk: CompioDisk,
    image: RefCell<Arc<Image>>,
    links: RefCell<FxHashMap<LinkKey, Link>>,
    sent: Cell<Sent>,
    on_break: Box<dyn Fn(NodeId)>,
}

impl Links {
    /// `on_break` is told of each peer to which messages may have been lost.
    pub fn new(
        me: NodeId,
        shard: ShardId,
        security: Arc<Security>,
        listener: String,
        on_break: impl Fn(NodeId) + 'static,
    ) -> Links {
        Links {
            me,
            shard,
            security,
            listener,
            last_refusal: RefCell::default(),
            disk: CompioDisk::for_current_runtime(),
            image: RefCell::default(),
            links: RefCell::default(),
            sent: Cell::default(),
            on_break: Box::new(on_break),
        }
    }

    pub fn sent(&self) -> Sent {
        self.sent.get()
    }

    /// Takes later metadata, and closes the connections to peers that have restarted or are fenced.
    pub fn update(&self, image: Arc<Image>) {
        self.image.replace(image);
        for (key, link) in self.links.borrow().iter() {
            if let (Link::Up(connection, _), None) = (link, self.endpoint(*key)) {
                connection.abort(Closing::Gone);
            }
        }
    }

    pub fn send_replication(
        self: &Rc<Self>,
        to: NodeId,
        lane: Lane,
        envelope: Envelope,
        records: Records<CompioFile>,
    ) {
        let mut sent = self.sent.get();
        match &records {
            Records::Memory(_) => sent.from_memory += records.size() as u64,
            Records::Stored(_) => sent.by_sendfile += records.size() as u64,
        }
        let key = LinkKey {
            peer: to,
            broker_epoch: envelope.to_epoch,
            lane: Some(lane),
        };
        if self.enqueue(key, Outgoing::Envelope(envelope, records)) {
            self.sent.set(sent);
        }
    }

    pub fn send_peer_message(self: &Rc<Self>, to: NodeId, message: PeerMessage) {
        let epoch = self.image.borrow().brokers.get(&to).map(|it| it.epoch);
        if let Some(broker_epoch) = epoch {
            let key = LinkKey {
                peer: to,
                broker_epoch,
                lane: None,
            };
            self.enqueue(key, Outgoing::Message(message));
        }
    }

    /// Queues a frame, opening the connection if need be. Gives false if the frame was dropped.
    fn enqueue(self: &Rc<Self>, key: LinkKey, frame: Outgoing<CompioFile>) -> bool {
        let mut links = self.links.borrow_mut();
        let link = links.entry(key).or_insert_with(|| {
            spawn(self.clone().run_link(key)).detach();
            Link::Connecting(Vec::new())
        });
        match link {
            Link::Down => return false,
            Link::Connecting(queue) if queue.len() >= MAX_QUEUED_MESSAGES => return false,
            Link::Connecting(queue) => queue.push(frame),
            Link::Up(connection, _) if connection.replies.backlog() >= MAX_QUEUED_MESSAGES => {
                connection.abort(Closing::Gone);
                return false;
            }
            Link::Up(connection, protocol) => {
                connection.replies.reserve().fill(protocol.encode(frame))
            }
        }
        true
    }

    /// Where an incarnation of a peer listens, unless it has been fenced, replaced or removed.
    fn endpoint(&self, key: LinkKey) -> Option<Endpoint> {
        let image = self.image.borrow();
        let broker = image.brokers.get(&key.peer).filter(|broker| {
            broker.epoch == key.broker_epoch && broker.state != BrokerState::Fenced
        })?;
        broker.endpoint(&broker.peer_listener).cloned()
    }

    /// Runs one connection from its opening to its end.
    async fn run_link(self: Rc<Self>, key: LinkKey) {
        let mut was_up = false;
        if let Some(endpoint) = self.endpoint(key)
            && let Some(opened) = self.open(key.peer, endpoint).await
        {
            was_up = true;
            self.send_until_closed(key, opened).await;
        }
        self.links.borrow_mut().insert(key, Link::Down);
        compio::time::sleep(RECONNECT_AFTER).await;
        self.links.borrow_mut().remove(&key);
        if was_up && key.lane.is_some_and(|lane| lane != Lane::Answers) {
            (self.on_break)(key.peer);
        }
    }

    async fn open(&self, peer: NodeId, endpoint: Endpoint) -> Option<Opened> {
        // While a cluster moves to another inter-broker listener, a peer may name one that this
        // node doesn't have. The settings of this node's own are then used.
        let listener_security = self.security.for_listener(&endpoint.listener);
        let listener_security = listener_security
            .or(self.security.for_listener(&self.listener))?
            .clone();
        let cause = match spawn_blocking(move || connect(&endpoint, &listener_security))
            .await
            .ok()?
        {
            Ok(opened) => return Some(opened),
            Err(cause) => cause,
        };
        // A peer that is merely down isn't worth a warning.
        let is_unreachable = cause.downcast_ref().is_some_and(|cause| {
            !matches!(cause, ClientError::Tls(_) | ClientError::Authentication(_))
        });
        if !is_unreachable {
            self.warn_once(peer, &*cause);
        }
        None
    }

    /// Authenticates a new connection as a peer's, and sends frames on it until it ends.
    async fn send_until_closed(&self, key: LinkKey, opened: Opened) {
        let connection = Rc::new(TcpConnection::new(
            opened.socket,
            opened.address,
            String::new(),
            Rc::new(Budget::new(usize::MAX)),
        ));
        connection.replace_session(opened.session);
        let talk = async {
            let mut receiver = Receiver::new(&connection, MAX_CHALLENGE_BYTES, Duration::MAX);
            let proving = self.prove(key, &connection, &mut receiver);
            match compio::time::timeout(PROOF_TIMEOUT, proving).await {
                Ok(Ok(protocol)) if self.endpoint(key).is_some() => {
                    self.flush(key, &connection, protocol);
                    // The peer sends no more, so a read ends only when the connection does.
                    let _ = receiver.next().await;
                }
                Ok(Err(cause @ (Closing::Authentication(_) | Closing::BadRequest(_)))) => {
                    self.warn_once(key.peer, &cause)
                }
                _ => {}
            }
            connection.abort(Closing::Gone);
        };
        join(pin!(connection.send_replies(&self.disk)), pin!(talk)).await;
    }

    /// Says hello, and exchanges proofs of the cluster's secret.
    async fn prove(
        &self,
        key: LinkKey,
        connection: &Rc<TcpConnection>,
        receiver: &mut Receiver<'_>,
    ) -> Result<Protocol, Closing> {
        let image = self.image.borrow().clone();
        let hello = Hello {
            cluster_id: image.cluster_id.clone(),
            from: self.me,
            shard: self.shard.0,
            to: key.peer,
            nonce: rand::random(),
        };
        let kind = key
            .lane
            .map_or(ProtocolKind::Transactions, |_| ProtocolKind::Replication);
        let hello = hello.encode(kind);
        connection.replies.reserve().fill(peer::sized(&hello));
        let (challenge, _) = receiver.next().await?;
        let protocol = Protocol::settle(kind, &challenge)?;
        let answer = Handshake::new(&image, &hello).answer(&challenge)?;
        connection.replies.reserve().fill(peer::sized(&answer));
        Ok(protocol)
    }

    /// Sends what has waited for the connection, and has later frames go straight to it.
    fn flush(&self, key: LinkKey, connection: &Rc<TcpConnection>, protocol: Protocol) {
        let up = Link::Up(connection.clone(), protocol);
        if let Some(Link::Connecting(queue)) = self.links.borrow_mut().insert(key, up) {
            queue
                .into_iter()
                .for_each(|frame| connection.replies.reserve().fill(protocol.encode(frame)));
        }
    }

    /// Logs a refusal, unless its reason is the same as the last one.
    fn warn_once(&self, peer: NodeId, cause: &dyn Error) {
        if self.last_refusal.replace(cause.to_string()) != cause.to_string() {
            tracing::warn!(
                peer_node = peer.0,
                "can't connect to broker {peer}: {cause}"
            );
        }
    }
}

/// Resolving a name, the handshake and the login block, so this runs in the runtime's pool.
fn connect(
    endpoint: &Endpoint,
    listener_security: &ListenerSecurity,
) -> Result<Opened, Box<dyn Error + Send + Sync>> {
    let connector = listener_security.connector()?.with_timeout(CONNECT_TIMEOUT);
    let client = connector.connect(&address(&endpoint.host, endpoint.port.into()))?;
    let (socket, tls) = client.into_parts();
    crate::connection::prepare(&socket)?;
    rustix::net::sockopt::set_tcp_user_timeout(&socket, USER_TIMEOUT_MS)?;
    let address = socket.peer_addr().map_err(ClientError::Io)?;
    Ok(Opened {
        socket,
        address,
        session: tls.map(Session::new),
    })
}
