//! Reads a segment's batches in order, from a boundary, checking each.

use std::path::PathBuf;

use bytes::{Buf, Bytes};

use super::Point;
use crate::disk::{Disk, files};
use crate::epochs::Epochs;
use crate::error::{At, Error};
use crate::format::{Batch, HEADER_BYTES, Header};

/// Reads start small, for look-ups, and double up to a slice that delays nothing else for long.
const FIRST_READ_BYTES: usize = 8 << 10;
const LARGEST_READ_BYTES: usize = 1 << 20;

pub(crate) struct Scan<'a, D: Disk> {
    disk: &'a D,
    file: D::File,
    path: PathBuf,
    at: Point,
    end: u64,
    /// Bytes from `at` on.
    window: Bytes,
    read_bytes: usize,
}

impl<'a, D: Disk> Scan<'a, D> {
    pub fn new(disk: &'a D, file: D::File, path: PathBuf, from: Point, end: u64) -> Self {
        let (window, read_bytes) = (Bytes::new(), FIRST_READ_BYTES);
        Scan {
            disk,
            file,
            path,
            at: from,
            end,
            window,
            read_bytes,
        }
    }

    /// The boundary before the next batch.
    pub fn at(&self) -> Point {
        self.at
    }

    /// The next batch's header, checked for its offsets and length, or `None` at the end.
    pub async fn peek(&mut self) -> Result<Option<Header>, Error> {
        if self.remaining() == 0 {
            return Ok(None);
        }
        self.fill(HEADER_BYTES).await?;
        let header = Header::parse(&self.window).map_err(|cause| self.damaged(cause))?;
        let header = header.ok_or_else(|| self.damaged("the file ends inside a batch header"))?;
        let (found, expected) = (header.base_offset(), self.at.offset);
        if found != expected || header.next_offset() <= found {
            return Err(self.damaged(format!("found offset {found} where {expected} belongs")));
        }
        let room = u64::from(u32::MAX - self.at.position);
        if header.size() as u64 > self.remaining().min(room) {
            return Err(self.damaged("the file ends inside a batch"));
        }
        Ok(Some(header))
    }

    /// Checks a header's leader epoch, which its checksum leaves out, against the log's table.
    pub fn check_epoch(&self, header: &Header, epochs: &Epochs) -> Result<(), Error> {
        let found = header.leader_epoch();
        match epochs.at(self.at.offset) {
            Some(expected) if expected != found => Err(self.damaged(format!(
                "found leader epoch {found} where {expected} belongs"
            ))),
            _ => Ok(()),
        }
    }

    /// Reads and verifies the batch whose header [`Scan::peek`] gave, without passing it.
    pub async fn batch(&mut self, header: &Header) -> Result<Batch, Error> {
        self.fill(header.size()).await?;
        let batch = Batch::split(&mut self.window.clone()).map_err(|cause| self.damaged(cause))?;
        batch.ok_or_else(|| self.damaged("the file ends inside a batch"))
    }

    /// Whether the next batch starts as it should, and the file ends before it does.
    pub async fn is_cut_short(&mut self) -> Result<bool, Error> {
        self.fill(HEADER_BYTES).await?;
        Ok(match Header::parse(&self.window) {
            Ok(Some(header)) => {
                header.base_offset() == self.at.offset && header.size() as u64 > self.remaining()
            }
            Ok(None) => true,
            Err(_) => false,
        })
    }

    /// Moves past the batch whose header [`Scan::peek`] gave.
    pub fn pass(&mut self, header: &Header) {
        self.window.advance(header.size().min(self.window.len()));
        self.at.offset = header.next_offset();
        self.at.position += header.size() as u32;
    }

    pub fn damaged(&self, cause: impl ToString) -> Error {
        let (path, position) = (self.path.clone(), self.at.position.into());
        Error::Damaged {
            path,
            position,
            cause: cause.to_string(),
        }
    }

    fn remaining(&self) -> u64 {
        self.end.saturating_sub(self.at.position.into())
    }

    async fn fill(&mut self, wanted: usize) -> Result<(), Error> {
        if self.window.len() < wanted {
            let length = self.remaining().min(wanted.max(self.read_bytes) as u64) as usize;
            let read = files::read_all(self.disk, &self.file, self.at.position.into(), length);
            self.window = read.await.at("read", &self.path)?;
            self.read_bytes = (self.read_bytes * 2).min(LARGEST_READ_BYTES);
        }
        Ok(())
    }
}
