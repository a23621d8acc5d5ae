//! The calling end of a connection to a controller listener, made again whenever it is needed.
//!
//! Calls overlap, and any can be cancelled without harm to the others. A failed call says whether
//! the peer may have seen it.

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::{
    io::BufReader,
    net::{TcpStream, tcp::OwnedReadHalf},
    sync::{mpsc, oneshot, watch},
    time::timeout,
};

use super::{
    types::generation,
    wire::{self, Answer, Lineage, Question, RaftMessage, Request, Response},
};
use crate::{config::Address, metadata::Image};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const QUEUED_FRAMES: usize = 16;

/// The metadata that this node holds.
#[derive(Clone)]
pub(super) struct Holdings {
    /// The cluster that the data folder named at the start.
    pub folder_cluster: Option<String>,
    pub images: watch::Receiver<Arc<Image>>,
}

impl Holdings {
    pub(super) fn image(&self) -> Arc<Image> {
        self.images.borrow().clone()
    }

    pub(super) fn lineage(&self) -> Lineage {
        let image = self.image();
        let applied = || Some(image.cluster_id.clone()).filter(|id| !id.is_empty());
        Lineage {
            cluster: self.folder_cluster.clone().or_else(applied),
            generation: generation(image.version),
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
    connection: tokio::sync::Mutex<Option<Connection>>,
    next_id: AtomicU64,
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
        }
    }

    pub(super) async fn call(&self, body: Question, limit: Duration) -> Result<Answer, CallError> {
        let answer = timeout(limit, self.exchange(body)).await;
        answer.unwrap_or(Err(CallError::Unanswered))
    }

    /// Returns when there is no open connection.
    pub(super) async fn closed(&self) {
        let connection = self.connection.lock().await.clone();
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
        if let Some(open) = current.as_ref().filter(|open| !open.frames.is_closed()) {
            return Ok(open.clone());
        }
        let open = async {
            let mut stream = TcpStream::connect((&*self.address.host, self.address.port)).await?;
            wire::greet(&mut stream).await.map(|()| stream)
        };
        let (reader, writer) = timeout(CONNECT_TIMEOUT, open).await??.into_split();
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
        Ok(current.insert(connection).clone())
    }
}

async fn read_answers(reader: OwnedReadHalf, calls: &Calls) -> io::Result<()> {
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
