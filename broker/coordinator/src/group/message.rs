//! The group coordinator's requests and responses, and the response to a request that fails whole.

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartitions, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{consumer_group_describe_response, describe_groups_response, *};
use kafka_protocol::protocol::StrBytes;
use penstock_engine::format::Marker;

use super::name::MAX_NAME_BYTES;
use crate::state_machine::output::Token;
use crate::state_machine::record::Producer;

/// Who sent a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Client {
    pub id: String,
    /// As Kafka shows it: `/127.0.0.1`.
    pub host: String,
}

/// A request, with its sender and version.
#[derive(Clone, Debug)]
pub struct ClientRequest {
    pub client: Client,
    pub version: i16,
    pub request: Request,
}

/// Which request a response answers, and the API version that the response must fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ReplyTo {
    pub token: Token,
    pub version: i16,
}

#[derive(Clone, Debug)]
pub enum Request {
    Join(JoinGroupRequest),
    Sync(SyncGroupRequest),
    Heartbeat(HeartbeatRequest),
    Leave(LeaveGroupRequest),
    ConsumerHeartbeat(ConsumerGroupHeartbeatRequest),
    Commit(OffsetCommitRequest),
    /// The producer's transaction must be open on the partition.
    CommitInTransaction(OffsetCommitRequest, Producer),
    /// Ends the producer's transaction. The log must not have a later producer epoch or coordinator
    /// epoch.
    Mark(Producer, Marker),
    DeleteOffsets(OffsetDeleteRequest),
    FetchOffsets(OffsetFetchRequestGroup),
    /// Like `FetchOffsets`, but gives no offset that an open transaction may replace.
    FetchStable(OffsetFetchRequestGroup),
    Describe(GroupId),
    DescribeConsumer(GroupId),
    Delete(GroupId),
    List(ListGroupsRequest),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Response {
    Join(JoinGroupResponse),
    Sync(SyncGroupResponse),
    Heartbeat(HeartbeatResponse),
    Leave(LeaveGroupResponse),
    ConsumerHeartbeat(ConsumerGroupHeartbeatResponse),
    Commit(OffsetCommitResponse),
    /// An error code.
    Marked(i16),
    DeleteOffsets(OffsetDeleteResponse),
    FetchOffsets(OffsetFetchResponseGroup),
    Describe(describe_groups_response::DescribedGroup),
    DescribeConsumer(consumer_group_describe_response::DescribedGroup),
    Delete(DeletableGroupResult),
    List(ListGroupsResponse),
}

impl Request {
    /// The group that it is about. A listing and a marker are about all of them.
    pub fn group_id(&self) -> Option<&str> {
        let id = match self {
            Request::Join(request) => &request.group_id,
            Request::Sync(request) => &request.group_id,
            Request::Heartbeat(request) => &request.group_id,
            Request::Leave(request) => &request.group_id,
            Request::ConsumerHeartbeat(request) => &request.group_id,
            Request::Commit(request) | Request::CommitInTransaction(request, _) => {
                &request.group_id
            }
            Request::DeleteOffsets(request) => &request.group_id,
            Request::FetchOffsets(request) | Request::FetchStable(request) => &request.group_id,
            Request::Describe(id) | Request::DescribeConsumer(id) | Request::Delete(id) => id,
            Request::List(_) | Request::Mark(..) => return None,
        };
        Some(id.as_str())
    }

    /// The answer to a request whose only result is an error code.
    pub(super) fn success(&self, version: i16) -> Response {
        self.failure(version, 0)
    }

