//! A member of the classic protocol, which gives up everything before it joins again.
//!
//! An assignment is a byte for each partition.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, SyncGroupRequest,
};
use penstock_coordinator::group::{Request, Response};

use super::group::{PARTITIONS, SESSION};
use super::member::{Member, REQUEST_TIMEOUT};

impl Member {
    pub(super) async fn classic_turn(&mut self) {
        let share = match self.generation {
            0 => self.join_and_sync().await,
            _ => Some(self.assigned.clone()),
        };
        let Some(share) = share else { return };
        let request = HeartbeatRequest::default()
            .with_group_id(self.group_id())
            .with_member_id(self.id.clone())
            .with_generation_id(self.generation);
        if let Some(answer) = self
            .ask(4, Request::Heartbeat(request), REQUEST_TIMEOUT)
            .await
            && let Response::Heartbeat(response) = &answer.response
        {
            match self.error(response.error_code) {
                None => self.hold(share.clone(), &answer),
                Some(
                    Code::RebalanceInProgress | Code::IllegalGeneration | Code::UnknownMemberId,
                ) => {
                    self.start_over();
                }
                Some(_) => {}
            }
        }
        if self.assigned != share {
            self.start_over();
        }
    }

    async fn join_and_sync(&mut self) -> Option<BTreeSet<i32>> {
        let joined = self.join().await?;
        let request = SyncGroupRequest::default()
            .with_group_id(self.group_id())
            .with_member_id(self.id.clone())
            .with_generation_id(joined.generation_id)
            .with_protocol_type(joined.protocol_type.clone())
            .with_protocol_name(joined.protocol_name.clone())
            .with_assignments(self.assign(&joined));
        let answer = self.ask(5, Request::Sync(request), SESSION).await?;
        match answer.response {
            Response::Sync(response) if self.error(response.error_code).is_none() => {
                self.generation = joined.generation_id;
                Some(response.assignment.into_iter().map(i32::from).collect())
            }
            _ => None,
        }
    }

    async fn join(&mut self) -> Option<JoinGroupResponse> {
        loop {
            let protocol = JoinGroupRequestProtocol::default().with_name("turns".into());
            // The rebalance timeout equals the session's, so no member is dropped while it owns
            // partitions.
            let request = JoinGroupRequest::default()
                .with_group_id(self.group_id())
                .with_member_id(self.id.clone())
                .with_session_timeout_ms(SESSION.as_millis() as i32)
                .with_rebalance_timeout_ms(SESSION.as_millis() as i32)
                .with_protocol_type("simulated".into())
                .with_protocols(vec![protocol]);
            let answer = self
                .ask(9, Request::Join(request), SESSION + REQUEST_TIMEOUT)
                .await?;
            let Response::Join(response) = answer.response else {
                panic!("a join got {:?}", answer.response);
            };
            match self.error(response.error_code) {
                None => return Some(response),
                Some(Code::MemberIdRequired) => self.id = response.member_id,
                Some(Code::UnknownMemberId) => self.id = "".into(),
                Some(_) => return None,
            }
        }
    }

    /// Assigns the partitions round-robin from a random start. Only the group's leader is told the
    /// members, so the others assign nothing.
    fn assign(&self, joined: &JoinGroupResponse) -> Vec<SyncGroupRequestAssignment> {
        let count = joined.members.len();
        let start = self.cluster.rng().usize(..60);
        let shares = joined.members.iter().enumerate().map(|(place, member)| {
            let is_its = |index: &i32| (*index as usize + start) % count == place;
            let share = PARTITIONS
                .into_iter()
                .filter(is_its)
                .map(|index| index as u8);
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id.clone())
                .with_assignment(share.collect())
        });
        shares.collect()
    }

    pub(super) fn classic_leave(&self) -> (i16, Request) {
        let request = LeaveGroupRequest::default()
            .with_group_id(self.group_id())
            .with_members(vec![
                MemberIdentity::default().with_member_id(self.id.clone()),
            ]);
        (5, Request::Leave(request))
    }
}
