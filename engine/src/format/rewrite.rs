//! Makes one batch from another. Records are copied byte for byte, headers and all.

use std::ops::Range;

use bytes::Bytes;
use zerocopy::FromZeros;

use super::compression::check_lz4_frame;
use super::header::{
    COMPRESSION_MASK, HEADER_BYTES, Header, LOG_APPEND_TIME, MAGIC, TRANSACTIONAL, UNCOUNTED_BYTES,
};
use super::record::{self, Record};
use super::{Batch, BatchError, Compression, Scratch};
use crate::{LeaderEpoch, Offset};

impl Record<'_> {
    /// The record's size in memory, as a rough measure of the work of handling it.
    pub(crate) fn payload_bytes(&self) -> usize {
        let length = |field: Option<&[u8]>| field.map_or(0, <[u8]>::len);
        size_of::<Record<'_>>() + length(self.key) + length(self.value)
    }
}

impl Batch {
    /// How many records it has. After compaction that may be fewer than its offsets, or none.
    pub fn record_count(&self) -> i32 {
        self.header.record_count.get()
    }

    /// The batch in another codec. `level` is gzip's or zstd's, or else the fastest usual one.
    pub fn recompressed(
        self,
        (codec, level): (Compression, Option<i32>),
        scratch: &mut Scratch,
    ) -> Result<Batch, BatchError> {
        let stored = self.compression()?;
        if stored == codec {
            return Ok(self);
        }
        let plain = scratch.decompress(stored, &self.records)?.plain;
        Batch::compressing(self.header, plain, codec, level)
    }

    /// Whether it is LZ4 in a framing that Java's client can't read. Validation refuses those, but
    /// release 0.1.0 stored them.
    pub(crate) fn needs_reframing(&self) -> bool {
        matches!(self.compression(), Ok(Compression::Lz4))
            && check_lz4_frame(&self.records).is_err()
    }

    /// The batch compressed anew in its own codec, and so in the framing that every client reads.
    pub(crate) fn reframed(&self) -> Result<Batch, BatchError> {
        let codec = self.compression()?;
        let mut scratch = Scratch::default();
        let plain = scratch.decompress(codec, &self.records)?.plain;
        Batch::compressing(self.header, plain, codec, None)
    }

    /// A batch of no records that stands for offsets whose batches compaction has removed.
    pub(crate) fn gap(base: Offset, next: Offset, epoch: LeaderEpoch) -> Batch {
        let last = i32::try_from(next - base - 1).expect("a segment's offsets fit in 31 bits");
        let header = Header {
            magic: MAGIC,
            last_offset_delta: last.into(),
            base_timestamp: (-1).into(),
            max_timestamp: (-1).into(),
            producer_id: (-1).into(),
            producer_epoch: (-1).into(),
            base_sequence: (-1).into(),
            ..Header::new_zeroed()
        };
        Batch::sealed(header, Bytes::new()).placed(base, epoch)
    }

    /// A batch with this one's offsets and sequences, and no records. It isn't transactional, so it
    /// needs no marker.
    pub(crate) fn emptied(&self) -> Batch {
        let header = Header {
            attributes: (self.header.attributes.get() & !(COMPRESSION_MASK | TRANSACTIONAL)).into(),
            base_timestamp: (-1).into(),
            max_timestamp: (-1).into(),
            record_count: 0.into(),
            ..self.header
        };
        Batch::sealed(header, Bytes::new())
    }

    /// The batch with only the records that `keep` accepts, or `None` if it accepts none.
    pub(crate) fn retain(
        &self,
        scratch: &mut Scratch,
        mut keep: impl FnMut(Record<'_>) -> bool,
    ) -> Result<Option<Batch>, BatchError> {
        let mut header = self.header;
        let codec = self.compression()?;
        let mut rest = scratch.decompress(codec, &self.records)?.plain;
        let mut kept = Vec::new();
        let mut count = 0;
        let mut newest = -1;
        for _ in 0..self.record_count() {
            let from = rest;
            let record = record::parse(&mut rest, self.base_offset(), header.base_timestamp.get())?;
            if keep(record) {
                kept.extend_from_slice(&from[..from.len() - rest.len()]);
                count += 1;
                newest = record.timestamp.max(newest);
            }
        }
        if count == 0 {
            return Ok(None);
        } else if count == self.record_count() {
            return Ok(Some(self.clone()));
        }
        header.record_count.set(count);
        if !header.has(LOG_APPEND_TIME) {
            header.max_timestamp.set(newest);
        }
        Batch::compressing(header, &kept, codec, None).map(Some)
    }

    /// The batch with only its last record, uncompressed, in leader epoch `epoch`, and with offsets
    /// that go on until `next`. Returns `None` unless that record's offset is in `within`.
    pub(crate) fn last_record_stretched(
        &self,
        within: Range<Offset>,
        next: Offset,
        epoch: LeaderEpoch,
    ) -> Option<Batch> {
        let scratch = &mut Scratch::default();
        let mut last = None;
        let visited = self.for_each_record(scratch, |record| last = Some(record.offset));
        let last = visited.ok().and(last).filter(|at| within.contains(at))?;
        let alone = self.retain(scratch, |it| it.offset == last).ok()??;
        let plain = alone
            .recompressed((Compression::None, None), scratch)
            .ok()?;
        let last_offset_delta = i32::try_from(next - self.base_offset() - 1).ok()?;
        let header = Header {
            last_offset_delta: last_offset_delta.into(),
            leader_epoch: epoch.0.into(),
            ..plain.header
        };
        Some(Batch::sealed(header, plain.records))
    }

    pub(super) fn compressing(
        mut header: Header,
        plain: &[u8],
        codec: Compression,
        level: Option<i32>,
    ) -> Result<Batch, BatchError> {
        let mut records = Vec::new();
        codec
            .compress_at(level, plain, &mut records)
            .map_err(|cause| BatchError::Compression(cause.to_string()))?;
        let most = i32::MAX as usize - HEADER_BYTES;
        if records.len() > most {
            return Err(BatchError::Inflated(most));
        }
        let others = header.attributes.get() & !COMPRESSION_MASK;
        header.attributes.set(others | codec as i16);
        Ok(Batch::sealed(header, records.into()))
    }

    fn sealed(mut header: Header, records: Bytes) -> Batch {
        let length = HEADER_BYTES - UNCOUNTED_BYTES + records.len();
        header.length.set(length as i32);
        header.checksum.set(header.checksum_with(&records));
        Batch { header, records }
    }
}
