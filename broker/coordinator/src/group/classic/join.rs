//! JoinGroup: who is let in, and whether their coming starts a rebalance.
//!
//! [`ClassicGroup::check_join`] makes every refusal, so that a join that follows it can't fail.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use penstock_config::GroupSettings;

use super::member::{Member, Protocol};
use super::state::{ClassicGroup, State, Timer};
use crate::group::message::{Client, ReplyTo, Response, join_failure, shorten, text};
use crate::group::name::{MAX_NAME_BYTES, Name};
use crate::group::step::{Step, millis};

const MAX_PROTOCOLS: usize = 100;
/// How long a new member's first join may stay parked. Its client has given up by then, and tried
/// again under another member id.
const NEW_MEMBER_WAIT: Duration = Duration::from_secs(300);

/// A join that is well formed, copied out of its request.
pub(in crate::group) struct JoinAttempt {
    reply_to: ReplyTo,
    /// The member id, or empty if the client has none yet.
    id: Name,
    protocol_type: Name,
    member: Member,
}

impl JoinAttempt {
    pub fn new(
        reply_to: ReplyTo,
        client: &Client,
        request: &JoinGroupRequest,
        settings: &GroupSettings,
    ) -> Result<JoinAttempt, Code> {
        let allowed = settings.classic_min_session..=settings.classic_max_session;
        if request.session_timeout_ms < 0 || !allowed.contains(&millis(request.session_timeout_ms))
        {
            return Err(Code::InvalidSessionTimeout);
        }
        let mut names = (request.protocols.iter().map(|protocol| &protocol.name))
            .chain(&request.group_instance_id)
            .chain([&request.protocol_type]);
        if request.protocols.len() > MAX_PROTOCOLS || names.any(|name| name.len() > MAX_NAME_BYTES)
        {
            return Err(Code::InvalidRequest);
        }
        let mut member = Member {
            instance: request.group_instance_id.as_deref().map(Name::from),
            client_id: shorten(&client.id).into(),
            client_host: shorten(&client.host).into(),
            session_timeout_ms: request.session_timeout_ms,
            rebalance_timeout_ms: match reply_to.version {
                0 => request.session_timeout_ms,
                _ => request.rebalance_timeout_ms,
            },
            ..Member::default()
        };
        for protocol in &request.protocols {
            if member.bytes() + protocol.metadata.len() > settings.member_max_bytes {
                return Err(Code::MessageTooLarge);
            }
            let name = protocol.name.as_str();
            if member.protocols.iter().all(|own| &*own.name != name) {
                member.protocols.push(Protocol {
                    name: name.into(),
                    metadata: Bytes::copy_from_slice(&protocol.metadata),
                });
            }
        }
        Ok(JoinAttempt {
            reply_to,
            id: request.member_id.as_str().into(),
            protocol_type: request.protocol_type.as_str().into(),
            member,
        })
    }
}

impl ClassicGroup {
    pub fn check_join(&self, attempt: &JoinAttempt, settings: &GroupSettings) -> Result<(), Code> {
        let JoinAttempt { id, member, .. } = attempt;
        let instance = member.instance.as_deref();
        let known = match instance {
            Some(instance) if id.is_empty() => self.instances.get(instance),
            _ => Some(id),
        };
        let known = known.and_then(|id| self.members.get(id));
        if known.is_none() && self.members.len() >= settings.classic_max_size {
            return Err(Code::GroupMaxSizeReached);
        }
        if !self.shares_a_protocol(attempt) {
            return Err(Code::InconsistentGroupProtocol);
        }
        let is_pending = instance.is_none() && self.pending.contains(id);
        if !id.is_empty() && !is_pending {
            self.check_member(id, instance)?;
        }
        if Self::needs_an_id(attempt) && self.pending.len() >= settings.classic_max_pending {
            return Err(Code::GroupMaxSizeReached);
        }
        let freed = known.map_or(0, Member::bytes);
        if member.bytes() > freed && self.bytes - freed + member.bytes() > settings.group_max_bytes
        {
            return Err(Code::MessageTooLarge);
        }
        Ok(())
    }

    fn shares_a_protocol(&self, attempt: &JoinAttempt) -> bool {
        let fits = match self.state {
            State::Empty => !attempt.protocol_type.is_empty(),
            _ => self.protocol_type.as_ref() == Some(&attempt.protocol_type),
        };
        let mut protocols = attempt.member.protocols.iter();
        fits && protocols.any(|own| self.support.count(&own.name) == self.members.len())
    }

    /// From version 4 a client learns its id before it joins, so that its retries add no members.
    fn needs_an_id(attempt: &JoinAttempt) -> bool {
        attempt.reply_to.version >= 4 && attempt.id.is_empty() && attempt.member.instance.is_none()
    }

