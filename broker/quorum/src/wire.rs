//! What nodes say to each other on the controller listener. Integers are big-endian.
//!
//! ```text
//! greeting   "PNSTKQRM" | protocol version: u32      each way, once
//! login      where the listener asks for one          see `secure`
//! frame*     length: u32 | JSON                      a `Request`, or a `Response` with its id
//! ```
//!
//! Responses come in any order. A frame's memory grows only as its bytes arrive, and large frames
//! are encoded and decoded off the controller's thread, which must keep time for elections.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use penstock_config::Address;
use penstock_metadata::{Command, Image, NodeId, Outcome};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::admin::{Petition, Verdict};
use super::disk_watch::DiskHealth;
use super::machine::Meta;
use super::types::{Entry, Quorum, Vote, VoterId};

pub(super) const MAGIC: &[u8; 8] = b"PNSTKQRM";
pub(super) const PROTOCOL_VERSION: u32 = 2;
pub(super) const MAX_FRAME_BYTES: u32 = 256 << 20;
/// The most JSON in one command, and in the commands or entries that share a frame.
pub(super) const MAX_BATCH_BYTES: u64 = 64 << 20;
pub(super) const LARGE_FRAME_BYTES: u32 = 256 << 10;
/// How long sent bytes may go unacknowledged. It bounds what queues for a peer that hangs, and
/// spares a healed network TCP's long retransmission delays.
const DEAD_PEER: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub id: u64,
    pub sender: Lineage,
    pub body: Question,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Response {
    pub id: u64,
    pub body: Answer,
}

/// Which metadata a node holds, and where it can be asked for it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Lineage {
    pub node: NodeId,
    /// `None` until it has any.
    pub cluster: Option<String>,
    /// How many times that cluster's quorum had been rebuilt.
    pub generation: u64,
    /// The node's controller listener, if it has one.
    pub address: Option<Address>,
    /// Whether it has no metadata, and every node that it knows of has said the same.
    pub wants_cluster: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Question {
    Status,
    /// The same, of a node that the sender's log names as this voter.
    StatusOf(VoterId),
    Raft(VoterId, RaftMessage),
    /// Asks how far the log is committed. A controller also asks to be a member.
    Join(Option<Applicant>),
    Petition(Petition),
    /// Waits a while for what is committed after this image version.
    Fetch(Option<u64>),
    Submit(Vec<Command>),
    Heartbeat {
        node: NodeId,
        epoch: i64,
        version: u64,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Applicant {
    pub id: VoterId,
    pub address: Address,
    pub asks_to_vote: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) enum RaftMessage {
    Append(AppendEntriesRequest<Quorum>),
    PreVote(VoteRequest<Quorum>),
    Vote(VoteRequest<Quorum>),
    Snapshot(Vote, Meta, Arc<Image>),
    Transfer(TransferLeaderRequest<Quorum>),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Answer {
    Status(Status),
    Appended(StreamAppendResult<Quorum>),
    Voted(VoteResponse<Quorum>),
    Installed(SnapshotResponse<Quorum>),
    Transferred(TransferLeaderResponse<Quorum>),
    /// An image of this version is caught up.
    Joined(u64),
    Verdict(Verdict),
    Entries(Vec<Entry>),
    Image(Arc<Image>),
    /// One for each command.
    Submitted(Vec<Fate>),
    /// With the leader's session timeout.
    Heard(Duration),
    Refused(Refusal),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Status {
    pub id: VoterId,
    /// Whether it leads, with a majority behind it.
    pub leads: bool,
    pub term: u64,
    /// The index of the last entry in its log.
    pub last_index: Option<u64>,
    pub disk: DiskHealth,
    /// Whether its folder holds no metadata at all.
    pub is_empty: bool,
    /// The voters that its settings list.
    pub listed: Vec<i32>,
    /// The voters that its log names.
    pub voters: BTreeMap<NodeId, Address>,
}

/// What became of a submitted command.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Fate {
    Applied(Outcome, u64),
    /// It isn't in any log, so it can be sent again.
    NotLogged,
    DiskFull,
    Unknown,
}

/// Why a request wasn't acted on.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub(super) enum Refusal {
    #[error("it belongs to cluster {0}")]
    OtherCluster(String),
    #[error(
        "it is stopping, since its cluster {second} was founded on an empty folder while the nodes \
         of cluster {first} were away"
    )]
    SecondCluster { first: String, second: String },
    #[error("the quorum was rebuilt, and only one of the two nodes knows")]
    OtherGeneration,
    #[error("it is voter {0}")]
    OtherVoter(VoterId),
    #[error("node.id is in use by the voter that is running at {0}")]
    IdTaken(Address),
    #[error("it doesn't lead the quorum")]
    NotLeader,
    #[error("it is bringing this node up to date")]
    CatchingUp,
    #[error("its disk is full")]
    DiskFull,
}

