//! A log's bookkeeping. Nothing here waits or does I/O.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use super::age::{early_timestamp, stamped};
use super::flush::DirtyFile;
use super::freshness::Freshness;
use super::mend::Mending;
use super::write_behind::WriteBuffer;
use crate::checkpoint::Summary;
use crate::error::Error;
use crate::format::Batch;
use crate::journal::Entry;
use crate::recovery::Recovered;
use crate::segment::{Index, Point, Segment};
use crate::{LogConfig, Offset};

/// How many held batches are remembered, so that a reader near the end needs no look-up on disk.
const RECENT_BATCHES: usize = 96;

/// A roll waits while this many segments wait for a sync, which bounds the open files of a log
/// whose segments fill faster than they sync.
pub(super) const MAX_DIRTY_FILES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Open,
    Closing,
    Stopped,
}

pub(super) enum Queued {
    Batch(Batch),
    /// Start the segment with this base offset.
    Roll(Offset),
}

impl Queued {
    pub fn size(&self) -> usize {
        match self {
            Queued::Batch(batch) => batch.size(),
            Queued::Roll(_) => 0,
        }
    }
}

/// The open file of a segment that a swap has just replaced.
pub(super) struct SwappedFile<F> {
    pub base: Offset,
    pub file: F,
}

pub(super) struct State<F> {
    pub phase: Phase,
    pub failure: Option<Error>,
    pub has_failed_sync: bool,
    pub config: LogConfig,
    /// Whether the policy has changed since it was last applied.
    pub is_reconfigured: bool,

    /// Describes the log up to the log end offset, queued batches and segments included.
    pub summary: Summary,
    pub active_index: Index,
    /// The newest timestamp of the active segment's first batch that has one.
    pub first_timestamp: Option<i64>,
    /// Indexes of rolled segments that the next checkpoint will save.
    pub unsaved_indexes: BTreeMap<Offset, Rc<Index>>,
    /// The starts of the batches that aren't held yet, and of the last few that are.
    pub recent: VecDeque<Point>,

    pub queue: VecDeque<Queued>,
    /// The batches between `written` and the queue.
    pub buffer: Option<Box<WriteBuffer<F>>>,
    /// The end of what has been written to the segments.
    pub written: Point,
    /// The end of what is durable, in the segments or in the journal.
    pub synced: Point,
    /// The end of the records that may be acknowledged.
    pub held: Offset,
    /// The offsets of markers that may be unsynced. A marker is held only once it is synced, under
    /// every flush policy.
    markers: VecDeque<Offset>,
    /// Where the checkpoint on disk ends.
    pub checkpointed: Point,

    /// The files created or written since the last sync began, oldest first.
    pub dirty_files: Vec<DirtyFile<F>>,
    /// Whether a segment was created since the last sync began.
    pub dirty_folder: bool,
    /// A copy of the latest batches that have left the queue, for the journal.
    pub entry: Option<Entry>,
    /// Whether the last commit was too large for the journal. The next then skips it too: it is
    /// likely to be the first batch of another large commit, whose sync would write those bytes
    /// again.
    pub skips_journal: bool,
    /// When the first write since the last sync or commit began completed.
    pub dirty_since: Option<Duration>,

    /// Sync the segments up to here, once it is written, whatever the policy says.
    pub flush_wanted: Point,
    pub checkpoint_wanted: bool,
    /// Whether a client or a peer is waiting for a checkpoint.
    pub is_checkpoint_awaited: bool,
    /// False after a change that the next checkpoint should save, but that doesn't call for one.
    pub is_summary_saved: bool,
    pub retention_limit: Option<Offset>,
    /// The log start offset in the checkpoint on disk.
    pub saved_start: Offset,
    /// The compaction reach in the checkpoint on disk is at least this.
    pub saved_reach: Offset,
    pub compaction_limit: Option<Offset>,
    pub is_compacting: bool,
    /// A segment's new file, while its name may still lead to the old one.
    pub swapped_file: Option<SwappedFile<F>>,
    pub freshness: Freshness,
    pub mending: Mending,
}

impl<F> State<F> {
    pub fn new(recovered: Recovered, config: LogConfig) -> State<F> {
        let Recovered {
            summary,
            active_index,
            checkpointed,
            needs_checkpoint,
        } = recovered;
        let end = summary.end();
        State {
            phase: Phase::Open,
            failure: None,
            has_failed_sync: false,
            config,
            is_reconfigured: false,
            saved_start: summary.visible_start(),
            saved_reach: summary.compaction.reach,
            first_timestamp: early_timestamp(summary.active(), &active_index),
            summary,
            active_index,
            unsaved_indexes: BTreeMap::new(),
            recent: VecDeque::new(),
            queue: VecDeque::new(),
            buffer: None,
            written: end,
            synced: end,
            held: end.offset,
            markers: VecDeque::new(),
            checkpointed,
            dirty_files: Vec::new(),
            dirty_folder: false,
            entry: None,
            skips_journal: false,
            dirty_since: None,
            flush_wanted: end,
            checkpoint_wanted: needs_checkpoint,
            is_checkpoint_awaited: false,
            is_summary_saved: true,
            retention_limit: None,
            compaction_limit: None,
            is_compacting: false,
            swapped_file: None,
            freshness: Freshness::default(),
            mending: Mending::default(),
        }
    }

