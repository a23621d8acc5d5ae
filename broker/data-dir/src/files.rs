//! File operations, most of them made durable.

use std::fs::{self, File};
use std::io;
use std::path::Path;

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
