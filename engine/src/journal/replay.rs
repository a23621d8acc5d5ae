//! Puts what the journals of an earlier process hold back into the segments, and removes them.
//!
//! Frames are written one after another, so only the last can be torn. A bad frame before a good
//! one is damage. The good frames are replayed all the same, but since nothing tells whose records
//! the bad one had, every log stays closed until the file has been taken away.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use futures_util::{StreamExt, stream};

use super::format::{self, BLOCK_BYTES, FOLDER, FRAME_HEADER_BYTES, Head, LABEL_BYTES, Label};
use crate::disk::{Disk, files};
use crate::error::{At, Error};
use crate::side_file::{SideFile, Unreadable};
use crate::{checkpoint, segment};

const LOGS_AT_ONCE: usize = 8;

/// Entries by folder, each in the order that they were written.
type Entries<'a> = BTreeMap<&'a str, Vec<(Head<'a>, Bytes)>>;

/// What is left of a data folder's journals after their replay. All its stores share this.
#[derive(Debug, Default)]
pub(crate) struct Leftovers {
    /// The files that couldn't be replayed in full, and the folders that still need each.
    files: Vec<(PathBuf, BTreeSet<String>)>,
    /// A file that couldn't be read, and why.
    unreadable: Option<(PathBuf, String)>,
    damage: Option<String>,
    next_number: AtomicU64,
}

impl Leftovers {
    /// Replays every journal in the data folder, where no log may be open.
    pub async fn replay<D: Disk>(disk: &D, root: &Path) -> Leftovers {
        let (mut leftovers, folder) = (Leftovers::default(), root.join(FOLDER));
        let mut names = match disk.list(&folder).await {
            Ok(names) => names,
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            Err(error) => {
                leftovers.unreadable = Some((folder, error.to_string()));
                return leftovers;
            }
        };
        names.sort();
        for (name, _) in names {
            let path = folder.join(&name);
            if let Some(number) = format::parse_name(&name) {
                *leftovers.next_number.get_mut() = number + 1;
                if !leftovers.replay_or_keep(disk, root, &path).await {
                    continue;
                }
            } else if path.extension().is_none_or(|it| it != files::UNFINISHED) {
                continue;
            }
            // Should a crash bring the file back, replaying it again does no harm.
            if let Err(error) = files::remove(disk, &path).await {
                tracing::warn!("{error}");
            }
        }
        leftovers
    }

    /// Gives true if the file is no longer needed.
    async fn replay_or_keep<D: Disk>(&mut self, disk: &D, root: &Path, path: &Path) -> bool {
        match replay_file(disk, root, path, None).await {
            Ok(failed) if failed.is_empty() => return true,
            Ok(failed) => {
                let folders = failed.into_iter().map(|(folder, _)| folder);
                self.files.push((path.to_owned(), folders.collect()));
            }
            Err(damage @ Error::Damaged { .. }) => self.damage = Some(damage.to_string()),
            Err(error) => self.unreadable = Some((path.to_owned(), error.to_string())),
        }
        false
    }

    /// Fails if the journals aren't known in full. No log may open then, and no new file be made,
    /// which could take the name of one that wasn't seen.
    pub fn check(&self) -> Result<(), Error> {
        match (self.damage.clone(), self.unreadable.clone()) {
            (Some(cause), _) => Err(Error::JournalDamaged { cause }),
            (None, Some((path, cause))) => Err(Error::Journal { path, cause }),
            (None, None) => Ok(()),
        }
    }

    /// Replays what the start couldn't for the log in `folder`, which must not be open.
    pub async fn finish<D: Disk>(&self, disk: &D, folder: &Path) -> Result<(), Error> {
        self.check()?;
        let root = folder.parent().unwrap_or(folder);
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        for (path, _) in self.files.iter().filter(|(_, it)| it.contains(&*name)) {
            let failed = replay_file(disk, root, path, Some(&name)).await?;
            if let Some((_, error)) = failed.into_iter().next() {
                return Err(error);
            }
        }
        Ok(())
    }

    /// A number that no journal file has, and that was never given before.
    pub(super) fn next_number(&self) -> u64 {
        self.next_number.fetch_add(1, Relaxed)
    }
}

/// Whether a journal file has anything to replay. Damage is an error.
pub(crate) fn has_entries(path: &Path, bytes: &Bytes) -> Result<bool, Error> {
    let (entries, damage) = parse(path, bytes)?;
    damage.map_or(Ok(!entries.is_empty()), Err)
}

/// Replays a file for one folder or for all, and gives those that it failed for.
async fn replay_file<D: Disk>(
    disk: &D,
    root: &Path,
    path: &Path,
    only: Option<&str>,
) -> Result<Vec<(String, Error)>, Error> {
    let bytes = Bytes::from(files::load(disk, path).await?.unwrap_or_default());
    let (mut entries, damage) = parse(path, &bytes)?;
    entries.retain(|folder, _| only.is_none_or(|only| only == *folder));
    let restore = async |(folder, entries): (&str, Vec<_>)| {
        let restored = restore(disk, &root.join(folder), entries).await;
        Some((folder.to_owned(), restored.err()?))
    };
    let outcomes = stream::iter(entries).map(restore).buffered(LOGS_AT_ONCE);
    let failed = outcomes.filter_map(async |failed| failed).collect().await;
    damage.map_or(Ok(failed), Err)
}

/// The entries of the good frames, and the first damage between them.
fn parse<'a>(path: &Path, bytes: &'a Bytes) -> Result<(Entries<'a>, Option<Error>), Error> {
    let damaged = |position: usize, cause: &str| Error::Damaged {
        path: path.to_owned(),
        position: position as u64,
        cause: cause.to_owned(),
    };
    let label = match Label::decode(&bytes[..LABEL_BYTES.min(bytes.len())]) {
        Ok(label) => label,
        Err(Unreadable::Damaged) => return Err(damaged(0, "its label is unreadable")),
        Err(Unreadable::Version(version)) => {
            let path = path.to_owned();
            return Err(Error::NewerFormat { path, version });
        }
    };
    let (mut entries, mut position) = (Entries::new(), BLOCK_BYTES);
    let (mut first_bad, mut damage) = (None, None);
    while position < bytes.len() {
        let Some(mut frame) = label.entries_at(&bytes[position..]) else {
            first_bad.get_or_insert(position);
            position += BLOCK_BYTES;
            continue;
        };
        damage = first_bad;
        let size = (FRAME_HEADER_BYTES + frame.len()).next_multiple_of(BLOCK_BYTES);
        while !frame.is_empty() {
            let (head, batches) = format::split_entry(&mut frame)
                .ok_or_else(|| damaged(position, "an entry is malformed"))?;
            let list = entries.entry(head.folder).or_default();
            list.push((head, bytes.slice_ref(batches)));
        }
        position += size;
    }
    let cause = "a frame is bad, and later ones are good";
    Ok((entries, damage.map(|position| damaged(position, cause))))
}

