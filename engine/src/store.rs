//! The partition folders that one thread looks after.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join;
use uuid::Uuid;

use crate::counters::{Counters, Syncs};
use crate::disk::{Clock, Disk};
use crate::error::{At, Error};
use crate::identity::{self, Contents, Identity};
use crate::journal::ReplayOutcome;
use crate::log::Log;
use crate::recovery::{Recovered, Recovery};
use crate::scheduler::DiskSchedule;
use crate::side_file::SideFile;
use crate::snapshot::ProducerSnapshot;
use crate::volume::Volume;
use crate::{LeaderEpoch, LogConfig, Offset, StoreConfig};

/// Opens logs in the subfolders of one data folder.
///
/// Stores on several threads may share a data folder: see [`Store::share`]. The caller sees to it
/// that each subfolder has one user at a time: a running [`Log`], or one of the calls here.
pub struct Store<D: Disk> {
    volume: Rc<Volume<D>>,
    openings: Cell<u64>,
}

/// A data folder whose journals have been replayed, for [`Store::join`] on another thread.
#[derive(Clone, Debug)]
pub struct SharedFolder {
    pub(crate) root: PathBuf,
    pub(crate) config: StoreConfig,
    pub(crate) replay_outcome: Arc<ReplayOutcome>,
    pub(crate) schedule: Arc<DiskSchedule>,
}

impl<D: Disk + Clock> Store<D> {
    /// The first store in the existing folder `root`. It replays the journals that a crash has
    /// left there, whoever wrote them. Keep [`Store::run`] going beside its logs.
    pub async fn new(disk: D, root: PathBuf, config: StoreConfig) -> Store<D> {
        let replay_outcome = Arc::new(ReplayOutcome::replay(&disk, &root).await);
        Store::join(
            disk,
            SharedFolder {
                root,
                config,
                replay_outcome,
                schedule: Arc::default(),
            },
        )
        .await
    }

    /// Another store in the same folder, with the same limits, and a journal of its own.
    pub async fn join(disk: D, folder: SharedFolder) -> Store<D> {
        let volume = Volume::new(disk, folder);
        volume
            .space
            .measure(&volume.disk, &volume.root, &volume.config)
            .await;
        Store {
            volume: Rc::new(volume),
            openings: Cell::new(0),
        }
    }

    /// The handle from which [`Store::join`] makes further stores in this folder.
    pub fn share(&self) -> SharedFolder {
        SharedFolder {
            root: self.volume.root.clone(),
            config: self.volume.config.clone(),
            replay_outcome: self.volume.replay_outcome.clone(),
            schedule: self.volume.scheduler.schedule(),
        }
    }

    /// Writes the journal and watches the free space, for ever. Call it once. It may be dropped at
    /// any time, and the logs then sync by themselves.
    pub async fn run(&self) {
        let volume = &*self.volume;
        let watch = async {
            loop {
                volume.space.outdated(&volume.disk).await;
                let measured = volume
                    .space
                    .measure(&volume.disk, &volume.root, &volume.config);
                measured.await;
            }
        };
        join(volume.journal.run(volume), watch).await;
    }

    /// Stops using the journal and removes its files, so that the next start has none to replay.
    pub async fn close_journal(&self) {
        self.volume.journal.close().await;
    }

    /// The totals since the store was made.
    pub fn counters(&self) -> Counters {
        Counters {
            syncs: self.volume.syncs.get(),
            journal_writes: self.volume.journal.writes.get(),
            buffered_batches: self.volume.write_behind.batches.get(),
        }
    }

    /// The writes to the journal since the store was made.
    pub fn journal_syncs(&self) -> Syncs {
        self.volume.journal_syncs.borrow().clone()
    }

    /// The times that a log has synced its own segments since the store was made.
    pub fn segment_syncs(&self) -> Syncs {
        self.volume.segment_syncs.borrow().clone()
    }

    /// The disk under the store.
    pub fn disk(&self) -> &D {
        &self.volume.disk
    }

    /// Recovers the log in the subfolder `name`, or durably starts an empty one there. All that it
    /// holds is then synced. A batch with an epoch after `newest_epoch` counts as a bad batch.
    ///
    /// Segments that are [unidentified](Contents::Unidentified) are taken for this topic's.
    pub async fn open(
        &self,
        name: &str,
        topic_id: Uuid,
        newest_epoch: LeaderEpoch,
        config: LogConfig,
    ) -> Result<Log<D>, Error> {
        let folder = self.volume.root.join(name);
        let _permit = self.volume.recoveries.acquire().await;
        let recovery = self.recovery(&folder, topic_id, newest_epoch, &config);
        let recovered = Box::pin(self.recover(&recovery)).await?;
        self.volume.stopped.borrow_mut().remove(&folder);
        let serial = self.openings.replace(self.openings.get() + 1);
        Ok(Log::new(
            self.volume.clone(),
            folder,
            serial,
            config,
            recovered,
        ))
    }

    /// Durably removes the batch that holds `offset`, and all after it, from a log that isn't
    /// open. Its producers and epochs go back with it.
    ///
    /// Bytes of a [`Slice`](crate::Slice) past the cut may turn to zeros, even in a socket.
    pub async fn truncate(&self, name: &str, topic_id: Uuid, offset: Offset) -> Result<(), Error> {
        let folder = self.volume.root.join(name);
        let recovery = self.recovery(
            &folder,
            topic_id,
            LeaderEpoch(i32::MAX),
            &LogConfig::default(),
        );
        recovery.truncate(offset).await
    }

