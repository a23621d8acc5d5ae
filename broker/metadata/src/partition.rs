//! A partition's leader, in-sync replicas and eligible leader replicas, and how they change.
//!
//! - Every member of the in-sync set (ISR) holds every committed record, in its current
//!   incarnation. Only the leader adds members, by compare-and-swap on the partition epoch.
//! - With fewer than `min_isr` members nothing more is committed. So a replica whose removal leaves
//!   fewer than that still has every committed record. It stays an *eligible leader replica* until
//!   the minimum is regained.
//! - A leader is replaced from the ISR. When that is empty, the replicas report their logs, and
//!   `election` compares the reports. A report covers only the records that its replica holds.

use std::collections::{BTreeMap, BTreeSet};

use penstock_engine::{LeaderEpoch, Offset};

use crate::broker::{Brokers, is_active};
use crate::ids::NodeId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub leader: Option<NodeId>,
    /// Rises when the leader changes or restarts, when the partition loses its leader, and when a
    /// replica is removed.
    pub leader_epoch: LeaderEpoch,
    /// Rises at every change except [`Change::Report`], [`Change::Synced`] and [`Change::Present`].
    pub partition_epoch: i32,
    /// The preferred leader comes first. During a reassignment, the new replicas and the old.
    pub replicas: Vec<NodeId>,
    pub isr: Vec<NodeId>,
    /// The smaller of `min.insync.replicas` and the number of replicas.
    pub min_isr: usize,
    /// The eligible leader replicas, each with how sure it is that its log is still whole.
    pub eligible: BTreeMap<NodeId, LogIntegrity>,
    /// The replicas' reports of their logs, gathered while there is no leader.
    pub reports: BTreeMap<NodeId, Report>,
    /// Whether this leader epoch began with an unclean election: one without proof that the winner
    /// has every committed record.
    pub may_have_lost: bool,
    /// The member of the ISR that the leader is to hand over to.
    pub successor: Option<NodeId>,
    pub reassignment: Option<Reassignment>,
    /// The brokers whose replicas were removed. Only these may delete their copy when they start.
    pub former: BTreeSet<NodeId>,
    /// The replicas that haven't reported, since their flush policy last changed, that all they
    /// hold is synced. Whatever their policy is now, a crash may lose records that they hold.
    pub unsynced: BTreeSet<NodeId>,
    /// The replicas that aren't known to have a folder.
    pub absent: BTreeMap<NodeId, Absence>,
    /// The replicas that must be copied afresh, since a partial copy of a compacted log has been
    /// elected. They may have records that it lacks, at offsets where the epochs agree.
    pub outdated: BTreeSet<NodeId>,
    /// The replicas with damaged batches of which another replica may have the only sound copy.
    pub mending: BTreeSet<NodeId>,
}

/// A move of a partition to other replicas that is under way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reassignment {
    /// The replicas that cancelling goes back to.
    pub original: Vec<NodeId>,
    pub target: Vec<NodeId>,
    /// The minimum ISR once it is done.
    pub min_isr: usize,
}

impl Reassignment {
    pub fn adding(&self) -> impl Iterator<Item = &NodeId> {
        (self.target.iter()).filter(|node| !self.original.contains(node))
    }

    /// The replicas that must verify their whole logs before any other is removed: those that stay,
    /// if the reassignment only removes replicas. Each counts as mending until it has verified.
    pub fn verifiers(&self) -> &[NodeId] {
        let only_removes =
            self.target.len() < self.original.len() && self.adding().next().is_none();
        if only_removes { &self.target } else { &[] }
    }
}

/// Why a replica isn't known to have a folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    /// The replica is new, and may start empty. A folder that has its name belongs to it only with
    /// proof.
    New,
    /// The replica had a folder, and that is gone.
    Lost,
}

/// How sure it is that a replica still has the records that it held, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LogIntegrity {
    /// The replica's log was damaged or has gone.
    Suspect,
    /// The replica stopped without syncing, and an earlier flush policy may have left held records
    /// unsynced.
    Unproven,
    /// The replica stopped without syncing, so it has only what was synced.
    IfSynced,
    /// Nothing shows that the replica has lost a record. A fenced broker's replicas are whole
    /// until it registers again, which tells how it stopped.
    Whole,
}

/// A replica's report of its log, for the election of a leader when the ISR is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Report {
    /// `None` if the log can't be used.
    pub log: Option<LogEnd>,
    /// Whether the replica's flush policy holds a record only once it is synced.
    pub syncs_all: bool,
    /// The replica's value of `unclean.leader.election.enable`.
    pub allows_unclean: bool,
    /// Whether compaction has removed records from the log in favour of newer ones that lie beyond
    /// its log end offset.
    pub is_partial: bool,
    /// Whether an unusable log may yet open, once its disk works or its settings can be honoured.
    pub may_return: bool,
}

