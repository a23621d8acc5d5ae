//! A refused batch names every bad record, so that a client blames only those.

use crate::batch::{Batch, Codec, now_ms};
use crate::broker::Broker;
use crate::driver::code::{INVALID_RECORD, INVALID_TIMESTAMP};
use crate::driver::{Driver, PRODUCE};

const COMPACT: [(&str, &str); 1] = [("cleanup.policy", "compact")];

/// 100 records, of which these have no key, and these are stamped tomorrow.
fn spoiled(keyless: &[i32], early: &[i32]) -> Batch {
    let times = (0..100).map(|index| now_ms() + 86_400_000 * i64::from(early.contains(&index)));
    let mut batch = Batch::stamped(&Vec::from_iter(times));
    for (index, record) in (0..).zip(&mut batch.records) {
        record.key = (!keyless.contains(&index)).then(|| b"key".to_vec());
    }
    batch
}

#[test]
fn every_bad_record_is_named_once_and_a_bad_timestamp_sets_the_code() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &COMPACT);
    let tenth = Vec::from_iter((3..100).step_by(10));
    let cases = [
        (spoiled(&tenth, &[]), INVALID_RECORD, tenth.clone()),
        (spoiled(&[], &tenth), INVALID_TIMESTAMP, tenth.clone()),
        (
            spoiled(&[1, 5], &[5, 99]),
            INVALID_TIMESTAMP,
            vec![1, 5, 99],
        ),
        (spoiled(&[1, 5], &[5]), INVALID_RECORD, vec![1, 5]),
    ];
    for codec in [Codec::Plain, Codec::Lz4] {
        for (batch, code, indexes) in cases.clone() {
            let request = topic.produce(&[(0, batch.compressed(codec).encode())]);
            let answer = driver.produce_one(PRODUCE, &request);
            let entries = &answer.record_errors;
            let named = Vec::from_iter(entries.iter().map(|it| it.batch_index));
            assert_eq!((answer.error_code, named), (code, indexes));
            assert!((entries.iter()).all(|it| it.batch_index_error_message.is_some()));
        }
    }
    assert_eq!(driver.watermarks(&topic, 0), (0, 0));
}

#[test]
fn a_reply_without_room_for_all_of_a_batchs_bad_records_names_none_of_them() {
    // Kafka has no such limit, so this starts a broker of its own.
    let broker = Broker::start(&[]);
    let mut driver = Driver::connect(&broker.address());
    let topic = driver.create(4, &COMPACT);
    let many = Batch::of(&vec![""; 100_000]).encode();
    let batches = [
        many.clone(),
        many.clone(),
        many,
        spoiled(&[7], &[]).encode(),
    ];
    let request = topic.produce(&Vec::from_iter((0..).zip(batches)));
    let answers = driver.call(PRODUCE, &request).responses.remove(0);
    let answers = answers.partition_responses.iter();
    let named = Vec::from_iter(answers.map(|it| (it.error_code, it.record_errors.len())));
    assert_eq!(
        named,
        [100_000, 100_000, 0, 1].map(|it| (INVALID_RECORD, it))
    );
}
