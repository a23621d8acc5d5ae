//! How members of a consumer group come, stay and go, and what raises the group's epoch.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ConsumerGroupHeartbeatResponse;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};

use super::admit::Admission;
use super::member::{Current, LEAVE_EPOCH, Phase, Profile, STATIC_LEAVE_EPOCH, by_topic};
use super::state::{ConsumerGroup, Timer};
use super::subscriptions::matching;
use crate::group::message::text;
use crate::group::name::Name;
use crate::group::step::{Step, millis, next_epoch};

impl ConsumerGroup {
    /// Restarts the session and revocation timers of a replayed group.
    pub fn start(&mut self, step: &Step) {
        self.is_stale = true;
        for id in self.members.keys().cloned().collect::<Vec<_>>() {
            self.set_revocation_timer(&id, step);
            self.renew_session(id, step);
        }
    }

    pub fn heartbeat(
        &mut self,
        admission: Admission,
        step: &mut Step,
    ) -> ConsumerGroupHeartbeatResponse {
        let id = admission.id.clone();
        let epoch = admission.epoch;
        let mut response = ConsumerGroupHeartbeatResponse::default()
            .with_member_id(Some(text(&id)))
            .with_member_epoch(epoch);
        match epoch {
            LEAVE_EPOCH => self.remove_member(&id, step),
            STATIC_LEAVE_EPOCH => self.leave_temporarily(&id, step),
            _ => {
                let must_send = self.update_member(admission, step);
                let current = &self.members[&id].current;
                response.member_epoch = current.epoch;
                response.heartbeat_interval_ms = step.settings.consumer_heartbeat_ms;
                response.assignment = must_send.then(|| assignment(current));
            }
        }
        response
    }

    /// Returns whether the member must be sent its assignment.
    fn update_member(&mut self, admission: Admission, step: &mut Step) -> bool {
        let Admission { id, profile, .. } = admission;
        let assignor = self.subscriptions.assignor(step.settings);
        let mut topics_changed = std::mem::take(&mut self.is_stale) && self.match_again(step);
        if let Some(old) = &admission.replaces {
            self.take_over(old, &id, step);
        }
        if let (Some(pattern), Some(topics)) = (&profile.pattern, admission.matches) {
            self.store_matches(pattern, Some(topics), step);
        }
        let resubscribed = self.update_profile(&id, profile, step);
        topics_changed |= self.subscriptions.hash(step.output.image) != self.topics_hash;
        if resubscribed || topics_changed || assignor != self.subscriptions.assignor(step.settings)
        {
            self.raise_epoch(step);
        }
        self.update_target(step);
        let reassigned = self.reconcile(&id, admission.owned.as_ref(), resubscribed, step);
        self.renew_session(id, step);
        reassigned || admission.is_full
    }

    /// Returns whether its subscription changed.
    fn update_profile(&mut self, id: &Name, new: Profile, step: &mut Step) -> bool {
        let old = self.members.get(id).map(|member| member.profile.clone());
        if old.as_ref() == Some(&new) {
            return false;
        }
        let old = old.unwrap_or_default();
        let resubscribed = old.topics != new.topics || old.pattern != new.pattern;
        self.store_profile(id, new, step);
        self.drop_if_unused(old.pattern, step);
        resubscribed
    }

    fn drop_if_unused(&mut self, pattern: Option<Name>, step: &mut Step) {
        if let Some(pattern) = pattern
            && self.subscriptions.patterns.count(&pattern) == 0
        {
            self.store_matches(&pattern, None, step);
        }
    }

    /// Looks at the topics afresh. Returns whether a pattern matches other topics than it did.
    fn match_again(&mut self, step: &mut Step) -> bool {
        self.subscriptions.forget_hashes();
        let mut changed = false;
        let patterns: Vec<Name> = self.subscriptions.patterns.names().cloned().collect();
        for pattern in patterns {
            // A pattern that another release accepted, and this one can't compile, keeps its
            // topics.
            if let Ok(topics) = matching(&pattern, step.output.image)
                && self.subscriptions.matches.get(&pattern) != Some(&topics)
            {
                self.store_matches(&pattern, Some(topics), step);
                changed = true;
            }
        }
        changed
    }

    fn raise_epoch(&mut self, step: &mut Step) {
        self.epoch = next_epoch(self.epoch);
        self.topics_hash = self.subscriptions.hash(step.output.image);
        self.store_epoch(step);
    }

    /// Moves all that an absent static member had to its new member id.
    fn take_over(&mut self, old: &Name, id: &Name, step: &mut Step) {
        let member = self.members[old].clone();
        self.erase_member(old, step);
        self.store_profile(id, member.profile, step);
        self.store_target(id, member.target, step);
        let current = Current {
            epoch: 0,
            previous_epoch: 0,
            ..member.current
        };
        self.store_current(id, current, step);
    }

    /// Handles a static member's leave. It keeps its assigned partitions until its session ends,
    /// but not those that it was revoking.
    fn leave_temporarily(&mut self, id: &Name, step: &mut Step) {
        let mut current = self.members[id].current.clone();
        current.epoch = STATIC_LEAVE_EPOCH;
        current.revoking.clear();
        current.assigned.values_mut().for_each(|since| *since = 0);
        self.store_current(id, current, step);
        self.set_revocation_timer(id, step);
    }

    fn remove_member(&mut self, id: &Name, step: &mut Step) {
        let pattern = self.members[id].profile.pattern.clone();
        self.erase_member(id, step);
        self.drop_if_unused(pattern, step);
        self.raise_epoch(step);
        if self.members.is_empty() {
            self.target_epoch = self.epoch;
            self.target_ms = 0;
            self.store_target_epoch(step);
        }
    }

    /// Removes a member at an administrator's LeaveGroup.
    pub fn leave(&mut self, id: &str, instance: Option<&str>, step: &mut Step) -> Result<(), Code> {
        let holder = instance.and_then(|instance| self.instances.get(instance));
        let id = match holder {
            Some(holder) if id.is_empty() => holder.clone(),
            _ => id.into(),
        };
        let checked = self.check_member(&id, instance, step.group_id);
        checked.map_err(|refusal| refusal.0)?;
        self.remove_member(&id, step);
        Ok(())
    }

    fn renew_session(&mut self, id: Name, step: &Step) {
        let at = step.after(step.settings.consumer_session);
        self.timers.set(Timer::Session(id), at);
    }

    /// Sets a member's revocation timer while it is revoking partitions, and otherwise clears it.
    pub(super) fn set_revocation_timer(&mut self, id: &Name, step: &Step) {
        let member = &self.members[id];
        let timer = Timer::Revocation(id.clone());
        if member.current.phase == Phase::Revoking && member.current.epoch != STATIC_LEAVE_EPOCH {
            let at = step.after(millis(member.profile.rebalance_timeout_ms));
            self.timers.set(timer, at);
        } else {
            self.timers.clear(&timer);
        }
    }

    /// Removes every member whose time is up.
    pub fn tick(&mut self, step: &mut Step) {
        while let Some(Timer::Session(id) | Timer::Revocation(id)) =
            self.timers.pop(step.output.now)
        {
            self.remove_member(&id, step);
        }
    }
}

fn assignment(current: &Current) -> Assignment {
    let topics = by_topic(current.assigned.keys()).into_iter();
    let topics = topics.map(|(id, partitions)| {
        TopicPartitions::default()
            .with_topic_id(id)
            .with_partitions(partitions)
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
