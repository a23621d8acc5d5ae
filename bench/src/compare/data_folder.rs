//! Lists and syncs what brokers have stored, from outside them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::error::{During, Error};

/// The files of every partition under `home` whose topic's name starts with `prefix`.
pub(super) fn files_of(home: &Path, prefix: &str) -> Vec<PathBuf> {
    let (mut files, mut folders) = (Vec::new(), vec![(home.to_owned(), false)]);
    while let Some((folder, is_wanted)) = folders.pop() {
        // A broker may delete anything meanwhile.
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                let matches = entry.file_name().to_string_lossy().starts_with(prefix);
                folders.push((entry.path(), is_wanted || matches));
            } else if is_wanted {
                files.push(entry.path());
            }
        }
    }
    files
}

pub(super) fn sync_file_system(folder: &Path) -> Result<(), Error> {
    File::open(folder)
        .and_then(|folder| Ok(rustix::fs::syncfs(folder)?))
        .during(format_args!("sync {}", folder.display()))
}
