//! Lets a busy store write its segments later, and in larger pieces.
//!
//! A batch that the journal makes durable needs no segment write before its acknowledgement. So it
//! waits in the log's [`WriteBuffer`] until there is a piece to write, or until a reader, a sync or
//! a roll needs it in the file. That saves a write for each batch, and keeps the page cache's
//! stalls away from producers.
//!
//! The journal's copy is then the only one that outlives the process. A log that stops writes its
//! buffer first, and if it can't, the journal keeps the entries: see [`PinnedLogs`].

use std::cell::Cell;
use std::mem::take;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use zerocopy::IntoBytes;

use super::Log;
use super::state::{Queued, State};
use crate::disk::{Clock, Disk, files};
use crate::error::{At, Error};
#[cfg(doc)]
use crate::journal::PinnedLogs;
use crate::journal::Unwritten;
use crate::segment::Point;

/// The longest that a batch waits in a buffer.
const MAX_DELAY: Duration = Duration::from_millis(200);
/// The memory of all of a store's buffers.
const MAX_STORE_BYTES: usize = 16 << 20;
/// A batch this large is worth a write of its own, and followers get it from the file.
const LARGE_BATCH_BYTES: usize = 64 << 10;
/// The free space that write-behind needs. A log whose buffer meets a full disk stays closed until
/// there is room. No other writer fills this much before a buffer is written, unless it reserves
/// the space all at once.
const LEAST_FREE_BYTES: u64 = 1 << 30;
/// The kernel takes this many buffers in one write.
const MAX_BATCHES: usize = 1024;
/// The time over which a store's rate of appends is measured.
const RATE_WINDOW: Duration = Duration::from_secs(1);

/// What the write buffers of one store share.
#[derive(Default)]
pub(crate) struct WriteBehind {
    buffered_bytes: Rc<Cell<usize>>,
    window_start: Cell<Duration>,
    window_appends: Cell<u32>,
    /// Appends a second, in the last whole window.
    rate: Cell<u32>,
    /// How many batches have been buffered.
    pub batches: Cell<u64>,
}

impl WriteBehind {
    /// Counts an append, and returns the recent rate of them.
    fn note_append(&self, now: Duration) -> u32 {
        let elapsed = now - self.window_start.get();
        if elapsed >= RATE_WINDOW {
            let appends = f64::from(self.window_appends.take());
            self.rate.set((appends / elapsed.as_secs_f64()) as u32);
            self.window_start.set(now);
        }
        self.window_appends.update(|appends| appends + 1);
        self.rate.get()
    }
}

/// The batches that follow a log's written end, and are in the journal or on their way there.
pub(super) struct WriteBuffer<F> {
    /// Held open, so that a lack of descriptors can't keep acknowledged records from their segment.
    file: F,
    batches: Vec<Bytes>,
    /// The position of the first batch in the segment, which is the log's written end.
    start: u32,
    pub end: Point,
    /// When to write, at the latest.
    pub deadline: Duration,
    has_reader: bool,
    store_bytes: Rc<Cell<usize>>,
}

impl<F> WriteBuffer<F> {
    /// The size of the batches. They all belong to one segment.
    fn bytes(&self) -> usize {
        (self.end.position - self.start) as usize
    }
}

impl<F> Drop for WriteBuffer<F> {
    fn drop(&mut self) {
        self.store_bytes.update(|bytes| bytes - self.bytes());
    }
}

impl<D: Disk + Clock> Log<D> {
    /// Moves the batch that was just queued to the write buffer and the journal's entry, if it can
    /// become durable that way. Returns the original of a batch that has moved, for the caller to
    /// drop when the state is no longer borrowed.
    pub(super) fn try_buffer(&self, state: &mut State<D::File>, now: Duration) -> Option<Queued> {
        let (Some(Queued::Batch(batch)), Some(&from)) = (state.queue.back(), state.recent.back())
        else {
            unreachable!("a batch was just queued");
        };
        if state.config.flush.max_unsynced_records() > 0 {
            return None;
        }
        let volume = &self.volume;
        let size = batch.size();
        let shared = &volume.write_behind;
        let is_busy = shared.note_append(now) >= volume.config.write_behind_rate;
        if !is_busy || !self.can_buffer(state, from, size) {
            return None;
        }
        if state.buffer.is_none() {
            let file = volume
                .caches
                .borrow_mut()
                .file(self.cache_key(from.segment))?;
            state.buffer = Some(Box::new(WriteBuffer {
                file,
                batches: Vec::new(),
                start: from.position,
                end: from,
                deadline: now + MAX_DELAY,
                has_reader: false,
                store_bytes: shared.buffered_bytes.clone(),
            }));
        }
        // Copy the batch, since its own buffer would keep the whole request in memory.
        let copy = Bytes::from([batch.header.as_bytes(), &batch.records].concat());
        let to = state.summary.end();
        let original = state.queue.pop_back();
        let entry = (volume.journal).extend(state.entry.take(), from, to, copy.clone());
        state.entry = Some(entry);
        let buffer = state.buffer.as_mut().expect("made above");
        buffer.batches.push(copy);
        buffer.end = to;
        shared.buffered_bytes.update(|bytes| bytes + size);
        shared.batches.update(|batches| batches + 1);
        original
    }

