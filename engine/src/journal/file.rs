//! One of a journal's files, from its making to its emptying.
//!
//! The file grows ahead of its frames and is then written over, lap after lap. So most writes
//! change no metadata, and are durable without a commit of the file system's own journal.

use std::io::ErrorKind;
use std::path::PathBuf;

use super::format::{self, BLOCK_BYTES, FOLDER, Label};
use super::{Debt, Round};
use crate::disk::{Disk, files};
use crate::error::{At, Error};
use crate::volume::Volume;

const GROWTH_BYTES: u64 = 256 << 10;

pub(super) struct JournalFile<D: Disk> {
    pub path: PathBuf,
    file: D::File,
    label: Label,
    /// Tells this filling of the file from every other of any file.
    filling: u64,
    position: u64,
    size: u64,
    /// One for each log that has entries here.
    pub debts: Vec<Debt>,
    /// After a failed write nothing may follow it, or it would look like damage.
    pub has_failed: bool,
}

impl<D: Disk> JournalFile<D> {
    pub async fn create(volume: &Volume<D>) -> Result<JournalFile<D>, Error> {
        volume.leftovers.check()?;
        let (disk, folder) = (&volume.disk, volume.root.join(FOLDER));
        match disk.create_folder(&folder).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => created.at("create", &folder)?,
        }
        disk.sync_folder(&volume.root).await.synced(&volume.root)?;
        let (number, label) = (volume.leftovers.next_number(), Label::fresh());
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
            filling: number,
            position: BLOCK_BYTES as u64,
            size: BLOCK_BYTES as u64,
            debts: Vec::new(),
            has_failed: false,
        })
    }

    /// The share of its greatest size that the file has filled.
    pub fn fullness(&self, volume: &Volume<D>) -> f64 {
        self.position as f64 / volume.journal.file_bytes as f64
    }

    /// Takes room for a round, and gives how much the file must grow for it, unless it can't.
    pub fn make_room(&self, volume: &Volume<D>, round: &Round) -> Option<u64> {
        let end = self.position + round.frame_bytes() as u64;
        if end <= self.size {
            return Some(0);
        }
        let limit = volume.journal.file_bytes / BLOCK_BYTES as u64 * BLOCK_BYTES as u64;
        let growth =
            (end <= limit).then(|| end.next_multiple_of(GROWTH_BYTES).min(limit) - self.size);
        growth.filter(|growth| volume.space.take(*growth as usize, false))
    }

    /// Makes a round durable, in the room that was just made for it.
    pub async fn append(
        &mut self,
        volume: &Volume<D>,
        round: &Round,
        growth: u64,
    ) -> Result<(), Error> {
        let size = match growth {
            0 => round.frame_bytes(),
            _ => (self.size + growth - self.position) as usize,
        };
        let frame = self.label.frame(round.contents(), size);
        let written = volume.disk.write_synced(&self.file, self.position, frame);
        let written = written.await;
        volume.space.settle(growth as usize);
        self.has_failed = written.is_err();
        written.at("write", &self.path)?;

        self.size += growth;
        self.position += round.frame_bytes() as u64;
        for (account, entry) in &round.entries {
            match account.listed.get() {
                Some((filling, at)) if filling == self.filling => self.debts[at].end = entry.to,
                _ => {
                    account.listed.set(Some((self.filling, self.debts.len())));
                    self.debts.push(Debt {
                        account: account.clone(),
                        end: entry.to,
                    });
                }
            }
        }
        Ok(())
    }

    /// Voids every frame. All debts must be paid.
    pub async fn empty(&mut self, volume: &Volume<D>) -> Result<(), Error> {
        (self.label, self.filling) = (Label::fresh(), volume.leftovers.next_number());
        self.position = BLOCK_BYTES as u64;
        self.debts.clear();
        let written = volume.disk.write_synced(&self.file, 0, self.label.block());
        written.await.at("write", &self.path)
    }
}
