//! Tells a batch in which one byte has changed from one that a power cut left partly unwritten.
//!
//! After a crash both have a wrong checksum. A torn batch was never acknowledged, and is cut with
//! all that follows. Doing that to a damaged one would discard acknowledged records. A CRC is
//! linear, so the difference between the stored and the computed one shows whether a single byte
//! explains it, and which.

use bytes::Bytes;

use super::header::CHECKED_FROM;
use super::{Batch, BatchError};

/// CRC-32C's, with its bits reversed.
const POLYNOMIAL: u32 = 0x82f6_3b78;
/// A disk writes this much wholly or not at all.
const SECTOR_BYTES: u64 = 512;
/// More than this many bytes other than zero show that their sector was written.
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
        let (index, flipped) = locate(stored ^ computed, bytes.len())?;
        let in_first = (SECTOR_BYTES - position % SECTOR_BYTES) as usize;
        let (first, rest) = bytes.split_at(in_first.min(bytes.len()));
        let mut end = 0;
        for sector in [first]
            .into_iter()
            .chain(rest.chunks(SECTOR_BYTES as usize))
        {
            let has_change = (end..end + sector.len()).contains(&index);
            end += sector.len();
            // Bytes that were never written read as zeros.
            let written = sector.iter().filter(|byte| **byte != 0).count();
            let is_blank = written == 0 && sector.len() > WITNESSES;
            if is_blank || (has_change && (written <= WITNESSES || bytes[index] == 0)) {
                return None;
            }
        }
        let mut original = bytes.to_vec();
        original[index] ^= flipped;
        Batch::split(&mut original.into()).ok()?
    }
}

/// The byte of a batch, and its bits, whose change gives this difference of checksums.
fn locate(mut difference: u32, batch_bytes: usize) -> Option<(usize, u8)> {
    let in_checksum = difference.to_be_bytes();
    if in_checksum.iter().filter(|byte| **byte != 0).count() == 1 {
        let index = in_checksum.iter().position(|byte| *byte != 0)?;
        return Some((CHECKED_FROM - in_checksum.len() + index, in_checksum[index]));
    }
    // This runs the CRC backwards over zeros, until only one byte's worth of it is left.
    (CHECKED_FROM..batch_bytes).rev().find_map(|index| {
        for _ in 0..8 {
            let carry = difference >> 31;
            difference = ((difference ^ (carry * POLYNOMIAL)) << 1) | carry;
        }
        Some((index, u8::try_from(difference).ok()?))
    })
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
        for position in 0..SECTOR_BYTES as usize {
            let last_sector = ((position + original.len() - 1) / 512 * 512) - position;
            for stale in [0, 0x55] {
                let mut bytes = original.clone();
                bytes[last_sector..].fill(stale);
                assert!(Batch::before_one_changed_byte(&bytes.into(), position as u64).is_none());
            }
        }
    }
}
