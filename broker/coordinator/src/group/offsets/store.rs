//! All of a group's offsets, stable and pending, and how they are deleted and expired.

use std::collections::BTreeMap;

use super::committed::Committed;
use super::pending::Pending;
use crate::group::name::Name;
use crate::group::record::Key;
use crate::group::step::Step;

#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::group) struct Offsets {
    /// By topic and partition. Holds no topic without an offset.
    pub stable: BTreeMap<Name, BTreeMap<i32, Committed>>,
    pub pending: Pending,
}

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.stable.is_empty() && self.pending.0.is_empty()
    }

    pub fn set(&mut self, topic: &str, partition: i32, committed: Committed) {
        self.pending.supersede(topic, partition);
        match self.stable.get_mut(topic) {
            Some(partitions) => drop(partitions.insert(partition, committed)),
            None => drop((self.stable).insert(topic.into(), [(partition, committed)].into())),
        }
    }

    pub fn end_transaction(&mut self, producer_id: i64, commit: bool) {
        for (topic, partition, committed) in self.pending.end(producer_id, commit) {
            let partitions = self.stable.entry(topic).or_default();
            partitions.insert(partition, committed);
        }
    }

    /// Returns whether there was one, stable or pending.
    pub fn remove(&mut self, topic: &str, partition: i32) -> bool {
        let was_pending = self.pending.supersede(topic, partition);
        let Some(partitions) = self.stable.get_mut(topic) else {
            return was_pending;
        };
        let removed = partitions.remove(&partition).is_some();
        if partitions.is_empty() {
            self.stable.remove(topic);
        }
        removed || was_pending
    }

    /// Deletes the chosen offsets, and writes their deletion. A partition with pending offsets
    /// goes only if the latest of them is chosen, since one record deletes them all.
    pub fn erase(&mut self, step: &mut Step, mut chosen: impl FnMut(&str, &mut Committed) -> bool) {
        let mut chosen_keys = Vec::new();
        for (topic, partitions) in &mut self.stable {
            for (partition, one) in partitions {
                if chosen(topic, one) && !self.pending.has(topic, *partition) {
                    chosen_keys.push((topic.clone(), *partition));
                }
            }
        }
        for (key, list) in &mut self.pending.0 {
            if list
                .last_mut()
                .is_some_and(|one| chosen(&key.0, &mut one.committed))
            {
                chosen_keys.push(key.clone());
            }
        }
        for (topic, partition) in chosen_keys {
            self.remove(&topic, partition);
            step.write(Key::Offset(&topic, partition), None);
        }
    }

    /// A topic that is merely missing keeps its offsets: this broker may not have heard of it yet.
    pub fn erase_deleted_topics(&mut self, step: &mut Step) {
        let image = step.output.image;
        self.erase(step, |name, committed| {
            if committed.topic_id.is_nil()
                && let Some(topic) = image.topic(name)
            {
                committed.topic_id = topic.id;
            }
            image.was_deleted(committed.topic_id)
        });
    }

    /// Deletes the offsets of unused topics whose retention has passed, counted from their
    /// commit or from `idle_since_ms`, whichever is later. A group in a transaction loses none.
    pub fn erase_expired(
        &mut self,
        idle_since_ms: Option<i64>,
        is_used: impl Fn(&str) -> bool,
        step: &mut Step,
    ) {
        let now_ms = step.output.unix_ms;
        let retention_ms = step.settings.offsets_retention_ms;
        if !self.pending.0.is_empty() {
            return;
        }
        self.erase(step, |topic, committed| {
            let since_ms = committed.commit_ms.max(idle_since_ms.unwrap_or(i64::MIN));
            let expire_ms = (committed.expire_ms).unwrap_or(since_ms.saturating_add(retention_ms));
            now_ms >= expire_ms && !is_used(topic)
        });
    }
}
