//! Ends the faults, and waits for the cluster to mend itself.
//!
//! An operator does only what the design leaves to one: starts nodes, restarts those whose disks
//! gave errors or were missing, and gives up a lost or damaged replica when no other has anything.

use std::fmt::Write;
use std::rc::Rc;

use penstock_engine::Offset;

use super::cluster::Cluster;
use super::ms;
use super::plan::partition_id;
use super::quorum::partition_in;
use crate::metadata::{Absence, Command, NodeId, Order};

impl Cluster {
    pub async fn heal(self: &Rc<Self>) {
        self.note(format_args!("healing"));
        self.is_healing.set(true);
        self.network.weather.set(0.0);
        self.network.mend();
        self.quorum.down_until.set(self.now());
        self.quorum.image_lag.set(0);
        for node in self.ids() {
            self.calm_disk(node);
            self.node(node).drive.forget_faults();
            self.resume(node);
            self.publish(node);
            let lacks_folder = self.node(node).missing_folder.take().is_some();
            if self.node(node).has_failing_disk.take() || lacks_folder {
                self.kill(node);
            }
        }
        self.settle().await;
        if self.release_stranded() {
            self.sleep(ms(50)).await;
        }
        // Damage is found by reading, and nothing else need read a follower's old segments.
        for topic in self.topics() {
            let damaged = self.ledger(topic).damaged;
            if let Some(node) = damaged.filter(|node| self.committed(topic).replicas.contains(node))
            {
                self.read_through(topic, node).await;
            }
        }
        self.settle().await;
    }

    pub async fn settle(self: &Rc<Self>) {
        self.until("the cluster is whole", || {
            self.topics()
                .for_each(|topic| self.give_up_sole_damaged_replica(topic));
            self.topics().for_each(|topic| self.give_up_lost(topic));
            self.ids().for_each(|node| self.start(node));
            self.is_whole()
        })
        .await;
    }

    /// Whether each preferred replica leads a full ISR, and every replica holds and has committed
    /// the same.
    pub fn is_whole(&self) -> bool {
        let image = self.image();
        self.topics().all(|topic| {
            let partition = partition_in(&image, topic).expect("the topic exists");
            let end = |node: &NodeId| {
                let replica = self
                    .replica(topic, *node)
                    .filter(|_| !self.is_stopping(*node))?;
                let ends = replica.open_log().filter(|log| log.is_open())?.ends();
                let is_current = replica.leader_epoch() == partition.leader_epoch;
                let is_busy = self.is_judging.get() && replica.open_log()?.is_compacting();
                (is_current && !is_busy && ends.held == ends.assigned)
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

    pub fn describe(&self) -> String {
        let (mut text, image) = (String::new(), self.image());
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
                        it.open_log().map(|log| log.ends()),
                    )
                });
                let _ = writeln!(
                    text,
                    "  node {node}, {:?}: {state:?}",
                    image.brokers[node].standing
                );
            }
        }
        text
    }

    async fn read_through(self: &Rc<Self>, topic: usize, node: NodeId) {
        self.settle().await;
        let log = self
            .replica(topic, node)
            .and_then(|replica| replica.open_log());
        let log = log.expect("the cluster is whole");
        for segment in self.segments(topic, node) {
            log.verify(segment.base, u32::MAX).await;
        }
    }

    /// Orders an unclean election once every replica has said that it is lost or empty.
    fn give_up_lost(self: &Rc<Self>, topic: usize) {
        let partition = self.committed(topic);
        let is_lost = |node: &NodeId| partition.absence(*node) == Some(Absence::Lost);
        let has_nothing = |node: &NodeId| match partition.reports.get(node).map(|it| it.log) {
            Some(Some(end)) => end.offset == Offset(0),
            Some(None) => is_lost(node),
            None => false,
        };
        if partition.replicas.iter().any(is_lost) && partition.replicas.iter().all(has_nothing) {
            self.count("lost replicas given up", 1);
            let order = (partition_id(topic), Order::ElectUnclean);
            self.commit(&Command::OrderPartitions(vec![order]));
        }
    }

    fn give_up_sole_damaged_replica(self: &Rc<Self>, topic: usize) {
        let Some(damaged) = self.ledger(topic).damaged else {
            return;
        };
        let partition = self.committed(topic);
        let is_useless = |node: &NodeId| {
            let end = partition
                .reports
                .get(node)
                .map(|report| report.log.map(|end| end.offset));
            end == Some((*node != damaged).then_some(Offset(0)))
        };
        if partition.replicas.iter().all(is_useless) && !self.segments(topic, damaged).is_empty() {
            self.count("damaged replicas given up", 1);
            self.delete_folder(topic, damaged);
        }
    }
}
