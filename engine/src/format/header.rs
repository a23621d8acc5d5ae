//! The fixed part of a batch, laid out as it is on the wire and on disk.

use zerocopy::byteorder::big_endian::{I16, I32, I64, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::BatchError;
use crate::checksum::{crc32c, crc32c_append};
use crate::{LeaderEpoch, Offset};

pub(crate) const HEADER_BYTES: usize = size_of::<Header>();

/// The size of the base offset and length fields, which a batch's length doesn't count.
pub(crate) const UNCOUNTED_BYTES: usize = 12;
const MAGIC_AT: usize = std::mem::offset_of!(Header, magic);
pub(super) const CHECKED_FROM: usize = std::mem::offset_of!(Header, attributes);

pub(super) const MAGIC: i8 = 2;
pub(super) const COMPRESSION_MASK: i16 = 0b111;
pub(super) const LOG_APPEND_TIME: i16 = 1 << 3;
pub(super) const TRANSACTIONAL: i16 = 1 << 4;
pub(super) const CONTROL: i16 = 1 << 5;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct Header {
    pub base_offset: I64,
    pub length: I32,
    pub leader_epoch: I32,
    pub magic: i8,
    pub checksum: U32,
    pub attributes: I16,
    pub last_offset_delta: I32,
    pub base_timestamp: I64,
    pub max_timestamp: I64,
    pub producer_id: I64,
    pub producer_epoch: I16,
    pub base_sequence: I32,
    pub record_count: I32,
}

impl Header {
    /// Reads the header at the start of `bytes`, or `None` if they end inside it.
    pub fn parse(bytes: &[u8]) -> Result<Option<Header>, BatchError> {
        // Older formats keep the magic in the same place, and may be shorter than this header.
        match bytes.get(MAGIC_AT).map(|&magic| magic as i8) {
            Some(MAGIC) | None => {}
            Some(other) => return Err(BatchError::Magic(other)),
        }
        let Ok((header, _)) = Header::read_from_prefix(bytes) else {
            return Ok(None);
        };
        if header.length.get() < (HEADER_BYTES - UNCOUNTED_BYTES) as i32 {
            return Err(BatchError::Length(header.length.get()));
        }
        Ok(Some(header))
    }

    /// The size of the whole batch.
    pub fn size(&self) -> usize {
        self.length.get() as usize + UNCOUNTED_BYTES
    }

    pub fn base_offset(&self) -> Offset {
        Offset(self.base_offset.get())
    }

    pub fn next_offset(&self) -> Offset {
        self.base_offset() + (i64::from(self.last_offset_delta.get()) + 1)
    }

    pub fn leader_epoch(&self) -> LeaderEpoch {
        LeaderEpoch(self.leader_epoch.get())
    }

    pub(super) fn has(&self, flag: i16) -> bool {
        self.attributes.get() & flag != 0
    }

    /// The checksum that a batch with this header and these records should carry.
    pub(crate) fn checksum_with(&self, records: &[u8]) -> u32 {
        crc32c_append(crc32c(&self.as_bytes()[CHECKED_FROM..]), records)
    }
}
