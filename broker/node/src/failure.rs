//! Why part of a request failed, and the one mapping from that to Kafka's error codes.
//!
//! Where a batch may be in some replica's log, the code is one that producers retry and that they
//! read as "possibly stored". `docs/compatibility.md` says what they do with each.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;
use penstock_engine::format::BatchError;
use penstock_engine::{AppendError, ProducerError};
use penstock_metadata::acl::Kind;
use penstock_metadata::{NodeId, Refusal};
use penstock_quorum::ControllerError;

/// Why a request, or its part about one topic or partition, failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("This server does not host this topic-partition.")]
    UnknownPartition,
    #[error("This server does not host this topic ID.")]
    UnknownTopicId,
    #[error("this broker doesn't lead the partition")]
    NotLeader,
    #[error("the partition has no leader")]
    NoLeader,
    #[error("the new leader doesn't know the high watermark yet")]
    Unsettled,
    #[error("fewer replicas are in sync than min.insync.replicas")]
    NotEnoughReplicas,
    #[error("the batch was appended, but fewer replicas are in sync than min.insync.replicas")]
    NotEnoughReplicasAfterAppend,
    #[error("the request timed out, and may still take effect")]
    TimedOut,
    #[error("this broker stopped leading after it appended the batch, which may be stored")]
    Interrupted,
    #[error("an earlier batch of this producer was refused, and must be sent again first")]
    AheadOfRefused,
    #[error("the leader epoch is older than the broker's")]
    FencedLeaderEpoch,
    #[error("the leader epoch is newer than the broker's")]
    UnknownLeaderEpoch,
    #[error("the partition's log can't be used; the broker's log says why")]
    Storage,
    #[error("the batch is damaged, and no sound copy of it has been found")]
    Corrupt,
    #[error("the offset is outside the log")]
    OffsetOutOfRange,

    #[error("acks is {0}, and must be 0, 1 or -1")]
    InvalidAcks(i16),
    #[error("the batch has {size} bytes, and max.message.bytes is {limit}")]
    BatchTooLarge { size: usize, limit: usize },
    #[error("zstd needs Produce version 7")]
    ZstdTooEarly,
    #[error("a transactional batch needs a transactional id that its producer may use")]
    Transactional,
    #[error("the transaction doesn't allow this write: {0}")]
    Transaction(Code),
    #[error("the transaction's coordinator can't be asked just now")]
    Unverified,
    #[error("records decompress to more than message.max.decompressed.bytes, which is {0}")]
    Inflated(usize),
    #[error(transparent)]
    Batch(BatchError),
    #[error(transparent)]
    Append(#[from] AppendError),

    #[error("this connection has no fetch session with that id")]
    UnknownFetchSession,
    #[error("the fetch session is at another epoch")]
    WrongFetchSessionEpoch,
    #[error("a fetch session names its topics either by id or by name")]
    MixedFetchSession,

    #[error("this broker is not the coordinator")]
    NotCoordinator,
    #[error("the coordinator is loading")]
    CoordinatorLoading,
    #[error("The coordinator is not available.")]
    NoCoordinator,
    #[error("the group id is empty")]
    NamelessGroup,
    #[error("clients may not write to an internal topic")]
    InternalTopic,
    #[error("records can't be deleted from a topic whose cleanup.policy is only compact")]
    OnlyCompacted,

    #[error("{0:?} authorization failed.")]
    Denied(Kind),
    #[error("No Authorizer is configured.")]
    NoAuthorizer,
    #[error("{1}")]
    Credential(Code, &'static str),

    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{0}")]
    InvalidConfig(String),
    #[error("{0}")]
    InvalidRequest(String),
    #[error("Excessively large number of partitions per request.")]
    TooMuchAtOnce,
    #[error("Topic deletion is disabled.")]
    DeletionDisabled,
    #[error("{0}")]
    Controller(String),
    #[error("Node {0} is already a voter.")]
    DuplicateVoter(NodeId),
    #[error("No voter has node id {0} and this directory id.")]
    VoterNotFound(NodeId),
    #[error("The request is for another cluster than this one, {0}.")]
    OtherCluster(String),
    #[error("no producer id can be allocated now")]
    NoProducerIds,
    #[error("{0}")]
    Unsupported(&'static str),
    #[error(
        "The request was sent to an endpoint of type BROKER, but we wanted an endpoint of type CONTROLLER"
    )]
    MismatchedEndpoint,
    #[error("Unsupported endpoint type {0}")]
    UnsupportedEndpoint(i8),
}

