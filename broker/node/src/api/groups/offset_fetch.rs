//! OffsetFetch. Coordinators know the layout of version 8 on, which has a list of groups.

use std::collections::HashSet;

use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};
use penstock_coordinator::group::{Request, Response};

use super::client::{GroupClient, unexpected_response};
use crate::env::Env;

const FIRST_GROUP_ERROR_VERSION: i16 = 2;
const FIRST_BATCHED_VERSION: i16 = 8;

pub(in crate::api) async fn handle<E: Env>(
    client: &GroupClient<'_, E>,
    request: OffsetFetchRequest,
) -> OffsetFetchResponse {
    if client.caller.version < FIRST_BATCHED_VERSION {
        return one_group(client, request).await;
    }
    let fetch = kind(&request);
    let mut seen = HashSet::new();
    let distinct = request
        .groups
        .into_iter()
        .filter(|group| seen.insert(group.group_id.clone()));
    let responses = client.ask_each(distinct.map(fetch)).await;
    let groups = responses.into_iter().map(|response| match response {
        Response::FetchOffsets(group) => group,
        _ => unexpected_response(),
    });
    OffsetFetchResponse::default().with_groups(groups.collect())
}

fn kind(request: &OffsetFetchRequest) -> fn(OffsetFetchRequestGroup) -> Request {
    if request.require_stable {
        Request::FetchStable
    } else {
        Request::FetchOffsets
    }
}

async fn one_group<E: Env>(
    client: &GroupClient<'_, E>,
    request: OffsetFetchRequest,
) -> OffsetFetchResponse {
    let fetch = kind(&request);
    let widen = |topic: &OffsetFetchRequestTopic| {
        OffsetFetchRequestTopics::default()
            .with_name(topic.name.clone())
            .with_partition_indexes(topic.partition_indexes.clone())
    };
    let topics = request
        .topics
        .as_ref()
        .map(|topics| topics.iter().map(widen).collect());
    let asked = OffsetFetchRequestGroup::default()
        .with_group_id(request.group_id)
        .with_topics(topics);
    let Response::FetchOffsets(group) = client.ask(fetch(asked)).await else {
        unexpected_response()
    };

    let response = OffsetFetchResponse::default();
    if group.error_code != 0 && client.caller.version < FIRST_GROUP_ERROR_VERSION {
        let failed = |index| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(index)
                .with_committed_offset(-1)
                .with_error_code(group.error_code)
        };
        let topics = request.topics.into_iter().flatten().map(|topic| {
            let partitions = topic.partition_indexes.into_iter().map(failed);
            OffsetFetchResponseTopic::default()
                .with_name(topic.name)
                .with_partitions(partitions.collect())
        });
        return response.with_topics(topics.collect());
    }
    let topics = group.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(narrow);
        OffsetFetchResponseTopic::default()
            .with_name(topic.name)
            .with_partitions(partitions.collect())
    });
    response
        .with_error_code(group.error_code)
        .with_topics(topics.collect())
}

fn narrow(partition: OffsetFetchResponsePartitions) -> OffsetFetchResponsePartition {
    OffsetFetchResponsePartition::default()
        .with_partition_index(partition.partition_index)
        .with_committed_offset(partition.committed_offset)
        .with_committed_leader_epoch(partition.committed_leader_epoch)
        .with_metadata(partition.metadata)
        .with_error_code(partition.error_code)
}
