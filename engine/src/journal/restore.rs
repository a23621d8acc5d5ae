//! Writes a journal's entries for one log back into its segments.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::mem::replace;
use std::path::Path;

use super::read::{Extent, Origin};
use crate::checkpoint::{self, hint};
use crate::disk::{Disk, files};
use crate::error::{At, Error};
use crate::format::Header;
use crate::identity::{self, DurableEnd, Identity, Position};
use crate::segment::{self, Scan, Segment};

/// Writes the extents that are of this incarnation of the log and beyond its checkpoint, and syncs
/// them. Returns the end of each run of them that was durable.
pub(super) async fn restore<D: Disk>(
    disk: &D,
    folder: &Path,
    mut extents: Vec<Extent>,
) -> Result<Vec<DurableEnd>, Error> {
    let (incarnation, restore_from) = if let Some(summary) = checkpoint::load(disk, folder).await? {
        let end = summary.end();
        let segment = end.segment;
        let byte = end.position;
        (summary.incarnation, Position { segment, byte })
    } else if let Some(identity) = Identity::load(disk, folder).await? {
        // Compaction may have rewritten any segment but the last.
        let segments = identity::list_segments(disk, folder).await?;
        let last = segments.into_iter().map(|(base, _)| base).max();
        let segment = last.unwrap_or_default();
        (identity.incarnation, Position { segment, byte: 0 })
    } else {
        extents.retain(|extent| extent.origin == Origin::GoodFrame);
        return check_present(disk, folder, &extents)
            .await
            .map(|()| Vec::new());
    };
    extents.retain(|extent| extent.incarnation == incarnation && extent.end() > restore_from);
    extents.sort_by_key(|extent| (extent.start.segment, extent.origin, extent.start.byte));

    let mut ends = Vec::new();
    for extents in extents.chunk_by(|a, b| a.start.segment == b.start.segment) {
        ends.extend(restore_segment(disk, folder, extents).await?);
    }
    Ok(ends)
}

async fn restore_segment<D: Disk>(
    disk: &D,
    folder: &Path,
    extents: &[Extent],
) -> Result<Vec<DurableEnd>, Error> {
    let path = segment::log_path(folder, extents[0].start.segment);
    let file = match disk.open(&path).await {
        // Recovery decides what a missing segment means.
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        opened => opened.at("open", &path)?,
    };
    // Pages that once failed to sync pass for clean, and writing to them may not reach the disk.
    disk.sync(&file).await.synced(&path)?;
    let first = extents.iter().map(|extent| extent.start.byte).min();
    let dropped = disk.drop_cache(&file, first.unwrap_or(0).into()).await;
    dropped.at("drop the cache of", &path)?;

    let mut ends = Vec::new();
    let is_run = |a: &Extent, b: &Extent| {
        a.end() == b.start && [a.origin, b.origin] == [Origin::GoodFrame; 2]
    };
    for run in extents.chunk_by(is_run) {
        let origin = run[0].origin;
        if origin == Origin::DamagedBatch {
            ends.extend(durable_end(&run[0]));
            continue;
        }
        let parts: Vec<&[u8]> = run.iter().map(|extent| &extent.batches[..]).collect();
        let position = run[0].start.byte.into();
        let bytes = parts.concat();
        if origin != Origin::GoodFrame {
            // A salvaged extent's position may be wrong, so it fills only what a power cut left
            // unwritten.
            let found = files::read_all(disk, &file, position, bytes.len()).await;
            let found = found.at("read", &path)?;
            if (found.iter().zip(&bytes)).any(|(old, new)| *old != 0 && old != new) {
                continue;
            }
        }
        let written = files::write_all(disk, &file, position, vec![bytes.into()]).await;
        written.at("write", &path)?;
        if origin != Origin::LastFrame {
            ends.extend(run.last().and_then(durable_end));
        }
    }
    disk.sync(&file).await.synced(&path)?;
    Ok(ends)
}

/// The first fault in a log's segments before `end`, and beyond all that recovery would know to
/// have been durable without a journal. A batch that recovery can tell from a torn one is no fault.
pub(super) async fn find_gap<D: Disk>(
    disk: &D,
    folder: &Path,
    end: &DurableEnd,
) -> Result<Option<Error>, Error> {
    let Some(summary) = checkpoint::load(disk, folder).await? else {
        return Ok(None);
    };
    let hinted = hint::load_or_warn(disk, folder, &summary).await;
    let known = hinted.unwrap_or(summary);
    let mut at = known.end();
    let mut epoch = known.epochs.latest();
    let sizes = BTreeMap::from_iter(identity::list_segments(disk, folder).await?);
    while at.offset < end.offset {
        let path = segment::log_path(folder, at.segment);
        let file = match disk.open(&path).await {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            opened => Some(opened.at("open", &path)?),
        };
        let size = sizes.get(&at.segment).copied().unwrap_or(0);
        let mut scan = Scan::of_maybe_missing(disk, file, path, at, size);
        let read = async {
            while scan.at().offset < end.offset
                && let Some(header) = scan.peek_before_change().await?
            {
                let batch = scan.batch(&header).await;
                let batch = batch.or_else(|bad| scan.batch_before_change(&header).ok_or(bad))?;
                if replace(&mut epoch, batch.leader_epoch()) > epoch || epoch > end.epoch {
                    return Err(scan.damaged(format!("leader epoch {epoch} is out of order")));
                }
                scan.pass(&batch.header);
            }
            let next = scan.at().offset;
            match next >= end.offset || (next > at.segment && sizes.contains_key(&next)) {
                true => Ok(Segment::empty(next).start()),
                false => Err(scan.damaged(format!("the file ends at offset {next}"))),
            }
        };
        match read.await {
            Ok(next) => at = next,
            Err(fault) if fault.is_damage() => return Ok(Some(fault)),
            Err(other) => return Err(other),
        }
    }
    Ok(None)
}

fn durable_end(extent: &Extent) -> Option<DurableEnd> {
    let mut rest = &extent.batches[..];
    let mut last = None;
    while let Ok(Some(header)) = Header::parse(rest) {
        rest = rest.get(header.size()..)?;
        last = Some(header);
    }
    last.map(|header| DurableEnd {
        position: extent.end(),
        offset: header.next_offset(),
        epoch: header.leader_epoch(),
    })
}

/// Checks that the segments already have the journal's extents. With neither a checkpoint nor an
/// identity, nothing tells which entries are stale, so none may be written. That loses nothing if
/// the folder is gone or new, or if the segments have them anyway.
async fn check_present<D: Disk>(disk: &D, folder: &Path, extents: &[Extent]) -> Result<(), Error> {
    let segments = identity::list_segments(disk, folder).await?;
    if segments.iter().all(|(_, size)| *size == 0) {
        return Ok(());
    }
    for extent in extents {
        let path = segment::log_path(folder, extent.start.segment);
        let position = extent.start.byte.into();
        let file = match disk.open(&path).await {
            // Retention has deleted it.
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            opened => opened.at("open", &path)?,
        };
        disk.sync(&file).await.synced(&path)?;
        let found = files::read_all(disk, &file, position, extent.batches.len()).await;
        if found.at("read", &path)? != extent.batches {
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
