//! Produce with well-formed batches.

use crate::batch::{Batch, Codec, LOG_APPEND_TIME, now_ms};
use crate::broker::wait_until;
use crate::driver::{Driver, PRODUCE, Topic, code};

const HOUR_MS: i64 = 3_600_000;

#[test]
fn every_version_appends_under_both_answered_ack_levels() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    let mut expected = Vec::new();
    for version in 3..=11 {
        for acks in [1, -1] {
            let batch = Batch::of(&[format!("v{version}"), format!("acks={acks}")]);
            let answer = driver.produce_one(
                version,
                &topic.produce(&[(0, batch.encode())]).with_acks(acks),
            );
            let offset = 2 * expected.len() as i64;
            assert_eq!(
                (
                    answer.error_code,
                    answer.base_offset,
                    answer.log_append_time_ms
                ),
                (0, offset, -1)
            );
            assert_eq!(answer.log_start_offset, if version >= 5 { 0 } else { -1 });
            expected.push(batch.stored_at(offset));
        }
    }
    wait_until("the high watermark", || {
        driver.watermarks(&topic, 0) == (0, 36)
    });
    assert_eq!(driver.read_all(&topic, 0), expected);
}

#[test]
fn every_codec_is_stored_as_sent_with_nulls_and_repeated_header_keys() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    let mut batch = Batch::of(&[vec![], vec![], vec![7; 100_000]]);
    batch.records[0].value = None;
    batch.records[1].key = Some(b"key".to_vec());
    batch.records[2].headers = vec![(b"h".to_vec(), Some(b"1".to_vec())), (b"h".to_vec(), None)];
    let mut expected = Vec::new();
    for (offset, codec) in (0..).step_by(3).zip(Codec::ALL) {
        let batch = batch.clone().compressed(codec);
        assert_eq!(driver.produce(&topic, 0, &batch), Ok(offset), "{codec:?}");
        expected.push(batch.stored_at(offset));
    }
    assert!(driver.read_all(&topic, 0) == expected);
}

#[test]
fn each_partition_of_a_request_succeeds_or_fails_alone() {
    let mut driver = Driver::start();
    let (topic, unknown) = (driver.create(3, &[]), Topic::unknown());
    let good = Batch::of(&["v"]).encode();
    let mut corrupt = good.clone();
    *corrupt.last_mut().unwrap() ^= 1;
    let mut request = topic.produce(&[
        (0, good.clone()),
        (1, corrupt),
        (2, good.clone()),
        (3, good.clone()),
        (-1, good.clone()),
    ]);
    request
        .topic_data
        .extend(unknown.produce(&[(0, good)]).topic_data);

    let mut answers = Vec::new();
    for response in driver.call(PRODUCE, &request).responses {
        let known = response.name == topic.name;
        answers.extend(
            response
                .partition_responses
                .iter()
                .map(|answer| (known, answer.index, answer.error_code)),
        );
    }
    answers.sort();
    let missing = code::UNKNOWN_TOPIC_OR_PARTITION;
    let expected = [
        (false, 0, missing),
        (true, -1, missing),
        (true, 0, 0),
        (true, 1, code::CORRUPT_MESSAGE),
        (true, 2, 0),
        (true, 3, missing),
    ];
    assert_eq!(answers, expected);
    assert_eq!(
        [0, 1, 2].map(|partition| driver.watermarks(&topic, partition).1),
        [1, 0, 1]
    );
    assert_eq!(
        driver.describe(&unknown).error_code,
        missing,
        "a produce must not create a topic"
    );
}

#[test]
fn an_unknown_ack_level_stores_nothing() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    for acks in [2, -2] {
        let request = topic
            .produce(&[(0, Batch::of(&["v"]).encode())])
            .with_acks(acks);
        assert_eq!(
            driver.produce_one(PRODUCE, &request).error_code,
            code::INVALID_REQUIRED_ACKS
        );
    }
    assert_eq!(driver.watermarks(&topic, 0), (0, 0));
}

#[test]
fn zstd_needs_version_7() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    let request = topic.produce(&[(0, Batch::of(&["v"]).compressed(Codec::Zstd).encode())]);
    assert_eq!(
        driver.produce_one(6, &request).error_code,
        code::UNSUPPORTED_COMPRESSION_TYPE
    );
    let answer = driver.produce_one(7, &request);
    assert_eq!((answer.error_code, answer.base_offset), (0, 0));
}

