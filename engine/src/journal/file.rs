//! One journal file: creating it, appending frames to it, and emptying it for reuse.
//!
//! The file grows ahead of its frames, and is overwritten from the start after each emptying. So
//! most writes change no metadata, and are durable without a commit of the file system's own
//! journal.

use std::io::ErrorKind;
use std::path::PathBuf;

use super::cursor::{Listing, PendingFlush};
use super::format::{self, BLOCK_BYTES, FOLDER, Label};
use super::{Submission, WriteGroup};
use crate::disk::{Disk, files};
use crate::error::{At, Error};
use crate::volume::Volume;

const GROWTH_BYTES: u64 = 256 << 10;

pub(super) struct JournalFile<D: Disk> {
    pub path: PathBuf,
    file: D::File,
    label: Label,
    /// Identifies the file's contents since it was last emptied. No two files share a generation.
    generation: u64,
    position: u64,
    size: u64,
    /// One for each log that has entries here.
    pub pending_flushes: Vec<PendingFlush>,
    /// Set after a failed write. No frame may follow that one, or replay would take it for damage.
    pub has_failed: bool,
}

impl<D: Disk> JournalFile<D> {
    pub async fn create(volume: &Volume<D>) -> Result<JournalFile<D>, Error> {
        volume.replay_outcome.check()?;
        let disk = &volume.disk;
        let folder = volume.root.join(FOLDER);
        match disk.create_folder(&folder).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => created.at("create", &folder)?,
        }
        disk.sync_folder(&volume.root).await.synced(&volume.root)?;
        let number = volume.replay_outcome.next_number();
        let label = Label::fresh();
        let path = format::path(&volume.root, number);
        let made = async {
            files::replace(disk, &path, label.block()).await?;
            disk.sync_folder(&folder).await.synced(&folder)?;
            disk.open_synced(&path).await.at("open", &path)
        };
        let made = made.await;
        if made.is_err() {
            let _ = files::remove(disk, &path.with_added_extension(files::UNFINISHED)).await;
            let _ = files::remove(disk, &path).await;
        }
        Ok(JournalFile {
            file: made?,
            path,
            label,
            generation: number,
            position: BLOCK_BYTES as u64,
            size: BLOCK_BYTES as u64,
            pending_flushes: Vec::new(),
            has_failed: false,
        })
    }

    /// The share of its greatest size that the file has filled.
    pub fn fullness(&self, volume: &Volume<D>) -> f64 {
        self.position as f64 / volume.journal.file_bytes as f64
    }

    /// Reserves disk space for a group's frame, and returns how many bytes the file must grow by.
    /// Returns `None` if the file or the disk is too full.
    pub fn make_room(&self, volume: &Volume<D>, group: &WriteGroup) -> Option<u64> {
        let end = self.position + group.frame_bytes() as u64;
        if end <= self.size {
            return Some(0);
        }
        let limit = volume.journal.file_bytes / BLOCK_BYTES as u64 * BLOCK_BYTES as u64;
        let growth =
            (end <= limit).then(|| end.next_multiple_of(GROWTH_BYTES).min(limit) - self.size);
        growth.filter(|growth| volume.space.take(*growth as usize, false))
    }

    /// Writes a group durably. `growth` is what [`JournalFile::make_room`] has just returned for
    /// it.
    pub async fn append(
        &mut self,
        volume: &Volume<D>,
        group: &WriteGroup,
        growth: u64,
    ) -> Result<(), Error> {
        let size = match growth {
            0 => group.frame_bytes(),
            _ => (self.size + growth - self.position) as usize,
        };
        let frame = self.label.frame(group.contents(), size);
        let written = volume.disk.write_synced(&self.file, self.position, frame);
        let written = written.await;
        volume.space.clear_unwritten(growth as usize);
        self.has_failed = written.is_err();
        written.at("write", &self.path)?;

        self.size += growth;
        self.position += group.frame_bytes() as u64;
        for Submission { cursor, entry } in &group.entries {
            match cursor.listing.get() {
                Some(listing) if listing.generation == self.generation => {
                    self.pending_flushes[listing.index].end = entry.to
                }
                _ => {
                    cursor.listing.set(Some(Listing {
                        generation: self.generation,
                        index: self.pending_flushes.len(),
                    }));
                    self.pending_flushes.push(PendingFlush {
                        cursor: cursor.clone(),
                        end: entry.to,
                    });
                }
            }
        }
        Ok(())
    }

    /// Invalidates every frame by writing a new label. Every pending flush must have succeeded.
    pub async fn empty(&mut self, volume: &Volume<D>) -> Result<(), Error> {
        self.label = Label::fresh();
        self.generation = volume.replay_outcome.next_number();
        self.position = BLOCK_BYTES as u64;
        self.pending_flushes.clear();
        let written = volume.disk.write_synced(&self.file, 0, self.label.block());
        written.await.at("write", &self.path)
    }
}
