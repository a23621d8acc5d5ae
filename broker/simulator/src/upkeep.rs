//! The jobs that a shard repeats for as long as it runs.

use std::rc::Rc;

use penstock_metadata::NodeId;

use super::cluster::Cluster;
use super::ms;
use super::network::QUORUM;
use super::plan::{SCRUBBER, TopicPlan};

impl Cluster {
    pub async fn apply_retention(self: Rc<Self>, node: NodeId) {
        let has_retention = |topic: &TopicPlan| topic.retention_bytes.is_some();
        while self.plan.topics.iter().any(has_retention) {
            self.sleep(self.plan.config.retention_check_interval).await;
            if let Some(partitions) = self.partitions(node) {
                partitions
                    .for_each_log(|partition, log| log.apply_retention(partition.high_watermark()));
            }
        }
    }

    /// Tells a node's replicas of its disks, and whether it is in touch with the quorum.
    pub async fn observe_health(self: Rc<Self>, node: NodeId) {
        let mut told = None;
        while let Some(partitions) = self.partitions(node) {
            let verdict = self.node(node).disk_verdict.get();
            if std::mem::replace(&mut told, verdict) != verdict {
                for disk in &partitions.env.log_dirs.disks {
                    disk.set_fault(verdict);
                }
            }
            let is_cut_off = self.is_cut((node, QUORUM)) || self.is_cut((QUORUM, node));
            partitions.observe_node(is_cut_off || self.is_quorum_down());
            self.sleep(ms(250)).await;
        }
    }

    /// In a run without scrubs they begin when the faults end, since only reading finds damage.
    pub async fn scrub(self: Rc<Self>, node: NodeId) {
        let is_struck = || self.topics().any(|it| self.ledger(it).copies.is_struck());
        while self.plan.config.scrubber.is_none() && !(self.is_healing.get() && is_struck()) {
            self.sleep(ms(500)).await;
        }
        if let Some(partitions) = self.partitions(node).filter(|_| !self.is_judging.get()) {
            let scrubber = self.plan.config.scrubber.unwrap_or(SCRUBBER);
            partitions.scrub(scrubber, 1).await;
        }
    }

    pub async fn compact(self: Rc<Self>, node: NodeId) {
        let is_compacted = |topic: &usize| self.plan.topics[*topic].is_compacted;
        let topics = Vec::from_iter(self.topics().filter(is_compacted));
        let interval = self.plan.config.cleaner.interval.expect("it is on");
        while !topics.is_empty() {
            self.sleep(interval).await;
            for topic in topics.iter().copied().filter(|_| !self.is_judging.get()) {
                if let Some(replica) = self.replica(topic, node)
                    && let Some(log) = replica.open_log()
                {
                    self.archive(topic, &self.sound_batches(topic, node));
                    log.compact(replica.high_watermark());
                }
            }
        }
    }
}
