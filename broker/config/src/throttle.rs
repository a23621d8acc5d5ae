//! The replicas that Kafka's settings throttle during a reassignment.

use std::collections::BTreeSet;

use super::list::items;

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
