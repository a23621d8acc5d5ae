//! Who leads a partition, who is in sync, and who may be elected.
//!
//! - Every member of the in-sync set (ISR) holds every committed record, in its current
//!   incarnation. Only the leader adds members, by compare-and-swap on the partition epoch.
//! - Below `min_isr` members nothing more is committed. So a replica whose removal leaves fewer
//!   than that still has every committed record, and stays *eligible* until the minimum is regained.
//! - A leader is replaced from the ISR. When that is empty, the replicas report their logs, and the
//!   reports are compared. A report gives only what its replica holds.

use std::collections::{BTreeMap, BTreeSet};

use penstock_engine::{LeaderEpoch, Offset};

use super::{Absence, Broker, BrokerState, NodeId, Reassignment};

pub(super) type Brokers = BTreeMap<NodeId, Broker>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub leader: Option<NodeId>,
    /// Moves whenever the leader changes or restarts, when there ceases to be one, and when a
    /// replica is removed.
    pub leader_epoch: LeaderEpoch,
    /// Moves at every change but a report, or a replica's news that it has synced or has a folder.
    pub partition_epoch: i32,
    /// The preferred leader comes first. During a reassignment, the new replicas and the old.
    pub replicas: Vec<NodeId>,
    pub isr: Vec<NodeId>,
    /// The smaller of `min.insync.replicas` and the number of replicas.
    pub min_isr: usize,
    pub eligible: BTreeMap<NodeId, LogIntegrity>,
    /// Gathered while there is no leader.
    pub reports: BTreeMap<NodeId, Report>,
    /// Whether this leader epoch began with an election without proof that it has every committed record.
    pub may_have_lost: bool,
    /// The member of the ISR that the leader is to hand over to.
    pub successor: Option<NodeId>,
    pub reassignment: Option<Reassignment>,
    /// The brokers whose replicas were removed. Only these may delete theirs when they start.
    pub former: BTreeSet<NodeId>,
    /// The replicas that haven't said, since their flush policy last changed, that all they hold is
    /// synced. They count as lazy, whatever that policy is.
    pub unsynced: BTreeSet<NodeId>,
    /// The replicas that aren't known to have a folder.
    pub absent: BTreeMap<NodeId, Absence>,
    /// The replicas that must be copied afresh, since a partial copy of a compacted log has been
    /// elected. They may have records that it lacks, at offsets where the epochs agree.
    pub outdated: BTreeSet<NodeId>,
    /// The replicas with damaged batches of which another replica may have the only sound copy.
    pub mending: BTreeSet<NodeId>,
}

/// How far a replica can be trusted to still have what it held, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LogIntegrity {
    /// Its log was damaged or has gone.
    Suspect,
    /// It stopped without syncing, and an earlier flush policy may have left a backlog.
    Unproven,
    /// It stopped without syncing, so it has only what was synced.
    IfSynced,
    Whole,
}

/// What a replica of a partition without a leader says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Report {
    /// `None` if the log can't be used.
    pub log: Option<LogEnd>,
    /// Whether its flush policy holds only what is synced.
    pub syncs_all: bool,
    /// Its `unclean.leader.election.enable`.
    pub allows_unclean: bool,
    /// Whether compaction has removed records from its log in favour of some beyond its end.
    pub is_partial: bool,
    /// Whether a log that can't be used may open once its disk works, or its settings can be honoured.
    pub may_return: bool,
}

/// The end of a log. Of two, the greater is the better leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogEnd {
    /// The epoch of the last batch, or `None` for a log without records.
    pub epoch: Option<LeaderEpoch>,
    pub offset: Offset,
}

