//! The state of a consumer group, and the setters that both requests and replay change it by.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::OffsetCommitRequest;
use penstock_metadata::PartitionId;

use super::member::{Current, Member, Phase, Profile};
use super::subscriptions::Subscriptions;
use crate::group::name::Name;
use crate::state_machine::timers::Timers;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Session(Name),
    /// The time that a member has to give partitions up.
    Revocation(Name),
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::group) struct ConsumerGroup {
    pub epoch: i32,
    /// A hash of the subscribed topics and their partition counts, as of `epoch`.
    pub(super) topics_hash: i64,
    pub target_epoch: i32,
    /// When the assignor last ran, or 0.
    pub(super) target_ms: i64,
    pub members: BTreeMap<Name, Member>,
    /// The member id of each static member.
    pub(super) instances: BTreeMap<Name, Name>,
    pub(super) owners: BTreeMap<PartitionId, Name>,
    pub subscriptions: Subscriptions,
    pub(super) bytes: usize,
    /// Whether topics were created, deleted or grown since the subscriptions were last matched.
    pub is_stale: bool,
    pub(super) timers: Timers<Timer>,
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

impl ConsumerGroup {
    pub fn deadline(&self) -> Option<Duration> {
        self.timers.next()
    }

    /// Checks that what is derived from the members agrees with them.
    pub fn assert_invariants(&self) {
        debug_assert!(
            self.instances
                .values()
                .all(|id| self.members.contains_key(id)),
            "each instance id belongs to a member"
        );
        debug_assert!(
            self.owners.values().all(|id| self.members.contains_key(id)),
            "each owner of a partition is a member"
        );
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

    /// Checks an offset commit for these partitions. A member that hasn't yet learned its new epoch
    /// may still commit the partitions that it has owned since its old one.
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
        group.timers = Timers::default();
        group.is_stale = false;
        group.subscriptions.forget_hashes();
        group
    }

    /// Adds the member if it is new.
    pub(super) fn set_profile(&mut self, id: &Name, profile: Profile) {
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
    pub(super) fn set_current(&mut self, id: &Name, current: Current) {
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

    pub(super) fn forget(&mut self, id: &Name) {
        self.set_profile(id, Profile::default());
        self.set_current(id, Current::default());
        self.members.remove(id);
        self.timers.clear(&Timer::Session(id.clone()));
        self.timers.clear(&Timer::Revocation(id.clone()));
    }
}
