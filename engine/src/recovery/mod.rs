//! Brings a partition's folder from whatever a crash left to a log that is wholly synced.
//!
//! What the checkpoint covers is trusted once the files' sizes agree with it. Only the rest is
//! read. A fault in what is known to have been durable becomes a damaged range, and the log is cut
//! at any other. A crash during recovery leaves a folder that recovers to the same log, or to a
//! longer one.

mod cut_file;
mod damage;
mod replay;
mod swap;
mod tail;
mod truncate;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use uuid::Uuid;

pub(crate) use self::swap::finish_swap;
use self::tail::{Tail, has_tail};
use crate::checkpoint::{self, Summary};
use crate::cleanup::Swap;
use crate::disk::{Clock, Disk, files};
use crate::error::{At, Error};
use crate::identity::Identity;
use crate::segment::{
    self, CUT_EXTENSION, INDEX_EXTENSION, Index, IndexFile, LOG_EXTENSION, Point, Scan,
};
use crate::side_file::SideFile;
use crate::volume::Volume;
use crate::{LeaderEpoch, Offset};

/// The sizes of a folder's segment files, by base offset.
type Sizes = BTreeMap<Offset, u64>;

pub(crate) struct Recovery<'a, D: Disk> {
    pub volume: &'a Volume<D>,
    pub folder: &'a Path,
    pub topic_id: Uuid,
    /// No batch can have a later epoch than this.
    pub newest_epoch: LeaderEpoch,
    pub index_interval_bytes: u32,
}

/// A log that is wholly synced.
pub(crate) struct Recovered {
    pub summary: Summary,
    pub active_index: Index,
    /// Where the checkpoint on disk ends.
    pub checkpointed: Point,
    /// Whether the side files fall short, so that the next opening would repeat this one's work.
    pub needs_checkpoint: bool,
}

