//! The control batch that ends a transaction on one partition.
//!
//! It has one record. The key is a version and a type, 0 to abort and 1 to commit, and the value
//! is a version and the coordinator's epoch. All are big-endian, and both versions are 0.

use super::header::{CONTROL, TRANSACTIONAL};
use super::{Batch, BatchBuilder, Compression, record};
use crate::Offset;

/// How a transaction ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    /// Whether it committed.
    pub commit: bool,
    /// The epoch of the coordinator that decided, or −1 for an operator.
    pub coordinator_epoch: i32,
}

impl Batch {
    /// The batch that ends a producer's transaction.
    pub fn from_marker(producer_id: i64, epoch: i16, marker: Marker, timestamp_ms: i64) -> Batch {
        let key = [0, 0, 0, marker.commit.into()];
        let mut value = [0; 6];
        value[2..].copy_from_slice(&marker.coordinator_epoch.to_be_bytes());
        let mut bytes = BatchBuilder::new(Compression::None)
            .producer(producer_id, epoch, -1)
            .flag(TRANSACTIONAL | CONTROL)
            .push(timestamp_ms, Some(&key), Some(&value))
            .finish();
        let batch = Batch::split(&mut bytes).ok().flatten();
        batch.expect("a batch that was just built")
    }

    /// The marker that the batch holds, if it does.
    pub fn marker(&self) -> Option<Marker> {
        if !self.header.has(CONTROL) {
            return None;
        }
        let record = record::parse(&mut &self.records[..], Offset(0), 0).ok()?;
        let commit = match record.key?.get(2..4)? {
            [0, 0] => false,
            [0, 1] => true,
            _ => return None,
        };
        let epoch = record.value?.get(2..)?.first_chunk()?;
        Some(Marker {
            commit,
            coordinator_epoch: i32::from_be_bytes(*epoch),
        })
    }
}
