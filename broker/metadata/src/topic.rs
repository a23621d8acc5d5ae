//! What the metadata records about a topic.

use std::collections::BTreeMap;
use std::sync::Arc;

use uuid::Uuid;

use crate::partition::Partition;

pub const MAX_NAME_LENGTH: usize = 249;
pub(super) const DEFAULT_REPLICAS: usize = 3;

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

/// Whether coordinators keep their records in a topic of this name.
pub fn is_internal(name: &str) -> bool {
    matches!(name, "__consumer_offsets" | "__transaction_state")
}
