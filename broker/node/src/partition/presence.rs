//! What a replica makes of its folder before it first opens its log.
//!
//! | It finds | The quorum has the replica as new | The quorum knows that it made a folder |
//! |---|---|---|
//! | Its topic's id, in the checkpoint or the identity file | opens | opens |
//! | Another topic's id | clears that away, and starts empty | is lost |
//! | Segments without an id | keeps them as a stray, and starts empty | opens |
//! | Nothing | starts empty | is lost |
//!
//! A lost replica stays offline until another one leads, its folder is back at a later start, or an
//! operator gives it up. One that may lack records withdraws as suspect before it opens.
//!
//! A replica that was assigned while this process ran finds its topic's id only if the deletion of
//! its predecessor failed. It starts empty, and keeps that log as an [earlier one](super::earlier).

use std::time::Duration;

use penstock_engine::{Contents, Error};
use penstock_metadata::{Absence, Change, LogIntegrity};

use super::folders;
use super::lifecycle::WaitStep;
use super::log_dirs::Location;
use super::proposals::Unusable;
use super::replica::Replica;
use super::state::{SentProposal, State, Status};
use crate::env::Env;
use crate::failure::Failure;

const ANNOUNCE_AGAIN: Duration = Duration::from_secs(1);

impl<E: Env> Replica<E> {
    /// Returns when the log may be opened, or the partition has ended. `existed` says that the
    /// replica is older than this process.
    pub(super) async fn check_folder(
        &self,
        location: Location<'_>,
        existed: bool,
    ) -> Result<(), Error> {
        // An error here doesn't prove that records are lost, so the replica doesn't withdraw as
        // suspect for it. Elections don't wait for a suspect replica, so withdrawing could cause a
        // loss.
        let store = &self.shared.stores[location.log_dir];
        let mut contents = store.inspect(location.name).await?;
        let doubtful = Contents::Log {
            topic_id: self.id.topic,
            may_lack_records: true,
        };
        if existed && contents == doubtful {
            // The records that the segments lack may be in a journal whose replay failed.
            store.finish_replay(location.name).await?;
            contents = store.inspect(location.name).await?;
        }
        let is_new = !existed || self.absence() == Some(Absence::New);
        let is_leftover = !existed || self.is_being_added();
        let is_suspect = match contents {
            Contents::Log { topic_id, .. } if topic_id == self.id.topic && is_leftover => {
                folders::keep_earlier(&self.shared, location, self.id).await?;
                true
            }
            Contents::Log {
                topic_id,
                may_lack_records,
            } if topic_id == self.id.topic => {
                if may_lack_records && self.state.borrow().metadata.replicas.len() == 1 {
                    store.keep_journaled(location.name, topic_id).await?;
                } else if may_lack_records {
                    tracing::warn!(
                        partition = %self.name,
                        "{} may lack synced records, and isn't trusted until it has caught up",
                        self.name
                    );
                }
                may_lack_records
            }
            Contents::Unidentified { is_empty: false } if is_new => {
                folders::clear_away(&self.shared, location, None).await?;
                true
            }
            Contents::Unidentified { .. } => true,
            Contents::Nothing | Contents::Log { .. } => {
                if !is_new {
                    self.stay_lost().await;
                }
                true
            }
        };
        if is_suspect && existed {
            self.withdraw(LogIntegrity::Suspect, false).await;
        }
        Ok(())
    }

    /// Whether a reassignment is adding this replica, which hasn't yet told the quorum of a folder.
    /// A log that it finds may then be from before it was last removed. The metadata has forgotten
    /// whether that log must be copied afresh, so it isn't continued.
    fn is_being_added(&self) -> bool {
        let metadata = &self.state.borrow().metadata;
        let me = self.shared.node;
        metadata.reassignment.is_some()
            && metadata.absence(me) == Some(Absence::New)
            && !metadata.isr.contains(&me)
            && !metadata.eligible.contains_key(&me)
    }

    /// Tells the quorum that the folder is lost, and waits until it lets the replica start empty.
    async fn stay_lost(&self) {
        self.set_status(Status::Offline(Failure::Storage));
        let mut is_logged = false;
        self.wait(|state| match state.metadata.absence(self.shared.node) {
            None => WaitStep::Continue(Some(self.propose_with_retry(state, Change::Lost))),
            Some(Absence::New) => WaitStep::Break(()),
            Some(Absence::Lost) => {
                if !std::mem::replace(&mut is_logged, true) {
                    tracing::error!(
                        partition = %self.name,
                        "partition {} is offline: its folder is gone, and no other replica leads; \
                         bring the folder back and restart, or see `penstock topic give-up --help`",
                        self.name
                    );
                }
                WaitStep::Continue(self.report(state, Err(Unusable::ForGood)))
            }
        })
        .await;
        if self.absence() == Some(Absence::New) {
            tracing::warn!(
                partition = %self.name,
                "the folder of {} is gone: starting it empty",
                self.name
            );
        }
    }

    /// An only replica takes no write until the quorum knows of its folder, since no peer would
    /// show that the folder had been lost.
    pub(super) async fn await_announcement(&self) {
        self.wait(|state| match self.announce_folder(state) {
            Some(again) if state.metadata.replicas.len() == 1 => WaitStep::Continue(Some(again)),
            _ => WaitStep::Break(()),
        })
        .await;
    }

    /// For a log that is open: tells the quorum that its folder exists, unless it knows. Gives the
    /// time at which to do so again.
    pub(super) fn announce_folder(&self, state: &mut State<E::Disk>) -> Option<Duration> {
        state.metadata.absence(self.shared.node)?;
        let now = self.shared.now();
        let epoch = state.metadata.partition_epoch;
        match state.announcement {
            Some(sent) if sent.partition_epoch == epoch && now < sent.retry_at => {
                Some(sent.retry_at)
            }
            _ => {
                self.propose(state, Change::Present);
                let retry_at = now + ANNOUNCE_AGAIN;
                state.announcement = Some(SentProposal {
                    partition_epoch: epoch,
                    retry_at,
                });
                Some(retry_at)
            }
        }
    }

    fn absence(&self) -> Option<Absence> {
        self.state.borrow().metadata.absence(self.shared.node)
    }
}
