//! Moves one member towards its target.
//!
//! The member first revokes what it must, at its old epoch. Only then does it get the target's
//! epoch, and each new partition as soon as no other member owns it.

use std::collections::BTreeSet;

use penstock_metadata::{Image, PartitionId};

use super::member::{Current, Member, PartitionEpochs, Phase};
use super::state::ConsumerGroup;
use crate::group::name::Name;
use crate::group::step::Step;

/// A member that doesn't say what it owns is taken to own all it had.
fn owns_any(owned: Option<&BTreeSet<PartitionId>>, partitions: &PartitionEpochs) -> bool {
    let is_owned = |partition| owned.is_none_or(|owned| owned.contains(partition));
    partitions.keys().any(is_owned)
}

impl ConsumerGroup {
    /// Returns whether the member's assigned partitions changed.
    pub(super) fn reconcile(
        &mut self,
        id: &Name,
        owned: Option<&BTreeSet<PartitionId>>,
        resubscribed: bool,
        step: &mut Step,
    ) -> bool {
        let member = &self.members[id];
        let image = step.output.image;
        let old = &member.current;
        let is_revoking = owns_any(owned, &old.revoking);
        let has_arrived = old.phase == Phase::Stable && old.epoch == self.target_epoch;
        if (is_revoking || has_arrived) && !resubscribed {
            return false;
        }
        let mut new = if is_revoking {
            let mut new = old.clone();
            let unwanted = |partition: &_, _: &mut _| !self.wants(member, partition, image);
            new.revoking.extend(new.assigned.extract_if(.., unwanted));
            new
        } else {
            self.advance(id, member, owned, image)
        };
        if new == *old {
            return false;
        }
        new.previous_epoch = old.epoch;
        let reassigned = !new.assigned.keys().eq(old.assigned.keys());
        self.store_current(id, new, step);
        if !is_revoking {
            self.set_revocation_timer(id, step);
        }
        reassigned
    }

    /// Whether the member subscribes to the partition's topic. A target can be older than a
    /// subscription, since the assignor doesn't run at every change.
    fn wants(&self, member: &Member, partition: &PartitionId, image: &Image) -> bool {
        let topic = image.topic_by_id(partition.topic);
        topic.is_some_and(|topic| self.subscriptions.wants(&member.profile, &topic.name))
    }

    /// The next state of a member that has nothing left to give up.
    fn advance(
        &self,
        id: &Name,
        member: &Member,
        owned: Option<&BTreeSet<PartitionId>>,
        image: &Image,
    ) -> Current {
        let mut target = member.target.clone();
        target.retain(|partition| self.wants(member, partition, image));
        let mut next = member.current.clone();
        let is_lost = |partition: &_, _: &mut _| !target.contains(partition);
        next.revoking = next.assigned.extract_if(.., is_lost).collect();
        if owns_any(owned, &next.revoking) {
            next.phase = Phase::Revoking;
            return next;
        }
        next.revoking.clear();
        next.epoch = self.target_epoch;
        next.phase = Phase::Stable;
        for partition in target {
            if self.owners.get(&partition).is_none_or(|owner| owner == id) {
                next.assigned.entry(partition).or_insert(next.epoch);
            } else {
                next.phase = Phase::Waiting;
            }
        }
        next
    }
}
