//! What this node knows of the quorum without asking anyone. It is available without a leader too.

use std::sync::Arc;

use openraft::Instant;
use penstock_metadata::{Image, LevelRange};

use crate::node::{Leader, Node};
use crate::raft::voter::LEASE;
use crate::rpc::messages::DiskFault;

pub struct QuorumStatus {
    pub image: Arc<Image>,
    /// The feature levels that this node offers.
    pub levels: LevelRange,
    /// Whether a node, maybe this one, has lately said that it leads with a majority behind it.
    pub has_leader: bool,
    pub leads: bool,
    /// `None` on a broker that isn't a controller.
    pub raft: Option<RaftStatus>,
    /// On the leader: how many voters it hasn't heard from within its lease.
    pub silent_voters: Option<usize>,
    /// On a controller that isn't a lone node: what is wrong with the disk of its metadata log.
    pub disk_fault: Option<DiskFault>,
}

/// What a controller's own Raft instance says.
#[derive(Clone, Copy)]
pub struct RaftStatus {
    pub term: u64,
    /// How many voters the log names.
    pub voters: usize,
}

impl Node {
    pub(crate) fn quorum_status(&self) -> QuorumStatus {
        let route = self.route.borrow().clone();
        let leads = self.voter.as_ref().is_some_and(|voter| voter.leads());
        let raft = self.voter.as_ref().map(|voter| voter.metrics());
        let silent_voters = raft.as_ref().filter(|_| leads).map(|now| {
            let is_heard = |id| {
                let heard = now.heartbeat.as_ref().and_then(|all| *all.get(&id)?);
                id == self.id || heard.is_some_and(|at| at.elapsed() < LEASE)
            };
            let voters = now.membership_config.voter_ids();
            voters.filter(|id| !is_heard(*id)).count()
        });
        QuorumStatus {
            image: self.newest_image(),
            levels: self.local.levels,
            has_leader: leads || route.is_current && matches!(route.leader, Some(Leader::There(_))),
            leads,
            raft: raft.map(|now| RaftStatus {
                term: now.current_term,
                voters: now.membership_config.voter_ids().count(),
            }),
            silent_voters,
            disk_fault: (self.voter.as_ref())
                .filter(|_| !self.settings.is_lone())
                .and_then(|voter| voter.disk().fault),
        }
    }
}
