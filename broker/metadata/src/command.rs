//! The changes that can be asked of the metadata, and their answers.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use uuid::Uuid;

use crate::access::AccessChange;
use crate::broker::Endpoint;
use crate::configs::{Alteration, Configs};
use crate::ids::{NodeId, PartitionId};
use crate::level::{FeatureLevel, LevelRange};
use crate::partition::Change;

/// A change to the metadata. It carries every random or configured value that applying it needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    /// Gives the broker a new epoch, and takes it out of every ISR, where only its earlier
    /// incarnation belonged. A partition that it led gets a new leader epoch: the broker may have
    /// lost batches that others saw, and an epoch and offset must name one batch for ever.
    RegisterBroker(Registration),
    /// Notes that a voter is not a broker.
    RegisterController(NodeId),
    Fence {
        node: NodeId,
        epoch: i64,
    },
    Unfence {
        node: NodeId,
        epoch: i64,
    },
    /// Moves leadership away from a broker that is about to stop.
    ShutDown {
        node: NodeId,
        epoch: i64,
    },
    /// Requests from the replicas on one broker.
    ChangePartitions {
        node: NodeId,
        epoch: i64,
        changes: Vec<PartitionChange>,
    },
    /// Follows the rebuilding of the quorum from one survivor.
    Recover,
    /// Creates or refuses each topic in turn.
    CreateTopics {
        topics: Vec<NewTopic>,
        /// The most partitions the cluster may have, over all its topics.
        max_partitions: usize,
    },
    DeleteTopics(Vec<Uuid>),
    /// Allocates a block of producer ids that have never been used.
    AllocateProducerIds,
    AlterConfigs(Vec<Alteration>),
    AddPartitions {
        additions: Vec<Addition>,
        max_partitions: usize,
    },
    /// An operator's orders, each carried out or refused in turn.
    OrderPartitions(Vec<(PartitionId, Order)>),
    /// Forgets a broker that has stopped and has no replicas.
    UnregisterBroker(NodeId),
    /// Sets whether the controller with this folder is kept from becoming a voter when it joins.
    SetDismissed {
        directory_id: Uuid,
        is_dismissed: bool,
    },
    ChangeAccess(Vec<AccessChange>),
    /// Notes the feature levels that the node with this directory can follow.
    OfferLevels {
        directory_id: Uuid,
        levels: LevelRange,
    },
    /// Has no effect unless every broker, and each of the controllers, has offered `level`.
    RaiseLevel {
        level: FeatureLevel,
        /// Their directory ids. The image doesn't hold Raft's members.
        controllers: BTreeSet<Uuid>,
    },
}

/// An election or a reassignment that an operator asks for on one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    /// Have the leader hand over to the first replica.
    ElectPreferred,
    /// Elect the best log that has been reported, without waiting for better ones. If there is
    /// none, a replica whose folder is lost starts empty.
    ElectUnclean,
    Reassign {
        target: Vec<NodeId>,
        /// Whether the number of replicas may change.
        may_resize: bool,
        /// Whether the replicas that stay first read their logs through, if others are only removed.
        verifies: bool,
    },
    CancelReassignment,
}

/// More partitions for a topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Addition {
    pub topic: Uuid,
    /// The number of partitions that the topic is to have in all.
    pub count: i32,
    /// The replicas of each new partition. `None` spreads them.
    pub replicas: Option<Vec<Vec<NodeId>>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registration {
    pub node: NodeId,
    /// Random for each process, so that a registration can be repeated.
    pub incarnation: Uuid,
    /// The broker epoch that this replaces, so that a delayed registration can't undo a later one.
    pub previous_epoch: Option<i64>,
    /// The epoch in which the broker last stopped with everything synced.
    pub clean_epoch: Option<i64>,
    pub directory_id: Uuid,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
    pub peer_listener: String,
    /// The broker's own setting. The greatest among the brokers is the cluster's default.
    pub min_insync_replicas: Option<i32>,
    /// The broker's own flush settings. `None` in a log that 0.1.0 wrote.
    pub flush: Option<Configs>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionChange {
    pub topic: Uuid,
    pub index: i32,
    /// The partition epoch that the request is based on. At any other, the request is ignored.
    pub partition_epoch: i32,
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewTopic {
    /// A fresh random id.
    pub id: Uuid,
    pub name: String,
    pub layout: Layout,
    pub configs: BTreeMap<String, String>,
}

/// Where a new topic's replicas go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Evenly over the registered brokers and their racks.
    Spread {
        partitions: i32,
        /// `None` is the smaller of 3 and the number of brokers.
        replication_factor: Option<i16>,
    },
    /// The replicas of each partition number, in any order of partitions.
    Assigned(Vec<(i32, Vec<NodeId>)>),
}

/// The result of applying a [`Command`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Registered {
        broker_epoch: i64,
    },
    /// Another process has the node id, or has registered since `previous_epoch`; or the broker
    /// can't follow the cluster's feature level.
    NotRegistered,
    /// The command has no result other than its effect on the image.
    Applied,
    /// One result for each item of the command, in its order.
    Topics(Vec<Result<(), Refusal>>),
    ProducerIds(Range<i64>),
}

/// Why an item of a command was refused. The text is meant for the client.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// Holds the name, or the id if that is what was taken.
    #[error("Topic '{0}' already exists.")]
    TopicExists(String),
    #[error("Topic name is invalid: {0}.")]
    InvalidName(String),
    #[error("The number of partitions must be at least 1, not {0}.")]
    InvalidPartitions(i32),
    #[error(
        "Replication factor {wanted} is invalid: it must be at least 1, and only {brokers} \
         broker(s) are registered."
    )]
    InvalidReplicationFactor { wanted: i16, brokers: usize },
    #[error("The manual partition assignment is invalid: {0}.")]
    InvalidAssignment(String),
    #[error("Cannot add {wanted} partition(s): the cluster has {existing} and allows {limit}.")]
    TooManyPartitions {
        wanted: usize,
        existing: usize,
        limit: usize,
    },
    #[error("No topic has this id.")]
    UnknownTopicId,
    #[error("The topic has no partition with this number.")]
    UnknownPartition,
    #[error("The topic has {existing} partition(s), so {wanted} would not be an increase.")]
    NotAnIncrease { existing: usize, wanted: i32 },
    #[error("Broker {0} is not registered.")]
    UnknownBroker(NodeId),
    #[error("Broker {0} can't be unregistered: {1}.")]
    BrokerInUse(NodeId, String),
    #[error("The settings were changed by another request meanwhile.")]
    Overtaken,
    #[error("Leader election not needed for topic partition.")]
    ElectionNotNeeded,
    #[error("The preferred leader is not running and in sync.")]
    NoPreferredLeader,
    #[error("No running replica has reported a usable log.")]
    NoCandidate,
    #[error("No partition reassignment is in progress.")]
    NoReassignment,
    #[error("The replication factor would change from {from} to {to}, which was not allowed.")]
    Resized { from: usize, to: usize },
}
