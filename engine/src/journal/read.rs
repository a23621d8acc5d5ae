//! Finds the entries in a journal file's bytes, whatever has happened to them.
//!
//! Frames are written one after another, so only the last can be torn, and a bad frame before a
//! good one is damage. One changed byte is put right from the frame's checksum. From any other bad
//! frame, the batches that pass their own checksums are salvaged.

mod image;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use uuid::Uuid;

pub(super) use self::image::Image;
use super::format::{self, BLOCK_BYTES, EntryHeader, FRAME_HEADER_BYTES, LABEL_BYTES, Label};
use crate::error::Error;
use crate::format::{Batch, HEADER_BYTES, Header, SECTOR_BYTES};
use crate::identity::Position;
use crate::side_file::{SideFile, Unreadable};

/// Whole batches, and where they belong.
pub(super) struct Extent {
    pub incarnation: Uuid,
    pub start: Position,
    pub batches: Bytes,
    pub origin: Origin,
}

/// The kind of frame that an extent was found in. Only in a good frame does a checksum cover the
/// extent's position.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    GoodFrame,
    /// A bad frame that was once durable.
    DamagedFrame,
    /// A bad last frame. It may be torn, so the extent doesn't show that anything before it was
    /// durable.
    LastFrame,
    /// A damaged frame, in which the extent is bad too. It shows only how far its log went.
    DamagedBatch,
}

impl Extent {
    pub fn end(&self) -> Position {
        Position {
            byte: self.start.byte + self.batches.len() as u32,
            ..self.start
        }
    }
}

/// What could be read from one journal file.
#[derive(Default)]
pub(super) struct JournalContents {
    /// Each folder's extents, in the order that they were written.
    pub extents: BTreeMap<String, Vec<Extent>>,
    /// The first damage.
    pub fault: Option<Fault>,
    /// Whether damage may have destroyed entries.
    pub has_loss: bool,
    /// Where the last frame is, if it is bad.
    pub torn_at: Option<usize>,
}

pub(super) struct Fault {
    pub position: usize,
    pub cause: &'static str,
}

impl Fault {
    pub fn in_file(&self, path: &Path) -> Error {
        Error::Damaged {
            path: path.to_owned(),
            position: self.position as u64,
            cause: self.cause.to_owned(),
        }
    }
}

impl JournalContents {
    pub fn of(path: &Path, image: &Image) -> Result<JournalContents, Error> {
        let mut contents = JournalContents::default();
        let bytes = &image.bytes;
        let label = match Label::decode(&bytes[..LABEL_BYTES.min(bytes.len())]) {
            Ok(label) => Some(label),
            Err(Unreadable::Damaged) => {
                contents.note_fault(0, "its label is unreadable");
                // The first frame repeats the nonce. If the file had been emptied since, that
                // frame's entries are still true, and replaying them changes nothing.
                Label::of_frame(bytes.get(BLOCK_BYTES..).unwrap_or_default())
            }
            Err(Unreadable::Version(version)) => {
                let path = path.to_owned();
                return Err(Error::NewerFormat { path, version });
            }
        };
        match label {
            Some(label) => contents.read_frames(&label, image),
            None => contents.salvage(bytes, 0..bytes.len(), Origin::DamagedFrame),
        }
        Ok(contents)
    }

    fn read_frames(&mut self, label: &Label, image: &Image) {
        let bytes = &image.bytes;
        let mut position = BLOCK_BYTES;
        let mut good_until = position;
        while position < bytes.len() {
            let rest = &bytes[position..];
            let sound = label.entries_at(rest).map(|it| bytes.slice_ref(it));
            let is_sound = sound.is_some();
            let Some(entries) = sound.or_else(|| label.mended_at(rest).filter(has_sound_batches))
            else {
                position += BLOCK_BYTES;
                continue;
            };
            if good_until < position {
                self.note_fault(good_until, "a frame is bad, and later ones are good");
                self.salvage(bytes, good_until..position, Origin::DamagedFrame);
            }
            if !is_sound {
                self.note_fault(position, "a frame has a changed byte");
            }
            self.read_entries(&entries, position);
            position += (FRAME_HEADER_BYTES + entries.len()).next_multiple_of(BLOCK_BYTES);
            good_until = position;
        }

        let rest = bytes.get(good_until..).unwrap_or_default();
        let last = good_until..bad_frame_end(label, rest) + good_until;
        if let Some(&block) = image.unreadable.iter().find(|block| last.contains(block)) {
            self.note_fault(block, "a block can't be read");
            self.has_loss = true;
        }
        self.torn_at = label.frame_bytes_at(rest).map(|_| good_until);
        self.salvage(bytes, last, Origin::LastFrame);
    }

    fn read_entries(&mut self, entries: &Bytes, frame_position: usize) {
        let mut rest = &entries[..];
        while !rest.is_empty() {
            let Some((entry_header, batches)) = format::split_entry(&mut rest) else {
                self.has_loss = true;
                return self.note_fault(frame_position, "an entry is malformed");
            };
            self.add(
                &entry_header,
                0,
                entries.slice_ref(batches),
                Origin::GoodFrame,
            );
        }
    }

