//! What is really on each replica and what faults have taken from it, to judge the cluster by.
//!
//! A committed record is on at least `min.insync.replicas` replicas. So it may be lost only if
//! faults took it from that many, and none of them was back in the ISR in between:
//!
//! | Fault | Takes from the replica |
//! |---|---|
//! | A power cut, or a failed sync | what its flush policy let it hold unsynced |
//! | A wiped disk, or a deleted folder | everything |
//! | An unclean election that passes it over | everything |
//! | A damaged segment | everything, for the rest of the run, since nothing need notice it |
//! | Any other | nothing |
//!
//! Even then only an election that reports possible loss may lose it. That report is no excuse in
//! itself. [`Cluster::allowance`] has the exceptions.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use penstock_check::{History, Place, RecordId};
use penstock_engine::disk::sim::SimDisk;
use penstock_engine::{Log, Offset};

use super::cluster::Cluster;
use super::plan::Flush;
use super::stored::Slot;
use crate::metadata::{NodeId, Partition, Standing};

/// Of one topic.
#[derive(Default)]
pub(super) struct Ledger {
    pub history: History,
    pub damaged: Option<NodeId>,
    /// The records that have been seen on a disk, which compaction or damage may since have taken.
    pub archive: BTreeMap<Slot, RecordId>,
    /// The beginnings of batches that were damaged where the checksum doesn't show it.
    pub spoiled_headers: BTreeSet<Vec<u8>>,
    /// Whether an operator reassigns it, so that any node may have had a replica.
    pub is_moved: bool,
    /// Whether any election has been allowed to lose records.
    pub has_allowance: bool,
    /// The log that each replica was last seen to have open. It still tells its ends once closed.
    pub logs: BTreeMap<NodeId, Rc<Log<SimDisk>>>,
    wounds: BTreeMap<NodeId, Wound>,
}

struct Wound {
    /// The first offset that the replica may have lost.
    from: Offset,
    /// The node's last incarnation before the fault.
    incarnation: u128,
}

impl Ledger {
    fn lost_from(&self, node: NodeId) -> Option<Offset> {
        let wound = self.wounds.get(&node).map(|wound| wound.from);
        (self.damaged == Some(node)).then_some(Offset(0)).or(wound)
    }
}

impl Cluster {
    /// The nodes whose faults count against a topic.
    pub fn homes(&self, topic: usize) -> Vec<NodeId> {
        match self.ledgers[topic].borrow().is_moved {
            true => self.ids().collect(),
            false => self.plan.topics[topic].replicas.clone(),
        }
    }

    /// Call this before a replica can come to hold more.
    pub fn sample(&self, topic: usize, node: NodeId) {
        if let Some(log) = self
            .replica(topic, node)
            .and_then(|replica| replica.open_log())
        {
            self.ledger(topic).logs.insert(node, log);
        }
    }

    pub fn lose_unsynced(&self, node: NodeId) {
        for topic in self.topics() {
            let Some(ends) = self.ledger(topic).logs.get(&node).map(|log| log.ends()) else {
                continue;
            };
            let from = match self.plan.topics[topic].flush {
                Flush::Always => ends.held,
                Flush::Messages(count) => ends.synced.max(ends.held + (1 - count)),
                Flush::Millis(_) | Flush::Never => ends.synced,
            };
            if from < ends.held {
                self.count("replicas that lost their cache while it held records", 1);
                self.wound(topic, node, from);
            }
        }
    }

    pub fn lose_all(&self, topic: usize, node: NodeId) {
        if self.homes(topic).contains(&node) {
            self.ledger(topic).logs.remove(&node);
            self.wound(topic, node, Offset(0));
        }
    }

    /// Whether the settings promise that the topic survives the loss of what is on `nodes`.
    pub fn can_spare(&self, topic: usize, nodes: &[NodeId]) -> bool {
        let homes = self.homes(topic);
        let (plan, ledger) = (&self.plan.topics[topic], self.ledger(topic));
        let is_at_risk = |node: &&NodeId| {
            let may_fail_sync =
                plan.flush != Flush::Always && self.node(**node).has_failing_disk.get();
            nodes.contains(node) || ledger.lost_from(**node).is_some() || may_fail_sync
        };
        homes.iter().filter(is_at_risk).count() < plan.min_isr
    }

    /// Checks that enough replicas hold what a leader has just said is committed.
    pub fn judge_commit(&self, topic: usize, end: Place) {
        let partition = self.committed(topic);
        // A log that opened as its node was stopping can't have been sampled.
        let is_unseen = matches!(partition.replicas[..], [only] if self.partitions(only).is_none());
        if partition.leader_epoch.0 != end.leader_epoch || end.offset == 0 || is_unseen {
            return;
        }
        partition
            .isr
            .iter()
            .for_each(|node| self.sample(topic, *node));
        let (ledger, last) = (self.ledger(topic), Offset(end.offset - 1));
        let mut epoch = None;
        // The quorum may not know yet of a disk that was wiped after it acknowledged.
        for node in partition
            .isr
            .iter()
            .filter(|node| !ledger.wounds.contains_key(node))
        {
            let log = ledger.logs.get(node).filter(|log| log.ends().held > last);
            let log = log.unwrap_or_else(|| {
                panic!(
                    "t{topic} is committed up to {end}, which node {node} of its ISR doesn't hold"
                )
            });
            if log.ends().start <= last {
                let theirs = log.epoch_at(last);
                assert_eq!(
                    theirs,
                    *epoch.get_or_insert(theirs),
                    "the ISR of t{topic} disagrees below {end}"
                );
            }
        }
    }

