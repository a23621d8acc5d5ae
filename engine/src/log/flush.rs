//! Syncs a log's segments, and writes them back ahead of that.
//!
//! A sync writes all of a file's dirty pages at once, and every commit on the disk queues behind
//! them. So unless a commit is waiting for this very sync, the pages first go to the disk a piece
//! at a time, in the [scheduler](crate::scheduler)'s turns. Pages that the journal has made durable
//! go as soon as there is a piece of them, which keeps any later sync small.
//!
//! A failed sync is never tried again. The kernel reports the failure once and marks the pages
//! clean, so a second try would succeed for data that is gone. A write-back may take that one
//! report, so it counts as a sync when it fails, and never runs beside one.

use std::io;
use std::mem::take;
use std::ops::Range;
use std::time::Duration;

use super::Log;
use super::state::{MAX_DIRTY_FILES, State};
use crate::Offset;
use crate::disk::{Clock, Disk};
use crate::error::{At, Error};
use crate::journal::{Remedy, Unwritten};

/// With this many pieces to write back, a journaled log no longer waits for the scheduler.
const MAX_BACKLOG_PIECES: u64 = 4;
/// How long a sync waits for write-back, which a fast writer could keep from ever catching up.
const MAX_SYNC_DELAY: Duration = Duration::from_secs(5);

/// A segment that was created or written since the last sync began.
pub(super) struct DirtyFile<F> {
    pub base: Offset,
    pub file: F,
    /// The bytes before this have been sent to the disk.
    pub written_back: u64,
    pub size: u64,
}

impl<F> DirtyFile<F> {
    fn backlog(&self) -> u64 {
        self.size - self.written_back
    }

    /// Takes up to `count` pieces off the backlog. They end on a multiple of the size of a piece,
    /// which leaves alone the page that the next append writes to.
    fn take_pieces(&mut self, count: u64, piece_bytes: u64) -> Range<u64> {
        let from = self.written_back;
        self.written_back = self.size.min((from / piece_bytes + count) * piece_bytes);
        from..self.written_back
    }
}

impl<F> State<F> {
    /// The size of what is written and has not been sent to the disk.
    fn backlog(&self) -> u64 {
        self.dirty_files.iter().map(DirtyFile::backlog).sum()
    }
}

impl<D: Disk + Clock> Log<D> {
    pub(super) async fn flush_loop(&self, on_held: &impl Fn()) -> Result<(), Error> {
        let has_work = |state: &State<D::File>| {
            self.is_sync_urgent(state)
                || self.is_sync_wanted(state)
                || self.has_journaled_backlog(state, 1)
        };
        let is_late = |state: &_| self.has_journaled_backlog(state, MAX_BACKLOG_PIECES);
        let mut wanted_since = None;
        while self.until(has_work).await {
            let _turn = self
                .turn_unless(|state| self.is_sync_urgent(state) || is_late(state))
                .await;
            if self.is_stopped() {
                break;
            } else if self.is_sync_next(&mut wanted_since) {
                wanted_since = None;
                self.flush().await?;
                self.advance_held(on_held);
            } else {
                let is_late = is_late(&self.state.borrow());
                let pieces = if is_late { MAX_BACKLOG_PIECES } else { 1 };
                self.write_back(pieces).await?;
            }
        }
        Ok(())
    }

    /// Whether to sync now rather than write back first. `wanted_since` is when a sync was first
    /// wanted.
    fn is_sync_next(&self, wanted_since: &mut Option<Duration>) -> bool {
        let now = self.volume.disk.now();
        let state = &*self.state.borrow();
        if self.is_sync_urgent(state) {
            return true;
        } else if !self.is_sync_wanted(state) {
            return false;
        }
        state.backlog() < self.volume.piece_bytes()
            || !self.volume.scheduler.is_pacing(now)
            || now - *wanted_since.get_or_insert(now) >= MAX_SYNC_DELAY
    }

    /// Whether a commit, a roll, the journal or an urgent checkpoint is being held up.
    fn is_sync_urgent(&self, state: &State<D::File>) -> bool {
        self.journal_cursor.is_flush_demanded(state.written)
            || state.dirty_files.len() >= MAX_DIRTY_FILES
            || (state.is_checkpoint_urgent() && self.is_sync_wanted(state))
    }

