//! What a start would make of the data folders, found without creating or writing anything.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use penstock_metadata::NodeId;
use rustix::fs::Access;

use super::further::{check_belongs, check_list, inspect_new, may_be_a_failed_disk, read_roll};
use super::{DataDir, DataDirError, Problem, inspect, inspect_first};

#[derive(Default)]
pub struct Preflight {
    /// Locked, if it is set up.
    pub first: Option<DataDir>,
    pub used: Vec<PathBuf>,
    /// Those that a start would set up.
    pub new: Vec<PathBuf>,
    /// Where the further folders that a start would go without were last seen.
    pub missing: Vec<PathBuf>,
}

impl Preflight {
    /// Refuses what [`DataDirs::open`](super::DataDirs::open) refuses.
    pub fn of(listed: &[PathBuf], node: NodeId) -> Result<Preflight, DataDirError> {
        let paths = check_list(listed)?;
        let mut survey = Preflight::default();
        let first = &paths[0];
        survey.first = peek(first, node).map_err(|problem| problem.at(first))?;
        let mut absent = read_roll(first).map_err(|problem| problem.at(first))?;
        match survey.first {
            Some(_) => survey.used.push(first.clone()),
            None => survey.new.push(first.clone()),
        }

        let (mut seen, mut unknown) = (BTreeMap::new(), Vec::new());
        for path in &paths[1..] {
            match inspect(path, node) {
                Ok((_, Some(identity))) => {
                    if let Some(other) = seen.insert(identity.directory_id, path) {
                        return Err(Problem::Overlaps(other.clone()).at(path));
                    }
                    let is_on_roll = absent.remove(&identity.directory_id).is_some();
                    (survey.first.as_ref().ok_or(Problem::Foreign))
                        .and_then(|first| check_belongs(path, &identity, first, is_on_roll))
                        .map_err(|problem| problem.at(path))?;
                    survey.used.push(path.clone());
                }
                Err(problem) if !may_be_a_failed_disk(&problem) => return Err(problem.at(path)),
                _ => unknown.push(path),
            }
        }
        survey.missing.extend(absent.into_values());
        for path in unknown
            .into_iter()
            .filter(|it| !survey.missing.contains(it))
        {
            let checked = match must_be_created(path) {
                Ok(false) => inspect_new(path, node).map(drop),
                other => other.map(drop),
            };
            checked.map_err(|problem| problem.at(path))?;
            survey.new.push(path.clone());
        }
        Ok(survey)
    }
}

impl DataDirError {
    /// What to change, where the message doesn't say.
    pub fn advice(&self) -> Option<&'static str> {
        Some(match &self.problem {
            Problem::Locked => "unless that is this node, stop it or give log.dirs another folder",
            Problem::Version(_) => "run the Penstock that wrote it, or a later one",
            Problem::OtherNode { .. } => "correct node.id or log.dirs",
            Problem::Damaged(..) => "restore the folder, or empty it if the node has peers",
            Problem::Io(_) | Problem::Unwritable(_) | Problem::NotAFolder => {
                "make it a folder that this user owns on a writable disk, or change log.dirs"
            }
            _ => return None,
        })
    }
}

fn peek(path: &Path, node: NodeId) -> Result<Option<DataDir>, Problem> {
    if must_be_created(path)? {
        return Ok(None);
    }
    let (lock, identity) = inspect_first(path, node)?;
    Ok(identity.map(|identity| DataDir::new(path, identity, lock)))
}

/// Fails if it must, and can't be.
fn must_be_created(path: &Path) -> Result<bool, Problem> {
    let existing = nearest_existing(path)?;
    if existing == path {
        return Ok(false);
    }
    // Reading is for the sync that makes the new name durable.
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
