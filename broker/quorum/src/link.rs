//! The calling end of a connection to a controller listener, made again whenever it is needed.
//!
//! Calls overlap, and any can be cancelled without harm to the others. A failed call says whether
//! the peer may have seen it.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use penstock_auth::Security;
use penstock_config::Address;
use penstock_metadata::{Image, NodeId};
use tokio::io::{BufReader, ReadHalf};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::secure::{self, Stream};
use super::types::generation;
use super::wire::{self, Answer, Lineage, Question, RaftMessage, Refusal, Request, Response};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const QUEUED_FRAMES: usize = 16;

/// The metadata and the keys that this node holds.
#[derive(Clone)]
pub(super) struct Holdings {
    pub node: NodeId,
    /// The cluster that the data folder named at the start.
    pub folder_cluster: Option<String>,
    /// This node's controller listener, if it has one.
    pub address: Option<Address>,
    pub images: watch::Receiver<Arc<Image>>,
    pub security: Arc<Security>,
    /// See [`Lineage::wants_cluster`].
    pub wants_cluster: Arc<AtomicBool>,
    /// The cluster in whose place this node's was [founded](super::second_cluster).
    pub earlier_cluster: watch::Sender<Option<String>>,
}

impl Holdings {
    pub(super) fn image(&self) -> Arc<Image> {
        self.images.borrow().clone()
    }

    pub(super) fn lineage(&self) -> Lineage {
        let image = self.image();
        let applied = || Some(image.cluster_id.clone()).filter(|id| !id.is_empty());
        let cluster = self.folder_cluster.clone().or_else(applied);
        Lineage {
            node: self.node,
            wants_cluster: cluster.is_none() && self.wants_cluster.load(Ordering::Relaxed),
            cluster,
            generation: generation(image.version),
            address: self.address.clone(),
        }
    }

