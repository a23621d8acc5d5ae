//! The jobs that a shard repeats for as long as it runs.

use std::rc::Rc;

use super::cluster::Cluster;
use super::plan::TopicPlan;
use crate::metadata::NodeId;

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
