//! Writes a journal's entries for one log back into its segments.

use std::io::ErrorKind;
use std::path::Path;

use super::read::Piece;
use crate::disk::{Disk, files};
use crate::error::{At, Error};
use crate::format::Header;
use crate::identity::{self, DurableEnd, Identity, Position};
use crate::{checkpoint, segment};

/// Writes the pieces that are of this incarnation of the log and beyond its mark, and syncs them.
/// Gives the end of each run of them.
pub(super) async fn restore<D: Disk>(
    disk: &D,
    folder: &Path,
    mut pieces: Vec<Piece>,
) -> Result<Vec<DurableEnd>, Error> {
    let (incarnation, mark) = if let Some(summary) = checkpoint::load(disk, folder).await? {
        let end = summary.end();
        let (segment, byte) = (end.segment, end.position);
        (summary.incarnation, Position { segment, byte })
    } else if let Some(identity) = Identity::load(disk, folder).await? {
        // Compaction may have rewritten any segment but the last.
        let segments = identity::list_segments(disk, folder).await?;
        let last = segments.into_iter().map(|(base, _)| base).max();
        let segment = last.unwrap_or_default();
        (identity.incarnation, Position { segment, byte: 0 })
    } else {
        pieces.retain(|piece| !piece.is_salvaged);
        return check_present(disk, folder, &pieces)
            .await
            .map(|()| Vec::new());
    };
    pieces.retain(|piece| piece.incarnation == incarnation && piece.end() > mark);
    pieces.sort_by_key(|piece| (piece.start.segment, piece.is_salvaged, piece.start.byte));

    let mut ends = Vec::new();
    for pieces in pieces.chunk_by(|a, b| a.start.segment == b.start.segment) {
        ends.extend(restore_segment(disk, folder, pieces).await?);
    }
    Ok(ends)
}

async fn restore_segment<D: Disk>(
    disk: &D,
    folder: &Path,
    pieces: &[Piece],
) -> Result<Vec<DurableEnd>, Error> {
    let path = segment::log_path(folder, pieces[0].start.segment);
    let file = match disk.open(&path).await {
        // Recovery says what that means.
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        opened => opened.at("open", &path)?,
    };
    // Pages that once failed to sync pass for clean, and writing to them may not reach the disk.
    disk.sync(&file).await.synced(&path)?;
    let first = pieces.iter().map(|piece| piece.start.byte).min();
    let dropped = disk.drop_cache(&file, first.unwrap_or(0).into()).await;
    dropped.at("drop the cache of", &path)?;

    let mut ends = Vec::new();
    let is_run = |a: &Piece, b: &Piece| a.end() == b.start && !a.is_salvaged && !b.is_salvaged;
    for run in pieces.chunk_by(is_run) {
        let parts: Vec<&[u8]> = run.iter().map(|piece| &piece.batches[..]).collect();
        let (position, bytes) = (run[0].start.byte.into(), parts.concat());
        if run[0].is_salvaged {
            // Its place may be wrong, so it fills only what a power cut left unwritten.
            let found = files::read_all(disk, &file, position, bytes.len()).await;
            let found = found.at("read", &path)?;
            if (found.iter().zip(&bytes)).any(|(old, new)| *old != 0 && old != new) {
                continue;
            }
        }
        let written = files::write_all(disk, &file, position, vec![bytes.into()]).await;
        written.at("write", &path)?;
        ends.extend(run.last().and_then(durable_end));
    }
    disk.sync(&file).await.synced(&path)?;
    Ok(ends)
}

fn durable_end(piece: &Piece) -> Option<DurableEnd> {
    let (mut rest, mut last) = (&piece.batches[..], None);
    while let Ok(Some(header)) = Header::parse(rest) {
        rest = rest.get(header.size()..)?;
        last = Some(header);
    }
    last.map(|header| DurableEnd {
        position: piece.end(),
        offset: header.next_offset(),
        epoch: header.leader_epoch(),
    })
}

/// With neither a checkpoint nor an identity, nothing tells which entries are void, so none may be
/// written. That loses nothing if the folder is gone or new, or if the segments have them anyway.
async fn check_present<D: Disk>(disk: &D, folder: &Path, pieces: &[Piece]) -> Result<(), Error> {
    let segments = identity::list_segments(disk, folder).await?;
    if segments.iter().all(|(_, size)| *size == 0) {
        return Ok(());
    }
    for piece in pieces {
        let path = segment::log_path(folder, piece.start.segment);
        let position = piece.start.byte.into();
        let file = match disk.open(&path).await {
            // Retention has deleted it.
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            opened => opened.at("open", &path)?,
        };
        disk.sync(&file).await.synced(&path)?;
        let found = files::read_all(disk, &file, position, piece.batches.len()).await;
        if found.at("read", &path)? != piece.batches {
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
