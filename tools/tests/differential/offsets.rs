//! Committing offsets and administering groups, which both group protocols share.

use kafka_protocol::messages::offset_commit_request::*;
use kafka_protocol::messages::offset_delete_request::*;
use kafka_protocol::messages::offset_fetch_request::*;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest, ListGroupsRequest,
};
use kafka_protocol::protocol::StrBytes;

use crate::draw::Draw;
use crate::driver::text;
use crate::pair::Pair;

/// Who a request says that it is from.
#[derive(Clone, Default)]
pub struct Member {
    pub id: StrBytes,
    pub instance: Option<StrBytes>,
    /// Its generation, or its epoch.
    pub epoch: i32,
}

impl Member {
    pub fn nobody() -> Member {
        Member {
            epoch: -1,
            ..Member::default()
        }
    }

    /// This member as its broker knows it, or one that is wrong in one way.
    pub fn or_other(&self, d: &Draw<'_>) -> Member {
        let mut member = self.clone();
        member.id = d.member(&self.id);
        match d.below(20) {
            0 => member.id = text("stranger"),
            1 => member.id = text(""),
            2 => member.instance = Some(text("elsewhere")),
            3 => member.epoch += 1,
            4 => member.epoch -= 1,
            5 => member = Member::nobody(),
            _ => {}
        }
        member
    }
}

pub fn step(pair: &mut Pair<'_>, member: &Member) {
    match pair.below(13) {
        0..4 => _ = pair.ask(|d| commit(d, member.or_other(d))),
        4..7 => _ = pair.ask(|d| fetch(d, member.or_other(d))),
        7 => _ = pair.ask(delete),
        8 => _ = pair.ask(list_groups),
        9..11 => _ = pair.ask(describe_groups),
        11 => _ = pair.ask(describe_consumer_groups),
        _ => _ = pair.ask(delete_groups),
    }
}

pub fn metadata(d: &Draw<'_>) -> Option<StrBytes> {
    d.mostly(Some(d.word(&["", "note"])), &[None])
}

fn commit(d: &Draw<'_>, member: Member) -> OffsetCommitRequest {
    let mut request = new!(OffsetCommitRequest {
        group_id: d.group(),
        generation_id_or_member_epoch: member.epoch,
        member_id: member.id,
        group_instance_id: d.since(7, member.instance),
        retention_time_ms: d.since_or(5, -1, d.pick(&[-1, 86_400_000])),
        topics: d.topics(|name| new!(OffsetCommitRequestTopic {
            name: name,
            partitions: d.partitions(|index| new!(OffsetCommitRequestPartition {
                partition_index: index,
                committed_offset: d.mostly(d.below(100) as i64, &[-1, -5]),
                committed_leader_epoch: d.since_or(6, d.pick(&[-1, 0, 5, -2]), -1),
                committed_metadata: metadata(d),
            })),
        })),
    });
    // The nameless group takes commits, and every sequence would see them.
    if request.group_id.is_empty() {
        request.group_id = d.name("group").into();
    }
    // Never the only partition, since Kafka would leave an empty group behind.
    if let Some([_, second]) = request.topics.first_mut().map(|it| &mut it.partitions[..])
        && d.one_in(3)
    {
        second.committed_metadata = Some(text(&"x".repeat(d.pick(&[4096, 4097]))));
    }
    request
}

pub fn fetch(d: &Draw<'_>, member: Member) -> OffsetFetchRequest {
    let request = OffsetFetchRequest::default().with_require_stable(d.since(7, d.flip()));
    if d.version < 8 {
        let topics = d.topics(|name| {
            new!(OffsetFetchRequestTopic {
                name: name,
                partition_indexes: d.indexes(),
            })
        });
        let topics = Some(topics).filter(|_| d.version < 2 || d.flip());
        return request.with_group_id(d.group()).with_topics(topics);
    }
    let group = |group| {
        let member = d.since(9, d.maybe(member.clone()));
        new!(OffsetFetchRequestGroup {
            group_id: group,
            member_epoch: member.as_ref().map_or(-1, |member| member.epoch),
            member_id: member.map(|member| member.id),
            topics: d.maybe(d.topics(|name| new!(OffsetFetchRequestTopics {
                name: name,
                partition_indexes: d.indexes(),
            }))),
        })
    };
    request.with_groups(d.each(|| d.group(), group))
}

fn delete(d: &Draw<'_>) -> OffsetDeleteRequest {
    let partition = |index| OffsetDeleteRequestPartition::default().with_partition_index(index);
    new!(OffsetDeleteRequest {
        group_id: d.group(),
        topics: d.topics(|name| new!(OffsetDeleteRequestTopic {
            name: name,
            partitions: d.partitions(partition),
        })),
    })
}

fn list_groups(d: &Draw<'_>) -> ListGroupsRequest {
    let words = |words| d.maybe(d.some(|| d.word(words))).unwrap_or_default();
    new!(ListGroupsRequest {
        states_filter: d.since(
            4,
            words(&["Stable", "empty", " Empty", "Reconciling", "Odd"])
        ),
        types_filter: d.since(5, words(&["classic", "Consumer", "share", "odd"])),
    })
}

fn describe_groups(d: &Draw<'_>) -> DescribeGroupsRequest {
    new!(DescribeGroupsRequest {
        groups: d.each(|| d.group(), |group| group),
        include_authorized_operations: d.since(3, d.flip()),
    })
}

fn describe_consumer_groups(d: &Draw<'_>) -> ConsumerGroupDescribeRequest {
    new!(ConsumerGroupDescribeRequest {
        group_ids: d.each(|| d.group(), |group| group),
        include_authorized_operations: d.flip(),
    })
}

fn delete_groups(d: &Draw<'_>) -> DeleteGroupsRequest {
    DeleteGroupsRequest::default().with_groups_names(d.each(|| d.group(), |group| group))
}
