//! The journal's two loops: one writes groups of entries, and the other supplies it with empty
//! files.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::Duration;

use futures_util::future::join;

use super::cursor::PendingFlush;
use super::file::JournalFile;
use super::{Journal, WriteGroup};
use crate::disk::{Clock, Disk, files};
use crate::volume::Volume;

const FILES: usize = 2;
/// A full file should be empty again by the time that this share of the other is filled.
const RETIRE_BY_FULLNESS: f64 = 0.75;
/// The most logs that sync their segments at once when a file's retirement is running late.
const MAX_FLUSHES: usize = 16;
/// How long to wait before replacing a file that couldn't be created or reused.
const RETRY_AFTER: Duration = Duration::from_secs(1);

struct JournalTask<'a, D: Disk> {
    volume: &'a Volume<D>,
    journal: &'a Journal,
    empty: RefCell<Vec<JournalFile<D>>>,
    full: RefCell<VecDeque<JournalFile<D>>>,
    has_active_file: Cell<bool>,
    /// How much of the file that takes the writes is filled.
    fullness: Cell<f64>,
    is_writing: Cell<bool>,
}

impl Journal {
    /// Returns when the journal has been closed. It may be dropped at any time.
    pub async fn run<D: Disk + Clock>(&self, volume: &Volume<D>) {
        self.is_running.set(true);
        let task = JournalTask {
            volume,
            journal: self,
            empty: RefCell::default(),
            full: RefCell::default(),
            has_active_file: Cell::new(false),
            fullness: Cell::new(0.0),
            is_writing: Cell::new(true),
        };
        join(task.write_loop(), task.supply_loop()).await;
    }
}

impl<D: Disk> Drop for JournalTask<'_, D> {
    fn drop(&mut self) {
        self.journal.is_accepting.set(false);
        self.journal.next.take().complete(false);
        self.journal.is_running.set(false);
        self.journal.closed.notify();
    }
}