    /// Whether the queued batch of `size` bytes at `from` can wait in the write buffer.
    fn can_buffer(&self, state: &State<D::File>, from: Point, size: usize) -> bool {
        let volume = &self.volume;
        let shared = &volume.write_behind;
        let has_room = size < LARGE_BATCH_BYTES
            && shared.buffered_bytes.get() + size <= MAX_STORE_BYTES
            && (state.buffer.as_ref()).is_none_or(|it| it.batches.len() < MAX_BATCHES);
        let is_disk_roomy =
            volume.space.left() >= LEAST_FREE_BYTES / u64::from(volume.config.sharers.max(1));
        // Otherwise an earlier batch or a roll is still queued, or is being written.
        let is_next = from == state.buffered();
        // A replay takes a folder with no side files and only empty segments for a new one.
        let is_first = from.position == 0;
        let committed = state.synced.max(self.journal_cursor.journaled());
        let is_journaled = !state.skips_journal
            && (volume.journal).would_take(state.entry.as_ref(), committed, from, size);
        !is_first && has_room && is_disk_roomy && is_next && is_journaled
    }

    /// Whether the buffer must be written before its deadline.
    pub(super) fn is_buffer_due(&self, state: &State<D::File>) -> bool {
        state.buffer.as_ref().is_some_and(|buffer| {
            buffer.has_reader
                || buffer.bytes() as u64 >= self.volume.piece_bytes()
                || buffer.batches.len() >= MAX_BATCHES / 2
                || !state.queue.is_empty()
                || state.flush_wanted.max(self.journal_cursor.flush_target()) > state.written
                || state.config.flush.max_unsynced_records() > 0
        })
    }

    /// Writes what the buffer has, if there is one. After a failure the buffer still has it all.
    pub(super) async fn write_buffer(&self) -> Result<(), Error> {
        let (file, batches, from, to) = {
            let state = &mut *self.state.borrow_mut();
            let Some(buffer) = &mut state.buffer else {
                return Ok(());
            };
            assert_eq!(
                buffer.start, state.written.position,
                "the write buffer starts at the written end"
            );
            buffer.has_reader = false;
            let file = buffer.file.clone();
            let batches = buffer.batches.clone();
            (file, batches, state.written, buffer.end)
        };
        let disk = &self.volume.disk;
        let count = batches.len();
        let written = files::write_all(disk, &file, from.position.into(), batches).await;
        written.at("write", &self.path(from.segment))?;

        let size = (to.position - from.position) as usize;
        self.volume.space.clear_unwritten(size);
        let now = disk.now();
        let mut state = self.state.borrow_mut();
        state.note_written(&file, to, now);
        let finished = state.buffer.take_if(|buffer| buffer.end <= to);
        if let Some(buffer) = &mut state.buffer {
            buffer.batches.drain(..count);
            buffer.start = to.position;
            buffer.store_bytes.update(|bytes| bytes - size);
            buffer.deadline = now + MAX_DELAY;
        }
        drop(state);
        drop(finished);
        self.buffer_written.notify_waiters();
        Ok(())
    }

    /// Waits until the segments have what is readable below `end`, or the log has stopped.
    pub(super) async fn await_written(&self, end: Point) {
        let end = end.min(self.state.borrow().readable());
        while self.state.borrow().written < end && !self.is_stopped() {
            let written = Box::pin(self.buffer_written.notified());
            self.update(|state| {
                let buffer = state.buffer.as_mut();
                buffer
                    .expect("it has what is readable and unwritten")
                    .has_reader = true;
            });
            written.await;
        }
    }

    /// Takes what a stopped log's buffer still has.
    pub(super) fn take_unwritten(&self) -> Option<Unwritten> {
        let from = self.state.borrow().written;
        let mut buffer = self.state.borrow_mut().buffer.take()?;
        self.volume.space.clear_unwritten(buffer.bytes());
        Some(Unwritten {
            from,
            batches: take(&mut buffer.batches),
        })
    }
}
