//! Which transactions are open in a log, and which were aborted.
//!
//! An aborted transaction is listed in the index of the segment that has its marker, so memory
//! doesn't grow with the log. Only one that began in an earlier segment is also kept here, since
//! that segment alone can't tell how it ended.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::Offset;
use crate::format::Batch;
use crate::segment::Segment;

/// A transaction whose records a reader at `read_committed` must skip.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Aborted {
    /// Whose it was.
    pub producer_id: i64,
    /// The producer's batches are aborted from here to its next marker.
    pub first_offset: Offset,
}

/// A transaction that has its marker.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct CompletedTxn {
    producer_id: i64,
    pub first_offset: Offset,
    pub marker: Offset,
    /// Every transaction with a later marker begins at or after this.
    stable: Offset,
}

/// The effects of a range of batches on transactions, for a replica that lacks those batches.
///
/// A transaction that is known to have committed is left out. To a reader, records that are in no
/// transaction are the same, and a marker without a transaction has no effect.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct TransactionEffects {
    /// Those with their markers in the stretch, in the order of their markers.
    aborted: Vec<CompletedTxn>,
    /// The first offset of each that is open at its end, by producer.
    open: BTreeMap<i64, Offset>,
}

impl TransactionEffects {
    /// The effects of the batches below `end` alone.
    pub fn before(mut self, end: Offset) -> TransactionEffects {
        // Backwards, so that of a producer's transactions the first stays.
        while let Some(ended) = self.aborted.pop_if(|ended| ended.marker >= end) {
            self.open.insert(ended.producer_id, ended.first_offset);
        }
        self.open.retain(|_, first_offset| *first_offset < end);
        self
    }

