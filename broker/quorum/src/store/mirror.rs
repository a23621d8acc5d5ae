//! Keeps each of the quorum's [`file`]s twice, as `<name>` and `<name>.copy`, so that damage to one
//! loses nothing.
//!
//! Both have the same bytes, and a write counts once both are synced. A crash can leave one a
//! prefix of the other, or the copy as it was before the last replacement, which then hadn't
//! counted yet. So either is right if it is whole, and a start mends the other from it.
//!
//! Where a full disk has no room to make the copy there is none, rather than a stale one.

use std::path::{Path, PathBuf};
use std::{fs, io};

use penstock_data_dir::{is_disk_full, sync_folder};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::file::{self, Appender, Frames, Magic, RESERVE_BYTES, RawFile};

pub(crate) fn copy_of(path: &Path) -> PathBuf {
    path.with_added_extension("copy")
}

pub(crate) struct Contents<T> {
    pub values: Vec<T>,
    pub files: Files,
}

/// A file and its copy, read and not yet written to.
pub(crate) struct Files {
    path: PathBuf,
    magic: Magic,
    frames: Frames,
    /// For the file and for the copy: what it holds, or why it is of no use.
    found: [io::Result<Frames>; 2],
}

/// Reads and checks the file and its copy, changing nothing. `None` if neither exists. It fails if
/// the two together lack a record, or if either is of a later format.
pub(crate) fn read<T: DeserializeOwned>(
    path: &Path,
    magic: Magic,
) -> io::Result<Option<Contents<T>>> {
    let paths = [path.to_owned(), copy_of(path)];
    let read = [
        RawFile::read(&paths[0], magic),
        RawFile::read(&paths[1], magic),
    ];
    let has_kind =
        |read: &io::Result<RawFile>, kind| read.as_ref().is_err_and(|e| e.kind() == kind);
    if read.iter().all(|it| has_kind(it, io::ErrorKind::NotFound)) {
        return Ok(None);
    }
    let merged = match &read {
        [Ok(one), Ok(other)] if !one.is_whole() && !other.is_whole() => one.merge(other),
        _ => None,
    };
    let is_later_format = |read| has_kind(read, io::ErrorKind::Unsupported);
    if let Some(at) = read.iter().position(is_later_format) {
        return Err(read
            .into_iter()
            .nth(at)
            .and_then(Result::err)
            .expect("it is an error"));
    }
    let found = read.map(|read| read.and_then(RawFile::into_frames));
    let frames = match (&found, merged) {
        ([Ok(first), Ok(copy)], _) if copy.starts_with(first) => copy.clone(),
        ([Ok(whole), _] | [_, Ok(whole)], _) => whole.clone(),
        (_, Some(merged)) => merged,
        ([Err(first), Err(copy)], None) => {
            return Err(io::Error::new(first.kind(), format!("{first}; {copy}")));
        }
    };
    Ok(Some(Contents {
        values: frames.decode(path)?,
        files: Files {
            path: path.to_owned(),
            magic,
            frames,
            found,
        },
    }))
}

impl Files {
    /// Makes the file and its copy whole and alike, and opens them for appending. A file that is
    /// written afresh gets `spare` bytes allocated after its end.
    pub(crate) fn mend(self, spare: u64) -> io::Result<Mirror> {
        let [first, copy] = &self.found;
        let copy_path = copy_of(&self.path);
        let has_all = |copy: &Frames| copy.starts_with(&self.frames);
        let first = match self.mend_one(&self.path, first, spare) {
            Err(error) if is_disk_full(&error) && copy.as_ref().is_ok_and(has_all) => {
                fs::rename(&copy_path, &self.path)?;
                sync_folder(&self.path.with_file_name("."))?;
                Appender::open(&self.path, self.magic, self.frames.end())?
            }
            mended => mended?,
        };
        let lost = Err(io::ErrorKind::NotFound.into());
        let copy = if copy_path.exists() { copy } else { &lost };
        let copy = match self.mend_one(&copy_path, copy, spare) {
            Err(error) if is_disk_full(&error) => {
                tracing::warn!(
                    path = %copy_path.display(),
                    "going without a second copy until there is room: {error}"
                );
                remove(&copy_path)?;
                None
            }
            mended => Some(mended?),
        };
        Ok(Mirror {
            path: self.path,
            magic: self.magic,
            first,
            copy,
        })
    }

