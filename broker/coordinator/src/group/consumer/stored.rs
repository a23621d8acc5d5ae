//! A consumer group's records: Kafka's `ConsumerGroup*Value`s, flexible and at version 0.
//!
//! Each `store_` method writes a record and makes the change that replaying it makes.
//!
//! | Key | Value |
//! |---|---|
//! | `Epoch` | The epoch; tagged, the hash of the subscribed topics |
//! | `Profile` | Instance, rack, client id and host, topics, pattern, rebalance timeout, assignor |
//! | `TargetEpoch` | The epoch; tagged, when the assignor ran |
//! | `Target` | Partitions by topic id |
//! | `Current` | Epoch, previous epoch, phase, then the assigned partitions and those being given up, by topic id; tagged in each topic, the epochs at which they were assigned |
//! | `Pattern` | The topics matched, and the metadata's version and the time when they were |

use std::collections::BTreeSet;
use std::sync::Arc;

use penstock_metadata::PartitionId;

use super::member::{Current, PartitionEpochs, Phase, Profile, by_topic};
use super::state::ConsumerGroup;
use crate::group::name::Name;
use crate::group::record::{ConsumerKey, Key};
use crate::group::step::Step;
use crate::state_machine::codec::{Reader, Writer};
use crate::state_machine::record::RecordError;

fn write(step: &mut Step, key: ConsumerKey<'_>, fields: impl FnOnce(&mut Writer)) {
    let mut out = Writer::new(0, true);
    fields(&mut out);
    step.write(Key::Consumer(key), Some(out.finish()));
}

impl ConsumerGroup {
    pub fn store_epoch(&self, step: &mut Step) {
        write(step, ConsumerKey::Epoch, |out| {
            write_epoch(out, self.epoch, self.topics_hash);
        });
    }

    pub(super) fn store_target_epoch(&self, step: &mut Step) {
        write(step, ConsumerKey::TargetEpoch, |out| {
            write_epoch(out, self.target_epoch, self.target_ms);
        });
    }

    pub(super) fn store_profile(&mut self, id: &Name, profile: Profile, step: &mut Step) {
        write(step, ConsumerKey::Profile(id), |out| {
            out.nullable(profile.instance.as_deref());
            out.nullable(profile.rack.as_deref());
            out.string(&profile.client_id);
            out.string(&profile.client_host);
            write_names(out, &profile.topics);
            out.string(profile.pattern.as_deref().unwrap_or_default());
            out.i32(profile.rebalance_timeout_ms);
            out.nullable(profile.assignor.as_deref());
            // Without this null, Kafka would take it for a member of the classic protocol.
            out.end_with_tag(|out| out.nullable(None));
        });
        self.set_profile(id, profile);
    }

    pub(super) fn store_target(
        &mut self,
        id: &Name,
        target: BTreeSet<PartitionId>,
        step: &mut Step,
    ) {
        write(step, ConsumerKey::Target(id), |out| {
            write_partitions(out, target.iter(), None);
            out.end();
        });
        self.members.entry(id.clone()).or_default().target = target;
    }

    pub(super) fn store_current(&mut self, id: &Name, current: Current, step: &mut Step) {
        let is_free = |partition| self.owners.get(partition).is_none_or(|owner| owner == id);
        assert!(current.owned().all(is_free), "a partition has two owners");
        write(step, ConsumerKey::Current(id), |out| {
            out.i32(current.epoch);
            out.i32(current.previous_epoch);
            out.i8(current.phase as i8);
            for epochs in [&current.assigned, &current.revoking] {
                write_partitions(out, epochs.keys(), Some(epochs));
            }
            out.end();
        });
        self.set_current(id, current);
    }

    pub(super) fn store_matches(
        &mut self,
        pattern: &str,
        topics: Option<BTreeSet<Name>>,
        step: &mut Step,
    ) {
        let key = ConsumerKey::Pattern(pattern);
        let version = step.output.image.version;
        let unix_ms = step.output.unix_ms;
        match &topics {
            None => step.write(Key::Consumer(key), None),
            Some(topics) => write(step, key, |out| {
                write_names(out, topics);
                out.i64(version as i64);
                out.i64(unix_ms);
                out.end();
            }),
        }
        self.subscriptions.set_matches(pattern, topics);
    }

    pub(super) fn erase_member(&mut self, id: &Name, step: &mut Step) {
        use ConsumerKey::{Current, Profile, Target};
        for key in [Current(id), Target(id), Profile(id)] {
            step.write(Key::Consumer(key), None);
        }
        self.forget(id);
    }

    /// Deletes the records that an empty group has left.
    pub fn erase(step: &mut Step) {
        step.write(Key::Consumer(ConsumerKey::TargetEpoch), None);
        step.write(Key::Consumer(ConsumerKey::Epoch), None);
    }