    pub(super) async fn reach(&self, version: u64) {
        let mut images = self.images.clone();
        if images
            .wait_for(|image| image.version >= version)
            .await
            .is_err()
        {
            // Raft has stopped, and the node stops with it.
            std::future::pending().await
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum CallError {
    #[error(transparent)]
    NotSent(#[from] io::Error),
    #[error("it didn't answer")]
    Unanswered,
}

impl CallError {
    /// Whether the peer's machine says that nothing listens there.
    pub(super) fn is_refused(&self) -> bool {
        matches!(self, CallError::NotSent(error) if error.kind() == io::ErrorKind::ConnectionRefused)
    }
}

pub(super) struct Link {
    pub address: Address,
    holdings: Holdings,
    connection: tokio::sync::Mutex<Line>,
    next_id: AtomicU64,
    /// What was last logged of the peer's being in another cluster.
    reported: Mutex<String>,
}

#[derive(Default)]
struct Line {
    open: Option<Connection>,
    /// A task of its own, since a login can take longer than any one call waits.
    opening: Option<JoinHandle<io::Result<Stream>>>,
    /// The last reason for which the peer refused a connection.
    refusal: String,
}

/// `None` once the connection has ended.
type Calls = Arc<Mutex<Option<HashMap<u64, oneshot::Sender<Answer>>>>>;

#[derive(Clone)]
struct Connection {
    frames: mpsc::Sender<Vec<u8>>,
    calls: Calls,
}

impl Link {
    pub(super) fn new(address: Address, holdings: Holdings) -> Link {
        Link {
            address,
            holdings,
            connection: Default::default(),
            next_id: AtomicU64::new(0),
            reported: Default::default(),
        }
    }

    pub(super) async fn call(&self, body: Question, limit: Duration) -> Result<Answer, CallError> {
        let answer = timeout(limit, self.exchange(body)).await;
        if let Ok(Ok(Answer::Refused(refusal))) = &answer {
            self.note_refusal(refusal);
        }
        answer.unwrap_or(Err(CallError::Unanswered))
    }

    fn note_refusal(&self, refusal: &Refusal) {
        match refusal {
            Refusal::SecondCluster { first, second }
                if self.holdings.lineage().cluster.as_ref() == Some(second) =>
            {
                (self.holdings.earlier_cluster).send_replace(Some(first.clone()));
            }
            Refusal::SecondCluster { .. } | Refusal::OtherCluster(_) => {
                let mut reported = self.reported.lock().expect("no holder panics");
                if std::mem::replace(&mut *reported, refusal.to_string()) != *reported {
                    let text = reported.escape_debug();
                    tracing::error!("the node at {} refuses this one: {text}", self.address);
                }
            }
            _ => {}
        }
    }

    /// Returns when there is no open connection.
    pub(super) async fn closed(&self) {
        let connection = self.connection.lock().await.open.clone();
        if let Some(connection) = connection {
            connection.frames.closed().await;
        }
    }

    async fn exchange(&self, body: Question) -> Result<Answer, CallError> {
        let Connection { frames, calls } = self.connect().await?;
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let is_large = matches!(body, Question::Raft(_, RaftMessage::Snapshot(..)));
        let sender = self.holdings.lineage();
        let frame = wire::encode(Request { id, sender, body }, is_large).await?;
        let ended = || io::Error::from(io::ErrorKind::ConnectionAborted);
        let (reply, answer) = oneshot::channel();
        {
            let mut calls = calls.lock().expect("no holder panics");
            let calls = calls.as_mut().ok_or_else(ended)?;
            calls.retain(|_, reply| !reply.is_closed());
            calls.insert(id, reply);
        }
        frames.send(frame).await.map_err(|_| ended())?;
        answer.await.map_err(|_| CallError::Unanswered)
    }

    async fn connect(&self) -> io::Result<Connection> {
        let mut current = self.connection.lock().await;
        if let Some(open) = current
            .open
            .as_ref()
            .filter(|open| !open.frames.is_closed())
        {
            return Ok(open.clone());
        }
        let (reader, writer) = tokio::io::split(self.open(&mut current).await?);
        let (frames, queue) = mpsc::channel(QUEUED_FRAMES);
        let calls = Calls::new(Mutex::new(Some(HashMap::new())));
        let connection = Connection {
            frames,
            calls: calls.clone(),
        };
        tokio::spawn(async move {
            tokio::select! {
                _ = wire::write_frames(writer, queue) => {}
                _ = read_answers(reader, &calls) => {}
            }
            *calls.lock().expect("no holder panics") = None;
        });
        Ok(current.open.insert(connection).clone())
    }

    async fn open(&self, line: &mut Line) -> io::Result<Stream> {
        loop {
            let is_old = line.opening.as_ref().is_some_and(JoinHandle::is_finished);
            let opening = line.opening.get_or_insert_with(|| {
                let listener_security = self.holdings.security.for_quorum().clone();
                let call = timeout(
                    CONNECT_TIMEOUT,
                    secure::call(self.address.clone(), listener_security),
                );
                tokio::spawn(async { call.await? })
            });
            let opened = opening.await;
            line.opening = None;
            match opened? {
                Err(_) if is_old => {}
                Err(cause) if cause.kind() == io::ErrorKind::InvalidData => {
                    if std::mem::replace(&mut line.refusal, cause.to_string()) != line.refusal {
                        tracing::warn!("can't connect to the voter at {}: {cause}", self.address);
                    }
                    return Err(cause);
                }
                opened => return opened,
            }
        }
    }
}

async fn read_answers(reader: ReadHalf<Stream>, calls: &Calls) -> io::Result<()> {
    let mut reader = BufReader::new(reader);
    loop {
        let length = wire::read_length(&mut reader).await?;
        let Response { id, body } = wire::read_message(&mut reader, length).await?;
        let mut calls = calls.lock().expect("no holder panics");
        if let Some(reply) = calls.as_mut().and_then(|calls| calls.remove(&id)) {
            let _ = reply.send(body);
        }
    }
}
