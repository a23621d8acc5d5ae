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

use super::{Asker, mismatched};
use crate::failure::Failure;

pub(super) async fn describe(
    asker: &Asker<'_>,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let responses = asker
        .ask_each(distinct(request.groups).map(Request::Describe))
        .await;
    let groups = responses.into_iter().map(|response| match response {
        Response::Describe(group)
            if request.include_authorized_operations && group.error_code == 0 =>
        {
            let operations = asker.caller.operations(Resource::group(&group.group_id));
            group.with_authorized_operations(operations)
        }
        Response::Describe(group) => group,
        _ => mismatched(),
    });
    DescribeGroupsResponse::default().with_groups(groups.collect())
}

pub(super) async fn describe_consumers(
    asker: &Asker<'_>,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let responses = asker
        .ask_each(distinct(request.group_ids).map(Request::DescribeConsumer))
        .await;
    let groups = responses.into_iter().map(|response| match response {
        Response::DescribeConsumer(group)
            if request.include_authorized_operations && group.error_code == 0 =>
        {
            let operations = asker.caller.operations(Resource::group(&group.group_id));
            group.with_authorized_operations(operations)
        }
        Response::DescribeConsumer(group) => group,
        _ => mismatched(),
    });
    ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
}

pub(super) async fn delete(
    asker: &Asker<'_>,
    request: DeleteGroupsRequest,
) -> DeleteGroupsResponse {
    let responses = asker
        .ask_each(distinct(request.groups_names).map(Request::Delete))
        .await;
    let results = responses.into_iter().map(|response| match response {
        Response::Delete(result) => result,
        _ => mismatched(),
    });
    DeleteGroupsResponse::default().with_results(results.collect())
}

/// The groups of every coordinator on this broker.
pub(super) async fn list(asker: &Asker<'_>, request: ListGroupsRequest) -> ListGroupsResponse {
    let mut all = ListGroupsResponse::default();
    for shard in asker.caller.context.shard_sender.mailboxes.shards() {
        for id in asker
            .caller
            .context
            .call(shard, async |owner| owner.coordinators.groups.partitions())
            .await
        {
            let Response::List(some) = asker
                .ask_at((shard, id), Request::List(request.clone()))
                .await
            else {
                mismatched()
            };
            // Groups that have just moved away are another broker's to list.
            if some.error_code != 0 && some.error_code != Failure::NotCoordinator.code() {
                return some;
            }
            all.groups.extend(some.groups);
        }
    }
    if !asker.caller.may(Operation::Describe, Resource::CLUSTER) {
        (all.groups).retain(|it| {
            asker
                .caller
                .may(Operation::Describe, Resource::group(&it.group_id))
        });
    }
    all
}

fn distinct(groups: Vec<GroupId>) -> impl Iterator<Item = GroupId> {
    groups.into_iter().collect::<IndexSet<_>>().into_iter()
}
