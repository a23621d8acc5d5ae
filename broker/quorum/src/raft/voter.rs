//! A controller's Raft instance: its timing, what it knows of the leader, and how it stops.
//!
//! A follower stands for election when the leader's lease has run out and a random election
//! timeout has passed as well. Nothing is read under that lease, so ending it early is safe.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;
use openraft::{Config, Instant, Raft, RaftMetrics, SnapshotPolicy};
use penstock_config::{Address, QuorumConfig};
use penstock_metadata::Image;
use tokio::sync::watch;

use super::network::{Network, SNAPSHOT_TIMEOUT};
use crate::error::{ControllerError, raft_error};
use crate::local_state::LocalState;
use crate::store::format::{Quorum, VoterId};
use crate::store::log::Log;
use crate::store::state_machine::StateMachine;

pub(crate) const ENTRIES_PER_SNAPSHOT: u64 = 1000;
/// Kept behind a snapshot, so that a node that is a little behind doesn't need all of it.
const ENTRIES_KEPT: u64 = 200;
const HEARTBEAT_MS: u64 = 250;
const ELECTION_MIN_MS: u64 = 600;
/// Also the length of the leader's lease.
const ELECTION_MAX_MS: u64 = 1200;
pub(crate) const LEASE: Duration = Duration::from_millis(ELECTION_MAX_MS);
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Voter {
    pub id: VoterId,
    pub raft: Raft<Quorum, StateMachine>,
    pub log: Log,
    /// What Raft has applied.
    pub images: watch::Receiver<Arc<Image>>,
    /// The addresses in the settings, which override those in the log.
    listed: BTreeMap<i32, Address>,
    /// The room in the log that is set aside for commands on their way to it.
    pub pending_bytes: AtomicU64,
    /// Held while the set of voters is being changed.
    pub membership_lock: tokio::sync::Mutex<()>,
    /// This node leads no term below this one. Raft doesn't notice a successor while it waits for
    /// the disk.
    pub min_leader_term: watch::Sender<u64>,
    /// Whether the log's device has lately completed any write.
    pub is_device_active: AtomicBool,
    /// Whether this leader is handing over from a bad disk, and so logs no more commands.
    pub is_handing_over: AtomicBool,
}