pub(super) fn prepare(stream: &TcpStream) -> io::Result<()> {
    let socket = SockRef::from(stream);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_user_timeout(Some(DEAD_PEER))?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(DEAD_PEER))
}

pub(super) async fn greet(stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> io::Result<()> {
    let greeting = [&MAGIC[..], &PROTOCOL_VERSION.to_be_bytes()].concat();
    stream.write_all(&greeting).await?;
    stream.flush().await?;
    let mut magic = [0; MAGIC.len()];
    stream.read_exact(&mut magic).await?;
    if magic != *MAGIC {
        return Err(invalid(
            "it doesn't speak the protocol of Penstock's quorum",
        ));
    }
    match stream.read_u32().await? {
        PROTOCOL_VERSION => Ok(()),
        other => Err(invalid(format!(
            "it speaks version {other} of the quorum's protocol, not {PROTOCOL_VERSION}"
        ))),
    }
}

pub(super) async fn encode(
    message: impl Serialize + Send + 'static,
    is_large: bool,
) -> io::Result<Vec<u8>> {
    let encode = move || {
        let mut frame = vec![0; 4];
        serde_json::to_writer(&mut frame, &message)?;
        let length = check_length(frame.len() - 4)?;
        frame[..4].copy_from_slice(&length.to_be_bytes());
        Ok(frame)
    };
    if is_large {
        spawn_blocking(encode).await?
    } else {
        encode()
    }
}

fn check_length(length: usize) -> io::Result<u32> {
    let fitting = u32::try_from(length).ok();
    fitting
        .filter(|length| *length <= MAX_FRAME_BYTES)
        .ok_or_else(|| {
            invalid(format!(
                "a message of {length} bytes exceeds the limit of {MAX_FRAME_BYTES}"
            ))
        })
}

pub(super) async fn read_length(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<u32> {
    check_length(stream.read_u32().await? as usize)
}

pub(super) async fn read_message<T: DeserializeOwned + Send + 'static>(
    stream: &mut (impl AsyncRead + Unpin),
    length: u32,
) -> io::Result<T> {
    let mut json = Vec::new();
    if stream.take(length.into()).read_to_end(&mut json).await? < length as usize {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let decode = move || {
        serde_json::from_slice(&json).map_err(|error| {
            // The error's own text would repeat the peer's bytes.
            invalid(format!("a message is malformed at byte {}", error.column()))
        })
    };
    if length >= LARGE_FRAME_BYTES {
        spawn_blocking(decode).await?
    } else {
        decode()
    }
}

/// Writes each frame whole, whatever becomes of the task that queued it.
pub(super) async fn write_frames(
    mut stream: impl AsyncWrite + Unpin,
    mut frames: mpsc::Receiver<Vec<u8>>,
) -> io::Result<()> {
    while let Some(frame) = frames.recv().await {
        stream.write_all(&frame).await?;
        stream.flush().await?;
    }
    Ok(())
}

pub(super) fn json_bytes(value: &impl Serialize) -> u64 {
    let json = serde_json::to_vec(value).expect("metadata can be written as JSON");
    json.len() as u64
}

/// How many of `items` go in one frame: at least one, if there are any.
pub(super) fn batch_len<T: Serialize>(items: impl IntoIterator<Item = T>) -> usize {
    let mut bytes = 0;
    let fits = |(index, item): &(usize, T)| {
        bytes += json_bytes(item);
        *index == 0 || bytes <= MAX_BATCH_BYTES
    };
    items.into_iter().enumerate().take_while(fits).count()
}

pub(super) fn invalid(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.into())
}
