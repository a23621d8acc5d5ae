//! Decides what a crashed replica has kept, by the flush policy that was in force at the crash.
//!
//! A replica reports the flush policy that it has now. That differs from the policy at its crash if
//! the live settings have changed, which [`Partition::change_flush_policy`] handles, or if its
//! broker has restarted with other settings, which this file handles.

use crate::configs::Configs;
use crate::ids::NodeId;
use crate::image::Image;
use crate::partition::{LogIntegrity, Partition};
use crate::topic::{Topic, is_internal};

impl Image {
    /// Resolves [`LogIntegrity::IfSynced`] by `earlier`, the flush settings that the broker had
    /// before it restarted. If those aren't known, the log is unproven.
    pub(super) fn resolve_crash_integrity(
        &self,
        topic: &Topic,
        partition: &mut Partition,
        node: NodeId,
        earlier: Option<&Configs>,
    ) {
        if let Some(integrity @ LogIntegrity::IfSynced) = partition.eligible.get_mut(&node) {
            let synced_all = is_internal(&topic.name)
                || earlier.is_some_and(|settings| self.syncs_all(&topic.configs, node, settings));
            *integrity = match synced_all {
                true => LogIntegrity::Whole,
                false => LogIntegrity::Unproven,
            };
        }
    }

    /// Whether a topic with these settings holds a record only once it is synced, on a broker that
    /// was started with the settings `at_start`.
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
