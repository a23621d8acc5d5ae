//! One shard's connections to its peers.
//!
//! A connection is opened by the first message that needs it. Nothing is ever sent again here:
//! what can't go out is dropped, and the leader's streams and the callers recover from that.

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

use super::frames::{self, Hello, Protocol};
use super::proof::Handshake;
use crate::connection::{Budget, Closing, Connection, Receiver, Reply, Session};
use crate::coordinator::PeerMessage;
use crate::mailbox::ShardId;

/// For the connection, and for each step of its handshake and login.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// For the peer's answer to the hello, which a busy shard has to give.
const PROOF_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CHALLENGE_BYTES: usize = 1024;
/// After a long cut, TCP would wait up to two minutes between tries. A new connection doesn't.
const UNACKNOWLEDGED_MS: u32 = 8000;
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
    Connecting(Vec<Reply>),
    Up(Rc<Connection>),
    /// Until it is time to try again.
    Down,
}

/// A peer, its broker epoch, and a lane, or none for notes.
type Key = (NodeId, i64, Option<Lane>);

pub struct Links {
    me: NodeId,
    shard: ShardId,
    security: Arc<Security>,
    /// This broker's own listener for peers.
    listener: String,
    /// The last reason for which a peer refused a connection.
    refusal: RefCell<String>,
    disk: CompioDisk,
    image: RefCell<Arc<Image>>,
    links: RefCell<FxHashMap<Key, Link>>,
    sent: Cell<Sent>,
    on_break: Box<dyn Fn(NodeId)>,
}

impl Links {
    /// `on_break` is told of each peer to which messages may have been lost.
    pub fn new(
        (me, shard): (NodeId, ShardId),
        (security, listener): (Arc<Security>, String),
        on_break: impl Fn(NodeId) + 'static,
    ) -> Links {
        let (image, links, sent, refusal) = Default::default();
        Links {
            me,
            shard,
            security,
            listener,
            refusal,
            disk: CompioDisk::for_current_runtime(),
            image,
            links,
            sent,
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
            if let (Link::Up(connection), None) = (link, self.endpoint(*key)) {
                connection.abort(Closing::Gone);
            }
        }
    }

    pub fn send(
        self: &Rc<Self>,
        to: NodeId,
        lane: Lane,
        envelope: &Envelope,
        records: Records<CompioFile>,
    ) {
        let mut sent = self.sent.get();
        match &records {
            Records::Memory(_) => sent.from_memory += records.size() as u64,
            Records::Stored(_) => sent.by_sendfile += records.size() as u64,
        }
        if self.shard_sender((to, envelope.to_epoch, Some(lane)), || {
            frames::encode(envelope, records)
        }) {
            self.sent.set(sent);
        }
    }

    pub fn send_note(self: &Rc<Self>, to: NodeId, note: &PeerMessage) {
        let epoch = self.image.borrow().brokers.get(&to).map(|it| it.epoch);
        if let Some(epoch) = epoch {
            self.shard_sender((to, epoch, None), || frames::encode_note(note));
        }
    }

    /// Says whether the frame is on its way.
    fn shard_sender(self: &Rc<Self>, key: Key, frame: impl FnOnce() -> Reply) -> bool {
        let mut links = self.links.borrow_mut();
        let link = links.entry(key).or_insert_with(|| {
            spawn(self.clone().maintain(key)).detach();
            Link::Connecting(Vec::new())
        });
        match link {
            Link::Down => return false,
            Link::Connecting(queue) if queue.len() >= MAX_QUEUED_MESSAGES => return false,
            Link::Connecting(queue) => queue.push(frame()),
            Link::Up(connection) if connection.backlog() >= MAX_QUEUED_MESSAGES => {
                connection.abort(Closing::Gone);
                return false;
            }
            Link::Up(connection) => connection.reserve_reply().fill(frame()),
        }
        true
    }

    /// Where an incarnation of a peer listens, unless it has gone.
    fn endpoint(&self, (node, epoch, _): Key) -> Option<Endpoint> {
        let image = self.image.borrow();
        let broker = image
            .brokers
            .get(&node)
            .filter(|broker| broker.epoch == epoch && broker.state != BrokerState::Fenced)?;
        broker.endpoint(&broker.peer_listener).cloned()
    }

