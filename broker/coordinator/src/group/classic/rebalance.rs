//! A classic rebalance: the members join, a generation begins, and its leader's sync ends it.
//!
//! A member learns its assignment only in the call that stores the assignment, or later.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use kafka_protocol::protocol::StrBytes;

use super::member::Member;
use super::state::{ClassicGroup, InitialDelay, State, Timer};
use crate::group::message::{Response, sync_failure, text};
use crate::group::name::Name;
use crate::group::name_counts::NameCounts;
use crate::group::step::{Step, millis, next_epoch};
use crate::state_machine::output::Token;

/// The least wait between two looks at a group whose static members are all away.
const MIN_ABSENCE_WAIT: Duration = Duration::from_secs(1);

impl ClassicGroup {
    fn enter(&mut self, state: State, step: &Step) {
        tracing::debug!(
            group = step.group_id,
            "a classic group goes from {:?} to {state:?} in generation {}",
            self.state,
            self.generation
        );
        self.state = state;
        self.state_ms = Some(step.output.unix_ms);
    }

    fn rebalance_timeout(&self) -> Duration {
        let timeouts = self.members.values().map(|one| one.rebalance_timeout_ms);
        millis(timeouts.max().unwrap_or(0))
    }

    fn ids_where(&self, wanted: impl Fn(&Member) -> bool) -> Vec<Name> {
        let found = self.members.iter().filter(|(_, member)| wanted(member));
        found.map(|(id, _)| id.clone()).collect()
    }

    /// Starts a rebalance unless one is being prepared, and ends the joining if every member has
    /// joined.
    pub(super) fn rebalance(&mut self, step: &mut Step) {
        let before = self.state;
        if before != State::Preparing {
            if before == State::Completing {
                self.release_syncs(Some(Code::RebalanceInProgress), step);
                // The assignments are from two generations ago by now.
                (self.members.values_mut()).for_each(|member| member.assignment.clear());
            }
            self.unsynced.clear();
            self.enter(State::Preparing, step);
            let mut wait = self.rebalance_timeout();
            let delay = step.settings.classic_initial_delay;
            if before == State::Empty {
                if delay.is_zero() {
                    return self.end_joining(step);
                }
                self.initial_delay = Some(InitialDelay {
                    remaining: wait.saturating_sub(delay),
                    has_grown: false,
                });
                wait = delay;
            }
            self.timers.set(Timer::Phase, step.after(wait));
        }
        self.end_joining_if_complete(step);
    }

    pub(super) fn end_joining_if_complete(&mut self, step: &mut Step) {
        let is_complete = self.joined == self.members.len() && self.pending.is_empty();
        if self.state == State::Preparing && self.initial_delay.is_none() && is_complete {
            self.end_joining(step);
        }
    }

    pub(super) fn phase_expired(&mut self, step: &mut Step) {
        match &mut self.initial_delay {
            Some(initial_delay)
                if initial_delay.has_grown && !initial_delay.remaining.is_zero() =>
            {
                let wait = initial_delay
                    .remaining
                    .min(step.settings.classic_initial_delay);
                initial_delay.remaining -= wait;
                initial_delay.has_grown = false;
                self.timers.set(Timer::Phase, step.after(wait));
            }
            _ if self.state == State::Preparing => self.end_joining(step),
            _ => {
                for id in std::mem::take(&mut self.unsynced) {
                    self.remove(&id, step);
                }
                self.rebalance(step);
            }
        }
    }

    /// Begins a generation with those who have joined. Static members stay even if they haven't.
    fn end_joining(&mut self, step: &mut Step) {
        self.initial_delay = None;
        self.timers.clear(&Timer::Phase);
        for id in self.ids_where(|member| member.join.is_none() && member.instance.is_none()) {
            self.remove(&id, step);
        }
        if self.joined == 0 && !self.members.is_empty() {
            let wait = self.rebalance_timeout().max(MIN_ABSENCE_WAIT);
            return self.timers.set(Timer::Phase, step.after(wait));
        }
        let joined = self.ids_where(|member| member.join.is_some());
        if !self.leader.as_ref().is_some_and(|id| joined.contains(id)) {
            self.leader = joined.first().cloned();
        }
        self.generation = next_epoch(self.generation);
        self.protocol = self.select_protocol();
        self.read_subscriptions();
        if self.members.is_empty() {
            self.enter(State::Empty, step);
            return self.store(step);
        }
        self.enter(State::Completing, step);
        self.joined = 0;
        let ids = self.ids_where(|_| true);
        for id in &ids {
            let response = Response::Join(self.join_response(id));
            let member = self.members.get_mut(id).expect("it has joined");
            member.is_new = false;
            if let Some(join) = member.join.take() {
                step.reply(join.token, response);
            }
            self.renew_session(id, step);
        }
        self.unsynced = ids.into_iter().collect();
        let at = step.after(self.rebalance_timeout());
        self.timers.set(Timer::Phase, at);
    }

