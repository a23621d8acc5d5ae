//! Requests of group `g`, with the fields that most tests leave alone filled in.

use bytes::Bytes;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::*;
use kafka_protocol::messages::offset_delete_request::*;
use kafka_protocol::messages::offset_fetch_request::*;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use penstock_metadata::PartitionId;

use super::*;
use crate::group::consumer::member::by_topic;

pub const SESSION_MS: u64 = 10_000;
pub const REBALANCE_MS: u64 = 30_000;

pub fn group() -> GroupId {
    GroupId(text("g"))
}

/// Each subscribes to topic `t`.
pub fn protocols(names: &[&str]) -> Vec<JoinGroupRequestProtocol> {
    let protocol = |name: &&str| {
        JoinGroupRequestProtocol::default()
            .with_name(text(name))
            .with_metadata(Bytes::from_static(b"\0\0\0\0\0\x01\0\x01t\xff\xff\xff\xff"))
    };
    names.iter().map(protocol).collect()
}

pub fn join(id: &str) -> JoinGroupRequest {
    JoinGroupRequest::default()
        .with_group_id(group())
        .with_member_id(text(id))
        .with_session_timeout_ms(SESSION_MS as i32)
        .with_rebalance_timeout_ms(REBALANCE_MS as i32)
        .with_protocol_type(text("consumer"))
        .with_protocols(protocols(&["range"]))
}

/// Assigns each of `members` its own id.
pub fn sync(id: &str, generation: i32, members: &[&str]) -> SyncGroupRequest {
    let share = |member: &&str| {
        SyncGroupRequestAssignment::default()
            .with_member_id(text(member))
            .with_assignment(text(member).into_bytes())
    };
    SyncGroupRequest::default()
        .with_group_id(group())
        .with_member_id(text(id))
        .with_generation_id(generation)
        .with_assignments(members.iter().map(share).collect())
}

pub fn heartbeat(id: &str, generation: i32) -> HeartbeatRequest {
    HeartbeatRequest::default()
        .with_group_id(group())
        .with_member_id(text(id))
        .with_generation_id(generation)
}

pub fn leave(id: &str, instance: Option<&str>) -> LeaveGroupRequest {
    let member = MemberIdentity::default()
        .with_member_id(text(id))
        .with_group_instance_id(instance.map(text));
    LeaveGroupRequest::default()
        .with_group_id(group())
        .with_member_id(text(id))
        .with_members(vec![member])
}

pub fn beat<'a>(
    id: &str,
    epoch: i32,
    owned: impl IntoIterator<Item = &'a PartitionId>,
) -> ConsumerGroupHeartbeatRequest {
    let topics = by_topic(owned).into_iter().map(|(id, partitions)| {
        TopicPartitions::default()
            .with_topic_id(id)
            .with_partitions(partitions)
    });
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(group())
        .with_member_id(text(id))
        .with_member_epoch(epoch)
        .with_topic_partitions(Some(topics.collect()))
}

pub fn subscribe(id: &str, topics: &[&str]) -> ConsumerGroupHeartbeatRequest {
    let names = topics.iter().map(|name| TopicName(text(name)));
    beat(id, 0, [])
        .with_rebalance_timeout_ms(REBALANCE_MS as i32)
        .with_subscribed_topic_names(Some(names.collect()))
}

/// The partitions in a response, if it has an assignment.
pub fn assigned(response: &ConsumerGroupHeartbeatResponse) -> Option<Vec<PartitionId>> {
    let topics = &response.assignment.as_ref()?.topic_partitions;
    let partitions = topics.iter().flat_map(|one| {
        let topic = one.topic_id;
        (one.partitions.iter()).map(move |&index| PartitionId { topic, index })
    });
    Some(partitions.collect())
}

pub fn commit(
    id: &str,
    epoch: i32,
    topic: &str,
    partition: i32,
    offset: i64,
) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default()
        .with_partition_index(partition)
        .with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default()
        .with_name(TopicName(text(topic)))
        .with_partitions(vec![partition]);
    OffsetCommitRequest::default()
        .with_group_id(group())
        .with_member_id(text(id))
        .with_generation_id_or_member_epoch(epoch)
        .with_topics(vec![topic])
}

pub fn fetch(topic: &str, partitions: &[i32]) -> OffsetFetchRequestGroup {
    let topic = OffsetFetchRequestTopics::default()
        .with_name(TopicName(text(topic)))
        .with_partition_indexes(partitions.to_vec());
    OffsetFetchRequestGroup::default()
        .with_group_id(group())
        .with_topics(Some(vec![topic]))
}

pub fn delete_offset(topic: &str) -> OffsetDeleteRequest {
    let topic = OffsetDeleteRequestTopic::default()
        .with_name(TopicName(text(topic)))
        .with_partitions(vec![OffsetDeleteRequestPartition::default()]);
    OffsetDeleteRequest::default()
        .with_group_id(group())
        .with_topics(vec![topic])
}
