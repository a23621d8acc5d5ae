//! Has the real engine write the data folders that the recovery targets then damage.

use bytes::Bytes;
use penstock_engine::format::{Batch, BatchBuilder, Compression, Marker};
use penstock_engine::{FlushPolicy, LeaderEpoch, LogConfig, StoreConfig};

use crate::fixture::{Fixture, Running, config, parse};

/// A forged position may lie gigabytes into a file, and the simulated drive has no holes.
const CAPACITY_BYTES: u64 = 1 << 20;

/// A store on an empty drive.
pub fn fixture(seed: u64, journal_bytes: u64) -> Fixture {
    let fixture = Fixture::with(seed, |store: &mut StoreConfig| {
        (store.journal_bytes, store.reserved_bytes) = (journal_bytes, 0);
    });
    fixture
        .drive
        .configure(|it| it.capacity_bytes = CAPACITY_BYTES);
    fixture
}

pub fn log_config(segment_bytes: u32) -> LogConfig {
    let mut config = config(FlushPolicy::ALWAYS, segment_bytes);
    config.index_interval_bytes = 200;
    config
}

pub fn bytes_of(batch: &Batch) -> Vec<u8> {
    let (header, records) = batch.parts();
    [header, records].concat()
}

/// The batch with this number in an endless mix: plain, idempotent, transactional, and a marker
/// that aborts and commits in turn. No two are alike.
pub fn batch(number: usize, value_bytes: usize) -> Batch {
    let (round, timestamp) = (number as i32 / 4, 1000 + number as i64);
    let mut builder = BatchBuilder::new(Compression::None);
    match number % 4 {
        0 => &mut builder,
        1 => builder.producer(7, 0, round * 2),
        2 => builder.producer(8, 0, round * 2).transactional(),
        _ => {
            let marker = Marker {
                commit: round % 2 == 1,
                coordinator_epoch: 1,
            };
            return Batch::from_marker(8, 0, marker, timestamp);
        }
    };
    let value = Bytes::from(vec![number as u8; value_bytes]);
    builder.push(timestamp, Some(b"key"), Some(&value));
    parse(builder.push(timestamp, None, None).finish())
}

/// A log as it was acknowledged.
#[derive(Default)]
pub struct Written {
    pub name: String,
    pub batches: Vec<Batch>,
    /// How many of the batches a checkpoint is known to cover.
    pub covered: usize,
    /// Whether the log was left with a damaged range in its checkpoint.
    pub is_damaged: bool,
}

impl Written {
    pub fn named(name: &str) -> Written {
        Written {
            name: name.to_owned(),
            ..Written::default()
        }
    }

    /// Appends the mix's next batch. Leader epochs rise from 1 to 3.
    pub fn append(&mut self, log: &Running, value_bytes: usize) {
        let number = self.batches.len();
        let epoch = LeaderEpoch((1 + number as i32 / 5).min(3));
        let batch = batch(number, value_bytes);
        let place = log.append(batch.clone(), epoch).unwrap();
        self.batches.push(batch.placed(place.base_offset, epoch));
    }
}
