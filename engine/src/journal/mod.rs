//! The write-ahead journal, which makes the small appends of many logs durable with one write.
//!
//! A log that is due a sync submits an entry: a copy of the batches appended since its last commit.
//! One write is in flight at a time and takes all waiting entries, and the segments are synced
//! later, in the background. If the journal refuses an entry or fails to write it, the log syncs
//! its own segment.
//!
//! An entry says "these bytes stand at this place in this incarnation of this log". Bytes never
//! change within an incarnation, and a log gets a new one before any truncation. So entries can be
//! replayed in any order and any number of times, and never bring back what was removed.
//!
//! An entry is kept until its segment is synced. If that sync fails, it is kept for the next start.

mod cursor;
mod entry_limit;
mod file;
mod format;
mod pinned;
mod read;
mod replay;
mod restore;
mod run;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use bytes::Bytes;

pub(crate) use self::cursor::JournalCursor;
use self::entry_limit::EntryLimit;
use self::format::{EntryHeader, FRAME_HEADER_BYTES};
pub(crate) use self::format::{FOLDER, parse_name, path};
pub(crate) use self::pinned::{PinnedLogs, Remedy, Unwritten};
pub(crate) use self::replay::{ReplayOutcome, has_entries};
use crate::FlushPolicy;
use crate::segment::Point;
use crate::signal::Signal;

/// Bounds the memory of a store's entries, which may wait long under a lazy flush policy.
const MAX_COPIED_BYTES: usize = 16 << 20;

/// A copy of consecutive batches that belong in one segment.
pub(crate) struct Entry {
    from: Point,
    to: Point,
    chunks: Vec<Bytes>,
    copied_bytes: Rc<Cell<usize>>,
}

impl Entry {
    fn size(&self) -> usize {
        (self.to.position - self.from.position) as usize
    }

    fn header<'a>(&self, cursor: &'a JournalCursor) -> EntryHeader<'a> {
        EntryHeader {
            folder: &cursor.folder,
            incarnation: cursor.incarnation,
            segment: self.from.segment,
            position: self.from.position,
            length: self.size() as u32,
        }
    }

    /// Whether the entry has all the batches from `synced` to `end`.
    pub fn covers(&self, synced: Point, end: Point) -> bool {
        self.from <= synced && self.to == end
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.copied_bytes.update(|bytes| bytes - self.size());
    }
}

/// An entry, with the log that submitted it.
struct Submission {
    cursor: Rc<JournalCursor>,
    entry: Entry,
}

/// The entries that one write of the journal makes durable together.
#[derive(Default)]
struct WriteGroup {
    entries: Vec<Submission>,
    /// The encoded size of the entries.
    bytes: usize,
}

impl WriteGroup {
    fn frame_bytes(&self) -> usize {
        (FRAME_HEADER_BYTES + self.bytes).next_multiple_of(format::BLOCK_BYTES)
    }

    fn contents(&self) -> impl Iterator<Item = (EntryHeader<'_>, &[Bytes])> {
        let entries = self.entries.iter();
        entries.map(|it| (it.entry.header(&it.cursor), &it.entry.chunks[..]))
    }

    /// Tells each log whether its entry is durable, and empties the group.
    fn complete(&mut self, is_durable: bool) {
        self.bytes = 0;
        for Submission { cursor, .. } in self.entries.drain(..) {
            cursor.commit_outcome.set(Some(is_durable));
            cursor.signal.notify();
        }
    }
}

impl Drop for WriteGroup {
    /// Fails the entries of a write that was cancelled, or never began.
    fn drop(&mut self) {
        self.complete(false);
    }
}

/// One store's journal, which is two files: one fills while the other's segments are synced.
#[derive(Default)]
pub(crate) struct Journal {
    /// The size that each file may reach. With 0, there is no journal.
    file_bytes: u64,
    entry_limit: EntryLimit,
    next: RefCell<WriteGroup>,
    copied_bytes: Rc<Cell<usize>>,
    /// Whether there is a file to write to.
    is_accepting: Cell<bool>,
    /// Whether an entry has been refused for lack of a file. Files are created only then, so an
    /// idle store has none.
    is_file_wanted: Cell<bool>,
    is_closing: Cell<bool>,
    is_running: Cell<bool>,
    pub writes: Cell<u64>,
    /// Wakes the store's task.
    signal: Signal,
    /// Wakes the task that is closing the journal.
    closed: Signal,
}