/// What a replica asks of its partition. It asks again until the metadata moves on, and needs no
/// other answer: a request made at the current partition epoch always moves that epoch, even when
/// it is refused, so no delayed copy of it can take effect later.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// From the leader: the new ISR, each member with the broker epoch that it was known by.
    Isr(Vec<(NodeId, i64)>),
    /// From the leader: let this member of the ISR lead.
    HandOver(NodeId),
    /// Take the sender out of the ISR, and trust it no more than this.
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
        partition.settle_absences(&[], brokers);
        partition
    }

    /// Whether `node` is out of the ISR and trusted no more than `trust`.
    pub fn has_withdrawn(&self, node: NodeId, trust: LogIntegrity) -> bool {
        !self.isr.contains(&node) && self.eligible.get(&node).is_none_or(|known| *known <= trust)
    }

    /// The partition after `edit`, with a leader if one can be had, and its epochs moved on.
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
        let is_wanted =
            |heir: &NodeId| next.leader == self.leader && next.may_succeed(*heir, brokers);
        next.successor = next.successor.filter(is_wanted);
        next.advance_reassignment(brokers);
        next.settle_absences(&self.replicas, brokers);
        if next.isr.len() >= next.min_isr {
            next.eligible.clear();
        }
        // A replica that is added again must not meet its own streams or acknowledgements.
        let has_shrunk = (self.replicas.iter()).any(|node| !next.replicas.contains(node));
        let has_new_leader = was_deposed || next.leader != self.leader;
        if has_new_leader || has_shrunk {
            next.may_have_lost &= has_new_leader;
            next.leader_epoch.0 += 1;
            next.reports.clear();
        }
        if next.essence() != self.essence() {
            next.partition_epoch = next.partition_epoch.max(self.partition_epoch + 1);
        }
        next
    }

    /// All that a replica's requests can depend on.
    fn essence(&self) -> impl PartialEq + '_ {
        let members = (&self.replicas, &self.isr, &self.eligible);
        (self.leader_epoch, self.min_isr, self.successor, members)
    }

    /// Whether the leader could hand over to `node`.
    pub(super) fn may_succeed(&self, node: NodeId, brokers: &Brokers) -> bool {
        self.leader != Some(node) && self.isr.contains(&node) && is_active(brokers, node)
    }

    /// Notes that the flush policy of `node` may have changed. The policy that it reports from now
    /// on says nothing of what it held before.
    pub(super) fn change_policy(&mut self, node: NodeId) {
        self.unsynced.insert(node);
        if let Some(trust @ LogIntegrity::IfSynced) = self.eligible.get_mut(&node) {
            *trust = LogIntegrity::Unproven;
        }
        self.partition_epoch += 1;
    }

    /// Takes `node` out of the ISR and the leadership, and trusts it no more than `trust`.
    pub(super) fn withdraw(&mut self, node: NodeId, trust: LogIntegrity) {
        let trust = match trust {
            LogIntegrity::IfSynced if self.unsynced.contains(&node) => LogIntegrity::Unproven,
            trust => trust,
        };
        if self.isr.contains(&node) {
            self.isr.retain(|member| *member != node);
            self.eligible.insert(node, trust);
        }
        self.eligible
            .entry(node)
            .and_modify(|known| *known = trust.min(*known));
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
            Change::Lost => self.note_lost(from),
            Change::Mending(true) => self.mending.extend([from]),
            Change::Mending(false) => self.mending.retain(|node| *node != from),
            Change::Isr(members) if leads => self.replace_isr(from, members, brokers),
            Change::HandOver(to) if leads && self.isr.contains(to) && is_active(brokers, *to) => {
                (self.leader, self.may_have_lost) = (Some(*to), false);
            }
            Change::Withdraw(trust) => self.withdraw(from, *trust),
            Change::Isr(_) | Change::HandOver(_) => {}
        }
        self.partition_epoch += 1;
    }

    fn replace_isr(&mut self, leader: NodeId, members: &[(NodeId, i64)], brokers: &Brokers) {
        // The leader's proof is about one incarnation of a replica. A later one may lack records.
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

    fn elect(&mut self, brokers: &Brokers) {
        let in_sync = self
            .replicas
            .iter()
            .copied()
            .filter(|node| self.isr.contains(node));
        if let Some(next) = in_sync.min_by_key(|node| !is_active(brokers, *node)) {
            (self.leader, self.may_have_lost) = (Some(next), false);
        } else if let Some((winner, is_safe)) = self.compare_logs(brokers) {
            self.install(winner, is_safe, brokers);
        }
    }

    /// Makes a replica the leader, and the only member of an ISR that was empty.
    pub(super) fn install(&mut self, winner: NodeId, is_safe: bool, brokers: &Brokers) {
        (self.leader, self.may_have_lost, self.isr) = (Some(winner), !is_safe, vec![winner]);
        self.eligible.remove(&winner);
        let is_partial = self.reports.get(&winner).is_some_and(|it| it.is_partial);
        if is_partial || self.outdated.contains(&winner) {
            self.outdated = self.replicas.iter().copied().collect();
            self.outdated.remove(&winner);
        }
        if !is_safe {
            if is_after_first_release(brokers, winner) {
                self.keep_all_replicas();
            }
            // Until the minimum is regained, those that were compared are still worth waiting
            // for, should the winner's disk fail. What the others have is given up.
            let was_compared = |node: &NodeId| {
                is_active(brokers, *node)
                    && self
                        .reports
                        .get(node)
                        .is_some_and(|report| report.log.is_some())
            };
            self.eligible.retain(|node, _| was_compared(node));
            self.eligible
                .values_mut()
                .for_each(|trust| *trust = LogIntegrity::Suspect);
        }
    }

    /// The replica to elect when the ISR is empty, and whether it surely has every committed record.
    fn compare_logs(&self, brokers: &Brokers) -> Option<(NodeId, bool)> {
        if let [only] = self.replicas[..] {
            return (is_active(brokers, only) && !self.is_lost(only)).then_some((only, true));
        }
        let report = |node: &NodeId| self.reports.get(node).filter(|_| is_active(brokers, *node));
        let log = |node: &NodeId| report(node)?.log;
        let is_awaited = |node: &NodeId| is_active(brokers, *node) && report(node).is_none();
        // Of equal logs `max` takes the last, so go backwards to favour the preferred leader.
        let best_of = |include: &dyn Fn(&NodeId) -> bool| {
            let logs = self.replicas.iter().rev().filter(|node| include(node));
            logs.filter_map(|node| Some((*node, log(node)?)))
                .max_by_key(|(_, end)| *end)
        };

        // One eligible log that is whole proves the best eligible log. Even so every reachable one
        // is heard, because recovery may have cut synced records that lay above a lagging mark.
        let is_whole = |(node, trust): (&NodeId, &LogIntegrity)| {
            report(node).is_some_and(|report| {
                report.log.is_some()
                    && (*trust == LogIntegrity::Whole
                        || (*trust == LogIntegrity::IfSynced && report.syncs_all))
            })
        };
        if self.eligible.keys().any(is_awaited) {
            return None;
        } else if self.eligible.iter().any(is_whole) {
            return best_of(&|node| self.eligible.contains_key(node)).map(|(node, _)| (node, true));
        }

        // Without proof, wait for the last eligible replicas, and take the best log there is.
        let (winner, end) = best_of(&|_| true).filter(|_| !self.replicas.iter().any(is_awaited))?;
        let is_heard = |(node, trust): (&NodeId, &LogIntegrity)| {
            let is_gone = report(node).is_some_and(|report| !report.may_return);
            log(node).is_some() || (*trust == LogIntegrity::Suspect && is_gone)
        };
        let is_due = self.reports[&winner].allows_unclean || self.eligible.iter().all(is_heard);
        // An empty disk never wins over one that may have data.
        let has_standing =
            end.offset > Offset(0) || self.may_start_empty(|node| log(node).is_some());
        (is_due && has_standing).then_some((winner, false))
    }
}

pub(super) fn is_active(brokers: &Brokers, node: NodeId) -> bool {
    brokers
        .get(&node)
        .is_some_and(|broker| broker.state == BrokerState::Active)
}

/// Whether a broker has registered with flush settings, which 0.1.0 didn't. A rule that is newer
/// than 0.1.0 applies only then, since that part of the metadata log must replay as it did.
pub(super) fn is_after_first_release(brokers: &Brokers, node: NodeId) -> bool {
    brokers.get(&node).is_some_and(|it| it.flush.is_some())
}
