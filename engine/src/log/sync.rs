//! Group commit.
//!
//! `commit_loop` applies the flush policy. It makes what is written durable through the journal
//! where it can, and otherwise asks `flush_loop`, which syncs the segments themselves. That loop
//! also works for checkpoints and for emptying the journal, and then holds no commit up.
//!
//! Each covers what was written before it began, and nothing that completes later; that goes into
//! the next, which starts at once. The synced end moves only over what one of them wholly covers.
//!
//! A failed sync is never tried again. The kernel reports the failure once and marks the pages
//! clean, so a second try would succeed for data that is gone.

use std::mem::take;

use super::Log;
use super::state::{MAX_DIRTY_FILES, State};
use crate::disk::{Clock, Disk};
use crate::error::{At, Error};

impl<D: Disk + Clock> Log<D> {
    /// The size of the batches that are written and not yet durable.
    pub fn unsynced_bytes(&self) -> u64 {
        let state = self.state.borrow();
        state.bytes_between(state.synced, state.written)
    }

    pub(super) async fn commit_loop(&self, on_held: &impl Fn()) {
        while self.commit_may_be_due().await {
            self.advance_held(on_held);
            let (end, entry) = {
                let state = &mut *self.state.borrow_mut();
                state.is_reconfigured = false;
                if !state.is_commit_due(&self.volume.disk) {
                    continue;
                }
                state.dirty_since = None;
                let (synced, written) = (state.synced, state.written);
                let entry = state.entry.take();
                (written, entry.filter(|it| it.bridges(synced, written)))
            };
            if let Some(entry) = entry
                && self.volume.journal.commit(&self.account, entry).await
            {
                self.state.borrow_mut().note_synced(end);
                self.advance_held(on_held);
            } else {
                self.account.ask_flush(end);
                self.until(|state| state.synced >= end).await;
            }
        }
    }

    /// Waits until the policy may want a commit, or has changed. Gives false if the log stops first.
    async fn commit_may_be_due(&self) -> bool {
        let is_urgent = |state: &State<D::File>| state.is_over_slack() || state.is_reconfigured;
        self.until(|state| is_urgent(state) || state.commit_deadline().is_some())
            .await;
        let (clock, deadline) = (&self.volume.disk, self.state.borrow().commit_deadline());
        let timer = async {
            let left = deadline.unwrap_or_default().saturating_sub(clock.now());
            clock.sleep(left).await;
        };
        self.until_or(timer, is_urgent).await
    }

    pub(super) async fn flush_loop(&self, on_held: &impl Fn()) -> Result<(), Error> {
        let is_due = |state: &State<D::File>| {
            let wanted = state.flush_wanted;
            self.account.is_flush_asked()
                || (self.account.flushed.get() < wanted && wanted <= state.written)
                || state.dirty_files.len() >= MAX_DIRTY_FILES
        };
        while self.until(is_due).await {
            let (covered, has_new_names) = self.update(|state| {
                state.dirty_since = None;
                (state.written, take(&mut state.dirty_folder))
            });
            let (from, started) = (self.account.flushed.get(), self.volume.disk.now());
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
            self.volume.journal.note_flushed(&self.account, covered);
            self.update(|state| state.note_synced(covered));
            self.advance_held(on_held);
        }
        Ok(())
    }

    /// For a log that has stopped: frees the journal of its entries, or has it keep them.
    pub(super) async fn leave_journal(&self) {
        if self.account.is_in_debt()
            && !self.state.borrow().has_failed_sync
            && let Err(error) = self.sync_dirty_files().await
        {
            self.fail(error);
        }
        let is_stranded = self.account.is_in_debt() && self.state.borrow().has_failed_sync;
        if is_stranded {
            let mut stranded = self.volume.stranded.borrow_mut();
            stranded.push(self.account.incarnation);
        }
        self.volume.journal.settle(&self.account, !is_stranded);
    }

    async fn sync_dirty_files(&self) -> Result<(), Error> {
        for (base, file) in self.update(|state| take(&mut state.dirty_files)) {
            self.volume.syncs.update(|syncs| syncs + 1);
            if let Err(source) = self.volume.disk.sync(&file).await {
                self.state.borrow_mut().has_failed_sync = true;
                return Err(Error::Sync {
                    path: self.path(base),
                    source,
                });
            }
        }
        Ok(())
    }

    pub(super) fn advance_held(&self, on_held: &impl Fn()) {
        if self.state.borrow_mut().advance_held() {
            on_held();
        }
    }
}
