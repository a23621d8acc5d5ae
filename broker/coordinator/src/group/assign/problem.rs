//! The input of an assignor, with members and topics given as numbers.

use std::collections::BTreeMap;

/// A topic's number, and a partition of it.
pub(in crate::group) type Slot = (usize, usize);

/// Members that subscribe to the same topics. No member is in two cohorts.
#[derive(Debug, Default)]
pub(in crate::group) struct Cohort {
    pub members: Vec<usize>,
    /// The numbers of the topics, without repeats.
    pub topics: Vec<usize>,
}

#[derive(Debug, Default)]
pub(in crate::group) struct Problem {
    /// How many partitions each topic has.
    pub partitions: Vec<usize>,
    pub cohorts: Vec<Cohort>,
    /// What each member was last given, of the topics that are left.
    pub previous: Vec<Vec<Slot>>,
}

/// Topics that have the same subscribers, and those subscribers in order.
pub(super) struct Pool {
    pub(super) topics: Vec<usize>,
    pub(super) members: Vec<usize>,
}

impl Problem {
    /// Groups the topics into pools. The pools with the fewest subscribers come first.
    pub(super) fn pools(&self) -> Vec<Pool> {
        let mut audiences = vec![Vec::new(); self.partitions.len()];
        for (number, cohort) in self.cohorts.iter().enumerate() {
            for &topic in &cohort.topics {
                audiences[topic].push(number);
            }
        }
        let mut alike = BTreeMap::<Vec<usize>, Vec<usize>>::new();
        for (topic, audience) in audiences.into_iter().enumerate() {
            alike.entry(audience).or_default().push(topic);
        }
        let pool = |(audience, topics): (Vec<usize>, _)| {
            let members = audience.iter().flat_map(|&at| &self.cohorts[at].members);
            let mut members: Vec<usize> = members.copied().collect();
            members.sort_unstable();
            Pool { topics, members }
        };
        let mut pools: Vec<Pool> = alike.into_iter().map(pool).collect();
        pools.retain(|pool| !pool.members.is_empty());
        pools.sort_by_key(|pool| pool.members.len());
        pools
    }
}
