//! OffsetCommit, TxnOffsetCommit, OffsetFetch and OffsetDelete.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartitions, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{
    GroupId, OffsetCommitRequest, OffsetDeleteRequest, OffsetDeleteResponse, TopicName,
};
use penstock_config::GroupSettings;
use penstock_metadata::{Image, MAX_NAME_LENGTH, PartitionId};

use super::committed::Committed;
use super::store::Offsets;
use crate::group::classic::state::State;
use crate::group::groups::{Groups, Membership};
use crate::group::message::{Response, commit_response, no_offset, text};
use crate::group::record::Key;
use crate::group::step::Step;
use crate::state_machine::record::Producer;

/// The most that one commit may write. Each of its records repeats the group and the topic.
const MAX_COMMIT_BYTES: usize = 8 << 20;
/// About what a commit's record takes besides its strings.
const RECORD_BYTES: usize = 64;

fn find(image: &Image, topic: &str, index: i32) -> Option<PartitionId> {
    let topic = image.topic(topic)?;
    topic.partitions.get(usize::try_from(index).ok()?)?;
    let topic = topic.id;
    Some(PartitionId { topic, index })
}

fn metadata(partition: &OffsetCommitRequestPartition) -> &str {
    partition.committed_metadata.as_deref().unwrap_or_default()
}

/// Whether an offset's metadata is within the limit. Kafka's limit counts UTF-16 units, though its
/// name says bytes.
fn fits(metadata: &str, settings: &GroupSettings) -> bool {
    metadata.len() <= i16::MAX as usize
        && metadata.encode_utf16().count() <= settings.offset_metadata_max_bytes
}

impl Groups {
    pub fn commit(
        &mut self,
        request: &OffsetCommitRequest,
        version: i16,
        producer: Option<Producer>,
        step: &mut Step,
    ) -> Response {
        let image = step.output.image;
        let settings = step.settings;
        let mut known = Vec::new();
        for topic in &request.topics {
            for partition in &topic.partitions {
                let id = find(image, &topic.name, partition.partition_index);
                known.extend(id.map(|id| (topic.name.as_str(), id, partition)));
            }
        }
        known.retain(|(_, _, partition)| fits(metadata(partition), settings));
        let sizes = known.iter().map(|(topic, _, partition)| {
            RECORD_BYTES + step.group_id.len() + topic.len() + metadata(partition).len()
        });
        let partitions = known.iter().map(|one| one.1);
        let mut verdict = match producer {
            None => self.check_commit(request, version, partitions, step),
            Some(_) => self.check_commit_in_transaction(request, partitions, step),
        };
        if verdict.is_ok() && sizes.sum::<usize>() > MAX_COMMIT_BYTES {
            verdict = Err(Code::InvalidCommitOffsetSize);
        }
        if verdict.is_ok() && !known.is_empty() {
            let group = self.get_or_create(step);
            if let Membership::Classic(classic) = &mut group.membership {
                classic.renew_session(&request.member_id, step);
            }
            step.output.producer = producer;
            let commit_ms = step.output.unix_ms;
            let retention_ms = Some(request.retention_time_ms).filter(|&ms| ms != -1);
            for (topic, id, partition) in known {
                let committed = Committed {
                    offset: partition.committed_offset,
                    leader_epoch: partition.committed_leader_epoch,
                    metadata: metadata(partition).into(),
                    commit_ms,
                    expire_ms: retention_ms.map(|ms| commit_ms.saturating_add(ms)),
                    topic_id: id.topic,
                };
                step.write(Key::Offset(topic, id.index), Some(committed.encode()));
                match producer {
                    None => group.offsets.set(topic, id.index, committed),
                    Some(by) => (group.offsets.pending).add(by.id, topic, id.index, committed),
                }
            }
        }
        commit_response(request, |topic, partition| match verdict {
            _ if find(image, topic, partition.partition_index).is_none() => {
                Code::UnknownTopicOrPartition.code()
            }
            Err(code) => code.code(),
            Ok(()) if fits(metadata(partition), settings) => 0,
            Ok(()) => Code::OffsetMetadataTooLarge.code(),
        })
    }

    fn check_commit(
        &self,
        request: &OffsetCommitRequest,
        version: i16,
        partitions: impl Iterator<Item = PartitionId>,
        step: &Step,
    ) -> Result<(), Code> {
        match self.membership(step.group_id) {
            Some(Membership::Classic(group)) => group.check_commit(request),
            Some(Membership::Consumer(group)) => group.check_commit(request, version, partitions),
            None if request.generation_id_or_member_epoch < 0 => self.check_room(step),
            None if version >= 9 => Err(Code::GroupIdNotFound),
            None => Err(Code::IllegalGeneration),
        }
    }

    /// A producer that names no member is fenced by its transactional id alone.
    fn check_commit_in_transaction(
        &self,
        request: &OffsetCommitRequest,
        partitions: impl Iterator<Item = PartitionId>,
        step: &Step,
    ) -> Result<(), Code> {
        const WITH_EPOCHS: i16 = 9;
        let names_nobody = request.generation_id_or_member_epoch < 0
            && request.member_id.is_empty()
            && request.group_instance_id.is_none();
        if names_nobody {
            return self.check_room(step);
        }
        match self.check_commit(request, WITH_EPOCHS, partitions, step) {
            // This error only means that a member of the current generation has yet to sync.
            Err(Code::RebalanceInProgress) => Ok(()),
            Err(Code::StaleMemberEpoch | Code::GroupIdNotFound) => Err(Code::IllegalGeneration),
            verdict => verdict,
        }
    }

