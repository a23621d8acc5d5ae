//! JoinGroup: who is let in, and whether their coming starts a rebalance.
//!
//! [`ClassicGroup::check_join`] makes every refusal, so that a join that follows it can't fail.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use super::{ClassicGroup, Member, State, Timer};
use crate::group::message::{join_failure, shorten, text};
use crate::group::step::{Step, millis};
use crate::group::{Client, GroupSettings, MAX_NAME_BYTES, Name, Response, Token};

const MAX_PROTOCOLS: usize = 100;
/// How long a newcomer's first join may stay parked. Its client has given up by then, and tried
/// again as someone else.
const NEW_MEMBER_WAIT: Duration = Duration::from_secs(300);

/// A join that is well formed, copied out of its request.
pub(in crate::group) struct Applicant {
    token: Token,
    version: i16,
    /// Empty if it has none yet.
    id: Name,
    protocol_type: Name,
    member: Member,
}

impl Applicant {
    pub fn new(
        (token, version): (Token, i16),
        client: &Client,
        request: &JoinGroupRequest,
        settings: &GroupSettings,
    ) -> Result<Applicant, Code> {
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
            rebalance_timeout_ms: match version {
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
            if member.protocols.iter().all(|own| &*own.0 != name) {
                let metadata = Bytes::copy_from_slice(&protocol.metadata);
                member.protocols.push((name.into(), metadata));
            }
        }
        Ok(Applicant {
            token,
            version,
            id: request.member_id.as_str().into(),
            protocol_type: request.protocol_type.as_str().into(),
            member,
        })
    }
}

impl ClassicGroup {
    pub fn check_join(&self, applicant: &Applicant, settings: &GroupSettings) -> Result<(), Code> {
        let Applicant { id, member, .. } = applicant;
        let instance = member.instance.as_deref();
        let known = match instance {
            Some(instance) if id.is_empty() => self.instances.get(instance),
            _ => Some(id),
        };
        let known = known.and_then(|id| self.members.get(id));
        if known.is_none() && self.members.len() >= settings.classic_max_size {
            return Err(Code::GroupMaxSizeReached);
        }
        if !self.shares_a_protocol(applicant) {
            return Err(Code::InconsistentGroupProtocol);
        }
        let is_pending = instance.is_none() && self.pending.contains(id);
        if !id.is_empty() && !is_pending {
            self.check_member(id, instance)?;
        }
        if Self::needs_an_id(applicant) && self.pending.len() >= settings.classic_max_pending {
            return Err(Code::GroupMaxSizeReached);
        }
        let freed = known.map_or(0, Member::bytes);
        if member.bytes() > freed && self.bytes - freed + member.bytes() > settings.group_max_bytes
        {
            return Err(Code::MessageTooLarge);
        }
        Ok(())
    }

    fn shares_a_protocol(&self, applicant: &Applicant) -> bool {
        let fits = match self.state {
            State::Empty => !applicant.protocol_type.is_empty(),
            _ => self.protocol_type.as_ref() == Some(&applicant.protocol_type),
        };
        let mut protocols = applicant.member.protocols.iter();
        fits && protocols.any(|(name, _)| self.support.count(name) == self.members.len())
    }

    /// From version 4 a client learns its id before it joins, so that its retries add no members.
    fn needs_an_id(applicant: &Applicant) -> bool {
        applicant.version >= 4 && applicant.id.is_empty() && applicant.member.instance.is_none()
    }

    /// Answers or parks a join that has passed [`Self::check_join`].
    pub fn join(&mut self, mut applicant: Applicant, step: &mut Step) {
        if self.members.contains_key(&applicant.id) {
            return self.rejoin(applicant, step);
        }
        if self.forget_pending(&applicant.id) {
            return self.add(applicant, step);
        }
        let Applicant { member, .. } = &applicant;
        let prefix = member.instance.as_ref().unwrap_or(&member.client_id);
        let id = Name::from(format!("{prefix}-{}", step.uuid()));
        if Self::needs_an_id(&applicant) {
            let at = step.after(millis(member.session_timeout_ms));
            self.timers.set(Timer::Pending(id.clone()), at);
            let response = join_failure(applicant.version, &id, Code::MemberIdRequired.code());
            self.pending.insert(id);
            return step.reply(applicant.token, response);
        }
        let holder = (member.instance.as_ref()).and_then(|instance| self.instances.get(instance));
        applicant.id = id;
        match holder.cloned() {
            Some(old) => self.replace(&old, applicant, step),
            None => self.add(applicant, step),
        }
    }

    fn add(&mut self, applicant: Applicant, step: &mut Step) {
        let member = Member {
            join: Some((applicant.token, applicant.version)),
            is_new: true,
            ..applicant.member
        };
        if let Some(gathering) = &mut self.gathering {
            gathering.has_grown = true;
        }
        self.protocol_type = Some(applicant.protocol_type);
        let timer = Timer::Session(applicant.id.clone());
        self.timers.set(timer, step.after(NEW_MEMBER_WAIT));
        self.insert(applicant.id, member);
        self.rebalance(step);
    }

    fn rejoin(&mut self, applicant: Applicant, step: &mut Step) {
        let id = applicant.id;
        let is_unchanged = self.members[&id].protocols == applicant.member.protocols;
        // A leader joins again to assign afresh; anyone else has only missed the answer.
        let repeats = match self.state {
            State::Completing => is_unchanged,
            State::Stable => is_unchanged && !self.is_leader(&id),
            State::Empty | State::Preparing => false,
        };
        if repeats {
            return step.reply(applicant.token, Response::Join(self.welcome(&id)));
        }
        let mut old = self.take(&id).expect("only a member joins again");
        old.dismiss(&id, Code::RebalanceInProgress, step);
        let member = Member {
            protocols: applicant.member.protocols,
            session_timeout_ms: applicant.member.session_timeout_ms,
            rebalance_timeout_ms: applicant.member.rebalance_timeout_ms,
            join: Some((applicant.token, applicant.version)),
            ..old
        };
        self.insert(id, member);
        self.rebalance(step);
    }

    /// Gives a static member's place to its new incarnation, if possible without a rebalance.
    fn replace(&mut self, old_id: &Name, applicant: Applicant, step: &mut Step) {
        let (id, token, version) = (applicant.id, applicant.token, applicant.version);
        let mut old = self.take(old_id).expect("an instance has a member");
        old.dismiss(old_id, Code::FencedInstanceId, step);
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
            ..applicant.member
        };
        self.insert(id.clone(), member);
        self.renew(&id, step);
        if self.state != State::Stable || self.vote() != self.protocol {
            let member = self.members.get_mut(&id).expect("it was just inserted");
            member.join = Some((token, version));
            self.joined += 1;
            return self.rebalance(step);
        }
        self.read_subscriptions();
        self.store(step);
        let mut response = self.welcome(&id);
        if leads && version >= 9 {
            response.skip_assignment = true;
        } else if leads {
            // An older client would assign if it knew that it leads, and nobody would be told.
            response.leader = text(old_id);
            response.members.clear();
        }
        step.reply(token, Response::Join(response));
    }

    /// A member's answer for the current generation. The leader's lists everyone.
    pub(super) fn welcome(&self, id: &str) -> JoinGroupResponse {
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
