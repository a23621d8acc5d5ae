//! The requests of groups and committed offsets.

use kafka_protocol::messages::*;

use super::Source;

pub fn find_coordinator(s: &mut Source) -> FindCoordinatorRequest {
    message!(s, FindCoordinatorRequest {
        key[0..=3]: s.text(),
        key_type[1..]: s.any(),
        coordinator_keys[4..]: s.array(Source::text),
    })
}

pub fn join_group(s: &mut Source) -> JoinGroupRequest {
    message!(s, JoinGroupRequest {
        group_id: s.text(),
        session_timeout_ms: s.any(),
        rebalance_timeout_ms[1..]: s.any(),
        member_id: s.text(),
        group_instance_id[5..]: s.nullable(Source::text),
        protocol_type: s.text(),
        protocols: s.array(|s| message!(s, join_group_request::JoinGroupRequestProtocol {
            name: s.text(),
            metadata: s.bytes(),
        })),
        reason[8..]: s.nullable(Source::text),
    })
}

pub fn sync_group(s: &mut Source) -> SyncGroupRequest {
    message!(s, SyncGroupRequest {
        group_id: s.text(),
        generation_id: s.any(),
        member_id: s.text(),
        group_instance_id[3..]: s.nullable(Source::text),
        protocol_type[5..]: s.nullable(Source::text),
        protocol_name[5..]: s.nullable(Source::text),
        assignments: s.array(|s| message!(s, sync_group_request::SyncGroupRequestAssignment {
            member_id: s.text(),
            assignment: s.bytes(),
        })),
    })
}

pub fn heartbeat(s: &mut Source) -> HeartbeatRequest {
    message!(s, HeartbeatRequest {
        group_id: s.text(),
        generation_id: s.any(),
        member_id: s.text(),
        group_instance_id[3..]: s.nullable(Source::text),
    })
}

pub fn leave_group(s: &mut Source) -> LeaveGroupRequest {
    message!(s, LeaveGroupRequest {
        group_id: s.text(),
        member_id[0..=2]: s.text(),
        members[3..]: s.array(|s| message!(s, leave_group_request::MemberIdentity {
            member_id: s.text(),
            group_instance_id: s.nullable(Source::text),
            reason[5..]: s.nullable(Source::text),
        })),
    })
}

pub fn offset_commit(s: &mut Source) -> OffsetCommitRequest {
    use offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
    message!(s, OffsetCommitRequest {
        group_id: s.text(),
        generation_id_or_member_epoch: s.any(),
        member_id: s.text(),
        group_instance_id[7..]: s.nullable(Source::text),
        retention_time_ms[0..=4]: s.any(),
        topics: s.array(|s| message!(s, OffsetCommitRequestTopic {
            name: s.text(),
            partitions: s.array(|s| message!(s, OffsetCommitRequestPartition {
                partition_index: s.any(),
                committed_offset: s.any(),
                committed_leader_epoch[6..]: s.any(),
                committed_metadata: s.nullable(Source::text),
            })),
        })),
    })
}

pub fn offset_fetch(s: &mut Source) -> OffsetFetchRequest {
    use offset_fetch_request::{
        OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
    };
    let topic = |s: &mut Source| {
        message!(s, OffsetFetchRequestTopic {
            name: s.text(),
            partition_indexes[0..=7]: s.array(Source::any),
        })
    };
    let topic_of_group = |s: &mut Source| {
        message!(s, OffsetFetchRequestTopics {
            name: s.text(),
            partition_indexes[8..]: s.array(Source::any),
        })
    };
    message!(s, OffsetFetchRequest {
        group_id[0..=7]: s.text(),
        topics[1]: Some(s.array(topic)),
        topics[2..=7]: s.nullable(|s| s.array(topic)),
        groups[8..]: s.array(|s| message!(s, OffsetFetchRequestGroup {
            group_id: s.text(),
            member_id[9..]: s.nullable(Source::text),
            member_epoch[9..]: s.any(),
            topics: s.nullable(|s| s.array(topic_of_group)),
        })),
        require_stable[7..]: s.any(),
    })
}

/// No version has tagged fields.
pub fn offset_delete(s: &mut Source) -> OffsetDeleteRequest {
    use offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
    let partition =
        |s: &mut Source| OffsetDeleteRequestPartition::default().with_partition_index(s.any());
    let topic = |s: &mut Source| {
        OffsetDeleteRequestTopic::default()
            .with_name(s.text())
            .with_partitions(s.array(partition))
    };
    OffsetDeleteRequest::default()
        .with_group_id(s.text())
        .with_topics(s.array(topic))
}

pub fn describe_groups(s: &mut Source) -> DescribeGroupsRequest {
    message!(s, DescribeGroupsRequest {
        groups: s.array(Source::text),
        include_authorized_operations[3..]: s.any(),
    })
}

pub fn list_groups(s: &mut Source) -> ListGroupsRequest {
    message!(s, ListGroupsRequest {
        states_filter[4..]: s.array(Source::text),
        types_filter[5..]: s.array(Source::text),
    })
}

pub fn delete_groups(s: &mut Source) -> DeleteGroupsRequest {
    message!(
        s,
        DeleteGroupsRequest {
            groups_names: s.array(Source::text)
        }
    )
}

pub fn consumer_group_heartbeat(s: &mut Source) -> ConsumerGroupHeartbeatRequest {
    let owned = |s: &mut Source| {
        message!(
            s,
            consumer_group_heartbeat_request::TopicPartitions {
                topic_id: s.uuid(),
                partitions: s.array(Source::any),
            }
        )
    };
    message!(s, ConsumerGroupHeartbeatRequest {
        group_id: s.text(),
        member_id: s.text(),
        member_epoch: s.any(),
        instance_id: s.nullable(Source::text),
        rack_id: s.nullable(Source::text),
        rebalance_timeout_ms: s.any(),
        subscribed_topic_names: s.nullable(|s| s.array(Source::text)),
        subscribed_topic_regex[1..]: s.nullable(Source::text),
        server_assignor: s.nullable(Source::text),
        topic_partitions: s.nullable(|s| s.array(owned)),
    })
}

pub fn consumer_group_describe(s: &mut Source) -> ConsumerGroupDescribeRequest {
    message!(
        s,
        ConsumerGroupDescribeRequest {
            group_ids: s.array(Source::text),
            include_authorized_operations: s.any(),
        }
    )
}
