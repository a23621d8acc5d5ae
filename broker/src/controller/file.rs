//! The file format that the quorum's log and snapshot share. Integers are big-endian.
//!
//! ```text
//! header   magic: 8 bytes | format version: u32 | synced length: u64 | CRC-32C of those: u32
//! frame*   length: u32 | CRC-32C of the frame's position (u64), length and JSON: u32 | JSON
//! ```
//!
//! The synced length tells damage from a torn tail. Below it every frame must be whole; above it
//! the first bad frame ends the file. It is rewritten in place after each sync, so it may lag but
//! never leads. That relies on the disk writing one sector whole or not at all.
//!
//! An [`Appender`] keeps blocks allocated past the end of its file. Appends go into those, so
//! they succeed on a full disk, and no other writer can take the room.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use bytes::{Buf, BufMut};
use rustix::{
    fs::{Advice, FallocateFlags},
    io::Errno,
};
use serde::{Serialize, de::DeserializeOwned};

use crate::data_dir::{is_disk_full, replace_file};

pub(super) type Magic = &'static [u8; 8];

const FORMAT_VERSION: u32 = 1;
pub(super) const HEADER_BYTES: usize = 24;
const FRAME_HEADER_BYTES: usize = 8;
/// The room kept allocated past the end of the log, while the disk has it.
pub(super) const RESERVE_BYTES: u64 = 4 << 20;

/// The whole frames of a file.
pub(super) struct Contents<T> {
    pub values: Vec<T>,
    /// Where the last whole frame ends.
    pub end: u64,
}

/// Reads and checks a file, changing nothing in it. `None` if it doesn't exist.
pub(super) fn read<T: DeserializeOwned>(
    path: &Path,
    magic: Magic,
) -> io::Result<Option<Contents<T>>> {
    let bytes = match read_from_disk(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.map_err(failed("read", path))?,
    };
    let synced = parse_header(path, magic, &bytes)?;
    let mut contents = Contents {
        values: Vec::new(),
        end: HEADER_BYTES as u64,
    };
    while let Some(json) = parse_frame(&bytes, contents.end) {
        let value = serde_json::from_slice(json)
            .map_err(|error| damaged(path, contents.end, &error.to_string()))?;
        contents.values.push(value);
        contents.end += (FRAME_HEADER_BYTES + json.len()) as u64;
    }
    if contents.end < synced {
        let reason = format!("a record is bad or missing, though {synced} bytes were synced");
        return Err(damaged(path, contents.end, &reason));
    }
    Ok(Some(contents))
}

/// After a failed sync the page cache can show bytes that the disk never got, so it is dropped.
fn read_from_disk(path: &Path) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    file.sync_data()?;
    rustix::fs::fadvise(&file, 0, None, Advice::DontNeed)?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn header(magic: Magic, synced: u64) -> Vec<u8> {
    let mut bytes = magic.to_vec();
    bytes.put_u32(FORMAT_VERSION);
    bytes.put_u64(synced);
    bytes.put_u32(crc32c::crc32c(&bytes));
    bytes
}

/// Returns the synced length.
fn parse_header(path: &Path, magic: Magic, bytes: &[u8]) -> io::Result<u64> {
    let bad = || damaged(path, 0, "the header is bad");
    let found = bytes.get(..HEADER_BYTES).ok_or_else(bad)?;
    let mut fields = found.strip_prefix(magic).ok_or_else(bad)?;
    let (version, synced) = (fields.get_u32(), fields.get_u64());
    if version != FORMAT_VERSION {
        return Err(io::Error::other(format!(
            "{} has format version {version}, and this Penstock reads only version {FORMAT_VERSION}",
            path.display()
        )));
    }
    if found != header(magic, synced) {
        return Err(bad());
    }
    Ok(synced)
}

fn frame_crc(position: u64, length: u32, json: &[u8]) -> u32 {
    [&position.to_be_bytes()[..], &length.to_be_bytes(), json]
        .into_iter()
        .fold(0, crc32c::crc32c_append)
}

/// Encodes frames that will be written at `start`.
fn frames<T: Serialize>(start: u64, values: &[T]) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for value in values {
        let json = serde_json::to_vec(value)?;
        let length = u32::try_from(json.len()).map_err(io::Error::other)?;
        let crc = frame_crc(start + bytes.len() as u64, length, &json);
        bytes.put_u32(length);
        bytes.put_u32(crc);
        bytes.put_slice(&json);
    }
    Ok(bytes)
}

