//! CreateTopics.

use std::collections::BTreeMap;

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use penstock_auth::Resource;
use penstock_config::Config;
use penstock_metadata::acl::{Kind, Operation};
use penstock_metadata::{Command, Layout, NewTopic, NodeId, Topic};
use uuid::Uuid;

use super::caller::Caller;
use super::codec::text;
use super::commit::commit_each;
use super::describe_configs::topic_settings;
use super::duplicates::repeated;
use crate::context::Context;
use crate::env::Env;
use crate::failure::Failure;
use crate::view::live_config;

/// Kafka's limit on the partitions that one request creates.
pub(super) const MAX_PARTITIONS_AT_ONCE: usize = 10_000;
const DEFAULT: i32 = -1;

pub(super) async fn handle<E: Env>(
    caller: &Caller<'_, E>,
    request: CreateTopicsRequest,
) -> CreateTopicsResponse {
    let context = caller.context;
    let view = context.view();
    let config = &live_config(context.config(), &view.image);
    let size = |topic: &CreatableTopic| match topic.num_partitions {
        DEFAULT if topic.assignments.is_empty() => config.num_partitions as usize,
        count => topic.assignments.len().max(count.max(1) as usize),
    };
    let excessive = request.topics.iter().map(size).sum::<usize>() > MAX_PARTITIONS_AT_ONCE;
    let twice = repeated(request.topics.iter().map(|topic| &topic.name));

    let mut results = indexmap::IndexMap::new();
    let mut accepted = Vec::new();
    for asked in &request.topics {
        let planned = if let Err(denial) = caller.require_for_topic(Operation::Create, &asked.name)
        {
            Err(denial)
        } else if excessive {
            Err(Failure::TooMuchAtOnce)
        } else if twice.contains(&asked.name) {
            Err(Failure::InvalidRequest("Duplicate topic name.".into()))
        } else {
            (view.image.check_new_name(&asked.name))
                .map_err(Failure::from)
                .and_then(|()| new_topic(config, context.env().random_uuid(), asked))
                .and_then(|new| Ok((view.image.plan_topic(&new, config.max_partitions)?, new)))
        };
        let result = planned.map(|(topic, new)| {
            accepted.push((&asked.name, new));
            match caller.may(Operation::DescribeConfigs, Resource::topic(&topic.name)) {
                true => success(config, &topic),
                false => (CreatableTopicResult::default().with_topic_id(topic.id))
                    .with_error_message(None)
                    .with_topic_config_error_code(Failure::Denied(Kind::Topic).code()),
            }
        });
        results.insert(&asked.name, result);
    }

    if !request.validate_only {
        let (names, topics): (Vec<_>, _) = accepted.into_iter().unzip();
        for (name, outcome) in names.into_iter().zip(create(context, topics).await) {
            if let Err(failure) = outcome {
                results.insert(name, Err(failure));
            }
        }
    }
    let results = results.into_iter().map(|(name, result)| {
        let result = result.unwrap_or_else(|failure| {
            let failed = CreatableTopicResult::default().with_error_code(failure.code());
            failed.with_error_message(failure.message())
        });
        result.with_name(name.clone())
    });
    CreateTopicsResponse::default().with_topics(results.collect())
}

/// Commits new topics, and gives the outcome for each.
pub(super) async fn create<E: Env>(
    context: &Context<E>,
    topics: Vec<NewTopic>,
) -> Vec<Result<(), Failure>> {
    let count = topics.len();
    let max_partitions = context.config().max_partitions;
    commit_each(
        context,
        count,
        Command::CreateTopics {
            topics,
            max_partitions,
        },
    )
    .await
}

fn new_topic(config: &Config, id: Uuid, asked: &CreatableTopic) -> Result<NewTopic, Failure> {
    let mut configs = BTreeMap::new();
    for setting in &asked.configs {
        let null = || {
            Failure::InvalidConfig(format!(
                "Null value not supported for topic configs: {}",
                setting.name
            ))
        };
        configs.insert(
            setting.name.to_string(),
            setting.value.as_ref().ok_or_else(null)?.to_string(),
        );
    }
    config
        .topic(&configs)
        .map_err(|error| Failure::InvalidConfig(error.to_string()))?;
    Ok(NewTopic {
        id,
        name: asked.name.to_string(),
        layout: layout(config, asked)?,
        configs,
    })
}

fn layout(config: &Config, asked: &CreatableTopic) -> Result<Layout, Failure> {
    let partitions = Some(asked.num_partitions).filter(|count| *count != DEFAULT);
    let replicas = Some(asked.replication_factor).filter(|count| i32::from(*count) != DEFAULT);
    if asked.assignments.is_empty() {
        return Ok(Layout::Spread {
            partitions: partitions.unwrap_or(config.num_partitions),
            replication_factor: replicas.or(config.default_replication_factor),
        });
    }
    if partitions.is_some() || replicas.is_some() {
        let rule =
            "With a manual assignment, the partition count and replication factor must be -1.";
        return Err(Failure::InvalidRequest(rule.into()));
    }
    let assignments = asked.assignments.iter().map(|assignment| {
        (
            assignment.partition_index,
            assignment
                .broker_ids
                .iter()
                .map(|id| NodeId(id.0))
                .collect(),
        )
    });
    Ok(Layout::Assigned(assignments.collect()))
}

fn success(config: &Config, topic: &Topic) -> CreatableTopicResult {
    let configs = topic_settings(config, topic).into_iter().map(|setting| {
        CreatableTopicConfigs::default()
            .with_name(text(setting.name))
            .with_value(setting.value.map(Into::into))
            .with_read_only(setting.read_only)
            .with_config_source(setting.source)
            .with_is_sensitive(setting.sensitive)
    });
    CreatableTopicResult::default()
        .with_topic_id(topic.id)
        .with_error_message(None)
        .with_num_partitions(topic.partitions.len() as i32)
        .with_replication_factor(topic.partitions[0].replicas.len() as i16)
        .with_configs(Some(configs.collect()))
}