impl Failure {
    /// The error code that Kafka's protocol has for this failure.
    pub fn code(&self) -> i16 {
        let code = match self {
            Failure::UnknownPartition => Code::UnknownTopicOrPartition,
            Failure::UnknownTopicId => Code::UnknownTopicId,
            Failure::NotLeader => Code::NotLeaderOrFollower,
            Failure::NoLeader => Code::LeaderNotAvailable,
            Failure::Unsettled => Code::OffsetNotAvailable,
            Failure::NotEnoughReplicas => Code::NotEnoughReplicas,
            Failure::NotEnoughReplicasAfterAppend => Code::NotEnoughReplicasAfterAppend,
            Failure::TimedOut | Failure::Interrupted => Code::RequestTimedOut,
            Failure::FencedLeaderEpoch => Code::FencedLeaderEpoch,
            Failure::UnknownLeaderEpoch => Code::UnknownLeaderEpoch,
            Failure::Storage | Failure::Controller(_) => Code::KafkaStorageError,
            Failure::Corrupt => Code::CorruptMessage,
            Failure::OffsetOutOfRange => Code::OffsetOutOfRange,
            Failure::InvalidAcks(_) => Code::InvalidRequiredAcks,
            Failure::BatchTooLarge { .. } | Failure::Inflated(_) => Code::MessageTooLarge,
            Failure::ZstdTooEarly => Code::UnsupportedCompressionType,
            Failure::Transactional => Code::TransactionalIdAuthorizationFailed,
            Failure::Transaction(code) => *code,
            // Every producer retries this, without looking for another leader.
            Failure::Unverified | Failure::AheadOfRefused => Code::NotEnoughReplicas,
            Failure::Batch(error) => batch_code(error),
            Failure::Append(error) => append_code(error),
            Failure::UnknownFetchSession => Code::FetchSessionIdNotFound,
            Failure::WrongFetchSessionEpoch => Code::InvalidFetchSessionEpoch,
            Failure::MixedFetchSession => Code::FetchSessionTopicIdError,
            Failure::NotCoordinator => Code::NotCoordinator,
            Failure::CoordinatorLoading => Code::CoordinatorLoadInProgress,
            Failure::NoCoordinator => Code::CoordinatorNotAvailable,
            Failure::NamelessGroup => Code::InvalidGroupId,
            Failure::InternalTopic => Code::InvalidTopicException,
            Failure::Denied(Kind::Topic) => Code::TopicAuthorizationFailed,
            Failure::Denied(Kind::Group) => Code::GroupAuthorizationFailed,
            Failure::Denied(Kind::TransactionalId) => Code::TransactionalIdAuthorizationFailed,
            Failure::Denied(_) => Code::ClusterAuthorizationFailed,
            Failure::NoAuthorizer => Code::SecurityDisabled,
            Failure::Credential(code, _) => *code,
            Failure::Refused(refusal) => refusal_code(refusal),
            Failure::InvalidConfig(_) => Code::InvalidConfig,
            Failure::InvalidRequest(_) => Code::InvalidRequest,
            Failure::TooMuchAtOnce | Failure::OnlyCompacted => Code::PolicyViolation,
            Failure::DeletionDisabled => Code::TopicDeletionDisabled,
            Failure::DuplicateVoter(_) => Code::DuplicateVoter,
            Failure::VoterNotFound(_) => Code::VoterNotFound,
            Failure::OtherCluster(_) => Code::InconsistentClusterId,
            Failure::NoProducerIds => Code::CoordinatorLoadInProgress,
            Failure::Unsupported(_) => Code::UnsupportedVersion,
            Failure::MismatchedEndpoint => Code::MismatchedEndpointType,
            Failure::UnsupportedEndpoint(_) => Code::UnsupportedEndpointType,
        };
        code.code()
    }

