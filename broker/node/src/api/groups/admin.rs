//! Listing, describing and deleting groups. A group that is named twice is answered once.

use indexmap::IndexSet;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, DeleteGroupsRequest,
    DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse, GroupId,
    ListGroupsRequest, ListGroupsResponse,
};
use penstock_auth::Resource;
use penstock_coordinator::group::{Request, Response};
use penstock_metadata::acl::Operation;

use super::client::{GroupClient, unexpected_response};
use crate::env::Env;
use crate::failure::Failure;

pub(in crate::api) async fn describe<E: Env>(
    client: &GroupClient<'_, E>,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let responses = client
        .ask_each(distinct(request.groups).map(Request::Describe))
        .await;
    let groups = responses.into_iter().map(|response| match response {
        Response::Describe(group)
            if request.include_authorized_operations && group.error_code == 0 =>
        {
            let operations = client.caller.operations(Resource::group(&group.group_id));
            group.with_authorized_operations(operations)
        }
        Response::Describe(group) => group,
        _ => unexpected_response(),
    });
    DescribeGroupsResponse::default().with_groups(groups.collect())
}

pub(in crate::api) async fn describe_consumers<E: Env>(
    client: &GroupClient<'_, E>,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let responses = client
        .ask_each(distinct(request.group_ids).map(Request::DescribeConsumer))
        .await;
    let groups = responses.into_iter().map(|response| match response {
        Response::DescribeConsumer(group)
            if request.include_authorized_operations && group.error_code == 0 =>
        {
            let operations = client.caller.operations(Resource::group(&group.group_id));
            group.with_authorized_operations(operations)
        }
        Response::DescribeConsumer(group) => group,
        _ => unexpected_response(),
    });
    ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
}

pub(in crate::api) async fn delete<E: Env>(
    client: &GroupClient<'_, E>,
    request: DeleteGroupsRequest,
) -> DeleteGroupsResponse {
    let responses = client
        .ask_each(distinct(request.groups_names).map(Request::Delete))
        .await;
    let results = responses.into_iter().map(|response| match response {
        Response::Delete(result) => result,
        _ => unexpected_response(),
    });
    DeleteGroupsResponse::default().with_results(results.collect())
}

/// The groups of every coordinator on this broker.
pub(in crate::api) async fn list<E: Env>(
    client: &GroupClient<'_, E>,
    request: ListGroupsRequest,
) -> ListGroupsResponse {
    let mut all = ListGroupsResponse::default();
    for shard in client.caller.context.shard_sender.mailboxes.shards() {
        for id in client
            .caller
            .context
            .call(shard, async |owner| owner.coordinators.groups.partitions())
            .await
        {
            let Response::List(some) = client
                .ask_at(shard, id, Request::List(request.clone()))
                .await
            else {
                unexpected_response()
            };
            // Groups that have just moved away are another broker's to list.
            if some.error_code != 0 && some.error_code != Failure::NotCoordinator.code() {
                return some;
            }
            all.groups.extend(some.groups);
        }
    }
    if !client.caller.may(Operation::Describe, Resource::CLUSTER) {
        (all.groups).retain(|it| {
            client
                .caller
                .may(Operation::Describe, Resource::group(&it.group_id))
        });
    }
    all
}

fn distinct(groups: Vec<GroupId>) -> impl Iterator<Item = GroupId> {
    groups.into_iter().collect::<IndexSet<_>>().into_iter()
}