impl Journal {
    pub fn new(bytes: u64) -> Journal {
        Journal {
            file_bytes: bytes / 2,
            ..Journal::default()
        }
    }

    /// Whether a commit of this size is better made by a sync of its segment.
    pub fn is_too_large(&self, bytes: usize) -> bool {
        bytes > self.entry_limit.bytes()
    }

    /// Whether a write of this size could be journaled, and so is worth copying. Under a lazy flush
    /// policy a copy may wait indefinitely, so such logs get only half of the memory.
    pub fn has_use_for(&self, bytes: usize, policy: &FlushPolicy) -> bool {
        let is_lazy = policy.max_unsynced_records() > 0;
        let most = MAX_COPIED_BYTES / if is_lazy { 2 } else { 1 };
        self.file_bytes > 0
            && *policy != FlushPolicy::NEVER
            && !self.is_too_large(bytes)
            && self.copied_bytes.get() + bytes <= most
    }

    /// Whether the journal would accept a log's `entry` with `bytes` more at `from`, and that entry
    /// would then have everything beyond `committed`.
    pub fn would_take(
        &self,
        entry: Option<&Entry>,
        committed: Point,
        from: Point,
        bytes: usize,
    ) -> bool {
        let follows = match entry {
            Some(entry) => entry.from <= committed && self.can_extend(entry, from, bytes),
            None => from <= committed,
        };
        follows && self.is_accepting.get() && self.has_use_for(bytes, &FlushPolicy::ALWAYS)
    }

    /// Whether `bytes` more at `from` would follow `entry`, and keep it within the entry limit.
    fn can_extend(&self, entry: &Entry, from: Point, bytes: usize) -> bool {
        entry.to == from && !self.is_too_large(entry.size() + bytes)
    }

    /// Adds the bytes between `from` and `to` to `entry`, or starts a new entry with them if they
    /// don't follow it or don't fit.
    pub fn extend(&self, entry: Option<Entry>, from: Point, to: Point, bytes: Bytes) -> Entry {
        let fits = |entry: &Entry| self.can_extend(entry, from, bytes.len());
        let mut entry = entry.filter(fits).unwrap_or_else(|| Entry {
            from,
            to: from,
            chunks: Vec::new(),
            copied_bytes: self.copied_bytes.clone(),
        });
        self.copied_bytes.update(|copied| copied + bytes.len());
        debug_assert!(
            from.segment == to.segment,
            "an entry's batches belong in one segment"
        );
        entry.to = to;
        entry.chunks.push(bytes);
        entry
    }

    /// Makes an entry durable. Returns false if the journal refuses it or the write fails. A log
    /// has one entry in flight at a time.
    pub async fn commit(&self, cursor: &Rc<JournalCursor>, entry: Entry) -> bool {
        assert!(
            cursor.commit_outcome.get().is_none(),
            "a log takes each commit's outcome before its next commit"
        );
        if !self.is_accepting.get() {
            if !self.is_file_wanted.replace(true) {
                self.signal.notify();
            }
            return false;
        }
        {
            let mut group = self.next.borrow_mut();
            let bytes = group.bytes + entry.header(cursor).entry_bytes();
            if bytes as u64 > self.file_bytes / 4 {
                return false;
            }
            cursor.journaled.set(entry.to);
            group.bytes = bytes;
            group.entries.push(Submission {
                cursor: cursor.clone(),
                entry,
            });
        }
        self.signal.notify();
        let outcome = &cursor.commit_outcome;
        cursor.signal.until(|| outcome.get().is_some()).await;
        outcome.take() == Some(true)
    }

    /// Notes that a log's segments are synced up to `end`.
    pub fn note_flushed(&self, cursor: &JournalCursor, end: Point) {
        assert!(
            end.offset >= cursor.flushed.get().offset,
            "the flushed end never goes back"
        );
        cursor.flushed.set(end);
        if cursor.is_awaited.get() {
            self.signal.notify();
        }
    }

    /// Notes that a log has stopped, and whether its segments have all that it journaled.
    pub fn note_stopped(&self, cursor: &JournalCursor, is_whole: bool) {
        cursor.stopped_whole.set(Some(is_whole));
        if cursor.is_awaited.get() {
            self.signal.notify();
        }
    }

    /// Refuses further entries, and returns when the files are gone or must be kept.
    pub async fn close(&self) {
        self.is_closing.set(true);
        self.is_accepting.set(false);
        self.signal.notify();
        self.closed.until(|| !self.is_running.get()).await;
    }
}
