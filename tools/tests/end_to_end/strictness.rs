//! Input that Apache Kafka 4.4.0 accepts and Penstock refuses.

use crate::batch::{Batch, Codec, LOG_APPEND_TIME};
use crate::broker::Broker;
use crate::driver::{Driver, code};

/// Consumers would see repeated offsets, or offsets that belong to later batches.
#[test]
fn offset_deltas_must_count_up_from_0() {
    let broker = Broker::start(&[]);
    let mut driver = Driver::connect(&broker.address());
    let topic = driver.create(1, &[]);
    for codec in [Codec::Plain, Codec::Gzip] {
        for deltas in [[0, 0, 2], [0, 5, 9], [1, 0, 2], [-1, 1, 2]] {
            let mut batch = Batch::of(&["a", "b", "c"]).compressed(codec);
            for (record, delta) in batch.records.iter_mut().zip(deltas) {
                record.offset_delta = delta;
            }
            assert_eq!(
                driver.produce(&topic, 0, &batch),
                Err(code::INVALID_RECORD),
                "{deltas:?}"
            );
        }
    }
    assert_eq!(driver.watermarks(&topic, 0), (0, 0));
}

#[test]
fn a_client_cannot_pass_its_time_off_as_the_brokers() {
    let broker = Broker::start(&[]);
    let mut driver = Driver::connect(&broker.address());
    let topic = driver.create(1, &[]);
    let batch = Batch {
        flags: LOG_APPEND_TIME,
        ..Batch::of(&["v"])
    };
    assert_eq!(
        driver.produce(&topic, 0, &batch),
        Err(code::INVALID_TIMESTAMP)
    );
    assert_eq!(driver.watermarks(&topic, 0), (0, 0));
}
