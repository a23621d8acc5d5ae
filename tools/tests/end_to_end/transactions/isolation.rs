//! Fetch and ListOffsets at `read_committed`.

use super::fixture::{NOTHING, READ_COMMITTED, aborted, for_each_version, shown, visible};
use crate::batch::{Batch, now_ms};
use crate::driver::{Driver, FETCH, FOR_EVER_MS, LATEST, batches};

#[test]
fn an_open_transaction_hides_everything_from_its_first_offset_on() {
    for_each_version(|fixture| {
        let mut producer = fixture.producer();
        fixture.write_plain(0, "before");
        producer.write(0, "inside");
        producer.write(1, "elsewhere");
        let later = now_ms() + 600_000;
        let stamped = Batch::stamped(&[later]);
        assert_eq!(fixture.driver.produce(&fixture.topic, 0, &stamped), Ok(2));

        for (offset, expected) in [(0, &["before"][..]), (1, &[]), (2, &[]), (3, &[])] {
            let answer = fixture.fetch_committed(0, offset);
            assert_eq!((answer.last_stable_offset, answer.high_watermark), (1, 3));
            assert_eq!(Vec::from_iter(batches(&answer).iter().map(shown)), expected);
        }
        assert_eq!(fixture.visible(1), NOTHING);
        assert_eq!(fixture.look_up_committed(0, LATEST), 1);
        assert_eq!(fixture.look_up_committed(0, later), -1);

        assert_eq!(fixture.log(0), ["before", "inside", "stamped"]);
        assert_eq!(fixture.driver.look_up(&fixture.topic, 0, later).offset, 2);

        fixture.end(&mut producer, true);
        assert_eq!(fixture.visible(0), ["before", "inside", "stamped"]);
        assert_eq!(fixture.visible(1), ["elsewhere"]);
        assert_eq!(fixture.look_up_committed(0, LATEST), 4);
        assert_eq!(fixture.look_up_committed(0, later), 2);
    });
}

#[test]
fn a_fetch_lists_the_aborted_transactions_that_it_overlaps() {
    for_each_version(|fixture| {
        let (mut long, mut short) = (fixture.producer(), fixture.producer());
        long.write(0, "long 0");
        short.write(0, "short 1");
        fixture.end(&mut short, false);
        short.write(0, "short 3");
        fixture.end(&mut short, true);
        long.write(0, "long 5");
        assert_eq!(fixture.look_up_committed(0, LATEST), 0);
        fixture.end(&mut long, false);
        long.write(0, "long 7");
        fixture.end(&mut long, true);

        assert_eq!(fixture.visible(0), ["short 3", "long 7"]);
        let both = [(long.id, 0), (short.id, 1)];
        for (offset, count) in [(0, 2), (2, 2), (3, 1), (6, 1), (7, 0)] {
            let listed = aborted(&fixture.fetch_committed(0, offset));
            assert_eq!(listed, both[..count], "from offset {offset}");
        }
        let uncommitted = fixture.topic.fetch(&[(0, 0)]);
        assert_eq!(aborted(&fixture.driver.fetch_one(FETCH, &uncommitted)), []);
    });
}

#[test]
fn a_waiting_fetch_is_answered_when_the_transaction_ends() {
    for_each_version(|fixture| {
        for (partition, commit, expected) in [(0, true, &["value"][..]), (1, false, &[])] {
            let mut producer = fixture.producer();
            producer.write(partition, "value");
            let request = (fixture.topic.fetch(&[(partition, 0)]))
                .with_isolation_level(READ_COMMITTED)
                .with_max_wait_ms(FOR_EVER_MS);
            let mut reader = Driver::connect(&fixture.driver.address);
            let pending = reader.client.send(FETCH, &request).unwrap();
            fixture.end(&mut producer, commit);
            let response = reader.client.receive(pending).unwrap();
            let answer = &response.responses[0].partitions[0];
            assert_eq!((answer.last_stable_offset, batches(answer).len()), (2, 2));
            assert_eq!(visible(answer), expected);
        }
    });
}
