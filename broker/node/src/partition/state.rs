//! All that changes in a replica, which its task and its callers share.

use std::rc::{Rc, Weak};
use std::time::Duration;

use penstock_config::TopicConfig;
use penstock_engine::disk::Disk;
use penstock_engine::format::Batch;
use penstock_engine::{CopyRequest, KeepDeletions, Log, Offset};
use penstock_metadata::{self as metadata, NodeId};
use penstock_replication::{Action, Follower, Leader, Truncation};

use super::refusals::Refusals;
use super::waiting::{Acknowledge, Acks, DelayedProduces, Outcomes};
use crate::failure::Failure;
use crate::notify::Notify;

/// Requests wait for a log that is opening, within these bounds. Beyond them they are told to try
/// again, so that one long recovery holds up neither the shard's memory budget nor a fetch's other
/// partitions.
pub(super) const MAX_BACKLOG_BYTES: usize = 16 << 20;
const MAX_OPENING_WAIT: Duration = Duration::from_secs(3);

pub(super) struct QueuedAppend {
    pub batch: Batch,
    pub acks: Acks,
    pub acknowledge: Acknowledge,
}

/// The requests that wait for a log to open.
pub(super) struct Backlog {
    pub appends: Vec<QueuedAppend>,
    pub bytes: usize,
    pub readers_wait_until: Duration,
}

impl Backlog {
    pub fn new(now: Duration) -> Backlog {
        Backlog {
            appends: Vec::new(),
            bytes: 0,
            readers_wait_until: now + MAX_OPENING_WAIT,
        }
    }
}

pub(super) enum Status<D: Disk> {
    /// Being created, recovered or truncated. Appends wait here, in order.
    Opening(Backlog),
    Online(Rc<Log<D>>),
    Offline(Failure),
}

/// What the shard wants of a partition's task.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DesiredState {
    Serve,
    Close,
    Delete,
}

/// A truncation that waits for the log to close.
pub(super) struct PendingTruncation {
    pub truncation: Truncation,
    /// Whether it may remove committed records.
    pub cuts_committed: bool,
}

/// How far the open log has been [verified](super::verification) for the present reassignment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verification {
    NotBegun,
    /// It began at this partition epoch.
    UnderWay(i32),
    Done,
}

/// A proposal that may have been lost on its way to the quorum.
#[derive(Clone, Copy)]
pub(super) struct SentProposal {
    pub partition_epoch: i32,
    /// No other is sent before this, unless the partition epoch moves.
    pub retry_at: Duration,
}

pub(super) struct State<D: Disk> {
    pub metadata: metadata::Partition,
    /// The latest settings that can be honoured, or why the first can't.
    pub config: Result<TopicConfig, String>,
    pub status: Status<D>,
    pub desired_state: DesiredState,
    /// Present while the log is open and the metadata names this broker as leader.
    pub leader: Option<Leader>,
    /// For a leader: whether another may have taken over without its hearing of that.
    pub may_be_deposed: bool,
    pub follower: Follower,
    /// Until when the replica is impaired by a read that failed.
    pub unreadable_until: Option<Duration>,
    /// Asked for by the leader, and not yet begun.
    pub truncation: Option<PendingTruncation>,
    /// The requests for copies that are still to be answered, at most one from each other replica.
    pub copy_requests: Vec<CopyRequest>,
    /// Those of the replica's [earlier logs](super::earlier) that are open.
    pub earlier_logs: Vec<Rc<Log<D>>>,
    pub verification: Verification,
    pub actions: Vec<Action>,
    pub high_watermark: Offset,
    /// For a leader: every replica that could be elected starts here or later.
    pub low_watermark: Option<Offset>,
    /// For a leader: keeps compaction from removing tombstones and markers, which a replica that
    /// has copied their records must still find.
    pub keeps_deletions: Option<KeepDeletions>,
    /// Produces with `Acks::Leader`.
    pub awaiting_held: DelayedProduces,
    /// Produces with `Acks::All`.
    pub awaiting_commit: DelayedProduces,
    /// The produces whose callbacks run when the state is no longer borrowed.
    pub outcomes: Outcomes,
    pub refusals: Refusals,
    /// Fetches to wake, once, when the high watermark moves or the replica stops leading.
    pub watchers: Vec<Weak<Notify>>,
    /// This replica's last proposal, other than those that it makes as the leader.
    pub last_proposal: Option<SentProposal>,
    /// The last proposal that told the quorum of this replica's folder. It is kept apart so that it
    /// doesn't hold up a report.
    pub announcement: Option<SentProposal>,
}

