//! Kafka's settings for slowing a reassignment down: which replicas, and to what rate.

use std::collections::{BTreeMap, BTreeSet};

use super::catalog::{FOLLOWER_RATE, LEADER_RATE};
use super::setting::items;

/// The replicas of a topic that a throttle applies to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Throttled {
    all: bool,
    /// Partition numbers and broker ids.
    listed: BTreeSet<(i32, i32)>,
}

impl Throttled {
    pub(super) fn parse(text: &str) -> Option<Throttled> {
        let all = text.trim() == "*";
        let number = |text: &str| text.parse().ok().filter(|number| *number >= 0);
        let pair = |item: &str| {
            let (partition, broker) = item.split_once(':')?;
            number(partition).zip(number(broker))
        };
        let listed = items(text).filter(|_| !all).map(pair);
        let listed = listed.collect::<Option<_>>()?;
        Some(Throttled { all, listed })
    }

    pub fn has(&self, partition: i32, broker: i32) -> bool {
        self.all || self.listed.contains(&(partition, broker))
    }
}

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
