//! AlterConfigs and IncrementalAlterConfigs, for topics, single brokers and the cluster's defaults.

use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse, alter_configs_response, incremental_alter_configs_response,
};
use kafka_protocol::protocol::StrBytes;
use penstock_config::{Config, Edit, EditError, Scope};
use penstock_metadata::acl::Operation;
use penstock_metadata::{
    Alteration, Command, Configs, Image, NodeId, Refusal, Resource, check_topic_name,
};

use super::lookup::topic;
use crate::api::caller::Caller;
use crate::api::codec::error_fields;
use crate::api::commit::commit_valid;
use crate::api::describe_configs::{BROKER, TOPIC, owner};
use crate::api::duplicates::repeated;
use crate::env::Env;
use crate::failure::Failure;
use crate::view::live_config;

/// How often a change is tried while concurrent changes to the same resource overtake it.
const ATTEMPTS: usize = 32;
/// The longest value that every version of DescribeConfigs can carry.
const MAX_VALUE_BYTES: usize = i16::MAX as usize;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// What a request wants of one resource.
struct ResourceEdits<'a> {
    kind: i8,
    name: &'a str,
    /// Whether the keys that aren't named are deleted.
    replaces: bool,
    edits: Vec<KeyEdit<'a>>,
}

/// What a request wants of one setting.
struct KeyEdit<'a> {
    key: &'a str,
    operation: i8,
    value: Option<&'a StrBytes>,
}

pub(in crate::api) async fn replace<E: Env>(
    caller: &Caller<'_, E>,
    request: AlterConfigsRequest,
) -> AlterConfigsResponse {
    let asked = request.resources.iter().map(|resource| ResourceEdits {
        kind: resource.resource_type,
        name: &resource.resource_name,
        replaces: true,
        edits: Vec::from_iter((resource.configs.iter()).map(|it| KeyEdit {
            key: it.name.as_str(),
            operation: SET,
            value: it.value.as_ref(),
        })),
    });
    let results = alter(caller, asked.collect(), request.validate_only).await;
    let responses = request
        .resources
        .into_iter()
        .zip(results)
        .map(|(asked, result)| {
            let (code, message) = error_fields(&result);
            alter_configs_response::AlterConfigsResourceResponse::default()
                .with_resource_type(asked.resource_type)
                .with_resource_name(asked.resource_name)
                .with_error_code(code)
                .with_error_message(message)
        });
    AlterConfigsResponse::default().with_responses(responses.collect())
}

pub(in crate::api) async fn edit<E: Env>(
    caller: &Caller<'_, E>,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let asked = request.resources.iter().map(|resource| ResourceEdits {
        kind: resource.resource_type,
        name: &resource.resource_name,
        replaces: false,
        edits: Vec::from_iter((resource.configs.iter()).map(|it| KeyEdit {
            key: it.name.as_str(),
            operation: it.config_operation,
            value: it.value.as_ref(),
        })),
    });
    let results = alter(caller, asked.collect(), request.validate_only).await;
    let responses = request
        .resources
        .into_iter()
        .zip(results)
        .map(|(asked, result)| {
            let (code, message) = error_fields(&result);
            incremental_alter_configs_response::AlterConfigsResourceResponse::default()
                .with_resource_type(asked.resource_type)
                .with_resource_name(asked.resource_name)
                .with_error_code(code)
                .with_error_message(message)
        });
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}