#[test]
fn max_message_bytes_bounds_the_whole_batch_as_sent() {
    let mut driver = Driver::start();
    let limit = Batch::sized(1000).encode().len().to_string();
    let topic = driver.create(1, &[("max.message.bytes", &limit)]);
    assert_eq!(
        driver.produce(&topic, 0, &Batch::sized(1001)),
        Err(code::MESSAGE_TOO_LARGE)
    );
    assert_eq!(driver.produce(&topic, 0, &Batch::sized(1000)), Ok(0));
    assert_eq!(
        driver.produce(&topic, 0, &Batch::sized(10_000).compressed(Codec::Gzip)),
        Ok(1)
    );
}

#[test]
fn the_default_batch_limit_is_1048588_bytes() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    let overhead = Batch::sized(1_000_000).encode().len() - 1_000_000;
    assert_eq!(
        driver.produce(&topic, 0, &Batch::sized(1_048_589 - overhead)),
        Err(code::MESSAGE_TOO_LARGE)
    );
    assert_eq!(
        driver.produce(&topic, 0, &Batch::sized(1_048_588 - overhead)),
        Ok(0)
    );
}

#[test]
fn a_batch_larger_than_a_segment_is_refused() {
    let mut driver = Driver::start();
    let topic = driver.create(
        1,
        &[
            ("segment.bytes", "1048576"),
            ("max.message.bytes", "2000000"),
        ],
    );
    assert_eq!(
        driver.produce(&topic, 0, &Batch::sized(1_100_000)),
        Err(code::RECORD_LIST_TOO_LARGE)
    );
}

#[test]
fn a_wrong_max_timestamp_is_recomputed_with_the_crc() {
    let mut driver = Driver::start();
    let now = now_ms();
    for codec in Codec::ALL {
        let topic = driver.create(1, &[]);
        let right = Batch::stamped(&[now, now + 20, now + 10]).compressed(codec);
        for (offset, max_timestamp) in [(0, -1), (3, now + 999)] {
            assert_eq!(
                driver.produce(
                    &topic,
                    0,
                    &Batch {
                        max_timestamp,
                        ..right.clone()
                    }
                ),
                Ok(offset)
            );
        }
        assert_eq!(
            driver.read_all(&topic, 0),
            [right.clone().stored_at(0), right.stored_at(3)]
        );
    }
}

#[test]
fn log_append_time_replaces_the_producers_timestamps() {
    let mut driver = Driver::start();
    for codec in [Codec::Plain, Codec::Lz4] {
        let topic = driver.create(1, &[("message.timestamp.type", "LogAppendTime")]);
        let sent = Batch::stamped(&[1000, now_ms() + 5 * HOUR_MS]).compressed(codec);
        let before = now_ms();
        let stamp = driver
            .produce_one(PRODUCE, &topic.produce(&[(0, sent.encode())]))
            .log_append_time_ms;
        assert!(
            (before..=now_ms()).contains(&stamp),
            "{stamp} is not the broker's time"
        );

        let expected = Batch {
            flags: LOG_APPEND_TIME,
            max_timestamp: stamp,
            ..sent.stored_at(0)
        };
        assert_eq!(driver.read_all(&topic, 0), [expected]);
        let found = driver.look_up(&topic, 0, 2000);
        assert_eq!((found.offset, found.timestamp), (0, stamp));
    }
}

#[test]
fn timestamps_outside_the_topics_window_are_refused() {
    let mut driver = Driver::start();
    let window = [
        ("message.timestamp.before.max.ms", "7200000"),
        ("message.timestamp.after.max.ms", "14400000"),
    ];
    let topic = driver.create(1, &window);
    let now = now_ms();
    for codec in [Codec::Plain, Codec::Gzip] {
        for outside in [now - 3 * HOUR_MS, now + 5 * HOUR_MS] {
            let batch = Batch::stamped(&[now, outside, now]).compressed(codec);
            assert_eq!(
                driver.produce(&topic, 0, &batch),
                Err(code::INVALID_TIMESTAMP)
            );
        }
    }
    assert_eq!(
        driver.produce(
            &topic,
            0,
            &Batch::stamped(&[now - HOUR_MS, now + 3 * HOUR_MS])
        ),
        Ok(0)
    );
    assert_eq!(
        driver.produce(&topic, 0, &Batch::stamped(&[-1])),
        Ok(2),
        "-1 means no timestamp"
    );
}

#[test]
fn by_default_a_timestamp_may_be_any_age_but_at_most_an_hour_ahead() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    assert_eq!(
        driver.produce(&topic, 0, &Batch::stamped(&[now_ms() + 2 * HOUR_MS])),
        Err(code::INVALID_TIMESTAMP)
    );
    assert_eq!(
        driver.produce(&topic, 0, &Batch::stamped(&[1, now_ms() + HOUR_MS / 2])),
        Ok(0)
    );
}
