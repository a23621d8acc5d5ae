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
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ThrottledStream {
    pub partition: PartitionId,
    pub follower: NodeId,
}

#[derive(Default)]
pub(super) struct Throttles {
    /// Keyed by the side that a limit applies to, and the broker that it is set for.
    limits: RefCell<BTreeMap<(Side, NodeId), Limit>>,
    replanned: Event,
}

#[derive(Default)]
struct Limit {
    /// This shard's part, in bytes a second.
    rate: f64,
    streams: BTreeSet<ThrottledStream>,
    last_push: LastPush,
}

/// The last push that a limit let through. The next waits for as long as this takes at the rate.
#[derive(Clone, Copy, Default)]
struct LastPush {
    at: Duration,
    bytes: u32,
}

/// A broker's limit, before it is divided among the shards and leaders that it covers.
struct SharedLimit {
    rate: f64,
    /// How many streams it covers, in the whole cluster.
    stream_count: usize,
    /// Those of them that this shard leads.
    own_streams: BTreeSet<ThrottledStream>,
}

impl Throttles {
    /// Works out the limits of the shard `here` on the broker `me`.
    pub fn plan(&self, view: &View, me: NodeId, here: ShardId) {
        let image = &view.image;
        let previous = self.limits.take();
        let mut shared = BTreeMap::new();
        for node in image.brokers.keys() {
            for side in [Side::Leader, Side::Follower] {
                let rate = side.rate(&image.cluster_configs, image.broker_configs.get(node));
                if let Some(rate) = rate {
                    let limit = SharedLimit {
                        rate: rate as f64,
                        stream_count: 0,
                        own_streams: BTreeSet::new(),
                    };
                    shared.insert((side, *node), limit);
                }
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
                            && let Some(limit) = shared.get_mut(&(side, node))
                        {
                            limit.stream_count += 1;
                            limit.own_streams.extend(is_own.then_some(ThrottledStream {
                                partition: PartitionId { topic, index },
                                follower: *follower,
                            }));
                        }
                    }
                }
            }
        }
        shared.retain(|_, limit| !limit.own_streams.is_empty());
        let limits = shared.into_iter().map(|(key, whole)| {
            let last_push = previous.get(&key).map(|limit| limit.last_push);
            let limit = Limit {
                rate: whole.rate * whole.own_streams.len() as f64 / whole.stream_count as f64,
                streams: whole.own_streams,
                last_push: last_push.unwrap_or_default(),
            };
            (key, limit)
        });
        self.limits.replace(limits.collect());
        self.replanned.notify(usize::MAX);
    }

    /// How much to read for one push, if `most` is what an unthrottled one takes.
    pub fn push_bytes(&self, stream: ThrottledStream, most: u32) -> u32 {
        let limits = self.limits.borrow();
        let applying = limits.values().filter(|it| it.streams.contains(&stream));
        let sizes = applying.map(|limit| (limit.rate / PUSHES_A_SECOND) as u32);
        sizes.fold(most, u32::min).max(1)
    }

    /// Waits until every limit on a stream lets a push go, and charges them with it.
    pub async fn pace(&self, clock: &impl Clock, stream: ThrottledStream, bytes: u32) {
        while let Some(wait) = self.try_push(clock.now(), stream, bytes) {
            select(self.replanned.listen(), Box::pin(clock.sleep(wait))).await;
        }
    }

    /// Charges a push, or gives how long to wait before trying again.
    fn try_push(&self, now: Duration, stream: ThrottledStream, bytes: u32) -> Option<Duration> {
        let mut limits = self.limits.borrow_mut();
        let applies = |limit: &Limit| limit.streams.contains(&stream);
        let wait = |limit: &Limit| {
            let LastPush { at, bytes } = limit.last_push;
            let takes = Duration::try_from_secs_f64(f64::from(bytes) / limit.rate);
            (takes.unwrap_or(Duration::MAX)).saturating_sub(now.saturating_sub(at))
        };
        let longest = limits.values().filter(|it| applies(it)).map(wait).max();
        if let Some(wait) = longest.filter(|wait| !wait.is_zero()) {
            return Some(wait.min(LONGEST_SLEEP));
        }
        for limit in limits.values_mut().filter(|it| applies(it)) {
            limit.last_push = LastPush { at: now, bytes };
        }
        None
    }
}
