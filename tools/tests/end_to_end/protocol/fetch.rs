//! Fetch without a fetch session: errors, byte limits and waiting.

use std::time::{Duration, Instant};

use kafka_protocol::messages::FetchRequest;

use crate::batch::{Batch, Codec};
use crate::driver::{Driver, FETCH, FOR_EVER_MS, Topic, batches, code};

/// How many whole batches each partition answered with, in order of partition.
fn batch_counts(driver: &mut Driver, request: &FetchRequest) -> Vec<usize> {
    let mut partitions = driver.call(FETCH, request).responses.remove(0).partitions;
    partitions.sort_by_key(|partition| partition.partition_index);
    partitions
        .iter()
        .map(|partition| batches(partition).len())
        .collect()
}

fn limited(
    mut request: FetchRequest,
    max_bytes: usize,
    partition_max_bytes: usize,
) -> FetchRequest {
    for partition in &mut request.topics[0].partitions {
        partition.partition_max_bytes = partition_max_bytes as i32;
    }
    request.with_max_bytes(max_bytes as i32)
}

#[test]
fn every_version_reads_from_the_batch_that_holds_the_offset() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    let stored = [0, 2, 4].map(|offset| {
        let batch = Batch::of(&["a", "b"]);
        assert_eq!(driver.produce(&topic, 0, &batch), Ok(offset));
        batch.stored_at(offset)
    });
    for version in 4..=13 {
        for isolation_level in [0, 1] {
            let response = driver.call(
                version,
                &topic.fetch(&[(0, 3)]).with_isolation_level(isolation_level),
            );
            assert_eq!((response.error_code, response.session_id), (0, 0));
            let named = &response.responses[0];
            assert!(if version < 13 {
                named.topic == topic.name
            } else {
                named.topic_id == topic.id
            });
            let answer = &named.partitions[0];
            assert_eq!(
                (
                    answer.error_code,
                    answer.high_watermark,
                    answer.last_stable_offset
                ),
                (0, 6, 6)
            );
            assert_eq!(answer.log_start_offset, if version >= 5 { 0 } else { -1 });
            assert_eq!(answer.preferred_read_replica.0, -1);
            assert_eq!(
                answer.aborted_transactions,
                (isolation_level == 1).then(Vec::new)
            );
            assert_eq!(batches(answer), stored[1..]);
        }
    }
}

#[test]
fn empty_unknown_and_out_of_range_have_records_of_length_0() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    for version in 4..=13 {
        let unknown_topic = if version < 13 {
            code::UNKNOWN_TOPIC_OR_PARTITION
        } else {
            code::UNKNOWN_TOPIC_ID
        };
        for (request, error, high_watermark) in [
            (topic.fetch(&[(0, 0)]), 0, 0),
            (topic.fetch(&[(1, 0)]), code::UNKNOWN_TOPIC_OR_PARTITION, -1),
            (Topic::unknown().fetch(&[(0, 0)]), unknown_topic, -1),
            (topic.fetch(&[(0, 1)]), code::OFFSET_OUT_OF_RANGE, -1),
            (topic.fetch(&[(0, -1)]), code::OFFSET_OUT_OF_RANGE, -1),
        ] {
            let answer = driver.fetch_one(version, &request);
            assert_eq!(
                (answer.error_code, answer.high_watermark),
                (error, high_watermark),
                "v{version}"
            );
            assert_eq!(answer.records.as_deref(), Some(&[][..]));
        }
    }
}

#[test]
fn only_the_first_partition_with_data_may_exceed_the_limits() {
    let mut driver = Driver::start();
    let topic = driver.create(3, &[]);
    for partition in [1, 1, 2, 2] {
        driver
            .produce(&topic, partition, &Batch::sized(100_000))
            .unwrap();
    }
    let forwards = topic.fetch(&[(0, 0), (1, 0), (2, 0)]);
    for (max_bytes, partition_max_bytes) in [(1024, 1024), (1 << 20, 1024), (1024, 1 << 20), (0, 0)]
    {
        let request = limited(forwards.clone(), max_bytes, partition_max_bytes);
        assert_eq!(
            batch_counts(&mut driver, &request),
            [0, 1, 0],
            "{max_bytes}, {partition_max_bytes}"
        );
    }
    let backwards = limited(topic.fetch(&[(2, 0), (1, 0), (0, 0)]), 1024, 1024);
    assert_eq!(batch_counts(&mut driver, &backwards), [0, 0, 1]);
}

#[test]
fn partitions_share_max_bytes_in_request_order() {
    let mut driver = Driver::start();
    let topic = driver.create(3, &[]);
    let batch = Batch::sized(1000);
    let size = batch.encode().len();
    for n in 0..12 {
        driver.produce(&topic, n % 3, &batch).unwrap();
    }
    let request = limited(topic.fetch(&[(0, 0), (1, 0), (2, 0)]), 5 * size, 3 * size);
    assert_eq!(batch_counts(&mut driver, &request), [3, 2, 0]);
}

