//! Reads a journal file into memory, around any sectors that the disk can't read.

use std::path::Path;

use bytes::Bytes;

use crate::disk::{Disk, files};
use crate::error::{At, Error};
use crate::journal::format::BLOCK_BYTES;

/// How often a block is read before it is given up for good, so that a transient fault isn't taken
/// for a bad sector.
const TRIES: usize = 8;

/// A journal file's bytes.
pub(in crate::journal) struct Image {
    pub bytes: Bytes,
    /// The positions of the blocks that couldn't be read, and have zeros in their place.
    pub unreadable: Vec<usize>,
}

impl Image {
    pub async fn load<D: Disk>(disk: &D, path: &Path) -> Result<Image, Error> {
        let failure = match files::load(disk, path).await {
            Err(error) if error.is_unreadable() => error,
            loaded => {
                return Ok(Image {
                    bytes: loaded?.unwrap_or_default().into(),
                    unreadable: Vec::new(),
                });
            }
        };
        let folder = path.parent().unwrap_or(path);
        let listed = disk.list(folder).await.at("list", folder)?;
        let Some((_, size)) = listed.iter().find(|(name, _)| path.ends_with(name)) else {
            return Err(failure);
        };
        let file = disk.open(path).await.at("open", path)?;
        let mut bytes = vec![0; *size as usize];
        let mut unreadable = Vec::new();
        for (number, block) in bytes.chunks_mut(BLOCK_BYTES).enumerate() {
            let position = number * BLOCK_BYTES;
            match read_block(disk, &file, position).await.at("read", path) {
                Ok(read) => block.iter_mut().zip(read).for_each(|(to, it)| *to = it),
                Err(error) if error.is_unreadable() => unreadable.push(position),
                Err(other) => return Err(other),
            }
        }
        // Where no block can be read the whole disk is failing, and may work at the next start.
        let blocks = bytes.len().div_ceil(BLOCK_BYTES);
        if blocks > 1 && unreadable.len() == blocks {
            return Err(failure);
        }
        let bytes = bytes.into();
        Ok(Image { bytes, unreadable })
    }
}

async fn read_block<D: Disk>(disk: &D, file: &D::File, position: usize) -> std::io::Result<Bytes> {
    let read = async || files::read_all(disk, file, position as u64, BLOCK_BYTES).await;
    for _ in 1..TRIES {
        if let Ok(bytes) = read().await {
            return Ok(bytes);
        }
    }
    read().await
}
