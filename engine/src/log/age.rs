//! How old a log's records are, for rolling segments and for the lags of compaction.
//!
//! Age goes by record timestamps, as in Kafka, and by the time of the append where records have
//! none. A deadline also passes once the append is that old, so that no producer's clock stalls it.

use super::millis;
use super::state::State;
use crate::format::Batch;
use crate::segment::{Index, Segment};

impl Segment {
    /// The time of its newest record.
    pub(super) fn newest_ms(&self) -> i64 {
        stamped(self.max_timestamp).unwrap_or(self.last_append_ms)
    }

    /// The time from which a rolled segment has waited.
    pub(super) fn oldest_ms(&self) -> i64 {
        self.first_append_ms.min(self.newest_ms())
    }
}

impl<F> State<F> {
    /// Whether the active segment is too old to take `batch`. Timestamps are compared with one
    /// another and never with the clock, or a copy of old records would roll at every batch.
    pub fn is_too_old_for(&self, batch: &Batch, now_ms: i64) -> bool {
        let active = self.summary.active();
        let config = &self.config;
        let max_lag = config.compaction.as_ref().and_then(|it| it.max_lag);
        let max_span = max_lag.map_or(config.segment_age, |lag| lag.min(config.segment_age));
        let span_ms = (self.first_timestamp)
            .map(|first| batch.header.max_timestamp.get().saturating_sub(first));
        span_ms.is_some_and(|span_ms| span_ms > millis(max_span))
            || now_ms.saturating_sub(active.first_append_ms) > millis(config.segment_age)
    }

    /// Moves the active segment's first append time back to its first record's timestamp, if that
    /// is earlier. Call it before a roll: compaction's maximum lag counts from that time.
    pub fn backdate_active(&mut self) {
        let active = (self.summary.segments.back_mut()).expect("a log has a segment");
        if let Some(timestamp) = self.first_timestamp {
            active.first_append_ms = active.first_append_ms.min(timestamp);
        }
    }
}

/// An estimate of the first timestamp of a segment that was begun before the log was opened. It is
/// the newest timestamp before the first index entry, which takes no read to find.
pub(super) fn early_timestamp(segment: &Segment, index: &Index) -> Option<i64> {
    let before_entry = index
        .after(0)
        .map(|boundary| boundary.offset)
        .map(|at| index.by_offset(at).1);
    (before_entry.and_then(stamped)).or(stamped(segment.max_timestamp))
}

/// The timestamp, unless it is negative, which means that the records have none.
pub(super) fn stamped(timestamp: i64) -> Option<i64> {
    (timestamp >= 0).then_some(timestamp)
}
