//! Offsets that were committed in transactions that haven't ended.
//!
//! Of the records for one partition that take effect, the last in the log wins, whichever
//! transaction ends first. Compaction keeps that same record.

use std::collections::BTreeMap;

use super::committed::Committed;
use crate::group::name::Name;

/// The pending offsets of each topic and partition, in the log's order. No list is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::group) struct Pending(pub BTreeMap<(Name, i32), Vec<PendingOffset>>);

#[derive(Clone, Debug, PartialEq)]
pub(in crate::group) struct PendingOffset {
    producer_id: i64,
    pub committed: Committed,
}

impl Pending {
    pub fn has(&self, topic: &str, partition: i32) -> bool {
        !self.0.is_empty() && self.0.contains_key(&(topic.into(), partition))
    }

    pub fn add(&mut self, producer_id: i64, topic: &str, partition: i32, committed: Committed) {
        let list = self.0.entry((topic.into(), partition)).or_default();
        list.retain(|one| one.producer_id != producer_id);
        list.push(PendingOffset {
            producer_id,
            committed,
        });
    }

    /// Drops those that a later record has replaced, and returns whether there were any.
    pub fn supersede(&mut self, topic: &str, partition: i32) -> bool {
        !self.0.is_empty() && self.0.remove(&(topic.into(), partition)).is_some()
    }

    /// Ends a producer's transaction, and gives the offsets that take effect.
    pub fn end(&mut self, producer_id: i64, commit: bool) -> Vec<(Name, i32, Committed)> {
        let mut effective = Vec::new();
        self.0.retain(|(topic, partition), list| {
            if let Some(at) = list.iter().position(|one| one.producer_id == producer_id) {
                let committed = list.remove(at).committed;
                if commit {
                    effective.push((topic.clone(), *partition, committed));
                    list.drain(..at);
                }
            }
            !list.is_empty()
        });
        effective
    }
}
