//! Which replicas have no folder, and why.
//!
//! A broker that finds no folder for a replica can't tell whether it never made one or has lost it.
//! So the quorum marks each replica that it assigns as new, until the broker reports that it has
//! made the folder. From then on a missing folder is a loss, and the replica doesn't start empty
//! until another replica leads or an operator orders an unclean election.

use crate::broker::{Brokers, is_active, is_after_first_release};
use crate::ids::NodeId;
use crate::partition::{Absence, LogIntegrity, Partition};

impl Partition {
    pub fn absence(&self, node: NodeId) -> Option<Absence> {
        self.absent.get(&node).copied()
    }

    pub(super) fn is_lost(&self, node: NodeId) -> bool {
        self.absence(node) == Some(Absence::Lost)
    }

    pub(super) fn mark_lost(&mut self, node: NodeId) {
        self.withdraw(node, LogIntegrity::Suspect);
        self.absent.insert(node, Absence::Lost);
    }

    /// Updates `absent` after a change to the partition. `earlier` is the replicas before the
    /// change.
    pub(super) fn update_absences(&mut self, earlier: &[NodeId], brokers: &Brokers) {
        self.absent.retain(|node, _| self.replicas.contains(node));
        // Release 0.1.0 didn't report the folders that it made, so its replicas aren't marked new.
        let announces = |node: &NodeId| is_after_first_release(brokers, *node);
        for node in &self.replicas {
            if !earlier.contains(node) && announces(node) {
                self.absent.insert(*node, Absence::New);
            }
        }
        if self.leader.is_none() {
            return;
        }
        for (node, absence) in &mut self.absent {
            if std::mem::replace(absence, Absence::New) == Absence::Lost {
                // The replica will start empty, so it no longer has the records that made it
                // eligible.
                self.eligible.remove(node);
            }
        }
    }

    /// Whether an empty log may win an election without an operator, given which replicas have
    /// reported a log. It may if no other replica can have records: each is known to be empty, or
    /// has lost its folder while an eligible replica, which had every committed record, has kept
    /// its own.
    pub(super) fn may_start_empty(&self, has_log: impl Fn(&NodeId) -> bool) -> bool {
        let has_eligible_log = self.eligible.keys().any(&has_log);
        (self.replicas.iter())
            .all(|node| has_log(node) || (has_eligible_log && self.is_lost(*node)))
    }

    /// The replica that an operator's unclean election starts empty, if no log was reported.
    pub(super) fn first_lost(&self, brokers: &Brokers) -> Option<NodeId> {
        let mut replicas = self.replicas.iter().copied();
        replicas.find(|node| self.is_lost(*node) && is_active(brokers, *node))
    }
}
