//! Counts ISR changes and unclean elections, for the metrics.

use penstock_metadata as metadata;

/// What has happened to partitions while a shard led them, or as it became their leader.
#[derive(Clone, Copy, Default)]
pub struct Changes {
    /// Replicas that left an ISR, other than by being removed from the partition.
    pub isr_shrinks: u64,
    pub isr_expands: u64,
    pub unclean_elections: u64,
}

impl Changes {
    pub(super) fn count(&mut self, old: &metadata::Partition, new: &metadata::Partition) {
        for node in &new.replicas {
            let was_in = old.isr.contains(node);
            let is_in = new.isr.contains(node);
            self.isr_shrinks += u64::from(was_in && !is_in);
            self.isr_expands += u64::from(is_in && !was_in);
        }
        self.unclean_elections +=
            u64::from(new.may_have_lost && new.leader_epoch != old.leader_epoch);
    }
}
