//! The data folder: whose it is, and that only one process uses it.
//!
//! ```text
//! identity.json    {"version":1,"node_id":1,"directory_id":"<uuid>","cluster_id":"<base64>"}
//! clean-stop.json  {"version":1,"broker_epoch":7}, once the broker has stopped cleanly
//! journal/         appends that may be durable nowhere else yet
//! quorum/          the metadata log and snapshot
//! <topic>-<n>/     a partition
//! ```
//!
//! A folder is set up in three durable steps: the identity with a null cluster id, the metadata
//! log, and the identity with the cluster id that the log committed. A start after a crash
//! resumes them. Once the identity names a cluster, a missing log is a loss and not a new cluster.
//!
//! The lock is an `flock` on the folder itself, so opening a folder that is set up needs no free
//! space, and refusing one leaves nothing behind.

#[cfg(test)]
mod tests;

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::OnceLock,
};

use rustix::fs::Access;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::metadata::{NodeId, check_topic_name};

const FORMAT_VERSION: u32 = 1;
const IDENTITY: &str = "identity.json";
const CLEAN_STOP: &str = "clean-stop.json";
const QUORUM: &str = "quorum";
const METADATA_LOG: &str = "quorum/log";
const METADATA_SNAPSHOT: &str = "quorum/snapshot";
const KAFKA_FILES: [&str; 3] = [
    "meta.properties",
    "bootstrap.checkpoint",
    "__cluster_metadata-0/quorum-state",
];

/// Why a data folder can't be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the data folder {}: {problem}", path.display())]
pub(crate) struct DataDirError {
    path: PathBuf,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not a folder")]
    NotAFolder,
    #[error("it is not writable: {0}")]
    Unwritable(io::Error),
    #[error("another process is using it")]
    Locked,
    #[error("it belongs to Apache Kafka (it has {0}); set log.dirs to an empty folder")]
    Kafka(&'static str),
    #[error("it has format version {0}, and this Penstock reads only version {FORMAT_VERSION}")]
    Version(u32),
    #[error("{IDENTITY} is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
    #[error("it belongs to node {owner}, but node.id is {node}")]
    OtherNode { owner: NodeId, node: NodeId },
    #[error("it holds {found}, but {missing} is missing; restore that, or use an empty folder")]
    Incomplete {
        found: String,
        missing: &'static str,
    },
}

#[derive(Serialize, Deserialize)]
struct Identity {
    version: u32,
    node_id: NodeId,
    directory_id: Uuid,
    cluster_id: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct CleanStop {
    version: u32,
    broker_epoch: i64,
}

/// A data folder that is checked, and locked for as long as this value lives.
#[derive(Debug)]
pub(crate) struct DataDir {
    path: PathBuf,
    node_id: NodeId,
    directory_id: Uuid,
    cluster_id: OnceLock<String>,
    _lock: Lock,
}

impl DataDir {
    /// Creates the folder for `node_id`, or checks that it is that node's.
    pub(crate) fn open(path: &Path, node_id: NodeId) -> Result<DataDir, DataDirError> {
        Self::claim(path, node_id).map_err(|problem| DataDirError {
            path: path.to_owned(),
            problem,
        })
    }

    /// Whether a node has ever used the folder at `path`.
    pub(crate) fn exists(path: &Path) -> bool {
        path.join(IDENTITY).exists()
    }

