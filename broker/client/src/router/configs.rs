//! Reads and changes the settings of topics and brokers.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResult;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use serde::Serialize;

use super::error::{Result, check};
use super::metadata::text;
use super::routing::{Route, Router};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const SET: i8 = 0;
const DELETE: i8 = 1;

/// What has settings.
#[derive(Clone, Copy, Debug)]
pub enum Resource<'a> {
    /// The topic with this name.
    Topic(&'a str),
    /// The broker with this id.
    Broker(i32),
}

/// A key and its new value. With none, the key goes back to its default.
pub type Edit<'a> = (&'a str, Option<&'a str>);

/// The settings of a topic or a broker, by key.
#[derive(Debug, Default, Serialize)]
pub struct Settings(pub BTreeMap<String, Setting>);

/// One setting in force.
#[derive(Debug, Serialize)]
pub struct Setting {
    /// None if it is unset or secret.
    pub value: Option<String>,
    /// Who set it: `topic`, `broker` or, if nobody, `default`.
    pub source: &'static str,
}

impl Settings {
    fn read(result: DescribeConfigsResult) -> Result<Settings> {
        check(result.error_code, result.error_message.as_ref())?;
        let settings = result.configs.into_iter().map(|found| {
            let source = match found.config_source {
                1 => "topic",
                2..=4 => "broker",
                _ => "default",
            };
            let value = found.value.map(|value| value.to_string());
            (found.name.to_string(), Setting { value, source })
        });
        Ok(Settings(settings.collect()))
    }

    /// The value of `key`.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.value.as_deref()
    }

    /// The value of `key`, if it is a whole number.
    pub fn number(&self, key: &str) -> Option<i64> {
        self.text(key)?.parse().ok()
    }
}

fn describable(kind: i8, name: &str, keys: &[&str]) -> DescribeConfigsResource {
    let keys = (!keys.is_empty()).then(|| keys.iter().map(|key| text(key)).collect());
    DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configuration_keys(keys)
}

impl Router {
    /// The settings in force for each topic: those named by `keys`, or else all. It retries.
    pub fn topic_settings<'a>(
        &mut self,
        names: impl IntoIterator<Item = &'a String>,
        keys: &[&str],
    ) -> Result<BTreeMap<String, Settings>> {
        let names = Vec::from_iter(names);
        let mut all = BTreeMap::from_iter(
            names
                .iter()
                .map(|&name| (name.clone(), Settings::default())),
        );
        for names in names.chunks(500) {
            let resources = names.iter().map(|name| describable(TOPIC, name, keys));
            let request = DescribeConfigsRequest::default().with_resources(resources.collect());
            self.retry(|router| {
                for result in router.send(Route::Any, &request)?.results {
                    let name = result.resource_name.to_string();
                    let settings = Settings::read(result).map_err(|cause| {
                        cause.context(format!("cannot read the settings of topic {name}"))
                    })?;
                    all.insert(name, settings);
                }
                Ok(())
            })?;
        }
        Ok(all)
    }

    /// Asks a broker for its own settings.
    pub fn broker_settings(&mut self, broker: i32, keys: &[&str]) -> Result<Settings> {
        let resource = describable(BROKER, &broker.to_string(), keys);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let result = self.send(Route::Broker(broker), &request)?.results.pop();
        Settings::read(result.unwrap_or_default())
    }

    /// Changes some settings and leaves the rest. It retries, since doing it twice does no harm.
    pub fn edit_settings(&mut self, resource: Resource, edits: &[Edit], dry_run: bool) -> Result {
        let (kind, name, route) = match resource {
            Resource::Topic(name) => (TOPIC, name.to_owned(), Route::Any),
            Resource::Broker(id) => (BROKER, id.to_string(), Route::Broker(id)),
        };
        let configs = edits.iter().map(|&(key, value)| {
            AlterableConfig::default()
                .with_name(text(key))
                .with_config_operation(if value.is_some() { SET } else { DELETE })
                .with_value(value.map(text))
        });
        let edited = AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(&name))
            .with_configs(configs.collect());
        let request = IncrementalAlterConfigsRequest::default()
            .with_resources(vec![edited])
            .with_validate_only(dry_run);
        self.retry(|router| {
            let response = router.send(route, &request)?;
            let mut results = response.responses.iter();
            results.try_for_each(|result| check(result.error_code, result.error_message.as_ref()))
        })
    }
}
