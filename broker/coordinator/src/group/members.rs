//! Takes each membership request to its group's protocol.
//!
//! A join makes its group, or switches an empty one's protocol, only once it is sure to be
//! accepted. A group with members refuses the other protocol.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, JoinGroupRequest,
    LeaveGroupRequest, LeaveGroupResponse,
};

use super::classic::join::JoinAttempt;
use super::classic::state::ClassicGroup;
use super::consumer::admit::{Refusal, check_request};
use super::consumer::state::ConsumerGroup;
use super::groups::{Groups, Membership};
use super::message::{Client, ReplyTo, Response, text};
use super::step::Step;

impl Groups {
    /// The classic group that a member claims to be in.
    pub fn classic(&mut self, id: &str) -> Result<&mut ClassicGroup, Code> {
        match self.membership_mut(id) {
            Some(Membership::Classic(group)) => Ok(group),
            _ => Err(Code::UnknownMemberId),
        }
    }

    /// Answers or parks a join, unless it is refused.
    pub fn join(
        &mut self,
        reply_to: ReplyTo,
        client: &Client,
        request: &JoinGroupRequest,
        step: &mut Step,
    ) -> Result<(), Code> {
        let attempt = JoinAttempt::new(reply_to, client, request, step.settings)?;
        match self.membership_mut(step.group_id) {
            Some(Membership::Classic(group)) => {
                group.check_join(&attempt, step.settings)?;
                group.join(attempt, step);
                return Ok(());
            }
            Some(other) if !other.is_empty() => return Err(Code::InconsistentGroupProtocol),
            _ if !request.member_id.is_empty() => return Err(Code::UnknownMemberId),
            _ => self.check_room(step)?,
        }
        let mut group = ClassicGroup::default();
        group.check_join(&attempt, step.settings)?;
        self.erase_membership(step);
        group.store(step);
        group.join(attempt, step);
        self.get_or_create(step).membership = Membership::Classic(group);
        Ok(())
    }

    fn erase_membership(&self, step: &mut Step) {
        if let Some(old) = self.membership(step.group_id) {
            old.erase(step);
        }
    }

    pub fn leave(
        &mut self,
        request: &LeaveGroupRequest,
        version: i16,
        step: &mut Step,
    ) -> Result<Response, Code> {
        let leavers: Vec<(&str, Option<&str>)> = match version {
            ..3 => vec![(&request.member_id, None)],
            _ => (request.members.iter())
                .map(|one| (one.member_id.as_str(), one.group_instance_id.as_deref()))
                .collect(),
        };
        let outcomes = match self.membership_mut(step.group_id) {
            Some(Membership::Classic(group)) => group.leave(&leavers, step),
            Some(Membership::Consumer(group)) => (leavers.iter())
                .map(|&(id, instance)| group.leave(id, instance, step))
                .collect(),
            None => vec![Err(Code::UnknownMemberId); leavers.len()],
        };
        let mut response = LeaveGroupResponse::default();
        for ((id, instance), outcome) in leavers.into_iter().zip(outcomes) {
            match version {
                ..3 => outcome?,
                _ => response.members.push(
                    MemberResponse::default()
                        .with_member_id(text(id))
                        .with_group_instance_id(instance.map(text))
                        .with_error_code(outcome.map_or_else(|code| code.code(), |()| 0)),
                ),
            }
        }
        Ok(Response::Leave(response))
    }

    pub fn consumer_heartbeat(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
        version: i16,
        client: &Client,
        step: &mut Step,
    ) -> Response {
        let outcome = check_request(request, version, step.settings)
            .and_then(|()| self.checked_heartbeat(request, client, step));
        Response::ConsumerHeartbeat(outcome.unwrap_or_else(|Refusal(code, reason)| {
            ConsumerGroupHeartbeatResponse::default()
                .with_error_code(code.code())
                .with_error_message(Some(reason.into()))
        }))
    }

    fn checked_heartbeat(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
        client: &Client,
        step: &mut Step,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        let id = step.group_id;
        let not_found = |reason| Err(Refusal(Code::GroupIdNotFound, reason));
        match self.membership_mut(id) {
            Some(Membership::Consumer(group)) => {
                let admission = group.admit(request, client, step)?;
                return Ok(group.heartbeat(admission, step));
            }
            Some(other) if !other.is_empty() => {
                return not_found(format!(
                    "Group {id} has members that use the classic protocol, and can change \
                     protocol only while it is empty."
                ));
            }
            _ if request.member_epoch != 0 => {
                return not_found(format!("Consumer group {id} not found."));
            }
            _ => self.check_room(step).map_err(|code| {
                let reason = "The coordinator has reached group.coordinator.max.groups.";
                Refusal(code, reason.to_owned())
            })?,
        }
        let mut group = ConsumerGroup::default();
        let admission = group.admit(request, client, step)?;
        self.erase_membership(step);
        group.store_epoch(step);
        let response = group.heartbeat(admission, step);
        self.get_or_create(step).membership = Membership::Consumer(group);
        Ok(response)
    }
}
