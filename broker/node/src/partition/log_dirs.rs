//! Which data folder each of a node's replicas is in.
//!
//! Nothing stores that: a start looks. So while a folder is missing, a replica that isn't found
//! may be in it, and is not begun again elsewhere. Shards consult this only when a replica starts,
//! fails, is mended or is deleted.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use penstock_metadata::PartitionId;
use penstock_protocol::DiskFault;

use super::folders::Place;
use super::probe::DiskState;

pub struct LogDirs {
    /// A folder is known by its place here.
    pub present: Vec<PathBuf>,
    pub missing: Vec<PathBuf>,
    /// One for each folder that is present.
    pub disks: Vec<DiskState>,
    ledger: Mutex<Ledger>,
}

struct Ledger {
    /// More than one folder only if someone has copied a replica.
    replicas: HashMap<PartitionId, Vec<usize>>,
    earlier: HashMap<PartitionId, Vec<EarlierFolder>>,
    loads: Vec<Load>,
}

/// Where one of a replica's [earlier logs](super::earlier) is.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct EarlierFolder {
    pub home: usize,
    pub name: String,
}

impl EarlierFolder {
    pub fn place(&self) -> Place<'_> {
        let (home, name) = (self.home, &self.name);
        Place { home, name }
    }
}

/// The least is the best place for a new replica.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Load {
    has_failed: bool,
    replicas: usize,
}

impl LogDirs {
    pub fn new(present: Vec<PathBuf>, missing: Vec<PathBuf>) -> LogDirs {
        let ledger = Mutex::new(Ledger {
            replicas: HashMap::new(),
            earlier: HashMap::new(),
            loads: vec![Load::default(); present.len()],
        });
        LogDirs {
            disks: present.iter().map(|_| DiskState::default()).collect(),
            present,
            missing,
            ledger,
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

    /// Notes a replica that the start has come across.
    pub(super) fn found(&self, id: PartitionId, folder: usize) {
        self.ledger().add(id, folder);
    }

    /// The replica's folder, or why it has none. A partition that `is_new` was created while this
    /// process ran, and so has no earlier replica here.
    pub(super) fn place(&self, id: PartitionId, is_new: bool) -> Result<usize, String> {
        let mut ledger = self.ledger();
        let known = ledger.replicas.get(&id).map_or(&[][..], Vec::as_slice);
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
                let best = (0..ledger.loads.len()).min_by_key(|folder| ledger.loads[*folder]);
                let folder = best.expect("there is a first folder");
                ledger.add(id, folder);
                Ok(folder)
            }
        }
    }

    /// Keeps new replicas out of a folder, for as long as there is another that hasn't failed.
    pub(super) fn note_failure(&self, folder: usize) {
        self.ledger().loads[folder].has_failed = true;
        self.disks[folder].is_suspect.store(true, Relaxed);
    }

    pub(super) fn deleted(&self, id: PartitionId) {
        let mut ledger = self.ledger();
        for folder in ledger.replicas.remove(&id).unwrap_or_default() {
            ledger.loads[folder].replicas -= 1;
        }
    }

    pub(super) fn earlier(&self, id: PartitionId) -> Vec<EarlierFolder> {
        self.ledger().earlier.get(&id).cloned().unwrap_or_default()
    }

    pub(super) fn add_earlier(&self, id: PartitionId, folder: EarlierFolder) {
        self.ledger().earlier.entry(id).or_default().push(folder);
    }

    pub(super) fn forget_earlier(&self, id: PartitionId, folder: &EarlierFolder) {
        if let Entry::Occupied(mut folders) = self.ledger().earlier.entry(id) {
            folders.get_mut().retain(|other| other != folder);
            if folders.get().is_empty() {
                folders.remove();
            }
        }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Ledger {
    fn add(&mut self, id: PartitionId, folder: usize) {
        self.replicas.entry(id).or_default().push(folder);
        self.loads[folder].replicas += 1;
    }
}
