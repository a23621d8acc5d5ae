//! What the metadata records about a broker.

use std::collections::BTreeMap;

use uuid::Uuid;

use crate::configs::Configs;
use crate::ids::NodeId;

pub(super) type Brokers = BTreeMap<NodeId, Broker>;

/// A broker, as it last registered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broker {
    /// The broker epoch. It is the log index of the registration, so it grows with every start.
    pub epoch: i64,
    pub state: BrokerState,
    pub incarnation: Uuid,
    pub directory_id: Uuid,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
    /// The listener on which it takes replication traffic.
    pub peer_listener: String,
    pub min_insync_replicas: Option<i32>,
    /// The flush settings that it was started with. `None` if it registered under 0.1.0.
    pub flush: Option<Configs>,
}

impl Broker {
    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints
            .iter()
            .find(|endpoint| endpoint.listener == listener)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BrokerState {
    Active,
    /// The broker is in a controlled shutdown, and is given nothing new.
    Stopping,
    /// The broker isn't heard from. It leads no partition, and is in no ISR.
    Fenced,
}

/// The address a broker advertises for one listener.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub listener: String,
    pub host: String,
    pub port: u16,
}

pub(super) fn is_active(brokers: &Brokers, node: NodeId) -> bool {
    brokers
        .get(&node)
        .is_some_and(|broker| broker.state == BrokerState::Active)
}

/// Whether a broker runs a release after 0.1.0, which registered without flush settings. A rule
/// that is newer than 0.1.0 applies only to such a broker, since the part of the metadata log that
/// 0.1.0 wrote must replay as it did then.
pub(super) fn is_after_first_release(brokers: &Brokers, node: NodeId) -> bool {
    brokers.get(&node).is_some_and(|it| it.flush.is_some())
}
