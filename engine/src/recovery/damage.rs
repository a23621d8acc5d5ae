//! Finds the extent of damage in a log that isn't open, so that it can open all the same.

mod journal_loss;

use uuid::Uuid;

use super::{Recovery, Sizes};
use crate::checkpoint::{Summary, hint};
use crate::disk::{Clock, Disk, files};
use crate::error::{At, Error};
use crate::identity::is_short;
use crate::segment::{Inspection, Segment, index_path, log_path};

impl<D: Disk + Clock> Recovery<'_, D> {
    /// Records the damage of every rolled segment that is missing, or hasn't the size that was
    /// synced.
    ///
    /// If the active segment falls short, the log may also have lost records that no checkpoint
    /// covered. That is [`Error::Damaged`], until the owner has accepted it with `salvage`.
    pub(super) async fn check_covered(
        &self,
        summary: &mut Summary,
        sizes: &Sizes,
    ) -> Result<(), Error> {
        // Retention records the new start before it deletes anything.
        while summary.segments.len() > 1
            && summary.segments[0].next <= summary.deleted_before
            && !sizes.contains_key(&summary.start())
        {
            let index = index_path(self.folder, summary.start());
            files::remove(&self.volume.disk, &index).await?;
            summary.forget_oldest();
        }
        let active = *summary.active();
        let size = sizes.get(&active.base).copied();
        if size.is_none_or(|size| size < active.size.into()) {
            return Err(Error::Damaged {
                path: log_path(self.folder, active.base),
                position: size.unwrap_or(0),
                cause: size.map_or("the file is missing".to_owned(), |size| {
                    format!("it has {size} bytes, and {} were synced", active.size)
                }),
            });
        }
        for segment in summary.segments.clone().iter().rev().skip(1) {
            let size = sizes.get(&segment.base).copied().unwrap_or(0);
            let last = summary.damage.within(segment).last();
            let is_known = last.is_some_and(|range| {
                !range.has_placeholder && range.end == segment.size && size >= range.start.into()
            });
            if size != segment.size.into() && !is_known {
                self.inspect(summary, segment).await?;
            }
        }
        Ok(())
    }

    /// Has the log end where its checkpoint or newest hint does, with damaged ranges for all that
    /// is missing. Returns false, and does nothing, if there is no checkpoint or the active segment
    /// isn't short.
    pub async fn salvage(&self) -> Result<bool, Error> {
        let Some(mut summary) = self.load_checkpoint().await? else {
            return Ok(false);
        };
        let active = *summary.active();
        if !is_short(&self.volume.disk, self.folder, &active).await? {
            return Ok(false);
        }
        // The journal's entries may follow on from records that are gone.
        let incarnation = Uuid::new_v4();
        if let Some(hinted) = hint::load(&self.volume.disk, self.folder, &summary).await? {
            let hinted = Summary {
                incarnation,
                ..hinted
            };
            self.cover_hinted(hinted, summary.end()).await?;
            return self.sync_folder().await.map(|()| true);
        }
        self.inspect(&mut summary, &active).await?;
        summary.incarnation = incarnation;
        self.save(&summary).await?;
        self.lengthen(&active).await?;
        self.sync_folder().await.map(|()| true)
    }

    /// Pads a segment's file with zeros to the segment's size. A damaged range must cover the
    /// padding.
    pub(super) async fn lengthen(&self, segment: &Segment) -> Result<(), Error> {
        let disk = &self.volume.disk;
        let path = log_path(self.folder, segment.base);
        let file = match self.file_if_present(segment.base).await? {
            Some(file) => file,
            None => disk.create(&path).await.at("create", &path)?,
        };
        if is_short(disk, self.folder, segment).await? {
            let extended = disk.truncate(&file, segment.size.into()).await;
            extended.at("extend", &path)?;
        }
        disk.sync(&file).await.synced(&path)
    }

    /// Records the damage behind `error`, or returns `error` back if there is none to record.
    pub(super) async fn record_damage(
        &self,
        summary: &mut Summary,
        error: Error,
    ) -> Result<(), Error> {
        let additions = summary.damage.additions;
        let base = error
            .segment()
            .filter(|_| error.is_damage() || error.is_unreadable());
        if let Some(segment) = base.and_then(|base| summary.segment_at(base)) {
            self.inspect(summary, &segment).await?;
        }
        if summary.damage.additions == additions {
            return Err(error);
        }
        Ok(())
    }

    pub(super) async fn inspect(
        &self,
        summary: &mut Summary,
        segment: &Segment,
    ) -> Result<(), Error> {
        let volume = self.volume;
        let index = volume
            .load_index(self.folder, self.topic_id, segment, u64::MAX)
            .await;
        let inspection = Inspection {
            disk: &volume.disk,
            file: self.file_if_present(segment.base).await?,
            path: &log_path(self.folder, segment.base),
            segment: *segment,
            epochs: &summary.epochs,
            index: index.as_ref(),
            known: summary.damage.within(segment),
        };
        for range in Box::pin(inspection.run()).await? {
            summary.damage.add(range);
        }
        Ok(())
    }
}
