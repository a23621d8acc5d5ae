//! The changes that can be asked of the metadata, and their answers.

use std::{collections::BTreeMap, ops::Range};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Endpoint, NodeId};

/// A change to the metadata. It carries everything that is random or configured.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Command {
    /// Gives the broker a new epoch, and each partition it leads a new leader epoch: it may have
    /// lost batches that others saw, and an epoch and offset must name one batch for ever.
    RegisterBroker {
        node: NodeId,
        directory_id: Uuid,
        rack: Option<String>,
        endpoints: Vec<Endpoint>,
    },
    /// Creates or refuses each topic in turn.
    CreateTopics {
        topics: Vec<NewTopic>,
        /// The most partitions the cluster may have, over all its topics.
        max_partitions: usize,
    },
    DeleteTopics(Vec<Uuid>),
    /// Takes a block of producer ids that nobody has had.
    AllocateProducerIds,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NewTopic {
    /// A fresh random id.
    pub id: Uuid,
    pub name: String,
    pub layout: Layout,
    pub configs: BTreeMap<String, String>,
}

/// Where a new topic's replicas go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Layout {
    /// Round robin over the registered brokers.
    Spread {
        partitions: i32,
        /// `None` is the smaller of 3 and the number of brokers.
        replication_factor: Option<i16>,
    },
    /// The replicas of each partition number, in any order of partitions.
    Assigned(Vec<(i32, Vec<NodeId>)>),
}

/// What applying a [`Command`] came to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Outcome {
    Registered {
        broker_epoch: i64,
    },
    /// One result for each topic to create or delete, in the command's order.
    Topics(Vec<Result<(), Refusal>>),
    ProducerIds(Range<i64>),
}

/// Why a topic wasn't created or deleted. The text is meant for the client.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum Refusal {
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
}
