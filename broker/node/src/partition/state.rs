//! All that changes in a replica, which its task and its callers share.

use std::rc::{Rc, Weak};
use std::time::Duration;

use penstock_config::TopicConfig;
use penstock_engine::disk::Disk;
use penstock_engine::format::Batch;
use penstock_engine::{CopyRequest, KeepDeletions, Log, Offset};
use penstock_metadata::{self as metadata, NodeId};
use penstock_replication::{Action, Follower, Leader};

use super::surgery::PendingSurgery;
use super::verification::Verification;
use super::waiting::Waiting;
use super::{Acknowledge, Acks, Refusals};
use crate::failure::Failure;
use crate::notify::Notify;

/// Requests wait for a log that is opening, within these bounds. Beyond them they are told to try
/// again, so that one long recovery holds up neither the budget nor a fetch's other partitions.
pub(super) const MAX_BACKLOG_BYTES: usize = 16 << 20;
const MAX_OPENING_WAIT: Duration = Duration::from_secs(3);

pub(super) struct Backlog {
    pub appends: Vec<(Batch, Acks, Acknowledge)>,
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
pub(super) enum Fate {
    Serve,
    Close,
    Delete,
}

pub(super) struct State<D: Disk> {
    pub metadata: metadata::Partition,
    /// The latest settings that can be honoured, or why the first can't.
    pub config: Result<TopicConfig, String>,
    pub status: Status<D>,
    pub fate: Fate,
    /// There is one while the log is open and the metadata names this broker.
    pub leader: Option<Leader>,
    /// For a leader: whether another may have taken over without its hearing of that.
    pub may_be_deposed: bool,
    pub follower: Follower,
    /// Until when the replica is impaired by a read that failed.
    pub unreadable_until: Option<Duration>,
    /// Asked for by the leader, and not yet begun.
    pub surgery: Option<PendingSurgery>,
    /// What other replicas have asked this one for, each by its sender.
    pub copy_requests: Vec<CopyRequest>,
    /// Those of the replica's [earlier logs](super::earlier) that are open.
    pub earlier_logs: Vec<Rc<Log<D>>>,
    pub verification: Verification,
    pub actions: Vec<Action>,
    pub high_watermark: Offset,
    /// For a leader: every replica that could be elected starts here or later.
    pub low_watermark: Option<Offset>,
    /// For a leader: a replica that has copied a record must still find its tombstone or marker.
    pub keeps_deletions: Option<KeepDeletions>,
    pub awaiting_held: Waiting,
    pub awaiting_commit: Waiting,
    pub refusals: Refusals,
    /// Fetches to ring, once, when the high watermark moves or the replica stops leading.
    pub watchers: Vec<Weak<Notify>>,
    /// The partition epoch at which this replica last asked something of the quorum, other than as
    /// its leader, and when it may ask again.
    pub petition: Option<(i32, Duration)>,
    /// The same for telling the quorum that it has a folder, which must not hold up a report.
    pub announcement: Option<(i32, Duration)>,
}

impl<D: Disk> State<D> {
    pub fn new(
        (metadata, config): (metadata::Partition, Result<TopicConfig, String>),
        now: Duration,
    ) -> State<D> {
        State {
            metadata,
            config,
            status: Status::Opening(Backlog::new(now)),
            fate: Fate::Serve,
            leader: None,
            may_be_deposed: false,
            follower: Follower::default(),
            unreadable_until: None,
            surgery: None,
            copy_requests: Vec::new(),
            earlier_logs: Vec::new(),
            verification: Verification::NotBegun,
            actions: Vec::new(),
            high_watermark: Offset(0),
            low_watermark: None,
            keeps_deletions: None,
            awaiting_held: Waiting::default(),
            awaiting_commit: Waiting::default(),
            refusals: Refusals::default(),
            watchers: Vec::new(),
            petition: None,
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
        if self.fate == Fate::Serve && self.surgery.is_none() {
            Failure::Storage
        } else {
            Failure::NotLeader
        }
    }

    pub fn step_down(&mut self, failure: &Failure) {
        (self.leader, self.low_watermark, self.keeps_deletions) = (None, None, None);
        self.actions.clear();
        self.may_be_deposed = false;
        self.fail_appends(failure);
        self.ring_watchers();
    }

    pub fn ring_watchers(&mut self) {
        for notify in self
            .watchers
            .drain(..)
            .filter_map(|watcher| watcher.upgrade())
        {
            notify.notify_one();
        }
    }
}
