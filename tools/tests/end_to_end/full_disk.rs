//! A disk that runs out of room: by the broker's own writes, and then by another program's.

use std::fs;

use crate::batch::Batch;
use crate::broker::{Broker, eventually};
use crate::driver::{Driver, Topic, code};
use crate::image::Image;

const RESERVED_BYTES: u64 = 4 << 20;
const RECORD_BYTES: usize = 100_000;

/// A broker that has refused a produce for want of room.
struct Full {
    // The broker must go before its image does.
    broker: Broker,
    image: Image,
    /// Holds one record.
    small: Topic,
    /// Holds the rest.
    large: Topic,
    acknowledged: Vec<Batch>,
}

impl Full {
    fn start() -> Option<Full> {
        let image = Image::mount_or_skip()?;
        let reserved = format!("log.dir.reserved.bytes={RESERVED_BYTES}");
        // A larger journal would take the records too, and a restart would free that room.
        let broker = Broker::start_in(&image.root(), &[&reserved, "log.journal.bytes=65536"]);
        let mut driver = Driver::connect(&broker.address());
        let [small, large] = [(); 2].map(|()| driver.create(1, &[("segment.bytes", "1048576")]));
        assert_eq!(driver.produce(&small, 0, &Batch::of(&["v"])), Ok(0));
        let mut acknowledged = Vec::new();
        let refusal = loop {
            let batch = Batch::of(&[vec![acknowledged.len() as u8; RECORD_BYTES]]);
            match driver.produce(&large, 0, &batch) {
                Ok(offset) => acknowledged.push(batch.stored_at(offset)),
                Err(code) => break code,
            }
        };
        assert_eq!(refusal, code::KAFKA_STORAGE_ERROR);
        Some(Full {
            broker,
            image,
            small,
            large,
            acknowledged,
        })
    }

    fn driver(&self) -> Driver {
        let mut driver = Driver::connect(&self.broker.address());
        driver.wait_for_topic(&self.small);
        driver
    }

    #[track_caller]
    fn assert_reads_but_does_not_write(&self) {
        let mut driver = self.driver();
        assert_eq!(
            driver.produce(&self.large, 0, &Batch::sized(5 * RECORD_BYTES)),
            Err(code::KAFKA_STORAGE_ERROR)
        );
        // `assert_eq!` would print megabytes.
        assert!(driver.read_all(&self.large, 0) == self.acknowledged);
    }

    #[track_caller]
    fn assert_writes_resume(&self, topic: &Topic, offset: i64) {
        let (mut driver, batch) = (self.driver(), Batch::sized(5 * RECORD_BYTES));
        let answer = eventually("writes to resume", || {
            Some(driver.produce(topic, 0, &batch))
                .filter(|answer| *answer != Err(code::KAFKA_STORAGE_ERROR))
        });
        assert_eq!(answer, Ok(offset));
        assert!(driver.read_all(topic, 0).pop().unwrap().records == batch.records);
    }
}

#[test]
fn produce_is_refused_at_the_reserve_and_resumes_once_a_topic_is_deleted() {
    let Some(full) = Full::start() else { return };
    let free = full.image.free_bytes();
    assert!(free.abs_diff(RESERVED_BYTES) < 1 << 20, "{free} bytes free");
    full.assert_reads_but_does_not_write();
    full.driver().delete(&full.large);
    full.assert_writes_resume(&full.small, 1);
}

#[test]
fn with_no_block_free_fetch_restart_and_delete_topics_work() {
    let Some(mut full) = Full::start() else {
        return;
    };
    full.image.fill();
    full.assert_reads_but_does_not_write();
    for stop in [Broker::kill, Broker::terminate] {
        stop(&mut full.broker);
        full.image.fill();
        full.broker.restart(&[]);
        full.assert_reads_but_does_not_write();
    }
    full.image.fill();
    full.driver().delete(&full.large);
    full.assert_writes_resume(&full.small, 1);
}

#[test]
fn a_broker_started_with_no_block_free_takes_writes_once_there_is_room() {
    let Some(mut full) = Full::start() else {
        return;
    };
    let filler = full.image.fill();
    full.broker.kill();
    full.broker.restart(&["log.dir.reserved.bytes=1048576"]);
    full.assert_reads_but_does_not_write();
    fs::remove_file(filler).unwrap();
    full.assert_writes_resume(&full.large, full.acknowledged.len() as i64);
}
