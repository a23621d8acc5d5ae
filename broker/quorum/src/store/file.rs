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

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};
use penstock_data_dir::{is_disk_full, replace_file};
use rustix::fs::{Advice, FallocateFlags};
use rustix::io::Errno;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) type Magic = &'static [u8; 8];

const FORMAT_VERSION: u32 = 1;
pub(crate) const HEADER_BYTES: usize = 24;
const FRAME_HEADER_BYTES: usize = 8;
/// The room kept allocated past the end of the log and of its copy, while the disk has it.
pub(crate) const RESERVE_BYTES: u64 = 2 << 20;

/// All the frames of a file, each of them whole.
#[derive(Clone)]
pub(crate) struct Frames(Bytes);

impl Frames {
    pub(crate) fn encode<T: Serialize>(values: &[T]) -> io::Result<Frames> {
        Ok(Frames(frames(HEADER_BYTES as u64, values)?.into()))
    }

    /// Parses each frame's JSON. `path` is only for the error's message.
    pub(crate) fn decode<T: DeserializeOwned>(&self, path: &Path) -> io::Result<Vec<T>> {
        let mut values = Vec::new();
        let mut rest = &self.0[..];
        while !rest.is_empty() {
            let position = self.end() - rest.len() as u64;
            let length = rest.get_u32() as usize;
            let _crc = rest.get_u32();
            let value = serde_json::from_slice(&rest[..length]);
            values.push(value.map_err(|error| {
                let why = format!(
                    "{error}. Its checksum is right, so a later release may have written it"
                );
                damaged(path, position, &why)
            })?);
            rest.advance(length);
        }
        Ok(values)
    }

    /// Where the last frame ends in the file.
    pub(crate) fn end(&self) -> u64 {
        (HEADER_BYTES + self.0.len()) as u64
    }

    pub(crate) fn starts_with(&self, prefix: &Frames) -> bool {
        self.0.starts_with(&prefix.0)
    }

    /// The bytes of the frames that `prefix` lacks.
    pub(crate) fn after(&self, prefix: &Frames) -> &[u8] {
        &self.0[prefix.0.len()..]
    }
}

/// A file as it is on the disk, damaged or not.
pub(crate) struct RawFile {
    path: PathBuf,
    bytes: Bytes,
    /// The synced length, if the header is sound.
    synced: io::Result<u64>,
    /// Where the whole frames at its start end.
    end: usize,
}

impl RawFile {
    /// Reads the file without changing it. A file of a later format fails as `Unsupported`.
    pub(crate) fn read(path: &Path, magic: Magic) -> io::Result<RawFile> {
        let bytes = Bytes::from(read_from_disk(path).map_err(failed("read", path))?);
        let synced = match parse_header(path, magic, &bytes) {
            Err(error) if error.kind() == io::ErrorKind::Unsupported => return Err(error),
            synced => synced,
        };
        let mut end = HEADER_BYTES;
        while let Some(frame) = whole_frame(&bytes, end) {
            end += frame.len();
        }
        Ok(RawFile {
            path: path.to_owned(),
            bytes,
            synced,
            end,
        })
    }

    pub(crate) fn is_whole(&self) -> bool {
        (self.synced.as_ref()).is_ok_and(|synced| self.end as u64 >= *synced)
    }

    /// Fails unless all that was synced is whole.
    pub(crate) fn into_frames(self) -> io::Result<Frames> {
        let synced = self.synced?;
        let end = self.end as u64;
        if end < synced {
            let reason = format!("a record is bad or missing, though {synced} bytes were synced");
            return Err(damaged(&self.path, end, &reason));
        }
        Ok(Frames(self.bytes.slice(HEADER_BYTES..self.end)))
    }

    /// Takes each frame from whichever of two damaged files has it whole. `None` if both lack one
    /// that was synced, or if they prove to have held different frames.
    pub(crate) fn merge(&self, other: &RawFile) -> Option<Frames> {
        let synced = self.synced.iter().chain(&other.synced).max()?;
        let mut merged = Vec::new();
        loop {
            let position = HEADER_BYTES + merged.len();
            match [self, other].map(|file| whole_frame(&file.bytes, position)) {
                [Some(one), Some(other)] if one != other => return None,
                [Some(frame), _] | [_, Some(frame)] => merged.extend_from_slice(frame),
                [None, None] => return (position as u64 >= *synced).then(|| Frames(merged.into())),
            }
        }
    }
}