#[test]
fn a_fetch_at_the_end_waits_out_max_wait_ms() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    driver.produce(&topic, 0, &Batch::of(&["v"])).unwrap();
    let sent = Instant::now();
    let answer = driver.fetch_one(FETCH, &topic.fetch(&[(0, 1)]).with_max_wait_ms(300));
    // A lower bound, which no load on the machine can break.
    assert!(sent.elapsed() >= Duration::from_millis(250));
    assert_eq!(
        (answer.error_code, answer.high_watermark, batches(&answer)),
        (0, 1, vec![])
    );
}

#[test]
fn a_waiting_fetch_returns_when_data_lands_in_any_of_its_partitions() {
    let mut driver = Driver::start();
    let topic = driver.create(4, &[]);
    let mut consumer = Driver::connect(&driver.address);
    let mut positions = [(0, 0), (1, 0), (2, 0), (3, 0)];
    for partition in 0..4 {
        let pending = consumer
            .client
            .send(
                FETCH,
                &topic.fetch(&positions).with_max_wait_ms(FOR_EVER_MS),
            )
            .unwrap();
        let batch = Batch::of(&["wake up"]);
        driver.produce(&topic, partition, &batch).unwrap();
        let answers = consumer
            .client
            .receive(pending)
            .unwrap()
            .responses
            .remove(0)
            .partitions;
        assert_eq!(answers.len(), 4);
        assert_eq!(batches(&answers[partition as usize]), [batch.stored_at(0)]);
        positions[partition as usize].1 = 1;
    }
}

#[test]
fn min_bytes_counts_across_partitions() {
    let mut driver = Driver::start();
    let topic = driver.create(2, &[]);
    let mut consumer = Driver::connect(&driver.address);
    let request = topic
        .fetch(&[(0, 0), (1, 0)])
        .with_min_bytes(2500)
        .with_max_wait_ms(FOR_EVER_MS);
    let pending = consumer.client.send(FETCH, &request).unwrap();
    for partition in [0, 1, 0] {
        driver
            .produce(&topic, partition, &Batch::sized(1000))
            .unwrap();
    }
    let answers = consumer
        .client
        .receive(pending)
        .unwrap()
        .responses
        .remove(0)
        .partitions;
    assert_eq!(
        (batches(&answers[0]).len(), batches(&answers[1]).len()),
        (2, 1)
    );
}

#[test]
fn less_than_min_bytes_is_delivered_after_the_wait() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    driver.produce(&topic, 0, &Batch::of(&["v"])).unwrap();
    let request = topic
        .fetch(&[(0, 0)])
        .with_min_bytes(100_000)
        .with_max_wait_ms(100);
    assert_eq!(batch_counts(&mut driver, &request), [1]);
}

#[test]
fn a_fetch_does_not_wait_with_an_error_no_min_bytes_or_no_partitions() {
    let mut driver = Driver::start();
    let topic = driver.create(2, &[]);
    let waiting = |request: FetchRequest| request.with_max_wait_ms(FOR_EVER_MS);
    assert_eq!(
        batch_counts(&mut driver, &waiting(topic.fetch(&[(0, 0), (1, 5)]))),
        [0, 0]
    );
    assert_eq!(
        batch_counts(
            &mut driver,
            &waiting(topic.fetch(&[(0, 0)]).with_min_bytes(0))
        ),
        [0]
    );
    assert_eq!(
        driver
            .call(FETCH, &waiting(topic.fetch(&[]).with_topics(vec![])))
            .responses,
        []
    );
}

#[test]
fn deleting_a_topic_ends_the_fetches_that_wait_on_it() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    let mut consumer = Driver::connect(&driver.address);
    let pending = consumer
        .client
        .send(FETCH, &topic.fetch(&[(0, 0)]).with_max_wait_ms(FOR_EVER_MS))
        .unwrap();
    driver.delete(&topic);
    assert_ne!(
        consumer.client.receive(pending).unwrap().responses[0].partitions[0].error_code,
        0
    );
}

#[test]
fn a_producers_zstd_is_served_at_any_version() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    let batch = Batch::of(&["v"]).compressed(Codec::Zstd);
    driver.produce(&topic, 0, &batch).unwrap();
    for version in [4, 9, 10] {
        let answer = driver.fetch_one(version, &topic.fetch(&[(0, 0)]));
        assert_eq!(
            (answer.error_code, batches(&answer)),
            (0, vec![batch.clone().stored_at(0)])
        );
    }
}
