//! The calling end of a connection to a controller listener, made again whenever it is needed.
//!
//! Calls overlap, and any can be cancelled without harm to the others. A failed call says whether
//! the peer may have seen it.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use penstock_config::Address;
use tokio::io::{BufReader, ReadHalf};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::handshake::{self, Opened, Stream};
use super::messages::{
    RaftMessage, Refusal, Request, RequestBody, Response, ResponseBody, VoterStatus,
};
use super::wire::{self, Codec};
use crate::local_state::LocalState;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const STATUS_TIMEOUT: Duration = Duration::from_secs(1);
const QUEUED_FRAMES: usize = 16;

#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    #[error(transparent)]
    NotSent(#[from] io::Error),
    #[error("it didn't answer")]
    Unanswered,
}

impl CallError {
    /// Whether the peer's machine says that nothing listens there.
    pub(crate) fn is_refused(&self) -> bool {
        matches!(self, CallError::NotSent(error) if error.kind() == io::ErrorKind::ConnectionRefused)
    }
}

/// Why a node didn't give its status.
#[derive(Debug, thiserror::Error)]
pub(crate) enum StatusError {
    #[error(transparent)]
    Call(#[from] CallError),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

pub(crate) struct Link {
    pub address: Address,
    local: LocalState,
    connection: tokio::sync::Mutex<ConnectionSlot>,
    next_id: AtomicU64,
    /// The last refusal that was logged about the peer being in another cluster.
    reported: Mutex<String>,
}

#[derive(Default)]
struct ConnectionSlot {
    open: Option<Connection>,
    /// A task of its own, since a login can take longer than any one call waits.
    opening: Option<JoinHandle<io::Result<Opened>>>,
    /// The last reason for which the peer refused a connection.
    refusal: String,
}

/// The calls that await a response, by request id. `None` once the connection has ended.
type Calls = Arc<Mutex<Option<HashMap<u64, oneshot::Sender<ResponseBody>>>>>;

#[derive(Clone)]
struct Connection {
    frames: mpsc::Sender<Vec<u8>>,
    calls: Calls,
    codec: Codec,
}

impl Link {
    pub(crate) fn new(address: Address, local: LocalState) -> Link {
        Link {
            address,
            local,
            connection: Default::default(),
            next_id: AtomicU64::new(0),
            reported: Default::default(),
        }
    }

    pub(crate) async fn call(
        &self,
        body: RequestBody,
        limit: Duration,
    ) -> Result<ResponseBody, CallError> {
        let answer = timeout(limit, self.exchange(body)).await;
        if let Ok(Ok(ResponseBody::Refused(refusal))) = &answer {
            self.note_refusal(refusal);
        }
        answer.unwrap_or(Err(CallError::Unanswered))
    }

    pub(crate) async fn status(&self) -> Result<VoterStatus, StatusError> {
        self.ask_status(RequestBody::Status).await
    }

    pub(crate) async fn ask_status(&self, body: RequestBody) -> Result<VoterStatus, StatusError> {
        match self.call(body, STATUS_TIMEOUT).await? {
            ResponseBody::Status(status) => Ok(status),
            ResponseBody::Refused(refusal) => Err(refusal.into()),
            _ => Err(CallError::Unanswered.into()),
        }
    }

    fn note_refusal(&self, refusal: &Refusal) {
        match refusal {
            Refusal::SecondCluster { first, second }
                if self.local.identity().cluster.as_ref() == Some(second) =>
            {
                (self.local.earlier_cluster).send_replace(Some(first.clone()));
            }
            Refusal::Level { level, .. } if *level > self.local.levels.max => {
                self.local.refused_at.send_replace(Some(*level));
            }
            Refusal::SecondCluster { .. } | Refusal::OtherCluster(_) => {
                let mut reported = self.reported.lock().expect("no holder panics");
                if std::mem::replace(&mut *reported, refusal.to_string()) != *reported {
                    let text = reported.escape_debug();
                    tracing::error!(
                        peer_address = %self.address,
                        "the node at {} refuses this one: {text}",
                        self.address
                    );
                }
            }
            _ => {}
        }
    }

    /// Returns when there is no open connection.
    pub(crate) async fn closed(&self) {
        let connection = self.connection.lock().await.open.clone();
        if let Some(connection) = connection {
            connection.frames.closed().await;
        }
    }

    async fn exchange(&self, body: RequestBody) -> Result<ResponseBody, CallError> {
        let Connection {
            frames,
            calls,
            codec,
        } = self.connect().await?;
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let is_large = matches!(body, RequestBody::Raft(_, RaftMessage::Snapshot(..)));
        let sender = self.local.identity();
        let frame = codec.encode(Request { id, sender, body }, is_large).await?;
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
        let Opened { stream, codec } = self.open(&mut current).await?;
        let (reader, writer) = tokio::io::split(stream);
        let (frames, queue) = mpsc::channel(QUEUED_FRAMES);
        let calls = Calls::new(Mutex::new(Some(HashMap::new())));
        let connection = Connection {
            frames,
            calls: calls.clone(),
            codec,
        };
        tokio::spawn(async move {
            tokio::select! {
                _ = wire::write_frames(writer, queue) => {}
                _ = read_answers(reader, codec, &calls) => {}
            }
            *calls.lock().expect("no holder panics") = None;
        });
        Ok(current.open.insert(connection).clone())
    }

    async fn open(&self, slot: &mut ConnectionSlot) -> io::Result<Opened> {
        loop {
            let is_old = slot.opening.as_ref().is_some_and(JoinHandle::is_finished);
            let opening = slot.opening.get_or_insert_with(|| {
                let listener_security = self.local.security.for_quorum().clone();
                let call = timeout(
                    CONNECT_TIMEOUT,
                    handshake::connect(self.address.clone(), listener_security),
                );
                tokio::spawn(async { call.await? })
            });
            let opened = opening.await;
            slot.opening = None;
            match opened? {
                // That attempt had failed before this call began, so the call gets one of its own.
                Err(_) if is_old => {}
                Err(cause) if cause.kind() == io::ErrorKind::InvalidData => {
                    if std::mem::replace(&mut slot.refusal, cause.to_string()) != slot.refusal {
                        tracing::warn!(
                            peer_address = %self.address,
                            "can't connect to the voter at {}: {cause}",
                            self.address
                        );
                    }
                    return Err(cause);
                }
                opened => return opened,
            }
        }
    }
}

async fn read_answers(reader: ReadHalf<Stream>, codec: Codec, calls: &Calls) -> io::Result<()> {
    let mut reader = BufReader::new(reader);
    loop {
        let length = wire::read_length(&mut reader).await?;
        let Response { id, body } = codec.read_message(&mut reader, length).await?;
        let mut calls = calls.lock().expect("no holder panics");
        if let Some(reply) = calls.as_mut().and_then(|calls| calls.remove(&id)) {
            let _ = reply.send(body);
        }
    }
}
