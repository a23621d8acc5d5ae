//! When a run lets the brokers' scrubs and compactions start.

use std::future::pending;
use std::rc::Rc;

use penstock_metadata::NodeId;
use penstock_node::mailbox::ShardId;

use super::cluster::Cluster;
use super::ms;
use super::plan::partition_id;

impl Cluster {
    /// In a run without scrubs they begin when the faults end, since only reading finds damage.
    pub async fn permit_scrubs(self: Rc<Self>) {
        let is_struck = || self.topics().any(|it| self.ledger(it).copies.is_struck());
        while !(self.plan.scrubs_under_faults || self.is_healing.get() && is_struck()) {
            self.sleep(ms(500)).await;
        }
        self.hold_back_if_judging().await;
    }

    /// Notes the records that a shard's compactions may remove.
    pub async fn permit_compaction(self: Rc<Self>, node: NodeId, shard: ShardId) {
        let serving = loop {
            match self.serving(node) {
                Some(serving) => break serving,
                None => self.sleep(ms(100)).await,
            }
        };
        self.hold_back_if_judging().await;
        let partitions = &serving.shards()[shard.0].partitions;
        for topic in self.topics() {
            if self.plan.topics[topic].is_compacted && partitions.get(partition_id(topic)).is_ok() {
                self.archive(topic, &self.sound_batches(topic, node));
            }
        }
    }

    async fn hold_back_if_judging(&self) {
        if self.is_judging.get() {
            pending().await
        }
    }
}
