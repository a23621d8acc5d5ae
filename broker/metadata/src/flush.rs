//! Judges a crash by the flush policy that was in force when it happened.
//!
//! A replica reports the policy that it has now. That is the one that it crashed under, unless the
//! live settings have changed, which [`Partition::change_policy`] sees to, or its broker has started
//! with other settings, which is dealt with here.

use super::{Configs, Image, LogIntegrity, NodeId, Partition, Topic, is_internal};

impl Image {
    /// Replaces a trust that depends on the policy with what it came to under `earlier`, the settings
    /// that the broker no longer has. Settings that aren't known prove nothing.
    pub(super) fn judge_crash(
        &self,
        topic: &Topic,
        partition: &mut Partition,
        node: NodeId,
        earlier: Option<&Configs>,
    ) {
        if let Some(trust @ LogIntegrity::IfSynced) = partition.eligible.get_mut(&node) {
            let synced_all = is_internal(&topic.name)
                || earlier.is_some_and(|settings| self.syncs_all(&topic.configs, node, settings));
            *trust = match synced_all {
                true => LogIntegrity::Whole,
                false => LogIntegrity::Unproven,
            };
        }
    }

    /// Whether a topic with these settings holds only what is synced, on a broker with `at_start`.
    pub(super) fn syncs_all(&self, topic: &Configs, node: NodeId, at_start: &Configs) -> bool {
        let number = |text: &String| text.trim().parse().unwrap_or(i64::MAX);
        let value = |topic_key: &str, broker_key: &str| {
            (topic.get(topic_key))
                .or_else(|| self.broker_configs.get(&node)?.get(broker_key))
                .or_else(|| self.cluster_configs.get(broker_key))
                .or_else(|| at_start.get(broker_key))
                .map(number)
        };
        let messages = value("flush.messages", "log.flush.interval.messages");
        let interval_ms = value("flush.ms", "log.flush.interval.ms");
        let scheduler_ms = at_start.get("log.flush.scheduler.interval.ms").map(number);
        (messages.is_none() && interval_ms.is_none())
            || messages == Some(1)
            || interval_ms.or(scheduler_ms) == Some(0)
    }
}
