//! What a path names: a data folder, or one partition's folder, which may lie in a data folder.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use penstock_engine::offline::Journal;

use crate::error::{Error, Result};
use crate::terminal::warn;

const IDENTITY: &str = "identity.json";
/// The latest version of a data folder. Earlier ones are read too.
const FORMAT_VERSION: u64 = 2;

pub struct Target {
    /// The data folder, unless the partition's has been copied out of it.
    pub root: Option<PathBuf>,
    /// `None` for all that the data folder has.
    pub partition: Option<PathBuf>,
}

impl Target {
    pub fn at(given: &Path) -> Result<Target> {
        let path = given.canonicalize().map_err(at(given))?;
        let parent = path.parent().unwrap_or(&path);
        if [path.as_path(), parent]
            .iter()
            .any(|folder| folder.join("meta.properties").exists())
        {
            return Err(Error::new(format!(
                "{} belongs to Apache Kafka",
                given.display()
            )));
        }
        if is_data_folder(&path)? {
            let (root, partition) = (Some(path), None);
            return Ok(Target { root, partition });
        }
        let is_ours =
            |name: &String| name == "checkpoint" || segment_base(Path::new(name)).is_some();
        if !names(&path)?.iter().any(is_ours) {
            let given = given.display();
            return Err(Error::new(format!(
                "{given} is neither a data folder nor a partition's folder"
            )));
        }
        Ok(Target {
            root: is_data_folder(parent)?.then(|| parent.to_owned()),
            partition: Some(path),
        })
    }

    pub fn partitions(&self) -> Result<Vec<PathBuf>> {
        match (&self.partition, &self.root) {
            (None, Some(root)) => partitions_in(root),
            (partition, _) => Ok(Vec::from_iter(partition.clone())),
        }
    }

    /// Says why the segments may not be the whole truth, and gives the journals.
    pub fn caution(&self) -> Result<Vec<Journal>> {
        let Some(root) = &self.root else {
            return Ok(Vec::new());
        };
        if lock(root)?.is_none() {
            warn("a broker is using this folder, so its files may change while they are read");
            return Ok(Vec::new());
        }
        let journals = Journal::find(root).map_err(Error::new)?;
        if !journals.is_empty() {
            warn(
                "the journal has not been replayed since a crash, so the segments may lack the \
                 newest records; the broker's next start puts them back",
            );
        }
        Ok(journals)
    }
}

/// Takes the lock that a broker takes, for as long as the file lives. `None` if someone has it.
pub fn lock(root: &Path) -> Result<Option<File>> {
    let folder = File::open(root).map_err(at(root))?;
    match folder.try_lock() {
        Ok(()) => Ok(Some(folder)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(cause)) => Err(at(root)(cause)),
    }
}

/// The partitions' folders, by topic and number. Those that were set aside are left out.
pub fn partitions_in(root: &Path) -> Result<Vec<PathBuf>> {
    let names = names(root)?;
    let mut found = Vec::from_iter(names.iter().filter_map(|name| {
        let (topic, number) = name.rsplit_once('-')?;
        Some((topic, number.parse::<u32>().ok()?, root.join(name))).filter(|it| it.2.is_dir())
    }));
    found.sort();
    Ok(found.into_iter().map(|(_, _, path)| path).collect())
}

pub fn segment_base(path: &Path) -> Option<i64> {
    let digits = path.file_name()?.to_str()?.strip_suffix(".log")?;
    digits.parse().ok().filter(|_| digits.len() == 20)
}

pub fn name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

fn is_data_folder(path: &Path) -> Result<bool> {
    let path = path.join(IDENTITY);
    if !path.exists() {
        return Ok(false);
    }
    let identity =
        serde_json::from_slice::<serde_json::Value>(&fs::read(&path).map_err(at(&path))?);
    match identity
        .ok()
        .and_then(|identity| identity["version"].as_u64())
    {
        Some(1..=FORMAT_VERSION) | None => Ok(true),
        Some(other) => Err(Error::new(format!(
            "{} has format version {other}, which this release can't read",
            path.display()
        ))),
    }
}

fn names(folder: &Path) -> Result<Vec<String>> {
    let entries = fs::read_dir(folder).map_err(at(folder))?;
    entries
        .map(|entry| Ok(name(&entry.map_err(at(folder))?.path())))
        .collect()
}

fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::new(format!("cannot read {}: {cause}", path.display()))
}
