//! What a start would make of the data folders, found without creating or writing anything.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use penstock_metadata::NodeId;
use rustix::fs::Access;

use crate::error::{DataDirError, Problem};
use crate::first::DataDir;
use crate::inspect::{inspect, inspect_first};
use crate::secondary::{
    check_belongs, check_list, inspect_new, may_be_a_failed_disk, read_manifest,
};

#[derive(Default)]
pub struct Preflight {
    /// The first folder, locked, if it is set up.
    pub first: Option<DataDir>,
    pub used: Vec<PathBuf>,
    /// The folders that a start would set up.
    pub new: Vec<PathBuf>,
    /// Where the secondary folders that a start would go without were last seen.
    pub missing: Vec<PathBuf>,
}

impl Preflight {
    /// Refuses what [`DataDirs::open`](crate::DataDirs::open) refuses.
    pub fn of(listed: &[PathBuf], node: NodeId) -> Result<Preflight, DataDirError> {
        let paths = check_list(listed)?;
        let mut preflight = Preflight::default();
        let first = &paths[0];
        preflight.first = peek(first, node).map_err(|problem| problem.at(first))?;
        let mut absent = read_manifest(first).map_err(|problem| problem.at(first))?;
        match preflight.first {
            Some(_) => preflight.used.push(first.clone()),
            None => preflight.new.push(first.clone()),
        }

        let mut seen = BTreeMap::new();
        let mut unknown = Vec::new();
        for path in &paths[1..] {
            match inspect(path, node) {
                Ok((_, Some(identity))) => {
                    if let Some(other) = seen.insert(identity.directory_id, path) {
                        return Err(Problem::Overlaps(other.clone()).at(path));
                    }
                    let is_in_manifest = absent.remove(&identity.directory_id).is_some();
                    (preflight.first.as_ref().ok_or(Problem::Foreign))
                        .and_then(|first| check_belongs(path, &identity, first, is_in_manifest))
                        .map_err(|problem| problem.at(path))?;
                    preflight.used.push(path.clone());
                }
                Err(problem) if !may_be_a_failed_disk(&problem) => return Err(problem.at(path)),
                _ => unknown.push(path),
            }
        }
        preflight.missing.extend(absent.into_values());
        for path in unknown
            .into_iter()
            .filter(|it| !preflight.missing.contains(it))
        {
            let checked = match must_be_created(path) {
                Ok(false) => inspect_new(path, node).map(drop),
                other => other.map(drop),
            };
            checked.map_err(|problem| problem.at(path))?;
            preflight.new.push(path.clone());
        }
        Ok(preflight)
    }
}

fn peek(path: &Path, node: NodeId) -> Result<Option<DataDir>, Problem> {
    if must_be_created(path)? {
        return Ok(None);
    }
    let (lock, identity) = inspect_first(path, node)?;
    Ok(identity.map(|identity| DataDir::new(path, identity, lock)))
}

/// Whether the folder doesn't exist yet. Fails if it doesn't, and couldn't be created.
fn must_be_created(path: &Path) -> Result<bool, Problem> {
    let existing = nearest_existing(path)?;
    if existing == path {
        return Ok(false);
    }
    // Read access is needed for the sync that makes the new name durable.
    rustix::fs::access(
        existing,
        Access::READ_OK | Access::WRITE_OK | Access::EXEC_OK,
    )
    .map_err(|errno| Problem::Unwritable(errno.into()))?;
    Ok(true)
}

/// `path` as an absolute one, or else the folder in which creating it would begin.
pub fn nearest_existing(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    loop {
        match fs::symlink_metadata(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && path.pop() => {}
            found => return found.map(|_| path),
        }
    }
}