    /// Lets a log open whose active segment is short or missing, which [`Store::open`] refuses as
    /// [`Error::Damaged`]. The log then ends where its checkpoint or hint does, and may once have
    /// been longer. Returns false if that isn't what is wrong with it.
    pub async fn salvage(&self, name: &str, topic_id: Uuid) -> Result<bool, Error> {
        let folder = self.volume.root.join(name);
        let config = LogConfig::default();
        let recovery = self.recovery(&folder, topic_id, LeaderEpoch(i32::MAX), &config);
        recovery.salvage().await
    }

    /// Has a log that isn't open keep all that a damaged journal has left of it, with a damaged
    /// range for each batch that is gone. Without this, [`Store::open`] cuts it at the first such
    /// batch, which suits a log that can copy the rest from a peer.
    pub async fn keep_journaled(&self, name: &str, topic_id: Uuid) -> Result<(), Error> {
        let folder = self.volume.root.join(name);
        let config = LogConfig::default();
        let _permit = self.volume.recoveries.acquire().await;
        let identity = Identity::load(self.disk(), &folder).await?;
        let ends = identity.and_then(|it| it.journal_loss).unwrap_or_default();
        let Some(last) = ends.last() else {
            return Ok(());
        };
        let recovery = self.recovery(&folder, topic_id, last.epoch, &config);
        Box::pin(recovery.keep_until(&ends)).await
    }

    /// Durably empties a log that isn't open, and has it begin at `start`. A crash meanwhile leaves
    /// the new log, or a prefix of the old one with every batch that ends at or before `start`.
    ///
    /// `producers` is from [`Log::producers_before`]. Any other bytes stand for none.
    pub async fn reset(
        &self,
        name: &str,
        topic_id: Uuid,
        start: Offset,
        producers: &[u8],
    ) -> Result<(), Error> {
        let folder = self.volume.root.join(name);
        let recovery = self.recovery(
            &folder,
            topic_id,
            LeaderEpoch(i32::MAX),
            &LogConfig::default(),
        );
        recovery
            .reset(
                start,
                ProducerSnapshot::decode(producers).unwrap_or_default(),
            )
            .await
    }

    /// Gives a log that isn't open the journal entries that [`Store::new`] failed to replay, as on
    /// a full disk. [`Store::open`] does this too. Until then the log's segments may be short of
    /// records that aren't lost, which [`Store::inspect`] can't tell from a loss.
    pub async fn finish_replay(&self, name: &str) -> Result<(), Error> {
        let folder = self.volume.root.join(name);
        let _permit = self.volume.recoveries.acquire().await;
        Box::pin(self.volume.replay_outcome.finish(self.disk(), &folder)).await
    }

    /// What a subfolder holds, which need not exist. Nothing is written.
    pub async fn inspect(&self, name: &str) -> Result<Contents, Error> {
        identity::inspect(self.disk(), &self.volume.root.join(name)).await
    }

    /// The topic that a subfolder's log belongs to, if it has one and anything there says.
    pub async fn topic_id(&self, name: &str) -> Result<Option<Uuid>, Error> {
        Ok(match self.inspect(name).await? {
            Contents::Log { topic_id, .. } => Some(topic_id),
            Contents::Nothing | Contents::Unidentified { .. } => None,
        })
    }

    /// Durably renames a subfolder, which frees its name at once.
    pub async fn rename(&self, name: &str, to: &str) -> Result<(), Error> {
        let Volume { disk, root, .. } = &*self.volume;
        let from = root.join(name);
        self.volume.stopped.borrow_mut().remove(&from);
        disk.rename(&from, &root.join(to))
            .await
            .at("rename", &from)?;
        self.sync_names().await
    }

    /// Makes it durable which subfolders there are, as after a [purge](Store::purge).
    pub async fn sync_names(&self) -> Result<(), Error> {
        let Volume { disk, root, .. } = &*self.volume;
        disk.sync_folder(root).await.synced(root)
    }

    /// Deletes a subfolder. A crash can leave any part of it, so rename it first.
    pub async fn purge(&self, name: &str) -> Result<(), Error> {
        let folder = self.volume.root.join(name);
        self.volume.stopped.borrow_mut().remove(&folder);
        self.disk()
            .remove_folder(&folder)
            .await
            .at("remove", &folder)
    }

    /// Recovers a log unless it is another topic's, and brings its identity file up to date.
    async fn recover(&self, recovery: &Recovery<'_, D>) -> Result<Recovered, Error> {
        let disk = self.disk();
        let folder = recovery.folder;
        let stored = Identity::load(disk, folder).await?;
        if stored
            .as_ref()
            .is_some_and(|it| it.topic_id != recovery.topic_id)
            && let Contents::Log { topic_id, .. } = identity::inspect(disk, folder).await?
            && topic_id != recovery.topic_id
        {
            let path = folder.to_owned();
            return Err(Error::OtherTopic { path, topic_id });
        }
        let recovered = recovery.run().await?;
        let current = Identity::of(&recovered.summary);
        if stored.as_ref() != Some(&current) {
            current.refresh(disk, folder).await?;
        }
        Ok(recovered)
    }

    fn recovery<'a>(
        &'a self,
        folder: &'a Path,
        topic_id: Uuid,
        newest_epoch: LeaderEpoch,
        config: &LogConfig,
    ) -> Recovery<'a, D> {
        let volume = &*self.volume;
        let index_interval_bytes = config.index_interval_bytes;
        Recovery {
            volume,
            folder,
            topic_id,
            newest_epoch,
            index_interval_bytes,
        }
    }
}
