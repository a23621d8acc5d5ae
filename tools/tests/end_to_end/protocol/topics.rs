//! CreateTopics and DeleteTopics.

use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{
    BrokerId, CreateTopicsRequest, DeleteTopicsRequest, MetadataRequest,
};
use uuid::Uuid;

use crate::batch::Batch;
use crate::driver::{Driver, Topic, code};

fn assigned(topic: &Topic, replicas: &[(i32, &[BrokerId])]) -> CreatableTopic {
    let assignments = replicas.iter().map(|(partition, brokers)| {
        CreatableReplicaAssignment::default()
            .with_partition_index(*partition)
            .with_broker_ids(brokers.to_vec())
    });
    topic
        .creatable(-1, &[])
        .with_replication_factor(-1)
        .with_assignments(assignments.collect())
}

fn deletion(version: i16, topics: &[&Topic]) -> DeleteTopicsRequest {
    let request = DeleteTopicsRequest::default().with_timeout_ms(60_000);
    let names = topics.iter().map(|topic| topic.name.clone());
    if version < 6 {
        return request.with_topic_names(names.collect());
    }
    request.with_topics(
        names
            .map(|name| DeleteTopicState::default().with_name(Some(name)))
            .collect(),
    )
}

/// Checks each case for real and with `validate_only`.
#[track_caller]
fn assert_refused(driver: &mut Driver, cases: Vec<(CreatableTopic, i16)>) {
    for (topic, error) in cases {
        let dry_run = CreateTopicsRequest::default()
            .with_topics(vec![topic.clone()])
            .with_validate_only(true);
        for result in [
            driver.call(7, &dry_run).topics.remove(0),
            driver.try_create(7, topic.clone()),
        ] {
            assert_eq!(result.error_code, error, "{topic:?}");
            assert!(
                result
                    .error_message
                    .is_some_and(|message| !message.is_empty())
            );
            assert_eq!(
                (
                    result.topic_id,
                    result.num_partitions,
                    result.replication_factor
                ),
                (Uuid::nil(), -1, -1)
            );
        }
    }
}

#[test]
fn every_version_creates_a_topic() {
    let mut driver = Driver::start();
    for version in 2..=7 {
        let topic = Topic::unknown();
        let result =
            driver.try_create(version, topic.creatable(2, &[("retention.ms", "86400000")]));
        assert_eq!(
            (result.error_code, &result.name, result.error_message),
            (0, &topic.name, None)
        );
        let topic = driver.wait_for_topic(&topic);
        assert_eq!(driver.describe(&topic).partitions.len(), 2);
        assert_eq!(
            result.topic_id,
            if version >= 7 { topic.id } else { Uuid::nil() }
        );
        if version >= 5 {
            assert_eq!((result.num_partitions, result.replication_factor), (2, 1));
            let configs = result.configs.unwrap();
            for (name, value, source) in [
                ("retention.ms", "86400000", 1),
                ("cleanup.policy", "delete", 5),
            ] {
                let config = configs.iter().find(|config| &*config.name == name).unwrap();
                assert_eq!(
                    (config.value.as_deref(), config.config_source),
                    (Some(value), source)
                );
            }
        }
    }
}

#[test]
fn minus_one_means_the_brokers_defaults() {
    let result = Driver::start().try_create(
        7,
        Topic::unknown()
            .creatable(-1, &[])
            .with_replication_factor(-1),
    );
    assert_eq!(
        (
            result.error_code,
            result.num_partitions,
            result.replication_factor
        ),
        (0, 1, 1)
    );
}

#[test]
fn the_longest_legal_name_works() {
    let mut driver = Driver::start();
    let topic = Topic::named(&format!("{:A<249}", Topic::unknown().name.as_str()));
    assert_eq!(driver.try_create(7, topic.creatable(1, &[])).error_code, 0);
    driver.wait_for_topic(&topic);
    assert_eq!(driver.produce(&topic, 0, &Batch::of(&["v"])), Ok(0));
    driver.delete(&topic);
}

