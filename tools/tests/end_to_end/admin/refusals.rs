//! Which error a faulty request gets. Each expectation is also Kafka's answer.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::*;
use uuid::Uuid;

use super::calls::*;
use crate::driver::code::*;
use crate::driver::{Driver, FETCH, Topic};

#[test]
fn a_new_topics_name_is_checked_before_its_settings() {
    let mut driver = Driver::start();
    let taken = driver.create(1, &[]);
    for (topic, code) in [
        (taken, TOPIC_ALREADY_EXISTS),
        (Topic::named("."), INVALID_TOPIC),
    ] {
        let asked = topic.creatable(1, &[("retention.ms", "soon")]);
        assert_eq!(driver.try_create(7, asked).error_code, code);
    }
}

#[test]
fn a_missing_topic_is_the_last_fault_of_a_change_of_settings() {
    let (mut driver, unknown) = (Driver::start(), Topic::unknown());
    for (topic, value, code) in [
        (&Topic::named(""), "1", INVALID_REQUEST),
        (&Topic::named("not valid"), "1", INVALID_TOPIC),
        (&unknown, "soon", INVALID_CONFIG),
        (&unknown, "1", UNKNOWN_TOPIC_OR_PARTITION),
    ] {
        assert_eq!(
            driver.edit(of(topic), &[("retention.ms", SET, Some(value))]),
            code
        );
    }
}

#[test]
fn a_topic_that_is_to_grow_twice_is_answered_once() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    let asked = CreatePartitionsTopic::default()
        .with_name(topic.name)
        .with_count(2);
    let request = CreatePartitionsRequest::default().with_topics(vec![asked; 2]);
    let results = driver.call(3, &request).results;
    assert_eq!(
        Vec::from_iter(results.iter().map(|it| it.error_code)),
        [INVALID_REQUEST]
    );
}

#[test]
fn an_unknown_kind_of_election_fails_whole() {
    let request = ElectLeadersRequest::default().with_election_type(9);
    let answer = Driver::start().call(2, &request.with_topic_partitions(Some(Vec::new())));
    assert_eq!(answer.error_code, INVALID_REQUEST);
}

#[test]
fn a_voter_needs_both_its_ids() {
    let mut driver = Driver::start();
    for (id, directory) in [(-1, Uuid::max()), (7, Uuid::nil())] {
        let request = RemoveRaftVoterRequest::default()
            .with_cluster_id(None)
            .with_voter_id(id);
        let answer = driver.call(0, &request.with_voter_directory_id(directory));
        assert_eq!(answer.error_code, INVALID_REQUEST);
    }
}

#[test]
fn producers_are_not_described_for_a_name_that_no_topic_can_have() {
    let topic = TopicRequest::default().with_name(Topic::named("not valid").name);
    let topics = vec![topic.with_partition_indexes(vec![0])];
    let answer = Driver::start().call(0, &DescribeProducersRequest::default().with_topics(topics));
    assert_eq!(answer.topics[0].partitions[0].error_code, INVALID_TOPIC);
}

#[test]
fn a_fetch_takes_any_negative_epoch_for_none_and_lists_no_aborts_for_an_unknown_partition() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    let mut request = topic.fetch(&[(0, 0)]);
    request.topics[0].partitions[0].current_leader_epoch = -2;
    assert_eq!(driver.fetch_one(FETCH, &request).error_code, 0);
    let unknown = driver.fetch_one(FETCH, &topic.fetch(&[(1, 0)]));
    assert_eq!(unknown.aborted_transactions, Some(Vec::new()));
}
