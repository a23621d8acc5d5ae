//! Whole reads, whole writes and atomic replacement, built from a [`Disk`]'s partial operations.

use std::io;
use std::path::Path;

use bytes::{Buf, Bytes};

use super::Disk;
use crate::error::{At, Error};

/// Added to the name of a file while its replacement is being written.
pub(crate) const UNFINISHED: &str = "tmp";

pub(crate) async fn write_all<D: Disk + ?Sized>(
    disk: &D,
    file: &D::File,
    mut position: u64,
    mut buffers: Vec<Bytes>,
) -> io::Result<()> {
    while !buffers.is_empty() {
        let mut written;
        (written, buffers) = disk.write(file, position, buffers).await?;
        if written == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        position += written as u64;
        buffers.retain_mut(|buffer| {
            let done = written.min(buffer.len());
            written -= done;
            buffer.advance(done);
            !buffer.is_empty()
        });
    }
    Ok(())
}

/// Reads `length` bytes, or as many as there are before the end of the file.
pub(crate) async fn read_all<D: Disk>(
    disk: &D,
    file: &D::File,
    position: u64,
    length: usize,
) -> io::Result<Bytes> {
    let first = disk.read(file, position, length).await?;
    if first.len() == length {
        return Ok(first);
    }
    let mut bytes = Vec::from(first);
    while bytes.len() < length {
        let more = disk
            .read(file, position + bytes.len() as u64, length - bytes.len())
            .await?;
        if more.is_empty() {
            break;
        }
        bytes.extend_from_slice(&more);
    }
    Ok(bytes.into())
}

/// The contents of a file, or `None` if there is none.
pub(crate) async fn load<D: Disk>(disk: &D, path: &Path) -> Result<Option<Vec<u8>>, Error> {
    let file = match disk.open(path).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened.at("open", path)?,
    };
    let mut bytes = Vec::new();
    loop {
        let length = (bytes.len() * 4).max(16 << 10);
        let more = disk
            .read(&file, bytes.len() as u64, length)
            .await
            .at("read", path)?;
        if more.is_empty() {
            return Ok(Some(bytes));
        }
        bytes.extend_from_slice(&more);
    }
}

/// Replaces a file so that a crash leaves the old contents or the new. The new ones are durable
/// only once the caller has synced the folder.
pub(crate) async fn replace<D: Disk>(disk: &D, path: &Path, contents: Bytes) -> Result<(), Error> {
    let unfinished = path.with_added_extension(UNFINISHED);
    let file = disk.create(&unfinished).await.at("create", &unfinished)?;
    write_all(disk, &file, 0, vec![contents])
        .await
        .at("write", &unfinished)?;
    // Unlike a segment's, this sync may fail harmlessly: the next attempt writes a new file.
    disk.sync(&file).await.at("sync", &unfinished)?;
    disk.rename(&unfinished, path)
        .await
        .at("rename", &unfinished)
}

/// Unlinks a file unless it is gone already.
pub(crate) async fn remove<D: Disk>(disk: &D, path: &Path) -> Result<(), Error> {
    match disk.remove(path).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.at("remove", path),
    }
}
