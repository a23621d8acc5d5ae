//! A copy of the groups' committed offsets, from which the metrics work out consumer lag.

use super::coordinator::Coordinator;
use super::name::Name;

/// One group's committed offsets in one topic.
pub struct Positions {
    pub group: Name,
    pub topic: Name,
    /// The committed offsets, by partition.
    pub offsets: Vec<(i32, i64)>,
}

impl Coordinator {
    pub fn positions(&self) -> Vec<Positions> {
        let each = self.groups.0.iter().flat_map(|(id, group)| {
            (group.offsets.stable.iter()).map(|(topic, partitions)| Positions {
                group: id.clone(),
                topic: topic.clone(),
                offsets: Vec::from_iter(partitions.iter().map(|(at, one)| (*at, one.offset))),
            })
        });
        each.collect()
    }
}
