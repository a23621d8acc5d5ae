//! Reads and damages running brokers' files as their disk would, past the page cache.
//!
//! A damaged page that the lab brought into the cache would pass for one that the broker had checked.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Advice, fadvise};

pub(super) const BLOCK_BYTES: usize = 4096;

/// The paths in a folder that have this extension, in order.
pub(super) fn entries(folder: &Path, extension: &str) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|it| it == extension));
    paths.sort();
    Ok(paths)
}

pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let file = open(path, false)?;
    let size = file.metadata()?.len() as usize;
    let mut room = Vec::new();
    let buffer = aligned(&mut room, size.next_multiple_of(BLOCK_BYTES));
    let count = file.read_at(buffer, 0)?;
    Ok(buffer[..count].to_vec())
}

/// Nothing else may be writing the byte's block.
pub(super) fn flip(path: &Path, position: usize, bit: u8) -> io::Result<()> {
    let file = open(path, true)?;
    let mut room = Vec::new();
    let block = aligned(&mut room, BLOCK_BYTES);
    let start = (position - position % BLOCK_BYTES) as u64;
    let count = file.read_at(block, start)?;
    let byte = block[..count].get_mut(position % BLOCK_BYTES);
    *byte.ok_or(io::ErrorKind::UnexpectedEof)? ^= 1 << bit;
    if count == BLOCK_BYTES {
        file.write_all_at(block, start)?;
        return file.sync_data();
    }
    // A direct write of the last block would make the file longer.
    let cached = File::options().write(true).open(path)?;
    cached.write_all_at(&block[..count], start)?;
    cached.sync_data()?;
    Ok(fadvise(&cached, 0, None, Advice::DontNeed)?)
}

/// Where the file system has no direct I/O, the cache is all that there is.
fn open(path: &Path, is_written: bool) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(is_written);
    match options.clone().custom_flags(libc::O_DIRECT).open(path) {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => options.open(path),
        opened => opened,
    }
}

fn aligned(room: &mut Vec<u8>, size: usize) -> &mut [u8] {
    room.resize(size + BLOCK_BYTES, 0);
    let start = room.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
    &mut room[start..start + size]
}
