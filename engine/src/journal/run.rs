//! The journal's two loops: one writes rounds, and the other provides it with empty files.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::Duration;

use futures_util::future::join;

use super::file::JournalFile;
use super::{Debt, Journal, Round};
use crate::disk::{Clock, Disk, files};
use crate::volume::Volume;

const FILES: usize = 2;
/// A full file should be empty again by the time that this share of the other is filled.
const RETIRE_BY_FULLNESS: f64 = 0.75;
/// How many logs sync for the journal at once, when that is behind time.
const MAX_FLUSHES: usize = 16;
/// How long the logs go without a file that couldn't be made or written.
const RETRY_AFTER: Duration = Duration::from_secs(1);

struct Running<'a, D: Disk> {
    volume: &'a Volume<D>,
    journal: &'a Journal,
    /// The round that is being written.
    current: RefCell<Round>,
    empty: RefCell<Vec<JournalFile<D>>>,
    full: RefCell<VecDeque<JournalFile<D>>>,
    is_filling: Cell<bool>,
    /// How much of the file that takes the writes is filled.
    fullness: Cell<f64>,
    is_writing: Cell<bool>,
}

impl Journal {
    /// Returns when the journal has been closed. It may be dropped at any time.
    pub async fn run<D: Disk + Clock>(&self, volume: &Volume<D>) {
        self.is_running.set(true);
        let running = Running {
            volume,
            journal: self,
            current: RefCell::default(),
            empty: RefCell::default(),
            full: RefCell::default(),
            is_filling: Cell::new(false),
            fullness: Cell::new(0.0),
            is_writing: Cell::new(true),
        };
        join(running.write_loop(), running.supply_loop()).await;
    }
}

impl<D: Disk> Drop for Running<'_, D> {
    fn drop(&mut self) {
        self.journal.is_accepting.set(false);
        self.current.get_mut().answer(false);
        self.journal.next.borrow_mut().answer(false);
        self.journal.is_running.set(false);
        self.journal.closed.notify();
    }
}

impl<D: Disk + Clock> Running<'_, D> {
    #[allow(clippy::await_holding_refcell_ref, reason = "only `drop` shares it")]
    async fn write_loop(&self) {
        let (journal, mut filling) = (self.journal, None);
        let has_entries = || !journal.next.borrow().entries.is_empty();
        loop {
            let has_work = || has_entries() || journal.is_closing.get();
            journal.signal.until(has_work).await;
            if !has_entries() {
                break;
            }
            self.current.swap(&journal.next);
            let is_durable = self.write(&mut filling, &self.current.borrow()).await;
            self.current.borrow_mut().answer(is_durable);
        }
        self.full.borrow_mut().extend(filling);
        self.is_writing.set(false);
        journal.signal.notify();
    }

    async fn write(&self, filling: &mut Option<JournalFile<D>>, round: &Round) -> bool {
        loop {
            let Some(mut file) = filling.take().or_else(|| self.empty.borrow_mut().pop()) else {
                return false;
            };
            self.is_filling.set(true);
            let Some(growth) = file.make_room(self.volume, round) else {
                if file.debts.is_empty() {
                    // The disk is nearly full.
                    *filling = Some(file);
                    return false;
                }
                self.set_aside(file);
                continue;
            };
            let started = self.volume.disk.now();
            if let Err(error) = file.append(self.volume, round, growth).await {
                tracing::warn!("syncing segments in place of the journal: {error}");
                self.set_aside(file);
                return false;
            }
            self.journal.writes.update(|writes| writes + 1);
            let took = self.volume.disk.now() - started;
            self.journal.entry_limit.note_write(took);
            (self.volume.journal_syncs.borrow_mut()).record(took, round.bytes as u64);
            // The supply loop is polled after this one, so it needs no notice.
            self.fullness.set(file.fullness(self.volume));
            *filling = Some(file);
            return true;
        }
    }

    fn set_aside(&self, file: JournalFile<D>) {
        self.full.borrow_mut().push_back(file);
        self.is_filling.set(false);
        self.fullness.set(0.0);
        self.announce();
        self.journal.signal.notify();
    }

    fn announce(&self) {
        let has_file = self.is_filling.get() || !self.empty.borrow().is_empty();
        let journal = self.journal;
        journal
            .is_accepting
            .set(has_file && !journal.is_closing.get());
    }

    async fn supply_loop(&self) {
        let journal = self.journal;
        let lacks_files = || {
            let files = self.empty.borrow().len() + usize::from(self.is_filling.get());
            journal.is_missed.get() && files < FILES && !journal.is_closing.get()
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
                    .inspect_err(|error| tracing::warn!("no journal for now: {error}"))
                    .ok(),
                None => break,
            };
            if supplied.is_none() {
                journal.is_missed.set(false);
                let pause = self.volume.disk.sleep(RETRY_AFTER);
                let is_closing = || journal.is_closing.get();
                journal.signal.until_or(pause, is_closing).await;
                // The file that remains may keep every log from missing this one.
                journal
                    .is_missed
                    .update(|is_missed| is_missed || journal.is_accepting.get());
            }
            self.empty.borrow_mut().extend(supplied);
            self.announce();
        }
        for file in self.empty.take() {
            self.remove(file).await;
        }
    }

    /// Has a file's logs sync their segments, and gives it back empty if it can be used again.
    async fn retire(&self, mut file: JournalFile<D>) -> Option<JournalFile<D>> {
        if !self.collect(&file.debts).await {
            let path = file.path.display();
            tracing::warn!("keeping {path} for the next start: it has records of a failed log");
            return None;
        }
        if !file.has_failed && !self.journal.is_closing.get() {
            match file.empty(self.volume).await {
                Ok(()) => return Some(file),
                Err(error) => tracing::warn!("replacing a journal file: {error}"),
            }
        }
        self.remove(file).await;
        None
    }

    /// Waits until the logs have synced their segments this far. Gives false if one never will.
    ///
    /// One log at a time syncs in the background. Where that falls behind the filling of the other
    /// file, further logs join in at the rate of that filling, and so never all at once.
    async fn collect(&self, debts: &[Debt]) -> bool {
        let journal = self.journal;
        for (at, debt) in debts.iter().enumerate() {
            debt.account.is_awaited.set(true);
            debt.account.request_flush(debt.end);
            let deadline = RETIRE_BY_FULLNESS * (at + 1) as f64 / debts.len() as f64;
            let is_late = || self.fullness.get() >= deadline || !journal.is_accepting.get();
            (journal.signal)
                .until(|| debt.is_paid().is_some() || is_late())
                .await;
            debt.account.demand_flush(debt.end);
            if let Some(earlier) = (at + 1).checked_sub(MAX_FLUSHES) {
                let earlier = &debts[earlier];
                journal.signal.until(|| earlier.is_paid().is_some()).await;
            }
        }
        for debt in debts {
            journal.signal.until(|| debt.is_paid().is_some()).await;
            debt.account.is_awaited.set(false);
        }
        debts.iter().all(|debt| debt.is_paid() == Some(true))
    }

    /// A file that outlives this holds nothing that a replay would change.
    async fn remove(&self, file: JournalFile<D>) {
        if let Err(error) = files::remove(&self.volume.disk, &file.path).await {
            tracing::warn!("{error}");
        }
    }
}
