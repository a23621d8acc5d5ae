//! A group's committed offsets and their records. `requests` commits, fetches and deletes them.
//!
//! The value is Kafka's `OffsetCommitValue`. Version 4 holds the offset, leader epoch, metadata,
//! commit time and, tagged, the topic's id. A commit with a retention of its own needs version 1:
//! the offset, metadata, commit time and expiry time.

mod pending;
mod requests;

use std::collections::BTreeMap;

use uuid::Uuid;

use self::pending::Pending;
use super::record::{Key, Reader, RecordError, Writer};
use super::step::Step;
use super::{Coordinator, Name};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Committed {
    offset: i64,
    leader_epoch: i32,
    metadata: Box<str>,
    commit_ms: i64,
    expire_ms: Option<i64>,
    /// Nil after the replay of a version that lacks it, until the topic is next looked up.
    topic_id: Uuid,
}

impl Committed {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = match self.expire_ms {
            Some(_) => Writer::new(1, false),
            None => Writer::new(4, true),
        };
        out.i64(self.offset);
        if self.expire_ms.is_none() {
            out.i32(self.leader_epoch);
        }
        out.string(&self.metadata);
        out.i64(self.commit_ms);
        match self.expire_ms {
            Some(expire_ms) => out.i64(expire_ms),
            None => out.end_with_tag(|out| out.uuid(self.topic_id)),
        }
        out.finish()
    }

    pub fn decode(value: &[u8]) -> Result<Committed, RecordError> {
        let (mut input, version) = Reader::value(value, 0..=4, 4)?;
        Ok(Committed {
            offset: input.i64()?,
            leader_epoch: if version >= 3 { input.i32()? } else { -1 },
            metadata: input.string()?.into(),
            commit_ms: input.i64()?,
            expire_ms: (version == 1).then(|| input.i64()).transpose()?,
            topic_id: (input.end()?).map_or(Ok(Uuid::nil()), |mut tagged| tagged.uuid())?,
        })
    }
}

/// How far one group has come in one topic.
pub struct Positions {
    pub group: Name,
    pub topic: Name,
    /// The committed offsets, by partition.
    pub offsets: Vec<(i32, i64)>,
}

impl Coordinator {
    pub fn positions(&self) -> Vec<Positions> {
        let each = self.groups.0.iter().flat_map(|(id, group)| {
            (group.offsets.stable.iter()).map(|(topic, partitions)| Positions {
                group: id.clone(),
                topic: topic.clone(),
                offsets: Vec::from_iter(partitions.iter().map(|(at, one)| (*at, one.offset))),
            })
        });
        each.collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Offsets {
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
        let mut doomed = Vec::new();
        for (topic, partitions) in &mut self.stable {
            for (partition, one) in partitions {
                if chosen(topic, one) && !self.pending.has(topic, *partition) {
                    doomed.push((topic.clone(), *partition));
                }
            }
        }
        for (key, list) in &mut self.pending.0 {
            if list.last_mut().is_some_and(|(_, one)| chosen(&key.0, one)) {
                doomed.push(key.clone());
            }
        }
        for (topic, partition) in doomed {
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
        let (now_ms, retention_ms) = (step.output.unix_ms, step.settings.offsets_retention_ms);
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