#[test]
fn bad_names_and_counts_are_refused() {
    let mut driver = Driver::start();
    let (new, taken) = (Topic::unknown(), driver.create(1, &[]));
    let with_replicas = |count| new.creatable(1, &[]).with_replication_factor(count);
    let mut cases = vec![
        (taken.creatable(1, &[]), code::TOPIC_ALREADY_EXISTS),
        (new.creatable(0, &[]), code::INVALID_PARTITIONS),
        (new.creatable(-2, &[]), code::INVALID_PARTITIONS),
        (with_replicas(0), code::INVALID_REPLICATION_FACTOR),
        (with_replicas(-2), code::INVALID_REPLICATION_FACTOR),
        (with_replicas(2), code::INVALID_REPLICATION_FACTOR),
    ];
    for name in ["", ".", "..", "a/b", "a b", "é", &"n".repeat(250)] {
        cases.push((Topic::named(name).creatable(1, &[]), code::INVALID_TOPIC));
    }
    assert_refused(&mut driver, cases);
    assert_ne!(
        driver
            .try_create(7, new.creatable(i32::MAX, &[]))
            .error_code,
        0
    );
    assert_eq!(
        driver.describe(&new).error_code,
        code::UNKNOWN_TOPIC_OR_PARTITION
    );
}

#[test]
fn names_that_differ_only_in_dots_and_underscores_collide() {
    let mut driver = Driver::start();
    let stem = Topic::unknown().name;
    let [dotted, underscored] =
        [".", "_"].map(|mark| Topic::named(&format!("{}{mark}x", stem.as_str())).creatable(1, &[]));
    assert_eq!(driver.try_create(7, dotted).error_code, 0);
    assert_refused(&mut driver, vec![(underscored, code::INVALID_TOPIC)]);
}

#[test]
fn bad_configs_are_refused() {
    let topic = Topic::unknown();
    let bad = [
        ("no.such.key", "1"),
        ("retention.ms", "soon"),
        ("retention.ms", "-2"),
        ("segment.bytes", "1"),
        ("flush.messages", "0"),
        ("cleanup.policy", "shred"),
        ("message.timestamp.type", "Sundial"),
        ("min.insync.replicas", "0"),
    ];
    let mut cases: Vec<_> = bad
        .iter()
        .map(|&config| (topic.creatable(1, &[config]), code::INVALID_CONFIG))
        .collect();
    let mut null_value = topic.creatable(1, &[("retention.ms", "")]);
    null_value.configs[0].value = None;
    cases.push((null_value, code::INVALID_CONFIG));
    assert_refused(&mut Driver::start(), cases);
}

#[test]
fn replica_assignments_are_checked_and_followed() {
    let mut driver = Driver::start();
    let node = driver.call(12, &MetadataRequest::default()).brokers[0].node_id;
    let topic = Topic::unknown();
    let good = assigned(&topic, &[(0, &[node]), (1, &[node])]);
    assert_refused(
        &mut driver,
        vec![
            (good.clone().with_num_partitions(2), code::INVALID_REQUEST),
            (
                good.clone().with_replication_factor(1),
                code::INVALID_REQUEST,
            ),
            (
                assigned(&topic, &[(0, &[BrokerId(4242)])]),
                code::INVALID_REPLICA_ASSIGNMENT,
            ),
            (
                assigned(&topic, &[(0, &[node, node])]),
                code::INVALID_REPLICA_ASSIGNMENT,
            ),
            (
                assigned(&topic, &[(0, &[])]),
                code::INVALID_REPLICA_ASSIGNMENT,
            ),
            (
                assigned(&topic, &[(0, &[node]), (0, &[node])]),
                code::INVALID_REPLICA_ASSIGNMENT,
            ),
            (
                assigned(&topic, &[(1, &[node])]),
                code::INVALID_REPLICA_ASSIGNMENT,
            ),
        ],
    );
    let result = driver.try_create(7, good);
    assert_eq!(
        (
            result.error_code,
            result.num_partitions,
            result.replication_factor
        ),
        (0, 2, 1)
    );
}

