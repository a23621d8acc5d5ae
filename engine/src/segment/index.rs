//! A segment's sparse index by offset and by time, and the transactions aborted in it.
//!
//! Each entry marks the start of a batch, and carries the newest timestamp *before* that batch.
//! Offsets, positions and those timestamps all rise, so one list answers all three searches.
//!
//! An index is a cache. Its file is used only if it is intact and covers what is asked of it, and
//! is otherwise rebuilt from the segment. But where a marker is damaged, the index is all that
//! remembers an abort, so a segment with transactions has a file however small it is.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Point, Segment};
use crate::Offset;
use crate::side_file::SideFile;
use crate::transactions::{CompletedTxn, touching};

/// At this many entries every other one is dropped, so they never pass 256 KiB.
const MAX_ENTRIES: usize = 16 << 10;

/// A segment up to this size is indexed by one read, which is cheaper than keeping a file.
const UNSAVED_BYTES: u32 = 64 << 10;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Entry {
    /// Relative to the segment's base.
    offset: u32,
    position: u32,
    max_timestamp_before: i64,
}

/// The segment's start, which needs no entry.
const START: Entry = Entry {
    offset: 0,
    position: 0,
    max_timestamp_before: -1,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Index {
    base: Offset,
    interval_bytes: u32,
    entries: Vec<Entry>,
    /// In the order of their markers. Rebuilt from the segment alone, each begins no earlier than
    /// the segment does, which tells a reader of this segment just as much.
    aborted: Vec<CompletedTxn>,
    /// Whether it needs a file, even to say that no transaction was aborted.
    #[serde(skip)]
    pub has_transactions: bool,
    /// Whether it was rebuilt around a marker that may have been an abort. It then gets no file,
    /// which a crash could leave without the checkpoint that notes the doubt.
    #[serde(skip)]
    pub may_lack_aborts: bool,
}

impl Index {
    pub fn new(base: Offset, interval_bytes: u32) -> Index {
        Index {
            base,
            interval_bytes: interval_bytes.max(1),
            entries: Vec::new(),
            aborted: Vec::new(),
            has_transactions: false,
            may_lack_aborts: false,
        }
    }

    /// Notes that a batch is about to be added at the end of `segment`.
    pub fn note(&mut self, segment: &Segment) {
        if segment.size - self.entries.last().unwrap_or(&START).position < self.interval_bytes {
            return;
        }
        if self.entries.len() == MAX_ENTRIES {
            let mut keep = false;
            self.entries.retain(|_| {
                keep = !keep;
                keep
            });
            self.interval_bytes = segment.size / self.entries.len() as u32;
        }
        // An index that was loaded has any capacity, so plain doubling would pass the bound.
        let held = self.entries.len();
        if held == self.entries.capacity() {
            self.entries
                .reserve_exact(held.max(4).min(MAX_ENTRIES - held));
        }
        self.entries.push(Entry {
            offset: (segment.next - segment.base) as u32,
            position: segment.size,
            max_timestamp_before: segment.max_timestamp,
        });
    }

    pub fn note_aborted(&mut self, aborted: CompletedTxn) {
        self.aborted.push(aborted);
    }

    /// Adds those of `aborted` that have their markers in `segment`, unless they are known.
    pub fn learn_aborted(&mut self, aborted: &[CompletedTxn], segment: &Segment) {
        let offsets = segment.base..segment.next;
        let ours = aborted.iter().filter(|it| offsets.contains(&it.marker));
        self.aborted = touching(self.aborted.iter().chain(ours), &offsets);
    }

    pub fn aborted(&self) -> &[CompletedTxn] {
        &self.aborted
    }

    /// The first boundary after `position`, if one is indexed.
    pub fn after(&self, position: u32) -> Option<Point> {
        let after = self.entries.partition_point(|it| it.position <= position);
        Some(self.point(self.entries.get(after)?))
    }

    /// An upper bound on the timestamps of the records below `offset`, if the index has one.
    pub fn newest_below(&self, offset: Offset) -> Option<i64> {
        let is_below = |entry: &Entry| i64::from(entry.offset) < offset - self.base;
        let entry = self.entries.get(self.entries.partition_point(is_below))?;
        Some(entry.max_timestamp_before)
    }

    /// The last boundary at or before `offset`, and the newest timestamp before that boundary.
    pub fn by_offset(&self, offset: Offset) -> (Point, i64) {
        let entry = self.last_where(|entry| i64::from(entry.offset) <= offset - self.base);
        (self.point(entry), entry.max_timestamp_before)
    }

    /// The last boundary at or before `position`.
    pub fn by_position(&self, position: u32) -> Point {
        self.point(self.last_where(|entry| entry.position <= position))
    }

    /// The last boundary before which every record is older than `timestamp`.
    pub fn by_time(&self, timestamp: i64) -> Point {
        self.point(self.last_where(|entry| entry.max_timestamp_before < timestamp))
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Index>()
            + self.entries.capacity() * size_of::<Entry>()
            + self.aborted.capacity() * size_of::<CompletedTxn>()
    }

    fn last_where(&self, holds: impl FnMut(&Entry) -> bool) -> &Entry {
        self.entries[..self.entries.partition_point(holds)]
            .last()
            .unwrap_or(&START)
    }

    fn point(&self, entry: &Entry) -> Point {
        let offset = self.base + entry.offset.into();
        Point {
            offset,
            segment: self.base,
            position: entry.position,
        }
    }
}

/// The contents of `<base offset>.idx`.
#[derive(Serialize, Deserialize)]
pub(crate) struct IndexFile {
    topic_id: Uuid,
    /// How much of the segment was indexed. All of that was synced before the file was written.
    covered_bytes: u32,
    index: Index,
}

impl SideFile for IndexFile {
    const KIND: [u8; 4] = *b"PSIX";
    const VERSION: u32 = 1;

    fn is_sound(&self) -> bool {
        let entries = &self.index.entries;
        entries.len() <= MAX_ENTRIES && entries.is_sorted_by(|a, b| a.position < b.position)
    }
}

impl IndexFile {
    pub fn is_kept_for(segment: &Segment, index: &Index) -> bool {
        let has_transactions = index.has_transactions || !index.aborted.is_empty();
        (segment.size > UNSAVED_BYTES || has_transactions) && !index.may_lack_aborts
    }

    pub fn new(topic_id: Uuid, segment: &Segment, index: Index) -> IndexFile {
        IndexFile {
            topic_id,
            covered_bytes: segment.size,
            index,
        }
    }

    /// The index of `segment`, if this file covers it and no more than the `file_bytes` that
    /// there are. Entries past the segment's end are left out.
    pub fn index_of(self, topic_id: Uuid, segment: &Segment, file_bytes: u64) -> Option<Index> {
        let mut index = self.index;
        // A small segment has an index file only if it has transactions, and a large one keeps its
        // file anyway.
        index.has_transactions = true;
        index.entries.retain(|entry| entry.position < segment.size);
        index.entries.shrink_to_fit();
        index.aborted.retain(|ended| ended.marker < segment.next);
        let ours = self.topic_id == topic_id && index.base == segment.base;
        let fits = (segment.size.into()..=file_bytes).contains(&self.covered_bytes.into());
        (ours && fits).then_some(index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Indexes `batches` batches of two records and 100 bytes, stamped 0, 10, 20 and so on.
    fn indexed(batches: u32) -> Index {
        let mut segment = Segment::empty(Offset(1000));
        let mut index = Index::new(Offset(1000), 100);
        for batch in 0..batches {
            if batch == 12_000 {
                // As loading it from its file does.
                index.entries.shrink_to_fit();
            }
            index.note(&segment);
            segment.next = segment.next + 2;
            segment.size += 100;
            segment.max_timestamp = i64::from(batch) * 10;
        }
        index
    }

    #[test]
    fn each_search_gives_the_last_boundary_that_is_safe_to_scan_from() {
        let index = indexed(10);
        let third = Point {
            offset: Offset(1004),
            segment: Offset(1000),
            position: 200,
        };
        assert_eq!(index.by_offset(Offset(1005)), (third, 10));
        assert_eq!(index.by_position(299), third);
        assert_eq!(index.by_time(20), third);
        assert_eq!(index.by_time(11), third);
        assert_eq!(index.by_time(0).position, 0);
    }

    #[test]
    fn memory_is_bounded_and_entries_stay_evenly_spread() {
        let index = indexed(1_000_000);
        assert!(index.memory_bytes() <= size_of::<Index>() + (256 << 10));
        let widest = index
            .entries
            .windows(2)
            .map(|pair| pair[1].position - pair[0].position)
            .max();
        assert!(
            widest.unwrap() <= 3 * 100_000_000 / MAX_ENTRIES as u32,
            "{widest:?}"
        );
    }
}
