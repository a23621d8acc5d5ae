//! DescribeConfigs.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult,
};
use kafka_protocol::messages::{DescribeConfigsRequest, MetadataRequest};

use crate::driver::{Driver, Topic, code, text};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

const SET_ON_TOPIC: i8 = 1;
const SET_AT_START: i8 = 4;
const DEFAULT: i8 = 5;

fn request(resource_type: i8, name: &str, keys: Option<&[&str]>) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(resource_type)
        .with_resource_name(text(name))
        .with_configuration_keys(keys.map(|keys| keys.iter().copied().map(text).collect()));
    DescribeConfigsRequest::default().with_resources(vec![resource])
}

#[track_caller]
fn entry<'a>(result: &'a DescribeConfigsResult, name: &str) -> &'a DescribeConfigsResourceResult {
    let found = result.configs.iter().find(|config| &*config.name == name);
    found.unwrap_or_else(|| panic!("{name} is not described"))
}

#[test]
fn every_version_gives_a_topics_values_with_their_sources_and_types() {
    let (string, int, long, list) = (2, 3, 5, 7);
    let mut driver = Driver::start();
    let topic = driver.create(1, &[("retention.bytes", "5000000")]);
    for version in 1..=4 {
        let result = driver
            .call(version, &request(TOPIC, &topic.name, None))
            .results
            .remove(0);
        assert_eq!(
            (
                result.error_code,
                result.resource_type,
                &result.resource_name
            ),
            (0, TOPIC, &topic.name.0)
        );
        for (name, value, source, config_type) in [
            ("retention.bytes", "5000000", SET_ON_TOPIC, long),
            ("retention.ms", "604800000", DEFAULT, long),
            ("cleanup.policy", "delete", DEFAULT, list),
            ("compression.type", "producer", DEFAULT, string),
            ("max.message.bytes", "1048588", DEFAULT, int),
            ("message.timestamp.type", "CreateTime", DEFAULT, string),
        ] {
            let config = entry(&result, name);
            assert_eq!(
                (config.value.as_deref(), config.config_source),
                (Some(value), source),
                "{name}"
            );
            assert_eq!(
                config.config_type,
                if version >= 3 { config_type } else { 0 },
                "{name}"
            );
            assert!(
                !config.is_sensitive && config.synonyms.is_empty(),
                "{config:?}"
            );
        }
    }
}

#[test]
fn keys_select_entries_and_an_empty_list_selects_all() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    let mut count = |keys| {
        driver.call(4, &request(TOPIC, &topic.name, keys)).results[0]
            .configs
            .len()
    };
    assert_eq!(
        count(Some(&["retention.ms", "no.such.key", "segment.bytes"])),
        2
    );
    assert_eq!(count(Some(&[])), count(None));
}

#[test]
fn synonyms_and_documentation_come_on_request() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[("max.message.bytes", "5000")]);
    let request = request(TOPIC, &topic.name, None)
        .with_include_synonyms(true)
        .with_include_documentation(true);
    let result = driver.call(4, &request).results.remove(0);
    let config = entry(&result, "max.message.bytes");
    let synonyms: Vec<_> = config
        .synonyms
        .iter()
        .map(|synonym| (&*synonym.name, synonym.value.as_deref(), synonym.source))
        .collect();
    assert_eq!(
        synonyms,
        [
            ("max.message.bytes", Some("5000"), SET_ON_TOPIC),
            ("message.max.bytes", Some("1048588"), DEFAULT)
        ]
    );
    assert!(
        config
            .documentation
            .as_ref()
            .is_some_and(|help| !help.is_empty())
    );
}

#[test]
fn a_broker_describes_itself_and_no_other() {
    let mut driver = Driver::start();
    let node = driver.call(12, &MetadataRequest::default()).brokers[0]
        .node_id
        .0
        .to_string();
    let result = driver
        .call(4, &request(BROKER, &node, None))
        .results
        .remove(0);
    assert_eq!(entry(&result, "node.id").value.as_deref(), Some(&*node));
    let (listeners, partitions) = (
        entry(&result, "listeners"),
        entry(&result, "num.partitions"),
    );
    assert_eq!(listeners.config_source, SET_AT_START);
    assert_eq!(
        (partitions.value.as_deref(), partitions.config_source),
        (Some("1"), DEFAULT)
    );

    let errors = ["4242", "first", ""]
        .map(|name| driver.call(4, &request(BROKER, name, None)).results[0].error_code);
    assert_eq!(
        errors,
        [code::INVALID_REQUEST, code::INVALID_REQUEST, 0],
        "the empty name stands for the cluster"
    );
}

#[test]
fn each_resource_succeeds_or_fails_alone() {
    let mut driver = Driver::start();
    let (known, unknown) = (driver.create(1, &[]), Topic::unknown());
    let cases = [
        (unknown.name.as_str(), code::UNKNOWN_TOPIC_OR_PARTITION),
        (known.name.as_str(), 0),
        ("a/b", code::INVALID_TOPIC),
    ];
    let resources = cases
        .iter()
        .flat_map(|(name, _)| request(TOPIC, name, None).resources);
    let results = driver
        .call(
            4,
            &DescribeConfigsRequest::default().with_resources(resources.collect()),
        )
        .results;
    for (name, error) in cases {
        let result = results
            .iter()
            .find(|result| &*result.resource_name == name)
            .unwrap();
        assert_eq!(
            (result.error_code, result.configs.is_empty()),
            (error, error != 0)
        );
    }
}