impl<D: Disk + Clock> JournalTask<'_, D> {
    async fn write_loop(&self) {
        let journal = self.journal;
        let mut active = None;
        // The entries that are being written.
        let mut current = WriteGroup::default();
        let has_entries = || !journal.next.borrow().entries.is_empty();
        loop {
            let has_work = || has_entries() || journal.is_closing.get();
            journal.signal.until(has_work).await;
            if !has_entries() {
                break;
            }
            current = journal.next.replace(current);
            let is_durable = self.write(&mut active, &current).await;
            current.complete(is_durable);
        }
        self.full.borrow_mut().extend(active);
        self.is_writing.set(false);
        journal.signal.notify();
    }

    async fn write(&self, active: &mut Option<JournalFile<D>>, group: &WriteGroup) -> bool {
        loop {
            let Some(mut file) = active.take().or_else(|| self.empty.borrow_mut().pop()) else {
                return false;
            };
            self.has_active_file.set(true);
            let Some(growth) = file.make_room(self.volume, group) else {
                if file.pending_flushes.is_empty() {
                    // The disk is nearly full.
                    *active = Some(file);
                    return false;
                }
                self.set_aside(file);
                continue;
            };
            let started = self.volume.disk.now();
            if let Err(error) = file.append(self.volume, group, growth).await {
                tracing::warn!(
                    path = %file.path.display(),
                    "syncing segments in place of the journal: {error}"
                );
                self.set_aside(file);
                return false;
            }
            self.journal.writes.update(|writes| writes + 1);
            let took = self.volume.disk.now() - started;
            self.journal.entry_limit.note_write(took);
            (self.volume.journal_syncs.borrow_mut()).record(took, group.bytes as u64);
            // The supply loop is polled after this one, so it needn't be woken.
            self.fullness.set(file.fullness(self.volume));
            *active = Some(file);
            return true;
        }
    }

    fn set_aside(&self, file: JournalFile<D>) {
        self.full.borrow_mut().push_back(file);
        self.has_active_file.set(false);
        self.fullness.set(0.0);
        self.update_accepting();
        self.journal.signal.notify();
    }

    fn update_accepting(&self) {
        let has_file = self.has_active_file.get() || !self.empty.borrow().is_empty();
        let journal = self.journal;
        journal
            .is_accepting
            .set(has_file && !journal.is_closing.get());
    }

    async fn supply_loop(&self) {
        let journal = self.journal;
        let lacks_files = || {
            let files = self.empty.borrow().len() + usize::from(self.has_active_file.get());
            journal.is_file_wanted.get() && files < FILES && !journal.is_closing.get()
        };
        loop {
            let has_work =
                || !self.full.borrow().is_empty() || lacks_files() || !self.is_writing.get();
            journal.signal.until(has_work).await;
            let full = self.full.borrow_mut().pop_front();
            let supplied = match full {
                Some(file) => Box::pin(self.retire(file)).await,
                None if lacks_files() => Box::pin(JournalFile::create(self.volume))
                    .await
                    .inspect_err(|error| {
                        tracing::warn!(
                            path = %self.volume.root.display(),
                            "no journal for now: {error}"
                        )
                    })
                    .ok(),
                None => break,
            };
            if supplied.is_none() {
                journal.is_file_wanted.set(false);
                let pause = self.volume.disk.sleep(RETRY_AFTER);
                let is_closing = || journal.is_closing.get();
                journal.signal.until_or(pause, is_closing).await;
                // While the other file accepts entries, no refusal asks for this one again.
                journal
                    .is_file_wanted
                    .update(|is_file_wanted| is_file_wanted || journal.is_accepting.get());
            }
            self.empty.borrow_mut().extend(supplied);
            self.update_accepting();
        }
        for file in self.empty.take() {
            self.remove(file).await;
        }
    }

    /// Has a full file's logs sync their segments, and returns it empty if it can be reused.
    async fn retire(&self, mut file: JournalFile<D>) -> Option<JournalFile<D>> {
        if !self.flush_segments(&file.pending_flushes).await {
            let path = file.path.display();
            tracing::warn!(
                path = %path,
                "keeping {path} for the next start: it has records of a failed log"
            );
            return None;
        }
        if !file.has_failed && !self.journal.is_closing.get() {
            match file.empty(self.volume).await {
                Ok(()) => return Some(file),
                Err(error) => tracing::warn!(
                    path = %file.path.display(),
                    "replacing a journal file: {error}"
                ),
            }
        }
        self.remove(file).await;
        None
    }

    /// Waits until the logs have made these flushes. Returns false if one of them never will.
    ///
    /// One log at a time syncs in the background. If the active file fills faster than that,
    /// further logs join in at the rate at which it fills, and so never all at once.
    async fn flush_segments(&self, pending_flushes: &[PendingFlush]) -> bool {
        let journal = self.journal;
        for (at, flush) in pending_flushes.iter().enumerate() {
            flush.cursor.is_awaited.set(true);
            flush.cursor.request_flush(flush.end);
            let deadline = RETIRE_BY_FULLNESS * (at + 1) as f64 / pending_flushes.len() as f64;
            let is_late = || self.fullness.get() >= deadline || !journal.is_accepting.get();
            (journal.signal)
                .until(|| flush.has_succeeded().is_some() || is_late())
                .await;
            flush.cursor.demand_flush(flush.end);
            if let Some(earlier) = (at + 1).checked_sub(MAX_FLUSHES) {
                let earlier = &pending_flushes[earlier];
                journal
                    .signal
                    .until(|| earlier.has_succeeded().is_some())
                    .await;
            }
        }
        for flush in pending_flushes {
            journal
                .signal
                .until(|| flush.has_succeeded().is_some())
                .await;
            flush.cursor.is_awaited.set(false);
        }
        pending_flushes
            .iter()
            .all(|flush| flush.has_succeeded() == Some(true))
    }

    /// Removes a journal file. A failure is harmless: the file holds nothing that a replay would
    /// change.
    async fn remove(&self, file: JournalFile<D>) {
        if let Err(error) = files::remove(&self.volume.disk, &file.path).await {
            tracing::warn!(path = %file.path.display(), "{error}");
        }
    }
}
