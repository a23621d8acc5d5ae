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
//! | Damage to a journal, or beyond a checkpoint before a crash | the tail from there on |
//! | Any other | nothing |
//!
//! Even then only an election that reports possible loss may lose it. That report is no excuse in
//! itself. [`Cluster::allowance`] has the exceptions.
//!
//! Any other damage gives no election an allowance. It takes single slots, which `copies` counts.

use std::rc::Rc;

use penstock_check::Place;
use penstock_engine::disk::sim::SimDisk;
use penstock_engine::{LeaderEpoch, Log, Offset};
use penstock_metadata::{BrokerState, NodeId, Partition};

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

    /// Call this before a replica can come to hold more.
    pub fn sample(&self, topic: usize, node: NodeId) {
        if let Some(replica) = self.replica(topic, node)
            && let Some(log) = replica.open_log()
        {
            self.judge_reopening(topic, node, &log);
            let (image, leader_epoch) = (self.image(), replica.leader_epoch());
            let leads = partition_in(&image, topic)
                .is_some_and(|it| it.leader == Some(node) && it.leader_epoch == leader_epoch);
            let ledger = &mut *self.ledger(topic);
            if leads {
                let (epoch, offset) = log.end_of_epoch(LeaderEpoch(leader_epoch.0 - 1));
                let cut = Slot { offset, epoch };
                ledger.copies.cuts.entry(leader_epoch).or_insert(cut);
            }
            if self.plan.topics[topic].retention_bytes.is_some() {
                ledger.copies.expired_below = log.ends().start.max(ledger.copies.expired_below);
            }
            ledger.copies.promised.remove(&node);
            ledger.logs.insert(node, log);
        }
    }

    /// A sync that fails during recovery takes what the process before had left unsynced. An only
    /// replica has been elected by then, so its election gets the allowance afterwards.
    fn judge_reopening(&self, topic: usize, node: NodeId, log: &Rc<Log<SimDisk>>) {
        let earlier = self.ledger(topic).logs.get(&node).cloned();
        let Some(earlier) = earlier.filter(|earlier| !Rc::ptr_eq(earlier, log)) else {
            return;
        };
        let (ends, end) = (earlier.ends(), log.ends().log_end_offset);
        if !self.node(node).has_failed_sync() || !(ends.synced..ends.held).contains(&end) {
            return;
        }
        self.note_possible_loss(topic, node, end);
        let partition = self.committed(topic);
        if partition.replicas == [node] {
            let mut ledger = self.ledger(topic);
            let from = ledger.last_allowance.map_or(end, |from| from.min(end));
            (ledger.has_allowance, ledger.last_allowance) = (true, Some(from));
            (ledger.history).elected(partition.leader_epoch.0, Some(from.0));
        }
    }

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
                self.note_possible_loss(topic, node, from);
            }
        }
    }

    pub fn lose_all(&self, topic: usize, node: NodeId) {
        if self.replica_nodes(topic).contains(&node) {
            self.lose_copies(topic, node, Offset(0));
            self.doom_last_copies(topic, node, self.earlier_copies(topic, node));
            self.ledger(topic).logs.remove(&node);
            self.note_possible_loss(topic, node, Offset(0));
        }
    }

    /// Notes that a replica will find that it may lack the end of its log, and so ask not to be trusted.
    pub fn doubt_end(&self, topic: usize, node: NodeId) {
        let end = self
            .ledger(topic)
            .logs
            .get(&node)
            .map(|log| log.ends().held);
        self.note_possible_loss(topic, node, end.unwrap_or_default());
    }

    /// Notes that recovery may take a replica's records from `from` on for a torn tail.
    pub fn lose_tail(&self, topic: usize, node: NodeId, from: Offset) {
        self.note(format_args!(
            "node {node} may cut t{topic} at offset {from}"
        ));
        self.lose_copies(topic, node, from);
        self.note_possible_loss(topic, node, from);
        let possible_losses = &mut self.ledger(topic).possible_losses;
        possible_losses
            .entry(node)
            .and_modify(|loss| loss.is_silent = true);
    }

    /// Whether the settings promise that the topic survives the loss of what is on `nodes`.
    pub fn can_spare(&self, topic: usize, nodes: &[NodeId]) -> bool {
        let replica_nodes = self.replica_nodes(topic);
        let (plan, ledger) = (&self.plan.topics[topic], self.ledger(topic));
        let is_at_risk = |node: &&NodeId| {
            let may_fail_sync =
                plan.flush != Flush::Always && self.node(**node).has_failing_disk.get();
            let is_damaged = self.plan.has_groups && ledger.copies.is_struck_on(**node);
            nodes.contains(node)
                || ledger.lost_from(**node).is_some()
                || may_fail_sync
                || is_damaged
        };
        replica_nodes.iter().filter(is_at_risk).count() < plan.min_isr
    }

    /// Checks that enough replicas hold what a leader has just said is committed.
    pub fn judge_commit(&self, topic: usize, end: Place) {
        let partition = self.committed(topic);
        // A log that opened as its node was stopping can't have been sampled.
        let is_unseen = matches!(partition.replicas[..], [only] if self.serving(only).is_none());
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
            .filter(|node| !ledger.possible_losses.contains_key(node))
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
        self.judge_removals(topic, old, new);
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
                // An operator who cancels a reassignment can bring such an election about.
                let is_cancelled = (old.reassignment.as_ref())
                    .is_some_and(|it| new.replicas == it.original && it.original != it.target);
                assert!(
                    is_cancelled || old.replicas.iter().all(|node| new.replicas.contains(node)),
                    "an election that may lose records of t{topic} has removed a replica"
                );
            }
            if new.may_have_lost && self.plan.topics[topic].allows_unclean {
                for node in old
                    .eligible
                    .keys()
                    .filter(|node| self.is_unheard(topic, **node, old, new))
                {
                    let given_up = PossibleLoss {
                        from: Offset(0),
                        incarnation: 0,
                        is_silent: false,
                    };
                    self.ledger(topic)
                        .possible_losses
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
            ledger.last_allowance = allowance;
            ledger
                .history
                .elected(new.leader_epoch.0, allowance.map(|from| from.0));
        }
        let image = self.image();
        let mut ledger = self.ledger(topic);
        // A replica that has lost its folder may be made leader before it has started another.
        let is_given_up = ledger.is_being_given_up && new.replicas.len() == 1;
        let is_empty = |node: &NodeId| !is_given_up && ledger.is_emptied(*node);
        let empty = Vec::from_iter(new.isr.iter().copied().filter(is_empty));
        ledger.possible_losses.retain(|node, loss| {
            empty.contains(node)
                || !new.isr.contains(node)
                || image.brokers[node].incarnation.as_u128() <= loss.incarnation
        });
    }

    /// The offset from which an election may lose committed records.
    fn allowance(&self, topic: usize, old: &Partition, new: &Partition) -> Option<Offset> {
        let replica_nodes = self.replica_nodes(topic);
        let (plan, ledger) = (&self.plan.topics[topic], self.ledger(topic));
        let mut losses: Vec<_> = replica_nodes
            .iter()
            .filter_map(|node| ledger.lost_from(*node))
            .collect();
        losses.sort();
        let by_faults = losses.get(plan.min_isr - 1).copied();
        if let [only] = new.replicas[..] {
            // It has nobody to be compared with, and so reports nothing. But a folder that is gone
            // is plain to see, and only an operator may give it up.
            return by_faults.filter(|_| ledger.is_being_given_up || !ledger.is_emptied(only));
        } else if old.leader.is_some() {
            return None;
        }
        let is_unheard = |node: &NodeId| self.is_unheard(topic, *node, old, new);
        // Damage above the mark of what is synced passes for a torn tail, and is cut. Only a peer
        // that can be reached shows that, and the election doesn't wait for one that can't.
        let is_silent = |node| {
            ledger
                .possible_losses
                .get(node)
                .is_some_and(|it| it.is_silent)
        };
        let unchecked_from = (old.eligible.keys())
            .filter(|node| !is_unheard(node))
            .map(|node| ledger.lost_from(*node))
            .collect::<Option<Vec<_>>>()
            .and_then(|losses| losses.into_iter().max())
            .filter(|_| old.eligible.keys().any(is_silent));
        let is_unclean = plan.allows_unclean && old.eligible.keys().any(is_unheard);
        match new.may_have_lost {
            true if is_unclean => Some(Offset(0)),
            true => by_faults,
            false => unchecked_from,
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
        let is_active = self.image().brokers[&node].state == BrokerState::Active;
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
            .is_some_and(|log| log.ends().log_end_offset == Offset(0));
        for (node, log) in ledger
            .logs
            .iter()
            .filter(|(node, _)| is_empty && replicas.contains(node))
        {
            // `log` is from before any fault that has struck since it was last seen open.
            let has_lost_all = (ledger.copies.promised.get(node)).is_some_and(|it| it.is_empty());
            assert!(
                has_lost_all || log.committed() == Offset(0),
                "the empty node {winner} leads t{topic}, of which node {node} has records"
            );
        }
    }

    fn note_possible_loss(&self, topic: usize, node: NodeId, from: Offset) {
        let (mut ledger, incarnation) = (self.ledger(topic), self.node(node).starts.get().into());
        let earlier = ledger.possible_losses.get(&node);
        let loss = PossibleLoss {
            from: earlier.map_or(from, |loss| loss.from.min(from)),
            incarnation,
            is_silent: earlier.is_some_and(|loss| loss.is_silent),
        };
        ledger.possible_losses.insert(node, loss);
    }
}
