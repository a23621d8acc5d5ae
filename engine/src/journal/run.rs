//! The journal's two loops: one writes rounds, and the other provides it with empty files.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join;

use super::file::JournalFile;
use super::{Account, Journal, Round};
use crate::disk::{Clock, Disk, files};
use crate::segment::Point;
use crate::volume::Volume;

const FILES: usize = 2;
/// How many logs sync for the journal at once, which leaves the disk room for live traffic.
const FLUSHES_AT_ONCE: usize = 4;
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
                if file.debtors.is_empty() {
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
            (self.volume.journal_syncs.borrow_mut()).record(took, round.bytes as u64);
            *filling = Some(file);
            return true;
        }
    }

    fn set_aside(&self, file: JournalFile<D>) {
        self.full.borrow_mut().push_back(file);
        self.is_filling.set(false);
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
        let mut is_needless = true;
        for debtors in file.debtors.chunks(FLUSHES_AT_ONCE) {
            is_needless &= self.collect(debtors).await;
        }
        if !is_needless {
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
    async fn collect(&self, debtors: &[(Rc<Account>, Point)]) -> bool {
        let has_paid = |(account, end): &(Rc<Account>, Point)| {
            let is_flushed = account.flushed.get() >= *end;
            is_flushed.then_some(true).or(account.settled.get())
        };
        for (account, end) in debtors {
            account.is_awaited.set(true);
            account.ask_flush(*end);
        }
        let is_known = || debtors.iter().all(|debtor| has_paid(debtor).is_some());
        self.journal.signal.until(is_known).await;
        for (account, _) in debtors {
            account.is_awaited.set(false);
        }
        debtors.iter().all(|debtor| has_paid(debtor) == Some(true))
    }

    /// A file that outlives this holds nothing that a replay would change.
    async fn remove(&self, file: JournalFile<D>) {
        if let Err(error) = files::remove(&self.volume.disk, &file.path).await {
            tracing::warn!("{error}");
        }
    }
}
