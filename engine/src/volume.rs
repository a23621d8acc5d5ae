//! What the logs of one store share: the disk, the caches and the limits.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use async_lock::Semaphore;
use uuid::Uuid;

use crate::StoreConfig;
use crate::disk::{Disk, files};
use crate::epochs::Epochs;
use crate::error::Error;
use crate::segment::{self, Caches, Index, IndexFile, Scan, Segment};
use crate::side_file::SideFile;
use crate::space::Space;

/// How many logs may recover, and how many may write a checkpoint, at once. This keeps both from
/// crowding out live traffic.
const BACKGROUND_JOBS: usize = 8;

pub(crate) struct Volume<D: Disk> {
    pub disk: D,
    pub root: PathBuf,
    pub config: StoreConfig,
    pub caches: RefCell<Caches<D::File>>,
    pub space: Space,
    pub recoveries: Semaphore,
    pub checkpoints: Semaphore,
}

impl<D: Disk> Volume<D> {
    pub fn new(disk: D, root: PathBuf, config: StoreConfig) -> Volume<D> {
        Volume {
            disk,
            root,
            caches: RefCell::new(Caches::new(
                config.max_open_segments,
                config.index_cache_bytes,
            )),
            config,
            space: Space::default(),
            recoveries: Semaphore::new(BACKGROUND_JOBS),
            checkpoints: Semaphore::new(BACKGROUND_JOBS),
        }
    }

    /// A synced segment's index from its file, if there is a usable one. `file_bytes` is the size
    /// of the segment's own file.
    pub async fn load_index(
        &self,
        folder: &Path,
        topic_id: Uuid,
        segment: &Segment,
        file_bytes: u64,
    ) -> Option<Index> {
        if !IndexFile::is_kept_for(segment) {
            return None;
        }
        let loaded = files::load(&self.disk, &segment::index_path(folder, segment.base)).await;
        let bytes = loaded.inspect_err(|error| tracing::warn!("rebuilding an index: {error}"));
        let file = IndexFile::decode(&bytes.ok()??).ok()?;
        file.index_of(topic_id, segment, file_bytes)
    }

    /// A synced segment's index from its batches, each of which is verified on the way.
    pub async fn build_index(
        &self,
        mut scan: Scan<'_, D>,
        epochs: &Epochs,
        interval_bytes: u32,
    ) -> Result<Index, Error> {
        let base = scan.at().segment;
        let (mut segment, mut index) = (Segment::empty(base), Index::new(base, interval_bytes));
        while let Some(header) = scan.peek().await? {
            scan.check_epoch(&header, epochs)?;
            scan.batch(&header).await?;
            segment.extend(&mut index, &header, 0);
            scan.pass(&header);
        }
        Ok(index)
    }
}
