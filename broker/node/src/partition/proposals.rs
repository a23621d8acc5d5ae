//! What a replica asks of the quorum, and tells it about its log.

use std::time::Duration;

use penstock_engine::Log;
use penstock_metadata::{Change, LogEnd, PartitionChange, Report};

use super::replica::Replica;
use super::state::{SentProposal, State};
use crate::env::Env;

const PROPOSE_AGAIN: Duration = Duration::from_secs(1);

/// For how long a replica can't use its log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unusable {
    /// Its disk or its settings are at fault.
    ForNow,
    /// It is gone, or too damaged to open.
    ForGood,
}

impl<E: Env> Replica<E> {
    /// After a change of flush policy, tells the quorum once all that is held is synced.
    pub(super) fn report_synced(&self, log: &Log<E::Disk>) -> Option<Duration> {
        let state = &mut *self.state.borrow_mut();
        let is_due = state.metadata.unsynced.contains(&self.shared.node)
            && state.metadata.leader.is_some()
            && state.config.as_ref().is_ok_and(|config| !config.is_lazy())
            && log.is_open()
            && log.ends().synced >= log.ends().held;
        is_due.then(|| self.propose_with_retry(state, Change::Synced))
    }

    /// While there is no leader, makes sure that the quorum knows where this log ends, for the
    /// election. Gives the time at which to report again.
    pub(super) fn report(
        &self,
        state: &mut State<E::Disk>,
        log: Result<LogEnd, Unusable>,
    ) -> Option<Duration> {
        let may_return = log == Err(Unusable::ForNow);
        let log = log.ok();
        let config = state.config.as_ref().ok();
        let report = Report {
            log,
            may_return,
            syncs_all: config.is_some_and(|config| !config.is_lazy()),
            allows_unclean: config.is_some_and(|config| config.unclean_election),
            is_partial: (state.log().zip(log))
                .is_some_and(|(open, end)| open.cleanup().reach > end.offset),
        };
        let is_known = state.metadata.reports.get(&self.shared.node) == Some(&report);
        (state.metadata.leader.is_none() && !is_known)
            .then(|| self.propose_with_retry(state, Change::Report(report)))
    }

    /// Proposes a change unless that was just done, and gives the time at which to try again.
    pub(super) fn propose_with_retry(
        &self,
        state: &mut State<E::Disk>,
        change: Change,
    ) -> Duration {
        let now = self.shared.now();
        let epoch = state.metadata.partition_epoch;
        match state.last_proposal {
            Some(sent) if sent.partition_epoch == epoch && now < sent.retry_at => sent.retry_at,
            _ => {
                self.propose(state, change);
                let retry_at = now + PROPOSE_AGAIN;
                state.last_proposal = Some(SentProposal {
                    partition_epoch: epoch,
                    retry_at,
                });
                retry_at
            }
        }
    }

    pub(super) fn propose(&self, state: &State<E::Disk>, change: Change) {
        self.shared.proposals.add(PartitionChange {
            topic: self.id.topic,
            index: self.id.index,
            partition_epoch: state.metadata.partition_epoch,
            change,
        });
    }
}
