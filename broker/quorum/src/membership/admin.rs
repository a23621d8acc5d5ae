//! What an operator asks of the quorum itself: to describe it, or to add or remove a voter.
//!
//! Any node takes such a request to the leader, and repeats it until there is a result. So each
//! step of one can be repeated, by the next leader too. A removal is first committed to the
//! metadata, which keeps the node from voting again just by restarting.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::{ChangeMembers, Instant};
use penstock_config::Address;
use penstock_metadata::{Command, NodeId};
use tokio::time::sleep;

use crate::error::ControllerError;
use crate::node::{Node, QUORUM_TIMEOUT, RETRY_PAUSE};
use crate::raft::voter::Voter;
use crate::rpc::link::StatusError;
use crate::rpc::messages::{
    AdminRequest, AdminResult, JoinRequest, Member, QuorumState, Refusal, RequestBody,
    ResponseBody, SubmitResult, VoterRefusal, VoterStatus,
};
use crate::store::format::VoterId;

impl Node {
    /// Sends `request` to the leader, again and again until a leader gives its result.
    pub(crate) async fn send_admin(
        &self,
        request: AdminRequest,
    ) -> Result<AdminResult, ControllerError> {
        loop {
            let leader = self.leader().await;
            let body = RequestBody::Admin(request.clone());
            let answer = tokio::select! {
                answer = self.call_leader(&leader, body, QUORUM_TIMEOUT) => answer,
                () = self.leader_replaced(&leader) => continue,
            };
            match answer {
                Ok(ResponseBody::Admin(result)) => return Ok(result),
                Ok(ResponseBody::Refused(Refusal::DiskFull)) => {
                    return Err(ControllerError::DiskFull);
                }
                _ => sleep(RETRY_PAUSE).await,
            }
        }
    }

    /// On the leader: carries `request` as far as it can go now. The sender repeats a request that
    /// gets a [`Refusal`], unless that is for a full disk.
    pub(crate) async fn handle_admin(
        &self,
        voter: &Voter,
        request: AdminRequest,
    ) -> Result<AdminResult, Refusal> {
        voter
            .read_barrier(&self.local, self.settings.cluster_id.as_deref())
            .await?;
        let outcome = match request {
            AdminRequest::Describe => Ok(()),
            AdminRequest::AddVoter(id) => self.add_voter(voter, id).await?,
            AdminRequest::RemoveVoter(id) => self.remove_voter(voter, id).await?,
        };
        Ok(outcome.map(|()| self.quorum_state(voter)))
    }

    async fn add_voter(
        &self,
        voter: &Voter,
        id: VoterId,
    ) -> Result<Result<(), VoterRefusal>, Refusal> {
        let _one_at_a_time = voter.membership_lock.lock().await;
        let members = voter.metrics().membership_config;
        let address = match members.membership().get_node(&id) {
            Some(address) if self.is_running(id, address).await => address.clone(),
            _ => return Ok(Err(VoterRefusal::NotObserving)),
        };
        self.set_dismissed(voter, id, false).await?;
        let joining = JoinRequest {
            id,
            address,
            asks_to_vote: true,
        };
        voter.admit(self, joining).await.map(Ok)
    }

    async fn remove_voter(
        &self,
        voter: &Voter,
        id: VoterId,
    ) -> Result<Result<(), VoterRefusal>, Refusal> {
        let _one_at_a_time = voter.membership_lock.lock().await;
        voter.finish_change().await?;
        let mut kept = voter.voters();
        let Some(address) = kept.remove(&id) else {
            return Ok(Ok(()));
        };
        let mut asking = Vec::new();
        for (other, there) in &kept {
            asking.push(self.is_running(*other, there));
        }
        let running = join_all(asking).await.into_iter().filter(|runs| *runs);
        if running.count() * 2 <= kept.len() {
            return Ok(Err(VoterRefusal::NoMajority));
        }
        if id == self.id {
            // The leader doesn't remove itself: its successor does, when the request is repeated.
            voter.hand_over().await;
            return Err(Refusal::NotLeader);
        }
        self.set_dismissed(voter, id, true).await?;
        voter.demote_all_but(kept.into_keys().collect()).await?;
        tracing::info!(
            peer_node = id.node.0,
            "node {} is no longer a voter",
            id.node
        );
        // A node that refuses connections has stopped, so it is forgotten, and joins again if it
        // starts. One that is merely silent may only be cut off, so it stays a learner.
        let status = self.link(&address).status().await;
        if matches!(status, Err(StatusError::Call(error)) if error.is_refused()) {
            voter
                .change(ChangeMembers::RemoveNodes(BTreeSet::from([id])))
                .await?;
        }
        Ok(Ok(()))
    }

    async fn is_running(&self, id: VoterId, address: &Address) -> bool {
        let can_vote = |status: VoterStatus| status.id == id && status.disk.can_vote();
        id == self.id || self.link(address).status().await.is_ok_and(can_vote)
    }

    async fn set_dismissed(
        &self,
        voter: &Voter,
        id: VoterId,
        is_dismissed: bool,
    ) -> Result<(), Refusal> {
        if self.local.image().dismissed.contains(&id.directory) == is_dismissed {
            return Ok(());
        }
        let command = Command::SetDismissed {
            directory_id: id.directory,
            is_dismissed,
        };
        match voter.commit(vec![command]).await[..] {
            [SubmitResult::Applied { .. }] => Ok(()),
            [SubmitResult::DiskFull] => Err(Refusal::DiskFull),
            _ => Err(Refusal::NotLeader),
        }
    }

    fn quorum_state(&self, voter: &Voter) -> QuorumState {
        let now = voter.metrics();
        let image = self.local.image();
        let listed = voter.voters();
        let members = now.membership_config.membership();
        let controller = |id: VoterId| {
            let matched = now.replication.as_ref().and_then(|all| *all.get(&id)?);
            let heard = now.heartbeat.as_ref().and_then(|all| *all.get(&id)?);
            let (version, silence) = if id == self.id {
                (
                    now.last_log_index.max(Some(image.version)),
                    Some(Duration::ZERO),
                )
            } else {
                (matched.map(|id| id.index), heard.map(|at| at.elapsed()))
            };
            let address = listed.get(&id).or(members.get_node(&id));
            Member {
                node: id.node,
                directory_id: id.directory,
                address: address.filter(|address| address.port != 0).cloned(),
                version,
                silence,
            }
        };
        let heard = self.heard.lock().expect("no holder panics");
        let is_controller = |node: &NodeId| members.nodes().any(|(id, _)| id.node == *node);
        let brokers = image
            .brokers
            .iter()
            .filter(|(node, _)| !is_controller(node));
        let brokers = brokers.map(|(node, broker)| Member {
            node: *node,
            directory_id: broker.directory_id,
            address: None,
            version: heard.get(node).map(|last| last.version),
            silence: heard.get(node).map(|last| last.at.elapsed()),
        });
        QuorumState {
            leader: self.id.node,
            term: now.current_term,
            version: image.version,
            voters: members.voter_ids().map(controller).collect(),
            observers: members
                .non_write_voter_ids()
                .map(controller)
                .chain(brokers)
                .collect(),
        }
    }
}
