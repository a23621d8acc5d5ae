//! What a producer may not do gets Kafka's error, and stores nothing.

use kafka_protocol::messages::AddPartitionsToTxnRequest;

use super::code::*;
use super::fixture::{Fixture, NOTHING, for_each_version};
use super::producer::Version;
use crate::batch::Batch;
use crate::driver::{Driver, LATEST, text};

#[test]
fn a_fenced_producer_can_do_nothing_and_its_transaction_is_aborted() {
    for_each_version(|fixture| {
        let mut old = fixture.producer();
        old.write(0, "old");
        old.write_offset(7);
        let mut new = old.successor();
        assert_eq!(new.id, old.id);
        assert!(new.epoch > old.epoch);
        new.write(0, "new");

        // Partition 1 has never heard of either.
        for partition in [0, 1] {
            assert_eq!(old.produce(partition, "fenced"), INVALID_PRODUCER_EPOCH);
        }
        assert_eq!(old.add(3, &[1]), [PRODUCER_FENCED]);
        assert_eq!(old.add(1, &[1]), [INVALID_PRODUCER_EPOCH]);
        assert_eq!(old.add_offsets(), PRODUCER_FENCED);
        let offset = old.offset_request(8);
        assert_eq!(old.send_offset(&offset), INVALID_PRODUCER_EPOCH);
        assert_eq!([old.commit(), old.abort()], [PRODUCER_FENCED; 2]);

        fixture.end(&mut new, true);
        assert_eq!(old.init(), PRODUCER_FENCED);
        assert_eq!(fixture.log(0), ["old", "ABORT", "new", "COMMIT"]);
        assert_eq!(fixture.log(1), NOTHING);
        assert_eq!(fixture.visible(0), ["new"]);
        assert_eq!(fixture.offset(true), Ok(-1));
    });
}

#[test]
fn an_older_client_writes_only_to_partitions_that_it_has_added() {
    let mut fixture = Fixture::new();
    let mut producer = fixture.producer();
    for is_open in [false, true] {
        if is_open {
            producer.write(0, "added");
        }
        let request = producer.produce_request(1, &producer.batch(1, "outside"));
        assert_eq!(producer.send(11, &request), TRANSACTION_ABORTABLE);
        assert_eq!(producer.send(10, &request), INVALID_TXN_STATE);
        let offset = producer.offset_request(5);
        assert_eq!(producer.send_offset(&offset), INVALID_TXN_STATE);
    }
    fixture.end(&mut producer, true);
    assert_eq!(fixture.log(0), ["added", "COMMIT"]);
    assert_eq!(fixture.log(1), NOTHING);
    assert_eq!(fixture.offset(true), Ok(-1));
}

#[test]
fn a_write_must_name_the_transactional_id_of_its_producer() {
    for_each_version(|fixture| {
        let (mut producer, other) = (fixture.producer(), fixture.producer());
        for name in [other.name, fixture.stranger().name] {
            let mut impostor = producer.clone();
            impostor.name = name;
            let offset = impostor.offset_request(5);
            assert_eq!(impostor.produce(0, "no"), INVALID_PRODUCER_ID_MAPPING);
            assert_eq!(impostor.send_offset(&offset), INVALID_PRODUCER_ID_MAPPING);
            assert_eq!(impostor.add(3, &[0]), [INVALID_PRODUCER_ID_MAPPING]);
            assert_eq!(impostor.commit(), INVALID_PRODUCER_ID_MAPPING);
        }

        producer.write(0, "inside");
        let (batch, version) = (producer.batch(0, "no"), fixture.version.either(11, 12));
        let nameless = (producer.produce_request(0, &batch)).with_transactional_id(None);
        assert_eq!(
            producer.send(version, &nameless),
            TRANSACTIONAL_ID_AUTHORIZATION_FAILED
        );
        let plain = Batch { flags: 0, ..batch };
        let refusal = fixture.driver.produce(&fixture.topic, 0, &plain);
        assert_eq!(refusal, Err(INVALID_TXN_STATE));
        fixture.end(&mut producer, true);
        assert_eq!(fixture.log(0), ["inside", "COMMIT"]);
        assert_eq!(fixture.offset(true), Ok(-1));
    });
}

#[test]
fn a_write_that_comes_after_its_marker_opens_no_transaction() {
    for_each_version(|fixture| {
        let refusal = (fixture.version).either(TRANSACTION_ABORTABLE, INVALID_PRODUCER_EPOCH);
        for (partition, commit, marker) in [(0, true, "COMMIT"), (1, false, "ABORT")] {
            let mut producer = fixture.producer();
            producer.write(partition, "in time");
            let mut late = producer.clone();
            fixture.end(&mut producer, commit);

            assert_eq!(late.produce(partition, "late"), refusal);
            assert_eq!(
                late.send_offset(&late.offset_request(5)),
                (fixture.version).either(INVALID_TXN_STATE, INVALID_PRODUCER_EPOCH)
            );
            fixture.write_plain(partition, "plain");
            assert_eq!(fixture.log(partition), ["in time", marker, "plain"]);
            assert_eq!(fixture.look_up_committed(partition, LATEST), 3);
            assert_eq!(fixture.offset(true), Ok(-1));
        }
    });
}