/// Writes the entries that are of this incarnation of the log and beyond its mark, and syncs them.
async fn restore<D: Disk>(
    disk: &D,
    folder: &Path,
    mut entries: Vec<(Head<'_>, Bytes)>,
) -> Result<(), Error> {
    let Some(summary) = checkpoint::load(disk, folder).await? else {
        return check_present(disk, folder, &entries).await;
    };
    let mark = summary.end();
    entries.retain(|(head, _)| {
        head.incarnation == summary.incarnation
            && (head.segment, head.position + head.length) > (mark.segment, mark.position)
    });
    for entries in entries.chunk_by(|(a, _), (b, _)| a.segment == b.segment) {
        let path = segment::log_path(folder, entries[0].0.segment);
        let file = match disk.open(&path).await {
            // Recovery says what that means.
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            opened => opened.at("open", &path)?,
        };
        // Pages that once failed to sync pass for clean, and writing to them may not reach the disk.
        disk.sync(&file).await.synced(&path)?;
        let dropped = disk.drop_cache(&file, entries[0].0.position.into()).await;
        dropped.at("drop the cache of", &path)?;
        for run in entries.chunk_by(|(a, _), (b, _)| a.position + a.length == b.position) {
            let bytes: Vec<&[u8]> = run.iter().map(|(_, batches)| &batches[..]).collect();
            let (position, bytes) = (run[0].0.position.into(), bytes.concat().into());
            let written = files::write_all(disk, &file, position, vec![bytes]).await;
            written.at("write", &path)?;
        }
        disk.sync(&file).await.synced(&path)?;
    }
    Ok(())
}

/// Without a checkpoint, nothing tells which entries are void, so none may be written. That loses
/// nothing if the folder is gone or new, or if the segments have them all anyway.
async fn check_present<D: Disk>(
    disk: &D,
    folder: &Path,
    entries: &[(Head<'_>, Bytes)],
) -> Result<(), Error> {
    match disk.list(folder).await {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        listed => {
            let is_new = |(name, size): &(String, u64)| {
                *size == 0 || Path::new(name).extension() == Some(files::UNFINISHED.as_ref())
            };
            if listed.at("list", folder)?.iter().all(is_new) {
                return Ok(());
            }
        }
    }
    for (head, batches) in entries {
        let (path, position) = (
            segment::log_path(folder, head.segment),
            head.position.into(),
        );
        let file = match disk.open(&path).await {
            // Retention has deleted it.
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            opened => opened.at("open", &path)?,
        };
        disk.sync(&file).await.synced(&path)?;
        let found = files::read_all(disk, &file, position, batches.len()).await;
        if found.at("read", &path)? != batches {
            let cause = "the journal has other bytes here, and there is no checkpoint to go by";
            return Err(Error::Damaged {
                path,
                position,
                cause: cause.to_owned(),
            });
        }
    }
    Ok(())
}
