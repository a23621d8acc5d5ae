//! How long a replica has been behind.

use std::time::Duration;

use penstock_engine::Offset;
use penstock_metadata::NodeId;

/// How far one follower is behind its leader.
pub struct ReplicaLag {
    pub node: NodeId,
    /// The records that it isn't known to hold.
    pub records: u64,
    /// For how long it has been behind.
    pub time: Duration,
}

/// A replica is given the log end offset as a target, and a new target each time it gets there. So
/// a replica that keeps pace with a busy log doesn't lag, and nor does one at the end of an idle
/// log.
#[derive(Default)]
pub(super) struct Lag {
    /// `None` while the replica is caught up.
    target: Option<Target>,
}

#[derive(Clone, Copy)]
struct Target {
    offset: Offset,
    set_at: Duration,
}

impl Lag {
    pub fn observe(&mut self, reached: Option<Offset>, end: Offset, now: Duration) {
        if self
            .target
            .is_none_or(|target| reached >= Some(target.offset))
        {
            self.target = (reached < Some(end)).then_some(Target {
                offset: end,
                set_at: now,
            });
        }
    }

    /// When the replica will have been short of its target for `limit`.
    pub fn due(&self, limit: Duration) -> Option<Duration> {
        self.target
            .map(|target| target.set_at.saturating_add(limit))
    }

    /// For how long the replica has been short of its target.
    pub fn age(&self, now: Duration) -> Duration {
        now.saturating_sub(self.target.map_or(now, |target| target.set_at))
    }

    pub fn reset(&mut self) {
        self.target = None;
    }
}