    pub fn replay(&mut self, key: ConsumerKey<'_>, value: &[u8]) -> Result<(), RecordError> {
        let (mut input, _) = Reader::value(value, 0..=0, 0)?;
        let input = &mut input;
        match key {
            ConsumerKey::Epoch => (self.epoch, self.topics_hash) = read_epoch(input)?,
            ConsumerKey::TargetEpoch => (self.target_epoch, self.target_ms) = read_epoch(input)?,
            ConsumerKey::Profile(id) => self.set_profile(&id.into(), read_profile(input)?),
            ConsumerKey::Current(id) => self.set_current(&id.into(), read_current(input)?),
            ConsumerKey::Target(id) => {
                let target = read_partitions(input, 0)?.into_keys().collect();
                self.members.entry(id.into()).or_default().target = target;
            }
            ConsumerKey::Pattern(pattern) => {
                let topics = read_names(input)?;
                let _version = input.i64()?;
                let _ms = input.i64()?;
                self.subscriptions.set_matches(pattern, Some(topics));
            }
        }
        Ok(())
    }

    pub fn replay_deletion(&mut self, key: ConsumerKey<'_>) {
        match key {
            ConsumerKey::Profile(id) => self.forget(&id.into()),
            ConsumerKey::Pattern(pattern) => self.subscriptions.set_matches(pattern, None),
            // Compaction may have taken the profile's tombstone, if the member has joined again.
            ConsumerKey::Current(id) if self.members.contains_key(id) => {
                self.set_current(&id.into(), Current::default())
            }
            ConsumerKey::Target(id) => {
                if let Some(member) = self.members.get_mut(id) {
                    member.target.clear();
                }
            }
            // The epochs are deleted only with their group.
            ConsumerKey::Current(_) | ConsumerKey::TargetEpoch | ConsumerKey::Epoch => {}
        }
    }
}

fn write_names(out: &mut Writer, names: &BTreeSet<Name>) {
    out.count(names.len());
    names.iter().for_each(|name| out.string(name));
}

fn read_names(input: &mut Reader<'_>) -> Result<BTreeSet<Name>, RecordError> {
    input.array(|input| input.string().map(Name::from))
}

fn write_partitions<'a>(
    out: &mut Writer,
    partitions: impl Iterator<Item = &'a PartitionId>,
    epochs: Option<&PartitionEpochs>,
) {
    let topics = by_topic(partitions);
    out.count(topics.len());
    for (topic, indexes) in topics {
        out.uuid(topic);
        out.count(indexes.len());
        indexes.iter().for_each(|&index| out.i32(index));
        match epochs {
            None => out.end(),
            Some(epochs) => out.end_with_tag(|out| {
                out.count(indexes.len());
                for index in indexes {
                    out.i32(epochs[&PartitionId { topic, index }]);
                }
            }),
        }
    }
}

/// A partition that is stored without an epoch gets `epoch`.
fn read_partitions(input: &mut Reader<'_>, epoch: i32) -> Result<PartitionEpochs, RecordError> {
    let mut assigned = PartitionEpochs::new();
    input
        .array(|input| {
            let topic = input.uuid()?;
            let indexes: Vec<i32> = input.array(Reader::i32)?;
            let epochs: Vec<i32> = match input.end()? {
                Some(mut tagged) => tagged.array(Reader::i32)?,
                None => Vec::new(),
            };
            let partitions = indexes.iter().map(|&index| PartitionId { topic, index });
            assigned.extend(partitions.zip(epochs.into_iter().chain(std::iter::repeat(epoch))));
            Ok(())
        })
        .map(|()| assigned)
}

fn write_epoch(out: &mut Writer, epoch: i32, tagged: i64) {
    out.i32(epoch);
    match tagged {
        0 => out.end(),
        _ => out.end_with_tag(|out| out.i64(tagged)),
    }
}

fn read_epoch(input: &mut Reader<'_>) -> Result<(i32, i64), RecordError> {
    let epoch = input.i32()?;
    let tagged = input.end()?.map_or(Ok(0), |mut tagged| tagged.i64())?;
    Ok((epoch, tagged))
}

fn read_profile(input: &mut Reader<'_>) -> Result<Profile, RecordError> {
    Ok(Profile {
        instance: input.nullable()?.map(Name::from),
        rack: input.nullable()?.map(Name::from),
        client_id: input.string()?.into(),
        client_host: input.string()?.into(),
        topics: Arc::new(read_names(input)?),
        pattern: (input.nullable()?.filter(|text| !text.is_empty())).map(Name::from),
        rebalance_timeout_ms: input.i32()?,
        assignor: input.nullable()?.map(Name::from),
    })
}

fn read_current(input: &mut Reader<'_>) -> Result<Current, RecordError> {
    let epoch = input.i32()?;
    Ok(Current {
        epoch,
        previous_epoch: input.i32()?,
        phase: match input.i8()? {
            0 => Phase::Stable,
            1 => Phase::Revoking,
            2 => Phase::Waiting,
            _ => return Err(RecordError::Malformed("member state")),
        },
        assigned: read_partitions(input, epoch)?,
        revoking: read_partitions(input, epoch)?,
    })
}
