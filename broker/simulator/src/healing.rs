//! Ends the faults, and waits for the cluster to repair itself.
//!
//! The simulator does only what the design leaves to an operator. It starts nodes, restarts those
//! whose disks gave errors or were missing, and gives up a lost replica when no other has anything.

use std::fmt::Write;
use std::rc::Rc;

use penstock_engine::Offset;
use penstock_metadata::{Absence, BrokerState, Command, NodeId, Order};

use super::cluster::{Cluster, WAIT_LIMIT};
use super::ms;
use super::plan::partition_id;
use super::quorum::partition_in;
use super::state::slot::Slot;

impl Cluster {
    pub async fn heal(self: &Rc<Self>) {
        self.trace(format_args!("healing"));
        self.is_healing.set(true);
        self.network.fault_chance.set(0.0);
        self.network.clear_cuts();
        self.quorum.down_until.set(self.now());
        self.quorum.image_lag.set(0);
        for node in self.ids() {
            self.clear_disk_faults(node);
            self.node(node).drive.forget_faults();
            self.resume(node);
            self.publish(node);
            let lacks_folder = self.node(node).missing_folder.take().is_some();
            if self.node(node).has_failing_disk.take() || lacks_folder {
                self.kill(node);
            }
        }
        self.settle().await;
        if self.deliver_stale_duplicates() {
            self.sleep(ms(50)).await;
        }
        self.settle().await;
        self.await_repair().await;
    }

    /// Waits until every replica has each record that still has a sound copy, and reports the
    /// others as damaged.
    pub async fn await_repair(self: &Rc<Self>) {
        let deadline = self.now() + WAIT_LIMIT;
        while let Some(fault) = self.topics().find_map(|topic| self.repair_problem(topic)) {
            assert!(self.now() < deadline, "{fault}:\n{}", self.describe());
            self.sleep(ms(400)).await;
            self.settle().await;
        }
    }

    /// Starts the nodes that are down, and waits until the cluster is in sync.
    pub async fn settle(self: &Rc<Self>) {
        self.until("the cluster is whole", || {
            self.topics().for_each(|topic| self.give_up_lost(topic));
            self.ids().for_each(|node| self.start(node));
            self.is_in_sync()
        })
        .await;
    }

    /// Whether each preferred replica leads a full ISR, and every replica holds exactly what its
    /// leader has committed.
    pub fn is_in_sync(&self) -> bool {
        let image = self.image();
        self.topics().all(|topic| {
            let partition = partition_in(&image, topic).expect("the topic exists");
            let end = |node: &NodeId| {
                let replica = self
                    .replica(topic, *node)
                    .filter(|_| !self.is_stopping(*node))?;
                let ends = replica.open_log().filter(|log| log.is_open())?.ends();
                let is_current = replica.leader_epoch() == partition.leader_epoch;
                let is_changing =
                    replica.open_log()?.is_compacting() || ends.in_segments < ends.held;
                let is_busy = self.is_final_check.get() && is_changing;
                (is_current && !is_busy && ends.held == ends.log_end_offset)
                    .then_some((ends.held, replica.high_watermark()))
            };
            let leader = partition.replicas[0];
            partition.leader == Some(leader)
                && partition.reassignment.is_none()
                && partition.isr == partition.replicas
                && end(&leader).is_some_and(|(held, committed)| {
                    held == committed
                        && partition
                            .replicas
                            .iter()
                            .all(|node| end(node).is_some_and(|end| end.0 == held))
                })
        })
    }

    /// The state of every partition and replica, for a failure's message.
    pub fn describe(&self) -> String {
        let mut text = String::new();
        let image = self.image();
        for (topic, partition) in self
            .topics()
            .filter_map(|topic| Some((topic, partition_in(&image, topic)?)))
        {
            let _ = writeln!(text, "t{topic}: {partition:?}");
            for node in &partition.replicas {
                let replica = self.replica(topic, *node);
                let state = replica.map(|it| {
                    (
                        it.leader_epoch(),
                        it.high_watermark(),
                        it.open_log().map(|log| (log.ends(), log.damage())),
                    )
                });
                let _ = writeln!(
                    text,
                    "  node {node}, {:?}: {state:?}",
                    image.brokers[node].state
                );
            }
        }
        text
    }

    /// Describes the first offset that a replica has yet to repair, or misreports. The cluster must
    /// be in sync.
    pub fn repair_problem(&self, topic: usize) -> Option<String> {
        if !self.ledger(topic).copies.has_damage() {
            return None;
        }
        let replicas = self.committed(topic).replicas;
        let sound = Vec::from_iter(replicas.iter().map(|node| self.copies(topic, *node)));
        let ledger = self.ledger(topic);
        for (node, own) in replicas.iter().zip(&sound) {
            let log = &ledger.logs[node];
            let ends = log.ends();
            let known = log.damage();
            for offset in (ends.start.0..ends.written.0).map(Offset) {
                let epoch = log.epoch_at(offset).unwrap_or_default();
                let slot = Slot { offset, epoch };
                let is_known = known.iter().any(|it| (it.from..it.until).contains(&offset));
                let fault = match own.contains(&slot) {
                    true if is_known => "takes its sound copy for damaged",
                    true => continue,
                    false if sound.iter().any(|it| it.contains(&slot)) => "hasn't mended it",
                    false if !ledger.copies.is_gone(&slot) => {
                        "lacks it, though no fault took its last copy"
                    }
                    false if !is_known => "doesn't know that it lacks it",
                    false => continue,
                };
                let kind = match self.plan.topics[topic].is_compacted {
                    true => "compacted",
                    false => "not compacted",
                };
                return Some(format!(
                    "offset {offset} of t{topic}, {kind}: node {node} {fault}"
                ));
            }
        }
        None
    }

    /// Orders an unclean election if a replica has lost its folder, and every replica is up and has
    /// reported that it is empty or lost.
    fn give_up_lost(self: &Rc<Self>, topic: usize) {
        let image = self.image();
        let partition = partition_in(&image, topic).expect("the topic exists");
        let is_empty = |node: &NodeId| match partition.reports.get(node).map(|it| it.log) {
            Some(None) => partition.absence(*node) == Some(Absence::Lost),
            Some(Some(end)) => end.offset == Offset(0),
            None => false,
        };
        let is_lost = |node: &NodeId| partition.absence(*node) == Some(Absence::Lost);
        let is_up = |node: &NodeId| image.brokers[node].state == BrokerState::Active;
        let mut replicas = partition.replicas.iter();
        if replicas.clone().any(is_lost) && replicas.all(|node| is_up(node) && is_empty(node)) {
            self.count("lost replicas given up", 1);
            self.ledger(topic).is_being_given_up = true;
            let order = (partition_id(topic), Order::ElectUnclean);
            self.commit(&Command::OrderPartitions(vec![order]));
            self.ledger(topic).is_being_given_up = false;
        }
    }
}
