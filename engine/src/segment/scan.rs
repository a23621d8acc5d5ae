//! Reads a segment's batches in order, from a boundary, checking each.
//!
//! It can be told to go [around](Scan::around) damaged ranges. Each then appears as one batch
//! without records, so that offsets and positions still add up.

use std::ops::Deref;
use std::path::PathBuf;

use bytes::{Buf, Bytes};

use super::{Damage, Point};
use crate::disk::{Disk, files};
use crate::epochs::Epochs;
use crate::error::{At, Error};
use crate::format::{Batch, HEADER_BYTES, Header};

/// Reads start small, for look-ups, and double up to a slice that delays nothing else for long.
const FIRST_READ_BYTES: usize = 8 << 10;
const LARGEST_READ_BYTES: usize = 1 << 20;

pub(crate) struct Scan<'a, D: Disk> {
    disk: &'a D,
    /// `None` if the file is missing.
    file: Option<D::File>,
    path: PathBuf,
    at: Point,
    end: u64,
    /// Bytes from `at` on.
    window: Bytes,
    read_bytes: usize,
    largest_read_bytes: usize,
    /// The damaged ranges that end after `at`, with the nearest last.
    ahead: Vec<Damage>,
}

impl<'a, D: Disk> Scan<'a, D> {
    pub fn new(disk: &'a D, file: D::File, path: PathBuf, from: Point, end: u64) -> Self {
        Scan::of_maybe_missing(disk, Some(file), path, from, end)
    }

    pub fn of_maybe_missing(
        disk: &'a D,
        file: Option<D::File>,
        path: PathBuf,
        from: Point,
        end: u64,
    ) -> Self {
        Scan {
            disk,
            file,
            path,
            at: from,
            end,
            window: Bytes::new(),
            read_bytes: FIRST_READ_BYTES,
            largest_read_bytes: LARGEST_READ_BYTES,
            ahead: Vec::new(),
        }
    }

    /// Has the scan leave the bad bytes of `ranges`, which are its segment's, unread.
    pub fn around(mut self, ranges: &[Damage]) -> Self {
        let is_ahead = |range: &&Damage| range.end > self.at.position;
        self.ahead = ranges.iter().rev().take_while(is_ahead).copied().collect();
        self
    }

    /// Has no read take more than `bytes`, unless one batch does.
    pub fn in_pieces(mut self, bytes: u64) -> Self {
        self.largest_read_bytes = bytes as usize;
        self
    }

    /// Whether the next batch has been read already.
    pub fn has_next_in_memory(&self) -> bool {
        matches!(Header::parse(&self.window), Ok(Some(header)) if header.size() <= self.window.len())
    }

    /// Has each read take only the batch that is wanted, so that a failed read names that batch.
    pub fn stop_reading_ahead(&mut self) {
        self.read_bytes = 0;
    }

    /// Has the first read take `bytes`, for a caller that will want them all.
    pub fn read_at_once(&mut self, bytes: usize) {
        self.read_bytes = bytes.min(self.largest_read_bytes);
    }

    /// The damaged range that the scan has come to, if any.
    pub fn damage(&self) -> Option<Damage> {
        let nearest = self.ahead.last().copied();
        nearest.filter(|range| range.start <= self.at.position)
    }

    /// The boundary before the next batch.
    pub fn at(&self) -> Point {
        self.at
    }

    /// The next batch's header, checked for its offsets and length, or `None` at the end.
    pub async fn peek(&mut self) -> Result<Option<Header>, Error> {
        if u64::from(self.at.position) >= self.end {
            return Ok(None);
        } else if let Some(range) = self.unreadable() {
            return self.stand_in(&range).map(Some);
        } else if self.file.is_none() {
            return Err(self.damaged("the file is missing"));
        }
        self.fill(HEADER_BYTES).await?;
        let header = Header::parse(&self.window).map_err(|cause| self.damaged(cause))?;
        let header = header.ok_or_else(|| self.damaged("the file ends inside a batch header"))?;
        let found = header.base_offset();
        let expected = self.at.offset;
        if found != expected || header.next_offset() <= found {
            return Err(self.damaged(format!("found offset {found} where {expected} belongs")));
        }
        let room = u64::from(u32::MAX - self.at.position);
        if header.size() as u64 > self.remaining().min(room) {
            return Err(self.damaged("the file ends inside a batch"));
        }
        Ok(Some(header))
    }

