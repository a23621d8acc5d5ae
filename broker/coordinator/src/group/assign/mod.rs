//! The broker's assignors: which member should own each partition.
//!
//! Each partition of a topic that someone subscribes to goes to exactly one of its subscribers.
//! Members and topics are numbered by their place in the input, and the result depends on nothing
//! else. Members with one subscription form a cohort, and topics with the same subscribers a pool,
//! so the usual group is one cohort and one pool whatever its size.

mod uniform;

use std::collections::BTreeMap;

use penstock_config::Assignor;

/// A topic's number, and a partition of it.
pub(super) type Slot = (usize, usize);

/// Members that subscribe to the same topics. No member is in two cohorts.
#[derive(Debug, Default)]
pub(super) struct Cohort {
    pub members: Vec<usize>,
    /// Distinct.
    pub topics: Vec<usize>,
}

#[derive(Debug, Default)]
pub(super) struct Problem {
    /// How many partitions each topic has.
    pub partitions: Vec<usize>,
    pub cohorts: Vec<Cohort>,
    /// What each member was last given, of the topics that are left.
    pub previous: Vec<Vec<Slot>>,
}

/// Topics, and all their subscribers in order.
struct Pool {
    topics: Vec<usize>,
    members: Vec<usize>,
}

impl Problem {
    /// Returns each member's partitions.
    pub fn solve(&self, assignor: Assignor) -> Vec<Vec<Slot>> {
        match assignor {
            Assignor::Uniform => uniform::assign(self),
            Assignor::Range => self.ranges(),
        }
    }

    /// Those with the fewest subscribers come first.
    fn pools(&self) -> Vec<Pool> {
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

    /// Cuts each topic into runs, one per subscriber, so that equal topics are cut alike.
    fn ranges(&self) -> Vec<Vec<Slot>> {
        let mut shares = vec![Vec::new(); self.previous.len()];
        for Pool { topics, members } in self.pools() {
            for topic in topics {
                let count = self.partitions[topic];
                let (each, extra) = (count / members.len(), count % members.len());
                let mut slots = (0..count).map(|partition| (topic, partition));
                for (place, &member) in members.iter().take(count).enumerate() {
                    shares[member].extend(slots.by_ref().take(each + usize::from(place < extra)));
                }
            }
        }
        shares
    }
}
