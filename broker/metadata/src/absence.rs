//! Which replicas have no folder, and why.
//!
//! A broker that finds no folder can't tell whether it never made one or has lost it. So the quorum
//! notes each replica that it assigns, until the broker says that it has made the folder. From then
//! on a missing folder is a loss, and the replica doesn't start empty until another one leads or an
//! operator gives its records up.

use super::partition::{Brokers, is_active, is_after_first_release};
use super::{LogIntegrity, NodeId, Partition};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    /// The replica may start empty. A folder that has its name belongs to it only with proof.
    New,
    /// The replica had a folder, and that is gone.
    Lost,
}

impl Partition {
    pub fn absence(&self, node: NodeId) -> Option<Absence> {
        self.absent.get(&node).copied()
    }

    pub(super) fn is_lost(&self, node: NodeId) -> bool {
        self.absence(node) == Some(Absence::Lost)
    }

    pub(super) fn note_lost(&mut self, node: NodeId) {
        self.withdraw(node, LogIntegrity::Suspect);
        self.absent.insert(node, Absence::Lost);
    }

    /// Brings the absences into line with a change, before which the replicas were `earlier`.
    pub(super) fn settle_absences(&mut self, earlier: &[NodeId], brokers: &Brokers) {
        self.absent.retain(|node, _| self.replicas.contains(node));
        // 0.1.0 made its folders without saying so.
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
                // The empty log that it starts with must not pass for the log that it had.
                self.eligible.remove(node);
            }
        }
    }

    /// Whether an empty log may win an election by itself, given which replicas have reported a log.
    /// It may if no other can have records: each is known to be empty, or has lost its folder
    /// while an eligible replica, which had every committed record, has kept its own.
    pub(super) fn may_start_empty(&self, has_log: impl Fn(&NodeId) -> bool) -> bool {
        let has_witness = self.eligible.keys().any(&has_log);
        (self.replicas.iter()).all(|node| has_log(node) || (has_witness && self.is_lost(*node)))
    }

    /// The replica that starts empty when an operator gives the lost ones up.
    pub(super) fn first_lost(&self, brokers: &Brokers) -> Option<NodeId> {
        let mut replicas = self.replicas.iter().copied();
        replicas.find(|node| self.is_lost(*node) && is_active(brokers, *node))
    }
}
