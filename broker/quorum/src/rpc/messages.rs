//! Every message that nodes exchange on the controller listener.
//!
//! The names of the fields and variants here are the JSON on the wire, and the files in `golden/`
//! pin them. A node of one release must understand a node of another at the version
//! that their [greetings](super::wire) settle on.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use penstock_config::Address;
use penstock_metadata::{Command, FeatureLevel, Image, LevelRange, NodeId, Outcome};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::store::format::{Entry, Quorum, SnapshotMeta, Vote, VoterId};

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub id: u64,
    pub sender: ClusterIdentity,
    pub body: RequestBody,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Response {
    pub id: u64,
    pub body: ResponseBody,
}

/// Which metadata a node holds, and where it can be asked for it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ClusterIdentity {
    pub node: NodeId,
    /// The id of the node's cluster, or `None` while the node has no metadata.
    pub cluster: Option<String>,
    /// How many times that cluster's quorum had been rebuilt.
    pub generation: u64,
    /// The node's controller listener, if it has one.
    pub address: Option<Address>,
    /// Whether it has no metadata, and every node that it knows of has said the same.
    pub wants_cluster: bool,
    /// The feature level of the node's metadata.
    pub level: FeatureLevel,
    pub offered: LevelRange,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum RequestBody {
    Status,
    /// Asks for the status of a node that the sender's log names as this voter.
    StatusOf(VoterId),
    /// A message of `openraft`, and the voter that it is meant for.
    Raft(VoterId, RaftMessage),
    /// Asks how far the log is committed. A controller also asks to be a member.
    Join {
        offer: LevelOffer,
        controller: Option<JoinRequest>,
    },
    Admin(AdminRequest),
    /// Waits a while for what is committed after this image version. `None` asks for the image.
    Fetch(Option<u64>),
    Submit(Vec<Command>),
    Heartbeat {
        node: NodeId,
        epoch: i64,
        version: u64,
    },
}

/// The feature levels that the node with this directory can follow.
#[derive(Serialize, Deserialize)]
pub(crate) struct LevelOffer {
    pub directory_id: Uuid,
    pub levels: LevelRange,
}

/// A controller that asks to be a member of the quorum.
#[derive(Serialize, Deserialize)]
pub(crate) struct JoinRequest {
    pub id: VoterId,
    pub address: Address,
    pub asks_to_vote: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum RaftMessage {
    Append(AppendEntriesRequest<Quorum>),
    PreVote(VoteRequest<Quorum>),
    Vote(VoteRequest<Quorum>),
    Snapshot(Vote, SnapshotMeta, Arc<Image>),
    Transfer(TransferLeaderRequest<Quorum>),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum ResponseBody {
    Status(VoterStatus),
    Appended(StreamAppendResult<Quorum>),
    Voted(VoteResponse<Quorum>),
    Installed(SnapshotResponse<Quorum>),
    Transferred(TransferLeaderResponse<Quorum>),
    /// The sender has caught up once its image has this version.
    Joined(u64),
    Admin(AdminResult),
    Entries(Vec<Entry>),
    Image(Arc<Image>),
    /// One for each command.
    Submitted(Vec<SubmitResult>),
    /// The heartbeat has arrived. This is the leader's session timeout.
    Heartbeat(Duration),
    Refused(Refusal),
}

/// What a controller says of itself.
#[derive(Serialize, Deserialize)]
pub(crate) struct VoterStatus {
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
pub(crate) enum SubmitResult {
    /// It was committed as the entry at `index`.
    Applied {
        outcome: Outcome,
        index: u64,
    },
    /// It isn't in any log, so it can be sent again.
    NotLogged,
    DiskFull,
    /// It wasn't logged, since the cluster is below this level.
    NeedsLevel(FeatureLevel),
    /// It may or may not be committed, so it must not be sent again.
    Unknown,
}

/// Why a request wasn't acted on.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum Refusal {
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
    #[error("the cluster is at feature level {level}, and one of the two nodes offers {offered}")]
    Level {
        level: FeatureLevel,
        offered: LevelRange,
    },
}

/// What an operator asks of the quorum itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AdminRequest {
    /// Changes nothing. Every request that succeeds is answered with the [`QuorumState`].
    Describe,
    AddVoter(VoterId),
    RemoveVoter(VoterId),
}

pub type AdminResult = Result<QuorumState, VoterRefusal>;

/// The quorum as its leader sees it, having just heard from a majority.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QuorumState {
    pub leader: NodeId,
    pub term: u64,
    /// An image of this version has all that is committed.
    pub version: u64,
    pub voters: Vec<Member>,
    /// Controllers without a vote, and brokers that aren't controllers.
    pub observers: Vec<Member>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub node: NodeId,
    pub directory_id: Uuid,
    /// Its controller listener, if it has one.
    pub address: Option<Address>,
    /// The last entry that it is known to have.
    pub version: Option<u64>,
    /// How long ago the leader last heard from it.
    pub silence: Option<Duration>,
}

/// Why the voters weren't changed. The text is meant for the client.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum VoterRefusal {
    #[error("No controller with this id and directory id is running and observing the quorum.")]
    NotObserving,
    #[error("The voters left would not have a running majority.")]
    NoMajority,
}

/// Why the disk under a voter's metadata log can't serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DiskFault {
    /// The log's reserve can't be renewed.
    Full,
    /// One write or sync has not returned for `HUNG_AFTER`, or on a busy device `STARVED_AFTER`.
    Hung,
    /// A write or sync gave an error. The node doesn't vote until it has restarted.
    Failed,
}

impl fmt::Display for DiskFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            DiskFault::Full => "full",
            DiskFault::Hung => "hung",
            DiskFault::Failed => "failed",
        })
    }
}

/// How the disk under a voter's metadata log is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct DiskHealth {
    pub fault: Option<DiskFault>,
    /// Whether its current write, or else its last, has taken `SLOW_AFTER`.
    pub is_slow: bool,
}

impl DiskHealth {
    pub(crate) fn is_sound(self) -> bool {
        self == DiskHealth::default()
    }

    /// A voter with a full disk can still store a vote, in the room that its log has reserved.
    pub(crate) fn can_vote(self) -> bool {
        matches!(self.fault, None | Some(DiskFault::Full))
    }
}