impl<D: Disk> State<D> {
    pub fn new(
        metadata: metadata::Partition,
        config: Result<TopicConfig, String>,
        now: Duration,
    ) -> State<D> {
        State {
            metadata,
            config,
            status: Status::Opening(Backlog::new(now)),
            desired_state: DesiredState::Serve,
            leader: None,
            may_be_deposed: false,
            follower: Follower::default(),
            unreadable_until: None,
            truncation: None,
            copy_requests: Vec::new(),
            earlier_logs: Vec::new(),
            verification: Verification::NotBegun,
            actions: Vec::new(),
            high_watermark: Offset(0),
            low_watermark: None,
            keeps_deletions: None,
            awaiting_held: DelayedProduces::default(),
            awaiting_commit: DelayedProduces::default(),
            outcomes: Outcomes::new(),
            refusals: Refusals::default(),
            watchers: Vec::new(),
            last_proposal: None,
            announcement: None,
        }
    }

    pub fn log(&self) -> Option<&Rc<Log<D>>> {
        match &self.status {
            Status::Online(log) => Some(log),
            _ => None,
        }
    }

    /// The log if `me` leads, why not if it doesn't, and `None` while the leader's log opens.
    pub fn leading_log(&self, me: NodeId) -> Option<Result<&Rc<Log<D>>, Failure>> {
        match &self.status {
            _ if self.metadata.leader != Some(me) => Some(Err(Failure::NotLeader)),
            Status::Opening(_) => None,
            Status::Online(log) => {
                Some(self.leader.as_ref().map(|_| log).ok_or(Failure::NotLeader))
            }
            Status::Offline(failure) => Some(Err(failure.clone())),
        }
    }

    pub fn offline_failure(&self) -> Failure {
        if self.desired_state == DesiredState::Serve && self.truncation.is_none() {
            Failure::Storage
        } else {
            Failure::NotLeader
        }
    }

    /// Checks what must hold whenever the state isn't borrowed.
    pub fn assert_invariants(&self) {
        if let Some(leader) = &self.leader {
            assert!(
                self.log().is_some(),
                "a replica leads only while its log is open"
            );
            assert!(
                leader.epoch() == self.metadata.leader_epoch,
                "a leader ends with its leader epoch"
            );
        } else {
            assert!(
                self.awaiting_held.is_empty() && self.awaiting_commit.is_empty(),
                "a waiting produce fails when its leader steps down"
            );
            assert!(
                self.actions.is_empty() && self.low_watermark.is_none() && !self.may_be_deposed,
                "a leader's state goes when it steps down"
            );
        }
    }

    /// Fails the produces as `drop_leader_and_fail_produces` does, and wakes the waiting fetches.
    pub fn step_down_and_wake_fetches(&mut self, backlog_failure: &Failure) {
        self.drop_leader_and_fail_produces(backlog_failure);
        self.notify_watchers();
    }

    /// The first part of stepping down, which fails the produces and leaves the fetches waiting.
    /// Only the backlog gets `backlog_failure`. Batches in the log get [`Failure::Interrupted`].
    pub fn drop_leader_and_fail_produces(&mut self, backlog_failure: &Failure) {
        self.leader = None;
        self.low_watermark = None;
        self.keeps_deletions = None;
        self.actions.clear();
        self.may_be_deposed = false;
        self.fail_appends(backlog_failure);
    }

    pub fn notify_watchers(&mut self) {
        for notify in self
            .watchers
            .drain(..)
            .filter_map(|watcher| watcher.upgrade())
        {
            notify.notify_one();
        }
    }
}
