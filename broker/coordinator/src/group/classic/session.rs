//! How a classic member stays in its group, and how it goes: heartbeats, leaves and timeouts.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{HeartbeatRequest, OffsetCommitRequest};

use super::state::{ClassicGroup, State, Timer};
use crate::group::name::Name;
use crate::group::step::Step;

impl ClassicGroup {
    /// Gives the members of a replayed group a full session each.
    pub fn start(&mut self, step: &mut Step) {
        self.read_subscriptions();
        let ids: Vec<Name> = self.members.keys().cloned().collect();
        for id in &ids {
            self.renew_session(id, step);
        }
        // The limit has been lowered since the group was stored.
        if let Some(surplus @ [_, ..]) = ids.get(step.settings.classic_max_size..) {
            for id in surplus {
                self.remove(id, step);
            }
            self.rebalance(step);
        }
    }

    pub fn heartbeat(&mut self, request: &HeartbeatRequest, step: &Step) -> Result<(), Code> {
        let instance = request.group_instance_id.as_deref();
        self.check_generation(&request.member_id, instance, request.generation_id)?;
        self.renew_session(&request.member_id, step);
        match self.state {
            State::Preparing => Err(Code::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    pub fn check_commit(&self, request: &OffsetCommitRequest) -> Result<(), Code> {
        let generation = request.generation_id_or_member_epoch;
        if generation < 0 && self.state == State::Empty {
            return Ok(());
        }
        let instance = request.group_instance_id.as_deref();
        self.check_generation(&request.member_id, instance, generation)?;
        match self.state {
            // The member has its generation, but not yet its partitions.
            State::Completing => Err(Code::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// Removes members, each named by its id, its instance or both, with one rebalance.
    pub fn leave(
        &mut self,
        leavers: &[(&str, Option<&str>)],
        step: &mut Step,
    ) -> Vec<Result<(), Code>> {
        let before = self.members.len();
        let one = |&(id, instance): &(&str, Option<&str>)| {
            if id.is_empty() {
                let holder = instance.and_then(|instance| self.instances.get(instance));
                let id = holder.ok_or(Code::UnknownMemberId)?.clone();
                self.remove(&id, step);
            } else if !self.forget_pending(id) {
                self.check_member(id, instance)?;
                self.remove(id, step);
            }
            Ok(())
        };
        let outcomes = leavers.iter().map(one).collect();
        if self.members.len() < before {
            self.rebalance(step);
        } else {
            self.end_joining_if_complete(step);
        }
        outcomes
    }

    /// Acts on every deadline that has come.
    pub fn tick(&mut self, step: &mut Step) {
        while let Some(timer) = self.timers.pop(step.output.now) {
            match timer {
                Timer::Phase => self.phase_expired(step),
                Timer::Pending(id) => {
                    self.pending.remove(&id);
                    self.end_joining_if_complete(step);
                }
                Timer::Session(id) => {
                    let member = &self.members[&id];
                    // A member that waits for an answer can't send heartbeats.
                    if !member.is_new && (member.join.is_some() || member.sync.is_some()) {
                        self.renew_session(&id, step);
                    } else {
                        self.remove(&id, step);
                        self.rebalance(step);
                    }
                }
            }
        }
    }
}
