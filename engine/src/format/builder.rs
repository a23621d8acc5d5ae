//! Builds a batch as a producer would.

use bytes::Bytes;
use zerocopy::{FromZeros, IntoBytes};

use super::header::{HEADER_BYTES, Header, MAGIC, TRANSACTIONAL, UNCOUNTED_BYTES};
use super::{Compression, record};

/// Collects records into one batch.
#[derive(Debug)]
pub struct BatchBuilder {
    header: Header,
    compression: Compression,
    /// Room for the header, then the records uncompressed.
    bytes: Vec<u8>,
}

impl BatchBuilder {
    /// Starts an empty batch with no producer id.
    pub fn new(compression: Compression) -> BatchBuilder {
        let header = Header {
            leader_epoch: (-1).into(),
            magic: MAGIC,
            attributes: (compression as i16).into(),
            max_timestamp: (-1).into(),
            ..Header::new_zeroed()
        };
        let mut builder = BatchBuilder {
            header,
            compression,
            bytes: vec![0; HEADER_BYTES],
        };
        builder.producer(-1, -1, -1);
        builder
    }

    /// Marks the batch as an idempotent producer's.
    pub fn producer(&mut self, id: i64, epoch: i16, base_sequence: i32) -> &mut BatchBuilder {
        self.header.producer_id.set(id);
        self.header.producer_epoch.set(epoch);
        self.header.base_sequence.set(base_sequence);
        self
    }

    /// Marks the batch as part of its producer's transaction.
    pub fn transactional(&mut self) -> &mut BatchBuilder {
        self.flag(TRANSACTIONAL)
    }

    pub(super) fn flag(&mut self, flags: i16) -> &mut BatchBuilder {
        self.header.attributes |= flags;
        self
    }

    /// Adds a record.
    pub fn push(
        &mut self,
        timestamp_ms: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> &mut BatchBuilder {
        self.push_with_headers(timestamp_ms, key, value, &[])
    }

    /// Adds a record that has headers.
    pub fn push_with_headers(
        &mut self,
        timestamp_ms: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[record::RecordHeader],
    ) -> &mut BatchBuilder {
        let header = &mut self.header;
        let index = header.record_count.get();
        if index == 0 {
            header.base_timestamp.set(timestamp_ms);
        }
        header
            .max_timestamp
            .set(header.max_timestamp.get().max(timestamp_ms));
        header.record_count.set(index + 1);
        let delta = timestamp_ms.wrapping_sub(header.base_timestamp.get());
        record::encode(&mut self.bytes, delta, index, key, value, headers);
        self
    }

    /// Returns the batch as it goes on the wire, and leaves the builder as new.
    ///
    /// # Panics
    ///
    /// If the batch is larger than the format's limit of 2 GiB.
    pub fn finish(&mut self) -> Bytes {
        let BatchBuilder {
            mut header,
            compression,
            mut bytes,
        } = std::mem::replace(self, BatchBuilder::new(self.compression));
        if compression != Compression::None {
            let plain = bytes.split_off(HEADER_BYTES);
            compression
                .compress(&plain, &mut bytes)
                .expect("compressing into memory");
        }
        let length = i32::try_from(bytes.len() - UNCOUNTED_BYTES).expect("a batch under 2 GiB");
        header.length.set(length);
        header.last_offset_delta.set(header.record_count.get() - 1);
        header
            .checksum
            .set(header.checksum_with(&bytes[HEADER_BYTES..]));
        bytes[..HEADER_BYTES].copy_from_slice(header.as_bytes());
        bytes.into()
    }
}
