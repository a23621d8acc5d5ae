//! Locks a folder and checks whose it is, without changing anything in it.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;

use penstock_metadata::{NodeId, check_topic_name};
use rustix::fs::Access;

use crate::error::Problem;
use crate::files::{subfolders, sync_folder};
use crate::format::{IDENTITY, Identity, METADATA_LOG, METADATA_LOG_COPY, METADATA_SNAPSHOT};
use crate::json::read_json;
use crate::second_cluster;

const KAFKA_FILES: [&str; 3] = [
    "meta.properties",
    "bootstrap.checkpoint",
    "__cluster_metadata-0/quorum-state",
];

/// Locks an existing folder, and checks that it is writable, and new or `node`'s.
pub(crate) fn inspect(path: &Path, node: NodeId) -> Result<(Lock, Option<Identity>), Problem> {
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
    // A failing disk may still serve its first blocks, or what is cached, so the whole folder is
    // listed and synced.
    subfolders(path)?;
    sync_folder(path)?;
    Ok((lock, identity))
}

/// Like [`inspect`], and also checks that the folder can be a node's first.
pub(crate) fn inspect_first(
    path: &Path,
    node: NodeId,
) -> Result<(Lock, Option<Identity>), Problem> {
    let (lock, identity) = inspect(path, node)?;
    if identity.as_ref().is_some_and(|it| it.first.is_some()) {
        return Err(Problem::OutOfOrder);
    }
    check_complete(path, identity.as_ref())?;
    second_cluster::check(path)?;
    Ok((lock, identity))
}

#[derive(Debug)]
pub(crate) struct Lock(File);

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

pub(crate) fn find_partition(folder: &Path) -> io::Result<Option<String>> {
    let is_partition = |name: &String| {
        name.rsplit_once('-').is_some_and(|(topic, number)| {
            check_topic_name(topic).is_ok() && number.parse::<u32>().is_ok()
        })
    };
    Ok(subfolders(folder)?.into_iter().find(is_partition))
}
