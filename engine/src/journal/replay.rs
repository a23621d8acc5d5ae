//! Puts what the journals of an earlier process hold back into the segments, and removes them.
//!
//! Frames are written one after another, so only the last can be torn. A bad frame before a good
//! one is damage, and since nothing tells whose records it had, it keeps every log closed.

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
                match replay_file(disk, root, &path, None).await {
                    Ok(failed) if failed.is_empty() => {}
                    Ok(failed) => {
                        let folders = failed.into_iter().map(|(folder, _)| folder);
                        leftovers.files.push((path, folders.collect()));
                        continue;
                    }
                    Err(error) => {
                        leftovers.unreadable = Some((path, error.to_string()));
                        continue;
                    }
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

    /// Replays what the start couldn't for the log in `folder`, which must not be open.
    pub async fn finish<D: Disk>(&self, disk: &D, folder: &Path) -> Result<(), Error> {
        if let Some((path, cause)) = self.unreadable.clone() {
            return Err(Error::Journal { path, cause });
        }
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

/// Replays a file for one folder or for all, and gives those that it failed for.
async fn replay_file<D: Disk>(
    disk: &D,
    root: &Path,
    path: &Path,
    only: Option<&str>,
) -> Result<Vec<(String, Error)>, Error> {
    let bytes = Bytes::from(files::load(disk, path).await?.unwrap_or_default());
    let mut entries = parse(path, &bytes)?;
    entries.retain(|folder, _| only.is_none_or(|only| only == *folder));
    let restore = async |(folder, entries): (&str, Vec<_>)| {
        let restored = restore(disk, &root.join(folder), entries).await;
        Some((folder.to_owned(), restored.err()?))
    };
    let outcomes = stream::iter(entries).map(restore).buffered(LOGS_AT_ONCE);
    Ok(outcomes.filter_map(async |failed| failed).collect().await)
}

fn parse<'a>(path: &Path, bytes: &'a Bytes) -> Result<Entries<'a>, Error> {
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
    let frame_at = |position| label.entries_at(bytes.get(position..)?);
    let (mut entries, mut position) = (Entries::new(), BLOCK_BYTES);
    while let Some(mut frame) = frame_at(position) {
        let size = (FRAME_HEADER_BYTES + frame.len()).next_multiple_of(BLOCK_BYTES);
        while !frame.is_empty() {
            let (head, batches) = format::split_entry(&mut frame)
                .ok_or_else(|| damaged(position, "an entry is malformed"))?;
            let list = entries.entry(head.folder).or_default();
            list.push((head, bytes.slice_ref(batches)));
        }
        position += size;
    }
    let mut later = (position..bytes.len()).step_by(BLOCK_BYTES);
    if later.any(|position| frame_at(position).is_some()) {
        return Err(damaged(position, "a frame is bad, and later ones are good"));
    }
    Ok(entries)
}

/// Writes the entries that are of this incarnation of the log and beyond its mark, and syncs them.
async fn restore<D: Disk>(
    disk: &D,
    folder: &Path,
    mut entries: Vec<(Head<'_>, Bytes)>,
) -> Result<(), Error> {
    let Some(summary) = checkpoint::load(disk, folder).await? else {
        if disk.list(folder).await.is_ok() {
            let folder = folder.display();
            tracing::error!("{folder} has no usable checkpoint, so the journal can't add to it");
        }
        return Ok(());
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
