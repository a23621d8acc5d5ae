//! Group commit.
//!
//! `sync_loop` applies the flush policy. It makes what is written or buffered durable through the
//! journal where it can, and otherwise has [`flush`](super::flush) sync the segments themselves.
//!
//! A commit or sync covers what was written before it began. What is written later goes into the
//! next, which starts at once. The synced end moves only over what one of them wholly covers.

use super::Log;
use super::state::State;
use crate::disk::{Clock, Disk};
use crate::scheduler::Turn;

impl<D: Disk + Clock> Log<D> {
    /// The size of the batches that have left the queue and aren't yet durable.
    pub fn unsynced_bytes(&self) -> u64 {
        let state = self.state.borrow();
        state.bytes_between(state.synced, state.buffered())
    }

    pub(super) async fn sync_loop(&self, on_held: &impl Fn()) {
        while self.commit_may_be_due().await {
            self.advance_held(on_held);
            let now = self.volume.disk.now();
            let (end, entry) = {
                let state = &mut *self.state.borrow_mut();
                state.is_reconfigured = false;
                if !state.is_commit_due(now) {
                    continue;
                }
                state.dirty_since = None;
                let synced = state.synced;
                let end = state.buffered();
                if synced == end {
                    // What was written meanwhile had gone through the journal already.
                    continue;
                }
                let bytes = state.bytes_between(synced, end) as usize;
                state.skips_journal = self.volume.journal.is_too_large(bytes);
                let entry = state.entry.take();
                (end, entry.filter(|it| it.covers(synced, end)))
            };
            self.volume.scheduler.note_commit(now);
            if let Some(entry) = entry
                && self
                    .volume
                    .journal
                    .commit(&self.journal_cursor, entry)
                    .await
            {
                self.state.borrow_mut().note_synced(end);
                self.advance_held(on_held);
            } else {
                self.journal_cursor.demand_flush(end);
                self.until(|state| state.synced >= end).await;
            }
        }
    }

    /// Waits until the policy may want a commit, or has changed. Returns false if the log stops
    /// first.
    async fn commit_may_be_due(&self) -> bool {
        let is_urgent =
            |state: &State<D::File>| state.exceeds_unsynced_limit() || state.is_reconfigured;
        self.until(|state| is_urgent(state) || state.commit_deadline().is_some())
            .await;
        let clock = &self.volume.disk;
        let deadline = self.state.borrow().commit_deadline();
        let timer = async {
            let left = deadline.unwrap_or_default().saturating_sub(clock.now());
            clock.sleep(left).await;
        };
        self.until_or(timer, is_urgent).await
    }

    /// Waits for a turn at background I/O, unless the work is or becomes urgent, or the log stops.
    pub(super) async fn turn_unless(
        &self,
        is_urgent: impl Fn(&State<D::File>) -> bool,
    ) -> Option<Turn<'_, D>> {
        let mut turn = None;
        // Boxed, since every open log would otherwise carry room for it.
        let wait = async { turn = Box::pin(self.volume.scheduler.turn(&self.volume.disk)).await };
        self.until_or(wait, is_urgent).await;
        turn
    }

    pub(super) fn advance_held(&self, on_held: &impl Fn()) {
        if self.state.borrow_mut().advance_held() {
            on_held();
        }
    }
}