    fn claim(path: &Path, node_id: NodeId) -> Result<DataDir, Problem> {
        create_folder(&std::path::absolute(path)?)?;
        if !path.is_dir() {
            return Err(Problem::NotAFolder);
        }
        let lock = Lock::take(path)?;
        if let Some(name) = KAFKA_FILES.iter().find(|name| path.join(name).exists()) {
            return Err(Problem::Kafka(name));
        }
        let identity = Identity::read(path)?;
        if let Some(owner) = identity.as_ref().map(|identity| identity.node_id)
            && owner != node_id
        {
            return Err(Problem::OtherNode {
                owner,
                node: node_id,
            });
        }
        check_complete(path, identity.as_ref())?;
        rustix::fs::access(path, Access::WRITE_OK | Access::EXEC_OK)
            .map_err(|errno| Problem::Unwritable(errno.into()))?;

        let identity = match identity {
            Some(identity) => identity,
            None => Identity::write(path, node_id, Uuid::new_v4(), None)?,
        };
        create_folder(&path.join(QUORUM))?;
        // A process that was killed may have left names that are visible but not yet durable.
        sync_folder(path)?;
        sync_folder(&path.join(QUORUM))?;
        Ok(DataDir {
            path: path.to_owned(),
            node_id,
            directory_id: identity.directory_id,
            cluster_id: identity.cluster_id.map(OnceLock::from).unwrap_or_default(),
            _lock: lock,
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn node_id(&self) -> NodeId {
        self.node_id
    }

    /// Tells this folder from any other that the node has had.
    pub(crate) fn directory_id(&self) -> Uuid {
        self.directory_id
    }

    /// The cluster that the folder belongs to, once it has joined one.
    pub(crate) fn cluster_id(&self) -> Option<&str> {
        self.cluster_id.get().map(String::as_str)
    }

    pub(crate) fn metadata_log(&self) -> PathBuf {
        self.path.join(METADATA_LOG)
    }

    pub(crate) fn metadata_snapshot(&self) -> PathBuf {
        self.path.join(METADATA_SNAPSHOT)
    }

    /// The broker epoch of the last stop with everything synced. Every start gets a new epoch, so
    /// an old mark vouches for nothing and needn't be removed. One that can't be read is none.
    pub(crate) fn clean_epoch(&self) -> Option<i64> {
        let bytes = fs::read(self.path.join(CLEAN_STOP)).ok()?;
        let stop: CleanStop = serde_json::from_slice(&bytes).ok()?;
        (stop.version == FORMAT_VERSION).then_some(stop.broker_epoch)
    }

    /// Durably notes that every log was synced and closed in `broker_epoch`.
    pub(crate) fn mark_clean(&self, broker_epoch: i64) -> io::Result<()> {
        let stop = CleanStop {
            version: FORMAT_VERSION,
            broker_epoch,
        };
        let text = serde_json::to_string(&stop)? + "\n";
        let fill = |mut file: &File| file.write_all(text.as_bytes());
        replace_file(&self.path.join(CLEAN_STOP), fill).map(drop)
    }

    /// Ties a folder that has no cluster yet to the one its metadata log has committed.
    pub(crate) fn join_cluster(&self, cluster_id: &str) -> Result<(), DataDirError> {
        let first = self.cluster_id.set(cluster_id.to_owned());
        assert!(first.is_ok(), "a data folder joins one cluster, once");
        match Identity::write(
            &self.path,
            self.node_id,
            self.directory_id,
            self.cluster_id(),
        ) {
            Ok(_) => Ok(()),
            Err(problem) => Err(DataDirError {
                path: self.path.clone(),
                problem,
            }),
        }
    }
}

impl Identity {
    fn read(folder: &Path) -> Result<Option<Identity>, Problem> {
        #[derive(Deserialize)]
        struct AnyFormat {
            version: u32,
        }
        let bytes = match fs::read(folder.join(IDENTITY)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read?,
        };
        match serde_json::from_slice::<AnyFormat>(&bytes)?.version {
            FORMAT_VERSION => Ok(Some(serde_json::from_slice(&bytes)?)),
            other => Err(Problem::Version(other)),
        }
    }

    fn write(
        folder: &Path,
        node_id: NodeId,
        directory_id: Uuid,
        cluster_id: Option<&str>,
    ) -> Result<Identity, Problem> {
        let identity = Identity {
            version: FORMAT_VERSION,
            node_id,
            directory_id,
            cluster_id: cluster_id.map(str::to_owned),
        };
        let text = serde_json::to_string_pretty(&identity)? + "\n";
        replace_file(&folder.join(IDENTITY), |mut file| {
            file.write_all(text.as_bytes())
        })
        .map_err(Problem::Unwritable)?;
        Ok(identity)
    }
}

#[derive(Debug)]
struct Lock(File);

impl Lock {
    fn take(folder: &Path) -> Result<Lock, Problem> {
        let file = File::open(folder)?;
        match file.try_lock() {
            Ok(()) => Ok(Lock(file)),
            Err(TryLockError::WouldBlock) => Err(Problem::Locked),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing alone would leave the lock with a child process that is between fork and exec.
        let _ = self.0.unlock();
    }
}

/// Refuses a folder that shows a later step of the set-up without an earlier one.
fn check_complete(folder: &Path, identity: Option<&Identity>) -> Result<(), Problem> {
    let has_log = folder.join(METADATA_LOG).try_exists()?;
    let missing = match identity {
        None => IDENTITY,
        Some(_) if has_log => return Ok(()),
        Some(_) => METADATA_LOG,
    };
    let found = if let Some(cluster) = identity.and_then(|identity| identity.cluster_id.as_ref()) {
        format!("the identity of cluster {cluster}")
    } else if has_log || folder.join(METADATA_SNAPSHOT).try_exists()? {
        "a cluster's metadata".to_owned()
    } else if let Some(name) = find_partition(folder)? {
        format!("the partition {name}")
    } else {
        return Ok(());
    };
    Err(Problem::Incomplete { found, missing })
}

fn find_partition(folder: &Path) -> io::Result<Option<String>> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if let Ok(name) = entry.file_name().into_string()
            && let Some((topic, number)) = name.rsplit_once('-')
            && check_topic_name(topic).is_ok()
            && number.parse::<u32>().is_ok()
            && entry.path().is_dir()
        {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

/// Creates a folder and its missing parents, each durably.
pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent() else {
        return Ok(());
    };
    if path.try_exists()? {
        return Ok(());
    }
    create_folder(parent)?;
    match fs::create_dir(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => sync_folder(parent),
    }
}

fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Durably replaces the file at `path` with what `fill` writes, and returns the new file.
///
/// A crash leaves the old file or the new one. So does an error, and one for which
/// [`is_disk_full`] holds always leaves the old.
pub(crate) fn replace_file(
    path: &Path,
    fill: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<File> {
    let draft = path.with_added_extension("new");
    let file = File::create(&draft)
        .and_then(|file| {
            fill(&file)?;
            file.sync_all()?;
            fs::rename(&draft, path)?;
            Ok(file)
        })
        .inspect_err(|_| {
            // A draft that stays is harmless: nothing reads it, and the next one overwrites it.
            let _ = fs::remove_file(&draft);
        })?;
    sync_folder(&path.with_file_name(".")).map_err(io::Error::other)?;
    Ok(file)
}

pub(crate) fn is_disk_full(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
    )
}
