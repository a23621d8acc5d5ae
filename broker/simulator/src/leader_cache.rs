//! How a client finds a partition's leader: from any one node, whose metadata may be stale.

use penstock_engine::LeaderEpoch;
use penstock_metadata::NodeId;

use super::cluster::Cluster;
use super::quorum::partition_in;

/// The leader that a client last found. It changes only after an error, and never to an older
/// epoch.
#[derive(Clone, Default)]
pub(super) struct LeaderCache {
    leader: Option<NodeId>,
    pub epoch: LeaderEpoch,
}

impl LeaderCache {
    pub fn leader(&mut self, cluster: &Cluster, topic: usize) -> Option<NodeId> {
        if self.leader.is_none() {
            let asked = cluster.rng().usize(..cluster.nodes.len());
            let image = cluster.nodes[asked].image()?;
            let partition = partition_in(&image, topic)
                .filter(|partition| partition.leader_epoch >= self.epoch)?;
            self.leader = partition.leader;
            self.epoch = partition.leader_epoch;
        }
        self.leader
    }

    pub fn forget(&mut self) {
        self.leader = None;
    }
}
