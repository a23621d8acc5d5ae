//! Metadata, and the topics that it creates.

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use uuid::Uuid;

use crate::broker::eventually;
use crate::driver::{Driver, Topic, code};

#[test]
fn every_version_describes_the_broker_and_a_topic() {
    let mut driver = Driver::start();
    let topic = driver.create(3, &[]);
    for version in 0..=12 {
        let response = driver.call(version, &topic.metadata(version));
        let ([broker], [found]) = (&response.brokers[..], &response.topics[..]) else {
            panic!("expected one broker and one topic: {response:?}");
        };
        assert_eq!(format!("{}:{}", broker.host, broker.port), driver.address);
        assert_eq!(
            response.controller_id.0,
            if version >= 1 { broker.node_id.0 } else { -1 }
        );
        assert_eq!(response.cluster_id.is_some(), version >= 2);
        assert_eq!(
            (found.error_code, found.name.as_ref(), found.is_internal),
            (0, Some(&topic.name), false)
        );
        assert_eq!(
            found.topic_id,
            if version >= 10 { topic.id } else { Uuid::nil() }
        );
        assert_eq!(found.topic_authorized_operations, i32::MIN);

        let mut indexes: Vec<_> = found
            .partitions
            .iter()
            .map(|partition| partition.partition_index)
            .collect();
        indexes.sort();
        assert_eq!(indexes, [0, 1, 2]);
        for partition in &found.partitions {
            assert_eq!(
                (partition.error_code, partition.leader_id),
                (0, broker.node_id)
            );
            assert_eq!(partition.leader_epoch, if version >= 7 { 0 } else { -1 });
            assert_eq!(partition.replica_nodes, [broker.node_id]);
            assert_eq!(partition.isr_nodes, [broker.node_id]);
            assert!(partition.offline_replicas.is_empty());
        }
    }
}

#[test]
fn null_asks_for_all_topics_and_so_does_an_empty_list_in_version_0() {
    let mut driver = Driver::start();
    let name = Some(driver.create(1, &[]).name);
    for (version, topics, all) in [
        (0, Some(vec![]), true),
        (1, Some(vec![]), false),
        (1, None, true),
        (12, Some(vec![]), false),
        (12, None, true),
    ] {
        let response = driver.call(version, &MetadataRequest::default().with_topics(topics));
        assert_eq!(
            response.topics.iter().any(|topic| topic.name == name),
            all,
            "v{version}"
        );
    }
}

#[test]
fn a_topic_is_created_on_request_and_always_before_version_4() {
    let mut driver = Driver::start();
    let unasked = Topic::unknown();
    let missing = driver.describe(&unasked);
    assert_eq!(
        (missing.error_code, missing.topic_id, missing.partitions),
        (code::UNKNOWN_TOPIC_OR_PARTITION, Uuid::nil(), vec![])
    );
    for version in [0, 3, 4, 12] {
        let request = Topic::unknown()
            .metadata(version)
            .with_allow_auto_topic_creation(true);
        let created = eventually("the topic to appear", || {
            Some(driver.call(version, &request).topics.remove(0))
                .filter(|topic| topic.error_code == 0)
        });
        assert_eq!(created.partitions.len(), 1);
    }
    assert_eq!(
        driver.describe(&unasked).error_code,
        code::UNKNOWN_TOPIC_OR_PARTITION
    );
}

#[test]
fn an_illegal_name_is_an_invalid_topic() {
    let mut driver = Driver::start();
    for name in ["", "..", "a/b", &"n".repeat(250)] {
        for create in [true, false] {
            let request = Topic::named(name)
                .metadata(12)
                .with_allow_auto_topic_creation(create);
            assert_eq!(
                driver.call(12, &request).topics[0].error_code,
                code::INVALID_TOPIC,
                "{name:?}, {create}"
            );
        }
    }
}

#[test]
fn version_12_finds_topics_by_id() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    for (id, error, name) in [
        (topic.id, 0, Some(topic.name)),
        (Uuid::new_v4(), code::UNKNOWN_TOPIC_ID, None),
    ] {
        let wanted = MetadataRequestTopic::default()
            .with_name(None)
            .with_topic_id(id);
        let found = driver
            .call(
                12,
                &MetadataRequest::default().with_topics(Some(vec![wanted])),
            )
            .topics
            .remove(0);
        assert_eq!(
            (found.error_code, found.topic_id, found.name),
            (error, id, name)
        );
    }
}

#[test]
fn a_topic_named_twice_is_described_once() {
    let mut driver = Driver::start();
    let mut request = driver.create(1, &[]).metadata(12);
    request.topics.as_mut().unwrap().extend_from_within(..);
    assert_eq!(driver.call(12, &request).topics.len(), 1);
}

#[test]
fn without_access_control_every_topic_operation_is_authorized() {
    let mut driver = Driver::start();
    let request = driver
        .create(1, &[])
        .metadata(12)
        .with_include_topic_authorized_operations(true);
    assert_eq!(
        driver.call(12, &request).topics[0].topic_authorized_operations,
        0b1101_1111_1000
    );
}
