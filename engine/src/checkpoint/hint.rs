//! Hints: copies of a log's checkpoint that are newer than it, and are never synced.
//!
//! Nothing in a segment shows how far it was synced, so damage beyond the checkpoint would pass for
//! a torn write. A hint is written only once all that it describes is durable. So one that survives
//! a crash is true, and one that doesn't costs only that knowledge.
//!
//! The two files are written over in turn, so that a crash during a write leaves the other. Each
//! has a checkpoint's bytes, and after them whatever is left of a longer one.

use std::path::{Path, PathBuf};

use super::Summary;
use crate::disk::{Disk, files};
use crate::side_file::SideFile;

pub(crate) fn paths(folder: &Path) -> [PathBuf; 2] {
    ["hint.0", "hint.1"].map(|name| folder.join(name))
}

/// The newest hint, if it goes further than `checkpoint`. A cut voids the hints from before it.
pub(crate) async fn load<D: Disk>(
    disk: &D,
    folder: &Path,
    checkpoint: &Summary,
) -> Option<Summary> {
    let mut hints = Vec::new();
    for path in paths(folder) {
        match files::load(disk, &path).await {
            Ok(bytes) => hints.extend(bytes.and_then(|it| Summary::decode_prefix(&it))),
            Err(error) => tracing::warn!("recovering without a hint: {error}"),
        }
    }
    hints.retain(|it| it.incarnation == checkpoint.incarnation && it.end() > checkpoint.end());
    hints.into_iter().max_by_key(Summary::end)
}
