//! Truncates or resets a follower's log, as its leader asks.
//!
//! Members of the ISR and eligible leader replicas are trusted to have every committed record. So a
//! cut that takes any waits until the quorum has this replica out of the ISR, and trusts it no
//! more. A log that is to be copied again is kept meanwhile, as an [earlier log](super::earlier).

use penstock_engine::{Error, Log};
use penstock_metadata::{Change, LogIntegrity};
use penstock_replication::Truncation;

use super::folders;
use super::lifecycle::WaitStep;
use super::log_dirs::Location;
use super::replica::Replica;
use super::state::{Backlog, DesiredState, PendingTruncation, State, Status};
use crate::env::Env;

impl<E: Env> Replica<E> {
    pub(super) fn close_for_truncation(
        &self,
        state: &mut State<E::Disk>,
        log: &Log<E::Disk>,
        truncation: Truncation,
    ) {
        let ends = log.ends();
        let is_trusted = !state
            .metadata
            .has_withdrawn(self.shared.node, LogIntegrity::Suspect);
        let cuts_committed = match truncation {
            Truncation::Truncate(end) => end < state.high_watermark.max(log.committed()),
            // A follower hears of a commit after its leader, so any record may be committed.
            // Starting again at the log's very end only follows the leader's retention.
            Truncation::Reset(start, _) => {
                ends.start < ends.log_end_offset
                    && (start < ends.log_end_offset || (start > ends.log_end_offset && is_trusted))
            }
        };
        state.truncation = Some(PendingTruncation {
            truncation,
            cuts_committed,
        });
        state.status = Status::Opening(Backlog::new(self.shared.now()));
        // Until the withdrawal is committed, the log must keep all that it holds.
        if cuts_committed {
            log.close();
        } else {
            log.abandon();
        }
    }

    /// Makes the cut that `log` was closed for, if there is one.
    pub(super) async fn apply_truncation(
        &self,
        location: Location<'_>,
        log: &Log<E::Disk>,
    ) -> Result<(), Error> {
        let Some(pending) = self.state.borrow_mut().truncation.take() else {
            return Ok(());
        };
        if pending.cuts_committed && !self.withdraw_for_truncation().await {
            return Ok(());
        }
        let name = &self.name;
        let end = log.ends().log_end_offset;
        let store = &self.shared.stores[location.log_dir];
        match pending.truncation {
            Truncation::Truncate(offset) => {
                tracing::info!(
                    partition = %self.name,
                    "truncating {name} from offset {end} to {offset}, where it parts from its leader's log"
                );
                store.truncate(name, self.id.topic, offset).await
            }
            Truncation::Reset(start, producers) => {
                tracing::info!(
                    partition = %self.name,
                    "starting {name} again at offset {start}: its leader's log can't follow on from offset {end}"
                );
                self.state.borrow_mut().high_watermark = start;
                if start.max(log.ends().start) < end {
                    folders::keep_earlier(&self.shared, location, self.id).await?;
                }
                store.reset(name, self.id.topic, start, &producers).await
            }
        }
    }

    /// Withdraws as suspect, and says whether the cut is still to be made. It isn't once the leader
    /// that asked for it has been replaced, since this replica may then be needed whole.
    async fn withdraw_for_truncation(&self) -> bool {
        // A new leader epoch has a new `Follower`, which has had no stream.
        let is_void = |state: &State<E::Disk>| state.follower.stream() == 0;
        let asked_at = self.state.borrow().metadata.partition_epoch;
        self.state.borrow_mut().last_proposal = None;
        self.wait(|state| {
            // Moving the partition epoch voids a proposal to add this replica that is on its way.
            let is_out = state.metadata.partition_epoch > asked_at
                && state
                    .metadata
                    .has_withdrawn(self.shared.node, LogIntegrity::Suspect);
            if is_out || is_void(state) {
                return WaitStep::Break(());
            }
            WaitStep::Continue(Some(
                self.propose_with_retry(state, Change::Withdraw(LogIntegrity::Suspect)),
            ))
        })
        .await;
        let state = self.state.borrow();
        state.desired_state == DesiredState::Serve && !is_void(&state)
    }
}
