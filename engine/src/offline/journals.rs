//! The journals that a crash has left in a data folder.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::disk::{BlockingDisk, block_on};
use crate::disk::Disk;
use crate::error::{At, Error};
use crate::journal::{FOLDER, ReplayOutcome, has_entries, parse_name, path};

/// A journal file that has entries, or may have.
#[derive(Debug)]
#[non_exhaustive]
pub struct Journal {
    /// The file.
    pub path: PathBuf,
    /// The first bad byte, and what is wrong.
    pub damage: Option<(u64, String)>,
}

impl Journal {
    /// Finds such files in the data folder `root`, oldest first. Nothing is written.
    pub fn find(root: &Path) -> Result<Vec<Journal>, Error> {
        let mut journals = Vec::new();
        for number in numbers(root)? {
            let path = path(root, number);
            let damage = match block_on(has_entries(&BlockingDisk::ReadOnly, &path)) {
                Ok(false) => continue,
                Ok(true) => None,
                Err(Error::Damaged {
                    position, cause, ..
                }) => Some((position, cause)),
                Err(other) => return Err(other),
            };
            journals.push(Journal { path, damage });
        }
        Ok(journals)
    }
}

/// Replays the journals as a start does, and removes them or sets them aside.
pub fn replay_journals(root: &Path) -> Result<(), Error> {
    block_on(ReplayOutcome::replay(&BlockingDisk::Writable, root));
    match Journal::find(root)?.into_iter().next() {
        None => Ok(()),
        Some(Journal { path, .. }) => {
            let cause = "a partition can't take its records; the broker's log says why".to_owned();
            Err(Error::Journal { path, cause })
        }
    }
}

/// The numbers of the journal files in a data folder, in order.
pub(super) fn numbers(root: &Path) -> Result<Vec<u64>, Error> {
    let folder = root.join(FOLDER);
    let names = match block_on(BlockingDisk::ReadOnly.list(&folder)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        listed => listed.at("list", &folder)?,
    };
    let mut numbers = Vec::from_iter(names.iter().filter_map(|(name, _)| parse_name(name)));
    numbers.sort_unstable();
    Ok(numbers)
}