    /// Whether a checkpoint or the journal wants a sync some time soon.
    fn is_sync_wanted(&self, state: &State<D::File>) -> bool {
        self.journal_cursor.is_flush_requested(state.written)
            || self
                .journal_cursor
                .is_flush_due(state.flush_wanted, state.written)
    }

    /// Whether at least `pieces` pieces await write-back while the journal has entries of this log.
    /// What a lazy policy leaves unsynced is left to the kernel, until a sync is wanted.
    fn has_journaled_backlog(&self, state: &State<D::File>, pieces: u64) -> bool {
        self.journal_cursor.has_unflushed_entries()
            && state.backlog() >= pieces * self.volume.piece_bytes()
    }

    /// Sends the oldest pieces of the backlog to the disk.
    async fn write_back(&self, pieces: u64) -> Result<(), Error> {
        let (base, file, range) = {
            let files = &mut self.state.borrow_mut().dirty_files;
            let Some(dirty) = files.iter_mut().find(|dirty| dirty.backlog() > 0) else {
                return Ok(());
            };
            let range = dirty.take_pieces(pieces, self.volume.piece_bytes());
            (dirty.base, dirty.file.clone(), range)
        };
        let written = self.volume.disk.write_back(&file, range).await;
        written.map_err(|source| self.sync_failure(base, source))
    }

    /// Makes all that is written durable in the segments.
    async fn flush(&self) -> Result<(), Error> {
        let (covered, has_new_names) = self.update(|state| {
            state.dirty_since = None;
            (state.written, take(&mut state.dirty_folder))
        });
        let from = self.journal_cursor.flushed.get();
        let started = self.volume.disk.now();
        let bytes = self.state.borrow().bytes_between(from, covered);
        self.sync_dirty_files().await?;
        if has_new_names {
            let synced = self.volume.disk.sync_folder(&self.folder).await;
            synced.synced(&self.folder)?;
        }
        if bytes > 0 {
            let took = self.volume.disk.now() - started;
            self.volume.segment_syncs.borrow_mut().record(took, bytes);
        }
        self.volume
            .journal
            .note_flushed(&self.journal_cursor, covered);
        self.update(|state| state.note_synced(covered));
        Ok(())
    }

    /// For a log that has stopped: syncs its journaled records to the segments, so that the journal
    /// can drop their entries. If that fails, the journal keeps them and the log is pinned.
    pub(super) async fn leave_journal(&self) {
        if self.journal_cursor.has_unflushed_entries() && !self.state.borrow().has_failed_sync {
            // What is written is synced even if the buffer can't follow it.
            let outcomes = [self.write_buffer().await, self.sync_dirty_files().await];
            (outcomes.into_iter().filter_map(Result::err)).for_each(|error| self.fail(error));
        }
        let is_journaled = |it: &Unwritten| it.from < self.journal_cursor.journaled();
        let unwritten = self.take_unwritten().filter(is_journaled);
        let remedy = match self.state.borrow().has_failed_sync {
            true => self
                .journal_cursor
                .has_unflushed_entries()
                .then_some(Remedy::Replay),
            false => unwritten.map(Remedy::Write),
        };
        self.volume
            .journal
            .note_stopped(&self.journal_cursor, remedy.is_none());
        if let Some(remedy) = remedy {
            (self.volume.pinned).insert(self.journal_cursor.incarnation, remedy);
        }
    }

    async fn sync_dirty_files(&self) -> Result<(), Error> {
        assert!(
            !self.state.borrow().has_failed_sync,
            "a failed sync is never tried again"
        );
        for dirty in self.update(|state| take(&mut state.dirty_files)) {
            self.volume.syncs.update(|syncs| syncs + 1);
            let synced = self.volume.disk.sync(&dirty.file).await;
            synced.map_err(|source| self.sync_failure(dirty.base, source))?;
        }
        Ok(())
    }

    fn sync_failure(&self, base: Offset, source: io::Error) -> Error {
        self.state.borrow_mut().has_failed_sync = true;
        let path = self.path(base);
        Error::Sync { path, source }
    }
}
