//! Changes to the live settings of topics and brokers, and what they do to partitions.
//!
//! The broker that takes a request checks the settings as a whole. So a change names the settings
//! that it replaces, and is refused if they have changed since.

use std::sync::Arc;

use crate::command::Refusal;
use crate::configs::{Alteration, Configs, Resource};
use crate::image::Image;
use crate::partition::Partition;
use crate::topic::{DEFAULT_REPLICAS, Topic};

const MIN_ISR: &str = "min.insync.replicas";
const FLUSH_KEYS: [&str; 4] = [
    "flush.messages",
    "flush.ms",
    "log.flush.interval.messages",
    "log.flush.interval.ms",
];

impl Image {
    pub fn configs(&self, resource: Resource) -> Result<&Configs, Refusal> {
        static NONE: Configs = Configs::new();
        match resource {
            Resource::Topic(id) => {
                Ok(&self.topic_by_id(id).ok_or(Refusal::UnknownTopicId)?.configs)
            }
            Resource::Broker(node) if !self.brokers.contains_key(&node) => {
                Err(Refusal::UnknownBroker(node))
            }
            Resource::Broker(node) => Ok(self.broker_configs.get(&node).unwrap_or(&NONE)),
            Resource::Cluster => Ok(&self.cluster_configs),
        }
    }

    pub(super) fn alter_configs(&mut self, alteration: &Alteration) -> Result<(), Refusal> {
        let Alteration { resource, old, new } = alteration;
        if self.configs(*resource)? != old {
            return Err(Refusal::Overtaken);
        }
        let changes_policy = FLUSH_KEYS.iter().any(|key| old.get(*key) != new.get(*key));
        let edit = |image: &Image, topic: &Topic, partition: &mut Partition| {
            image.set_min_isr(&topic.configs, partition);
            for node in partition.replicas.clone() {
                let is_other_broker = matches!(resource, Resource::Broker(only) if *only != node);
                if changes_policy && !is_other_broker {
                    partition.change_flush_policy(node);
                }
            }
        };
        match resource {
            Resource::Topic(id) => {
                let mut topic = self.topic_by_id(*id).expect("it has settings").clone();
                Arc::make_mut(&mut topic).configs = new.clone();
                self.put_topic(topic.clone());
                self.revise(&topic, edit);
            }
            Resource::Broker(node) => {
                self.broker_configs.insert(*node, new.clone());
                self.revise_all(edit);
            }
            Resource::Cluster => {
                self.cluster_configs = new.clone();
                self.revise_all(edit);
            }
        }
        Ok(())
    }

    /// Gives a partition the minimum ISR that its topic's settings call for. Replicas that a
    /// reassignment is still adding don't count, since a higher minimum could stop writes until
    /// they caught up.
    pub(super) fn set_min_isr(&self, configs: &Configs, partition: &mut Partition) {
        let mut settled = partition.replicas.len();
        if let Some(reassignment) = &mut partition.reassignment {
            reassignment.min_isr = self.min_isr(configs, reassignment.target.len());
            settled = reassignment.original.len();
        }
        partition.min_isr = self.min_isr(configs, settled);
    }

    /// The minimum ISR of a partition with this many replicas, in a topic with these settings.
    pub(super) fn min_isr(&self, configs: &Configs, replicas: usize) -> usize {
        let given = |configs: &Configs| configs.get(MIN_ISR)?.trim().parse::<i32>().ok();
        let greatest_of_brokers = || {
            let brokers = self.brokers.values();
            brokers
                .filter_map(|broker| broker.min_insync_replicas)
                .max()
        };
        let wanted = given(configs)
            .or_else(|| given(&self.cluster_configs))
            .or_else(greatest_of_brokers)
            .unwrap_or(if replicas >= DEFAULT_REPLICAS { 2 } else { 1 });
        (wanted.max(1) as usize).min(replicas)
    }
}
