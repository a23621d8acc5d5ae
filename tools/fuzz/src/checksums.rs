//! Finds the units of each stored format and mends their checksums, so that a mutation gets past
//! them. The layouts are written out here, apart from the engine's own account of them.

use std::ops::Range;

pub const BATCH_HEADER_BYTES: usize = 61;
pub const BLOCK_BYTES: usize = 4096;
pub const LABEL_BYTES: usize = 28;
const FRAME_HEADER_BYTES: usize = 24;

fn number_at(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

/// The whole batches that `bytes` begin with, going by their lengths.
pub fn batches(bytes: &[u8]) -> Vec<Range<usize>> {
    let (mut found, mut start) = (Vec::new(), 0);
    while let Some(size) = number_at(bytes, start + 8).map(|length| length + 12)
        && (BATCH_HEADER_BYTES..=bytes.len() - start).contains(&size)
    {
        found.push(start..start + size);
        start += size;
    }
    found
}

pub fn mend_batches(bytes: &mut [u8]) {
    for range in batches(bytes) {
        let batch = &mut bytes[range];
        let checksum = crc32c::crc32c(&batch[21..]);
        batch[17..21].copy_from_slice(&checksum.to_be_bytes());
    }
}

/// Makes one batch of all the bytes, if they are enough.
pub fn mend_as_one_batch(bytes: &mut [u8]) {
    if bytes.len() >= BATCH_HEADER_BYTES {
        let length = bytes.len() as u32 - 12;
        bytes[8..12].copy_from_slice(&length.to_be_bytes());
        mend_batches(bytes);
    }
}

pub fn mend_side_file(bytes: &mut [u8]) {
    if let Some((checked, checksum)) = bytes.split_last_chunk_mut() {
        *checksum = crc32c::crc32c(checked).to_be_bytes();
    }
}

/// The frames of a journal that have its label's nonce, less their padding.
pub fn frames(bytes: &[u8]) -> Vec<Range<usize>> {
    let frame = |start: usize| {
        let end = start + FRAME_HEADER_BYTES + number_at(bytes, start + 16)?;
        (bytes.get(start..end)?.starts_with(&bytes[8..24])).then_some(start..end)
    };
    let starts = (BLOCK_BYTES..bytes.len()).step_by(BLOCK_BYTES);
    starts.filter_map(frame).collect()
}

pub fn mend_journal(bytes: &mut [u8]) {
    if let Some(label) = bytes.get_mut(..LABEL_BYTES) {
        mend_side_file(label);
    }
    for range in frames(bytes) {
        let (header, entries) = bytes[range].split_at_mut(FRAME_HEADER_BYTES);
        header[20..].copy_from_slice(&crc32c::crc32c(entries).to_be_bytes());
    }
}