    pub fn judge_change(&self, topic: usize, old: &Partition, new: &Partition) {
        self.count(
            "ISR members gained",
            new.isr.len().saturating_sub(old.isr.len()),
        );
        if let Some(reassignment) = old
            .reassignment
            .as_ref()
            .filter(|_| new.reassignment.is_none())
        {
            self.count(
                "reassignments finished",
                usize::from(new.replicas == reassignment.target),
            );
        }
        if let Some(winner) = new.leader.filter(|_| new.leader_epoch != old.leader_epoch) {
            new.replicas
                .iter()
                .for_each(|node| self.sample(topic, *node));
            let allowance = self.allowance(topic, old, new);
            self.count(
                if old.isr.contains(&winner) {
                    "elections from the ISR"
                } else {
                    "elections by comparing logs"
                },
                1,
            );
            if new.may_have_lost {
                self.judge_doubtful_election(topic, winner, allowance);
            }
            if new.may_have_lost && self.plan.topics[topic].allows_unclean {
                for node in old
                    .eligible
                    .keys()
                    .filter(|node| self.is_unheard(topic, **node, old, new))
                {
                    let given_up = Wound {
                        from: Offset(0),
                        incarnation: 0,
                    };
                    self.ledger(topic)
                        .wounds
                        .entry(*node)
                        .or_insert(given_up)
                        .from = Offset(0);
                }
            }
            if let Some(from) = allowance {
                self.note(format_args!("t{topic} may lose from offset {from}"));
            }
            let mut ledger = self.ledger(topic);
            ledger.has_allowance |= allowance.is_some();
            ledger
                .history
                .elected(new.leader_epoch.0, allowance.map(|from| from.0));
        }
        let image = self.image();
        self.ledger(topic).wounds.retain(|node, wound| {
            !new.isr.contains(node)
                || image.brokers[node].incarnation.as_u128() <= wound.incarnation
        });
    }

    /// The offset from which an election may lose committed records.
    fn allowance(&self, topic: usize, old: &Partition, new: &Partition) -> Option<Offset> {
        let homes = self.homes(topic);
        let (plan, ledger) = (&self.plan.topics[topic], self.ledger(topic));
        let mut losses: Vec<_> = homes
            .iter()
            .filter_map(|node| ledger.lost_from(*node))
            .collect();
        losses.sort();
        let by_faults = losses.get(plan.min_isr - 1).copied();
        if new.replicas.len() == 1 {
            // It has nobody to be compared with, and so reports nothing.
            return by_faults;
        } else if old.leader.is_some() {
            return None;
        }
        let is_unheard = |node: &NodeId| self.is_unheard(topic, *node, old, new);
        // Damage above the mark of what is synced passes for a torn tail, and is cut. Only a peer
        // that can be reached shows that, and the election doesn't wait for one that can't.
        let is_unchecked = ledger
            .damaged
            .is_some_and(|node| old.eligible.contains_key(&node))
            && old
                .eligible
                .keys()
                .all(|node| is_unheard(node) || ledger.lost_from(*node).is_some());
        let is_unclean = plan.allows_unclean && old.eligible.keys().any(is_unheard);
        if (is_unchecked && !new.may_have_lost) || (is_unclean && new.may_have_lost) {
            Some(Offset(0))
        } else {
            by_faults.filter(|_| new.may_have_lost)
        }
    }

    /// Whether an election went ahead without this replica's log.
    fn is_unheard(&self, topic: usize, node: NodeId, old: &Partition, new: &Partition) -> bool {
        // The report that brought the election about is in neither state.
        let has_log = match old.reports.get(&node) {
            Some(report) => report.log.is_some(),
            None => self
                .replica(topic, node)
                .is_some_and(|replica| replica.open_log().is_some()),
        };
        let is_active = self.image().brokers[&node].standing == Standing::Active;
        new.leader != Some(node) && !(is_active && has_log)
    }

    fn judge_doubtful_election(&self, topic: usize, winner: NodeId, allowance: Option<Offset>) {
        self.count("elections that reported possible loss", 1);
        assert!(
            allowance.is_some() || self.plan.topics[topic].flush != Flush::Always,
            "t{topic} syncs everything and has had no faults that lose it, yet reports possible loss"
        );
        let (replicas, ledger) = (self.committed(topic).replicas, self.ledger(topic));
        let is_empty = ledger
            .logs
            .get(&winner)
            .is_some_and(|log| log.ends().assigned == Offset(0));
        for (node, log) in ledger
            .logs
            .iter()
            .filter(|(node, _)| is_empty && replicas.contains(node))
        {
            assert!(
                log.committed() == Offset(0),
                "the empty node {winner} leads t{topic}, of which node {node} has records"
            );
        }
    }

    fn wound(&self, topic: usize, node: NodeId, from: Offset) {
        let (mut ledger, incarnation) = (self.ledger(topic), self.node(node).starts.get().into());
        let from = ledger
            .wounds
            .get(&node)
            .map_or(from, |wound| wound.from.min(from));
        ledger.wounds.insert(node, Wound { from, incarnation });
    }
}