/// Reads past the page cache, which after a failed sync can show bytes that the disk never got.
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
    let version = fields.get_u32();
    let synced = fields.get_u64();
    if found == header(magic, synced) {
        return Ok(synced);
    }
    if version == FORMAT_VERSION {
        return Err(bad());
    }
    // A version that damage has changed must not keep the file from being mended.
    let is_sound = fields.get_u32() == crc32c::crc32c(&found[..HEADER_BYTES - size_of::<u32>()]);
    let kind = match is_sound {
        true => io::ErrorKind::Unsupported,
        false => io::ErrorKind::InvalidData,
    };
    let message = format!(
        "{} has format version {version}, and this Penstock reads only version {FORMAT_VERSION}",
        path.display()
    );
    Err(io::Error::new(kind, message))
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

/// The frame at `position`, with its length and checksum, if it is whole.
fn whole_frame(file: &[u8], position: usize) -> Option<&[u8]> {
    let frame = file.get(position..)?;
    let mut rest = frame;
    let length = rest.try_get_u32().ok()?;
    let crc = rest.try_get_u32().ok()?;
    let json = rest.get(..length as usize)?;
    (crc == frame_crc(position as u64, length, json))
        .then(|| &frame[..FRAME_HEADER_BYTES + json.len()])
}

/// Durably replaces the file with one that holds `frames`, and has `spare` bytes allocated after
/// them. `before_rename` runs once the new file is on the disk. If it fails, or the disk is full,
/// the old file stays.
pub(crate) fn replace(
    path: &Path,
    magic: Magic,
    frames: &Frames,
    spare: u64,
    before_rename: impl FnOnce() -> io::Result<()>,
) -> io::Result<Appender> {
    let end = frames.end();
    let file = replace_file(path, |file| {
        allocate(file, 0, end + spare)?;
        file.write_all_at(&header(magic, end), 0)?;
        file.write_all_at(&frames.0, HEADER_BYTES as u64)?;
        file.sync_all()?;
        before_rename()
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
pub(crate) struct Appender {
    file: File,
    path: PathBuf,
    magic: Magic,
    end: u64,
    allocated: u64,
}

impl Appender {
    /// Opens a file that was found whole up to `end`, and cuts off what follows.
    pub(crate) fn open(path: &Path, magic: Magic, end: u64) -> io::Result<Appender> {
        let open = || {
            let file = File::options().write(true).open(path)?;
            let torn = file.metadata()?.len().saturating_sub(end);
            if torn > 0 {
                tracing::warn!(
                    path = %path.display(),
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

    /// The frames that would hold `values` at the file's end.
    pub(crate) fn encode<T: Serialize>(&self, values: &[T]) -> io::Result<Vec<u8>> {
        frames(self.end, values)
    }

    pub(crate) fn write(&mut self, frames: &[u8]) -> io::Result<()> {
        self.file
            .write_all_at(frames, self.end)
            .map_err(failed("write", &self.path))?;
        self.end += frames.len() as u64;
        Ok(())
    }

    /// Returns once all that is written is durable.
    pub(crate) fn sync(&mut self) -> io::Result<()> {
        let path = &self.path;
        self.file.sync_data().map_err(failed("sync", path))?;
        self.file
            .write_all_at(&header(self.magic, self.end), 0)
            .map_err(failed("write", path))
    }

    pub(crate) fn end(&self) -> u64 {
        self.end
    }

    pub(crate) fn spare_bytes(&self) -> u64 {
        self.allocated.saturating_sub(self.end)
    }

    /// Tops up the reserve if the disk allows, and says whether `bytes` more would fit.
    pub(crate) fn make_room(&mut self, bytes: u64) -> io::Result<bool> {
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
        let allocated = self
            .file
            .metadata()
            .map_err(failed("read", &self.path))?
            .blocks()
            * 512;
        Ok(self.end + bytes <= allocated)
    }
}

/// What the file system under `path` has free, if it says.
pub(crate) fn free_bytes(path: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(path).ok()?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}

pub(crate) fn damaged(path: &Path, position: u64, reason: &str) -> io::Error {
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
