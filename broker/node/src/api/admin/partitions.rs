//! CreatePartitions.

use std::collections::HashSet;

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};
use penstock_auth::Resource;
use penstock_metadata::acl::Operation;
use penstock_metadata::{Addition, Command, is_internal};

use super::lookup::{nodes, topic};
use crate::api::caller::Caller;
use crate::api::codec::error_fields;
use crate::api::commit::commit_valid;
use crate::api::create_topics::MAX_PARTITIONS_AT_ONCE;
use crate::api::duplicates::repeated;
use crate::env::Env;
use crate::failure::Failure;

pub(in crate::api) async fn create<E: Env>(
    caller: &Caller<'_, E>,
    mut request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let context = caller.context;
    let caught_up = context.catch_up().await;
    let max_partitions = context.config().max_partitions;
    let twice = repeated(request.topics.iter().map(|asked| asked.name.clone()));
    let mut seen = HashSet::new();
    (request.topics).retain(|asked| seen.insert(asked.name.clone()));
    let mut room = MAX_PARTITIONS_AT_ONCE;
    let plan = |asked: &CreatePartitionsTopic| {
        if twice.contains(&asked.name) {
            return Err(Failure::InvalidRequest("Duplicate topic name.".into()));
        }
        caller.require(Operation::Alter, Resource::topic(&asked.name))?;
        let image = caught_up.as_ref().map_err(Failure::clone)?;
        let topic = topic(image, &asked.name)?;
        if is_internal(&topic.name) {
            let reason = "Coordinators find their records by this topic's number of partitions, \
                          so it can't change.";
            return Err(Failure::InvalidRequest(reason.into()));
        }
        let added = (asked.count.max(0) as usize).saturating_sub(topic.partitions.len());
        room = room.checked_sub(added).ok_or(Failure::TooMuchAtOnce)?;
        let addition = Addition {
            topic: topic.id,
            count: asked.count,
            replicas: (asked.assignments.as_ref())
                .map(|lists| lists.iter().map(|list| nodes(&list.broker_ids)).collect()),
        };
        image.plan_addition(&addition, max_partitions)?;
        Ok(addition)
    };
    let planned = Vec::from_iter(request.topics.iter().map(plan));
    let command = |additions| Command::AddPartitions {
        additions,
        max_partitions,
    };
    let outcomes = match request.validate_only {
        true => planned
            .into_iter()
            .map(|planned| planned.map(drop))
            .collect(),
        false => commit_valid(context, planned, command).await,
    };
    let results = request.topics.iter().zip(outcomes).map(|(asked, outcome)| {
        let (code, message) = error_fields(&outcome);
        CreatePartitionsTopicResult::default()
            .with_name(asked.name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}
