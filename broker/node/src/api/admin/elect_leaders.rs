//! ElectLeaders. In a preferred election the current leader transfers the partition to the
//! preferred one, and the reply waits for that.

use std::time::Duration;

use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse, TopicName};
use penstock_metadata::acl::Operation;
use penstock_metadata::{Command, Image, Order, Partition, PartitionId, Refusal};

use super::lookup::partition_id;
use crate::api::caller::Caller;
use crate::api::codec::{error_fields, text};
use crate::api::commit::commit_valid;
use crate::context::Context;
use crate::env::Env;
use crate::failure::Failure;

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;
/// The request's timeout for the transfer of leadership is clamped to these limits.
const MIN_TIMEOUT_MS: i32 = 5_000;
const MAX_TIMEOUT_MS: i32 = 60_000;

pub(in crate::api) async fn handle<E: Env>(
    caller: &Caller<'_, E>,
    request: ElectLeadersRequest,
) -> ElectLeadersResponse {
    let version = caller.version;
    let context = caller.context;
    let timeout = request.timeout_ms.clamp(MIN_TIMEOUT_MS, MAX_TIMEOUT_MS);
    let deadline = context.env().now() + Duration::from_millis(timeout as u64);
    let caught_up = caller.catch_up_for(Operation::Alter).await;
    let ready = match request.election_type {
        PREFERRED => caught_up.map(|it| (it, Order::ElectPreferred)),
        UNCLEAN => caught_up.map(|it| (it, Order::ElectUnclean)),
        other => Err(Failure::InvalidRequest(format!(
            "Election type {other} is not known."
        ))),
    };
    let is_refused = matches!(ready, Err(Failure::Denied(_) | Failure::InvalidRequest(_)));
    let is_for_all = request.topic_partitions.is_none();
    let asked = request.topic_partitions.unwrap_or_else(|| match &ready {
        Ok((image, order)) => electable(image, order),
        Err(_) => Vec::new(),
    });
    let order = |topic: &TopicName, index: &i32| {
        let (image, order) = ready.as_ref().map_err(Failure::clone)?;
        Ok((partition_id(image, topic, *index)?, order.clone()))
    };
    let orders = asked
        .iter()
        .flat_map(|it| it.partitions.iter().map(|index| order(&it.topic, index)));
    let orders = Vec::from_iter(orders);
    let mut outcomes = commit_valid(context, orders.clone(), Command::OrderPartitions).await;
    for (outcome, order) in outcomes.iter_mut().zip(orders) {
        if let (Ok(()), Ok((id, Order::ElectPreferred))) = (&outcome, order) {
            *outcome = await_transfer(context, id, deadline).await;
        }
    }

    let mut outcomes = outcomes.into_iter();
    let not_needed = Err(Failure::Refused(Refusal::ElectionNotNeeded));
    let results = asked.into_iter().map(|asked| {
        let partitions = asked.partitions.into_iter().zip(&mut outcomes);
        let partitions = partitions.filter(|(_, outcome)| !is_for_all || *outcome != not_needed);
        let partitions = partitions.map(|(index, outcome)| {
            let (code, message) = error_fields(&outcome);
            PartitionResult::default()
                .with_partition_id(index)
                .with_error_code(code)
                .with_error_message(message)
        });
        ReplicaElectionResult::default()
            .with_topic(asked.topic)
            .with_partition_result(partitions.collect())
    });
    // Named partitions each carry the failure, since version 0 has no place for it here.
    ElectLeadersResponse::default()
        .with_error_code(if version > 0 && (is_for_all || is_refused) {
            error_fields(&ready).0
        } else {
            0
        })
        .with_replica_election_results(results.collect())
}

/// Every topic, with the partitions that such an election could change.
fn electable(image: &Image, order: &Order) -> Vec<TopicPartitions> {
    let is_electable = |(_, partition): &(i32, &Partition)| match order {
        Order::ElectPreferred => partition.leader != Some(partition.replicas[0]),
        _ => partition.leader.is_none(),
    };
    let topics = image.topics().map(|topic| {
        let partitions = (0..).zip(&topic.partitions).filter(is_electable);
        TopicPartitions::default()
            .with_topic(TopicName(text(&topic.name)))
            .with_partitions(partitions.map(|(index, _)| index).collect())
    });
    topics.collect()
}

async fn await_transfer<E: Env>(
    context: &Context<E>,
    id: PartitionId,
    deadline: Duration,
) -> Result<(), Failure> {
    let is_over = |image: &Image| image.partition(id).is_none_or(|it| it.successor.is_none());
    let env = context.env();
    let time_left = deadline.saturating_sub(env.now());
    let image = env.timeout(time_left, context.await_image(is_over)).await;
    let image = image.ok_or(Failure::TimedOut)?;
    match image.partition(id) {
        Some(partition) if partition.leader == Some(partition.replicas[0]) => Ok(()),
        Some(_) => Err(Refusal::NoPreferredLeader.into()),
        None => Err(Failure::UnknownPartition),
    }
}
