//! The state of a shard's replicas, for the metrics. All but [`Changes`] is worked out on demand.

use std::collections::BTreeMap;
use std::time::Duration;

use penstock_engine::{DamageKind, Offset};
use penstock_metadata::{NodeId, PartitionId};
use penstock_protocol::Unreadable;

use super::changes::Changes;
use super::replica::Replica;
use super::state::Status;
use super::table::Replicas;
use crate::env::Env;

/// How far one broker is behind on the partitions that it follows.
#[derive(Clone, Copy, Default)]
pub struct FollowerLag {
    /// The sum over those partitions.
    pub records: u64,
    /// The longest among those partitions.
    pub time: Duration,
}

impl FollowerLag {
    pub fn add(&mut self, records: u64, time: Duration) {
        self.records += records;
        self.time = self.time.max(time);
    }
}

#[derive(Default)]
pub struct ReplicaStats {
    pub online: u64,
    pub opening: u64,
    pub offline: u64,
    /// The online replicas that have batches waiting for a sound copy.
    pub damaged: u64,
    /// The offsets of such batches, and of those that no replica can give any more.
    pub damaged_offsets: u64,
    pub lost_offsets: u64,
    pub unsynced_bytes: u64,
    pub changes: Changes,
    pub followers: BTreeMap<NodeId, FollowerLag>,
    /// The high watermark of each partition that the shard leads and serves.
    pub watermarks: Vec<(PartitionId, Offset)>,
}

impl<E: Env> Replica<E> {
    /// The offsets that its log, if that is open, is known to be unable to read.
    pub fn unreadable(&self) -> Unreadable {
        let mut unreadable = Unreadable::default();
        for range in self.open_log().iter().flat_map(|log| log.damage()) {
            let count = match range.kind {
                DamageKind::Lost => &mut unreadable.lost,
                DamageKind::Local | DamageKind::Copied => &mut unreadable.damaged,
            };
            *count += (range.until - range.from) as u64;
        }
        unreadable
    }

    /// The high watermark, if this replica leads and serves.
    pub fn led_watermark(&self) -> Option<Offset> {
        let state = self.state.borrow();
        state.leader.as_ref().map(|_| state.high_watermark)
    }
}

impl<E: Env> Replicas<E> {
    pub fn stats(&self) -> ReplicaStats {
        let mut stats = ReplicaStats {
            changes: *self.shared.changes.borrow(),
            ..ReplicaStats::default()
        };
        let now = self.shared.now();
        self.for_each(|partition| {
            let state = partition.state.borrow();
            let log = match &state.status {
                Status::Online(log) => log,
                Status::Opening(_) => return stats.opening += 1,
                Status::Offline(_) => return stats.offline += 1,
            };
            stats.online += 1;
            let unreadable = partition.unreadable();
            stats.damaged += u64::from(unreadable.damaged > 0);
            stats.damaged_offsets += unreadable.damaged;
            stats.lost_offsets += unreadable.lost;
            stats.unsynced_bytes += log.unsynced_bytes();
            if let Some(leader) = &state.leader {
                stats.watermarks.push((partition.id, state.high_watermark));
                for lag in leader.lags(&**log, now) {
                    stats
                        .followers
                        .entry(lag.node)
                        .or_default()
                        .add(lag.records, lag.time);
                }
            }
        });
        stats
    }

    /// Whether any log is being created, recovered or truncated.
    pub fn is_opening(&self) -> bool {
        let mut found = false;
        self.for_each(|it| found |= matches!(it.state.borrow().status, Status::Opening(_)));
        found
    }
}