    /// Queues a batch that has its offsets, in a new segment if the active one is full or old.
    pub fn enqueue(&mut self, batch: Batch, now_ms: i64) {
        let active = self.summary.active();
        let config = &self.config;
        let full = active.size as usize + batch.size() > config.segment_bytes as usize
            || batch.next_offset() - active.base > i32::MAX.into();
        if active.size > 0 && (full || self.is_too_old_for(&batch, now_ms)) {
            self.backdate_active();
            self.roll();
        }
        let timestamp = stamped(batch.header.max_timestamp.get());
        self.first_timestamp = self.first_timestamp.or(timestamp);
        self.recent.push_back(self.summary.end());
        if batch.is_control() {
            self.markers.push_back(batch.base_offset());
        }
        self.summary.extend(&mut self.active_index, &batch, now_ms);
        self.queue.push_back(Queued::Batch(batch));
    }

    /// Ends the active segment, which must not be empty. The checkpoint that follows syncs it.
    pub fn roll(&mut self) {
        let Segment { base, next, .. } = *self.summary.active();
        self.first_timestamp = None;
        let fresh = Index::new(next, self.config.index_interval_bytes);
        let index = std::mem::replace(&mut self.active_index, fresh);
        self.unsaved_indexes.insert(base, Rc::new(index));
        self.summary.segments.push_back(Segment::empty(next));
        self.queue.push_back(Queued::Roll(next));
        self.checkpoint_wanted = true;
    }

    /// The end of what is written or in the write buffer.
    pub fn buffered(&self) -> Point {
        self.buffer.as_ref().map_or(self.written, |it| it.end)
    }

    /// The end of what the kernel has, in the segments or in the journal.
    pub fn readable(&self) -> Point {
        self.written.max(self.synced)
    }

    /// Notes that the active segment, which is `file`, is written up to `end`.
    pub fn note_written(&mut self, file: &F, end: Point, now: Duration)
    where
        F: Clone,
    {
        assert!(
            end.offset >= self.written.offset,
            "the written end never goes back"
        );
        let from = std::mem::replace(&mut self.written, end);
        self.freshness.note_write(from.offset, now);
        match self.dirty_files.last_mut() {
            Some(dirty) if dirty.base == end.segment => dirty.size = end.position.into(),
            _ => self.dirty_files.push(DirtyFile {
                base: end.segment,
                file: file.clone(),
                written_back: from.position.into(),
                size: end.position.into(),
            }),
        }
        self.dirty_since.get_or_insert(now);
    }

    /// Moves the held end as far as the policy allows, and returns whether it moved.
    pub fn advance_held(&mut self) -> bool {
        if self.phase == Phase::Stopped {
            return false;
        }
        self.assert_invariants();
        let synced = self.synced.offset;
        while self.markers.pop_front_if(|at| *at < synced).is_some() {}
        let allowed = self.holdable();
        let readable = self.readable().offset;
        let held = if allowed >= readable {
            readable
        } else {
            // Only whole batches are held.
            self.recent_floor(allowed)
                .map_or(self.held, |at| self.recent[at].offset)
        };
        debug_assert!(held.max(self.held) >= synced, "what is synced is held");
        if held <= self.held {
            return false;
        }
        assert!(
            held <= allowed,
            "only what satisfies the flush policy is held"
        );
        self.held = held;
        let held_batches = self.recent.partition_point(|start| start.offset < held);
        self.recent
            .drain(..held_batches.saturating_sub(RECENT_BATCHES));
        true
    }

    /// The place in `recent` of the last batch that starts at or before `offset`.
    pub fn recent_floor(&self, offset: Offset) -> Option<usize> {
        self.recent
            .partition_point(|start| start.offset <= offset)
            .checked_sub(1)
    }

    pub fn note_synced(&mut self, end: Point) {
        self.synced = self.synced.max(end);
        if self.synced == self.buffered() {
            self.entry = None;
        }
    }

    /// The size of the batches between two points near the end.
    pub fn bytes_between(&self, from: Point, to: Point) -> u64 {
        let earlier = (self.summary.segments.iter().rev())
            .skip_while(|segment| segment.base >= to.segment)
            .take_while(|segment| segment.base >= from.segment);
        let whole: u64 = earlier.map(|segment| u64::from(segment.size)).sum();
        (whole + u64::from(to.position)).saturating_sub(from.position.into())
    }

    /// Whether more records are unsynced than the flush policy, or an unsynced marker, allows to be
    /// held.
    pub fn exceeds_unsynced_limit(&self) -> bool {
        self.buffered().offset > self.holdable()
    }

    /// How far records may be held without another sync.
    fn holdable(&self) -> Offset {
        let synced = self.synced.offset;
        let by_policy = synced + self.config.flush.max_unsynced_records();
        let marker = self.markers.iter().find(|at| **at >= synced);
        marker.map_or(by_policy, |at| by_policy.min(*at))
    }

    /// When the policy's interval wants a commit.
    pub fn commit_deadline(&self) -> Option<Duration> {
        Some(
            self.dirty_since?
                .saturating_add(self.config.flush.interval?),
        )
    }

    pub fn is_commit_due(&self, now: Duration) -> bool {
        self.exceeds_unsynced_limit() || self.commit_deadline().is_some_and(|at| at <= now)
    }

    /// Asks for a checkpoint that doesn't wait for the scheduler.
    pub fn demand_checkpoint(&mut self) {
        self.checkpoint_wanted = true;
        self.is_checkpoint_awaited = true;
    }

    pub fn is_checkpoint_urgent(&self) -> bool {
        self.is_checkpoint_awaited || self.phase != Phase::Open
    }

    /// Checks the order of an open or closing log's ends.
    pub fn assert_invariants(&self) {
        let buffered = self.buffered().offset;
        assert!(
            self.written.offset <= buffered,
            "the write buffer follows what is written"
        );
        assert!(
            self.synced.offset <= buffered,
            "only what has left the queue is synced"
        );
        assert!(
            self.held <= self.readable().offset,
            "only what the kernel has is held"
        );
        debug_assert!(
            buffered <= self.summary.end().offset,
            "nothing is written beyond the log end offset"
        );
    }
}
