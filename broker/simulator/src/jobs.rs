//! When a run lets the brokers' scrubs and compactions start.

use std::future::pending;
use std::rc::Rc;

use penstock_metadata::NodeId;
use penstock_node::mailbox::ShardId;

use super::cluster::Cluster;
use super::ms;
use super::plan::partition_id;

impl Cluster {
    /// Completes when a scrub may start. In a run without scrubs under faults, that is once the
    /// faults are over and if there was damage, since only reading finds it.
    pub async fn permit_scrubs(self: Rc<Self>) {
        let has_damage = || self.topics().any(|it| self.ledger(it).copies.has_damage());
        while !(self.plan.scrubs_under_faults || self.is_healing.get() && has_damage()) {
            self.sleep(ms(500)).await;
        }
        self.block_during_final_check().await;
    }

    /// Completes when a shard may compact. It first archives the records that compaction may
    /// remove.
    pub async fn permit_compaction(self: Rc<Self>, node: NodeId, shard: ShardId) {
        let serving = loop {
            match self.serving(node) {
                Some(serving) => break serving,
                None => self.sleep(ms(100)).await,
            }
        };
        self.block_during_final_check().await;
        let partitions = &serving.shards()[shard.0].partitions;
        for topic in self.topics() {
            if self.plan.topics[topic].is_compacted && partitions.get(partition_id(topic)).is_ok() {
                self.archive(topic, &self.sound_batches(topic, node));
            }
        }
    }

    async fn block_during_final_check(&self) {
        if self.is_final_check.get() {
            pending().await
        }
    }
}
