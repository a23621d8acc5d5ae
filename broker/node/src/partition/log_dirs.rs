//! Which data folder each of a node's replicas is in.
//!
//! That is not stored: each start finds it by listing the folders. So while a folder is missing, a
//! replica that isn't found may be in it, and is not begun again elsewhere. Shards consult this
//! only when a replica starts, fails, is mended or is deleted.
//!
//! A removed replica keeps its place until its folder is durably gone. Were it assigned again and
//! begun elsewhere, the next start would find two logs, and nothing to tell which is current.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use penstock_metadata::PartitionId;
use penstock_protocol::DiskFault;

use super::probe::DiskState;

pub struct LogDirs {
    /// A data folder is known by its index in this list.
    pub present: Vec<PathBuf>,
    pub missing: Vec<PathBuf>,
    /// One for each folder that is present.
    pub disks: Vec<DiskState>,
    placements: Mutex<Placements>,
}

struct Placements {
    /// More than one folder only if someone has copied a replica.
    replicas: HashMap<PartitionId, Vec<usize>>,
    earlier: HashMap<PartitionId, Vec<EarlierFolder>>,
    loads: Vec<Load>,
}

/// A subfolder of one of the data folders.
#[derive(Clone, Copy)]
pub(super) struct Location<'a> {
    /// The data folder's index in [`LogDirs::present`].
    pub log_dir: usize,
    pub name: &'a str,
}

/// Where one of a replica's [earlier logs](super::earlier) is.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct EarlierFolder {
    pub log_dir: usize,
    pub name: String,
}

impl EarlierFolder {
    pub fn location(&self) -> Location<'_> {
        Location {
            log_dir: self.log_dir,
            name: &self.name,
        }
    }
}

/// How used a data folder is. A new replica goes to the least, so the order of the fields counts.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Load {
    has_failed: bool,
    replicas: usize,
}

impl LogDirs {
    pub fn new(present: Vec<PathBuf>, missing: Vec<PathBuf>) -> LogDirs {
        let placements = Mutex::new(Placements {
            replicas: HashMap::new(),
            earlier: HashMap::new(),
            loads: vec![Load::default(); present.len()],
        });
        LogDirs {
            disks: present.iter().map(|_| DiskState::default()).collect(),
            present,
            missing,
            placements,
        }
    }

    /// The first folder whose disk can't serve, and why.
    pub fn first_fault(&self) -> Option<(&Path, DiskFault)> {
        let mut folders = self.present.iter().zip(&self.disks);
        folders.find_map(|(folder, disk)| Some((folder.as_path(), disk.fault()?)))
    }

    pub(super) fn is_single(&self) -> bool {
        self.present.len() + self.missing.len() == 1
    }

    pub(super) fn is_placed(&self, id: PartitionId) -> bool {
        self.placements().replicas.contains_key(&id)
    }

    /// Notes a folder that the start has come across, and that is or may be this partition's.
    pub(super) fn found(&self, id: PartitionId, folder: usize) {
        self.placements().add(id, folder);
    }

    /// The replica's folder, or why it has none. A partition that `is_new` was created while this
    /// process ran, and so has no earlier replica here.
    pub(super) fn locate_or_assign(&self, id: PartitionId, is_new: bool) -> Result<usize, String> {
        let mut placements = self.placements();
        let known = placements.replicas.get(&id).map_or(&[][..], Vec::as_slice);
        match (known, self.missing.first()) {
            ([folder], _) => Ok(*folder),
            ([one, other, ..], _) => Err(format!(
                "it is in both {} and {}; move one away, and restart",
                self.present[*one].display(),
                self.present[*other].display()
            )),
            ([], Some(missing)) if !is_new => Err(format!(
                "it may be in a missing data folder, such as {}",
                missing.display()
            )),
            ([], _) => {
                let best =
                    (0..placements.loads.len()).min_by_key(|folder| placements.loads[*folder]);
                let folder = best.expect("there is a first folder");
                placements.add(id, folder);
                Ok(folder)
            }
        }
    }

    /// Keeps new replicas out of a folder, for as long as there is another that hasn't failed.
    pub(super) fn note_failure(&self, folder: usize) {
        self.placements().loads[folder].has_failed = true;
        self.disks[folder].is_suspect.store(true, Relaxed);
    }

    /// Notes that the partition's folder in this data folder is durably gone.
    pub(super) fn forget(&self, id: PartitionId, folder: usize) {
        let placements = &mut *self.placements();
        if let Entry::Occupied(mut folders) = placements.replicas.entry(id) {
            let forgotten = folders.get_mut().extract_if(.., |other| *other == folder);
            placements.loads[folder].replicas -= forgotten.count();
            if folders.get().is_empty() {
                folders.remove();
            }
        }
    }

    pub(super) fn earlier(&self, id: PartitionId) -> Vec<EarlierFolder> {
        self.placements()
            .earlier
            .get(&id)
            .cloned()
            .unwrap_or_default()
    }

    pub(super) fn add_earlier(&self, id: PartitionId, folder: EarlierFolder) {
        self.placements()
            .earlier
            .entry(id)
            .or_default()
            .push(folder);
    }

    pub(super) fn forget_earlier(&self, id: PartitionId, folder: &EarlierFolder) {
        if let Entry::Occupied(mut folders) = self.placements().earlier.entry(id) {
            folders.get_mut().retain(|other| other != folder);
            if folders.get().is_empty() {
                folders.remove();
            }
        }
    }

    fn placements(&self) -> MutexGuard<'_, Placements> {
        self.placements
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

impl Placements {
    fn add(&mut self, id: PartitionId, folder: usize) {
        self.replicas.entry(id).or_default().push(folder);
        self.loads[folder].replicas += 1;
    }
}