fn parse_frame(file: &[u8], position: u64) -> Option<&[u8]> {
    let mut rest = file.get(position as usize..)?;
    let (length, crc) = (rest.try_get_u32().ok()?, rest.try_get_u32().ok()?);
    let json = rest.get(..length as usize)?;
    (crc == frame_crc(position, length, json)).then_some(json)
}

/// Durably replaces the file with one that holds `values`, and has `spare` bytes allocated after
/// them. On a full disk it fails and leaves the old file.
pub(super) fn replace<T: Serialize>(
    path: &Path,
    magic: Magic,
    values: &[T],
    spare: u64,
) -> io::Result<Appender> {
    let frames = frames(HEADER_BYTES as u64, values)?;
    let end = (HEADER_BYTES + frames.len()) as u64;
    let file = replace_file(path, |file| {
        allocate(file, 0, end + spare)?;
        file.write_all_at(&header(magic, end), 0)?;
        file.write_all_at(&frames, HEADER_BYTES as u64)
    })
    .map_err(failed("write", path))?;
    Ok(Appender {
        file,
        path: path.to_owned(),
        magic,
        end,
        allocated: end + spare,
    })
}

/// Allocates blocks without changing the file's length, where the file system can.
fn allocate(file: &File, start: u64, bytes: u64) -> io::Result<()> {
    let attempt = || rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, start, bytes);
    match rustix::io::retry_on_intr(attempt) {
        Err(Errno::OPNOTSUPP) => Ok(()),
        result => Ok(result?),
    }
}

/// Adds frames to a file. It must not be used again after an error.
pub(super) struct Appender {
    file: File,
    path: PathBuf,
    magic: Magic,
    end: u64,
    allocated: u64,
}

impl Appender {
    /// Opens a file that [`read`] found whole up to `end`, and cuts off what follows.
    pub(super) fn open(path: &Path, magic: Magic, end: u64) -> io::Result<Appender> {
        let open = || {
            let file = File::options().write(true).open(path)?;
            let torn = file.metadata()?.len().saturating_sub(end);
            if torn > 0 {
                tracing::warn!(
                    "cutting an unfinished write of {torn} bytes from {} at byte {end}",
                    path.display()
                );
                file.set_len(end)?;
                file.sync_data()?;
            }
            Ok(file)
        };
        let file = open().map_err(failed("open", path))?;
        Ok(Appender {
            file,
            path: path.to_owned(),
            magic,
            end,
            allocated: end,
        })
    }

    /// Returns once `values` are durable.
    pub(super) fn append<T: Serialize>(&mut self, values: &[T]) -> io::Result<()> {
        let frames = frames(self.end, values)?;
        let path = &self.path;
        self.file
            .write_all_at(&frames, self.end)
            .map_err(failed("write", path))?;
        self.file.sync_data().map_err(failed("sync", path))?;
        self.end += frames.len() as u64;
        self.file
            .write_all_at(&header(self.magic, self.end), 0)
            .map_err(failed("write", path))
    }

    pub(super) fn spare_bytes(&self) -> u64 {
        self.allocated.saturating_sub(self.end)
    }

    /// Tops up the reserve if the disk allows, and says whether `bytes` more would fit.
    pub(super) fn make_room(&mut self, bytes: u64) -> io::Result<bool> {
        if self.end + bytes + RESERVE_BYTES / 2 <= self.allocated {
            return Ok(true);
        }
        for wanted in [bytes + RESERVE_BYTES, bytes] {
            match allocate(&self.file, self.end, wanted) {
                Ok(()) => {
                    self.allocated = self.allocated.max(self.end + wanted);
                    return Ok(true);
                }
                Err(error) if is_disk_full(&error) => {}
                Err(error) => return Err(failed("reserve room for", &self.path)(error)),
            }
        }
        // A full XFS refuses to allocate even blocks that the file already has.
        let held = self
            .file
            .metadata()
            .map_err(failed("read", &self.path))?
            .blocks()
            * 512;
        Ok(self.end + bytes <= held)
    }
}

pub(super) fn damaged(path: &Path, position: u64, reason: &str) -> io::Error {
    let message = format!("{} is damaged at byte {position}: {reason}", path.display());
    io::Error::new(io::ErrorKind::InvalidData, message)
}

fn failed(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| {
        io::Error::new(
            error.kind(),
            format!("cannot {verb} {}: {error}", path.display()),
        )
    }
}
