//! ListOffsets, OffsetForLeaderEpoch, and fencing by leader epoch.

use crate::batch::{Batch, Codec};
use crate::driver::{Driver, EARLIEST, FETCH, LATEST, LIST_OFFSETS, MAX_TIMESTAMP, Topic, code};

/// Without this, retention would be entitled to delete records stamped in 1970.
const KEEP: &[(&str, &str)] = &[("retention.ms", "-1")];

/// The offset, timestamp and leader epoch that a look-up in partition 0 finds.
#[track_caller]
fn find(driver: &mut Driver, topic: &Topic, timestamp: i64) -> (i64, i64, i32) {
    let answer = driver.look_up(topic, 0, timestamp);
    assert_eq!(answer.error_code, 0);
    (answer.offset, answer.timestamp, answer.leader_epoch)
}

#[test]
fn a_new_topics_watermarks_are_0_and_0() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    let found =
        [EARLIEST, LATEST, MAX_TIMESTAMP, 0].map(|timestamp| find(&mut driver, &topic, timestamp));
    assert_eq!(found, [(0, -1, 0), (0, -1, 0), (-1, -1, -1), (-1, -1, -1)]);
}

#[test]
fn every_version_finds_the_ends_and_a_time() {
    let mut driver = Driver::start();
    let topic = driver.create(1, KEEP);
    driver
        .produce(&topic, 0, &Batch::stamped(&[1000, 2000, 3000]))
        .unwrap();
    for version in 1..=7 {
        for (wanted, offset, timestamp) in [(EARLIEST, 0, -1), (LATEST, 3, -1), (1500, 1, 2000)] {
            let request = topic
                .list_offsets(0, wanted)
                .with_isolation_level((version % 2 == 0).into());
            let answer = driver.list_one(version, &request);
            assert_eq!(
                (answer.error_code, answer.offset, answer.timestamp),
                (0, offset, timestamp)
            );
            assert_eq!(answer.leader_epoch, if version >= 4 { 0 } else { -1 });
        }
    }
}

#[test]
fn a_time_is_found_inside_a_batch_of_any_codec() {
    let mut driver = Driver::start();
    for codec in Codec::ALL {
        let topic = driver.create(1, KEEP);
        driver
            .produce(
                &topic,
                0,
                &Batch::stamped(&[1000, 2000, 3000]).compressed(codec),
            )
            .unwrap();
        let found = [0, 1500, 3000, 3001].map(|timestamp| find(&mut driver, &topic, timestamp));
        assert_eq!(
            found,
            [(0, 1000, 0), (1, 2000, 0), (2, 3000, 0), (-1, -1, -1)],
            "{codec:?}"
        );
    }
}

#[test]
fn with_timestamps_out_of_order_the_first_match_wins() {
    let mut driver = Driver::start();
    for codec in [Codec::Plain, Codec::Zstd] {
        let topic = driver.create(1, KEEP);
        for timestamps in [[1000, 5000, 2000], [3000, 9000, 9000], [9000, 4000, 8000]] {
            driver
                .produce(&topic, 0, &Batch::stamped(&timestamps).compressed(codec))
                .unwrap();
        }
        let found =
            [2000, 8000, MAX_TIMESTAMP].map(|timestamp| find(&mut driver, &topic, timestamp));
        assert_eq!(
            found,
            [(1, 5000, 0), (4, 9000, 0), (4, 9000, 0)],
            "{codec:?}"
        );
    }
}

#[test]
fn a_sentinel_that_the_version_lacks_is_unsupported() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    for (version, sentinel) in [(6, MAX_TIMESTAMP), (7, -4), (7, -100)] {
        let answer = driver.list_one(version, &topic.list_offsets(0, sentinel));
        assert_eq!(
            (answer.error_code, answer.offset),
            (code::UNSUPPORTED_VERSION, -1),
            "{sentinel}"
        );
    }
}

#[test]
fn unknown_partitions_have_no_offsets() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    for (topic, partition) in [(topic, 1), (Topic::unknown(), 0)] {
        let answer = driver.look_up(&topic, partition, LATEST);
        assert_eq!(
            (
                answer.error_code,
                answer.offset,
                answer.timestamp,
                answer.leader_epoch
            ),
            (code::UNKNOWN_TOPIC_OR_PARTITION, -1, -1, -1)
        );
    }
    assert_eq!(
        driver.end_of_epoch(4, &Topic::unknown(), -1, 0),
        (code::UNKNOWN_TOPIC_OR_PARTITION, -1, -1)
    );
}

#[test]
fn a_partition_listed_twice_is_an_invalid_request() {
    let mut driver = Driver::start();
    let mut request = driver.create(1, &[]).list_offsets(0, LATEST);
    request.topics[0].partitions.extend_from_within(..);
    assert_eq!(
        driver.list_one(LIST_OFFSETS, &request).error_code,
        code::INVALID_REQUEST
    );
}

#[test]
fn every_version_ends_the_current_epoch_at_the_log_end() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    assert_eq!(driver.end_of_epoch(4, &topic, -1, 0), (0, 0, 0));
    driver.produce(&topic, 0, &Batch::of(&["a", "b"])).unwrap();
    for version in 2..=4 {
        let ends = [0, 1, -1].map(|epoch| driver.end_of_epoch(version, &topic, 0, epoch));
        assert_eq!(ends, [(0, 0, 2), (0, -1, -1), (0, -1, -1)]);
    }
}

#[test]
fn readers_with_another_leader_epoch_are_fenced() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    for (epoch, error) in [(-1, 0), (0, 0), (1, code::UNKNOWN_LEADER_EPOCH)] {
        let mut fetch = topic.fetch(&[(0, 0)]);
        fetch.topics[0].partitions[0].current_leader_epoch = epoch;
        let mut list = topic.list_offsets(0, LATEST);
        list.topics[0].partitions[0].current_leader_epoch = epoch;
        let errors = [
            driver.fetch_one(FETCH, &fetch).error_code,
            driver.list_one(LIST_OFFSETS, &list).error_code,
            driver.end_of_epoch(4, &topic, epoch, 0).0,
        ];
        assert_eq!(errors, [error; 3], "epoch {epoch}");
    }
    // -1 asks for no check, so the only epochs older than a new topic's are below that.
    assert_eq!(
        driver.end_of_epoch(4, &topic, -2, 0).0,
        code::FENCED_LEADER_EPOCH
    );
}
