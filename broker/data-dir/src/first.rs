//! The first folder in `log.dirs`, which holds the node's identity and the metadata.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use penstock_metadata::NodeId;
use uuid::Uuid;

use crate::error::{DataDirError, Problem};
use crate::files::{create_folder, sync_folder};
use crate::format::{
    CLEAN_STOP, CLEAN_STOP_VERSION, CleanStop, IDENTITY, Identity, METADATA_LOG, METADATA_SNAPSHOT,
    QUORUM,
};
use crate::inspect::{Lock, inspect_first};
use crate::json::write_json;
use crate::second_cluster::SecondClusterMark;

/// A data folder that is checked, and locked for as long as this value lives.
#[derive(Debug)]
pub struct DataDir {
    path: PathBuf,
    node_id: NodeId,
    directory_id: Uuid,
    cluster_id: OnceLock<String>,
    _lock: Lock,
}

impl DataDir {
    /// Creates the folder for `node_id`, or checks that it is that node's.
    pub fn open(path: &Path, node_id: NodeId) -> Result<DataDir, DataDirError> {
        Self::claim(path, node_id).map_err(|problem| problem.at(path))
    }

    /// Whether a node has ever used the folder at `path`.
    pub fn exists(path: &Path) -> bool {
        path.join(IDENTITY).exists()
    }

    fn claim(path: &Path, node_id: NodeId) -> Result<DataDir, Problem> {
        create_folder(&std::path::absolute(path)?)?;
        let (lock, identity) = inspect_first(path, node_id)?;
        let identity = match identity {
            Some(identity) => identity.upgraded(path)?,
            None => Identity::new(node_id, None).write(path)?,
        };
        if !path.join(QUORUM).try_exists()? {
            // It will hold the users' credentials.
            DirBuilder::new().mode(0o700).create(path.join(QUORUM))?;
        }
        // A process that was killed may have left names that are visible but not yet durable.
        sync_folder(path)?;
        sync_folder(&path.join(QUORUM))?;
        Ok(DataDir::new(path, identity, lock))
    }

    pub(crate) fn new(path: &Path, identity: Identity, lock: Lock) -> DataDir {
        DataDir {
            path: path.to_owned(),
            node_id: identity.node_id,
            directory_id: identity.directory_id,
            cluster_id: identity.cluster_id.map(OnceLock::from).unwrap_or_default(),
            _lock: lock,
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn node_id(&self) -> NodeId {
        self.node_id
    }

    /// Tells this folder from any other that the node has had.
    pub fn directory_id(&self) -> Uuid {
        self.directory_id
    }

    /// The cluster that the folder belongs to, once it has joined one.
    pub fn cluster_id(&self) -> Option<&str> {
        self.cluster_id.get().map(String::as_str)
    }

    pub fn metadata_log(&self) -> PathBuf {
        self.path.join(METADATA_LOG)
    }

    pub fn metadata_snapshot(&self) -> PathBuf {
        self.path.join(METADATA_SNAPSHOT)
    }

    pub fn second_cluster_mark(&self) -> SecondClusterMark {
        SecondClusterMark {
            folder: self.path.clone(),
        }
    }

    /// The broker epoch of the last stop with everything synced. Every start gets a new epoch, so
    /// an old mark matches no later run and needn't be removed. An unreadable mark gives `None`.
    pub fn clean_epoch(&self) -> Option<i64> {
        let bytes = fs::read(self.path.join(CLEAN_STOP)).ok()?;
        let stop: CleanStop = serde_json::from_slice(&bytes).ok()?;
        (stop.version == CLEAN_STOP_VERSION).then_some(stop.broker_epoch)
    }

    /// Durably notes that every log was synced and closed in `broker_epoch`.
    pub fn mark_clean(&self, broker_epoch: i64) -> io::Result<()> {
        let stop = CleanStop {
            version: CLEAN_STOP_VERSION,
            broker_epoch,
        };
        write_json(&self.path.join(CLEAN_STOP), &stop)
    }

    /// Ties a folder that has no cluster yet to the one its metadata log has committed.
    pub fn join_cluster(&self, cluster_id: &str) -> Result<(), DataDirError> {
        let first = self.cluster_id.set(cluster_id.to_owned());
        assert!(first.is_ok(), "a data folder joins one cluster, once");
        let identity = Identity {
            directory_id: self.directory_id,
            cluster_id: Some(cluster_id.to_owned()),
            ..Identity::new(self.node_id, None)
        };
        let written = identity.write(&self.path).map(drop);
        written.map_err(|problem| problem.at(&self.path))
    }
}
