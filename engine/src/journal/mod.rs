//! Makes the small appends of many logs durable with one write.
//!
//! A log that is due a sync hands in a copy of the batches that it has taken since the last.
//! One write in flight at a time takes all such entries, and the segments are synced later, in
//! the background. A log that the journal refuses, or fails, syncs its own segment.
//!
//! An entry says "these bytes stand at this place in this incarnation of this log". Bytes never
//! change within an incarnation, and whatever cuts a log first gives it a new one. So entries can
//! be replayed in any order and any number of times, and never bring back what was removed.
//!
//! An entry is kept until its segment is synced. If that sync fails, it is kept for the next start.

mod entry_limit;
mod file;
mod format;
mod read;
mod replay;
mod restore;
mod run;
mod stranded;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use bytes::Bytes;
use uuid::Uuid;

use self::entry_limit::EntryLimit;
pub(crate) use self::format::{FOLDER, parse_name, path};
use self::format::{FRAME_HEADER_BYTES, Head};
pub(crate) use self::replay::{Leftovers, has_entries};
pub(crate) use self::stranded::{Remedy, Stranded, Unwritten};
use crate::FlushPolicy;
use crate::segment::Point;
use crate::signal::Signal;

/// A lazy policy lets copies wait, so the memory of them all has a bound.
const MAX_COPIED_BYTES: usize = 16 << 20;

/// What one open log and the journal know of each other.
pub(crate) struct Account {
    pub folder: String,
    pub incarnation: Uuid,
    /// Wakes the log's task.
    pub signal: Signal,
    /// The segments themselves are synced up to here.
    pub flushed: Cell<Point>,
    /// The log is to sync them up to here, in the scheduler's turns.
    requested: Cell<Point>,
    /// The same, but at once.
    demanded: Cell<Point>,
    /// Where the last entry that was handed in ends.
    journaled: Cell<Point>,
    /// Set when the log has stopped: whether its segments have all that it journaled.
    settled: Cell<Option<bool>>,
    /// Whether the entry in flight has become durable, once that is known.
    outcome: Cell<Option<bool>>,
    /// Whether the journal is waiting for `flushed` or `settled`.
    is_awaited: Cell<bool>,
    /// The last filling of a file that has this account listed, and its place in that list.
    listed: Cell<Option<(u64, usize)>>,
}

impl Account {
    /// For a log that is synced up to its `end`.
    pub fn new(folder: String, incarnation: Uuid, end: Point) -> Account {
        Account {
            folder,
            incarnation,
            signal: Signal::default(),
            flushed: Cell::new(end),
            requested: Cell::new(end),
            demanded: Cell::new(end),
            journaled: Cell::new(end),
            settled: Cell::default(),
            outcome: Cell::default(),
            is_awaited: Cell::default(),
            listed: Cell::default(),
        }
    }

    /// Has the log sync its segments up to `end`, in the background.
    fn request_flush(&self, end: Point) {
        self.requested.update(|requested| requested.max(end));
        self.signal.notify();
    }

    /// The same, but at once.
    pub fn demand_flush(&self, end: Point) {
        self.demanded.update(|demanded| demanded.max(end));
        self.signal.notify();
    }

    /// Whether a sync in the background is wanted, and would get far enough with `written`.
    pub fn is_flush_requested(&self, written: Point) -> bool {
        self.flushed.get() < self.requested.get() && self.requested.get() <= written
    }

    /// The same for a sync at once.
    pub fn is_flush_demanded(&self, written: Point) -> bool {
        self.flushed.get() < self.demanded.get() && self.demanded.get() <= written
    }

    /// How far the segments must be written for the syncs that are wanted.
    pub fn flush_target(&self) -> Point {
        self.requested.get().max(self.demanded.get())
    }

    pub fn journaled(&self) -> Point {
        self.journaled.get()
    }

    /// Whether some records are durable only in the journal.
    pub fn is_in_debt(&self) -> bool {
        self.flushed.get() < self.journaled.get()
    }
}

/// How far a log must sync its segments before a journal file can be emptied.
struct Debt {
    account: Rc<Account>,
    end: Point,
}

impl Debt {
    /// Whether the segments have the journaled records. `None` while they still may get them.
    fn is_paid(&self) -> Option<bool> {
        let is_flushed = self.account.flushed.get() >= self.end;
        is_flushed.then_some(true).or(self.account.settled.get())
    }
}

/// A copy of consecutive batches that belong in one segment.
pub(crate) struct Entry {
    from: Point,
    to: Point,
    pieces: Vec<Bytes>,
    copied_bytes: Rc<Cell<usize>>,
}

impl Entry {
    fn size(&self) -> usize {
        (self.to.position - self.from.position) as usize
    }

