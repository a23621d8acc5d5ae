//! Loads and saves a log's checkpoint: a [`Summary`] of the log, as far as it is synced.
//!
//! The file `checkpoint` is replaced atomically, and only after everything it describes has been
//! synced. So it may lag, but is never ahead: a fault in the bytes it covers is damage, and a fault
//! after them may be a torn tail. A [hint] can show that later bytes were synced too.
//!
//! `checkpoint.copy` has the same bytes, and is written second. Without either, nothing would tell
//! where a log starts, or which offsets and transactions its damaged batches had.

pub(crate) mod hint;
mod summary;

use std::path::{Path, PathBuf};

use bytes::Bytes;
use uuid::Uuid;

pub(crate) use self::summary::Summary;
use crate::disk::{Disk, files};
use crate::error::{At, Error};
use crate::side_file::{SideFile, Unreadable};

/// The checkpoint and its copy.
fn paths(folder: &Path) -> [PathBuf; 2] {
    ["checkpoint", "checkpoint.copy"].map(|name| folder.join(name))
}

/// The folder's checkpoint, or `None` if both it and its copy are missing or damaged.
pub(crate) async fn load<D: Disk>(disk: &D, folder: &Path) -> Result<Option<Summary>, Error> {
    for path in paths(folder) {
        if let Some(summary) = decode(&path, files::load(disk, &path).await?.as_deref())? {
            return Ok(Some(summary));
        }
    }
    Ok(None)
}

/// Like [`load`], for a log of this topic that is about to change. If the checkpoint and its copy
/// differ, the one that wasn't used is rewritten, so that neither is left stale.
pub(crate) async fn load_and_reconcile<D: Disk>(
    disk: &D,
    folder: &Path,
    topic_id: Uuid,
) -> Result<Option<Summary>, Error> {
    let [original, copy] = paths(folder);
    let original_bytes = files::load(disk, &original).await?;
    let copy_bytes = files::load(disk, &copy).await?;
    let are_equal = original_bytes == copy_bytes;
    let (summary, bytes, stale) = match decode(&original, original_bytes.as_deref())? {
        Some(summary) => (summary, original_bytes, copy),
        None => match decode(&copy, copy_bytes.as_deref())? {
            Some(summary) => {
                tracing::warn!(
                    path = %original.display(),
                    "{} is missing or damaged: using its copy",
                    original.display()
                );
                (summary, copy_bytes, original)
            }
            None => return Ok(None),
        },
    };
    if let Some(bytes) = bytes.filter(|_| !are_equal && summary.topic_id == topic_id) {
        // A process that was killed may not have synced the rename of the file that is used.
        disk.sync_folder(folder).await.synced(folder)?;
        replace_or_remove(disk, &stale, bytes.into()).await?;
        disk.sync_folder(folder).await.synced(folder)?;
    }
    Ok(Some(summary))
}

/// Replaces the checkpoint and its copy. They are durable only once the caller has synced the
/// folder. If this fails for lack of room, both are as they were.
pub(crate) async fn save<D: Disk>(disk: &D, folder: &Path, encoded: Bytes) -> Result<(), Error> {
    let [original, copy] = paths(folder);
    files::replace(disk, &original, encoded.clone()).await?;
    replace_or_remove(disk, &copy, encoded).await
}

/// Replaces the redundant one of the two checkpoint files, or removes it if the disk is full. The
/// log can do without it, but a stale one would describe other segments.
async fn replace_or_remove<D: Disk>(disk: &D, path: &Path, bytes: Bytes) -> Result<(), Error> {
    match files::replace(disk, path, bytes).await {
        Err(error) if error.is_shortage() => {
            files::remove(disk, &path.with_added_extension(files::UNFINISHED)).await?;
            files::remove(disk, path).await
        }
        replaced => replaced,
    }
}

fn decode(path: &Path, bytes: Option<&[u8]>) -> Result<Option<Summary>, Error> {
    match bytes.map(Summary::decode) {
        Some(Ok(summary)) => Ok(Some(summary)),
        Some(Err(Unreadable::Version(version))) => {
            let path = path.to_owned();
            Err(Error::NewerFormat { path, version })
        }
        _ => Ok(None),
    }
}
