//! Keeps the batches that follow a fault which only a journal shows to be damage.
//!
//! Recovery would cut them off as a torn tail. But the journal's later entries show that they were
//! durable, so each missing stretch becomes a damaged range, and a checkpoint covers them all.

use std::collections::BTreeSet;

use uuid::Uuid;

use crate::checkpoint::{Summary, hint};
use crate::disk::{Clock, Disk, files};
use crate::error::{At, Error};
use crate::format::HEADER_BYTES;
use crate::identity::DurableEnd;
use crate::recovery::{Recovery, Sizes};
use crate::segment::{Index, Inspection, Segment, index_path, log_path};

impl<D: Disk + Clock> Recovery<'_, D> {
    pub async fn keep_until(&self, ends: &BTreeSet<DurableEnd>) -> Result<(), Error> {
        let Some(mut summary) = self.load_checkpoint().await? else {
            return Ok(());
        };
        self.check_journal(Some(&summary)).await?;
        let disk = &self.volume.disk;
        let checkpointed = summary.end();
        if let Some(swap) = summary.compaction.swap.take() {
            self.finish_named_swap(&mut summary, &swap).await?;
        }
        // A hint knows what the missing batches did to producers and transactions.
        if let Some(hinted) = hint::load_or_warn(disk, self.folder, &summary).await {
            self.cover_hinted(hinted, checkpointed).await?;
            return Box::pin(self.keep_until(ends)).await;
        }
        let listed = crate::identity::list_segments(disk, self.folder).await?;
        let mut sizes = Sizes::from_iter(listed);
        let reaches_checkpoint = (sizes.get(&checkpointed.segment))
            .is_some_and(|size| *size >= checkpointed.position.into());
        if !reaches_checkpoint {
            return Ok(());
        }

        // Recovery rebuilds the indexes, since this one lacks what lies below the checkpoint's end.
        let mut index = Index::new(checkpointed.segment, u32::MAX);
        let mut has_gaps = false;
        loop {
            match self.replay(&mut summary, &mut index, &sizes).await {
                Ok(()) | Err(Error::Damaged { .. }) => {}
                Err(other) => return Err(other),
            }
            let Some(&durable) = ends.iter().find(|end| end.offset > summary.end().offset) else {
                break;
            };
            if !self
                .extend_over_gap(&mut summary, &mut sizes, durable)
                .await?
            {
                break;
            }
            has_gaps = true;
        }
        if !has_gaps {
            return Ok(());
        }
        for (&base, _) in sizes.range(checkpointed.segment..) {
            files::remove(disk, &index_path(self.folder, base)).await?;
        }
        self.sync_folder().await?;
        summary.incarnation = Uuid::new_v4();
        self.save(&summary).await
    }

    /// Extends the log by a damaged range, up to its next sound batch. Returns false if there is
    /// none.
    async fn extend_over_gap(
        &self,
        summary: &mut Summary,
        sizes: &mut Sizes,
        durable: DurableEnd,
    ) -> Result<bool, Error> {
        let disk = &self.volume.disk;
        let at = summary.end();
        let path = log_path(self.folder, at.segment);
        let file = disk.open(&path).await.at("open", &path)?;
        let least_size = at.position.saturating_add(HEADER_BYTES as u32);
        let size = u32::try_from(sizes[&at.segment]).unwrap_or(u32::MAX);
        let (next, end) = match sizes.range(at.segment + 1..).next() {
            Some((&next, _)) if at.segment < durable.position.segment => {
                (next, size.max(least_size))
            }
            _ => (durable.offset, durable.position.byte),
        };
        if next <= at.offset || end < least_size {
            return Ok(false);
        }
        let segment = Segment {
            next,
            size: end,
            ..*summary.active()
        };
        // No checksum covers the offset of a salvaged batch.
        if !segment.is_sound() {
            return Ok(false);
        }

        // The batches after the gap may be of the last known epoch, or of the one that they end in.
        let mut later = summary.epochs.clone();
        later.record(durable.epoch, at.offset);
        let mut found = Vec::new();
        for epochs in [later, summary.epochs.clone()] {
            let inspection = Inspection {
                disk,
                file: Some(file.clone()),
                path: &path,
                segment,
                epochs: &epochs,
                index: None,
                known: &[],
            };
            let resumed = Box::pin(inspection.resume_after(at)).await?;
            found.push(inspection.range(at, resumed));
        }
        let shortest = found.into_iter().min_by_key(|range| range.end);
        let Some(mut range) = shortest.filter(|it| it.until > it.from && it.end >= least_size)
        else {
            return Ok(false);
        };
        tracing::error!(
            path = %path.display(),
            "{} is damaged at byte {}: offsets {} to {} have no sound copy in a journal either",
            path.display(),
            range.start,
            range.from,
            range.until + -1,
        );
        if size < range.end {
            let extended = disk.truncate(&file, range.end.into()).await;
            extended.at("extend", &path)?;
            sizes.insert(at.segment, range.end.into());
        }
        // The gap may have had the marker of any transaction that is open.
        range.undecided_from = summary.transactions.last_stable(at.offset);
        summary.epochs.record(range.epoch, at.offset);
        summary.damage.add(range);
        let active = summary.segments.back_mut().expect("a log has a segment");
        if active.size == 0 {
            active.first_append_ms = disk.unix_ms();
        }
        active.last_append_ms = disk.unix_ms();
        active.next = range.until;
        active.size = range.end;
        Ok(true)
    }
}
