//! Sends a consumer to an in-sync follower in its own rack, as Kafka's rack-aware selector does.
//!
//! A leader doesn't know where a follower's log starts, or whether the consumer can reach it. So a
//! consumer that comes back at the offset from which it was sent away is served by the leader.

use penstock_engine::Offset;
use penstock_metadata::{BrokerState, Image, NodeId, PartitionId};
use rustc_hash::FxHashMap;

/// Which replica may answer for a partition.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Leader,
    /// Any that is in sync.
    InSync,
    /// The leader, which names this follower instead if the offset is in its log.
    Redirect(NodeId),
}

/// The offset at which a connection's consumer was last sent away from each partition.
#[derive(Default)]
pub(super) struct Redirects(FxHashMap<PartitionId, Offset>);

impl Redirects {
    /// Chooses the replica for a consumer in `rack`, which is empty if racks play no part.
    pub(super) fn source(
        &self,
        image: &Image,
        me: NodeId,
        rack: &str,
        id: PartitionId,
        offset: Offset,
    ) -> Source {
        if rack.is_empty() {
            return Source::Leader;
        }
        let is_near = |node: &NodeId| {
            let broker = image.brokers.get(node);
            broker.is_some_and(|it| {
                it.state == BrokerState::Active && it.rack.as_deref() == Some(rack)
            })
        };
        let led = image.partition(id).filter(|it| it.leader == Some(me));
        led.filter(|_| !is_near(&me) && self.0.get(&id) != Some(&offset))
            .and_then(|partition| partition.isr.iter().copied().find(is_near))
            .map_or(Source::InSync, Source::Redirect)
    }

    pub(super) fn record(&mut self, image: &Image, id: PartitionId, offset: Offset) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|id, _| image.partition(*id).is_some());
        }
        self.0.insert(id, offset);
    }
}
