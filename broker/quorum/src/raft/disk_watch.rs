//! Watches the disk under a voter's log, and steps aside while that disk can't serve.
//!
//! A leader with a [`DiskFault`] hands over, but only to a voter whose own disk is sound and
//! prompt, and only if a majority could then elect it. Load that slows every disk therefore causes
//! no election.
//!
//! Raft waits for the disk, so nothing here goes through this node's Raft: the other voters are
//! asked and told directly.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use openraft::raft::TransferLeaderRequest;
use tokio::time::sleep;

use super::voter::Voter;
use crate::error::ControllerError;
use crate::node::Node;
use crate::rpc::link::Link;
use crate::rpc::messages::{DiskFault, DiskHealth, RaftMessage, RequestBody, VoterStatus};
use crate::store::writer::Progress;

const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// An idle log is written this often, so that a fault is found before a change needs the disk.
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
const SLOW_AFTER: Duration = Duration::from_secs(1);
const HUNG_AFTER: Duration = Duration::from_secs(3);
/// A device that completes other writes is busy, and is given this long instead.
const STARVED_AFTER: Duration = Duration::from_secs(10);
const DEVICE_QUIET_AFTER: Duration = Duration::from_millis(2500);
/// How often, and how many times, a leader that is handing over checks whether its last entries
/// have reached the other voters.
const SETTLE_INTERVAL: Duration = Duration::from_millis(50);
const SETTLE_CHECKS: usize = 6;
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a successor has to win its election, or a failed disk to recover, until the next check.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

impl DiskHealth {
    fn of(progress: &Progress, is_device_active: bool) -> DiskHealth {
        let limit = if is_device_active {
            STARVED_AFTER
        } else {
            HUNG_AFTER
        };
        let busy_for = (progress.busy_since).map_or(Duration::ZERO, |since| since.elapsed());
        let fault = if progress.failure.is_some() {
            Some(DiskFault::Failed)
        } else if busy_for >= limit {
            Some(DiskFault::Hung)
        } else {
            progress.is_full.then_some(DiskFault::Full)
        };
        DiskHealth {
            fault,
            is_slow: busy_for.max(progress.last_took) >= SLOW_AFTER,
        }
    }
}

impl Voter {
    pub(crate) fn disk(&self) -> DiskHealth {
        let mut health = DiskHealth::of(&self.log.progress(), self.is_device_active.load(Relaxed));
        if self.has_retired() {
            health.fault = Some(DiskFault::Failed);
        }
        health
    }

    async fn watch_device(&self) {
        let mut writes = self.log.device_writes();
        let mut wrote_at = None;
        loop {
            sleep(CHECK_INTERVAL).await;
            if std::mem::replace(&mut writes, self.log.device_writes()) != writes {
                wrote_at = Some(Instant::now());
            }
            let is_active = wrote_at.is_some_and(|at| at.elapsed() < DEVICE_QUIET_AFTER);
            self.is_device_active.store(is_active, Relaxed);
        }
    }
}

/// Another voter, and what it has just said of itself.
struct PolledVoter {
    link: Arc<Link>,
    status: VoterStatus,
}

/// The sound voter with the longest log.
fn successor(others: &[PolledVoter]) -> Option<&VoterStatus> {
    let statuses = others.iter().map(|other| &other.status);
    (statuses.filter(|status| status.disk.is_sound())).max_by_key(|status| status.last_index)
}

impl Node {
    pub(crate) async fn watch_disk(self: Arc<Self>, voter: Arc<Voter>) {
        let probe = async {
            loop {
                // The only voter has nobody to hand over to, so its idle disk is left in peace.
                voter.log.probe(voter.voters().len() > 1).await;
                sleep(PROBE_INTERVAL).await;
            }
        };
        tokio::join!(probe, voter.watch_device(), self.act_on_faults(&voter));
    }

    async fn act_on_faults(&self, voter: &Voter) {
        let mut reported = None;
        loop {
            sleep(CHECK_INTERVAL).await;
            let fault = voter.disk().fault;
            match fault {
                Some(DiskFault::Failed) => return,
                _ if fault == reported => {}
                Some(fault) => tracing::warn!("the disk that holds the metadata is {fault}"),
                None => tracing::info!("the disk that holds the metadata serves again"),
            }
            reported = fault;
            self.is_pulling.send_if_modified(|is_pulling| {
                let wanted = !voter.disk().is_sound();
                std::mem::replace(is_pulling, wanted) != wanted
            });
            if fault.is_some() && voter.is_leader() && self.transfer_leadership(voter).await {
                self.await_successor(voter).await;
            }
            voter.is_handing_over.store(false, Relaxed);
        }
    }