async fn alter<E: Env>(
    caller: &Caller<'_, E>,
    asked: Vec<ResourceEdits<'_>>,
    validate_only: bool,
) -> Vec<Result<(), Failure>> {
    let context = caller.context;
    let twice = repeated(asked.iter().map(|one| (one.kind, one.name)));
    let overtaken = Err(Failure::Refused(Refusal::Overtaken));
    let allowed = |one: &ResourceEdits<'_>| {
        caller.require(Operation::AlterConfigs, owner(one.kind, one.name))
    };
    let mut results = Vec::from_iter(asked.iter().map(|one| allowed(one).and(overtaken.clone())));
    if let Err(failure) = context.catch_up().await {
        return vec![Err(failure); asked.len()];
    }
    for _ in 0..ATTEMPTS {
        let image = context.view().image.clone();
        let config = live_config(context.config(), &image);
        let mut due = Vec::from_iter(asked.iter().zip(&mut results));
        due.retain(|(_, result)| **result == overtaken);
        let planned = due
            .iter()
            .map(|(one, _)| match twice.contains(&(one.kind, one.name)) {
                true => Err(invalid("The resource is given more than once.".into())),
                false => plan(&config, &image, one),
            });
        let outcomes = match validate_only {
            true => planned.map(|planned| planned.map(drop)).collect(),
            false => commit_valid(context, planned.collect(), Command::AlterConfigs).await,
        };
        for ((_, result), outcome) in due.into_iter().zip(outcomes) {
            *result = outcome;
        }
        if !results.contains(&overtaken) {
            break;
        }
    }
    results
}

fn plan(config: &Config, image: &Image, asked: &ResourceEdits<'_>) -> Result<Alteration, Failure> {
    if let Some(key) = repeated(asked.edits.iter().map(|edit| edit.key))
        .iter()
        .next()
    {
        return Err(invalid(format!("{key} is given more than once.")));
    }
    let edits = asked.edits.iter().map(|edit| {
        let KeyEdit {
            key,
            operation,
            value,
        } = *edit;
        let null = || invalid(format!("Null value not supported for {key}."));
        let value = || value.map(StrBytes::as_str).ok_or_else(null);
        let edit = match operation {
            SET => Edit::Set(value()?),
            DELETE => Edit::Delete,
            APPEND => Edit::Append(value()?),
            SUBTRACT => Edit::Subtract(value()?),
            other => return Err(invalid(format!("Operation {other} is not known."))),
        };
        Ok((key, edit))
    });
    let edits = edits.collect::<Result<Vec<_>, _>>()?;
    // A broker id must be in its canonical form, so that no broker can be named twice.
    let id = asked.name.parse::<i32>().ok();
    let (resource, scope) = match (asked.kind, id.filter(|id| id.to_string() == asked.name)) {
        (TOPIC, _) if asked.name.is_empty() => {
            return Err(invalid(
                "Topics have their defaults from the brokers.".into(),
            ));
        }
        (TOPIC, _) => {
            check_topic_name(asked.name)?;
            let topic = topic(image, asked.name).or_else(|unknown| {
                // As in Kafka, a bad setting is reported before a missing topic.
                let checked = config.edit(Scope::Topic, Configs::new(), edits.iter().copied());
                checked.map_err(refusal).and(Err(unknown))
            })?;
            (Resource::Topic(topic.id), Scope::Topic)
        }
        (BROKER, _) if asked.name.is_empty() => (Resource::Cluster, Scope::Cluster),
        (BROKER, Some(id)) => (Resource::Broker(NodeId(id)), Scope::Broker),
        (BROKER, None) => return Err(invalid(format!("'{}' is not a broker id.", asked.name))),
        (other, _) => return Err(invalid(format!("Resource type {other} is not supported."))),
    };
    let old = image.configs(resource);
    let old = old.map_err(|unknown| invalid(unknown.to_string()))?.clone();
    let base = match asked.replaces {
        true => Configs::new(),
        false => old.clone(),
    };
    let new = config.edit(scope, base, edits).map_err(refusal)?;
    match new.iter().find(|(_, value)| value.len() > MAX_VALUE_BYTES) {
        Some((key, _)) => Err(Failure::InvalidConfig(format!(
            "The value of {key} is longer than {MAX_VALUE_BYTES} bytes."
        ))),
        None => Ok(Alteration { resource, old, new }),
    }
}

fn refusal(error: EditError) -> Failure {
    match error {
        EditError::NotLive(..) | EditError::BrokerValue(_) => invalid(error.to_string()),
        EditError::Invalid(_) => Failure::InvalidConfig(error.to_string()),
    }
}

fn invalid(reason: String) -> Failure {
    Failure::InvalidRequest(reason)
}
