//! How much of a replica can't be read, for which Kafka's protocol has no field.

use bytes::{Buf, Bytes};

/// Counts of a replica's offsets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unreadable {
    /// Offsets whose batches are damaged, and wait for an intact copy from another replica.
    pub damaged: u64,
    /// Offsets whose batches were only on replicas that are gone.
    pub lost: u64,
}

impl Unreadable {
    /// If a DescribeLogDirs request has [`DiskFault::TAG`](crate::DiskFault::TAG), each replica of
    /// the reply with such offsets has this tagged field: both counts, in eight bytes each.
    pub const TAG: i32 = 0x5053;

    /// The content of the tagged field, or `None` if every offset can be read.
    pub fn to_field(self) -> Option<Bytes> {
        let counts = [self.damaged, self.lost].map(u64::to_be_bytes);
        (self != Unreadable::default()).then(|| counts.concat().into())
    }

    /// Reads the tagged field. Gives `None` if it is too short.
    pub fn from_field(mut field: &[u8]) -> Option<Unreadable> {
        Some(Unreadable {
            damaged: field.try_get_u64().ok()?,
            lost: field.try_get_u64().ok()?,
        })
    }
}
