//! Fetch and ListOffsets at `read_committed`.

use super::scene::{NOTHING, READ_COMMITTED, aborted, for_each_version, shown, visible};
use crate::batch::{Batch, now_ms};
use crate::driver::{Driver, FETCH, FOR_EVER_MS, LATEST, batches};

#[test]
fn an_open_transaction_hides_everything_from_its_first_offset_on() {
    for_each_version(|scene| {
        let mut producer = scene.producer();
        scene.write_plain(0, "before");
        producer.write(0, "inside");
        producer.write(1, "elsewhere");
        let later = now_ms() + 600_000;
        let stamped = Batch::stamped(&[later]);
        assert_eq!(scene.driver.produce(&scene.topic, 0, &stamped), Ok(2));

        for (offset, expected) in [(0, &["before"][..]), (1, &[]), (2, &[]), (3, &[])] {
            let answer = scene.fetch_committed(0, offset);
            assert_eq!((answer.last_stable_offset, answer.high_watermark), (1, 3));
            assert_eq!(Vec::from_iter(batches(&answer).iter().map(shown)), expected);
        }
        assert_eq!(scene.visible(1), NOTHING);
        assert_eq!(scene.look_up_committed(0, LATEST), 1);
        assert_eq!(scene.look_up_committed(0, later), -1);

        assert_eq!(scene.log(0), ["before", "inside", "stamped"]);
        assert_eq!(scene.driver.look_up(&scene.topic, 0, later).offset, 2);

        scene.end(&mut producer, true);
        assert_eq!(scene.visible(0), ["before", "inside", "stamped"]);
        assert_eq!(scene.visible(1), ["elsewhere"]);
        assert_eq!(scene.look_up_committed(0, LATEST), 4);
        assert_eq!(scene.look_up_committed(0, later), 2);
    });
}

#[test]
fn a_fetch_lists_the_aborted_transactions_that_it_overlaps() {
    for_each_version(|scene| {
        let (mut long, mut short) = (scene.producer(), scene.producer());
        long.write(0, "long 0");
        short.write(0, "short 1");
        scene.end(&mut short, false);
        short.write(0, "short 3");
        scene.end(&mut short, true);
        long.write(0, "long 5");
        assert_eq!(scene.look_up_committed(0, LATEST), 0);
        scene.end(&mut long, false);
        long.write(0, "long 7");
        scene.end(&mut long, true);

        assert_eq!(scene.visible(0), ["short 3", "long 7"]);
        let both = [(long.id, 0), (short.id, 1)];
        for (offset, count) in [(0, 2), (2, 2), (3, 1), (6, 1), (7, 0)] {
            let listed = aborted(&scene.fetch_committed(0, offset));
            assert_eq!(listed, both[..count], "from offset {offset}");
        }
        let uncommitted = scene.topic.fetch(&[(0, 0)]);
        assert_eq!(aborted(&scene.driver.fetch_one(FETCH, &uncommitted)), []);
    });
}

#[test]
fn a_waiting_fetch_is_answered_when_the_transaction_ends() {
    for_each_version(|scene| {
        for (partition, commit, expected) in [(0, true, &["value"][..]), (1, false, &[])] {
            let mut producer = scene.producer();
            producer.write(partition, "value");
            let request = (scene.topic.fetch(&[(partition, 0)]))
                .with_isolation_level(READ_COMMITTED)
                .with_max_wait_ms(FOR_EVER_MS);
            let mut reader = Driver::connect(&scene.driver.address);
            let pending = reader.client.send(FETCH, &request).unwrap();
            scene.end(&mut producer, commit);
            let response = reader.client.receive(pending).unwrap();
            let answer = &response.responses[0].partitions[0];
            assert_eq!((answer.last_stable_offset, batches(answer).len()), (2, 2));
            assert_eq!(visible(answer), expected);
        }
    });
}