    /// Looks for an entry at every byte of a damaged stretch. A record's value can't pose as one to
    /// any effect, since no client knows a log's incarnation.
    fn salvage(&mut self, bytes: &Bytes, mut stretch: Range<usize>, origin: Origin) {
        self.has_loss |= origin == Origin::DamagedFrame;
        // Bytes before an entry header can pass for the start of its folder's name, so headers may
        // overlap. Only the bytes of salvaged batches are skipped.
        let mut salvaged = 0..0;
        while !stretch.is_empty() {
            if salvaged.contains(&stretch.start) {
                stretch.start = salvaged.end;
                continue;
            }
            let Some((entry_header, batches)) = format::split_entry(&mut &bytes[stretch.clone()])
            else {
                stretch.start += 1;
                continue;
            };
            let entry_header_bytes = entry_header.entry_bytes() - batches.len();
            let batches = bytes.slice_ref(batches);
            let until = match origin {
                Origin::LastFrame => self.salvage_first(&entry_header, &batches, stretch.start),
                _ => self.salvage_all(&entry_header, &batches),
            };
            if until > 0 {
                salvaged =
                    stretch.start + entry_header_bytes..stretch.start + entry_header_bytes + until;
            }
            stretch.start += 1;
        }
    }

    /// Takes the sound batches of a damaged frame's entry, and returns where the last of them ends.
    fn salvage_all(&mut self, entry_header: &EntryHeader<'_>, batches: &Bytes) -> usize {
        let mut at = 0;
        let mut until = 0;
        while at < batches.len() {
            if let Some(batch) = sound_at(batches, at) {
                until = at + batch.len();
                self.add(entry_header, at as u32, batch, Origin::DamagedFrame);
                at = until;
                continue;
            }
            let header = Header::parse(&batches[at..]).ok().flatten();
            // The entry's length confirms this batch's size, and the record count confirms its
            // offsets.
            let is_last = |it: &Header| {
                at + it.size() == batches.len()
                    && it.next_offset() - it.base_offset() == i64::from(it.record_count.get())
            };
            if header.as_ref().is_some_and(is_last) {
                self.add(
                    entry_header,
                    at as u32,
                    batches.slice(at..),
                    Origin::DamagedBatch,
                );
                break;
            }
            let claimed = header.map(|it| at + it.size());
            at = (claimed.filter(|next| sound_at(batches, *next).is_some()))
                .or_else(|| (at + 1..batches.len()).find(|next| is_batches(&batches[*next..])))
                .unwrap_or(batches.len());
        }
        until
    }

    /// Like `salvage_all`, for the entry at `position` of a frame that may be torn. Its sectors may
    /// then be of two generations of the file, and join the position of one batch to the records of
    /// another. So this takes only the batches whose headers share a sector with the entry header.
    fn salvage_first(
        &mut self,
        entry_header: &EntryHeader<'_>,
        batches: &Bytes,
        position: usize,
    ) -> usize {
        let in_sector = SECTOR_BYTES - position % SECTOR_BYTES;
        let entry_header_bytes = entry_header.entry_bytes() - batches.len();
        let mut at = 0;
        while entry_header_bytes + at + HEADER_BYTES <= in_sector
            && let Some(batch) = sound_at(batches, at)
        {
            let size = batch.len();
            self.add(entry_header, at as u32, batch, Origin::LastFrame);
            at += size;
        }
        at
    }

    fn add(
        &mut self,
        entry_header: &EntryHeader<'_>,
        skipped: u32,
        batches: Bytes,
        origin: Origin,
    ) {
        let extent = Extent {
            incarnation: entry_header.incarnation,
            start: Position {
                segment: entry_header.segment,
                byte: entry_header.position + skipped,
            },
            batches,
            origin,
        };
        match self.extents.get_mut(entry_header.folder) {
            Some(extents) => extents.push(extent),
            None => drop(
                self.extents
                    .insert(entry_header.folder.to_owned(), vec![extent]),
            ),
        }
    }

    fn note_fault(&mut self, position: usize, cause: &'static str) {
        self.fault.get_or_insert(Fault { position, cause });
    }
}

/// The bytes of the batch that starts `at`, if it is sound.
fn sound_at(batches: &Bytes, at: usize) -> Option<Bytes> {
    let batch = Batch::split(&mut batches.slice(at.min(batches.len())..)).ok()??;
    Some(batches.slice(at..at + batch.size()))
}

/// Whether headers lead from the start of `bytes` exactly to their end.
fn is_batches(mut bytes: &[u8]) -> bool {
    while let Ok(Some(header)) = Header::parse(bytes)
        && let Some(rest) = bytes.get(header.size()..)
    {
        bytes = rest;
    }
    bytes.is_empty()
}

/// The furthest that a bad frame at the start of `bytes` may reach. `bytes` follow the last good
/// frame.
fn bad_frame_end(label: &Label, bytes: &[u8]) -> usize {
    let claimed = label.frame_bytes_at(bytes).unwrap_or(0);
    // Whatever its header says, the frame ends before an unused block or an earlier generation's
    // frame.
    let is_beyond = |at: &usize| {
        let block = &bytes[*at..bytes.len().min(at + BLOCK_BYTES)];
        let is_unused = *at >= claimed.max(1) && block.iter().all(|byte| *byte == 0);
        is_unused || Label::of_frame(&bytes[*at..]).is_some()
    };
    let mut blocks = (0..bytes.len()).step_by(BLOCK_BYTES);
    blocks.find(is_beyond).unwrap_or(bytes.len())
}

/// Whether every batch in a frame's entries passes its own checksum. That tells a mended frame from
/// a torn one whose checksum one changed byte explains by chance.
fn has_sound_batches(entries: &Bytes) -> bool {
    let mut rest = &entries[..];
    while let Some((_, batches)) = format::split_entry(&mut rest) {
        let mut batches = entries.slice_ref(batches);
        while let Ok(Some(_)) = Batch::split(&mut batches) {}
        if !batches.is_empty() {
            return false;
        }
    }
    rest.is_empty()
}
