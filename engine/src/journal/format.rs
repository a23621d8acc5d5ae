//! The bytes of a journal file, version 1.
//!
//! A file is a row of 4 KiB blocks. The first holds a [`Label`], padded with zeros. Frames follow,
//! each padded to whole blocks, so that writing one never touches another:
//!
//! | Bytes | Field |
//! |---|---|
//! | 16 | the label's nonce |
//! | 4 | the size of the entries, big-endian and never 0 |
//! | 4 | their CRC-32C, big-endian |
//! | … | entries, each an [`EntryHeader`] in postcard's encoding and then whole batches |
//!
//! A file is emptied by giving it a new nonce. Records can't pose as frames, since no client
//! knows the nonce.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use postcard::ser_flavors::Size;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Offset;
use crate::checksum::{crc32c, crc32c_append};
use crate::format::ByteChange;
use crate::side_file::SideFile;

pub(crate) const FOLDER: &str = "journal";
const EXTENSION: &str = "jnl";

/// The unit of direct I/O on every disk.
pub(super) const BLOCK_BYTES: usize = 4096;
/// The encoded size of a label. It is the same in every version, so that a later version can be
/// recognised.
pub(super) const LABEL_BYTES: usize = 28;
pub(super) const FRAME_HEADER_BYTES: usize = 24;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Label {
    nonce: [u8; 16],
}

impl SideFile for Label {
    const KIND: [u8; 4] = *b"PSJL";
    const VERSION: u32 = 1;
}

/// Where an entry's bytes belong.
#[derive(Serialize, Deserialize)]
pub(super) struct EntryHeader<'a> {
    pub folder: &'a str,
    pub incarnation: Uuid,
    pub segment: Offset,
    pub position: u32,
    pub length: u32,
}

impl EntryHeader<'_> {
    /// The size of the whole entry.
    pub fn entry_bytes(&self) -> usize {
        let entry_header = postcard::serialize_with_flavor(self, Size::default());
        entry_header.expect("plain data serializes") + self.length as usize
    }
}

impl Label {
    pub fn fresh() -> Label {
        let nonce = Uuid::new_v4().into_bytes();
        Label { nonce }
    }

    pub fn block(&self) -> Bytes {
        let (mut bytes, start) = aligned(BLOCK_BYTES);
        bytes.extend_from_slice(&self.encode());
        padded(bytes, start, BLOCK_BYTES)
    }

    /// A frame, padded with zeros to `size`, which must be whole blocks that it fits in.
    pub fn frame<'a>(
        &self,
        entries: impl Iterator<Item = (EntryHeader<'a>, &'a [Bytes])>,
        size: usize,
    ) -> Bytes {
        let (mut bytes, start) = aligned(size);
        bytes.resize(start + FRAME_HEADER_BYTES, 0);
        for (entry_header, chunks) in entries {
            bytes = postcard::to_extend(&entry_header, bytes).expect("plain data serializes");
            chunks.iter().for_each(|it| bytes.extend_from_slice(it));
        }
        let (header, entries) = bytes[start..].split_at_mut(FRAME_HEADER_BYTES);
        header[..16].copy_from_slice(&self.nonce);
        header[16..20].copy_from_slice(&(entries.len() as u32).to_be_bytes());
        header[20..].copy_from_slice(&crc32c(entries).to_be_bytes());
        padded(bytes, start, size)
    }

    /// The entries of the frame that `bytes` begin with, if it is whole and has this label.
    pub fn entries_at<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let (size, rest) = bytes.strip_prefix(&self.nonce)?.split_first_chunk()?;
        let (checksum, rest) = rest.split_first_chunk()?;
        let entries = rest.get(..u32::from_be_bytes(*size) as usize)?;
        // The checksum of no bytes is 0, so without the first test a zeroed header would pass.
        let is_whole = !entries.is_empty() && crc32c(entries) == u32::from_be_bytes(*checksum);
        is_whole.then_some(entries)
    }

    /// The label of the frame that `bytes` begin with, if that is whole.
    pub fn of_frame(bytes: &[u8]) -> Option<Label> {
        let nonce = *bytes.first_chunk()?;
        Some(Label { nonce }).filter(|label| label.entries_at(bytes).is_some())
    }

    /// The size that the frame which `bytes` begin with claims to have, if it has this label.
    pub fn frame_bytes_at(&self, bytes: &[u8]) -> Option<usize> {
        let (size, _) = bytes.strip_prefix(&self.nonce)?.split_first_chunk()?;
        Some(FRAME_HEADER_BYTES + u32::from_be_bytes(*size) as usize)
    }

    /// The entries of the frame that `bytes` begin with, if changing one byte makes it whole.
    pub fn mended_at(&self, bytes: &[u8]) -> Option<Bytes> {
        let (nonce, rest) = bytes.split_first_chunk::<16>()?;
        let (size, rest) = rest.split_first_chunk()?;
        let (checksum, rest) = rest.split_first_chunk()?;
        let size = u32::from_be_bytes(*size);
        let stored = u32::from_be_bytes(*checksum);
        let entries = rest.get(..size as usize).filter(|it| !it.is_empty());
        if *nonce != self.nonce {
            ByteChange::between(nonce, &self.nonce)?;
            let whole = entries.filter(|it| crc32c(it) == stored);
            return whole.map(Bytes::copy_from_slice);
        }
        if let Some(size) = size_before_change(size, stored, rest) {
            return Some(Bytes::copy_from_slice(&rest[..size]));
        }
        let mut entries = entries?.to_vec();
        let computed = crc32c(&entries);
        if ByteChange::between(checksum, &computed.to_be_bytes()).is_none() {
            let change = ByteChange::locate(stored ^ computed, entries.len())?;
            entries[change.index] ^= change.bits;
        }
        Some(entries.into())
    }
}

