//! Decides whether a fault beyond the checkpoint is damage or a torn write, and cuts the latter.

use std::path::Path;

use super::cut_file::CutFile;
use super::{Recovery, Sizes};
use crate::Offset;
use crate::checkpoint::{Summary, hint};
use crate::disk::{Clock, Disk, files};
use crate::epochs::Epochs;
use crate::error::{At, Error};
use crate::format::{Batch, HEADER_BYTES};
use crate::segment::{
    CUT_EXTENSION, Index, Inspection, Point, Scan, Segment, index_path, log_path,
};

/// A longer stretch without a sound batch isn't read into memory in case it is a single one.
const LARGEST_BATCH_BYTES: u64 = 128 << 20;

/// What became of the bytes beyond the checkpoint.
pub(super) enum Tail {
    /// The summary has all that is left of them.
    Replayed,
    /// Some that were durable are damaged. A new checkpoint covers them, and recovery starts again.
    Covered,
}

impl<D: Disk + Clock> Recovery<'_, D> {
    /// Extends `summary`, which is the checkpoint's, by what follows it in the segments.
    pub(super) async fn recover_tail(
        &self,
        summary: &mut Summary,
        index: &mut Index,
        sizes: &Sizes,
    ) -> Result<Tail, Error> {
        let checkpointed = summary.end();
        let hinted = hint::load(&self.volume.disk, self.folder, summary).await;
        let replayed = if has_tail(sizes, checkpointed) {
            self.replay(summary, index, sizes).await
        } else {
            // A process that was killed may have cut the file to this size, and not synced it.
            self.synced_file(checkpointed.segment).await.map(drop)
        };
        let fault = match replayed {
            Err(error) if !error.is_damage() && !error.is_unreadable() => return Err(error),
            replayed => replayed.err(),
        };
        if fault.as_ref().is_some_and(Error::is_damage)
            && self.cover_written(summary, checkpointed).await?
        {
            return Ok(Tail::Covered);
        }
        let hinted = match hinted {
            Err(error) if fault.is_none() => {
                tracing::warn!(path = %self.folder.display(), "recovering without a hint: {error}");
                None
            }
            hinted => hinted?,
        };
        // No checksum covers a leader epoch, so the replay may have believed one that has changed.
        let is_damaged = |hinted: &Summary| {
            let offsets = checkpointed.offset..hinted.end().offset;
            summary.end() < hinted.end() || !summary.epochs.agree(&hinted.epochs, offsets)
        };
        if let Some(hinted) = hinted.filter(is_damaged) {
            self.cover_hinted(hinted, checkpointed).await?;
            return Ok(Tail::Covered);
        }
        match fault {
            Some(torn @ Error::Damaged { .. }) => {
                self.cut_tail(summary, sizes, &torn).await?;
                self.renew_incarnation(summary).await?;
            }
            Some(other) => return Err(other),
            None => {}
        }
        Ok(Tail::Replayed)
    }

    /// Makes a hint the checkpoint, in place of the one that ends at `checkpointed`, and records
    /// the damage between the two ends.
    pub(super) async fn cover_hinted(
        &self,
        mut hinted: Summary,
        checkpointed: Point,
    ) -> Result<(), Error> {
        let mut segments = hinted.segments.clone();
        segments.retain(|segment| segment.base >= checkpointed.segment);
        for segment in &segments {
            self.inspect(&mut hinted, segment).await?;
            files::remove(&self.volume.disk, &index_path(self.folder, segment.base)).await?;
        }
        self.lengthen(hinted.active()).await?;
        self.sync_folder().await?;
        self.save(&hinted).await
    }

    /// If the bad batch at the summary's end differs from a sound one in a single byte that its
    /// checksum leaves out, returns that one. `size` is the file's.
    pub(super) async fn batch_before_header_change(
        &self,
        summary: &Summary,
        size: u64,
    ) -> Result<Option<Batch>, Error> {
        let disk = &self.volume.disk;
        let at = summary.end();
        let path = log_path(self.folder, at.segment);
        let file = disk.open(&path).await.at("open", &path)?;
        let next = self.next_sound_batch(at, size).await?;
        let length = next.map_or(size, |it| it.position.into()) - u64::from(at.position);
        if length > LARGEST_BATCH_BYTES {
            return Ok(None);
        }
        let read = files::read_all(disk, &file, at.position.into(), length as usize).await;
        let bytes = read.at("read", &path)?;
        let following = match next {
            Some(next) => self.scan(next, size).await?.peek().await?,
            None => None,
        };
        // A batch between two of one epoch is of that epoch too.
        let latest = summary.epochs.at(at.offset);
        let epoch = latest.filter(|it| following.is_some_and(|next| next.leader_epoch() == *it));
        let batch = Batch::before_header_change(&bytes, at.position.into(), at.offset, epoch);
        let epochs = summary.epochs.latest()..=self.newest_epoch;
        Ok(batch.filter(|it| epochs.contains(&it.leader_epoch())))
    }

    pub(super) async fn cut_tail(
        &self,
        summary: &Summary,
        sizes: &Sizes,
        torn: &Error,
    ) -> Result<(), Error> {
        let disk = &self.volume.disk;
        let end = summary.end();
        let after: u64 = sizes.range(end.segment..).map(|(_, size)| size).sum();
        let bytes = after - u64::from(end.position);
        tracing::warn!(
            path = %self.folder.display(),
            "cutting a torn tail of {bytes} bytes at offset {}: {torn}",
            end.offset
        );
        let extension = format!("{}.{CUT_EXTENSION}", disk.unix_ms());
        let path = log_path(self.folder, end.offset).with_extension(extension);
        let unfinished = path.with_added_extension(files::UNFINISHED);
        match self.copy_sound_batches(end, sizes, &unfinished).await {
            Ok(false) => {}
            Ok(true) => {
                let renamed = disk.rename(&unfinished, &path).await;
                renamed.at("rename", &unfinished)?;
                tracing::warn!(
                    path = %path.display(),
                    "the sound batches of that tail are in {}",
                    path.display()
                );
            }
            Err(error) if error.is_shortage() => {
                tracing::warn!(
                    path = %self.folder.display(),
                    "the sound batches of that tail aren't kept: {error}"
                );
                files::remove(disk, &unfinished).await?;
            }
            Err(error) => return Err(error),
        }
        // A process that was killed may not have synced the checkpoint that makes this a tail.
        self.sync_folder().await?;
        self.cut(end, sizes).await
    }

    /// Copies every sound batch after `from` to a new file. Returns false, and makes none, if there
    /// is none.
    async fn copy_sound_batches(
        &self,
        from: Point,
        sizes: &Sizes,
        path: &Path,
    ) -> Result<bool, Error> {
        let mut cut_file = CutFile {
            disk: &self.volume.disk,
            space: &self.volume.space,
            path,
            file: None,
            written_bytes: 0,
            unwritten: Vec::new(),
        };
        for (&base, &size) in sizes.range(from.segment..) {
            let start = Segment::empty(base).start();
            let mut next = Some(if base == from.segment { from } else { start });
            while let Some(at) = next {
                let mut scan = self.scan(at, size).await?;
                while let Some(batch) = take_sound(&mut scan).await? {
                    cut_file.push(&batch).await?;
                }
                next = self.next_sound_batch(scan.at(), size).await?;
            }
        }
        cut_file.write_out().await?;
        if let Some(file) = &cut_file.file {
            cut_file.disk.sync(file).await.at("sync", path)?;
        }
        Ok(cut_file.file.is_some())
    }

    /// The first sound batch after the bad one at `bad`, in a file of `size` bytes.
    async fn next_sound_batch(&self, bad: Point, size: u64) -> Result<Option<Point>, Error> {
        let segment = Segment {
            next: Offset(i64::MAX),
            size: u32::try_from(size).unwrap_or(u32::MAX),
            ..Segment::empty(bad.segment)
        };
        let inspection = Inspection {
            disk: &self.volume.disk,
            file: self.file_if_present(bad.segment).await?,
            path: &log_path(self.folder, bad.segment),
            segment,
            epochs: &Epochs::default(),
            index: None,
            known: &[],
        };
        let from = bad.position.saturating_add(HEADER_BYTES as u32);
        Box::pin(inspection.next_sound_batch(bad, from, segment.end())).await
    }
}

/// Whether the segments have any bytes or files beyond `checkpointed`.
pub(super) fn has_tail(sizes: &Sizes, checkpointed: Point) -> bool {
    sizes.last_key_value() != Some((&checkpointed.segment, &checkpointed.position.into()))
}

/// Returns and passes the scan's next batch, unless that is bad or there is none.
async fn take_sound<D: Disk>(scan: &mut Scan<'_, D>) -> Result<Option<Batch>, Error> {
    let batch = match scan.peek().await {
        Ok(Some(header)) => scan.batch(&header).await.map(Some),
        other => other.map(|_| None),
    };
    match batch {
        Err(Error::Damaged { .. }) => Ok(None),
        batch => Ok(batch?.inspect(|it| scan.pass(&it.header))),
    }
}
