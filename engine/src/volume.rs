//! What the logs of one store share: the disk, the journal, the scheduler, the caches and the
//! limits.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_lock::Semaphore;
use uuid::Uuid;

use crate::checkpoint::Summary;
use crate::disk::{Disk, files};
use crate::epochs::Epochs;
use crate::error::Error;
use crate::journal::{Journal, PinnedLogs, ReplayOutcome};
use crate::log::WriteBehind;
use crate::scheduler::Scheduler;
use crate::segment::{self, CacheKey, Caches, Index, IndexFile, Point, Scan, Segment};
use crate::side_file::SideFile;
use crate::space::Space;
use crate::transactions::Transactions;
use crate::{Offset, SharedFolder, StoreConfig, Syncs};

/// How many logs may recover, and how many may write a checkpoint or a hint, at once. This keeps
/// them from crowding out live traffic.
const BACKGROUND_JOBS: usize = 8;

/// An index that was made from a segment's batches.
pub(crate) struct BuiltIndex {
    pub index: Index,
    /// For each damaged range that transactions were open at: from the first of them to the range.
    pub undecided: Vec<Range<Offset>>,
}

/// What a log knew when it stopped with records beyond its checkpoint.
#[derive(Clone)]
pub(crate) struct StoppedLog {
    pub summary: Summary,
    /// No write before this was torn.
    pub written: Point,
}

pub(crate) struct Volume<D: Disk> {
    pub disk: D,
    pub root: PathBuf,
    pub config: StoreConfig,
    pub caches: RefCell<Caches<D::File>>,
    pub space: Space,
    pub journal: Journal,
    pub scheduler: Scheduler,
    pub replay_outcome: Arc<ReplayOutcome>,
    pub pinned: PinnedLogs,
    pub write_behind: WriteBehind,
    /// By folder, until the log is open again or its folder goes.
    pub stopped: RefCell<BTreeMap<PathBuf, StoppedLog>>,
    /// How many times a segment has been synced.
    pub syncs: Cell<u64>,
    pub journal_syncs: RefCell<Syncs>,
    pub segment_syncs: RefCell<Syncs>,
    pub recoveries: Semaphore,
    pub checkpoints: Semaphore,
    /// For checkpoints that somebody waits for, which mustn't queue behind the paced ones.
    pub urgent_checkpoints: Semaphore,
    pub hints: Semaphore,
    pub hints_booked_until: Cell<Duration>,
    /// One log is compacted at a time, which bounds the memory and the disk that it takes.
    pub compactions: Semaphore,
}

impl<D: Disk> Volume<D> {
    pub fn new(disk: D, folder: SharedFolder) -> Volume<D> {
        let SharedFolder {
            root,
            config,
            replay_outcome,
            schedule,
        } = folder;
        Volume {
            disk,
            root,
            caches: RefCell::new(Caches::new(
                config.max_open_segments,
                config.index_cache_bytes,
            )),
            journal: Journal::new(config.journal_bytes),
            scheduler: Scheduler::new(schedule),
            replay_outcome,
            pinned: PinnedLogs::default(),
            write_behind: WriteBehind::default(),
            stopped: RefCell::default(),
            syncs: Cell::default(),
            journal_syncs: RefCell::default(),
            segment_syncs: RefCell::default(),
            config,
            space: Space::default(),
            recoveries: Semaphore::new(BACKGROUND_JOBS),
            checkpoints: Semaphore::new(BACKGROUND_JOBS),
            hints_booked_until: Cell::default(),
            hints: Semaphore::new(BACKGROUND_JOBS),
            urgent_checkpoints: Semaphore::new(BACKGROUND_JOBS),
            compactions: Semaphore::new(1),
        }
    }

    /// See [`StoreConfig::piece_bytes`].
    pub fn piece_bytes(&self) -> u64 {
        self.config.piece_bytes.get().into()
    }

    /// Caches a segment's file. The one that it displaces is dropped with the caches unborrowed.
    pub fn cache_file(&self, key: CacheKey, file: D::File) {
        let displaced = self.caches.borrow_mut().keep_file(key, file);
        drop(displaced);
    }

    /// Removes a segment from the caches. Its file is dropped with the caches unborrowed.
    pub fn evict(&self, key: CacheKey) {
        let file = self.caches.borrow_mut().forget(key);
        drop(file);
    }

    /// A synced segment's index from its file, if there is a usable one. `file_bytes` is the most
    /// that it may cover.
    pub async fn load_index(
        &self,
        folder: &Path,
        topic_id: Uuid,
        segment: &Segment,
        file_bytes: u64,
    ) -> Option<Index> {
        let loaded = files::load(&self.disk, &segment::index_path(folder, segment.base)).await;
        let bytes = loaded.inspect_err(|error| {
            tracing::warn!(
                path = %folder.display(),
                "rebuilding an index: {error}"
            )
        });
        let file = IndexFile::decode(&bytes.ok()??).ok()?;
        file.index_of(topic_id, segment, file_bytes)
    }

    /// A synced segment's index from its batches, each of which is verified on the way. They must
    /// end at `next`.
    pub async fn build_index(
        &self,
        mut scan: Scan<'_, D>,
        next: Offset,
        epochs: &Epochs,
        interval_bytes: u32,
    ) -> Result<BuiltIndex, Error> {
        let base = scan.at().segment;
        let mut segment = Segment::empty(base);
        let mut index = Index::new(base, interval_bytes);
        let mut transactions = Transactions::default();
        let mut undecided = Vec::new();
        while let Some(header) = scan.peek().await? {
            if let Some(range) = scan.damage().filter(|range| !range.has_placeholder) {
                undecided.extend(transactions.abandon_open().map(|first| first..range.from));
            }
            scan.check_epoch(&header, epochs)?;
            let batch = scan.batch(&header).await?;
            segment.extend(&mut index, &batch, &mut transactions, 0);
            transactions.settle(segment.next);
            scan.pass(&header);
        }
        let found = segment.next;
        if found != next {
            return Err(scan.damaged(format!("it ends at offset {found} where {next} belongs")));
        }
        Ok(BuiltIndex { index, undecided })
    }
}
