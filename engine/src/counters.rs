//! A store's counts and timings of syncs, for metrics.

use std::time::Duration;

use crate::Histogram;

/// What a store has done to make records durable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Syncs of segments.
    pub syncs: u64,
    /// Durable writes to the journal.
    pub journal_writes: u64,
    /// Batches that went to the journal ahead of their segment.
    pub buffered_batches: u64,
}

/// The syncs of one kind that have succeeded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Syncs {
    /// How long each took.
    pub micros: Histogram,
    /// How much each wrote out.
    pub bytes: Histogram,
}

impl Syncs {
    pub(crate) fn record(&mut self, took: Duration, bytes: u64) {
        self.micros.record(took.as_micros() as u64);
        self.bytes.record(bytes);
    }
}
