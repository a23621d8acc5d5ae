//! How far compaction has come, here and on the other replicas. It is part of the checkpoint.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Horizon;
use crate::Offset;
use crate::disk::files;
use crate::segment::{self, Segment};

/// Times are kept to a precision of the tombstones' retention divided by this, which bounds the
/// number of entries in `Progress::everywhere`.
const STEPS: i64 = 16;

/// What replicas tell one another of their retention and compaction. See
/// [`Log::follow`](crate::Log::follow).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cleanup {
    /// The log start offset is at least this, even after a crash.
    pub start: Offset,
    /// Compaction has covered the offsets below this: no record remains that a record there
    /// supersedes, or that a marker there aborts.
    pub compacted: Offset,
    /// Every replica's `compacted` has reached this offset.
    pub compacted_everywhere: Offset,
    /// No record has been removed in favour of a record at or after this offset.
    pub reach: Offset,
}

/// A new segment that is to replace those with the same offsets.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Swap {
    pub segment: Segment,
    /// The end of the offsets whose keys the compaction pass used. See [`Cleanup::reach`].
    pub reach: Offset,
}

impl Swap {
    /// Where a segment's replacement is written.
    pub fn path(folder: &Path, segment: &Segment) -> PathBuf {
        let extension = format!("{}.{}", segment.rewrite, files::UNFINISHED);
        segment::log_path(folder, segment.base).with_extension(extension)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub compacted: Offset,
    pub reach: Offset,
    /// Offsets that every replica had compacted up to, each with the Unix time in milliseconds at
    /// which that was learnt. Offsets and times both increase.
    everywhere: VecDeque<(Offset, i64)>,
    /// The first tombstone, and the first marker without data, that the last pass had to keep.
    pub first_tombstone: Option<Offset>,
    pub first_spent_marker: Option<Offset>,
    /// How many swaps there have been.
    pub rewrites: u64,
    /// The swap that is under way. Its file is complete and synced, so recovery can finish it.
    pub swap: Option<Swap>,
}

impl Progress {
    pub fn everywhere(&self) -> Offset {
        self.everywhere.back().map_or(Offset(0), |(end, _)| *end)
    }

    pub fn note_everywhere(&mut self, end: Offset, now_ms: i64, retention_ms: i64) {
        let times = &mut self.everywhere;
        let age = |(_, at_ms): &(Offset, i64)| now_ms.saturating_sub(*at_ms);
        // Dropping an entry only makes the tombstones below it wait for the next.
        let last_but_one = times.iter().nth_back(1);
        if last_but_one.is_some_and(|entry| age(entry) < retention_ms / STEPS) {
            times.pop_back();
        }
        times.push_back((end, now_ms));
        while times.get(1).is_some_and(|entry| age(entry) >= retention_ms) {
            times.pop_front();
        }
    }

    /// Which tombstones and markers a pass that begins now may remove.
    pub fn horizon(&self, now_ms: i64, retention_ms: i64) -> Horizon {
        let has_expired =
            |(_, at_ms): &&(Offset, i64)| now_ms.saturating_sub(*at_ms) >= retention_ms;
        let expired = self.everywhere.iter().take_while(has_expired).last();
        let tombstones = expired.map_or(Offset(0), |(end, _)| self.compacted.min(*end));
        // A marker's data may have been superseded by anything up to the reach. A replica that
        // hasn't compacted that far may still have the data, and pass it on to a new one.
        let is_data_gone_everywhere = self.everywhere() >= self.reach;
        Horizon {
            tombstones,
            markers: if is_data_gone_everywhere {
                tombstones
            } else {
                Offset(0)
            },
        }
    }

    /// Accounts for a truncation.
    pub fn forget_from(&mut self, end: Offset) {
        self.compacted = self.compacted.min(end);
        self.reach = self.reach.min(end);
        for (offset, _) in &mut self.everywhere {
            *offset = end.min(*offset);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tombstones_wait_their_time_and_little_longer_in_bounded_memory() {
        let mut progress = Progress {
            compacted: Offset(i64::MAX),
            ..Progress::default()
        };
        for now_ms in 1..10_000 {
            progress.note_everywhere(Offset(now_ms), now_ms, 1600);
            assert!(progress.everywhere.len() <= 2 * STEPS as usize + 2);
            let waited = now_ms - progress.horizon(now_ms, 1600).tombstones.0;
            assert!((now_ms.min(1600)..=1700).contains(&waited), "{waited}");
        }
    }
}
