//! A member of a consumer group: its subscription, its target and its current assignment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use penstock_metadata::PartitionId;

use crate::group::name::Name;

/// The epoch with which a member leaves.
pub(super) const LEAVE_EPOCH: i32 = -1;
/// The epoch of a static member that has left and will be back.
pub(super) const STATIC_LEAVE_EPOCH: i32 = -2;

#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::group) struct Member {
    pub profile: Profile,
    pub current: Current,
    pub target: BTreeSet<PartitionId>,
}

/// A member's subscription, and the other fields that its heartbeats set.
#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::group) struct Profile {
    pub instance: Option<Name>,
    pub rack: Option<Name>,
    pub client_id: Name,
    pub client_host: Name,
    pub topics: Arc<BTreeSet<Name>>,
    /// The subscribed regular expression, which is never empty.
    pub pattern: Option<Name>,
    pub(super) rebalance_timeout_ms: i32,
    pub(super) assignor: Option<Name>,
}

impl Profile {
    pub(super) fn bytes(&self) -> usize {
        let names = [&self.instance, &self.rack, &self.pattern].into_iter();
        let names = names.flatten().chain([&self.client_id]);
        // A topic costs memory however short its name is.
        let topics = self.topics.iter().map(|topic| topic.len() + 16);
        names.map(|name| name.len()).chain(topics).sum()
    }
}

/// Partitions, each with the member epoch at which its owner got it.
pub(super) type PartitionEpochs = BTreeMap<PartitionId, i32>;

/// A member's current assignment, which reconciliation moves towards its target.
#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::group) struct Current {
    pub epoch: i32,
    pub(super) previous_epoch: i32,
    pub(super) phase: Phase,
    pub(super) assigned: PartitionEpochs,
    /// The partitions that the member has been told to revoke, and still owns.
    pub(super) revoking: PartitionEpochs,
}

impl Current {
    pub fn owned(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.keys().chain(self.revoking.keys())
    }
}

/// A member's state in reconciliation, numbered as Kafka stores it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Stable = 0,
    Revoking = 1,
    /// Another member still owns part of this member's target.
    Waiting = 2,
}

/// Gathers partitions by topic.
pub(in crate::group) fn by_topic<'a>(
    partitions: impl IntoIterator<Item = &'a PartitionId>,
) -> BTreeMap<uuid::Uuid, Vec<i32>> {
    let mut topics = BTreeMap::<_, Vec<i32>>::new();
    for partition in partitions {
        let indexes = topics.entry(partition.topic).or_default();
        indexes.push(partition.index);
    }
    topics
}