#[test]
fn validate_only_creates_nothing() {
    let mut driver = Driver::start();
    let topic = Topic::unknown().creatable(3, &[]);
    let request = CreateTopicsRequest::default()
        .with_topics(vec![topic.clone()])
        .with_validate_only(true);
    let result = driver.call(7, &request).topics.remove(0);
    assert_eq!(
        (
            result.error_code,
            result.num_partitions,
            result.replication_factor
        ),
        (0, 3, 1)
    );
    assert_eq!(driver.try_create(7, topic).error_code, 0);
}

#[test]
fn a_name_given_twice_fails_and_the_rest_of_the_request_goes_ahead() {
    let mut driver = Driver::start();
    let (twice, once) = (Topic::unknown(), Topic::unknown());
    let topics = [&twice, &once, &twice].map(|topic| topic.creatable(1, &[]));
    let results = driver
        .call(
            7,
            &CreateTopicsRequest::default().with_topics(topics.to_vec()),
        )
        .topics;
    assert!(results.len() >= 2);
    for result in results {
        assert_eq!(
            result.error_code,
            if result.name == once.name {
                0
            } else {
                code::INVALID_REQUEST
            }
        );
    }
    driver.wait_for_topic(&once);
    assert_eq!(
        driver.describe(&twice).error_code,
        code::UNKNOWN_TOPIC_OR_PARTITION
    );

    assert_eq!(
        driver.call(5, &deletion(5, &[&once, &once])).responses[0].error_code,
        code::INVALID_REQUEST
    );
    assert_eq!(driver.describe(&once).error_code, 0);
}

#[test]
fn every_version_deletes_a_topic_once() {
    let mut driver = Driver::start();
    for version in 1..=6 {
        let topic = driver.create(1, &[]);
        let result = driver
            .call(version, &deletion(version, &[&topic]))
            .responses
            .remove(0);
        assert_eq!(
            (result.error_code, result.name.as_ref()),
            (0, Some(&topic.name))
        );
        assert_eq!(
            result.topic_id,
            if version >= 6 { topic.id } else { Uuid::nil() }
        );
        driver.wait_until_gone(&topic);
        assert_eq!(
            driver.produce(&topic, 0, &Batch::of(&["v"])),
            Err(code::UNKNOWN_TOPIC_OR_PARTITION)
        );
        let again = driver
            .call(version, &deletion(version, &[&topic]))
            .responses
            .remove(0);
        assert_eq!(again.error_code, code::UNKNOWN_TOPIC_OR_PARTITION);
    }
}

#[test]
fn version_6_deletes_by_id_or_by_name_but_not_both() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    let mut delete = |name, id| {
        let wanted = DeleteTopicState::default()
            .with_name(name)
            .with_topic_id(id);
        let result = driver
            .call(6, &deletion(6, &[]).with_topics(vec![wanted]))
            .responses
            .remove(0);
        (result.error_code, result.name)
    };
    let name = Some(topic.name.clone());
    assert_eq!(delete(name.clone(), topic.id).0, code::INVALID_REQUEST);
    assert_eq!(delete(None, Uuid::nil()).0, code::INVALID_REQUEST);
    assert_eq!(delete(None, topic.id), (0, name));
    assert_eq!(delete(None, topic.id), (code::UNKNOWN_TOPIC_ID, None));
}

#[test]
fn a_topic_created_again_has_a_new_id_and_no_past() {
    let mut driver = Driver::start();
    let (old, producer_id) = (driver.create(1, &[]), driver.new_producer_id());
    driver
        .produce(&old, 0, &Batch::of(&["old"]).sequenced(producer_id, 0, 0))
        .unwrap();
    driver.delete(&old);
    assert_eq!(driver.try_create(7, old.creatable(1, &[])).error_code, 0);
    let new = driver.wait_for_topic(&old);
    assert_ne!(new.id, old.id);
    assert_eq!(driver.watermarks(&new, 0), (0, 0));
    let batch = Batch::of(&["new"]).sequenced(producer_id, 0, 0);
    assert_eq!(driver.produce(&new, 0, &batch), Ok(0));
    assert_eq!(driver.read_all(&new, 0), [batch.stored_at(0)]);
}
