//! Cuts a follower's log, as its leader asks.
//!
//! Members of the ISR and eligible replicas are trusted to have every committed record. So a cut
//! that takes any waits until the quorum has this replica out of the ISR, and trusts it no more.
//! A log that is to be copied again is kept meanwhile, as an [earlier log](super::earlier).

use penstock_engine::disk::{Clock, Disk};
use penstock_engine::{Error, Log};
use penstock_metadata::{Change, LogIntegrity};
use penstock_replication::Surgery;

use super::folders::{self, Place};
use super::life::Progress;
use super::state::Backlog;
use super::{Fate, Partition, State, Status};

/// A cut that waits for the log to close.
pub(super) struct PendingSurgery {
    surgery: Surgery,
    cuts_committed: bool,
}

impl<D: Disk + Clock> Partition<D> {
    pub(super) fn close_for_surgery(&self, state: &mut State<D>, log: &Log<D>, surgery: Surgery) {
        let ends = log.ends();
        let is_trusted = !state
            .metadata
            .has_withdrawn(self.env.node, LogIntegrity::Suspect);
        let cuts_committed = match surgery {
            Surgery::Truncate(end) => end < state.high_watermark.max(log.committed()),
            // A follower hears of a commit after its leader, so any record may be committed.
            // Starting again at the log's very end only follows the leader's retention.
            Surgery::Reset(start, _) => {
                ends.start < ends.log_end_offset
                    && (start < ends.log_end_offset || (start > ends.log_end_offset && is_trusted))
            }
        };
        state.surgery = Some(PendingSurgery {
            surgery,
            cuts_committed,
        });
        state.status = Status::Opening(Backlog::new(self.env.now()));
        // Until the withdrawal is committed, the log must keep all that it holds.
        if cuts_committed {
            log.close();
        } else {
            log.abandon();
        }
    }

    /// Makes the cut that `log` was closed for, if there is one.
    pub(super) async fn operate(&self, place: Place<'_>, log: &Log<D>) -> Result<(), Error> {
        let Some(pending) = self.state.borrow_mut().surgery.take() else {
            return Ok(());
        };
        if pending.cuts_committed && !self.withdraw_for_surgery().await {
            return Ok(());
        }
        let (name, end) = (&self.name, log.ends().log_end_offset);
        let store = &self.env.stores[place.home];
        match pending.surgery {
            Surgery::Truncate(offset) => {
                tracing::info!(
                    "truncating {name} from offset {end} to {offset}, where it parts from its leader's log"
                );
                store.truncate(name, self.id.topic, offset).await
            }
            Surgery::Reset(start, producers) => {
                tracing::info!(
                    "starting {name} again at offset {start}: its leader's log can't follow on from offset {end}"
                );
                self.state.borrow_mut().high_watermark = start;
                if start.max(log.ends().start) < end {
                    folders::keep_earlier(&self.env, place, self.id).await?;
                }
                store.reset(name, self.id.topic, start, &producers).await
            }
        }
    }

    /// Says whether the cut is still to be made. It isn't once the leader that asked for it has
    /// been replaced, since this replica may then be needed whole.
    async fn withdraw_for_surgery(&self) -> bool {
        // A new leader epoch has a new `Follower`, which has had no stream.
        let is_void = |state: &State<D>| state.follower.stream() == 0;
        let asked_at = self.state.borrow().metadata.partition_epoch;
        self.state.borrow_mut().petition = None;
        self.wait(|state| {
            // Moving the partition epoch voids a proposal to add this replica that is on its way.
            let is_out = state.metadata.partition_epoch > asked_at
                && state
                    .metadata
                    .has_withdrawn(self.env.node, LogIntegrity::Suspect);
            if is_out || is_void(state) {
                return Progress::Break(());
            }
            Progress::Continue(Some(
                self.petition(state, Change::Withdraw(LogIntegrity::Suspect)),
            ))
        })
        .await;
        let state = self.state.borrow();
        state.fate == Fate::Serve && !is_void(&state)
    }
}