    /// The protocol that most members prefer, of those that all support.
    pub(super) fn select_protocol(&self) -> Option<Name> {
        let mut votes = NameCounts::default();
        for member in self.members.values() {
            let mut names = member.protocols.iter().map(|protocol| &protocol.name);
            if let Some(name) = names.find(|name| self.support.count(name) == self.members.len()) {
                votes.add(name);
            }
        }
        votes.most_common().cloned()
    }

    /// Answers or parks a sync, unless it is refused.
    pub fn sync(
        &mut self,
        token: Token,
        request: &SyncGroupRequest,
        step: &mut Step,
    ) -> Result<(), Code> {
        let id = request.member_id.as_str();
        self.check_sync(request)?;
        let assigns = self.state == State::Completing && self.is_leader(id);
        if assigns {
            self.assign(request, step)?;
        }
        self.unsynced.remove(id);
        if self.unsynced.is_empty() {
            self.timers.clear(&Timer::Phase);
        }
        if self.state == State::Stable {
            step.reply(token, self.sync_response(id));
            return Ok(());
        }
        let member = self.members.get_mut(id).expect("it was checked");
        if let Some(earlier) = member.sync.replace(token) {
            step.reply(earlier, sync_failure(Code::RebalanceInProgress.code()));
        }
        if assigns {
            self.enter(State::Stable, step);
            self.store(step);
            self.release_syncs(None, step);
        }
        Ok(())
    }

    fn check_sync(&self, request: &SyncGroupRequest) -> Result<(), Code> {
        let instance = request.group_instance_id.as_deref();
        self.check_generation(&request.member_id, instance, request.generation_id)?;
        let differs = |given: &Option<StrBytes>, own: &Option<Name>| {
            given.is_some() && given.as_deref() != own.as_deref()
        };
        if differs(&request.protocol_type, &self.protocol_type)
            || differs(&request.protocol_name, &self.protocol)
        {
            return Err(Code::InconsistentGroupProtocol);
        }
        match self.state {
            State::Preparing => Err(Code::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// Takes the leader's assignments. A member that it leaves out gets an empty one.
    fn assign(&mut self, request: &SyncGroupRequest, step: &Step) -> Result<(), Code> {
        let given = request.assignments.iter();
        let given: BTreeMap<&str, &[u8]> = given
            .map(|one| (one.member_id.as_str(), &one.assignment[..]))
            .collect();
        if given.values().map(|bytes| bytes.len()).sum::<usize>() > step.settings.group_max_bytes {
            return Err(Code::MessageTooLarge);
        }
        for (id, member) in &mut self.members {
            let bytes = given.get(&**id).copied().unwrap_or_default();
            member.assignment = Bytes::copy_from_slice(bytes);
        }
        Ok(())
    }

    fn release_syncs(&mut self, error: Option<Code>, step: &mut Step) {
        for id in self.ids_where(|member| member.sync.is_some()) {
            let response = match error {
                Some(code) => sync_failure(code.code()),
                None => self.sync_response(&id),
            };
            if let Some(token) = self.members.get_mut(&id).and_then(|one| one.sync.take()) {
                step.reply(token, response);
            }
            self.renew_session(&id, step);
        }
    }

    fn sync_response(&self, id: &str) -> Response {
        Response::Sync(
            SyncGroupResponse::default()
                .with_protocol_type(self.protocol_type.as_deref().map(text))
                .with_protocol_name(self.protocol.as_deref().map(text))
                .with_assignment(self.members[id].assignment.clone()),
        )
    }
}
