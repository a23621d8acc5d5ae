//! The first data folder: whose it is, and that only one process uses it.
//!
//! ```text
//! identity.json    {"version":2,"node_id":1,"directory_id":"<uuid>","cluster_id":"<base64>"}
//! clean-stop.json  {"version":1,"broker_epoch":7}, once the broker has stopped cleanly
//! folders/         a file for each of the node's [further] data folders
//! journal/         appends that may be durable nowhere else yet
//! quorum/          the metadata log and snapshot, and a copy of each
//! <topic>-<n>/     a partition
//! ```
//!
//! A folder is set up in three durable steps: the identity with a null cluster id, the metadata
//! log, and the identity with the cluster id that the log committed. A start after a crash
//! resumes them. Once the identity names a cluster, a missing log is a loss and not a new cluster.
//!
//! The lock is an `flock` on the folder itself, so opening a folder that is set up needs no free
//! space, and refusing one leaves nothing behind.

pub mod device;
mod further;
mod second_cluster;
mod survey;
#[cfg(test)]
mod tests;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use penstock_metadata::{NodeId, check_topic_name};
use rustix::fs::Access;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use self::further::DataDirs;
use self::second_cluster::SECOND_CLUSTER;
pub use self::second_cluster::SecondClusterMark;
pub use self::survey::{Preflight, nearest_existing};

/// The version of the identity, which stands for all that is in the folder. It is raised when the
/// folder is opened, so that an earlier release refuses the folder rather than misreads a part.
const FORMAT_VERSION: u32 = 2;
const CLEAN_STOP_VERSION: u32 = 1;
const IDENTITY: &str = "identity.json";
const CLEAN_STOP: &str = "clean-stop.json";
const QUORUM: &str = "quorum";
const METADATA_LOG: &str = "quorum/log";
const METADATA_LOG_COPY: &str = "quorum/log.copy";
const METADATA_SNAPSHOT: &str = "quorum/snapshot";
const KAFKA_FILES: [&str; 3] = [
    "meta.properties",
    "bootstrap.checkpoint",
    "__cluster_metadata-0/quorum-state",
];

/// Why a data folder can't be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the data folder {}: {problem}", path.display())]
pub struct DataDirError {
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
    #[error("it has format version {0}, and this Penstock reads versions up to {FORMAT_VERSION}")]
    Version(u32),
    #[error("{} is damaged: {}", .0.display(), .1)]
    Damaged(PathBuf, serde_json::Error),
    #[error("it belongs to node {owner}, but node.id is {node}")]
    OtherNode { owner: NodeId, node: NodeId },
    #[error("it holds {found}, but {missing} is missing; restore that, or use an empty folder")]
    Incomplete {
        found: String,
        missing: &'static str,
    },
    #[error("the folder that holds a node's metadata must come first in log.dirs")]
    OutOfOrder,
    #[error("it is, holds or is a copy of {}, which log.dirs also lists", .0.display())]
    Overlaps(PathBuf),
    #[error("it was set up beside another first folder; empty it, or take it out of log.dirs")]
    Foreign,
    #[error("it was given up, so its {0} is out of date; empty it, or take it out of log.dirs")]
    GivenUp(String),
    #[error(
        "it belongs to a second cluster, which was founded on an empty folder while the nodes of \
         cluster {0:.100?} were away. It keeps the records that were written since. To rejoin the \
         first cluster, move it aside and start with an empty folder. To keep the second instead, \
         stop the nodes of the first and delete {SECOND_CLUSTER}"
    )]
    SecondCluster(String),
}

