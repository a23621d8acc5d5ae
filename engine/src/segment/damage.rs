//! The ranges of a log that have no sound batch on this replica. They are part of the checkpoint.
//!
//! A range lies within one segment, between two boundaries. Its bad bytes stay where they are until
//! the segment is rewritten, since a read that failed once may succeed later.

use serde::{Deserialize, Serialize};

use super::{Point, Segment};
use crate::format::{Batch, HEADER_BYTES};
use crate::{LeaderEpoch, Offset};

/// Why a replica has no sound batch for some offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DamageKind {
    /// This replica had the batches, and their bytes have changed or gone.
    Local,
    /// The leader couldn't read the batches when this replica copied its log.
    Copied,
    /// An operator has moved the partition off every replica that had them, so readers pass over
    /// the offsets.
    Lost,
}

/// How far the other replicas have been asked for a sound copy, since the log was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Search {
    /// They are yet to be asked.
    #[default]
    Pending,
    /// One that may have a copy hasn't given it.
    Incomplete,
    /// Each has said that it has none.
    Exhausted,
}

/// Offsets that this replica can't read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Damage {
    /// The first of them.
    pub from: Offset,
    /// The offset after the last.
    pub until: Offset,
    /// Why they can't be read.
    pub kind: DamageKind,
    /// Whether a sound copy may still exist.
    #[serde(skip)]
    pub search: Search,
    /// The positions in the segment at which the range starts and ends.
    pub(crate) start: u32,
    pub(crate) end: u32,
    /// Whether those bytes are a sound [placeholder](crate::placeholder).
    pub(crate) has_placeholder: bool,
    /// The leader epoch at `from`.
    pub(crate) epoch: LeaderEpoch,
    /// No record in the range was newer than this.
    pub(crate) max_timestamp: i64,
    /// Transactions that are open from here to `from` may have had their markers in the range, and
    /// no index remembers them. Equal to `from` where every outcome is known.
    pub(crate) undecided_from: Offset,
}

impl Damage {
    pub(crate) fn start_in(&self, segment: Offset) -> Point {
        Point {
            offset: self.from,
            segment,
            position: self.start,
        }
    }

    pub(crate) fn end_in(&self, segment: Offset) -> Point {
        Point {
            offset: self.until,
            segment,
            position: self.end,
        }
    }

    /// Whether readers and compaction must stop here until the range is mended.
    pub(crate) fn is_barrier(&self) -> bool {
        self.kind != DamageKind::Lost || self.undecided_from < self.from
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct DamagedRanges {
    /// In order, and disjoint.
    ranges: Vec<Damage>,
    /// The ranges of the new segment of the swap that is under way.
    pub swapped_in: Vec<Damage>,
    /// Counts the changes that added a range, since the log was opened.
    #[serde(skip)]
    pub additions: u64,
}

impl DamagedRanges {
    pub fn all(&self) -> &[Damage] {
        &self.ranges
    }

    /// The ranges that end after `offset`.
    pub fn after(&self, offset: Offset) -> &[Damage] {
        &self.ranges[self.ranges.partition_point(|it| it.until <= offset)..]
    }

    pub fn at(&self, offset: Offset) -> Option<Damage> {
        let first = self.after(offset).first();
        first.filter(|range| range.from <= offset).copied()
    }

    pub fn at_mut(&mut self, offset: Offset) -> Option<&mut Damage> {
        let index = self.ranges.partition_point(|it| it.until <= offset);
        let first = self.ranges.get_mut(index);
        first.filter(|range| range.from <= offset)
    }

    pub fn within(&self, segment: &Segment) -> &[Damage] {
        let later = self.after(segment.base);
        &later[..later.partition_point(|it| it.from < segment.next)]
    }

    /// Adds a range, in the place of any that it overlaps.
    pub fn add(&mut self, range: Damage) {
        self.replace(range.from, range.until, vec![range]);
    }

    /// Adds the range of one batch, whose bytes at `position` aren't what they should be.
    pub fn add_batch(&mut self, batch: &Batch, position: u32) {
        let from = batch.base_offset();
        self.add(Damage {
            from,
            until: batch.next_offset(),
            kind: DamageKind::Local,
            search: Search::Pending,
            start: position,
            end: position + batch.size() as u32,
            has_placeholder: false,
            epoch: batch.leader_epoch(),
            max_timestamp: batch.header.max_timestamp.get(),
            undecided_from: self.at(from).map_or(from, |known| known.undecided_from),
        });
    }

    /// Replaces `range` with `parts` and returns true, unless `range` has changed meanwhile.
    pub fn narrow(&mut self, range: &Damage, parts: Vec<Damage>) -> bool {
        let search = range.search;
        let is_unchanged = self.at(range.from).map(|it| Damage { search, ..it }) == Some(*range);
        if is_unchanged {
            self.replace(range.from, range.until, parts);
        }
        is_unchanged
    }

    /// Accounts for a swap that has put `new` in the place of the segments with its offsets.
    pub fn swap(&mut self, new: &Segment) {
        let ranges = std::mem::take(&mut self.swapped_in);
        self.replace(new.base, new.next, ranges);
    }

    /// Notes that the transactions open from `undecided.start` may end in the range at its end.
    pub fn note_undecided(&mut self, undecided: std::ops::Range<Offset>) {
        if let Some(range) = self.at_mut(undecided.end) {
            range.undecided_from = range.undecided_from.min(undecided.start);
        }
    }

    pub fn forget_before(&mut self, start: Offset) {
        self.ranges.retain(|range| range.until > start);
    }

    /// Accounts for a truncation. A range that it cuts keeps all its bytes, which mean nothing.
    pub fn forget_from(&mut self, end: Offset) {
        self.ranges.retain(|range| range.from < end);
        if let Some(cut) = self.ranges.last_mut().filter(|last| last.until > end) {
            cut.until = end;
            cut.has_placeholder = false;
            if cut.kind == DamageKind::Lost {
                cut.kind = DamageKind::Copied;
            }
        }
    }

    /// Whether the ranges are in order, and each lies within the segment that `segment_at` gives.
    pub fn is_sound(&self, segment_at: impl Fn(Offset) -> Option<Segment>) -> bool {
        let fits = |range: &Damage| {
            let holds = |it: Segment| range.until <= it.next && range.end <= it.size;
            range.from < range.until
                && range.end.saturating_sub(range.start) as usize >= HEADER_BYTES
                && segment_at(range.from).is_some_and(holds)
        };
        self.ranges.iter().all(fits) && self.ranges.is_sorted_by(|a, b| a.until <= b.from)
    }

    fn replace(&mut self, from: Offset, until: Offset, ranges: Vec<Damage>) {
        self.additions += u64::from(!ranges.is_empty());
        let first = self.ranges.partition_point(|it| it.until <= from);
        let end = self.ranges.partition_point(|it| it.from < until);
        self.ranges.splice(first..end, ranges);
    }
}