/// A log's last leader epoch and log end offset. Of two, the greater is the better leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogEnd {
    /// The epoch of the last batch, or `None` for a log without records.
    pub epoch: Option<LeaderEpoch>,
    pub offset: Offset,
}

/// A replica's request to change its partition. The replica repeats it until the metadata changes,
/// and needs no other answer: a request made at the current partition epoch raises that epoch even
/// when it is refused, so no delayed copy of it can take effect later.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// From the leader: the new ISR, each member with the broker epoch that it was known by.
    Isr(Vec<(NodeId, i64)>),
    /// From the leader: let this member of the ISR lead.
    HandOver(NodeId),
    /// Take the sender out of the ISR, and lower its integrity to at most this.
    Withdraw(LogIntegrity),
    Report(Report),
    /// The sender's policy holds only what is synced, and it has no backlog from an earlier one.
    /// Like a report, this leaves the partition epoch alone: a delayed copy is still true.
    Synced,
    /// The sender has a folder. This leaves the partition epoch alone too.
    Present,
    /// The sender's folder is gone.
    Lost,
    /// Whether the sender belongs in [`Partition::mending`].
    Mending(bool),
}

impl Partition {
    /// At least one of the replicas must be active.
    pub(super) fn new(replicas: Vec<NodeId>, min_isr: usize, brokers: &Brokers) -> Partition {
        let mut isr = replicas.clone();
        isr.retain(|node| is_active(brokers, *node));
        let mut partition = Partition {
            leader: isr.first().copied(),
            leader_epoch: LeaderEpoch(0),
            partition_epoch: 0,
            replicas,
            isr,
            min_isr,
            eligible: BTreeMap::new(),
            reports: BTreeMap::new(),
            may_have_lost: false,
            successor: None,
            reassignment: None,
            former: BTreeSet::new(),
            unsynced: BTreeSet::new(),
            absent: BTreeMap::new(),
            outdated: BTreeSet::new(),
            mending: BTreeSet::new(),
        };
        partition.update_absences(&[], brokers);
        debug_assert!(partition.is_consistent(), "a new partition is consistent");
        partition
    }

    /// Whether `node` is out of the ISR, and is either not eligible or has at most this integrity.
    pub fn has_withdrawn(&self, node: NodeId, integrity: LogIntegrity) -> bool {
        !self.isr.contains(&node)
            && self
                .eligible
                .get(&node)
                .is_none_or(|known| *known <= integrity)
    }

    /// Applies `edit` to a copy of the partition, and runs the election if that has no leader.
    /// Gives the copy, with its epochs raised as needed.
    pub(super) fn revised(
        &self,
        brokers: &Brokers,
        edit: impl FnOnce(&mut Partition),
    ) -> Partition {
        let mut next = self.clone();
        edit(&mut next);
        let was_deposed = next.leader != self.leader;
        if next.leader.is_none() {
            next.elect(brokers);
        }
        let is_wanted = |successor: &NodeId| {
            next.leader == self.leader && next.may_take_over(*successor, brokers)
        };
        next.successor = next.successor.filter(is_wanted);
        next.advance_reassignment(brokers);
        next.update_absences(&self.replicas, brokers);
        if next.isr.len() >= next.min_isr {
            next.eligible.clear();
        }
        // Removing a replica raises the leader epoch, so that if it is added again, its earlier
        // replication streams and acknowledgements don't count.
        let has_shrunk = (self.replicas.iter()).any(|node| !next.replicas.contains(node));
        let has_new_leader = was_deposed || next.leader != self.leader;
        if has_new_leader || has_shrunk {
            next.may_have_lost &= has_new_leader;
            next.leader_epoch.0 += 1;
            next.reports.clear();
        }
        if next.epoch_inputs() != self.epoch_inputs() {
            next.partition_epoch = next.partition_epoch.max(self.partition_epoch + 1);
        }
        next.assert_invariants(self);
        next
    }

    /// Checks a revision against the partition `before` it. A failure would repeat on every node,
    /// so only debug builds check.
    fn assert_invariants(&self, before: &Partition) {
        debug_assert!(
            self.leader_epoch >= before.leader_epoch
                && self.partition_epoch >= before.partition_epoch,
            "a partition's epochs never go back"
        );
        debug_assert!(
            self.leader == before.leader || self.leader_epoch > before.leader_epoch,
            "a leader epoch has one leader"
        );
        debug_assert!(
            self.isr == before.isr || self.partition_epoch > before.partition_epoch,
            "a change of the ISR raises the partition epoch"
        );
        // A stored image isn't checked when it is read, so `before` may be inconsistent.
        debug_assert!(
            self.is_consistent() || !before.is_consistent(),
            "a revision keeps a partition consistent: {self:?}"
        );
    }