impl Voter {
    pub(crate) async fn start(
        id: VoterId,
        settings: &QuorumConfig,
        local: LocalState,
        log: Log,
        machine: StateMachine,
    ) -> Result<Voter, ControllerError> {
        let has_peers = !settings.is_lone();
        let config = Config {
            enable_tick: has_peers,
            heartbeat_interval: HEARTBEAT_MS,
            election_timeout_min: ELECTION_MIN_MS,
            election_timeout_max: ELECTION_MAX_MS,
            enable_pre_vote: Some(true),
            // A leader that can send but not hear falls silent, so that another is elected.
            quorum_loss_probe_interval: Some(3 * ELECTION_MAX_MS),
            // A new term for each start, so that the id of an entry that was cut isn't used again.
            enable_leader_restore: Some(false),
            install_snapshot_timeout: SNAPSHOT_TIMEOUT.as_millis() as u64,
            snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_PER_SNAPSHOT),
            max_in_snapshot_log_to_keep: if has_peers { ENTRIES_KEPT } else { 0 },
            ..Config::default()
        };
        let config = Arc::new(config.validate().map_err(raft_error)?);
        let listed = settings.voters.clone();
        let images = local.images.clone();
        let network = Network {
            local,
            listed: listed.clone(),
        };
        let raft = Raft::new(id, config, network, log.clone(), machine);
        Ok(Voter {
            id,
            raft: raft.await.map_err(raft_error)?,
            log,
            images,
            listed,
            pending_bytes: AtomicU64::new(0),
            membership_lock: Default::default(),
            min_leader_term: watch::Sender::new(0),
            is_device_active: AtomicBool::new(false),
            is_handing_over: AtomicBool::new(false),
        })
    }

    pub(crate) fn metrics(&self) -> RaftMetrics<Quorum> {
        self.raft.metrics().borrow_watched().clone()
    }

    /// The voters that the log names, and where they are.
    pub(crate) fn voters(&self) -> BTreeMap<VoterId, Address> {
        let members = self.metrics().membership_config;
        let locate = |id: VoterId| {
            let logged = members.membership().get_node(&id);
            Some((id, self.listed.get(&id.node.0).or(logged)?.clone()))
        };
        members.voter_ids().filter_map(locate).collect()
    }

    /// Whether this node won the last election that it knows of.
    pub(crate) fn is_leader(&self) -> bool {
        let server = self.raft.server_metrics();
        let now = server.borrow_watched();
        now.state.is_leader() && now.vote.leader_id.term >= *self.min_leader_term.borrow()
    }

    /// Notes that another node leads in `term`.
    pub(crate) fn note_leader_of(&self, term: u64) {
        if term > *self.min_leader_term.borrow() {
            self.min_leader_term.send_replace(term);
        }
    }

    /// Stops Raft for good, after a storage error.
    pub(crate) fn retire(self: &Arc<Self>) {
        self.min_leader_term.send_replace(u64::MAX);
        let voter = self.clone();
        tokio::spawn(async move { voter.raft.shutdown().await });
    }

    pub(crate) fn has_retired(&self) -> bool {
        *self.min_leader_term.borrow() == u64::MAX
    }

    /// Whether this node leads, has applied all that earlier leaders committed, and has lately
    /// heard from a majority.
    pub(crate) fn leads(&self) -> bool {
        let now = self.metrics();
        let is_alone = now.membership_config.voter_ids().eq([self.id]);
        self.is_leader()
            && (now.last_applied).is_some_and(|id| id.leader_id == now.vote.leader_id)
            && (is_alone || now.last_quorum_acked.is_some_and(|at| at.elapsed() < LEASE))
    }

    /// Ends the lease of the leader, if that is who refuses connections at `address`. A dead
    /// leader is then replaced much sooner than a silent one.
    pub(crate) async fn notice_refusal(&self, address: &Address) {
        let now = self.metrics();
        if let Some(leader) = now.current_leader
            && leader != self.id
            && self.voters().get(&leader) == Some(address)
        {
            let to_itself = TransferLeaderRequest::new(now.vote, leader, None);
            let _ = self.raft.handle_transfer_leader(to_itself).await;
        }
    }

    /// Returns when Raft has met an error that it can't go on from.
    pub(crate) async fn failure(&self) -> ControllerError {
        let wait = self.raft.wait(None);
        match wait.metrics(|now| now.running_state.is_err(), "fail").await {
            Ok(now) => raft_error(now.running_state.expect_err("it was waited for")),
            Err(error) => match self.metrics().running_state {
                Err(cause) => raft_error(cause),
                Ok(()) => raft_error(error),
            },
        }
    }

    /// If this node leads, passes that on to the live voter with the longest log.
    pub(crate) async fn hand_over(&self) {
        let now = self.metrics();
        let (Some(heard), Some(matched), true) = (&now.heartbeat, &now.replication, self.leads())
        else {
            return;
        };
        let last_heard = |id: &VoterId| heard.get(id).copied().flatten().map(|at| *at);
        let successor = (now.membership_config.voter_ids())
            .filter(|id| *id != self.id && last_heard(id).is_some_and(|at| at.elapsed() < LEASE))
            .max_by_key(|id| (matched.get(id), last_heard(id)));
        if let Some(successor) = successor
            && self.raft.trigger().transfer_leader(successor).await.is_ok()
        {
            let is_replaced =
                |now: &RaftMetrics<_>| now.current_leader.is_some_and(|id| id != self.id);
            let wait = self.raft.wait(Some(HANDOVER_TIMEOUT));
            let _ = wait.metrics(is_replaced, "hand over").await;
        }
    }
}
