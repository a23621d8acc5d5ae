//! The secondary data folders: those after the first in `log.dirs`. They hold only partitions and
//! journals.
//!
//! The first folder keeps a manifest of them, so that a disk which has failed or isn't mounted is
//! known to be missing, and is never taken for a new one that has no partitions.
//!
//! ```text
//! <first>/folders/<uuid>.json  {"version":2,"path":"/where/it/was/last"}
//! <secondary>/identity.json    as the first's, with no cluster id, and "first":"<its uuid>"
//! ```
//!
//! A folder gets its identity, then its entry in the manifest, and only then partitions. An
//! operator gives a missing folder up by deleting its file from the manifest.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use penstock_metadata::NodeId;
use uuid::Uuid;

use crate::error::{DataDirError, Problem};
use crate::files::{create_folder, sync_folder};
use crate::first::DataDir;
use crate::format::{FORMAT_VERSION, IDENTITY, Identity, MANIFEST, ManifestEntry};
use crate::inspect::{Lock, find_partition, inspect};
use crate::json::{read_json, write_json};

/// All of a node's data folders, locked for as long as this value lives.
#[derive(Debug)]
pub struct DataDirs {
    pub first: DataDir,
    /// The absolute paths of the folders that can be used, starting with the first.
    pub present: Vec<PathBuf>,
    /// Where the missing folders were last seen.
    pub missing: Vec<PathBuf>,
    locks: Vec<Lock>,
}

impl DataDirs {
    /// Checks the listed folders, and sets up those that are new.
    pub fn open(listed: &[PathBuf], node: NodeId) -> Result<DataDirs, DataDirError> {
        let paths = check_list(listed)?;
        let first = DataDir::open(&listed[0], node)?;
        let mut absent = read_manifest(first.path()).map_err(|problem| problem.at(first.path()))?;
        let mut folders = DataDirs {
            first,
            present: vec![paths[0].clone()],
            missing: Vec::new(),
            locks: Vec::new(),
        };

        // Known folders go first, since a disk may now be mounted where another was.
        let mut seen = BTreeMap::new();
        let mut unknown = Vec::new();
        for path in &paths[1..] {
            match inspect(path, node) {
                Ok((lock, Some(identity))) => {
                    if let Some(other) = seen.insert(identity.directory_id, path) {
                        return Err(Problem::Overlaps(other.clone()).at(path));
                    }
                    let last_seen = absent.remove(&identity.directory_id);
                    let admitted = folders.admit(path, lock, &identity, last_seen);
                    admitted.map_err(|problem| problem.at(path))?;
                }
                Ok((_, None)) => unknown.push((path, format!("it has no {IDENTITY}"))),
                Err(problem) if may_be_a_failed_disk(&problem) => {
                    unknown.push((path, problem.to_string()))
                }
                Err(problem) => return Err(problem.at(path)),
            }
        }
        for (path, _) in &unknown {
            if !absent.values().any(|last_seen| last_seen == *path) {
                folders.set_up(path).map_err(|problem| problem.at(path))?;
            }
        }
        for (id, path) in absent {
            let listed = unknown.iter().find(|(listed, _)| **listed == path);
            let cause = listed.map_or("it is not among log.dirs", |(_, cause)| cause);
            tracing::error!(
                path = %path.display(),
                "the data folder {} is missing ({cause}), so its replicas are offline; bring it \
                 back, or replace or unlist it and delete {} to give them up; then restart",
                path.display(),
                folders.entry_path(id).display()
            );
            folders.missing.push(path);
        }
        Ok(folders)
    }

    fn set_up(&mut self, path: &Path) -> Result<(), Problem> {
        create_folder(path)?;
        let lock = inspect_new(path, self.first.node_id())?;
        let identity = Identity::new(self.first.node_id(), Some(self.first.directory_id()));
        self.admit(path, lock, &identity.write(path)?, None)
    }

    fn admit(
        &mut self,
        path: &Path,
        lock: Lock,
        identity: &Identity,
        last_seen: Option<PathBuf>,
    ) -> Result<(), Problem> {
        check_belongs(path, identity, &self.first, last_seen.is_some())?;
        let manifest = self.first.path().join(MANIFEST);
        if last_seen.as_deref() != Some(path) {
            create_folder(&std::path::absolute(&manifest)?)?;
            let entry = ManifestEntry {
                version: FORMAT_VERSION,
                path: path.to_owned(),
            };
            write_json(&self.entry_path(identity.directory_id), &entry)?;
        }
        // A process that was killed may have left an entry that is visible but not yet durable.
        sync_folder(&manifest)?;
        self.present.push(path.to_owned());
        self.locks.push(lock);
        Ok(())
    }

    fn entry_path(&self, id: Uuid) -> PathBuf {
        self.first.path().join(MANIFEST).join(format!("{id}.json"))
    }
}

/// Locks a folder that has no identity, and checks that it has no partitions either.
pub(crate) fn inspect_new(path: &Path, node: NodeId) -> Result<Lock, Problem> {
    let (lock, _) = inspect(path, node)?;
    if let Some(name) = find_partition(path)? {
        let found = format!("the partition {name}");
        let missing = IDENTITY;
        return Err(Problem::Incomplete { found, missing });
    }
    Ok(lock)
}

/// Refuses a folder that is not `first`'s, or that was given up.
pub(crate) fn check_belongs(
    path: &Path,
    identity: &Identity,
    first: &DataDir,
    is_in_manifest: bool,
) -> Result<(), Problem> {
    if identity.first != Some(first.directory_id()) {
        return Err(Problem::Foreign);
    }
    if !is_in_manifest && let Some(name) = find_partition(path)? {
        return Err(Problem::GivenUp(name));
    }
    Ok(())
}

/// Refuses a list that is wrong in itself, and gives its paths as absolute ones.
pub(crate) fn check_list(listed: &[PathBuf]) -> Result<Vec<PathBuf>, DataDirError> {
    let real = |path: &PathBuf| path.canonicalize().unwrap_or_else(|_| path.clone());
    let mut paths = Vec::new();
    for given in listed {
        let path = std::path::absolute(given).map_err(|error| Problem::Io(error).at(given))?;
        for other in &paths {
            if real(other).starts_with(real(&path)) {
                return Err(Problem::Overlaps(other.clone()).at(&path));
            } else if real(&path).starts_with(real(other)) {
                return Err(Problem::Overlaps(path).at(other));
            }
        }
        let identity = read_json::<Identity>(&path.join(IDENTITY)).ok().flatten();
        if !paths.is_empty() && identity.is_some_and(|it| it.first.is_none()) {
            return Err(Problem::OutOfOrder.at(given));
        }
        paths.push(path);
    }
    Ok(paths)
}

/// Where each secondary folder was last seen, by its directory id.
pub(crate) fn read_manifest(first: &Path) -> Result<BTreeMap<Uuid, PathBuf>, Problem> {
    let mut manifest = BTreeMap::new();
    let files = match fs::read_dir(first.join(MANIFEST)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(manifest),
        listed => listed?,
    };
    for file in files {
        let path = file?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if let Some(Ok(id)) = name.strip_suffix(".json").map(str::parse) {
            manifest.extend(read_json::<ManifestEntry>(&path)?.map(|entry| (id, entry.path)));
        }
    }
    Ok(manifest)
}

pub(crate) fn may_be_a_failed_disk(problem: &Problem) -> bool {
    matches!(
        problem,
        Problem::Io(_) | Problem::NotAFolder | Problem::Unwritable(_) | Problem::Damaged(..)
    )
}
