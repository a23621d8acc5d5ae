//! A group of the consumer protocol (KIP-848), in which the coordinator does the assigning.
//!
//! A change of members, subscriptions or topics raises the group's epoch. The assignor then makes
//! a target for that epoch (`target`), and each member moves towards it at its own heartbeats
//! (`reconcile`). `admit` checks a heartbeat, `heartbeat` acts on it, and `stored` has the records.
//!
//! - A partition has at most one owner, who stays so until it reports the partition given up or
//!   is removed.
//! - Everything but the timers is stored as it changes, through the setters that replay uses.

mod admit;
mod heartbeat;
mod reconcile;
mod stored;
mod subscriptions;
mod target;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::OffsetCommitRequest;
use penstock_metadata::PartitionId;

pub(super) use self::admit::{Refusal, check_request};
use self::subscriptions::Subscriptions;
use super::{Name, Timers};

/// The epoch with which a member leaves.
const LEAVING: i32 = -1;
/// The epoch of a static member that has left and will be back.
const AWAY: i32 = -2;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Session(Name),
    /// The time that a member has to give partitions up.
    Revocation(Name),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ConsumerGroup {
    pub epoch: i32,
    /// The subscribed topics and their sizes, as of `epoch`.
    topics_hash: i64,
    pub target_epoch: i32,
    /// When the assignor last ran, or 0.
    target_ms: i64,
    pub members: BTreeMap<Name, Member>,
    /// The member id of each static member.
    instances: BTreeMap<Name, Name>,
    owners: BTreeMap<PartitionId, Name>,
    pub subscriptions: Subscriptions,
    bytes: usize,
    /// Topics have come, gone or grown since the subscriptions were matched against them.
    pub is_stale: bool,
    timers: Timers<Timer>,
}

impl Default for ConsumerGroup {
    fn default() -> Self {
        ConsumerGroup {
            // Members join with epoch 0, so no assignment may have it.
            epoch: 1,
            topics_hash: 0,
            target_epoch: 1,
            target_ms: 0,
            members: BTreeMap::new(),
            instances: BTreeMap::new(),
            owners: BTreeMap::new(),
            subscriptions: Subscriptions::default(),
            bytes: 0,
            is_stale: false,
            timers: Timers::default(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Member {
    pub profile: Profile,
    pub current: Current,
    pub target: BTreeSet<PartitionId>,
}

/// What a member has said of itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Profile {
    pub instance: Option<Name>,
    pub rack: Option<Name>,
    pub client_id: Name,
    pub client_host: Name,
    pub topics: Arc<BTreeSet<Name>>,
    /// Never empty.
    pub pattern: Option<Name>,
    rebalance_timeout_ms: i32,
    assignor: Option<Name>,
}

impl Profile {
    fn bytes(&self) -> usize {
        let names = [&self.instance, &self.rack, &self.pattern].into_iter();
        let names = names.flatten().chain([&self.client_id]);
        // A topic costs memory however short its name is.
        let topics = self.topics.iter().map(|topic| topic.len() + 16);
        names.map(|name| name.len()).chain(topics).sum()
    }
}

/// Partitions, each with the member epoch at which its owner got it.
type Holdings = BTreeMap<PartitionId, i32>;

/// How far a member has come towards its target.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Current {
    pub epoch: i32,
    previous_epoch: i32,
    phase: Phase,
    assigned: Holdings,
    /// It has been told to give these up, and still owns them.
    revoking: Holdings,
}

impl Current {
    pub fn owned(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.keys().chain(self.revoking.keys())
    }
}

/// Numbered as Kafka stores it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Stable = 0,
    Revoking = 1,
    /// Part of its target is still someone else's.
    Waiting = 2,
}

impl ConsumerGroup {
    pub fn deadline(&self) -> Option<Duration> {
        self.timers.next()
    }

    pub fn state(&self) -> &'static str {
        let has_arrived = |Member { current, .. }: &Member| {
            current.phase == Phase::Stable && current.epoch == self.target_epoch
        };
        if self.members.is_empty() {
            "Empty"
        } else if self.epoch != self.target_epoch {
            "Assigning"
        } else if self.members.values().all(has_arrived) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    /// Checks a commit of these partitions. A member whose epoch has moved on without its
    /// knowing may still commit those that it has owned all along.
    pub fn check_commit(
        &self,
        request: &OffsetCommitRequest,
        version: i16,
        mut partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), Code> {
        let epoch = request.generation_id_or_member_epoch;
        if epoch < 0 && self.members.is_empty() {
            return Ok(());
        }
        let member = self.members.get(request.member_id.as_str());
        let current = &member.ok_or(Code::UnknownMemberId)?.current;
        if version < 9 {
            return Err(Code::UnsupportedVersion);
        }
        let was_its_own = |partition| {
            let since = (current.assigned.get(&partition)).or(current.revoking.get(&partition));
            since.is_some_and(|&since| since <= epoch)
        };
        if epoch == current.epoch || (epoch < current.epoch && partitions.all(was_its_own)) {
            Ok(())
        } else {
            Err(Code::StaleMemberEpoch)
        }
    }

    pub fn check_fetch(&self, id: &str, epoch: i32) -> Result<(), Code> {
        match self.members.get(id) {
            None if id.is_empty() && epoch < 0 => Ok(()),
            None => Err(Code::UnknownMemberId),
            Some(member) if member.current.epoch == epoch => Ok(()),
            Some(_) => Err(Code::StaleMemberEpoch),
        }
    }

    /// The group without what a replay doesn't restore.
    #[cfg(test)]
    pub fn durable(&self) -> ConsumerGroup {
        let mut group = self.clone();
        (group.timers, group.is_stale) = (Timers::default(), false);
        group.subscriptions.forget_hashes();
        group
    }

    /// Adds the member if it is new.
    fn set_profile(&mut self, id: &Name, profile: Profile) {
        let member = self.members.entry(id.clone()).or_default();
        let old = std::mem::replace(&mut member.profile, profile);
        let new = &member.profile;
        self.bytes = self.bytes + new.bytes() - old.bytes();
        self.subscriptions.add(new);
        self.subscriptions.remove(&old);
        if let Some(instance) = &old.instance
            && self.instances.get(instance) == Some(id)
        {
            self.instances.remove(instance);
        }
        if let Some(instance) = &new.instance {
            self.instances.insert(instance.clone(), id.clone());
        }
    }

    /// Adds the member if it is new.
    fn set_current(&mut self, id: &Name, current: Current) {
        let member = self.members.entry(id.clone()).or_default();
        for partition in member.current.owned() {
            if self.owners.get(partition) == Some(id) {
                self.owners.remove(partition);
            }
        }
        let owned = current.owned().map(|&partition| (partition, id.clone()));
        self.owners.extend(owned);
        member.current = current;
    }

    fn forget(&mut self, id: &Name) {
        self.set_profile(id, Profile::default());
        self.set_current(id, Current::default());
        self.members.remove(id);
        self.timers.clear(&Timer::Session(id.clone()));
        self.timers.clear(&Timer::Revocation(id.clone()));
    }
}

/// Gathers partitions by topic.
pub(super) fn by_topic<'a>(
    partitions: impl IntoIterator<Item = &'a PartitionId>,
) -> BTreeMap<uuid::Uuid, Vec<i32>> {
    let mut topics = BTreeMap::<_, Vec<i32>>::new();
    for partition in partitions {
        let indexes = topics.entry(partition.topic).or_default();
        indexes.push(partition.index);
    }
    topics
}