    /// Runs one connection from its opening to its end.
    async fn maintain(self: Rc<Self>, key: Key) {
        let mut was_up = false;
        if let Some(endpoint) = self.endpoint(key)
            && let Some(connection) = self.open(key.0, endpoint).await
        {
            was_up = true;
            self.carry(key, connection).await;
        }
        self.links.borrow_mut().insert(key, Link::Down);
        compio::time::sleep(RECONNECT_AFTER).await;
        self.links.borrow_mut().remove(&key);
        if was_up && key.2.is_some_and(|lane| lane != Lane::Answers) {
            (self.on_break)(key.0);
        }
    }

    async fn open(&self, peer: NodeId, endpoint: Endpoint) -> Option<Opened> {
        // While a cluster moves to another listener, a peer's is not yet or no longer ours.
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
        let is_absent = cause.downcast_ref().is_some_and(|cause| {
            !matches!(cause, ClientError::Tls(_) | ClientError::Authentication(_))
        });
        if !is_absent {
            self.warn_once(peer, &*cause);
        }
        None
    }

    async fn carry(&self, key: Key, (socket, address, session): Opened) {
        let connection = Rc::new(Connection::new(
            socket,
            address,
            String::new(),
            Rc::new(Budget::new(usize::MAX)),
        ));
        connection.secure(session);
        let talk = async {
            let mut receiver = Receiver::new(&connection, MAX_CHALLENGE_BYTES, Duration::MAX);
            let proving = self.prove(key, &connection, &mut receiver);
            match compio::time::timeout(PROOF_TIMEOUT, proving).await {
                Ok(Ok(())) if self.endpoint(key).is_some() => {
                    self.flush(key, &connection);
                    // The peer sends no more, so a read ends only when the connection does.
                    let _ = receiver.next().await;
                }
                Ok(Err(cause @ Closing::Authentication(_))) => self.warn_once(key.0, &cause),
                _ => {}
            }
            connection.abort(Closing::Gone);
        };
        join(pin!(connection.send_replies(&self.disk)), pin!(talk)).await;
    }

    /// Says hello, and exchanges proofs of the cluster's secret.
    async fn prove(
        &self,
        key: Key,
        connection: &Rc<Connection>,
        receiver: &mut Receiver<'_>,
    ) -> Result<(), Closing> {
        let image = self.image.borrow().clone();
        let hello = Hello {
            cluster_id: image.cluster_id.clone(),
            from: self.me,
            shard: self.shard.0,
            to: key.0,
            nonce: rand::random(),
        };
        let protocol = key
            .2
            .map_or(Protocol::Transactions, |_| Protocol::Replication);
        let hello = hello.encode(protocol);
        connection.reserve_reply().fill(frames::sized(&hello));
        let (challenge, _) = receiver.next().await?;
        let answer = Handshake::new(&image, &hello).answer(&challenge)?;
        connection.reserve_reply().fill(frames::sized(&answer));
        Ok(())
    }

    /// Sends what has waited for the connection, and has later frames go straight to it.
    fn flush(&self, key: Key, connection: &Rc<Connection>) {
        let up = Link::Up(connection.clone());
        if let Some(Link::Connecting(queue)) = self.links.borrow_mut().insert(key, up) {
            queue
                .into_iter()
                .for_each(|frame| connection.reserve_reply().fill(frame));
        }
    }

    fn warn_once(&self, peer: NodeId, cause: &dyn Error) {
        if self.refusal.replace(cause.to_string()) != cause.to_string() {
            tracing::warn!("can't connect to broker {peer}: {cause}");
        }
    }
}

type Opened = (TcpStream, SocketAddr, Option<Box<Session>>);

/// Resolving a name, the handshake and the login block, so this runs in the runtime's pool.
fn connect(
    endpoint: &Endpoint,
    listener_security: &ListenerSecurity,
) -> Result<Opened, Box<dyn Error + Send + Sync>> {
    let connector = listener_security.connector()?.with_timeout(CONNECT_TIMEOUT);
    let client = connector.connect(&address(&endpoint.host, endpoint.port.into()))?;
    let (socket, tls) = client.into_parts();
    crate::connection::prepare(&socket)?;
    rustix::net::sockopt::set_tcp_user_timeout(&socket, UNACKNOWLEDGED_MS)?;
    let address = socket.peer_addr().map_err(ClientError::Io)?;
    Ok((socket, address, tls.map(Session::new)))
}
