//! InitProducerId, and the sequences and epochs of idempotent producers.

use std::collections::HashSet;

use kafka_protocol::messages::InitProducerIdRequest;

use crate::batch::Batch;
use crate::driver::code::{INVALID_PRODUCER_EPOCH, INVALID_REQUEST, OUT_OF_ORDER_SEQUENCE_NUMBER};
use crate::driver::{Driver, PRODUCE};

/// Two records, and so two sequence numbers.
fn pair(producer_id: i64, epoch: i16, sequence: i32) -> Batch {
    Batch::of(&["a", "b"]).sequenced(producer_id, epoch, sequence)
}

#[test]
fn every_version_hands_out_a_new_id_at_epoch_0() {
    let mut driver = Driver::start();
    let first = driver.new_producer_id();
    let plain = InitProducerIdRequest::default().with_transactional_id(None);
    let resuming = plain
        .clone()
        .with_producer_id(first.into())
        .with_producer_epoch(0);
    let mut seen = HashSet::from([first]);
    for (version, request) in (0..=4)
        .map(|version| (version, &plain))
        .chain([(4, &resuming)])
    {
        let response = driver.call(version, request);
        assert_eq!((response.error_code, response.producer_epoch), (0, 0));
        assert!(
            response.producer_id.0 >= 0 && seen.insert(response.producer_id.0),
            "{response:?}"
        );
    }
}

#[test]
fn an_id_without_an_epoch_is_an_invalid_request() {
    let request = InitProducerIdRequest::default()
        .with_transactional_id(None)
        .with_producer_id(5.into());
    let response = Driver::start().call(4, &request);
    assert_eq!(
        (
            response.error_code,
            response.producer_id.0,
            response.producer_epoch
        ),
        (INVALID_REQUEST, -1, -1)
    );
}

#[test]
fn the_last_five_batches_are_recognised_and_a_gap_is_refused() {
    let mut driver = Driver::start();
    let (topic, id) = (driver.create(1, &[]), driver.new_producer_id());
    for _attempt in 0..2 {
        for sequence in [0, 2, 4, 6, 8] {
            assert_eq!(
                driver.produce(&topic, 0, &pair(id, 0, sequence)),
                Ok(sequence.into())
            );
        }
        assert_eq!(driver.watermarks(&topic, 0), (0, 10));
    }
    assert_eq!(
        driver.produce(&topic, 0, &pair(id, 0, 11)),
        Err(OUT_OF_ORDER_SEQUENCE_NUMBER)
    );
    assert_eq!(
        driver.produce(&topic, 0, &pair(id, 0, 9)),
        Err(OUT_OF_ORDER_SEQUENCE_NUMBER),
        "an overlap"
    );
    assert_eq!(driver.produce(&topic, 0, &pair(id, 0, 10)), Ok(10));
    assert_eq!(
        driver.produce(&topic, 0, &pair(id, 0, 0)),
        Err(OUT_OF_ORDER_SEQUENCE_NUMBER),
        "six batches back"
    );
    assert_eq!(driver.watermarks(&topic, 0), (0, 12));
}

#[test]
fn a_duplicate_pipelined_behind_its_original_is_stored_once() {
    let mut driver = Driver::start();
    let (topic, id) = (driver.create(1, &[]), driver.new_producer_id());
    let sequences = [0, 0, 2, 0, 2, 4];
    let pending = sequences.map(|sequence| {
        driver
            .client
            .send(
                PRODUCE,
                &topic.produce(&[(0, pair(id, 0, sequence).encode())]),
            )
            .unwrap()
    });
    for (sequence, pending) in sequences.into_iter().zip(pending) {
        let answer = &driver.client.receive(pending).unwrap().responses[0].partition_responses[0];
        assert_eq!(
            (answer.error_code, answer.base_offset),
            (0, sequence.into())
        );
    }
    assert_eq!(driver.watermarks(&topic, 0), (0, 6));
}

#[test]
fn a_new_epoch_starts_at_sequence_0_and_fences_the_old_one() {
    let mut driver = Driver::start();
    let (topic, id) = (driver.create(1, &[]), driver.new_producer_id());
    assert_eq!(driver.produce(&topic, 0, &pair(id, 0, 0)), Ok(0));
    assert_eq!(
        driver.produce(&topic, 0, &pair(id, 1, 2)),
        Err(OUT_OF_ORDER_SEQUENCE_NUMBER)
    );
    assert_eq!(driver.produce(&topic, 0, &pair(id, 1, 0)), Ok(2));
    for sequence in [0, 2] {
        assert_eq!(
            driver.produce(&topic, 0, &pair(id, 0, sequence)),
            Err(INVALID_PRODUCER_EPOCH)
        );
    }
    assert_eq!(driver.watermarks(&topic, 0), (0, 4));
}

#[test]
fn an_unknown_producer_may_start_anywhere() {
    let mut driver = Driver::start();
    let (topic, id) = (driver.create(1, &[]), driver.new_producer_id());
    assert_eq!(
        driver.produce(&topic, 0, &Batch::of(&["from another"])),
        Ok(0)
    );
    assert_eq!(driver.produce(&topic, 0, &pair(id, 0, 7)), Ok(1));
}

#[test]
fn sequences_wrap_to_zero() {
    let mut driver = Driver::start();
    let (topic, id) = (driver.create(1, &[]), driver.new_producer_id());
    assert_eq!(
        driver.produce(&topic, 0, &Batch::of(&["from another"])),
        Ok(0)
    );
    for _attempt in 0..2 {
        assert_eq!(driver.produce(&topic, 0, &pair(id, 0, i32::MAX)), Ok(1));
    }
    assert_eq!(driver.produce(&topic, 0, &pair(id, 0, 1)), Ok(3));
}

#[test]
fn each_producer_counts_for_each_partition() {
    let mut driver = Driver::start();
    let topic = driver.create(2, &[]);
    for offset in [0, 2] {
        let id = driver.new_producer_id();
        for partition in [0, 1] {
            assert_eq!(
                driver.produce(&topic, partition, &pair(id, 0, 0)),
                Ok(offset)
            );
        }
    }
}
