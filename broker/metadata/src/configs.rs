//! The live settings of topics and brokers, and a request to replace them.

use std::collections::BTreeMap;

use uuid::Uuid;

use crate::ids::NodeId;

/// Settings, by key.
pub type Configs = BTreeMap<String, String>;

/// A topic, a broker or the cluster, each of which has live settings of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Topic(Uuid),
    Broker(NodeId),
    /// The defaults of every broker.
    Cluster,
}

/// Replaces a resource's settings with `new`, if they still equal `old`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Alteration {
    pub resource: Resource,
    pub old: Configs,
    pub new: Configs,
}
