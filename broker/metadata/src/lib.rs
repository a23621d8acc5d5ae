//! What the cluster agrees on: brokers, topics, leaders, producer ids and access.
//!
//! An [`Image`] is the result of applying the quorum's [`Command`]s in order. Commands are
//! validated as they are applied, and applying one reads no clock, random source or file, so
//! every node and every replay arrives at the same image.
//!
//! Commands and images are stored, in the forms that `format/` declares. Changing what a command
//! does changes what old logs mean.

mod absence;
#[cfg(test)]
mod absence_tests;
mod access;
pub mod acl;
#[cfg(test)]
mod admin_tests;
mod brokers;
mod command;
mod configs;
#[cfg(test)]
mod election_tests;
mod flush;
#[cfg(test)]
mod flush_tests;
mod format;
mod image;
mod orders;
mod partition;
mod plan;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use uuid::Uuid;

pub use absence::Absence;
pub use access::{Access, AccessChange, Credential, Entity, EntityName, SecretBytes, Traffic};
pub use command::{
    Addition, Command, Layout, NewTopic, Outcome, PartitionChange, Refusal, Registration,
};
pub use configs::{Alteration, Configs, Resource};
pub use image::Image;
pub use orders::{Order, Reassignment};
pub use partition::{Change, LogEnd, LogIntegrity, Partition, Report};
pub use plan::{MAX_NAME_LENGTH, check_topic_name, is_internal};

/// Names a partition for good: a topic that is created again has another id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId {
    pub topic: Uuid,
    pub index: i32,
}

/// A node's `node.id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub i32);

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A broker, as it last registered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broker {
    /// The log index of the registration, so it grows with every start.
    pub epoch: i64,
    pub state: BrokerState,
    pub incarnation: Uuid,
    pub directory_id: Uuid,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
    /// The listener on which it takes replication traffic.
    pub peer_listener: String,
    pub min_insync_replicas: Option<i32>,
    /// The flush settings that it was started with. `None` if it registered under 0.1.0.
    pub flush: Option<Configs>,
}

impl Broker {
    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints
            .iter()
            .find(|endpoint| endpoint.listener == listener)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BrokerState {
    Active,
    /// It has asked to stop, and is given nothing new.
    Stopping,
    /// It isn't heard from. It leads nothing, and is in no in-sync set.
    Fenced,
}

/// The address a broker advertises for one listener.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub listener: String,
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub id: Uuid,
    pub name: Arc<str>,
    /// Only the settings that were given for this topic.
    pub configs: BTreeMap<String, String>,
    /// Indexed by partition number.
    pub partitions: Vec<Partition>,
    /// Whether its partitions gain replicas, up to the default number, as brokers join.
    pub grows: bool,
}
