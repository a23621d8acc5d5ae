//! Holds catching up to the rates of Kafka's replication throttles.
//!
//! The leader pushes, so it applies both: its own limit on what it sends, and each follower's on
//! what that receives. Nothing is shared between shards or nodes for this. Each works out from the
//! metadata which streams a limit covers, and takes the part of it that its own streams make up.
//! A follower that is in sync is never held back.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use event_listener::Event;
use futures_util::future::select;
use penstock_config::Side;
use penstock_engine::disk::Clock;
use penstock_metadata::{NodeId, PartitionId};
use penstock_replication::Peer;

use crate::mailbox::ShardId;
use crate::view::View;

/// A throttled push is at most a second's bytes over this, unless one batch is larger.
const PUSHES_A_SECOND: f64 = 4.0;
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// A partition, and one of its followers.
type Stream = (PartitionId, NodeId);

#[derive(Default)]
pub(super) struct Throttles {
    /// By the broker whose limit it is.
    limits: RefCell<BTreeMap<(Side, NodeId), Limit>>,
    replanned: Event,
}

#[derive(Default)]
struct Limit {
    /// This shard's part, in bytes a second.
    rate: f64,
    streams: BTreeSet<Stream>,
    /// When the last push was let through, and its size, which the next one waits out.
    last: (Duration, u32),
}

impl Throttles {
    /// Works out the limits of the shard `here` on the broker `me`.
    pub fn plan(&self, view: &View, me: NodeId, here: ShardId) {
        let (image, earlier) = (&view.image, self.limits.take());
        let mut shared = BTreeMap::new();
        for node in image.brokers.keys() {
            for side in [Side::Leader, Side::Follower] {
                let rate = side.rate(&image.cluster_configs, image.broker_configs.get(node));
                shared.extend(rate.map(|rate| ((side, *node), (rate, 0usize, BTreeSet::new()))));
            }
        }
        let has_rates = !shared.is_empty();
        for route in view.routes().take_while(|_| has_rates) {
            let (Ok(config), topic) = (&route.config, route.topic.id) else {
                continue;
            };
            for (index, partition) in (0..).zip(&route.topic.partitions) {
                let Some(leader) = partition.leader else {
                    continue;
                };
                let is_own = leader == me && route.owners[index as usize] == Some(here);
                let is_behind = |node: &&NodeId| {
                    !partition.isr.contains(node) && Peer::of(**node, image).is_reachable
                };
                for follower in partition.replicas.iter().filter(is_behind) {
                    for (side, node, listed) in [
                        (Side::Leader, leader, &config.leader_throttled),
                        (Side::Follower, *follower, &config.follower_throttled),
                    ] {
                        if listed.has(index, node.0)
                            && let Some((_, count, own)) = shared.get_mut(&(side, node))
                        {
                            *count += 1;
                            own.extend(is_own.then_some((PartitionId { topic, index }, *follower)));
                        }
                    }
                }
            }
        }
        shared.retain(|_, (.., own)| !own.is_empty());
        let limits = shared.into_iter().map(|(key, (rate, count, streams))| {
            let rate = rate as f64 * streams.len() as f64 / count as f64;
            let last = earlier
                .get(&key)
                .map(|limit| limit.last)
                .unwrap_or_default();
            (
                key,
                Limit {
                    rate,
                    streams,
                    last,
                },
            )
        });
        self.limits.replace(limits.collect());
        self.replanned.notify(usize::MAX);
    }

    /// How much to read for one push, if `most` is what an unthrottled one takes.
    pub fn push_bytes(&self, stream: Stream, most: u32) -> u32 {
        let limits = self.limits.borrow();
        let applying = limits.values().filter(|it| it.streams.contains(&stream));
        let sizes = applying.map(|limit| (limit.rate / PUSHES_A_SECOND) as u32);
        sizes.fold(most, u32::min).max(1)
    }

    /// Waits until every limit on a stream lets a push go, and charges them with it.
    pub async fn pace(&self, clock: &impl Clock, stream: Stream, bytes: u32) {
        while let Some(wait) = self.try_push(clock.now(), stream, bytes) {
            select(self.replanned.listen(), Box::pin(clock.sleep(wait))).await;
        }
    }

    /// Charges a push, or gives how long to wait before trying again.
    fn try_push(&self, now: Duration, stream: Stream, bytes: u32) -> Option<Duration> {
        let mut limits = self.limits.borrow_mut();
        let applies = |limit: &Limit| limit.streams.contains(&stream);
        let wait = |Limit { rate, last, .. }: &Limit| {
            let takes = Duration::try_from_secs_f64(f64::from(last.1) / rate);
            (takes.unwrap_or(Duration::MAX)).saturating_sub(now.saturating_sub(last.0))
        };
        let longest = limits.values().filter(|it| applies(it)).map(wait).max();
        if let Some(wait) = longest.filter(|wait| !wait.is_zero()) {
            return Some(wait.min(LONGEST_SLEEP));
        }
        for limit in limits.values_mut().filter(|it| applies(it)) {
            limit.last = (now, bytes);
        }
        None
    }
}
