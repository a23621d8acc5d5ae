//! Another broker, as the metadata knows it.

use penstock_metadata::{BrokerState, Image, NodeId};

/// One incarnation of a broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    pub node: NodeId,
    pub epoch: i64,
    pub is_reachable: bool,
    pub is_active: bool,
}

impl Peer {
    pub fn of(node: NodeId, image: &Image) -> Peer {
        let known = image
            .brokers
            .get(&node)
            .map(|broker| (broker.epoch, broker.state));
        let (epoch, state) = known.unwrap_or((-1, BrokerState::Fenced));
        Peer {
            node,
            epoch,
            is_reachable: state != BrokerState::Fenced,
            is_active: state == BrokerState::Active,
        }
    }
}