    /// The answer when the whole request fails. It shares no buffer with the request.
    pub fn failure(&self, version: i16, error_code: i16) -> Response {
        let id = || GroupId(text(self.group_id().unwrap_or_default()));
        match self {
            Request::Join(request) => join_failure(version, &request.member_id, error_code),
            Request::Sync(_) => sync_failure(error_code),
            Request::Heartbeat(_) => {
                Response::Heartbeat(HeartbeatResponse::default().with_error_code(error_code))
            }
            Request::Leave(_) => {
                Response::Leave(LeaveGroupResponse::default().with_error_code(error_code))
            }
            Request::ConsumerHeartbeat(_) => Response::ConsumerHeartbeat(
                ConsumerGroupHeartbeatResponse::default().with_error_code(error_code),
            ),
            Request::Commit(request) | Request::CommitInTransaction(request, _) => {
                commit_response(request, |_, _| error_code)
            }
            Request::Mark(..) => Response::Marked(error_code),
            Request::DeleteOffsets(_) => {
                Response::DeleteOffsets(OffsetDeleteResponse::default().with_error_code(error_code))
            }
            Request::FetchOffsets(request) | Request::FetchStable(request) => {
                fetch_failure(request, version, error_code)
            }
            Request::Describe(_) => Response::Describe(
                describe_groups_response::DescribedGroup::default()
                    .with_group_id(id())
                    .with_error_code(error_code),
            ),
            Request::DescribeConsumer(_) => Response::DescribeConsumer(
                consumer_group_describe_response::DescribedGroup::default()
                    .with_group_id(id())
                    .with_error_code(error_code),
            ),
            Request::Delete(_) => Response::Delete(
                DeletableGroupResult::default()
                    .with_group_id(id())
                    .with_error_code(error_code),
            ),
            Request::List(_) => {
                Response::List(ListGroupsResponse::default().with_error_code(error_code))
            }
        }
    }
}

pub(super) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// Truncates a text that is only for display, and that a client may have made any length.
pub(super) fn shorten(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_NAME_BYTES)]
}

pub(super) fn join_failure(version: i16, member_id: &str, error_code: i16) -> Response {
    Response::Join(
        JoinGroupResponse::default()
            .with_error_code(error_code)
            .with_generation_id(-1)
            // The name can be null only from version 7.
            .with_protocol_name((version < 7).then(StrBytes::default))
            .with_member_id(text(member_id)),
    )
}

pub(super) fn sync_failure(error_code: i16) -> Response {
    Response::Sync(SyncGroupResponse::default().with_error_code(error_code))
}

/// Answers each partition of a commit, in order, with the code that `outcome` gives it.
pub(super) fn commit_response(
    request: &OffsetCommitRequest,
    mut outcome: impl FnMut(&str, &OffsetCommitRequestPartition) -> i16,
) -> Response {
    let topic = |topic: &OffsetCommitRequestTopic| {
        let partitions = topic.partitions.iter().map(|partition| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(outcome(&topic.name, partition))
        });
        OffsetCommitResponseTopic::default()
            .with_name(TopicName(text(&topic.name)))
            .with_partitions(partitions.collect())
    };
    let topics = request.topics.iter().map(topic).collect();
    Response::Commit(OffsetCommitResponse::default().with_topics(topics))
}

pub(super) fn no_offset(index: i32) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(-1)
}

/// Version 1 has no error for the group, so there each partition carries it.
fn fetch_failure(request: &OffsetFetchRequestGroup, version: i16, error_code: i16) -> Response {
    let named = request.topics.as_deref().filter(|_| version < 2);
    Response::FetchOffsets(
        failed_topics(named.unwrap_or_default(), error_code)
            .with_group_id(GroupId(text(&request.group_id)))
            .with_error_code(error_code),
    )
}

/// Gives each of these topics' partitions an error in place of its offset.
pub fn failed_topics(
    topics: &[OffsetFetchRequestTopics],
    error_code: i16,
) -> OffsetFetchResponseGroup {
    let topic = |topic: &OffsetFetchRequestTopics| {
        let failed = |&index: &i32| no_offset(index).with_error_code(error_code);
        OffsetFetchResponseTopics::default()
            .with_name(TopicName(text(&topic.name)))
            .with_partitions(topic.partition_indexes.iter().map(failed).collect())
    };
    OffsetFetchResponseGroup::default().with_topics(topics.iter().map(topic).collect())
}
