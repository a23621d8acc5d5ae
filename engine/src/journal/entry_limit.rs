//! Decides which commits are written twice, first to the journal and later to their segment.
//!
//! The journal saves a commit the requests of its own sync, but writes its bytes twice. That pays
//! while the bytes take less time than one durable write does, so the limit follows the measured
//! latency of the journal's writes. With a fixed limit, a log on a disk with slow syncs would
//! gather too much for the journal during each segment sync, and never return to the journal.

use std::cell::Cell;
use std::time::Duration;

/// The bandwidth of a modest disk, in bytes a microsecond. A single write can't measure the real
/// one, since volumes allow bursts and other stores share them.
const BYTES_PER_MICROSECOND: u128 = 128;
/// Below this, a sync costs more in CPU time than the copy does, however fast the disk is.
const LOWEST_BYTES: u128 = 128 << 10;
/// Caps the limit in case the disk has been busy during every write measured so far.
const HIGHEST_BYTES: u128 = 256 << 10;

/// The most that one log hands to the journal at a time.
#[derive(Default)]
pub(super) struct EntryLimit {
    /// The lowest latency seen. Slower writes also waited in the disk's queue, which is no reason
    /// to journal more.
    quickest_write: Cell<Option<Duration>>,
}

impl EntryLimit {
    pub fn bytes(&self) -> usize {
        let latency = self.quickest_write.get().unwrap_or_default();
        (latency.as_micros() * BYTES_PER_MICROSECOND).clamp(LOWEST_BYTES, HIGHEST_BYTES) as usize
    }

    pub fn note_write(&self, took: Duration) {
        let quickest = self.quickest_write.get().map_or(took, |it| it.min(took));
        self.quickest_write.set(Some(quickest));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_after(micros: &[u64]) -> usize {
        let limit = EntryLimit::default();
        for took in micros {
            limit.note_write(Duration::from_micros(*took));
        }
        limit.bytes()
    }

    #[test]
    fn the_limit_follows_the_quickest_write_within_its_bounds() {
        assert_eq!(limit_after(&[]), 128 << 10);
        assert_eq!(limit_after(&[100]), 128 << 10);
        assert_eq!(limit_after(&[9000, 1500, 50_000]), 192_000);
        assert_eq!(limit_after(&[20_000]), 256 << 10);
    }
}
