//! Records what is really on each replica, and what faults have taken from it, for the checks.
//!
//! A committed record is on at least `min.insync.replicas` replicas. So it may be lost only if
//! faults took it from that many, and none of them was back in the ISR in between:
//!
//! | Fault | Takes from the replica |
//! |---|---|
//! | A power cut, or a failed sync | what its flush policy let it hold unsynced |
//! | A wiped disk, or a deleted folder | everything |
//! | An unclean election that passes it over | everything |
//! | Damage to a journal, or beyond a checkpoint before a crash | the tail from there on |
//! | Any other | nothing |
//!
//! Even then only an election that reports possible loss may lose it. The report alone excuses
//! nothing. `allowance` in `commit_checks` applies this rule, and has its exceptions.
//!
//! Any other damage gives no election an allowance. It takes single slots, which `copies` counts.

use std::rc::Rc;

use penstock_engine::disk::sim::SimDisk;
use penstock_engine::{LeaderEpoch, Log, Offset};
use penstock_metadata::NodeId;

use super::cluster::Cluster;
use super::plan::Flush;
use super::quorum::partition_in;
use super::state::ledger::PossibleLoss;
use super::state::slot::Slot;

impl Cluster {
    /// The nodes whose faults count against a topic.
    pub fn replica_nodes(&self, topic: usize) -> Vec<NodeId> {
        match self.ledgers[topic].borrow().is_moved {
            true => self.ids().collect(),
            false => self.plan.topics[topic].replicas.clone(),
        }
    }

    /// Records a replica's open log in the ledger. Call this before the replica can append more, so
    /// that the ledger sees where the log ended after a recovery or an election.
    pub fn sample(&self, topic: usize, node: NodeId) {
        if let Some(replica) = self.replica(topic, node)
            && let Some(log) = replica.open_log()
        {
            self.excuse_failed_recovery_sync(topic, node, &log);
            let image = self.image();
            let leader_epoch = replica.leader_epoch();
            let leads = partition_in(&image, topic)
                .is_some_and(|it| it.leader == Some(node) && it.leader_epoch == leader_epoch);
            let ledger = &mut *self.ledger(topic);
            if leads {
                let (epoch, offset) = log.end_of_epoch(LeaderEpoch(leader_epoch.0 - 1));
                let cut = Slot { offset, epoch };
                ledger.copies.truncations.entry(leader_epoch).or_insert(cut);
            }
            if self.plan.topics[topic].retention_bytes.is_some() {
                ledger.copies.expired_below = log.ends().start.max(ledger.copies.expired_below);
            }
            ledger.copies.expected_on_open.remove(&node);
            ledger.logs.insert(node, log);
        }
    }

    /// A sync that fails during recovery loses what the previous process had left unsynced. A
    /// partition's only replica has been elected by then, so its election gets the allowance
    /// afterwards.
    fn excuse_failed_recovery_sync(&self, topic: usize, node: NodeId, log: &Rc<Log<SimDisk>>) {
        let earlier = self.ledger(topic).logs.get(&node).cloned();
        let Some(earlier) = earlier.filter(|earlier| !Rc::ptr_eq(earlier, log)) else {
            return;
        };
        let ends = earlier.ends();
        let end = log.ends().log_end_offset;
        if !self.node(node).has_failed_sync() || !(ends.synced..ends.held).contains(&end) {
            return;
        }
        self.record_possible_loss(topic, node, end);
        let partition = self.committed(topic);
        if partition.replicas == [node] {
            let mut ledger = self.ledger(topic);
            let from = ledger.last_allowance.map_or(end, |from| from.min(end));
            ledger.has_allowance = true;
            ledger.last_allowance = Some(from);
            (ledger.history).elected(partition.leader_epoch.0, Some(from.0));
        }
    }

    /// Records that a node has lost its page cache. Each replica may lose only what its flush
    /// policy let it acknowledge without a sync.
    pub fn lose_unsynced(&self, node: NodeId) {
        for topic in self.topics() {
            let Some(ends) = self.ledger(topic).logs.get(&node).map(|log| log.ends()) else {
                continue;
            };
            self.lose_copies(topic, node, ends.synced);
            let from = match self.plan.topics[topic].flush {
                Flush::Always => ends.held,
                Flush::Messages(count) => ends.synced.max(ends.held + (1 - count)),
                Flush::Millis(_) | Flush::Never => ends.synced,
            };
            if from < ends.held {
                self.count("replicas that lost their cache while it held records", 1);
                self.record_possible_loss(topic, node, from);
            }
        }
    }

    /// Records that a replica's folder is gone, with its earlier logs.
    pub fn lose_all(&self, topic: usize, node: NodeId) {
        if self.replica_nodes(topic).contains(&node) {
            self.lose_copies(topic, node, Offset(0));
            self.mark_unrecoverable(topic, node, self.earlier_copies(topic, node));
            self.ledger(topic).logs.remove(&node);
            self.record_possible_loss(topic, node, Offset(0));
        }
    }

    /// Records that a replica will find that it may lack the end of its log, and will report itself
    /// as suspect.
    pub fn doubt_end(&self, topic: usize, node: NodeId) {
        let end = self
            .ledger(topic)
            .logs
            .get(&node)
            .map(|log| log.ends().held);
        self.record_possible_loss(topic, node, end.unwrap_or_default());
    }

    /// Records that recovery may mistake a replica's records from `from` on for a torn write.
    pub fn lose_tail(&self, topic: usize, node: NodeId, from: Offset) {
        self.trace(format_args!(
            "node {node} may cut t{topic} at offset {from}"
        ));
        self.lose_copies(topic, node, from);
        self.record_possible_loss(topic, node, from);
        let possible_losses = &mut self.ledger(topic).possible_losses;
        possible_losses
            .entry(node)
            .and_modify(|loss| loss.is_silent = true);
    }

    /// Whether the settings promise that the topic survives the loss of what is on `nodes`.
    pub fn can_spare(&self, topic: usize, nodes: &[NodeId]) -> bool {
        let replica_nodes = self.replica_nodes(topic);
        let plan = &self.plan.topics[topic];
        let ledger = self.ledger(topic);
        let is_at_risk = |node: &&NodeId| {
            let may_fail_sync =
                plan.flush != Flush::Always && self.node(**node).has_failing_disk.get();
            let is_damaged = self.plan.has_groups && ledger.copies.has_damage_on(**node);
            nodes.contains(node)
                || ledger.lost_from(**node).is_some()
                || may_fail_sync
                || is_damaged
        };
        replica_nodes.iter().filter(is_at_risk).count() < plan.min_isr
    }

    fn record_possible_loss(&self, topic: usize, node: NodeId, from: Offset) {
        let mut ledger = self.ledger(topic);
        let incarnation = self.node(node).starts.get().into();
        let earlier = ledger.possible_losses.get(&node);
        let loss = PossibleLoss {
            from: earlier.map_or(from, |loss| loss.from.min(from)),
            incarnation,
            is_silent: earlier.is_some_and(|loss| loss.is_silent),
        };
        ledger.possible_losses.insert(node, loss);
    }
}