impl Problem {
    fn at(self, path: &Path) -> DataDirError {
        DataDirError {
            path: path.to_owned(),
            problem: self,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Identity {
    version: u32,
    node_id: NodeId,
    directory_id: Uuid,
    cluster_id: Option<String>,
    /// In a further folder, the directory id of the first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    first: Option<Uuid>,
}

#[derive(Serialize, Deserialize)]
struct CleanStop {
    version: u32,
    broker_epoch: i64,
}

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

    fn new(path: &Path, identity: Identity, lock: Lock) -> DataDir {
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

    /// The broker epoch of the last stop with everything synced. Every start gets a new epoch, so
    /// an old mark vouches for nothing and needn't be removed. One that can't be read is none.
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

impl Identity {
    fn new(node_id: NodeId, first: Option<Uuid>) -> Identity {
        Identity {
            version: FORMAT_VERSION,
            node_id,
            directory_id: Uuid::new_v4(),
            cluster_id: None,
            first,
        }
    }

    /// Raises the stored version. Without room for that the folder opens all the same, since each
    /// file in it has a version of its own.
    fn upgraded(mut self, folder: &Path) -> Result<Identity, Problem> {
        if std::mem::replace(&mut self.version, FORMAT_VERSION) == FORMAT_VERSION {
            return Ok(self);
        }
        match write_json(&folder.join(IDENTITY), &self) {
            Err(error) if error.kind() != io::ErrorKind::StorageFull => {
                Err(Problem::Unwritable(error))
            }
            _ => Ok(self),
        }
    }

    fn write(self, folder: &Path) -> Result<Identity, Problem> {
        write_json(&folder.join(IDENTITY), &self).map_err(Problem::Unwritable)?;
        Ok(self)
    }
}

/// Locks an existing folder, and checks that it is writable, and new or `node`'s.
fn inspect(path: &Path, node: NodeId) -> Result<(Lock, Option<Identity>), Problem> {
    if !fs::metadata(path)?.is_dir() {
        return Err(Problem::NotAFolder);
    }
    let lock = Lock::take(path)?;
    if let Some(name) = KAFKA_FILES.iter().find(|name| path.join(name).exists()) {
        return Err(Problem::Kafka(name));
    }
    let identity: Option<Identity> = read_json(&path.join(IDENTITY))?;
    if let Some(owner) = identity.as_ref().map(|identity| identity.node_id)
        && owner != node
    {
        return Err(Problem::OtherNode { owner, node });
    }
    rustix::fs::access(path, Access::WRITE_OK | Access::EXEC_OK)
        .map_err(|errno| Problem::Unwritable(errno.into()))?;
    // A failing disk may still give its first blocks, or only what is cached.
    subfolders(path)?;
    sync_folder(path)?;
    Ok((lock, identity))
}

/// Also checks that the folder can be a node's first.
fn inspect_first(path: &Path, node: NodeId) -> Result<(Lock, Option<Identity>), Problem> {
    let (lock, identity) = inspect(path, node)?;
    if identity.as_ref().is_some_and(|it| it.first.is_some()) {
        return Err(Problem::OutOfOrder);
    }
    check_complete(path, identity.as_ref())?;
    second_cluster::check(path)?;
    Ok((lock, identity))
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Problem> {
    #[derive(Deserialize)]
    struct AnyFormat {
        version: u32,
    }
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read?,
    };
    let damaged = |error| Problem::Damaged(path.to_owned(), error);
    let any: AnyFormat = serde_json::from_slice(&bytes).map_err(damaged)?;
    match any.version {
        1..=FORMAT_VERSION => serde_json::from_slice(&bytes).map(Some).map_err(damaged),
        other => Err(Problem::Version(other)),
    }
}

fn write_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let text = serde_json::to_string_pretty(value)? + "\n";
    replace_file(path, |mut file| file.write_all(text.as_bytes())).map(drop)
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
    let has_log =
        folder.join(METADATA_LOG).try_exists()? || folder.join(METADATA_LOG_COPY).try_exists()?;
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
    let is_partition = |name: &String| {
        name.rsplit_once('-').is_some_and(|(topic, number)| {
            check_topic_name(topic).is_ok() && number.parse::<u32>().is_ok()
        })
    };
    Ok(subfolders(folder)?.into_iter().find(is_partition))
}

pub fn subfolders(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            names.extend(entry.file_name().into_string());
        }
    }
    Ok(names)
}

/// Creates a folder and its missing parents, each durably.
pub fn create_folder(path: &Path) -> io::Result<()> {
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

pub fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Durably replaces the file at `path` with what `fill` writes, and returns the new file.
///
/// A crash leaves the old file or the new one. So does an error, and one for which
/// [`is_disk_full`] holds always leaves the old.
pub fn replace_file(path: &Path, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<File> {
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

pub fn is_disk_full(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
    )
}
