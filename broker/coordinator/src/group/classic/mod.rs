//! A group of the classic protocol, in which a member that is elected leader does the assigning.
//!
//! This file keeps the members; `join` admits them, `rebalance` moves the group between its
//! states, `session` serves heartbeats, leaves and timeouts, and `stored` has its record.
//!
//! - A join is parked only while a rebalance is prepared, and a sync only while it completes.
//! - At least one protocol is supported by every member.
//! - The group is written when it becomes stable or empty. After a crash it resumes from there.

mod join;
mod rebalance;
mod session;
mod stored;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;

pub(super) use self::join::Applicant;
use super::message::{join_failure, sync_failure};
use super::step::{Step, millis};
use super::tally::Tally;
use super::{Name, Timers, Token};

/// The protocol type whose member metadata starts with a list of topics.
pub(super) const CONSUMER_TYPE: &str = "consumer";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Empty,
    Preparing,
    Completing,
    Stable,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// A member's session.
    Session(Name),
    /// An id that was given out and hasn't joined.
    Pending(Name),
    /// The wait for joins, or for syncs, as the state says.
    Phase,
}

/// The wait for more members that an empty group begins with.
#[derive(Clone, Debug, PartialEq)]
struct Gathering {
    remaining: Duration,
    has_grown: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ClassicGroup {
    pub state: State,
    /// When the state last changed.
    pub state_ms: Option<i64>,
    pub generation: i32,
    /// `None` until the first member joins.
    pub protocol_type: Option<Name>,
    pub protocol: Option<Name>,
    leader: Option<Name>,
    pub members: BTreeMap<Name, Member>,
    /// The member id of each static member.
    instances: BTreeMap<Name, Name>,
    pending: BTreeSet<Name>,
    /// How many members support each protocol.
    support: Tally,
    /// The members whose join is parked.
    joined: usize,
    bytes: usize,
    unsynced: BTreeSet<Name>,
    gathering: Option<Gathering>,
    /// The topics of this generation, if the members' metadata could be read.
    subscribed: Option<BTreeSet<Name>>,
    timers: Timers<Timer>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Member {
    pub instance: Option<Name>,
    pub client_id: Name,
    pub client_host: Name,
    session_timeout_ms: i32,
    rebalance_timeout_ms: i32,
    /// With distinct names, the preferred first.
    protocols: Vec<(Name, Bytes)>,
    pub assignment: Bytes,
    /// The parked join, and its version.
    join: Option<(Token, i16)>,
    sync: Option<Token>,
    /// It has been in no generation yet.
    is_new: bool,
}

impl Member {
    pub fn metadata(&self, protocol: Option<&str>) -> Bytes {
        let found = self.protocols.iter().find(|own| Some(&*own.0) == protocol);
        found.map(|own| own.1.clone()).unwrap_or_default()
    }

    fn bytes(&self) -> usize {
        let protocols = self.protocols.iter().map(|own| own.0.len() + own.1.len());
        let instance = self.instance.as_deref().unwrap_or_default();
        protocols.sum::<usize>() + instance.len() + self.client_id.len()
    }

    /// Answers whatever it has parked with an error.
    fn dismiss(&mut self, id: &str, code: Code, step: &mut Step) {
        if let Some((token, version)) = self.join.take() {
            step.reply(token, join_failure(version, id, code.code()));
        }
        if let Some(token) = self.sync.take() {
            step.reply(token, sync_failure(code.code()));
        }
    }
}

impl ClassicGroup {
    pub fn deadline(&self) -> Option<Duration> {
        self.timers.next()
    }

    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn is_of_consumers(&self) -> bool {
        self.protocol_type.as_deref() == Some(CONSUMER_TYPE)
    }

    /// Consumers whose metadata can't be read are taken to want every topic.
    pub fn subscribes_to(&self, topic: &str) -> bool {
        match &self.subscribed {
            Some(topics) => topics.contains(topic),
            None => self.is_of_consumers(),
        }
    }

    fn insert(&mut self, id: Name, member: Member) {
        if let Some(instance) = &member.instance {
            self.instances.insert(instance.clone(), id.clone());
        }
        for (name, _) in &member.protocols {
            self.support.add(name);
        }
        self.joined += usize::from(member.join.is_some());
        self.bytes += member.bytes();
        self.leader.get_or_insert_with(|| id.clone());
        self.members.insert(id, member);
    }

    /// Undoes [`Self::insert`], but for the choice of leader.
    fn take(&mut self, id: &str) -> Option<Member> {
        let member = self.members.remove(id)?;
        if let Some(instance) = &member.instance {
            self.instances.remove(instance);
        }
        for (name, _) in &member.protocols {
            self.support.remove(name);
        }
        self.joined -= usize::from(member.join.is_some());
        self.bytes -= member.bytes();
        Some(member)
    }

    fn remove(&mut self, id: &str, step: &mut Step) {
        if let Some(mut member) = self.take(id) {
            member.dismiss(id, Code::UnknownMemberId, step);
        }
        self.timers.clear(&Timer::Session(id.into()));
        self.unsynced.remove(id);
        if self.is_leader(id) {
            self.leader = self.members.keys().next().cloned();
        }
    }

    fn forget_pending(&mut self, id: &str) -> bool {
        let known = self.pending.take(id);
        known.is_some_and(|id| {
            self.timers.clear(&Timer::Pending(id));
            true
        })
    }

    fn is_leader(&self, id: &str) -> bool {
        self.leader.as_deref() == Some(id)
    }

    /// Checks that a request comes from a member, and not from one that was replaced.
    fn check_member(&self, id: &str, instance: Option<&str>) -> Result<(), Code> {
        match instance.map(|instance| self.instances.get(instance)) {
            Some(Some(holder)) if &**holder != id => Err(Code::FencedInstanceId),
            Some(None) => Err(Code::UnknownMemberId),
            _ if self.members.contains_key(id) => Ok(()),
            _ => Err(Code::UnknownMemberId),
        }
    }

    fn check_generation(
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
    pub fn renew(&mut self, id: &str, step: &Step) {
        if let Some((id, member)) = self.members.get_key_value(id) {
            let at = step.after(millis(member.session_timeout_ms));
            self.timers.set(Timer::Session(id.clone()), at);
        }
    }
}
