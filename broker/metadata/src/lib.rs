//! What the cluster agrees on: brokers, topics, leaders, producer ids and access.
//!
//! An [`Image`] is the result of applying the quorum's [`Command`]s in order. Commands are
//! validated as they are applied, and applying one reads no clock, random source or file, so
//! every node and every replay arrives at the same image.
//!
//! Commands and images are stored, in the forms that `format/` declares. Changing what a command
//! does changes what old logs mean, so a new rule applies only from a new [`FeatureLevel`].

// The state, and the commands that change it.
mod access;
pub mod acl;
mod broker;
mod command;
mod configs;
mod ids;
mod image;
mod level;
mod partition;
mod topic;

// The rules by which commands change the state.
mod absence;
mod alter_configs;
mod broker_lifecycle;
mod election;
mod flush;
mod orders;
mod plan;
mod required_level;
mod upgrade;

mod format;
#[cfg(any(test, feature = "testing"))]
mod testing;
#[cfg(test)]
mod tests;

pub use access::{Access, AccessChange, Credential, Entity, EntityName, SecretBytes, Traffic};
pub use broker::{Broker, BrokerState, Endpoint};
pub use command::{
    Addition, Command, Layout, NewTopic, Order, Outcome, PartitionChange, Refusal, Registration,
};
pub use configs::{Alteration, Configs, Resource};
pub use ids::{NodeId, PartitionId};
pub use image::Image;
pub use level::{FeatureLevel, LevelRange};
pub use partition::{Absence, Change, LogEnd, LogIntegrity, Partition, Reassignment, Report};
pub use plan::check_topic_name;
pub use topic::{MAX_NAME_LENGTH, Topic, is_internal};
