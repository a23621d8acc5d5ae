//! How the leader changes the set of voters.
//!
//! A controller becomes a learner first, and a voter once it has caught up. It then takes the
//! place of any earlier voter with its node id, unless that one still answers. One that was
//! removed from the voters, or doesn't ask to be one, stays a learner.

use std::collections::{BTreeMap, BTreeSet};

use openraft::ChangeMembers;
use penstock_config::Address;

use crate::node::Node;
use crate::raft::voter::Voter;
use crate::rpc::messages::{JoinRequest, Refusal};
use crate::store::file::RESERVE_BYTES;
use crate::store::format::VoterId;

impl Voter {
    /// Makes a controller a learner, and then a voter if it is to be one. It fails with
    /// `CatchingUp`, and is to be called again, until the controller has its final role.
    /// The caller holds `membership_lock`.
    pub(crate) async fn admit(&self, node: &Node, joining: JoinRequest) -> Result<(), Refusal> {
        let JoinRequest {
            id,
            address,
            asks_to_vote,
        } = joining;
        self.finish_change().await?;
        let now = self.metrics();
        let members = now.membership_config.membership();
        // A rival has the same node id and another directory id, as after the loss of a disk.
        let is_rival = |other: &VoterId| other.node == id.node && *other != id;
        for (rival, there) in self.voters().into_iter().filter(|(id, _)| is_rival(id)) {
            if node
                .link(&there)
                .status()
                .await
                .is_ok_and(|status| status.id == rival)
            {
                return Err(Refusal::IdTaken(there));
            }
        }
        let stale: BTreeSet<_> = members.non_write_voter_ids().filter(is_rival).collect();
        if !stale.is_empty() {
            self.change(ChangeMembers::RemoveNodes(stale)).await?;
        }
        if members.get_node(&id) != Some(&address) {
            self.change(ChangeMembers::SetNodes(BTreeMap::from([(id, address)])))
                .await?;
        }
        let observes = !asks_to_vote || node.local.image().dismissed.contains(&id.directory);
        if observes || members.voter_ids().any(|voter| voter == id) {
            return Ok(());
        }
        let matched = now.replication.as_ref().and_then(|all| *all.get(&id)?);
        if matched < *now.membership_config.log_id() {
            return Err(Refusal::CatchingUp);
        }
        let kept = members.voter_ids().filter(|other| !is_rival(other));
        self.change(ChangeMembers::ReplaceAllVoters(kept.chain([id]).collect()))
            .await?;
        tracing::info!(peer_node = id.node.0, "node {} has become a voter", id.node);
        Ok(())
    }

    /// If an earlier leader left a joint configuration, finishes that change and fails with
    /// `CatchingUp`, so that the caller starts again from the new membership.
    pub(crate) async fn finish_change(&self) -> Result<(), Refusal> {
        let members = self.metrics().membership_config;
        if let [_, goal] = &members.membership().get_joint_config()[..] {
            self.demote_all_but(goal.clone()).await?;
            return Err(Refusal::CatchingUp);
        }
        Ok(())
    }

    /// A voter that loses its vote this way stays a learner. It may be a broker too, and need the
    /// metadata.
    pub(crate) async fn demote_all_but(&self, voters: BTreeSet<VoterId>) -> Result<(), Refusal> {
        self.propose(ChangeMembers::ReplaceAllVoters(voters), true)
            .await
    }

    pub(crate) async fn change(
        &self,
        change: ChangeMembers<VoterId, Address>,
    ) -> Result<(), Refusal> {
        self.propose(change, false).await
    }

    async fn propose(
        &self,
        change: ChangeMembers<VoterId, Address>,
        keeps_learners: bool,
    ) -> Result<(), Refusal> {
        if !self
            .log
            .make_room(RESERVE_BYTES / 256)
            .await
            .unwrap_or(true)
        {
            return Err(Refusal::DiskFull);
        }
        let changed = self.raft.change_membership(change, keeps_learners).await;
        changed.map(drop).map_err(|_| Refusal::CatchingUp)
    }
}
