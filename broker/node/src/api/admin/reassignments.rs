//! AlterPartitionReassignments and ListPartitionReassignments.

use kafka_protocol::messages::alter_partition_reassignments_request::ReassignablePartition;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse, BrokerId,
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse, TopicName,
};
use penstock_metadata::acl::Operation;
use penstock_metadata::{Command, FeatureLevel, NodeId, Order, Topic};

use super::lookup::{nodes, partition_id, topic};
use crate::api::caller::Caller;
use crate::api::codec::{error_fields, text};
use crate::api::commit::commit_valid;
use crate::env::Env;
use crate::failure::Failure;

pub(in crate::api) async fn alter<E: Env>(
    caller: &Caller<'_, E>,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let context = caller.context;
    let caught_up = caller.catch_up_for(Operation::Alter).await;
    let may_resize = request.allow_replication_factor_change;
    let order = |name: &TopicName, asked: &ReassignablePartition| {
        let image = caught_up.as_ref().map_err(Failure::clone)?;
        let order = match asked.replicas.as_deref().map(nodes) {
            Some(target) => Order::Reassign {
                target,
                may_resize,
                verifies: image.level >= FeatureLevel::VERIFIED_MOVES,
            },
            None => Order::CancelReassignment,
        };
        Ok((partition_id(image, name, asked.partition_index)?, order))
    };
    let orders = (request.topics.iter()).flat_map(|topic| {
        topic
            .partitions
            .iter()
            .map(|asked| order(&topic.name, asked))
    });
    let mut outcomes = commit_valid(context, orders.collect(), Command::OrderPartitions)
        .await
        .into_iter();

    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic
            .partitions
            .iter()
            .zip(&mut outcomes)
            .map(|(asked, outcome)| {
                let (code, message) = error_fields(&outcome);
                ReassignablePartitionResponse::default()
                    .with_partition_index(asked.partition_index)
                    .with_error_code(code)
                    .with_error_message(message)
            });
        ReassignableTopicResponse::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    let denial = caught_up
        .as_ref()
        .err()
        .filter(|it| matches!(it, Failure::Denied(_)));
    AlterPartitionReassignmentsResponse::default()
        .with_error_code(denial.map_or(0, Failure::code))
        .with_allow_replication_factor_change(may_resize)
        .with_error_message(None)
        .with_responses(topics.collect())
}

pub(in crate::api) async fn list<E: Env>(
    caller: &Caller<'_, E>,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    let caught_up = caller.catch_up_for(Operation::Describe).await;
    let topics = match (&caught_up, request.topics) {
        (Err(_), _) => Vec::new(),
        (Ok(image), None) => (image.topics())
            .filter_map(|topic| ongoing(topic, 0..topic.partitions.len() as i32))
            .collect(),
        (Ok(image), Some(asked)) => (asked.into_iter())
            .filter_map(|asked| ongoing(topic(image, &asked.name).ok()?, asked.partition_indexes))
            .collect(),
    };
    let (code, message) = error_fields(&caught_up);
    ListPartitionReassignmentsResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_topics(topics)
}

/// The reassignments of these partitions, if there are any.
fn ongoing(
    topic: &Topic,
    indexes: impl IntoIterator<Item = i32>,
) -> Option<OngoingTopicReassignment> {
    let id = |node: &NodeId| BrokerId(node.0);
    let partitions = indexes.into_iter().filter_map(|index| {
        let partition = topic.partitions.get(index as usize)?;
        let reassignment = partition.reassignment.as_ref()?;
        let removing =
            (partition.replicas.iter()).filter(|node| !reassignment.target.contains(node));
        let entry = OngoingPartitionReassignment::default()
            .with_partition_index(index)
            .with_replicas(partition.replicas.iter().map(id).collect())
            .with_adding_replicas(reassignment.adding().map(id).collect())
            .with_removing_replicas(removing.map(id).collect());
        Some(entry)
    });
    let entry = OngoingTopicReassignment::default()
        .with_name(TopicName(text(&topic.name)))
        .with_partitions(partitions.collect());
    (!entry.partitions.is_empty()).then_some(entry)
}
