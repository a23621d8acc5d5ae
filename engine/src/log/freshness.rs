//! Tells the bytes that were written a moment ago from those that may have been on the disk since.
//!
//! `sendfile` verifies nothing, so a consumer's bytes are read and checked first. That would be
//! wasted on consumers at the log's end, whose bytes were checked on their way into the page cache.

use std::time::Duration;

use crate::Offset;

/// Writes are grouped in periods of this length. Those of the last two are fresh.
const PERIOD: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Freshness {
    /// `None` before the first write.
    periods: Option<Periods>,
    excluded_below: Offset,
}

#[derive(Clone, Copy)]
struct Periods {
    /// Where the writes of the period before the current one begin, if that was recent.
    earlier_from: Offset,
    current_from: Offset,
    current_since: Duration,
}

impl Freshness {
    pub fn note_write(&mut self, from: Offset, now: Duration) {
        let recent = self
            .periods
            .filter(|it| now < it.current_since + 2 * PERIOD);
        if recent.is_none_or(|it| now >= it.current_since + PERIOD) {
            self.periods = Some(Periods {
                earlier_from: recent.map_or(from, |it| it.current_from),
                current_from: from,
                current_since: now,
            });
        }
    }

    /// Notes that fresh bytes have left the cache. Once one reader has brought them back, nothing
    /// else would show that they came from the disk.
    pub fn note_eviction(&mut self) {
        self.periods = None;
    }

    /// Has the batches below `end` read before they are sent, however lately they were written.
    pub fn exclude_below(&mut self, end: Offset) {
        self.excluded_below = end;
    }

    /// Whether the batch at `offset` was written within the last two seconds, by this process.
    pub fn is_fresh(&self, offset: Offset, now: Duration) -> bool {
        (self.periods.filter(|_| offset >= self.excluded_below))
            .is_some_and(|it| offset >= it.earlier_from && now < it.current_since + 2 * PERIOD)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_is_fresh_for_half_a_second_at_least_and_two_at_most() {
        for gap_ms in [1, 70, 499, 500, 999, 1000, 5000] {
            let mut freshness = Freshness::default();
            let at = |n: u64| Duration::from_millis(n * gap_ms);
            for last in 0..1200 {
                freshness.note_write(Offset(last as i64), at(last));
                let now = at(last + 1) - Duration::from_millis(1);
                for write in 0..=last {
                    let age = now - at(write);
                    let is_fresh = freshness.is_fresh(Offset(write as i64), now);
                    assert!(
                        is_fresh || age >= PERIOD,
                        "{age:?} with a gap of {gap_ms} ms"
                    );
                    assert!(
                        !is_fresh || age < 4 * PERIOD,
                        "{age:?} with a gap of {gap_ms} ms"
                    );
                }
            }
        }
    }
}
