//! The rates to which Kafka's settings slow a reassignment down.

use std::collections::BTreeMap;

use super::catalog::{FOLLOWER_RATE, LEADER_RATE};

/// Which end of a stream a throttle limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Leader,
    Follower,
}

impl Side {
    /// A broker's limit in bytes a second, from the live settings of the cluster and its own.
    pub fn rate(
        self,
        cluster: &BTreeMap<String, String>,
        broker: Option<&BTreeMap<String, String>>,
    ) -> Option<u64> {
        let setting = match self {
            Side::Leader => LEADER_RATE,
            Side::Follower => FOLLOWER_RATE,
        };
        let mut layers = broker.into_iter().chain([cluster]);
        let given = layers.find_map(|configs| configs.get(setting.broker?))?;
        given.parse().ok().filter(|rate| *rate < i64::MAX as u64)
    }
}