    /// Like [`Scan::peek`], but where one changed byte has made the count of offsets negative,
    /// returns the header as it was. [`Scan::batch`] still fails for that batch.
    pub async fn peek_before_change(&mut self) -> Result<Option<Header>, Error> {
        let error = match self.peek().await {
            Err(error @ Error::Damaged { .. }) if self.unreadable().is_none() => error,
            peeked => return peeked,
        };
        let is_in_place = |header: &Header| {
            header.base_offset() == self.at.offset && header.size() as u64 <= self.remaining()
        };
        let header = Header::parse(&self.window).ok().flatten();
        let Some(header) = header.filter(is_in_place) else {
            return Err(error);
        };
        self.fill(header.size()).await?;
        let original = self.batch_before_change(&header).map(|batch| batch.header);
        let original = original.filter(|it| it.next_offset() > it.base_offset());
        original.map(Some).ok_or(error)
    }

    /// Checks a header's leader epoch, which its checksum leaves out, against the log's table.
    pub fn check_epoch(&self, header: &Header, epochs: &Epochs) -> Result<(), Error> {
        let found = header.leader_epoch();
        match epochs.at(self.at.offset) {
            Some(expected) if expected != found && self.unreadable().is_none() => Err(self
                .damaged(format!(
                    "found leader epoch {found} where {expected} belongs"
                ))),
            _ => Ok(()),
        }
    }

    /// Reads and verifies the batch whose header [`Scan::peek`] gave, without passing it.
    pub async fn batch(&mut self, header: &Header) -> Result<Batch, Error> {
        if self.unreadable().is_some() {
            let header = *header;
            let records = Bytes::new();
            return Ok(Batch { header, records });
        }
        self.fill(header.size()).await?;
        let batch = Batch::split(&mut self.window.clone()).map_err(|cause| self.damaged(cause))?;
        batch.ok_or_else(|| self.damaged("the file ends inside a batch"))
    }

    /// After [`Scan::batch`] has failed: what the batch was, if just one of its bytes has changed.
    pub fn batch_before_change(&self, header: &Header) -> Option<Batch> {
        let bytes = self.window.slice(..header.size().min(self.window.len()));
        Batch::before_one_changed_byte(&bytes, self.at.position.into())
    }

    /// Checks and passes one batch, if there is one, and more while they come to at most `bytes`.
    pub async fn verify(&mut self, epochs: &Epochs, bytes: u32) -> Result<(), Error> {
        let start = self.at.position;
        while self.at.position - start <= bytes
            && let Some(batch) = self.sound_batch(|| epochs).await?
        {
            self.pass(&batch.header);
        }
        Ok(())
    }

    /// The next batch, checked in every way but not passed, or `None` at the end.
    pub async fn sound_batch<E: Deref<Target = Epochs>>(
        &mut self,
        epochs: impl FnOnce() -> E,
    ) -> Result<Option<Batch>, Error> {
        let Some(header) = self.peek().await? else {
            return Ok(None);
        };
        let batch = self.batch(&header).await?;
        self.check_epoch(&header, &epochs())?;
        Ok(Some(batch))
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
        self.ahead.pop_if(|range| range.end <= self.at.position);
    }

    pub fn damaged(&self, cause: impl ToString) -> Error {
        let path = self.path.clone();
        let position = self.at.position.into();
        Error::Damaged {
            path,
            position,
            cause: cause.to_string(),
        }
    }

    fn unreadable(&self) -> Option<Damage> {
        self.damage().filter(|range| !range.has_placeholder)
    }

    /// The header that stands for the rest of `range`.
    fn stand_in(&self, range: &Damage) -> Result<Header, Error> {
        let offset = self.at.offset;
        let bytes = range.end - self.at.position;
        let is_misplaced = range.start == self.at.position && range.from != offset;
        if is_misplaced || offset >= range.until || (bytes as usize) < HEADER_BYTES {
            return Err(self.damaged(format!(
                "found offset {offset} where {} belongs",
                range.from
            )));
        }
        let offsets = offset..range.until;
        Ok(Header::of_unreadable(
            offsets,
            range.epoch,
            range.max_timestamp,
            bytes,
        ))
    }

    /// The bytes before the end, or before the next boundary of a damaged range.
    fn remaining(&self) -> u64 {
        let boundary = self.ahead.last().map(|range| match self.damage() {
            Some(_) => range.end,
            None => range.start,
        });
        let end = boundary.map_or(self.end, |boundary| self.end.min(boundary.into()));
        end.saturating_sub(self.at.position.into())
    }

    async fn fill(&mut self, wanted: usize) -> Result<(), Error> {
        if let Some(file) = self.file.as_ref().filter(|_| self.window.len() < wanted) {
            // The next header comes along, so that a batch larger than a read is read only once.
            let ahead = self.read_bytes.min(HEADER_BYTES);
            let length = (wanted + ahead).max(self.read_bytes);
            let length = self.remaining().min(length as u64) as usize;
            let read = files::read_all(self.disk, file, self.at.position.into(), length);
            self.window = read.await.at("read", &self.path)?;
            self.read_bytes = (self.read_bytes * 2).min(self.largest_read_bytes);
        }
        Ok(())
    }
}
