//! The requests that administer a running cluster. Any broker takes them.
//!
//! Each first catches up with the quorum, so it sees all that earlier requests did, whichever
//! broker answered those. Nothing here is trusted to still hold when its command is applied: the
//! metadata checks each again.

mod configs;
mod elect_leaders;
mod log_dirs;
mod partitions;
mod quorum;
mod reassignments;

use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, BrokerId, TopicName};
use kafka_protocol::protocol::StrBytes;
use penstock_auth::Resource;
use penstock_metadata::acl::Operation;
use penstock_metadata::{Command, Image, NodeId, PartitionId, Topic};
use penstock_protocol::Head;

use super::create_topics::commit_each;
use super::{Caller, decode, encode};
use crate::connection::{Closing, Reply};
use crate::context::Context;
use crate::failure::Failure;

pub(super) fn serves(api: ApiKey) -> bool {
    use ApiKey::*;
    matches!(
        api,
        AlterConfigs
            | IncrementalAlterConfigs
            | CreatePartitions
            | ElectLeaders
            | AlterPartitionReassignments
            | ListPartitionReassignments
            | DescribeLogDirs
            | DescribeQuorum
            | AddRaftVoter
            | RemoveRaftVoter
            | UnregisterBroker
    )
}

pub(super) async fn handle(
    caller: &Caller<'_>,
    head: &Head,
    body: Bytes,
) -> Result<Reply, Closing> {
    macro_rules! answer {
        ($handler:path) => {
            encode(head, &$handler(caller, decode(head, body)?).await)
        };
    }
    Ok(match head.api {
        ApiKey::AlterConfigs => answer!(configs::replace),
        ApiKey::IncrementalAlterConfigs => answer!(configs::edit),
        ApiKey::CreatePartitions => answer!(partitions::create),
        ApiKey::ElectLeaders => {
            let request = decode(head, body)?;
            encode(
                head,
                &elect_leaders::handle(caller, head.version, request).await,
            )
        }
        ApiKey::AlterPartitionReassignments => answer!(reassignments::alter),
        ApiKey::ListPartitionReassignments => answer!(reassignments::list),
        ApiKey::DescribeLogDirs => answer!(log_dirs::describe),
        ApiKey::AddRaftVoter => answer!(quorum::add_voter),
        ApiKey::RemoveRaftVoter => answer!(quorum::remove_voter),
        ApiKey::UnregisterBroker => answer!(quorum::unregister_broker),
        ApiKey::DescribeQuorum => {
            let request = decode(head, body)?;
            encode(head, &quorum::describe(caller, head.version, request).await)
        }
        other => unreachable!("{other:?} is not an administrator's request"),
    })
}

/// Catches up with the quorum, for a caller that may do this to the cluster.
pub(super) async fn catch_up(
    caller: &Caller<'_>,
    operation: Operation,
) -> Result<Arc<Image>, Failure> {
    caller.require(operation, Resource::CLUSTER)?;
    caller.context.catch_up().await
}

/// Commits the items that haven't failed already, as one command, and gives each one's outcome.
async fn commit_valid<T>(
    context: &Context,
    items: Vec<Result<T, Failure>>,
    command: impl FnOnce(Vec<T>) -> Command,
) -> Vec<Result<(), Failure>> {
    let mut valid = Vec::new();
    let items = items.into_iter().map(|item| item.map(|it| valid.push(it)));
    let mut results = Vec::from_iter(items);
    if valid.is_empty() {
        return results;
    }
    let outcomes = commit_each(context, valid.len(), command(valid)).await;
    for (result, outcome) in results.iter_mut().filter(|it| it.is_ok()).zip(outcomes) {
        *result = outcome;
    }
    results
}

fn topic<'a>(image: &'a Image, name: &str) -> Result<&'a Topic, Failure> {
    image
        .topic(name)
        .map(|topic| &**topic)
        .ok_or(Failure::UnknownPartition)
}

fn partition_id(image: &Image, name: &TopicName, index: i32) -> Result<PartitionId, Failure> {
    let topic = topic(image, name)?.id;
    Ok(PartitionId { topic, index })
}

/// The error code and the message of a reply.
pub(super) fn verdict<T>(result: &Result<T, Failure>) -> (i16, Option<StrBytes>) {
    (result.as_ref().err()).map_or((0, None), |failure| (failure.code(), failure.message()))
}

fn nodes(ids: &[BrokerId]) -> Vec<NodeId> {
    ids.iter().map(|id| NodeId(id.0)).collect()
}
