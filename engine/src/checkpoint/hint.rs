//! Hints: copies of a log's checkpoint that are newer than it, and are never synced.
//!
//! Nothing in a segment shows how far it was synced, so damage beyond the checkpoint would pass for
//! a torn write. A hint is written only once all that it describes is durable. So one that survives
//! a crash is true, and one that doesn't costs only that knowledge.
//!
//! The two files are written over in turn, so that a crash during a write leaves the other. Each
//! has a checkpoint's bytes, and after them whatever is left of a longer one.

use std::path::{Path, PathBuf};

use super::summary::Summary;
use crate::disk::{Disk, files};
use crate::error::Error;
use crate::side_file::SideFile;

/// How often a read must fail before it is taken for a bad sector rather than a transient fault.
const READ_ATTEMPTS: usize = 8;

pub(crate) fn paths(folder: &Path) -> [PathBuf; 2] {
    ["hint.0", "hint.1"].map(|name| folder.join(name))
}

/// The newest hint, if it goes further than `checkpoint`. Hints from before a truncation have
/// another incarnation, and are ignored.
pub(crate) async fn load<D: Disk>(
    disk: &D,
    folder: &Path,
    checkpoint: &Summary,
) -> Result<Option<Summary>, Error> {
    let mut hints = Vec::new();
    for path in paths(folder) {
        let bytes = read(disk, &path).await?;
        hints.extend(bytes.and_then(|it| Summary::decode_prefix(&it)));
    }
    hints.retain(|it| it.incarnation == checkpoint.incarnation && it.end() > checkpoint.end());
    Ok(hints.into_iter().max_by_key(Summary::end))
}

/// Like [`load`], but an I/O error is logged, and counts as no hint. It is not for callers that
/// would truncate records for lack of a hint.
pub(crate) async fn load_or_warn<D: Disk>(
    disk: &D,
    folder: &Path,
    checkpoint: &Summary,
) -> Option<Summary> {
    let loaded = load(disk, folder, checkpoint).await;
    let loaded = loaded.inspect_err(|error| {
        tracing::warn!(
            path = %folder.display(),
            "going on without a hint: {error}"
        )
    });
    loaded.ok().flatten()
}

/// Reads a hint file. One in a bad sector counts as missing, so that it can't keep its log closed.
async fn read<D: Disk>(disk: &D, path: &Path) -> Result<Option<Vec<u8>>, Error> {
    for _ in 0..READ_ATTEMPTS {
        match files::load(disk, path).await {
            Err(error) if error.is_unreadable() => {}
            loaded => return loaded,
        }
    }
    tracing::warn!(
        path = %path.display(),
        "going on without {}, which can't be read",
        path.display()
    );
    Ok(None)
}
