//! Batches that take the place of those which a replica can't read.

use std::ops::Range;

use super::header::{CONTROL, UNCOUNTED_BYTES};
use super::{Batch, BatchBuilder, Compression, Header, Record, record};
use crate::{LeaderEpoch, Offset};

impl Batch {
    /// A control batch of one record that covers all of `offsets`.
    pub(crate) fn spanning_control(
        offsets: Range<Offset>,
        epoch: LeaderEpoch,
        timestamp: i64,
        key: &[u8],
        value: &[u8],
    ) -> Batch {
        let mut bytes = BatchBuilder::new(Compression::None)
            .flag(CONTROL)
            .push(timestamp, Some(key), Some(value))
            .finish();
        let batch = Batch::split(&mut bytes).ok().flatten();
        let mut batch = batch.expect("a batch that was just built");
        let header = &mut batch.header;
        header.last_offset_delta = Batch::gap(offsets.start, offsets.end, epoch)
            .header
            .last_offset_delta;
        header.checksum.set(header.checksum_with(&batch.records));
        batch.placed(offsets.start, epoch)
    }

    /// The record of a control batch.
    pub(crate) fn control_record(&self) -> Option<Record<'_>> {
        let parse = || record::parse(&mut &self.records[..], Offset(0), 0).ok();
        self.is_control().then(parse)?
    }
}

impl Header {
    /// Whether the batch is of the kind that [`Batch::spanning_control`] makes.
    pub(crate) fn is_control_without_producer(&self) -> bool {
        self.has(CONTROL) && self.producer_id.get() < 0
    }

    /// The header that a scan reports for a damaged range of `bytes` bytes, which it skips. It is
    /// never stored or sent.
    pub fn of_unreadable(
        offsets: Range<Offset>,
        epoch: LeaderEpoch,
        max_timestamp: i64,
        bytes: u32,
    ) -> Header {
        let mut header = Batch::gap(offsets.start, offsets.end, epoch).header;
        header.length.set((bytes - UNCOUNTED_BYTES as u32) as i32);
        header.max_timestamp.set(max_timestamp);
        header
    }
}
