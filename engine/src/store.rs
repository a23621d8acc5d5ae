//! The partition folders that one thread looks after.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use uuid::Uuid;

use crate::disk::{Clock, Disk};
use crate::error::{At, Error};
use crate::log::Log;
use crate::producers::Producers;
use crate::recovery::Recovery;
use crate::side_file::SideFile;
use crate::volume::Volume;
use crate::{LeaderEpoch, LogConfig, Offset, StoreConfig, checkpoint};

/// Opens logs in the subfolders of one data folder.
///
/// Stores on several threads may share a data folder. The caller sees to it that each subfolder
/// has one user at a time: a running [`Log`], or one of the calls here.
pub struct Store<D: Disk> {
    volume: Rc<Volume<D>>,
    openings: Cell<u64>,
}

impl<D: Disk + Clock> Store<D> {
    /// A store in the existing folder `root`. Keep [`Store::run`] going beside its logs.
    pub async fn new(disk: D, root: PathBuf, config: StoreConfig) -> Store<D> {
        let volume = Volume::new(disk, root, config);
        volume
            .space
            .measure(&volume.disk, &volume.root, &volume.config)
            .await;
        Store {
            volume: Rc::new(volume),
            openings: Cell::new(0),
        }
    }

    /// Watches the free space, for ever. It may be dropped at any time.
    pub async fn run(&self) {
        let Volume {
            disk,
            root,
            config,
            space,
            ..
        } = &*self.volume;
        loop {
            space.outdated(disk).await;
            space.measure(disk, root, config).await;
        }
    }

    /// The disk under the store.
    pub fn disk(&self) -> &D {
        &self.volume.disk
    }

    /// Recovers the log in the subfolder `name`, or durably starts an empty one there. All that it
    /// holds is then synced. A batch with an epoch after `newest_epoch` counts as a bad batch.
    pub async fn open(
        &self,
        name: &str,
        topic_id: Uuid,
        newest_epoch: LeaderEpoch,
        config: LogConfig,
    ) -> Result<Log<D>, Error> {
        let folder = self.volume.root.join(name);
        let _turn = self.volume.recoveries.acquire().await;
        let recovered = Box::pin(
            self.recovery(&folder, topic_id, newest_epoch, &config)
                .run(),
        )
        .await?;
        let serial = self.openings.replace(self.openings.get() + 1);
        Ok(Log::new(
            self.volume.clone(),
            (folder, serial),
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
            .reset(start, Producers::decode(producers).unwrap_or_default())
            .await
    }

    /// The topic that a subfolder belongs to, unless its checkpoint is missing or damaged.
    pub async fn topic_id(&self, name: &str) -> Result<Option<Uuid>, Error> {
        let stored = checkpoint::load(self.disk(), &self.volume.root.join(name)).await?;
        Ok(stored.map(|summary| summary.topic_id))
    }

    /// Durably renames a subfolder, which frees its name at once.
    pub async fn rename(&self, name: &str, to: &str) -> Result<(), Error> {
        let Volume { disk, root, .. } = &*self.volume;
        let from = root.join(name);
        disk.rename(&from, &root.join(to))
            .await
            .at("rename", &from)?;
        disk.sync_folder(root).await.synced(root)
    }

    /// Deletes a subfolder. A crash can leave any part of it, so rename it first.
    pub async fn purge(&self, name: &str) -> Result<(), Error> {
        let folder = self.volume.root.join(name);
        self.disk()
            .remove_folder(&folder)
            .await
            .at("remove", &folder)
    }

    fn recovery<'a>(
        &'a self,
        folder: &'a Path,
        topic_id: Uuid,
        newest_epoch: LeaderEpoch,
        config: &LogConfig,
    ) -> Recovery<'a, D> {
        let (volume, index_interval_bytes) = (&*self.volume, config.index_interval_bytes);
        Recovery {
            volume,
            folder,
            topic_id,
            newest_epoch,
            index_interval_bytes,
        }
    }
}
