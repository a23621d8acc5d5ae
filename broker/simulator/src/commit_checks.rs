//! Checks each commit that a leader reports, and each change that the quorum makes to a partition.
//!
//! An election's *allowance* is the offset from which it may lose committed records. It follows
//! from the faults that the `ledger` module has recorded, and most elections have none.

use penstock_check::Place;
use penstock_engine::Offset;
use penstock_metadata::{BrokerState, NodeId, Partition};

use super::cluster::Cluster;
use super::plan::Flush;
use super::state::ledger::PossibleLoss;

impl Cluster {
    /// Checks that enough replicas hold what a leader has just said is committed.
    pub fn check_commit(&self, topic: usize, end: Place) {
        let partition = self.committed(topic);
        // The ledger may never have seen the log of an only replica that opened it while stopping.
        let is_unseen = matches!(partition.replicas[..], [only] if self.serving(only).is_none());
        if partition.leader_epoch.0 != end.leader_epoch || end.offset == 0 || is_unseen {
            return;
        }
        partition
            .isr
            .iter()
            .for_each(|node| self.sample(topic, *node));
        let ledger = self.ledger(topic);
        let last = Offset(end.offset - 1);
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

    /// Checks a committed change to a partition, and brings the ledger up to date.
    pub fn check_change(&self, topic: usize, old: &Partition, new: &Partition) {
        self.count(
            "ISR members gained",
            new.isr.len().saturating_sub(old.isr.len()),
        );
        self.excuse_removals(topic, old, new);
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
            self.check_election(topic, winner, old, new);
        }
        self.forget_repaired_losses(topic, new);
    }

    /// Checks an election, and enters it in the history with its allowance.
    fn check_election(&self, topic: usize, winner: NodeId, old: &Partition, new: &Partition) {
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
            self.check_lossy_election(topic, winner, allowance);
            // An operator who cancels a reassignment can bring such an election about.
            let is_cancelled = (old.reassignment.as_ref())
                .is_some_and(|it| new.replicas == it.original && it.original != it.target);
            assert!(
                is_cancelled || old.replicas.iter().all(|node| new.replicas.contains(node)),
                "an election that may lose records of t{topic} has removed a replica"
            );
        }
        // An unclean election takes everything from the eligible replicas that it passes over.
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
            self.trace(format_args!("t{topic} may lose from offset {from}"));
        }
        let mut ledger = self.ledger(topic);
        ledger.has_allowance |= allowance.is_some();
        ledger.last_allowance = allowance;
        ledger
            .history
            .elected(new.leader_epoch.0, allowance.map(|from| from.0));
    }

    /// Forgets a possible loss once a process that started after the fault is in the ISR.
    fn forget_repaired_losses(&self, topic: usize, new: &Partition) {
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
        let plan = &self.plan.topics[topic];
        let ledger = self.ledger(topic);
        let mut losses: Vec<_> = replica_nodes
            .iter()
            .filter_map(|node| ledger.lost_from(*node))
            .collect();
        losses.sort();
        // A record is lost only if `min_isr` replicas may each have lost it.
        let by_faults = losses.get(plan.min_isr - 1).copied();
        if let [only] = new.replicas[..] {
            // An only replica has no peer to be compared with, so its election reports no possible
            // loss. But the broker can see that a folder is gone, and then only an operator may
            // give the records up.
            return by_faults.filter(|_| ledger.is_being_given_up || !ledger.is_emptied(only));
        } else if old.leader.is_some() {
            return None;
        }
        let is_unheard = |node: &NodeId| self.is_unheard(topic, *node, old, new);
        // Recovery mistakes damage beyond what it knows to be synced for a torn write, and
        // truncates it. Only a peer's log shows that, and the election doesn't wait for an
        // unreachable peer.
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
        // The report that triggered the election is in neither `old` nor `new`, so a replica
        // without a report is looked at directly.
        let has_log = match old.reports.get(&node) {
            Some(report) => report.log.is_some(),
            None => self
                .replica(topic, node)
                .is_some_and(|replica| replica.open_log().is_some()),
        };
        let is_active = self.image().brokers[&node].state == BrokerState::Active;
        new.leader != Some(node) && !(is_active && has_log)
    }

    /// Checks an election that reports possible loss: the report needs a cause, and an empty
    /// replica must not win over one that has committed records.
    fn check_lossy_election(&self, topic: usize, winner: NodeId, allowance: Option<Offset>) {
        self.count("elections that reported possible loss", 1);
        assert!(
            allowance.is_some() || self.plan.topics[topic].flush != Flush::Always,
            "t{topic} syncs everything and has had no faults that lose it, yet reports \
             possible loss"
        );
        let replicas = self.committed(topic).replicas;
        let ledger = self.ledger(topic);
        let is_empty = ledger
            .logs
            .get(&winner)
            .is_some_and(|log| log.ends().log_end_offset == Offset(0));
        for (node, log) in ledger
            .logs
            .iter()
            .filter(|(node, _)| is_empty && replicas.contains(node))
        {
            // `log` is as it was last seen open, so it doesn't show what faults have taken since.
            let has_lost_all =
                (ledger.copies.expected_on_open.get(node)).is_some_and(|it| it.is_empty());
            assert!(
                has_lost_all || log.committed() == Offset(0),
                "the empty node {winner} leads t{topic}, of which node {node} has records"
            );
        }
    }
}