    pub fn fetch_offsets(
        &self,
        request: &OffsetFetchRequestGroup,
        only_stable: bool,
    ) -> Result<Response, Code> {
        let id = request.group_id.as_str();
        if let Some(Membership::Consumer(group)) = self.membership(id) {
            let member_id = request.member_id.as_deref().unwrap_or_default();
            group.check_fetch(member_id, request.member_epoch)?;
        }
        let none = Offsets::default();
        let offsets = self.0.get(id).map_or(&none, |group| &group.offsets);
        let mut topics = offsets.fetch(request);
        if only_stable {
            offsets.withhold_pending(&mut topics, request.topics.is_none());
        }
        Ok(Response::FetchOffsets(
            OffsetFetchResponseGroup::default()
                .with_group_id(GroupId(text(id)))
                .with_topics(topics),
        ))
    }

    pub fn delete_offsets(
        &mut self,
        request: &OffsetDeleteRequest,
        step: &mut Step,
    ) -> Result<Response, Code> {
        let group = self.0.get_mut(step.group_id).ok_or(Code::GroupIdNotFound)?;
        if let Membership::Classic(classic) = &group.membership
            && classic.state != State::Empty
            && !classic.has_consumer_type()
        {
            return Err(Code::NonEmptyGroup);
        }
        let mut response = OffsetDeleteResponse::default();
        for topic in &request.topics {
            let name = topic.name.as_str();
            let mut answer = OffsetDeleteResponseTopic::default().with_name(TopicName(text(name)));
            for index in topic.partitions.iter().map(|one| one.partition_index) {
                let mut outcome = OffsetDeleteResponsePartition::default();
                if find(step.output.image, name, index).is_none() {
                    outcome.error_code = Code::UnknownTopicOrPartition.code();
                } else if group.membership.subscribes_to(name) {
                    outcome.error_code = Code::GroupSubscribedToTopic.code();
                } else if group.offsets.remove(name, index) {
                    step.write(Key::Offset(name, index), None);
                }
                answer.partitions.push(outcome.with_partition_index(index));
            }
            response.topics.push(answer);
        }
        Ok(Response::DeleteOffsets(response))
    }
}

impl Offsets {
    /// Has the client ask again for the offsets that a transaction may replace, and with
    /// `wants_all`, for those that it may add.
    fn withhold_pending(&self, topics: &mut Vec<OffsetFetchResponseTopics>, wants_all: bool) {
        let unstable = |index| no_offset(index).with_error_code(Code::UnstableOffsetCommit.code());
        // No topic has a longer name, and looking one up would copy it for each partition.
        for topic in topics
            .iter_mut()
            .filter(|it| it.name.len() <= MAX_NAME_LENGTH)
        {
            for one in &mut topic.partitions {
                if self.pending.has(&topic.name, one.partition_index) {
                    *one = unstable(one.partition_index);
                }
            }
        }
        for (name, index) in self.pending.0.keys().filter(|_| wants_all) {
            if self
                .stable
                .get(name)
                .is_some_and(|stored| stored.contains_key(index))
            {
                continue;
            }
            let at = topics.partition_point(|topic| topic.name.as_str() < &**name);
            if topics
                .get(at)
                .is_none_or(|topic| topic.name.as_str() != &**name)
            {
                let topic = OffsetFetchResponseTopics::default().with_name(TopicName(text(name)));
                topics.insert(at, topic);
            }
            topics[at].partitions.push(unstable(*index));
        }
    }

    /// Looks up the requested offsets. One that is asked for twice is sent once, since otherwise a
    /// small request could repeat its metadata many times.
    fn fetch(&self, request: &OffsetFetchRequestGroup) -> Vec<OffsetFetchResponseTopics> {
        let answer = |name: &str, partitions| {
            OffsetFetchResponseTopics::default()
                .with_name(TopicName(text(name)))
                .with_partitions(partitions)
        };
        let Some(topics) = &request.topics else {
            let all = self.stable.iter().map(|(name, partitions)| {
                let partitions = partitions.iter().map(|(&index, one)| fetched(index, one));
                answer(name, partitions.collect::<Vec<_>>())
            });
            return all.collect();
        };
        let mut sent = BTreeSet::new();
        let named = topics.iter().map(|topic| {
            let name = topic.name.as_str();
            let stored = self.stable.get(name);
            let partitions = topic.partition_indexes.iter().filter_map(|&index| {
                match stored.and_then(|stored| stored.get(&index)) {
                    Some(found) => sent.insert((name, index)).then(|| fetched(index, found)),
                    None => Some(no_offset(index)),
                }
            });
            answer(name, partitions.collect())
        });
        named.collect()
    }
}

fn fetched(index: i32, committed: &Committed) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(committed.offset)
        .with_committed_leader_epoch(committed.leader_epoch)
        .with_metadata(Some(text(&committed.metadata)))
}