    /// Whether the leader is in the ISR, and the ISR and the eligible leader replicas are disjoint
    /// sets of replicas.
    fn is_consistent(&self) -> bool {
        let is_replica = |node: &NodeId| self.replicas.contains(node);
        self.leader.is_none_or(|leader| self.isr.contains(&leader))
            && self.isr.iter().all(is_replica)
            && self.eligible.keys().all(is_replica)
            && !self.isr.iter().any(|node| self.eligible.contains_key(node))
    }

    /// All that a replica's requests can depend on. A change to it raises the partition epoch.
    fn epoch_inputs(&self) -> impl PartialEq + '_ {
        let members = (&self.replicas, &self.isr, &self.eligible);
        (self.leader_epoch, self.min_isr, self.successor, members)
    }

    /// Whether the leader could hand over to `node`.
    pub(super) fn may_take_over(&self, node: NodeId, brokers: &Brokers) -> bool {
        self.leader != Some(node) && self.isr.contains(&node) && is_active(brokers, node)
    }

    /// Notes that the flush policy of `node` may have changed. The policy that it reports from now
    /// on says nothing of what it held before.
    pub(super) fn change_flush_policy(&mut self, node: NodeId) {
        self.unsynced.insert(node);
        if let Some(integrity @ LogIntegrity::IfSynced) = self.eligible.get_mut(&node) {
            *integrity = LogIntegrity::Unproven;
        }
        self.partition_epoch += 1;
    }

    /// Takes `node` out of the ISR and the leadership, and lowers its integrity to at most this.
    pub(super) fn withdraw(&mut self, node: NodeId, integrity: LogIntegrity) {
        let integrity = match integrity {
            LogIntegrity::IfSynced if self.unsynced.contains(&node) => LogIntegrity::Unproven,
            integrity => integrity,
        };
        if self.isr.contains(&node) {
            self.isr.retain(|member| *member != node);
            self.eligible.insert(node, integrity);
        }
        self.eligible
            .entry(node)
            .and_modify(|known| *known = integrity.min(*known));
        self.reports.remove(&node);
        self.leader.take_if(|leader| *leader == node);
    }

    /// Applies a request that `from` made at the current partition epoch.
    pub(super) fn change(&mut self, from: NodeId, change: &Change, brokers: &Brokers) {
        let leads = self.leader == Some(from);
        match change {
            Change::Report(report) => {
                if self.leader.is_none() {
                    self.reports.insert(from, *report);
                }
                return;
            }
            Change::Synced => {
                self.unsynced.remove(&from);
                return;
            }
            Change::Present => {
                self.absent.remove(&from);
                return;
            }
            Change::Lost => self.mark_lost(from),
            Change::Mending(true) => self.mending.extend([from]),
            Change::Mending(false) => self.mending.retain(|node| *node != from),
            Change::Isr(members) if leads => self.replace_isr(from, members, brokers),
            Change::HandOver(to) if leads && self.isr.contains(to) && is_active(brokers, *to) => {
                self.leader = Some(*to);
                self.may_have_lost = false;
            }
            Change::Withdraw(integrity) => self.withdraw(from, *integrity),
            Change::Isr(_) | Change::HandOver(_) => {}
        }
        self.partition_epoch += 1;
    }

    fn replace_isr(&mut self, leader: NodeId, members: &[(NodeId, i64)], brokers: &Brokers) {
        // The leader saw one incarnation of a replica catch up. A later one may lack records, so
        // the broker epochs must match.
        let may_join = |node: &NodeId, epoch: &i64| {
            self.replicas.contains(node)
                && is_active(brokers, *node)
                && brokers[node].epoch == *epoch
        };
        let is_named = |node: &NodeId| members.iter().any(|(member, _)| member == node);
        if !is_named(&leader)
            || !members
                .iter()
                .all(|(node, epoch)| self.isr.contains(node) || may_join(node, epoch))
        {
            return;
        }
        for leaving in self.isr.clone().into_iter().filter(|node| !is_named(node)) {
            self.withdraw(leaving, LogIntegrity::Whole);
        }
        self.isr = self.replicas.iter().copied().filter(is_named).collect();
        self.eligible.retain(|node, _| !is_named(node));
        self.outdated.retain(|node| !is_named(node));
    }
}