    /// Asks the other voters for their status, and returns those that answer. If one of them leads
    /// a later term, this node stops counting as the leader.
    async fn poll_voters(&self, voter: &Voter) -> Vec<PolledVoter> {
        let mut asking = Vec::new();
        for (id, address) in voter.voters().into_iter().filter(|(id, _)| *id != self.id) {
            let link = self.link(&address);
            asking.push(async move {
                let status = link.status().await.ok().filter(|status| status.id == id)?;
                Some(PolledVoter { link, status })
            });
        }
        let others = Vec::from_iter(join_all(asking).await.into_iter().flatten());
        for leader in others.iter().filter(|other| other.status.leads) {
            voter.note_leader_of(leader.status.term);
        }
        others
    }

    /// Waits until the others' logs have stopped growing. A successor whose log another's overtakes
    /// loses its election, and the next one takes seconds. Replicas on the same bad disk step aside
    /// at this very time, so there usually are entries on their way.
    async fn poll_until_logs_settle(
        &self,
        voter: &Voter,
        mut others: Vec<PolledVoter>,
    ) -> Vec<PolledVoter> {
        let ends = |all: &[PolledVoter]| Vec::from_iter(all.iter().map(|it| it.status.last_index));
        for _ in 0..SETTLE_CHECKS {
            sleep(SETTLE_INTERVAL).await;
            let before = ends(&others);
            others = self.poll_voters(voter).await;
            if ends(&others) == before && before.iter().all(|end| *end == before[0]) {
                break;
            }
        }
        others
    }

    /// Asks the sound voter with the longest log to stand for election. Says whether there was one.
    async fn transfer_leadership(&self, voter: &Voter) -> bool {
        let others = self.poll_voters(voter).await;
        let own = voter.disk();
        let vote = voter.metrics().vote;
        let disks = others.iter().map(|other| other.status.disk).chain([own]);
        let has_majority = 2 * disks.filter(|disk| disk.can_vote()).count() > voter.voters().len();
        let is_replaced = others.iter().any(|other| other.status.leads);
        let is_possible = has_majority && !is_replaced && successor(&others).is_some();
        let Some(fault) = own.fault.filter(|_| is_possible) else {
            return false;
        };
        if !vote.committed || vote.leader_id.node_id != self.id {
            return false;
        }
        voter.is_handing_over.store(true, Relaxed);
        let others = self.poll_until_logs_settle(voter, others).await;
        let Some(successor) = successor(&others) else {
            return false;
        };
        tracing::warn!(
            peer_node = successor.id.node.0,
            "handing the lead of the quorum to node {}, since this node's disk is {fault}",
            successor.id.node
        );
        let mut telling = Vec::new();
        for PolledVoter { link, status } in &others {
            let request = TransferLeaderRequest::new(vote, successor.id, None);
            let body = RequestBody::Raft(status.id, RaftMessage::Transfer(request));
            telling.push(link.call(body, TRANSFER_TIMEOUT));
        }
        join_all(telling).await;
        true
    }

    async fn await_successor(&self, voter: &Voter) {
        let deadline = Instant::now() + RETRY_INTERVAL;
        while voter.is_leader() && Instant::now() < deadline {
            sleep(CHECK_INTERVAL).await;
            self.poll_voters(voter).await;
        }
    }

    /// Goes on without a vote after a storage error, for as long as a new start would fail too.
    /// The node's other disks serve meanwhile, and its probes say what is wrong.
    pub(crate) async fn wait_out_disk_failure(&self, voter: &Arc<Voter>, error: &ControllerError) {
        if voter.voters().keys().all(|id| *id == self.id) {
            return;
        }
        tracing::error!("no longer voting, and exiting once the disk can be written: {error}");
        voter.retire();
        self.is_pulling.send_replace(true);
        self.transfer_leadership(voter).await;
        while !voter.log.folder_is_writable().await {
            sleep(RETRY_INTERVAL).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_write_is_hung_sooner_on_a_device_that_completes_nothing() {
        let fault = |busy_for, is_device_active| {
            let progress = Progress {
                busy_since: Some(Instant::now() - busy_for),
                ..Progress::default()
            };
            DiskHealth::of(&progress, is_device_active).fault
        };
        assert_eq!(fault(HUNG_AFTER, false), Some(DiskFault::Hung));
        assert_eq!(fault(HUNG_AFTER, true), None);
        assert_eq!(fault(STARVED_AFTER, true), Some(DiskFault::Hung));
    }
}
