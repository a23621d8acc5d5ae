//! Where a broker spent the time of a produce, which Kafka's protocol has no field for.

use bytes::Bytes;

/// The microseconds of each stage of one produce, in the order of [`ProduceStages::NAMES`]. They
/// add up to the time from taking the request up to having its reply ready.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProduceStages(pub [u64; 5]);

impl ProduceStages {
    /// The stages, in the order in which a batch passes them.
    pub const NAMES: [&str; 5] = ["queueing", "write", "sync", "replication", "reply"];

    /// If a Produce request has this tagged field and all its batches are stored, its reply has it
    /// too: each stage in eight bytes. Other clients never see it.
    pub const TAG: i32 = 0x5053;

    /// The microseconds of all stages together.
    pub fn total(self) -> u64 {
        self.0.into_iter().fold(0, u64::saturating_add)
    }

    /// The content of the tagged field.
    pub fn to_field(self) -> Bytes {
        Bytes::copy_from_slice(self.0.map(u64::to_be_bytes).as_flattened())
    }

    /// Reads the tagged field. Gives `None` if it is too short.
    pub fn from_field(field: &[u8]) -> Option<ProduceStages> {
        let stages = field.as_chunks().0.first_chunk()?;
        Some(ProduceStages(stages.map(u64::from_be_bytes)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_read_back_unless_it_is_cut_short() {
        let stages = ProduceStages([0, 1, 1 << 40, u64::MAX, 7]);
        let field = stages.to_field();
        assert_eq!(ProduceStages::from_field(&field), Some(stages));
        assert_eq!(stages.total(), u64::MAX);
        for length in 0..field.len() {
            assert_eq!(ProduceStages::from_field(&field[..length]), None);
        }
    }
}