    fn head<'a>(&self, account: &'a Account) -> Head<'a> {
        Head {
            folder: &account.folder,
            incarnation: account.incarnation,
            segment: self.from.segment,
            position: self.from.position,
            length: self.size() as u32,
        }
    }

    /// Whether it has everything from `synced` to `end`.
    pub fn bridges(&self, synced: Point, end: Point) -> bool {
        self.from <= synced && self.to == end
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.copied_bytes.update(|bytes| bytes - self.size());
    }
}

/// The entries for the next write.
#[derive(Default)]
struct Round {
    entries: Vec<(Rc<Account>, Entry)>,
    /// The size of their heads and bytes.
    bytes: usize,
}

impl Round {
    fn frame_bytes(&self) -> usize {
        (FRAME_HEADER_BYTES + self.bytes).next_multiple_of(format::BLOCK_BYTES)
    }

    fn contents(&self) -> impl Iterator<Item = (Head<'_>, &[Bytes])> {
        let entries = self.entries.iter();
        entries.map(|(account, entry)| (entry.head(account), &entry.pieces[..]))
    }

    fn answer(&mut self, is_durable: bool) {
        self.bytes = 0;
        for (account, _) in self.entries.drain(..) {
            account.outcome.set(Some(is_durable));
            account.signal.notify();
        }
    }
}

/// One store's journal, which is two files: one fills while the other's segments are synced.
#[derive(Default)]
pub(crate) struct Journal {
    /// The size that each file may reach. With 0, there is no journal.
    file_bytes: u64,
    entry_limit: EntryLimit,
    next: RefCell<Round>,
    copied_bytes: Rc<Cell<usize>>,
    /// Whether there is a file to write to.
    is_accepting: Cell<bool>,
    /// Whether a log has been refused since a file was last made. An idle store makes none.
    is_missed: Cell<bool>,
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

    /// Whether a write of this size could be journaled, and so is worth a copy. Copies that may
    /// wait indefinitely get only half of the memory.
    pub fn has_use_for(&self, bytes: usize, policy: &FlushPolicy) -> bool {
        let most = MAX_COPIED_BYTES / if policy.slack() == 0 { 1 } else { 2 };
        self.file_bytes > 0
            && *policy != FlushPolicy::NEVER
            && !self.is_too_large(bytes)
            && self.copied_bytes.get() + bytes <= most
    }

    /// Whether `bytes` more at `from` would give a log one entry with all beyond `committed`.
    pub fn would_take(
        &self,
        entry: Option<&Entry>,
        committed: Point,
        from: Point,
        bytes: usize,
    ) -> bool {
        let follows = entry.map_or(from <= committed, |it| it.bridges(committed, from));
        follows
            && self.is_accepting.get()
            && !self.is_too_large(entry.map_or(0, Entry::size) + bytes)
            && self.has_use_for(bytes, &FlushPolicy::ALWAYS)
    }

    /// Adds the bytes of a write to the entry that they follow, or else begins one with them.
    pub fn extend(&self, entry: Option<Entry>, (from, to): (Point, Point), bytes: Bytes) -> Entry {
        let fits =
            |entry: &Entry| entry.to == from && !self.is_too_large(entry.size() + bytes.len());
        let mut entry = entry.filter(fits).unwrap_or_else(|| Entry {
            from,
            to: from,
            pieces: Vec::new(),
            copied_bytes: self.copied_bytes.clone(),
        });
        self.copied_bytes.update(|copied| copied + bytes.len());
        entry.to = to;
        entry.pieces.push(bytes);
        entry
    }

    /// Makes an entry durable, or gives false. A log has one in flight at a time.
    pub async fn commit(&self, account: &Rc<Account>, entry: Entry) -> bool {
        if !self.is_accepting.get() {
            if !self.is_missed.replace(true) {
                self.signal.notify();
            }
            return false;
        }
        {
            let mut round = self.next.borrow_mut();
            let bytes = round.bytes + entry.head(account).entry_bytes();
            if bytes as u64 > self.file_bytes / 4 {
                return false;
            }
            account.journaled.set(entry.to);
            round.bytes = bytes;
            round.entries.push((account.clone(), entry));
        }
        self.signal.notify();
        let outcome = &account.outcome;
        account.signal.until(|| outcome.get().is_some()).await;
        outcome.take() == Some(true)
    }

    /// Notes that a log's segments are synced up to `end`.
    pub fn note_flushed(&self, account: &Account, end: Point) {
        account.flushed.set(end);
        if account.is_awaited.get() {
            self.signal.notify();
        }
    }

    /// Notes that a log has stopped, and whether its segments have all that it journaled.
    pub fn settle(&self, account: &Account, is_whole: bool) {
        account.settled.set(Some(is_whole));
        if account.is_awaited.get() {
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
