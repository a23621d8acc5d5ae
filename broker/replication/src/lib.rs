//! How a leader pushes its log to its followers, as synchronous state machines.
//!
//! Events and the time go in, and actions and a deadline come out. Nothing here reads a clock, a
//! socket or a file, so the simulator runs exactly what a broker does.
//!
//! The leader keeps a numbered *stream* to each follower. A stream starts with a handshake, which
//! cuts the follower's log back to where the two agree. Then the leader pushes, without waiting
//! for its own write, and the follower acknowledges what it holds of what it has matched. Messages
//! may be lost, late or repeated: whenever anything is amiss, the leader starts a new stream, and
//! both sides ignore what belongs to an older one.

mod credit;
mod follower;
mod lag;
mod leader;
mod message;
mod stream;

use std::time::Duration;

use bytes::Bytes;
use penstock_engine::disk::{Clock, Disk};
use penstock_engine::format::Batch;
use penstock_engine::{Cleanup, Ends, LeaderEpoch, Log, Offset, Outdated};
use penstock_metadata::{Change, LogEnd, NodeId};

pub use credit::{CreditWaiter, Credits};
pub use follower::{Follower, Step, Surgery};
pub use leader::{Leader, Peer};
pub use message::{CopyOutcome, Envelope, Lane, Message, Push, Records, unwrap_bytes, wrap_bytes};

/// The settings of replication.
#[derive(Clone, Debug)]
pub struct Limits {
    /// A follower that stays behind for this long leaves the ISR.
    pub max_lag: Duration,
    /// Leadership returns to the preferred replica when that has been in sync for this long.
    pub rebalance_after: Option<Duration>,
    /// A batch of this size or more is pushed from its file rather than from memory.
    pub zero_copy_min_bytes: usize,
    /// The most records in one push, unless a single batch is larger.
    pub push_bytes: u32,
    /// How much one stream may have unacknowledged.
    pub window_bytes: usize,
}

/// What a leader wants done.
pub enum Action {
    Send {
        to: Peer,
        lane: Lane,
        stream: u64,
        message: Message,
        batches: Vec<Batch>,
    },
    /// Find whole batches in the log, and pass them to [`Leader::found`].
    Read(Read),
    Propose(Change),
    /// A follower got bad bytes from this offset on: see whether the log is damaged.
    Verify(Offset),
}

#[derive(Clone, Copy, Debug)]
pub struct Read {
    pub node: NodeId,
    pub stream: u64,
    pub lane: Lane,
    pub from: Offset,
    pub until: Offset,
}

/// What the state machines may know of a log. None of it needs I/O.
pub trait Shape {
    fn ends(&self) -> Ends;
    fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch>;
    fn end_of_epoch(&self, epoch: LeaderEpoch) -> (LeaderEpoch, Offset);
    fn producers_before(&self, start: Offset) -> Bytes;
    fn cleanup(&self) -> Cleanup;
    fn follow(&self, push: &Push) -> Result<(), Outdated>;
    fn may_copy_until(&self, next: Offset) -> bool;

    fn end(&self) -> LogEnd {
        let offset = self.ends().log_end_offset;
        LogEnd {
            epoch: self.epoch_at(offset),
            offset,
        }
    }
}

impl<D: Disk + Clock> Shape for Log<D> {
    fn ends(&self) -> Ends {
        Log::ends(self)
    }

    fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        Log::epoch_at(self, offset)
    }

    fn end_of_epoch(&self, epoch: LeaderEpoch) -> (LeaderEpoch, Offset) {
        Log::end_of_epoch(self, epoch)
    }

    fn producers_before(&self, start: Offset) -> Bytes {
        Log::producers_before(self, start)
    }

    fn cleanup(&self) -> Cleanup {
        Log::cleanup(self)
    }

    fn follow(&self, push: &Push) -> Result<(), Outdated> {
        Log::follow(self, &push.cleanup, push.high_watermark)
    }

    fn may_copy_until(&self, next: Offset) -> bool {
        Log::may_copy_until(self, next)
    }
}

/// The earlier of two deadlines.
pub fn earlier(one: Option<Duration>, other: Option<Duration>) -> Option<Duration> {
    one.into_iter().chain(other).min()
}