    /// Whether this is to be expected while leaders or the ISR change, and so isn't worth logging.
    pub fn is_routine(&self) -> bool {
        matches!(
            self,
            Failure::NotLeader
                | Failure::NotEnoughReplicas
                | Failure::NotEnoughReplicasAfterAppend
                | Failure::TimedOut
                | Failure::Interrupted
                | Failure::AheadOfRefused
                | Failure::Unverified
        )
    }

    /// Whether clients retry a request that fails in this way.
    pub fn is_retriable(&self) -> bool {
        Code::try_from_code(self.code()).is_some_and(|code| code.is_retriable())
    }

    /// The text for a reply, cut to a length that every version can carry.
    pub fn message(&self) -> Option<StrBytes> {
        let mut text = self.to_string();
        text.truncate(text.floor_char_boundary(1024));
        Some(text.into())
    }
}

fn batch_code(error: &BatchError) -> Code {
    match error {
        BatchError::Length(_) | BatchError::Checksum { .. } => Code::CorruptMessage,
        BatchError::Magic(..0 | 3..) => Code::CorruptMessage,
        BatchError::Timestamp { .. } | BatchError::TimestampType => Code::InvalidTimestamp,
        _ => Code::InvalidRecord,
    }
}

fn append_code(error: &AppendError) -> Code {
    match error {
        AppendError::Producer(ProducerError::StaleEpoch { .. }) => Code::InvalidProducerEpoch,
        AppendError::Producer(ProducerError::StaleCoordinator { .. }) => {
            Code::TransactionCoordinatorFenced
        }
        AppendError::Producer(ProducerError::InTransaction { .. }) => Code::InvalidTxnState,
        AppendError::Producer(ProducerError::TooMany { .. }) => Code::NotEnoughReplicas,
        AppendError::Producer(_) => Code::OutOfOrderSequenceNumber,
        AppendError::LargerThanSegment(_) => Code::RecordListTooLarge,
        _ => Code::KafkaStorageError,
    }
}

fn refusal_code(refusal: &Refusal) -> Code {
    match refusal {
        Refusal::TopicExists(_) => Code::TopicAlreadyExists,
        Refusal::InvalidName(_) => Code::InvalidTopicException,
        Refusal::InvalidPartitions(_) => Code::InvalidPartitions,
        Refusal::InvalidReplicationFactor { .. } => Code::InvalidReplicationFactor,
        Refusal::InvalidAssignment(_) => Code::InvalidReplicaAssignment,
        Refusal::TooManyPartitions { .. } => Code::PolicyViolation,
        Refusal::UnknownTopicId => Code::UnknownTopicId,
        Refusal::UnknownPartition => Code::UnknownTopicOrPartition,
        Refusal::NotAnIncrease { .. } => Code::InvalidPartitions,
        Refusal::UnknownBroker(_) => Code::BrokerIdNotRegistered,
        Refusal::BrokerInUse(..) => Code::InvalidRequest,
        Refusal::Overtaken => Code::RequestTimedOut,
        Refusal::ElectionNotNeeded => Code::ElectionNotNeeded,
        Refusal::NoPreferredLeader => Code::PreferredLeaderNotAvailable,
        Refusal::NoCandidate => Code::EligibleLeadersNotAvailable,
        Refusal::NoReassignment => Code::NoReassignmentInProgress,
        Refusal::Resized { .. } => Code::InvalidReplicationFactor,
    }
}

impl From<BatchError> for Failure {
    fn from(error: BatchError) -> Failure {
        match error {
            BatchError::Inflated(limit) => Failure::Inflated(limit),
            other => Failure::Batch(other),
        }
    }
}

impl From<ControllerError> for Failure {
    fn from(error: ControllerError) -> Failure {
        match error {
            ControllerError::Unavailable => Failure::TimedOut,
            other => Failure::Controller(other.to_string()),
        }
    }
}