/// A size that differs from `size` in one byte, and at which the start of `bytes` has this
/// checksum.
fn size_before_change(size: u32, checksum: u32, bytes: &[u8]) -> Option<usize> {
    let changed = |shift| (1..=255).map(move |bits: u32| (size ^ (bits << shift)) as usize);
    let mut sizes = Vec::from_iter([0, 8, 16, 24].into_iter().flat_map(changed));
    sizes.retain(|size| (1..=bytes.len()).contains(size));
    sizes.sort_unstable();
    let mut computed = 0;
    let mut summed = 0;
    sizes.into_iter().find(|&size| {
        computed = crc32c_append(computed, &bytes[summed..size]);
        summed = size;
        computed == checksum
    })
}

/// Removes the first entry from a frame's entries, and returns its header and its batches.
pub(super) fn split_entry<'a>(entries: &mut &'a [u8]) -> Option<(EntryHeader<'a>, &'a [u8])> {
    let (entry_header, rest) = postcard::take_from_bytes::<EntryHeader<'_>>(entries).ok()?;
    entry_header.position.checked_add(entry_header.length)?;
    let batches;
    (batches, *entries) = rest.split_at_checked(entry_header.length as usize)?;
    Some((entry_header, batches))
}

pub(crate) fn path(root: &Path, number: u64) -> PathBuf {
    root.join(FOLDER).join(format!("{number:020}.{EXTENSION}"))
}

pub(crate) fn parse_name(name: &str) -> Option<u64> {
    crate::segment::parse_name(name)
        .filter(|(_, extension)| *extension == EXTENSION)
        .map(|(number, _)| number.0 as u64)
}

/// A buffer with room for `size` bytes from a block-aligned address, as direct I/O needs, and the
/// index of that address. The buffer is filled up to that index.
fn aligned(size: usize) -> (Vec<u8>, usize) {
    let mut bytes = Vec::<u8>::with_capacity(size + BLOCK_BYTES);
    let start = bytes.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
    bytes.resize(start, 0);
    (bytes, start)
}

fn padded(mut bytes: Vec<u8>, start: usize, size: usize) -> Bytes {
    assert!(bytes.len() <= start + size, "a frame outgrew its room");
    bytes.resize(start + size, 0);
    Bytes::from(bytes).slice(start..)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_one_changed_byte_of_a_frame_is_mended() {
        let label = Label::fresh();
        let entry_header = EntryHeader {
            folder: "events-0",
            incarnation: Uuid::max(),
            segment: Offset(7),
            position: 9,
            length: 5,
        };
        let chunks = [Bytes::from_static(b"batch")];
        let frame = label.frame([(entry_header, &chunks[..])].into_iter(), BLOCK_BYTES);
        let entries = label.entries_at(&frame).unwrap();
        for index in 0..FRAME_HEADER_BYTES + entries.len() {
            for bits in [1, 0x10, 0x80, 0x5a, 0xff] {
                let mut changed = frame.to_vec();
                changed[index] ^= bits;
                assert!(label.entries_at(&changed).is_none());
                assert_eq!(label.mended_at(&changed).unwrap(), entries, "byte {index}");
            }
        }
    }

    #[test]
    fn an_entry_that_ends_beyond_any_segment_is_malformed() {
        for (position, is_whole) in [(u32::MAX - 1, true), (u32::MAX, false)] {
            let entry_header = EntryHeader {
                folder: "events-0",
                incarnation: Uuid::nil(),
                segment: Offset(0),
                position,
                length: 1,
            };
            let entry = [
                postcard::to_extend(&entry_header, Vec::new()).unwrap(),
                vec![0],
            ]
            .concat();
            assert_eq!(split_entry(&mut &entry[..]).is_some(), is_whole);
        }
    }
}
