//! Applies committed entries to the image, and keeps its snapshot.
//!
//! The image lives in memory: a start loads the snapshot and applies the log after it. The
//! snapshot is a [`file`] with one frame, a [`StoredSnapshot`], and is replaced whole. It is
//! durable before Raft hears of it, since Raft then purges the entries it covers.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use penstock_data_dir::is_disk_full;
use penstock_metadata::{Image, Outcome};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use super::file::{self, HEADER_BYTES};
use super::format::{Entry, LogId, Proposal, Quorum, SNAPSHOT_MAGIC, SnapshotMeta, StoredSnapshot};
use super::mirror::{self, Files};

pub(crate) type SnapshotData = Arc<Image>;
pub(crate) type Snapshot = SnapshotOf<Quorum, SnapshotData>;

pub(crate) struct StateMachine {
    path: PathBuf,
    /// The last entry and the last membership applied.
    pub applied: SnapshotMeta,
    pub image: watch::Sender<Arc<Image>>,
    saved: Option<Snapshot>,
    /// The snapshot as it was loaded, until it is mended.
    files: Option<Files>,
}

impl StateMachine {
    /// Starts from the snapshot at `path`, or from nothing if there is none.
    pub(crate) fn load(path: &Path) -> io::Result<StateMachine> {
        let mut machine = StateMachine {
            path: path.to_owned(),
            applied: SnapshotMeta::default(),
            image: watch::Sender::default(),
            saved: None,
            files: None,
        };
        if let Some(mut contents) = mirror::read(path, SNAPSHOT_MAGIC)? {
            let empty = || file::damaged(path, HEADER_BYTES as u64, "it holds no snapshot");
            let StoredSnapshot { meta, image } = contents.values.pop().ok_or_else(empty)?;
            machine.restore(Snapshot {
                meta,
                snapshot: image,
            });
            machine.files = Some(contents.files);
        }
        Ok(machine)
    }

    /// Makes the snapshot and its copy whole again.
    pub(crate) fn mend(&mut self) -> io::Result<()> {
        self.files
            .take()
            .map_or(Ok(()), |files| files.mend(0).map(drop))
    }

    fn restore(&mut self, snapshot: Snapshot) {
        self.applied = snapshot.meta.clone();
        self.image.send_replace(snapshot.snapshot.clone());
        self.saved = Some(snapshot);
    }

    async fn save(&mut self, meta: SnapshotMeta, image: Arc<Image>) -> io::Result<Snapshot> {
        let snapshot = Snapshot {
            meta: meta.clone(),
            snapshot: image.clone(),
        };
        let path = self.path.clone();
        spawn_blocking(move || write_snapshot(&path, meta, image)).await??;
        Ok(self.saved.insert(snapshot).clone())
    }

    pub(crate) fn apply_entry(&mut self, entry: &Entry) -> Option<Outcome> {
        self.applied.last_log_id = Some(entry.log_id);
        if let EntryPayload::Membership(members) = &entry.payload {
            self.applied.last_membership =
                StoredMembership::new(Some(entry.log_id), members.clone());
        }
        let mut outcome = None;
        self.image
            .send_modify(|image| outcome = advance(Arc::make_mut(image), entry));
        outcome
    }
}

/// Applies the next committed entry.
pub(crate) fn advance(image: &mut Image, entry: &Entry) -> Option<Outcome> {
    let Entry { log_id, payload } = entry;
    image.version = log_id.index;
    match payload {
        EntryPayload::Normal(Proposal::Command(command)) => {
            return Some(image.apply(log_id.index, command));
        }
        EntryPayload::Normal(Proposal::FormCluster { id, founders })
            if image.cluster_id.is_empty() =>
        {
            image.cluster_id = id.clone();
            image.founders = founders.clone();
        }
        _ => {}
    }
    None
}

pub(crate) fn write_snapshot(path: &Path, meta: SnapshotMeta, image: Arc<Image>) -> io::Result<()> {
    mirror::replace(path, SNAPSHOT_MAGIC, &[StoredSnapshot { meta, image }], 0).map(drop)
}

impl RaftStateMachine<Quorum> for StateMachine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = SavedSnapshot;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Quorum>)> {
        Ok((
            self.applied.last_log_id,
            self.applied.last_membership.clone(),
        ))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Quorum>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let outcome = self.apply_entry(&entry);
            if let Some(responder) = responder {
                responder.send(outcome);
            }
            // Replaying a long log must leave time for heartbeats.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<SavedSnapshot> {
        match self.get_snapshot_builder().await {
            SavedSnapshot(Err(error)) if is_disk_full(&error) && !force => {
                tracing::warn!("putting off a metadata snapshot: {error}");
                None
            }
            builder => Some(builder),
        }
    }

    async fn get_snapshot_builder(&mut self) -> SavedSnapshot {
        let image = self.image.borrow().clone();
        SavedSnapshot(
            self.save(self.applied.clone(), image)
                .await
                .map_err(Arc::new),
        )
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, image: Arc<Image>) -> io::Result<()> {
        let snapshot = self.save(meta.clone(), image).await?;
        self.restore(snapshot);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.saved.clone())
    }
}

/// A snapshot that is already written. Raft takes any error from a builder as fatal, so the
/// writing comes first, when a full disk can still put the snapshot off.
pub(crate) struct SavedSnapshot(Result<Snapshot, Arc<io::Error>>);

impl RaftSnapshotBuilder<Quorum> for SavedSnapshot {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.0.clone().map_err(io::Error::other)
    }
}