#[test]
fn with_an_epoch_for_each_transaction_no_late_request_touches_the_next() {
    let mut fixture = Fixture::new();
    fixture.version = Version::Two;
    let mut producer = fixture.producer();
    producer.write(0, "first");
    let mut late = producer.clone();
    fixture.end(&mut producer, false);
    assert_eq!(producer.epoch, late.epoch + 1);
    producer.write(0, "second");
    producer.write_offset(2);

    assert_eq!(late.produce(0, "late"), INVALID_PRODUCER_EPOCH);
    let offset = late.offset_request(1);
    assert_eq!(late.send_offset(&offset), INVALID_PRODUCER_EPOCH);
    assert_eq!(late.abort(), PRODUCER_FENCED);

    fixture.end(&mut producer, true);
    assert_eq!(fixture.log(0), ["first", "ABORT", "second", "COMMIT"]);
    assert_eq!(fixture.offset(true), Ok(2));
}

#[test]
fn a_transaction_ends_once_and_one_way() {
    for_each_version(|fixture| {
        let mut producer = fixture.producer();
        assert_eq!(producer.commit(), INVALID_TXN_STATE);
        assert_eq!(
            producer.abort(),
            fixture.version.either(INVALID_TXN_STATE, 0)
        );
        for commit in [true, false] {
            producer.write(0, "value");
            let mut retry = producer.clone();
            fixture.end(&mut producer, commit);
            assert_eq!(retry.end(!commit), INVALID_TXN_STATE);
            assert_eq!(retry.end(commit), 0);
            assert_eq!(retry.epoch, producer.epoch);
        }
        assert_eq!(fixture.log(0), ["value", "COMMIT", "value", "ABORT"]);
    });
}

#[test]
fn a_batch_that_is_sent_twice_is_stored_once() {
    for_each_version(|fixture| {
        let mut producer = fixture.producer();
        let mut retry = producer.clone();
        producer.write(0, "value");
        assert_eq!(retry.produce(0, "value"), 0);
        fixture.end(&mut producer, true);
        assert_eq!(fixture.log(0), ["value", "COMMIT"]);
    });
}

#[test]
fn one_unknown_partition_keeps_all_from_being_added() {
    let fixture = Fixture::new();
    let producer = fixture.producer();
    assert_eq!(
        producer.add(3, &[0, 9]),
        [OPERATION_NOT_ATTEMPTED, UNKNOWN_TOPIC_OR_PARTITION]
    );
    assert_eq!(fixture.describe(&producer).transaction_state, *"Empty");
}

#[test]
fn an_id_must_have_a_name_and_a_timeout_within_bounds() {
    let fixture = Fixture::new();
    let mut producer = fixture.stranger();
    for timeout_ms in [-1, 0, 900_001] {
        producer.timeout_ms = timeout_ms;
        assert_eq!(producer.init(), INVALID_TRANSACTION_TIMEOUT);
    }
    let described = fixture.describe(&producer);
    assert_eq!(described.error_code, TRANSACTIONAL_ID_NOT_FOUND);
    (producer.timeout_ms, producer.name.0) = (900_000, text(""));
    assert_eq!(producer.init(), INVALID_REQUEST);
}

#[test]
fn an_offset_for_an_unknown_partition_or_a_nameless_group_begins_no_transaction() {
    for_each_version(|fixture| {
        let producer = fixture.producer();
        let mut request = producer.offset_request(5);
        request.topics[0].partitions[0].partition_index = 9;
        assert_eq!(producer.send_offset(&request), UNKNOWN_TOPIC_OR_PARTITION);
        let request = producer.offset_request(5).with_group_id(text("").into());
        assert_eq!(producer.send_offset(&request), INVALID_GROUP_ID);
        assert_eq!(&*fixture.describe(&producer).transaction_state, "Empty");
    });
}

#[test]
fn adding_no_partitions_begins_a_transaction() {
    let fixture = Fixture::new();
    let mut producer = fixture.producer();
    let request = AddPartitionsToTxnRequest::default()
        .with_v3_and_below_transactional_id(producer.name.clone())
        .with_v3_and_below_producer_id(producer.id.into())
        .with_v3_and_below_producer_epoch(producer.epoch);
    Driver::connect(&producer.address).call(3, &request);
    assert_eq!(producer.commit(), 0);
}

#[test]
fn a_producer_that_starts_over_during_a_transaction_has_none_and_its_new_timeout() {
    for_each_version(|fixture| {
        let mut producer = fixture.producer();
        producer.write(0, "abandoned");
        producer.timeout_ms -= 1;
        assert_eq!(producer.init(), 0);
        let found = fixture.describe(&producer);
        assert_eq!(&*found.transaction_state, "Empty");
        assert_eq!(found.transaction_timeout_ms, producer.timeout_ms);
    });
}

#[test]
fn the_empty_transactional_id_is_not_described() {
    let fixture = Fixture::new();
    let mut producer = fixture.producer();
    producer.name = text("").into();
    assert_eq!(fixture.describe(&producer).error_code, INVALID_REQUEST);
}
