//! The settings of compaction, scrubbing and recompression.

use std::time::Duration;

use penstock_engine::Compaction;
use penstock_engine::format::Compression;

use super::catalog::{
    CLEANER, CLEANER_BACKOFF, CLEANER_MEMORY, CLEANUP_POLICY, COMPRESSION, DIRTY_RATIO, GZIP_LEVEL,
    MAX_LAG, MIN_LAG, SCRUB_INTERVAL, SCRUB_RATE, TOMBSTONE_MS, ZSTD_LEVEL,
};
use super::error::ConfigError;
use super::list::items;
use super::setting::Setting;
use super::topic::Layers;
use super::values::{Values, number};

/// The broker's own settings for compaction.
#[derive(Clone, Debug)]
pub struct Cleaner {
    /// How often to see whether a pass is due, unless compaction is turned off.
    pub interval: Option<Duration>,
    /// For the whole broker.
    pub memory_bytes: usize,
}

impl Cleaner {
    pub(super) fn of(values: &Values) -> Cleaner {
        let interval = values.duration(CLEANER_BACKOFF);
        Cleaner {
            interval: (values.text(CLEANER) == "true").then_some(interval),
            memory_bytes: values.size(CLEANER_MEMORY),
        }
    }
}

/// How often and how fast stored batches are checked.
#[derive(Clone, Copy, Debug)]
pub struct Scrubber {
    /// From the end of one pass to the start of the next.
    pub interval: Duration,
    /// For the whole broker.
    pub bytes_per_second: u64,
}

impl Scrubber {
    pub(super) fn of(values: &Values) -> Option<Scrubber> {
        let interval = Duration::from_millis(values.number(SCRUB_INTERVAL).try_into().ok()?);
        Some(Scrubber {
            // A shard whose logs are empty must still pause.
            interval: interval.max(Duration::from_millis(10)),
            bytes_per_second: values.number(SCRUB_RATE) as u64,
        })
    }
}

impl Layers<'_> {
    /// Whether `cleanup.policy` has this word.
    pub(super) fn cleans_by(&self, policy: &str) -> bool {
        items(&self.text(CLEANUP_POLICY)).any(|word| word == policy)
    }

    pub(super) fn compaction(&self) -> Option<Compaction> {
        let duration = |setting| Duration::from_millis(self.number(setting) as u64);
        let mut policy = Compaction::default();
        policy.min_dirty_ratio = self.text(DIRTY_RATIO).parse().expect("a checked ratio");
        policy.min_lag = duration(MIN_LAG);
        policy.max_lag = (self.number(MAX_LAG) < i64::MAX).then(|| duration(MAX_LAG));
        policy.tombstone_retention = duration(TOMBSTONE_MS);
        self.cleans_by("compact").then_some(policy)
    }

    pub(super) fn check_lags(&self) -> Result<(), ConfigError> {
        let min = self.number(MIN_LAG);
        let max = self.number(MAX_LAG);
        if min > max {
            return Err(ConfigError::new(format!(
                "min.compaction.lag.ms is {min}, which is more than max.compaction.lag.ms, {max}"
            )));
        }
        Ok(())
    }

    /// The codec and level of stored batches, unless that is up to the producer.
    pub(super) fn compression(&self) -> Option<(Compression, Option<i32>)> {
        let level = |setting| Some(self.number(setting) as i32);
        match &*self.text(COMPRESSION) {
            "uncompressed" => Some((Compression::None, None)),
            "gzip" => Some((Compression::Gzip, level(GZIP_LEVEL))),
            "snappy" => Some((Compression::Snappy, None)),
            "lz4" => Some((Compression::Lz4, None)),
            "zstd" => Some((Compression::Zstd, level(ZSTD_LEVEL))),
            _ => None,
        }
    }

    fn text(&self, setting: &Setting) -> String {
        self.value(setting).unwrap_or_default()
    }

    fn number(&self, setting: &Setting) -> i64 {
        number(&self.text(setting))
    }
}