impl<D: Disk + Clock> Recovery<'_, D> {
    pub async fn run(&self) -> Result<Recovered, Error> {
        let mut stored = self.load_checkpoint().await?;
        let mut has_swapped = false;
        self.check_journal(stored.as_ref()).await?;
        if let Some(stored) = &mut stored
            && let Some(swap) = stored.compaction.swap.take()
        {
            self.finish_named_swap(stored, &swap).await?;
            has_swapped = true;
        }
        let sizes = self.list_segments(stored.as_ref()).await?;
        let Some(mut summary) = stored else {
            return self.run_without_checkpoint(&sizes).await;
        };
        let start = summary.start();
        self.check_covered(&mut summary, &sizes).await?;
        self.remove_before(start, &sizes).await?;

        let checkpointed = summary.end();
        let (mut index, rebuilt) = self
            .active_index(&mut summary, sizes[&checkpointed.segment])
            .await?;
        let has_tail = has_tail(&sizes, checkpointed);
        if let Tail::Covered = Box::pin(self.recover_tail(&mut summary, &mut index, &sizes)).await?
        {
            return Box::pin(self.run()).await;
        }
        // A process that was killed may have left names unsynced, the checkpoint's among them.
        self.sync_folder().await?;
        Ok(Recovered {
            needs_checkpoint: (has_tail || rebuilt || has_swapped)
                || summary.start() != start
                || summary.damage.additions > 0,
            summary,
            active_index: index,
            checkpointed,
        })
    }

    /// Finishes the swap that the checkpoint names, in the folder and in its summary.
    async fn finish_named_swap(&self, stored: &mut Summary, swap: &Swap) -> Result<(), Error> {
        // A process that was killed may not have synced the checkpoint's name.
        self.sync_folder().await?;
        let old = stored.apply(swap);
        finish_swap(&self.volume.disk, self.folder, &swap.segment, &old).await
    }

    async fn load_checkpoint(&self) -> Result<Option<Summary>, Error> {
        match checkpoint::load_and_reconcile(&self.volume.disk, self.folder, self.topic_id).await? {
            Some(other) if other.topic_id != self.topic_id => Err(Error::OtherTopic {
                path: self.folder.into(),
                topic_id: other.topic_id,
            }),
            stored => Ok(stored),
        }
    }

    /// Sees to it that no journal has records that the segments may lack.
    async fn check_journal(&self, stored: Option<&Summary>) -> Result<(), Error> {
        let volume = self.volume;
        let incarnation = match stored {
            Some(stored) => Some(stored.incarnation),
            None => (Identity::load(&volume.disk, self.folder).await?).map(|it| it.incarnation),
        };
        if let Some(incarnation) = incarnation {
            let released = (volume.pinned).release(&volume.disk, self.folder, incarnation);
            Box::pin(released).await?;
        }
        Box::pin(volume.replay_outcome.finish(&volume.disk, self.folder)).await
    }

    /// Returns the log a new incarnation after its tail is cut, so that replay ignores the
    /// journal's older entries. There are entries beyond the cut only if damage caused it, so a
    /// full disk, which is the likelier cause, needn't keep the log closed.
    async fn renew_incarnation(&self, summary: &mut Summary) -> Result<(), Error> {
        let earlier = std::mem::replace(&mut summary.incarnation, Uuid::new_v4());
        match checkpoint::save(&self.volume.disk, self.folder, summary.encode()).await {
            Err(error) if error.is_shortage() => summary.incarnation = earlier,
            saved => saved?,
        }
        Ok(())
    }

    /// Recovers a log that has no checkpoint. A torn tail can't be told from damage then, so
    /// nothing is cut, except an incomplete last batch in the last segment.
    async fn run_without_checkpoint(&self, sizes: &Sizes) -> Result<Recovered, Error> {
        let disk = &self.volume.disk;
        let start = sizes.keys().next().copied().unwrap_or_default();
        let mut summary = Summary::empty(self.topic_id, start);
        let mut index = Index::new(start, self.index_interval_bytes);
        if sizes.is_empty() {
            let path = segment::log_path(self.folder, start);
            let file = disk.create(&path).await.at("create", &path)?;
            disk.sync(&file).await.synced(&path)?;
        } else if sizes.values().any(|size| *size > 0) {
            tracing::warn!(
                path = %self.folder.display(),
                "{} has no usable checkpoint: reading it all",
                self.folder.display()
            );
        }
        match self.replay(&mut summary, &mut index, sizes).await {
            Err(torn @ Error::Damaged { .. }) if self.ends_inside(summary.end(), sizes).await? => {
                self.cut_tail(&summary, sizes, &torn).await?;
            }
            replayed => replayed?,
        }

        // Nothing says that the index was made from the bytes that are there now.
        let active = *summary.active();
        files::remove(disk, &segment::index_path(self.folder, active.base)).await?;
        // A checkpoint implies that its segments and its folder exist, so sync their names first.
        self.sync_folder().await?;
        disk.sync_folder(&self.volume.root)
            .await
            .synced(&self.volume.root)?;
        self.save(&summary).await?;
        Ok(Recovered {
            needs_checkpoint: IndexFile::is_kept_for(&active, &index),
            summary,
            active_index: index,
            checkpointed: active.end(),
        })
    }

    /// Lists the segments, making the folder if need be, and clears away what a crash left over.
    async fn list_segments(&self, stored: Option<&Summary>) -> Result<Sizes, Error> {
        let disk = &self.volume.disk;
        let entries = match disk.list(self.folder).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                disk.create_folder(self.folder)
                    .await
                    .at("create", self.folder)?;
                Vec::new()
            }
            listed => listed.at("list", self.folder)?,
        };
        let mut sizes = Sizes::new();
        for (name, size) in &entries {
            if let Some((base, LOG_EXTENSION)) = segment::parse_name(name) {
                sizes.insert(base, *size);
            }
        }
        // The index of a missing segment still tells which of its transactions were aborted.
        let is_named = |base| {
            stored
                .and_then(|it| it.segment_at(base))
                .is_some_and(|it| it.base == base && it.size > 0)
        };
        for (name, _) in &entries {
            let left_over = match segment::parse_name(name) {
                Some((base, INDEX_EXTENSION)) => !sizes.contains_key(&base) && !is_named(base),
                Some((offset, extension)) if extension.ends_with(CUT_EXTENSION) => {
                    stored.is_some_and(|it| offset < it.visible_start())
                        || cut_file::has_cut_expired(extension, disk.unix_ms())
                }
                _ => Path::new(name)
                    .extension()
                    .is_some_and(|last| last == files::UNFINISHED),
            };
            if left_over {
                files::remove(disk, &self.folder.join(name)).await?;
            }
        }
        Ok(sizes)
    }

    /// Removes the segments that a reset has left below the checkpoint's start.
    async fn remove_before(&self, start: Offset, sizes: &Sizes) -> Result<(), Error> {
        if sizes.range(..start).next().is_some() {
            // A process that was killed may not have synced the checkpoint's name.
            self.sync_folder().await?;
        }
        for (&base, _) in sizes.range(..start) {
            self.remove_segment(base).await?;
        }
        Ok(())
    }

    async fn remove_segment(&self, base: Offset) -> Result<(), Error> {
        files::remove(&self.volume.disk, &segment::index_path(self.folder, base)).await?;
        files::remove(&self.volume.disk, &segment::log_path(self.folder, base)).await
    }

    /// The index of the active segment up to the checkpoint's end, and whether its file has to be
    /// rewritten.
    async fn active_index(
        &self,
        summary: &mut Summary,
        file_bytes: u64,
    ) -> Result<(Index, bool), Error> {
        let volume = self.volume;
        let segment = *summary.active();
        let loaded = volume.load_index(self.folder, self.topic_id, &segment, file_bytes);
        if let Some(index) = loaded.await {
            return Ok((index, false));
        }
        // An index file that is ahead of its segment would pass for valid once the segment had
        // grown.
        files::remove(
            &volume.disk,
            &segment::index_path(self.folder, segment.base),
        )
        .await?;
        let built = loop {
            let scan = self.scan(segment.start(), segment.size.into()).await?;
            let scan = scan.around(summary.damage.within(&segment));
            let epochs = &summary.epochs;
            match volume
                .build_index(scan, segment.next, epochs, self.index_interval_bytes)
                .await
            {
                Ok(built) => break built,
                Err(error) => self.record_damage(summary, error).await?,
            }
        };
        let index = summary.accept_index(built);
        let is_kept = IndexFile::is_kept_for(&segment, &index);
        Ok((index, is_kept))
    }

    /// Whether the last segment ends inside the batch that starts at `at`.
    async fn ends_inside(&self, at: Point, sizes: &Sizes) -> Result<bool, Error> {
        match sizes.last_key_value() {
            Some((&base, &size)) if base == at.segment => {
                self.scan(at, size).await?.is_cut_short().await
            }
            _ => Ok(false),
        }
    }

    /// Durably removes everything after `end`, newest first.
    async fn cut(&self, end: Point, sizes: &Sizes) -> Result<(), Error> {
        let disk = &self.volume.disk;
        for (&base, _) in sizes
            .iter()
            .rev()
            .take_while(|(base, _)| **base > end.segment)
        {
            self.remove_segment(base).await?;
        }
        // The index may cover bytes that are about to be replaced by others.
        files::remove(disk, &segment::index_path(self.folder, end.segment)).await?;
        self.sync_folder().await?;
        let path = segment::log_path(self.folder, end.segment);
        let file = match self.file_if_present(end.segment).await? {
            Some(file) => file,
            None => disk.create(&path).await.at("create", &path)?,
        };
        disk.truncate(&file, end.position.into())
            .await
            .at("truncate", &path)?;
        disk.sync(&file).await.synced(&path)
    }

    async fn synced_file(&self, base: Offset) -> Result<D::File, Error> {
        let disk = &self.volume.disk;
        let path = segment::log_path(self.folder, base);
        let file = disk.open(&path).await.at("open", &path)?;
        disk.sync(&file).await.synced(&path)?;
        Ok(file)
    }

    async fn scan(&self, from: Point, end: u64) -> Result<Scan<'_, D>, Error> {
        let file = self.file_if_present(from.segment).await?;
        let path = segment::log_path(self.folder, from.segment);
        Ok(Scan::of_maybe_missing(
            &self.volume.disk,
            file,
            path,
            from,
            end,
        ))
    }

    async fn file_if_present(&self, base: Offset) -> Result<Option<D::File>, Error> {
        let path = segment::log_path(self.folder, base);
        match self.volume.disk.open(&path).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            opened => opened.at("open", &path).map(Some),
        }
    }

    async fn save(&self, summary: &Summary) -> Result<(), Error> {
        checkpoint::save(&self.volume.disk, self.folder, summary.encode()).await?;
        self.sync_folder().await
    }

    async fn sync_folder(&self) -> Result<(), Error> {
        self.volume
            .disk
            .sync_folder(self.folder)
            .await
            .synced(self.folder)
    }
}
