//! DescribeConfigs, for topics, this broker and the cluster's defaults.

use std::collections::HashSet;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use kafka_protocol::protocol::StrBytes;
use penstock_auth::Resource;
use penstock_config::{Config, Described};
use penstock_metadata::acl::Operation;
use penstock_metadata::{Topic, check_topic_name};

use super::caller::Caller;
use crate::context::Context;
use crate::env::Env;
use crate::failure::Failure;
use crate::view::live_config;

pub(super) const TOPIC: i8 = 2;
pub(super) const BROKER: i8 = 4;

pub(super) async fn handle<E: Env>(
    caller: &Caller<'_, E>,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    let context = caller.context;
    // Each resource is answered once, or a small request could ask for a vast reply.
    let mut seen = HashSet::new();
    let config = live_config(context.config(), &context.view().image);
    let resources = request
        .resources
        .iter()
        .filter(|asked| seen.insert((asked.resource_type, &asked.resource_name)));
    let results = resources.map(|resource| {
        let result = DescribeConfigsResult::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone());
        let keys = resource.configuration_keys.as_deref().unwrap_or_default();
        let is_asked = |setting: &Described| {
            keys.is_empty() || keys.iter().any(|key| key.as_str() == setting.name)
        };
        let owner = owner(resource.resource_type, &resource.resource_name);
        let allowed = caller.require(Operation::DescribeConfigs, owner);
        match allowed.and_then(|()| settings(context, &config, resource)) {
            Ok(settings) => {
                let configs = settings
                    .into_iter()
                    .filter(is_asked)
                    .map(|setting| entry(setting, &request));
                result.with_configs(configs.collect())
            }
            Err(failure) => result
                .with_error_code(failure.code())
                .with_error_message(failure.message()),
        }
    });
    DescribeConfigsResponse::default().with_results(results.collect())
}

/// What ACLs call the resource that has these settings.
pub(super) fn owner(kind: i8, name: &str) -> Resource<'_> {
    match kind {
        TOPIC => Resource::topic(name),
        _ => Resource::CLUSTER,
    }
}

fn settings<E: Env>(
    context: &Context<E>,
    config: &Config,
    resource: &DescribeConfigsResource,
) -> Result<Vec<Described>, Failure> {
    let name = resource.resource_name.as_str();
    let id = context.node.id;
    match resource.resource_type {
        TOPIC => {
            check_topic_name(name)?;
            Ok(topic_settings(config, &context.view().route(name)?.topic))
        }
        BROKER if name.is_empty() => Ok(config.describe_cluster()),
        BROKER if name == id.to_string() => Ok(config.describe_broker()),
        BROKER => Err(Failure::InvalidRequest(format!(
            "This is broker {id}, not {name}."
        ))),
        other => Err(Failure::InvalidRequest(format!(
            "Resource type {other} is not supported."
        ))),
    }
}

/// A topic's settings. Its default minimum ISR depends on the cluster and on its replicas.
pub(super) fn topic_settings(config: &Config, topic: &Topic) -> Vec<Described> {
    const MIN_ISR: &str = "min.insync.replicas";
    let mut settings = config.describe_topic(&topic.configs);
    let is_default_min_isr =
        |setting: &&mut Described| setting.name == MIN_ISR && !topic.configs.contains_key(MIN_ISR);
    if let Some(setting) = settings.iter_mut().find(is_default_min_isr) {
        setting.value = Some(topic.partitions[0].min_isr.to_string());
    }
    settings
}

fn entry(setting: Described, request: &DescribeConfigsRequest) -> DescribeConfigsResourceResult {
    let synonyms = setting
        .synonyms
        .into_iter()
        .filter(|_| request.include_synonyms);
    let synonyms = synonyms.map(|(name, value, source)| {
        let synonym = DescribeConfigsSynonym::default().with_name(StrBytes::from_static_str(name));
        synonym
            .with_value(value.map(Into::into))
            .with_source(source)
    });
    DescribeConfigsResourceResult::default()
        .with_name(StrBytes::from_static_str(setting.name))
        .with_value(setting.value.map(Into::into))
        .with_read_only(setting.read_only)
        .with_config_source(setting.source)
        .with_is_sensitive(setting.sensitive)
        .with_synonyms(synonyms.collect())
        .with_config_type(setting.kind)
        .with_documentation(
            request
                .include_documentation
                .then(|| StrBytes::from_static_str(setting.help)),
        )
}
