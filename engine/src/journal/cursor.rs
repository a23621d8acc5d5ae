//! Tracks how far a log has synced its segments, and how far the journal needs it to.

use std::cell::Cell;
use std::rc::Rc;

use uuid::Uuid;

use crate::segment::Point;
use crate::signal::Signal;

/// How far one open log is journaled and flushed. The log and the journal share it.
pub(crate) struct JournalCursor {
    pub folder: String,
    pub incarnation: Uuid,
    /// Wakes the log's task.
    pub signal: Signal,
    /// The log's segments are synced up to here.
    pub flushed: Cell<Point>,
    /// The log is to sync its segments up to here, paced by the scheduler.
    requested: Cell<Point>,
    /// The log is to sync its segments up to here at once.
    demanded: Cell<Point>,
    /// The end of the last entry that the log submitted.
    pub(super) journaled: Cell<Point>,
    /// Set when the log has stopped: whether its segments have all that it journaled.
    pub(super) stopped_whole: Cell<Option<bool>>,
    /// Whether the entry in flight has become durable, once that is known.
    pub(super) commit_outcome: Cell<Option<bool>>,
    /// Whether the journal's task is waiting for `flushed` or `stopped_whole` to change.
    pub(super) is_awaited: Cell<bool>,
    /// Where the log's last [`PendingFlush`] is listed.
    pub(super) listing: Cell<Option<Listing>>,
}

/// A place in one journal file's list of pending flushes.
#[derive(Clone, Copy)]
pub(super) struct Listing {
    /// The generation of that file.
    pub generation: u64,
    pub index: usize,
}

impl JournalCursor {
    /// A cursor for a log whose segments are synced up to `end`.
    pub fn new(folder: String, incarnation: Uuid, end: Point) -> JournalCursor {
        JournalCursor {
            folder,
            incarnation,
            signal: Signal::default(),
            flushed: Cell::new(end),
            requested: Cell::new(end),
            demanded: Cell::new(end),
            journaled: Cell::new(end),
            stopped_whole: Cell::default(),
            commit_outcome: Cell::default(),
            is_awaited: Cell::default(),
            listing: Cell::default(),
        }
    }

    /// Has the log sync its segments up to `end`, in the background.
    pub(super) fn request_flush(&self, end: Point) {
        self.requested.update(|requested| requested.max(end));
        self.signal.notify();
    }

    /// Has the log sync its segments up to `end`, without waiting for the scheduler.
    pub fn demand_flush(&self, end: Point) {
        self.demanded.update(|demanded| demanded.max(end));
        self.signal.notify();
    }

    /// Whether a background sync is wanted, and the segments are `written` far enough for it.
    pub fn is_flush_requested(&self, written: Point) -> bool {
        self.is_flush_due(self.requested.get(), written)
    }

    /// Whether an immediate sync is wanted, and the segments are `written` far enough for it.
    pub fn is_flush_demanded(&self, written: Point) -> bool {
        self.is_flush_due(self.demanded.get(), written)
    }

    /// Whether the segments are not yet synced up to `target`, but are `written` that far.
    pub fn is_flush_due(&self, target: Point, written: Point) -> bool {
        self.flushed.get() < target && target <= written
    }

    /// How far the segments must be written for the syncs that are wanted.
    pub fn flush_target(&self) -> Point {
        self.requested.get().max(self.demanded.get())
    }

    pub fn journaled(&self) -> Point {
        self.journaled.get()
    }

    /// Whether some records are durable only in the journal.
    pub fn has_unflushed_entries(&self) -> bool {
        self.flushed.get() < self.journaled.get()
    }
}

/// How far a log must sync its segments before a journal file can be emptied.
pub(super) struct PendingFlush {
    pub cursor: Rc<JournalCursor>,
    pub end: Point,
}

impl PendingFlush {
    /// Whether the segments have the journaled records durably. It is `None` while the log may
    /// still sync them, and false if the log has stopped without doing so.
    pub fn has_succeeded(&self) -> Option<bool> {
        let is_flushed = self.cursor.flushed.get() >= self.end;
        is_flushed
            .then_some(true)
            .or(self.cursor.stopped_whole.get())
    }
}
