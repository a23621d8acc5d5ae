//! Tells a batch in which one byte has changed from one that a power cut left partly unwritten.
//!
//! After a crash both have a wrong checksum. A torn batch was never acknowledged, and is cut with
//! all that follows. Doing that to a damaged one would discard acknowledged records. A CRC is
//! linear, so the difference between the stored and the computed one shows whether a single byte
//! explains it, and which.

use bytes::Bytes;
use zerocopy::{FromBytes, IntoBytes};

use super::header::{CHECKED_FROM, MAGIC};
use super::{Batch, BatchError, Header, UNCOUNTED_BYTES};
use crate::{LeaderEpoch, Offset};

/// The CRC-32C polynomial, with its bits reversed.
const POLYNOMIAL: u32 = 0x82f6_3b78;
/// A disk writes this much wholly or not at all.
pub(crate) const SECTOR_BYTES: usize = 512;
/// A sector with more than this many non-zero bytes is taken to have been written.
const WITNESSES: usize = 8;

impl Batch {
    /// The batch that `bytes` were before one of them changed, if that and no torn write explains
    /// their checksum. `position` is where they are in their file.
    ///
    /// Other damage can have the same checksum by chance, so the result must never be served.
    pub(crate) fn before_one_changed_byte(bytes: &Bytes, position: u64) -> Option<Batch> {
        let Err(BatchError::Checksum { stored, computed }) = Batch::split(&mut bytes.clone())
        else {
            return None;
        };
        let difference = stored ^ computed;
        let change = match ByteChange::between(&stored.to_be_bytes(), &computed.to_be_bytes()) {
            Some(change) => change.after(CHECKED_FROM - size_of::<u32>()),
            None => ByteChange::locate(difference, bytes.len() - CHECKED_FROM)?.after(CHECKED_FROM),
        };
        change.undo(bytes, position)
    }

    /// Like [`Batch::before_one_changed_byte`], for a change in the header fields that no checksum
    /// covers. `bytes` must be all of a batch that belongs at `offset`, and `epoch` is its leader
    /// epoch, if that is known.
    pub(crate) fn before_header_change(
        bytes: &Bytes,
        position: u64,
        offset: Offset,
        epoch: Option<LeaderEpoch>,
    ) -> Option<Batch> {
        let (mut header, _) = Header::read_from_prefix(bytes).ok()?;
        header.base_offset.set(offset.0);
        (header.length).set((bytes.len() - UNCOUNTED_BYTES).try_into().ok()?);
        (header.leader_epoch).set(epoch.unwrap_or(header.leader_epoch()).0);
        header.magic = MAGIC;
        let batch = ByteChange::between(bytes, header.as_bytes())?.undo(bytes, position)?;
        (batch.next_offset() > offset).then_some(batch)
    }
}

/// A change of one byte in a message.
#[derive(Clone, Copy)]
pub(crate) struct ByteChange {
    pub index: usize,
    /// The bits that have flipped.
    pub bits: u8,
}

impl ByteChange {
    /// The change in a message of `length` bytes that changes its CRC-32C by `difference`.
    pub fn locate(mut difference: u32, length: usize) -> Option<ByteChange> {
        // This runs the CRC backwards over zeros, until only one byte's worth of it is left.
        (0..length).rev().find_map(|index| {
            for _ in 0..8 {
                let carry = difference >> 31;
                difference = ((difference ^ (carry * POLYNOMIAL)) << 1) | carry;
            }
            let bits = u8::try_from(difference).ok()?;
            Some(ByteChange { index, bits })
        })
    }

    /// The one byte in which two messages differ, as far as the shorter goes.
    pub fn between(one: &[u8], other: &[u8]) -> Option<ByteChange> {
        let differences = one.iter().zip(other).map(|(a, b)| a ^ b).enumerate();
        let mut differences = differences.filter(|(_, bits)| *bits != 0);
        let (index, bits) = differences.next()?;
        (differences.next().is_none()).then_some(ByteChange { index, bits })
    }

    /// The same change, in a message that has `bytes` more at its start.
    fn after(self, bytes: usize) -> ByteChange {
        let index = self.index + bytes;
        ByteChange { index, ..self }
    }

    /// The batch that `bytes` at `position` were before this change, unless they may be torn.
    fn undo(self, bytes: &[u8], position: u64) -> Option<Batch> {
        let in_first = SECTOR_BYTES - position as usize % SECTOR_BYTES;
        let (first, rest) = bytes.split_at(in_first.min(bytes.len()));
        let mut end = 0;
        for sector in [first].into_iter().chain(rest.chunks(SECTOR_BYTES)) {
            let has_change = (end..end + sector.len()).contains(&self.index);
            end += sector.len();
            // Bytes that were never written read as zeros. So do the first of a base offset, and
            // the last of most batches.
            let usual_zeros = if end == first.len() { WITNESSES } else { 1 };
            let written = sector.iter().filter(|byte| **byte != 0).count();
            let is_blank = written == 0 && sector.len() > usual_zeros;
            if is_blank || (has_change && (written <= WITNESSES || bytes[self.index] == 0)) {
                return None;
            }
        }
        let mut original = bytes.to_vec();
        original[self.index] ^= self.bits;
        Batch::split(&mut original.into()).ok()?
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{BatchBuilder, Compression};

    fn batch() -> Vec<u8> {
        let value = Vec::from_iter((0..1500).map(|n| (n % 251 + 1) as u8));
        let mut builder = BatchBuilder::new(Compression::None);
        builder.push(7, None, Some(&value)).finish().into()
    }

    #[test]
    fn any_changed_byte_that_the_checksum_covers_is_found() {
        let original = batch();
        for (index, flipped) in (CHECKED_FROM - 4..original.len()).zip((1..=255).cycle()) {
            let mut bytes = original.clone();
            bytes[index] ^= flipped;
            let expected = (bytes[index] != 0).then_some(&original);
            let found = Batch::before_one_changed_byte(&bytes.into(), 100);
            let found = found.map(|it| [it.parts().0, it.parts().1].concat());
            assert_eq!(found.as_ref(), expected, "byte {index}");
        }
    }

    #[test]
    fn a_sector_that_was_not_written_is_no_changed_byte_however_little_of_the_batch_it_has() {
        let original = batch();
        for position in 0..SECTOR_BYTES {
            let last_sector = ((position + original.len() - 1) / 512 * 512) - position;
            for stale in [0, 0x55] {
                let mut bytes = original.clone();
                bytes[last_sector..].fill(stale);
                assert!(Batch::before_one_changed_byte(&bytes.into(), position as u64).is_none());
            }
        }
    }

    #[test]
    fn a_few_zeros_in_a_sector_of_their_own_may_be_torn_whatever_the_checksum_suggests() {
        let mut builder = BatchBuilder::new(Compression::None);
        let value = [[1; 600].as_slice(), &[0; 3]].concat();
        let mut bytes = Vec::from(builder.push(7, None, Some(&value)).finish());
        bytes[100] ^= 2;
        for (in_last_sector, is_found) in [(1, true), (2, false), (4, false)] {
            let position = (2 * SECTOR_BYTES + in_last_sector - bytes.len()) as u64;
            let found = Batch::before_one_changed_byte(&bytes.clone().into(), position);
            assert_eq!(found.is_some(), is_found, "{in_last_sector}");
        }
    }
}
