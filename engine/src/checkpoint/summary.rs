//! What a checkpoint holds: a log's segments, and the state derived from their batches.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Offset;
use crate::cleanup::{Progress, Swap};
use crate::epochs::Epochs;
use crate::format::Batch;
use crate::log::ScrubProgress;
use crate::placeholder::Placeholder;
use crate::producers::Producers;
use crate::segment::{DamagedRanges, Index, Point, Segment};
use crate::side_file::SideFile;
use crate::transactions::Transactions;
use crate::volume::BuiltIndex;

/// A summary of a log. An open log keeps one current, and a checkpoint is a copy of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub topic_id: Uuid,
    /// A random id that is new for each folder and after each truncation. Replay ignores journal
    /// entries that carry any other.
    pub incarnation: Uuid,
    /// Oldest first, and never empty. The last is the active segment.
    pub segments: VecDeque<Segment>,
    pub epochs: Epochs,
    pub producers: Producers,
    pub transactions: Transactions,
    /// The partition's high watermark as this replica last knew it, or 0.
    pub committed: Offset,
    /// Consumers see nothing below this offset, even where a segment still has it.
    pub deleted_before: Offset,
    pub compaction: Progress,
    /// Version 1 ends before this field.
    pub damage: DamagedRanges,
    pub scrub: ScrubProgress,
}

impl SideFile for Summary {
    const KIND: [u8; 4] = *b"PSCK";
    const VERSION: u32 = 2;

    fn migrate(version: u32, value: &[u8]) -> Option<Vec<u8>> {
        let added = (DamagedRanges::default(), ScrubProgress::default());
        (version == 1).then(|| postcard::to_extend(&added, value.to_vec()).ok())?
    }

    fn is_sound(&self) -> bool {
        let stays_consistent = |swap: Swap| {
            let mut after = self.clone();
            after.apply(&swap);
            after.is_consistent()
        };
        self.is_consistent()
            && self.producers.is_sound()
            && (self.compaction.swap).is_none_or(|it| it.segment.is_sound() && stays_consistent(it))
    }
}

impl Summary {
    pub fn empty(topic_id: Uuid, start: Offset) -> Summary {
        let segments = VecDeque::from([Segment::empty(start)]);
        Summary {
            topic_id,
            incarnation: Uuid::new_v4(),
            segments,
            epochs: Epochs::default(),
            producers: Producers::default(),
            transactions: Transactions::default(),
            committed: Offset(0),
            deleted_before: Offset(0),
            compaction: Progress::default(),
            damage: DamagedRanges::default(),
            scrub: ScrubProgress::default(),
        }
    }

    /// Whether the segments' offsets are contiguous, and each damaged range lies within a segment.
    fn is_consistent(&self) -> bool {
        let mut pairs = self.segments.iter().zip(self.segments.iter().skip(1));
        !self.segments.is_empty()
            && self.segments.iter().all(Segment::is_sound)
            && pairs.all(|(one, next)| one.size > 0 && one.next == next.base)
            && self.damage.is_sound(|offset| self.segment_at(offset))
    }

    pub fn active(&self) -> &Segment {
        self.segments.back().expect("a log has a segment")
    }

    pub fn start(&self) -> Offset {
        self.segments[0].base
    }

    /// The log start offset: the first offset that consumers see.
    pub fn visible_start(&self) -> Offset {
        self.start().max(self.deleted_before)
    }

    pub fn end(&self) -> Point {
        self.active().end()
    }

    /// The segment that `offset` falls in, or the active one for an offset past the end.
    pub fn segment_at(&self, offset: Offset) -> Option<Segment> {
        let after = self
            .segments
            .partition_point(|segment| segment.base <= offset);
        after.checked_sub(1).map(|index| self.segments[index])
    }

    /// Accounts for the deletion of the oldest segment, which must not be the active one.
    pub fn forget_oldest(&mut self) {
        self.segments.pop_front();
        self.epochs.forget_before(self.start());
        self.transactions.forget_before(self.start());
        self.damage.forget_before(self.start());
    }

    /// Replaces the segments that `swap` covers with its new one, and returns their base offsets.
    pub fn apply(&mut self, swap: &Swap) -> Vec<Offset> {
        let new = swap.segment;
        let [from, to] =
            [new.base, new.next].map(|at| self.segments.partition_point(|old| old.base < at));
        let old = self.segments.drain(from..to).map(|old| old.base).collect();
        self.segments.insert(from, new);
        self.damage.swap(&new);
        // Compaction works from the log's start, so no aborted record remains below this offset.
        self.transactions.forget_before(new.next.min(swap.reach));
        self.compaction.reach = self.compaction.reach.max(swap.reach);
        self.compaction.rewrites = new.rewrite;
        old
    }

    /// Takes the index out of `built`, and marks the damaged ranges that may hide an abort marker.
    pub fn accept_index(&mut self, mut built: BuiltIndex) -> Index {
        for undecided in built.undecided {
            if self.transactions.has_aborts_from(undecided.end) {
                self.damage.note_undecided(undecided);
                built.index.may_lack_aborts = true;
            }
        }
        built.index
    }

    /// Accounts for a batch added at the end. `index` is the active segment's.
    pub fn extend(&mut self, index: &mut Index, batch: &Batch, now_ms: i64) {
        let active = self.segments.back_mut().expect("a log has a segment");
        let range = active.extend(index, batch, &mut self.transactions, now_ms);
        self.epochs
            .record(batch.leader_epoch(), batch.base_offset());
        if let Some((range, placeholder)) =
            range.and_then(|range| Some((range, Placeholder::of(batch)?)))
        {
            self.damage.add(range);
            return self.producers.overwrite(placeholder.producers);
        }
        self.producers.record(batch, now_ms, &self.transactions);
        // A copied or recovered batch with fewer records than offsets has been compacted. That
        // restores `reach` where a crash or a lost checkpoint has lost it.
        if i64::from(batch.record_count()) < batch.next_offset() - batch.base_offset() {
            self.compaction.reach = self.compaction.reach.max(batch.base_offset() + 1);
        }
    }
}
