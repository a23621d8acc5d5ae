//! Finds the entries in a journal file's bytes, whatever has happened to them.
//!
//! Frames are written one after another, so only the last can be torn, and a bad frame before a
//! good one is damage. One flipped bit is put right from the frame's checksum. From a frame with
//! worse damage, the batches that pass their own checksums are salvaged.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use uuid::Uuid;

use super::format::{self, BLOCK_BYTES, FRAME_HEADER_BYTES, Head, LABEL_BYTES, Label};
use crate::error::Error;
use crate::format::{Batch, Header};
use crate::identity::Position;
use crate::side_file::{SideFile, Unreadable};

/// Whole batches, and where they belong.
pub(super) struct Piece {
    pub incarnation: Uuid,
    pub start: Position,
    pub batches: Bytes,
    /// Whether it is from a bad frame, so that no checksum vouches for its place.
    pub is_salvaged: bool,
}

impl Piece {
    pub fn end(&self) -> Position {
        Position {
            byte: self.start.byte + self.batches.len() as u32,
            ..self.start
        }
    }
}

#[derive(Default)]
pub(super) struct Reading {
    /// By folder, each in the order that they were written.
    pub pieces: BTreeMap<String, Vec<Piece>>,
    /// The first damage.
    pub fault: Option<Fault>,
    /// Whether damage may have taken entries.
    pub has_loss: bool,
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

impl Reading {
    pub fn of(path: &Path, bytes: &Bytes) -> Result<Reading, Error> {
        let mut reading = Reading::default();
        let label = match Label::decode(&bytes[..LABEL_BYTES.min(bytes.len())]) {
            Ok(label) => Some(label),
            Err(Unreadable::Damaged) => {
                reading.note_fault(0, "its label is unreadable");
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
            Some(label) => reading.read_frames(&label, bytes),
            None => reading.salvage(bytes, 0..bytes.len()),
        }
        Ok(reading)
    }

    fn read_frames(&mut self, label: &Label, bytes: &Bytes) {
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
                self.salvage(bytes, good_until..position);
            }
            if !is_sound {
                self.note_fault(position, "a frame has a flipped bit");
            }
            self.read_entries(&entries, position);
            position += (FRAME_HEADER_BYTES + entries.len()).next_multiple_of(BLOCK_BYTES);
            good_until = position;
        }
    }

    fn read_entries(&mut self, entries: &Bytes, frame_position: usize) {
        let mut rest = &entries[..];
        while !rest.is_empty() {
            let Some((head, batches)) = format::split_entry(&mut rest) else {
                self.has_loss = true;
                return self.note_fault(frame_position, "an entry is malformed");
            };
            self.add(&head, 0, entries.slice_ref(batches), false);
        }
    }

    /// Looks for an entry at every byte of a damaged stretch. A record's value can't pose as one to
    /// any effect, since no client knows a log's incarnation.
    fn salvage(&mut self, bytes: &Bytes, mut stretch: Range<usize>) {
        self.has_loss = true;
        while !stretch.is_empty() {
            let Some((head, batches)) = format::split_entry(&mut &bytes[stretch.clone()]) else {
                stretch.start += 1;
                continue;
            };
            let (mut at, mut sound_until) = (0, None);
            while let Ok(Some(header)) = Header::parse(&batches[at..])
                && let Some(batch) = batches.get(at..at + header.size())
            {
                let batch = bytes.slice_ref(batch);
                if matches!(Batch::split(&mut batch.clone()), Ok(Some(_))) {
                    self.add(&head, at as u32, batch, true);
                    sound_until = Some(at + header.size());
                }
                at += header.size();
            }
            stretch.start += sound_until.map_or(1, |end| head.entry_bytes() - batches.len() + end);
        }
    }

    fn add(&mut self, head: &Head<'_>, skipped: u32, batches: Bytes, is_salvaged: bool) {
        let piece = Piece {
            incarnation: head.incarnation,
            start: Position {
                segment: head.segment,
                byte: head.position + skipped,
            },
            batches,
            is_salvaged,
        };
        match self.pieces.get_mut(head.folder) {
            Some(pieces) => pieces.push(piece),
            None => drop(self.pieces.insert(head.folder.to_owned(), vec![piece])),
        }
    }

    fn note_fault(&mut self, position: usize, cause: &'static str) {
        self.fault.get_or_insert(Fault { position, cause });
    }
}

/// A torn frame's checksum can happen to be one bit off too. Its batches' checksums tell it apart.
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