    /// What still matters once compaction has removed the aborted records, and has left records of
    /// only the open transactions of `producers`, which is sorted. Returns `None` if it ends none.
    pub fn compacted(mut self, producers: &[i64]) -> Option<TransactionEffects> {
        self.aborted.clear();
        self.open
            .retain(|id, _| producers.binary_search(id).is_ok());
        (self.open.len() < producers.len()).then_some(self)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Transactions {
    /// The first offset of each, by producer.
    open: BTreeMap<i64, Offset>,
    /// Those whose marker a truncation could still take back, in the order of their markers.
    unsettled: VecDeque<CompletedTxn>,
    /// Every marker from here on is in `unsettled`.
    settled: Offset,
    /// The aborted ones that began in an earlier segment, in the order of their markers.
    spanning: Vec<CompletedTxn>,
    /// No transaction was aborted at or after this.
    aborts_end: Offset,
}

impl Transactions {
    /// Accounts for a batch added to the segment that begins at `base`. Returns the transaction
    /// that it aborts, for that segment's index.
    pub fn record(&mut self, batch: &Batch, base: Offset) -> Option<CompletedTxn> {
        let (producer_id, _) = batch.producer().filter(|_| batch.is_transactional())?;
        if !batch.is_control() {
            self.open.entry(producer_id).or_insert(batch.base_offset());
            return None;
        }
        let is_commit = batch.marker()?.commit;
        let ended = CompletedTxn {
            producer_id,
            first_offset: self.open.remove(&producer_id)?,
            marker: batch.base_offset(),
            stable: self.first_open().unwrap_or(batch.next_offset()),
        };
        self.unsettled.push_back(ended);
        if is_commit {
            return None;
        }
        self.aborts_end = batch.next_offset();
        if ended.first_offset < base {
            self.spanning.push(ended);
        }
        Some(ended)
    }

    /// For a log that begins where these transactions are open.
    pub fn with_open(open: BTreeMap<i64, Offset>) -> Transactions {
        Transactions {
            open,
            ..Transactions::default()
        }
    }

    /// The transactions that begin before `start` and are open, or have an uncommitted marker at or
    /// after `start`.
    pub fn open_at(&self, start: Offset) -> BTreeMap<i64, Offset> {
        let ending_later = self.unsettled.iter().filter(|ended| ended.marker >= start);
        (self.open.iter().map(|(id, first)| (*id, *first)))
            .chain(ending_later.map(|ended| (ended.producer_id, ended.first_offset)))
            .filter(|(_, first)| *first < start)
            .collect()
    }

    /// What the batches at `offsets` did. `aborted` has every aborted transaction that touches
    /// them.
    pub fn effects_of(
        &self,
        offsets: &Range<Offset>,
        aborted: &[CompletedTxn],
    ) -> TransactionEffects {
        let ended = aborted.iter().chain(&self.unsettled);
        let ending_later = ended.filter(|it| it.marker >= offsets.end);
        let open = (ending_later.map(|it| (it.producer_id, it.first_offset)))
            .chain(self.open.iter().map(|(id, first)| (*id, *first)));
        let ends_within = |it: &&CompletedTxn| offsets.contains(&it.marker);
        TransactionEffects {
            aborted: aborted.iter().filter(ends_within).copied().collect(),
            open: open.filter(|(_, first)| *first < offsets.end).collect(),
        }
    }

    /// Accounts for batches that are missing up to `end`, in the segment that begins at `base`.
    /// Returns the transactions that they abort, for that segment's index.
    pub fn apply_effects(
        &mut self,
        effects: TransactionEffects,
        end: Offset,
        base: Offset,
    ) -> Vec<CompletedTxn> {
        // A truncation needn't read the log again for a stretch that changes nothing.
        if self.open != effects.open || !effects.aborted.is_empty() {
            self.open = effects.open;
            self.settled = end;
        }
        for ended in &effects.aborted {
            self.aborts_end = ended.marker + 1;
            if ended.first_offset < base {
                self.spanning.push(*ended);
            }
        }
        effects.aborted
    }

    /// Adds the aborts that another replica reports for `segment`, whose markers this log has.
    pub fn learn_aborted(&mut self, aborted: &[CompletedTxn], segment: &Segment) {
        let spans =
            |it: &&CompletedTxn| it.first_offset < segment.base || it.marker >= segment.next;
        let all = self.spanning.iter().chain(aborted.iter().filter(spans));
        self.spanning = touching(all, &(Offset(0)..Offset(i64::MAX)));
        let ends = aborted.iter().map(|it| it.marker + 1);
        self.aborts_end = ends.fold(self.aborts_end, Offset::max);
    }

    /// Forgets the open transactions, whose markers may be among unreadable batches. Returns where
    /// the first of them begins.
    pub fn abandon_open(&mut self) -> Option<Offset> {
        std::mem::take(&mut self.open).into_values().min()
    }

    /// Where the producer's open transaction begins.
    pub fn start_of(&self, producer_id: i64) -> Option<Offset> {
        self.open.get(&producer_id).copied()
    }

    /// The last stable offset, below which every transaction has a marker under the high watermark.
    pub fn last_stable(&self, high_watermark: Offset) -> Offset {
        let decided = self
            .unsettled
            .partition_point(|ended| ended.marker < high_watermark);
        let undecided = self.unsettled.range(decided..);
        let starts = undecided.map(|ended| ended.first_offset);
        starts
            .chain(self.first_open())
            .fold(high_watermark, Offset::min)
    }

    /// Notes that the markers below `end` are committed.
    pub fn settle(&mut self, end: Offset) {
        while let Some(ended) = self.unsettled.pop_front_if(|ended| ended.marker < end) {
            self.settled = self.settled.max(ended.marker + 1);
        }
    }

    /// Whether any transaction with records at or after `from` may have been aborted.
    pub fn has_aborts_from(&self, from: Offset) -> bool {
        from < self.aborts_end
    }

    /// The aborted transactions that began in one segment and ended in a later one.
    pub fn spanning(&self) -> &[CompletedTxn] {
        &self.spanning
    }

    /// Goes back to how things stood at `end`. Returns false, and changes nothing, if that takes
    /// reading the log again.
    pub fn rewind(&mut self, end: Offset) -> bool {
        if end < self.settled {
            return false;
        }
        while let Some(ended) = self.unsettled.pop_back_if(|ended| ended.marker >= end) {
            self.open.insert(ended.producer_id, ended.first_offset);
        }
        self.open.retain(|_, first_offset| *first_offset < end);
        self.spanning.retain(|ended| ended.marker < end);
        true
    }

    /// Forgets the transactions that end before `start`, and so have no aborted records left.
    pub fn forget_before(&mut self, start: Offset) {
        self.spanning.retain(|ended| ended.marker >= start);
    }

    fn first_open(&self) -> Option<Offset> {
        self.open.values().min().copied()
    }
}

/// Tells which batches of one segment were aborted.
#[derive(Default)]
pub(crate) struct AbortedRanges {
    /// Where each transaction begins, by its producer and its marker.
    first_offsets: BTreeMap<(i64, Offset), Offset>,
}

impl AbortedRanges {
    pub fn add(&mut self, aborted: &[CompletedTxn], segment: &Segment) {
        let overlaps =
            |it: &&CompletedTxn| it.marker >= segment.base && it.first_offset < segment.next;
        let entry = |it: &CompletedTxn| ((it.producer_id, it.marker), it.first_offset);
        self.first_offsets
            .extend(aborted.iter().filter(overlaps).map(entry));
    }

    pub fn contain(&self, batch: &Batch) -> bool {
        let Some((id, _)) = batch.producer().filter(|_| batch.is_transactional()) else {
            return false;
        };
        let at = batch.base_offset();
        let mut later = self.first_offsets.range((id, at)..=(id, Offset(i64::MAX)));
        later.next().is_some_and(|(_, first)| *first <= at)
    }
}

/// Those of `aborted` that have a record or their marker at `offsets`, once each, in the order of
/// their markers. Of two entries for one transaction, the one that begins earlier is kept.
pub(crate) fn touching<'a>(
    aborted: impl Iterator<Item = &'a CompletedTxn>,
    offsets: &Range<Offset>,
) -> Vec<CompletedTxn> {
    let touches = |it: &&CompletedTxn| it.marker >= offsets.start && it.first_offset < offsets.end;
    let mut found: Vec<CompletedTxn> = aborted.filter(touches).copied().collect();
    found.sort_by_key(|it| (it.marker, it.first_offset));
    found.dedup_by_key(|it| it.marker);
    // One source may not have known of a transaction that another has, so recompute `stable`.
    let mut later_begin = Offset(i64::MAX);
    for ended in found.iter_mut().rev() {
        ended.stable = ended.stable.min(later_begin);
        later_begin = later_begin.min(ended.first_offset);
    }
    found
}

/// Those of `aborted`, which is in the order of its markers, that have their marker at or after
/// `from` and begin before `until`.
pub(crate) fn overlapping(aborted: &[CompletedTxn], from: Offset, until: Offset) -> Vec<Aborted> {
    let mut found = Vec::new();
    for ended in &aborted[aborted.partition_point(|ended| ended.marker < from)..] {
        if ended.first_offset < until {
            found.push(Aborted {
                producer_id: ended.producer_id,
                first_offset: ended.first_offset,
            });
        }
        if ended.stable >= until {
            break;
        }
    }
    found
}
