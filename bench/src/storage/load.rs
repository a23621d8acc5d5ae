//! What the engine is given to write, and so what it must give back.

use std::time::Duration;

use penstock_engine::format::{Batch, BatchBuilder, Compression};
use penstock_engine::{FlushPolicy, LogConfig};
use serde::Serialize;

use super::check_limits;
use crate::error::Error;
use crate::workload::{seconds, within};

const MAX_BATCH_BYTES: u64 = 16 << 20;
/// A prime, so that a batch which is misplaced by any round number of places is noticed.
const DISTINCT_BATCHES: u64 = 13;

/// A closed loop of appends to the logs of one thread.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct EngineLoad {
    /// How many logs.
    pub partitions: u32,
    /// The size of a record's value in bytes.
    pub record_size: usize,
    /// The records in each batch.
    pub batch_records: u32,
    /// How many batches of each log are appended and not yet held.
    pub in_flight: u32,
    /// A topic's `flush.messages`. With neither this nor `flush_ms`, everything is synced.
    pub flush_messages: Option<u64>,
    /// A topic's `flush.ms`.
    pub flush_ms: Option<u64>,
    /// How long each run appends.
    #[serde(rename = "duration_s", serialize_with = "seconds")]
    pub duration: Duration,
    /// A run ends early rather than append more bytes than this.
    pub max_disk: u64,
}

impl Default for EngineLoad {
    fn default() -> EngineLoad {
        EngineLoad {
            partitions: 16,
            record_size: 1024,
            batch_records: 1,
            in_flight: 2,
            flush_messages: None,
            flush_ms: None,
            duration: Duration::from_secs(3),
            max_disk: 2 << 30,
        }
    }
}

impl EngineLoad {
    pub(super) fn validate(&self) -> Result<(), Error> {
        check_limits(self.duration, self.max_disk)?;
        within("--partitions", self.partitions, 1, 100_000)?;
        within("--record-size", self.record_size, 1, MAX_BATCH_BYTES as _)?;
        within("--batch-records", self.batch_records, 1, 1_000_000)?;
        within("--in-flight", self.in_flight, 1, 1024)?;
        if u64::from(self.batch_records) * self.record_size as u64 > MAX_BATCH_BYTES {
            return Err(Error::Options(format!(
                "--batch-records {} of --record-size {} make a batch of more than 16 MiB",
                self.batch_records, self.record_size
            )));
        }
        Ok(())
    }

    pub(super) fn log_config(&self) -> LogConfig {
        let mut config = LogConfig::default();
        if self.flush_messages.is_some() || self.flush_ms.is_some() {
            config.flush = FlushPolicy {
                messages: self.flush_messages,
                interval: self.flush_ms.map(Duration::from_millis),
            };
        }
        config
    }
}

/// The batches of every log. They are built once and shared, so that a run costs only what the
/// engine does, and their order is a rule, so that checking them takes no memory.
pub(super) struct Script(Vec<Batch>);

impl Script {
    pub(super) fn new(load: &EngineLoad) -> Script {
        let (mut random, mut value) = (fastrand::Rng::new(), vec![0; load.record_size]);
        let build = |timestamp_ms| {
            let mut builder = BatchBuilder::new(Compression::None);
            for _ in 0..load.batch_records {
                random.fill(&mut value);
                builder.push(timestamp_ms, None, Some(&value));
            }
            let batch = Batch::split(&mut builder.finish()).ok().flatten();
            batch.expect("the builder makes whole batches")
        };
        Script((0..DISTINCT_BATCHES as i64).map(build).collect())
    }

    /// The stored size of any one batch.
    pub(super) fn batch_bytes(&self) -> u64 {
        self.0[0].size() as u64
    }

    /// The batch that has the place `number` in `partition`.
    pub(super) fn batch(&self, partition: usize, number: u64) -> Batch {
        self.0[((partition as u64 + number) % DISTINCT_BATCHES) as usize].clone()
    }
}