    fn mend_one(
        &self,
        path: &Path,
        found: &io::Result<Frames>,
        spare: u64,
    ) -> io::Result<Appender> {
        match found {
            Ok(own) if self.frames.starts_with(own) => {
                let mut appender = Appender::open(path, self.magic, own.end())?;
                if own.end() < self.frames.end() {
                    appender.write(self.frames.after(own))?;
                    appender.sync()?;
                }
                return Ok(appender);
            }
            Err(error) if path == self.path || error.kind() != io::ErrorKind::NotFound => {
                tracing::warn!(
                    path = %path.display(),
                    "mending a metadata file from its twin: {error}"
                );
            }
            _ => {}
        }
        file::replace(path, self.magic, &self.frames, spare, || Ok(()))
    }
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => sync_folder(&path.with_file_name(".")),
    }
}

/// Durably replaces both with files that hold `values`, and have `spare` bytes allocated after
/// them. On a full disk it fails and leaves the old ones.
pub(crate) fn replace<T: Serialize>(
    path: &Path,
    magic: Magic,
    values: &[T],
    spare: u64,
) -> io::Result<Mirror> {
    let frames = Frames::encode(values)?;
    let mut first = None;
    let copy = file::replace(&copy_of(path), magic, &frames, spare, || {
        first = Some(file::replace(path, magic, &frames, spare, || Ok(()))?);
        Ok(())
    });
    match (first, copy) {
        (Some(first), Ok(copy)) => Ok(Mirror {
            path: path.to_owned(),
            magic,
            first,
            copy: Some(copy),
        }),
        // The old file has gone, so this must not pass for a full disk.
        (Some(_), Err(error)) => Err(io::Error::other(error)),
        (None, copy) => Err(copy.err().expect("the copy is replaced after the file")),
    }
}

/// Adds frames to a file and its copy. It must not be used again after an error.
pub(crate) struct Mirror {
    path: PathBuf,
    magic: Magic,
    first: Appender,
    copy: Option<Appender>,
}

impl Mirror {
    fn both(&mut self) -> impl Iterator<Item = &mut Appender> {
        std::iter::once(&mut self.first).chain(&mut self.copy)
    }

    /// Returns once `values` are durable.
    pub(crate) fn append<T: Serialize>(&mut self, values: &[T]) -> io::Result<()> {
        self.restore_copy()?;
        let frames = self.first.encode(values)?;
        self.both().try_for_each(|file| file.write(&frames))?;
        self.both().try_for_each(Appender::sync)
    }

    /// Has the disk take one small write, which changes nothing.
    pub(crate) fn probe(&mut self) -> io::Result<()> {
        self.first.sync()
    }

    /// What the file system has free, if it says.
    pub(crate) fn free_bytes(&self) -> Option<u64> {
        file::free_bytes(&self.path)
    }

    pub(crate) fn spare_bytes(&self) -> u64 {
        let copy = self.copy.as_ref().map_or(u64::MAX, Appender::spare_bytes);
        copy.min(self.first.spare_bytes())
    }

    /// Tops up the reserves if the disk allows, and says whether `bytes` more would fit.
    pub(crate) fn make_room(&mut self, bytes: u64) -> io::Result<bool> {
        self.both()
            .try_fold(true, |fits, file| Ok(file.make_room(bytes)? && fits))
    }

    fn restore_copy(&mut self) -> io::Result<()> {
        // Commands were accepted because the file has room reserved, so the copy needs as much.
        let spare = self.first.spare_bytes().max(RESERVE_BYTES);
        let has_room = |free| free >= self.first.end() + 2 * spare;
        if self.copy.is_some() || !self.free_bytes().is_some_and(has_room) {
            return Ok(());
        }
        // A damaged file is no reason to stop: the next replacement writes both from memory.
        let Ok(frames) = RawFile::read(&self.path, self.magic).and_then(RawFile::into_frames)
        else {
            return Ok(());
        };
        match file::replace(&copy_of(&self.path), self.magic, &frames, spare, || Ok(())) {
            Err(error) if is_disk_full(&error) => {}
            copy => self.copy = Some(copy?),
        }
        Ok(())
    }
}
