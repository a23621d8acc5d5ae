//! What a shard copies out for a scrape. This is the only part that runs on a shard.

use std::time::{Duration, Instant};

use crate::env::Context;
use penstock_coordinator::group::{Coordinator, Positions};
use penstock_engine::{Store, Syncs};
use penstock_node::context::RequestStats;
use penstock_node::partition::ReplicaStats;
use rustix::time::{ClockId, clock_gettime};

/// How long a shard copies offsets before it lets requests have a turn.
const TIME_SLICE: Duration = Duration::from_micros(500);

pub(super) struct Sample {
    pub cpu: Duration,
    pub connections: usize,
    pub queued_bytes: usize,
    pub request_stats: RequestStats,
    /// Journal writes, and syncs of single segment files.
    pub syncs: u64,
    /// One for each data folder.
    pub journal_syncs: Vec<Syncs>,
    pub segment_syncs: Vec<Syncs>,
    pub replicas: ReplicaStats,
    pub positions: Vec<Positions>,
}

impl Sample {
    pub async fn take(context: &Context) -> Sample {
        let positions = positions(context).await;
        let stores = context.partitions.shared.stores.iter();
        let counters = stores.clone().map(Store::counters);
        Sample {
            cpu: (clock_gettime(ClockId::ThreadCPUTime).try_into()).unwrap_or_default(),
            connections: context.transport().accepted.borrow().len(),
            queued_bytes: context.budget.used_bytes(),
            request_stats: context.usage.stats(),
            syncs: counters.map(|it| it.journal_writes + it.syncs).sum(),
            journal_syncs: stores.clone().map(Store::journal_syncs).collect(),
            segment_syncs: stores.map(Store::segment_syncs).collect(),
            replicas: context.partitions.stats(),
            positions,
        }
    }
}

async fn positions(context: &Context) -> Vec<Positions> {
    let groups = &context.coordinators.groups;
    let mut all = Vec::new();
    let mut yielded_at = Instant::now();
    for id in groups.partitions() {
        all.extend(
            groups
                .inspect(id, Coordinator::positions)
                .unwrap_or_default(),
        );
        if yielded_at.elapsed() > TIME_SLICE {
            // Only a real timer makes the runtime poll its driver before this task runs again.
            compio::time::sleep(Duration::from_micros(5)).await;
            yielded_at = Instant::now();
        }
    }
    all
}
