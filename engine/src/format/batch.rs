//! A whole batch whose checksum has been verified.

use bytes::{Buf, Bytes};
use zerocopy::IntoBytes;

use super::header::{CONTROL, HEADER_BYTES, Header, LOG_APPEND_TIME, TRANSACTIONAL};
use super::record::{self, Record};
use super::{BatchError, Compression, Scratch};
use crate::{LeaderEpoch, Offset};

/// A record batch.
///
/// It owns its header, so that offsets can be assigned, and shares its records with the buffer
/// that they arrived in.
#[derive(Clone, Debug)]
pub struct Batch {
    pub(crate) header: Header,
    pub(crate) records: Bytes,
}

impl Batch {
    /// Takes the first batch off `bytes` and verifies its checksum.
    ///
    /// Returns `None`, and leaves `bytes` alone, if they end before the batch does.
    pub fn split(bytes: &mut Bytes) -> Result<Option<Batch>, BatchError> {
        let Some(header) = Header::parse(bytes)? else {
            return Ok(None);
        };
        let Some(records) = bytes.get(HEADER_BYTES..header.size()) else {
            return Ok(None);
        };
        let stored = header.checksum.get();
        let computed = header.checksum_with(records);
        if stored != computed {
            return Err(BatchError::Checksum { stored, computed });
        }
        let mut records = bytes.split_to(header.size());
        records.advance(HEADER_BYTES);
        Ok(Some(Batch { header, records }))
    }

    /// The offset of the first record.
    pub fn base_offset(&self) -> Offset {
        self.header.base_offset()
    }

    /// The offset after the last record.
    pub fn next_offset(&self) -> Offset {
        self.header.next_offset()
    }

    /// The epoch of the leader that appended it.
    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.header.leader_epoch()
    }

    /// The batch as a log stores it at `base_offset`. The checksum covers neither field.
    pub fn placed(mut self, base_offset: Offset, epoch: LeaderEpoch) -> Batch {
        self.header.base_offset.set(base_offset.0);
        self.header.leader_epoch.set(epoch.0);
        self
    }

    /// The header and the records, which together are the batch's bytes.
    pub fn parts(&self) -> (&[u8], &Bytes) {
        (self.header.as_bytes(), &self.records)
    }

    /// The stored size in bytes, header included.
    pub fn size(&self) -> usize {
        self.header.size()
    }

    /// How the records are compressed.
    pub fn compression(&self) -> Result<Compression, BatchError> {
        Compression::from_attributes(self.header.attributes.get())
    }

    /// Whether the batch belongs to a transaction.
    pub fn is_transactional(&self) -> bool {
        self.header.has(TRANSACTIONAL)
    }

    /// Whether the batch is the broker's own, as a marker is, and not for applications to see.
    pub fn is_control(&self) -> bool {
        self.header.has(CONTROL)
    }

    /// The id and epoch of its producer, if that is idempotent.
    pub fn producer(&self) -> Option<(i64, i16)> {
        let id = self.header.producer_id.get();
        (id >= 0).then(|| (id, self.header.producer_epoch.get()))
    }

    /// The producer's number for the first record, or −1.
    pub fn base_sequence(&self) -> i32 {
        self.header.base_sequence.get()
    }

    /// Calls `visit` with each record in turn, and checks that they fill the batch exactly.
    pub fn for_each_record(
        &self,
        scratch: &mut Scratch,
        visit: impl FnMut(Record<'_>),
    ) -> Result<(), BatchError> {
        let records = scratch.decompress(self.compression()?, &self.records)?;
        self.for_each_record_in(records.plain, visit)
    }

    /// Like [`Batch::for_each_record`], given the batch's records already decompressed.
    pub(super) fn for_each_record_in(
        &self,
        mut bytes: &[u8],
        mut visit: impl FnMut(Record<'_>),
    ) -> Result<(), BatchError> {
        let header = &self.header;
        for _ in 0..header.record_count.get() {
            let mut record = record::parse(
                &mut bytes,
                header.base_offset(),
                header.base_timestamp.get(),
            )?;
            if header.has(LOG_APPEND_TIME) {
                record.timestamp = header.max_timestamp.get();
            }
            visit(record);
        }
        if bytes.is_empty() {
            Ok(())
        } else {
            Err(BatchError::Invalid("bytes remain after the last record"))
        }
    }
}
