//! Which records were acknowledged, and which were read.
//!
//! Each producer thread numbers its records for a partition consecutively, so a ledger is a few
//! ranges per partition however long the run is.

use std::ops::Range;

use rangemap::RangeSet;
use rustc_hash::FxHashMap;

use crate::workload::STAMP_BYTES;

/// The start of a record's value.
pub(super) struct Stamp {
    /// Unique within the partition.
    pub(super) id: u64,
    pub(super) due_ns: u64,
}

impl Stamp {
    pub(super) fn first_id(thread: u32) -> u64 {
        u64::from(thread) << 48
    }

    pub(super) fn write(&self, value: &mut [u8]) {
        value[..8].copy_from_slice(&self.id.to_le_bytes());
        value[8..STAMP_BYTES].copy_from_slice(&self.due_ns.to_le_bytes());
    }

    pub(super) fn read(value: &[u8]) -> Option<Stamp> {
        let (id, rest) = value.split_first_chunk()?;
        Some(Stamp {
            id: u64::from_le_bytes(*id),
            due_ns: u64::from_le_bytes(*rest.first_chunk()?),
        })
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    partitions: FxHashMap<i32, RangeSet<u64>>,
    entries: u64,
}

impl Ledger {
    pub(super) fn add(&mut self, partition: i32, ids: Range<u64>) {
        if !ids.is_empty() {
            self.entries += ids.end - ids.start;
            self.partitions.entry(partition).or_default().insert(ids);
        }
    }

    pub(super) fn merge(&mut self, other: Ledger) {
        self.entries += other.entries;
        for (partition, ids) in other.partitions {
            self.partitions.entry(partition).or_default().extend(ids);
        }
    }

    pub(super) fn distinct(&self) -> u64 {
        let ranges = self.partitions.values().flat_map(RangeSet::iter);
        ranges.map(|ids| ids.end - ids.start).sum()
    }

    pub(super) fn duplicated(&self) -> u64 {
        self.entries - self.distinct()
    }

    /// How many of these records `other` lacks.
    pub(super) fn missing_from(&self, other: &Ledger) -> u64 {
        let nothing = RangeSet::new();
        let mut missing = 0;
        for (partition, ranges) in &self.partitions {
            let present = other.partitions.get(partition).unwrap_or(&nothing);
            let gaps = ranges.iter().flat_map(|ids| present.gaps(ids));
            missing += gaps.map(|gap| gap.end - gap.start).sum::<u64>();
        }
        missing
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ledger(entries: &[(i32, Range<u64>)]) -> Ledger {
        let mut all = Ledger::default();
        for (partition, ids) in entries {
            let mut one = Ledger::default();
            one.add(*partition, ids.clone());
            all.merge(one);
        }
        all
    }

    #[test]
    fn a_duplicate_or_an_unacknowledged_record_hides_no_loss() {
        let acknowledged = ledger(&[(0, 0..10), (1, 0..2)]);
        let read = ledger(&[(0, 0..4), (0, 2..4), (0, 7..15), (2, 0..2)]);
        assert_eq!(acknowledged.missing_from(&read), 3 + 2);
        assert_eq!(read.duplicated(), 2);
    }

    #[test]
    fn records_out_of_order_are_complete_and_take_one_range() {
        let read = ledger(&[(0, 5..9), (0, 0..2), (0, 2..5)]);
        assert_eq!(ledger(&[(0, 0..9)]).missing_from(&read), 0);
        assert_eq!((read.duplicated(), read.partitions[&0].len()), (0, 1));
    }
}