    /// Answers or parks a join that has passed [`Self::check_join`].
    pub fn join(&mut self, mut attempt: JoinAttempt, step: &mut Step) {
        if self.members.contains_key(&attempt.id) {
            return self.rejoin(attempt, step);
        }
        if self.forget_pending(&attempt.id) {
            return self.add(attempt, step);
        }
        let JoinAttempt { member, .. } = &attempt;
        let prefix = member.instance.as_ref().unwrap_or(&member.client_id);
        let id = Name::from(format!("{prefix}-{}", step.uuid()));
        if Self::needs_an_id(&attempt) {
            let at = step.after(millis(member.session_timeout_ms));
            self.timers.set(Timer::Pending(id.clone()), at);
            let response =
                join_failure(attempt.reply_to.version, &id, Code::MemberIdRequired.code());
            self.pending.insert(id);
            return step.reply(attempt.reply_to.token, response);
        }
        let holder = (member.instance.as_ref()).and_then(|instance| self.instances.get(instance));
        attempt.id = id;
        match holder.cloned() {
            Some(old) => self.replace(&old, attempt, step),
            None => self.add(attempt, step),
        }
    }

    fn add(&mut self, attempt: JoinAttempt, step: &mut Step) {
        let member = Member {
            join: Some(attempt.reply_to),
            is_new: true,
            ..attempt.member
        };
        if let Some(initial_delay) = &mut self.initial_delay {
            initial_delay.has_grown = true;
        }
        self.protocol_type = Some(attempt.protocol_type);
        let timer = Timer::Session(attempt.id.clone());
        self.timers.set(timer, step.after(NEW_MEMBER_WAIT));
        self.insert(attempt.id, member);
        self.rebalance(step);
    }

    fn rejoin(&mut self, attempt: JoinAttempt, step: &mut Step) {
        let id = attempt.id;
        let is_unchanged = self.members[&id].protocols == attempt.member.protocols;
        // A leader rejoins a stable group to assign afresh, which needs a rebalance. Any other
        // rejoin with the same protocols only means that the member missed its response.
        let repeats = match self.state {
            State::Completing => is_unchanged,
            State::Stable => is_unchanged && !self.is_leader(&id),
            State::Empty | State::Preparing => false,
        };
        if repeats {
            return step.reply(
                attempt.reply_to.token,
                Response::Join(self.join_response(&id)),
            );
        }
        let mut old = self.take(&id).expect("only a member joins again");
        old.fail_parked(&id, Code::RebalanceInProgress, step);
        let member = Member {
            protocols: attempt.member.protocols,
            session_timeout_ms: attempt.member.session_timeout_ms,
            rebalance_timeout_ms: attempt.member.rebalance_timeout_ms,
            join: Some(attempt.reply_to),
            ..old
        };
        self.insert(id, member);
        self.rebalance(step);
    }

    /// Gives a static member's place to its new incarnation, if possible without a rebalance.
    fn replace(&mut self, old_id: &Name, attempt: JoinAttempt, step: &mut Step) {
        let id = attempt.id;
        let reply_to = attempt.reply_to;
        let mut old = self.take(old_id).expect("an instance has a member");
        old.fail_parked(old_id, Code::FencedInstanceId, step);
        self.timers.clear(&Timer::Session(old_id.clone()));
        if self.unsynced.remove(old_id) {
            self.unsynced.insert(id.clone());
        }
        let leads = self.is_leader(old_id);
        if leads {
            self.leader = Some(id.clone());
        }
        let member = Member {
            assignment: old.assignment,
            ..attempt.member
        };
        self.insert(id.clone(), member);
        self.renew_session(&id, step);
        if self.state != State::Stable || self.select_protocol() != self.protocol {
            let member = self.members.get_mut(&id).expect("it was just inserted");
            member.join = Some(reply_to);
            self.joined += 1;
            return self.rebalance(step);
        }
        self.read_subscriptions();
        self.store(step);
        let mut response = self.join_response(&id);
        if leads && reply_to.version >= 9 {
            response.skip_assignment = true;
        } else if leads {
            // An older client that knew that it leads would compute an assignment, which no member
            // would receive, so it is told that its old member id leads.
            response.leader = text(old_id);
            response.members.clear();
        }
        step.reply(reply_to.token, Response::Join(response));
    }

    /// A member's JoinGroup response for the current generation. The leader's lists every member.
    pub(super) fn join_response(&self, id: &str) -> JoinGroupResponse {
        let protocol = self.protocol.as_deref();
        let mut response = JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(self.protocol_type.as_deref().map(text))
            .with_protocol_name(Some(text(protocol.unwrap_or_default())))
            .with_leader(text(self.leader.as_deref().unwrap_or_default()))
            .with_member_id(text(id));
        if self.is_leader(id) {
            let listed = self.members.iter().map(|(id, member)| {
                JoinGroupResponseMember::default()
                    .with_member_id(text(id))
                    .with_group_instance_id(member.instance.as_deref().map(text))
                    .with_metadata(member.metadata(protocol))
            });
            response.members = listed.collect();
        }
        response
    }
}
