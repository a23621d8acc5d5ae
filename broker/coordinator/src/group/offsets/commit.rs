//! OffsetCommit and TxnOffsetCommit.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::OffsetCommitRequest;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use penstock_config::GroupSettings;
use penstock_metadata::{Image, PartitionId};

use super::committed::Committed;
use crate::group::groups::{Groups, Membership};
use crate::group::message::{Response, commit_response};
use crate::group::record::Key;
use crate::group::step::Step;
use crate::state_machine::record::Producer;

/// The most that one commit may write. Each of its records repeats the group and the topic.
const MAX_COMMIT_BYTES: usize = 8 << 20;
/// About what a commit's record takes besides its strings.
const RECORD_BYTES: usize = 64;

pub(super) fn find(image: &Image, topic: &str, index: i32) -> Option<PartitionId> {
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
}
