//! The batches that a producer has in flight behind one that is refused for a passing reason.
//!
//! Error 45 would have librdkafka take a new epoch, and send again what is already stored.

use super::PATIENT;
use super::nodes::Cluster;
use crate::batch::Batch;
use crate::broker::Broker;
use crate::driver::code::{
    CORRUPT_MESSAGE, NOT_ENOUGH_REPLICAS, OUT_OF_ORDER_SEQUENCE_NUMBER, UNKNOWN_TOPIC_OR_PARTITION,
};
use crate::driver::{Driver, Topic};

fn batch(producer: i64, sequence: i32) -> Batch {
    Batch::of(&["v"]).sequenced(producer, 0, sequence)
}

#[test]
fn they_are_retried_after_a_partitions_refusal_whether_or_not_it_knows_the_producer() {
    let mut cluster = Cluster::start(&[PATIENT]);
    let topic = cluster.create(&[&[1, 2]], &[("min.insync.replicas", "2")]);
    let mut leader = cluster.leader(&topic, 0);
    let (known, unknown) = (leader.new_producer_id(), leader.new_producer_id());
    let mut send = |producer, sequence| leader.produce(&topic, 0, &batch(producer, sequence));
    assert_eq!(send(known, 0), Ok(0));
    cluster.kill(&[2]);
    cluster.wait_for(&topic, "the ISR to shrink", |all| all[0].isr == [1]);
    assert_eq!(send(known, 1), Err(NOT_ENOUGH_REPLICAS));
    assert_eq!(send(unknown, 0), Err(NOT_ENOUGH_REPLICAS));
    cluster.restart(&[2]);
    cluster.wait_until_in_sync(&topic);

    assert_eq!(send(known, 2), Err(NOT_ENOUGH_REPLICAS));
    assert_eq!(send(unknown, 1), Err(NOT_ENOUGH_REPLICAS));
    let retries = [(known, 1), (known, 2), (unknown, 0), (unknown, 1)];
    for (offset, (producer, sequence)) in (1..).zip(retries) {
        assert_eq!(send(producer, sequence), Ok(offset));
    }
    assert_eq!(send(known, 4), Err(OUT_OF_ORDER_SEQUENCE_NUMBER));
}

#[test]
fn none_overtakes_a_first_batch_that_came_before_its_topic() {
    let broker = Broker::start(&[]);
    let mut driver = Driver::connect(&broker.address());
    let (topic, producer) = (Topic::unknown(), driver.new_producer_id());
    let first = driver.produce(&topic, 0, &batch(producer, 0));
    assert_eq!(first, Err(UNKNOWN_TOPIC_OR_PARTITION));
    assert_eq!(driver.try_create(7, topic.creatable(1, &[])).error_code, 0);
    let mut send = |sequence| driver.produce(&topic, 0, &batch(producer, sequence));
    assert_eq!([1, 2].map(&mut send), [Err(NOT_ENOUGH_REPLICAS); 2]);
    assert_eq!([0, 1, 2].map(&mut send), [Ok(0), Ok(1), Ok(2)]);
}

#[test]
fn they_are_retried_after_a_batch_that_was_corrupted_on_its_way() {
    let broker = Broker::start(&[]);
    let mut driver = Driver::connect(&broker.address());
    let (topic, producer) = (driver.create(1, &[]), driver.new_producer_id());
    assert_eq!(driver.produce(&topic, 0, &batch(producer, 0)), Ok(0));
    let mut corrupted = batch(producer, 1).encode();
    *corrupted.last_mut().unwrap() ^= 1;
    let first = driver.produce_bytes(&topic, 0, corrupted);
    assert_eq!(first, Err(CORRUPT_MESSAGE));
    let mut send = |sequence| driver.produce(&topic, 0, &batch(producer, sequence));
    assert_eq!(
        [2, 1, 2].map(&mut send),
        [Err(NOT_ENOUGH_REPLICAS), Ok(1), Ok(2)]
    );
}
