//! The last step of a swap of segments, which may be repeated. `log/swap.rs` has the others.

use std::io::ErrorKind;
use std::path::Path;

use crate::Offset;
use crate::cleanup::Swap;
use crate::disk::{Disk, files};
use crate::error::{At, Error};
use crate::segment::{Segment, index_path, log_path};

/// Durably gives the new segment its name, and removes the `old` ones that it replaces.
pub(crate) async fn finish_swap<D: Disk>(
    disk: &D,
    folder: &Path,
    new: &Segment,
    old: &[Offset],
) -> Result<(), Error> {
    files::remove(disk, &index_path(folder, new.base)).await?;
    let from = Swap::path(folder, new);
    match disk.rename(&from, &log_path(folder, new.base)).await {
        // It was renamed before a crash. Were it lost, the segment's size would give that away.
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        renamed => renamed.at("rename", &from)?,
    }
    disk.sync_folder(folder).await.synced(folder)?;
    if old.len() > 1 {
        for base in &old[1..] {
            files::remove(disk, &index_path(folder, *base)).await?;
            files::remove(disk, &log_path(folder, *base)).await?;
        }
        disk.sync_folder(folder).await.synced(folder)?;
    }
    Ok(())
}
