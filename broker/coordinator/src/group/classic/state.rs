//! The state of a classic group, and the methods that keep it in step with its members.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError as Code;

use super::member::Member;
use crate::group::name::Name;
use crate::group::name_counts::NameCounts;
use crate::group::step::{Step, millis};
use crate::state_machine::timers::Timers;

/// The protocol type whose member metadata starts with a list of topics.
pub(in crate::group) const CONSUMER_TYPE: &str = "consumer";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::group) enum State {
    #[default]
    Empty,
    Preparing,
    Completing,
    Stable,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    /// A member's session.
    Session(Name),
    /// An id that was given out and hasn't joined.
    Pending(Name),
    /// The wait for joins, or for syncs, as the state says.
    Phase,
}

/// The wait for more members with which an empty group begins a rebalance
/// (`group.initial.rebalance.delay.ms`). It is extended while members keep joining.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct InitialDelay {
    pub(super) remaining: Duration,
    pub(super) has_grown: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::group) struct ClassicGroup {
    pub state: State,
    /// When the state last changed.
    pub state_ms: Option<i64>,
    pub generation: i32,
    /// `None` until the first member joins.
    pub protocol_type: Option<Name>,
    pub protocol: Option<Name>,
    pub(super) leader: Option<Name>,
    pub members: BTreeMap<Name, Member>,
    /// The member id of each static member.
    pub(super) instances: BTreeMap<Name, Name>,
    /// The member ids that were given out, and haven't joined yet.
    pub(super) pending: BTreeSet<Name>,
    /// How many members support each protocol.
    pub(super) support: NameCounts,
    /// The number of members whose join is parked.
    pub(super) joined: usize,
    /// The sum of [`Member::bytes`] over the members.
    pub(super) bytes: usize,
    /// The members of this generation that have yet to send SyncGroup.
    pub(super) unsynced: BTreeSet<Name>,
    pub(super) initial_delay: Option<InitialDelay>,
    /// The topics of this generation, if the members' metadata could be read.
    pub(super) subscribed: Option<BTreeSet<Name>>,
    pub(super) timers: Timers<Timer>,
}

impl ClassicGroup {
    pub fn deadline(&self) -> Option<Duration> {
        self.timers.next()
    }

    /// Checks that what is derived from the members agrees with them.
    pub fn assert_invariants(&self) {
        debug_assert_eq!(
            self.joined,
            self.members.values().filter(|it| it.join.is_some()).count(),
            "`joined` counts the members whose join is parked"
        );
    }

    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn has_consumer_type(&self) -> bool {
        self.protocol_type.as_deref() == Some(CONSUMER_TYPE)
    }

    /// Consumers whose metadata can't be read are taken to want every topic.
    pub fn subscribes_to(&self, topic: &str) -> bool {
        match &self.subscribed {
            Some(topics) => topics.contains(topic),
            None => self.has_consumer_type(),
        }
    }

    pub(super) fn insert(&mut self, id: Name, member: Member) {
        if let Some(instance) = &member.instance {
            self.instances.insert(instance.clone(), id.clone());
        }
        for protocol in &member.protocols {
            self.support.add(&protocol.name);
        }
        self.joined += usize::from(member.join.is_some());
        self.bytes += member.bytes();
        self.leader.get_or_insert_with(|| id.clone());
        self.members.insert(id, member);
    }

    /// Undoes [`Self::insert`], except for the choice of leader.
    pub(super) fn take(&mut self, id: &str) -> Option<Member> {
        let member = self.members.remove(id)?;
        if let Some(instance) = &member.instance {
            self.instances.remove(instance);
        }
        for protocol in &member.protocols {
            self.support.remove(&protocol.name);
        }
        self.joined -= usize::from(member.join.is_some());
        self.bytes -= member.bytes();
        Some(member)
    }

    pub(super) fn remove(&mut self, id: &str, step: &mut Step) {
        if let Some(mut member) = self.take(id) {
            member.fail_parked(id, Code::UnknownMemberId, step);
        }
        self.timers.clear(&Timer::Session(id.into()));
        self.unsynced.remove(id);
        if self.is_leader(id) {
            self.leader = self.members.keys().next().cloned();
        }
    }

    pub(super) fn forget_pending(&mut self, id: &str) -> bool {
        let known = self.pending.take(id);
        known.is_some_and(|id| {
            self.timers.clear(&Timer::Pending(id));
            true
        })
    }

    pub(super) fn is_leader(&self, id: &str) -> bool {
        self.leader.as_deref() == Some(id)
    }

    /// Checks that a request comes from a member, and not from one that was replaced.
    pub(super) fn check_member(&self, id: &str, instance: Option<&str>) -> Result<(), Code> {
        match instance.map(|instance| self.instances.get(instance)) {
            Some(Some(holder)) if &**holder != id => Err(Code::FencedInstanceId),
            Some(None) => Err(Code::UnknownMemberId),
            _ if self.members.contains_key(id) => Ok(()),
            _ => Err(Code::UnknownMemberId),
        }
    }

    pub(super) fn check_generation(
        &self,
        id: &str,
        instance: Option<&str>,
        generation: i32,
    ) -> Result<(), Code> {
        self.check_member(id, instance)?;
        if generation != self.generation {
            return Err(Code::IllegalGeneration);
        }
        Ok(())
    }

    /// Starts a member's session afresh.
    pub fn renew_session(&mut self, id: &str, step: &Step) {
        if let Some((id, member)) = self.members.get_key_value(id) {
            let at = step.after(millis(member.session_timeout_ms));
            self.timers.set(Timer::Session(id.clone()), at);
        }
    }
}
