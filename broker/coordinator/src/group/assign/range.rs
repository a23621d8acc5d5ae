//! The range assignor.

use super::problem::{Pool, Problem, Slot};

/// Cuts each topic into contiguous ranges, one per subscriber, so that topics with the same
/// subscribers and partition count are cut alike.
pub(super) fn assign(problem: &Problem) -> Vec<Vec<Slot>> {
    let mut shares = vec![Vec::new(); problem.previous.len()];
    for Pool { topics, members } in problem.pools() {
        for topic in topics {
            let count = problem.partitions[topic];
            let each = count / members.len();
            let extra = count % members.len();
            let mut slots = (0..count).map(|partition| (topic, partition));
            for (place, &member) in members.iter().take(count).enumerate() {
                shares[member].extend(slots.by_ref().take(each + usize::from(place < extra)));
            }
        }
    }
    shares
}
