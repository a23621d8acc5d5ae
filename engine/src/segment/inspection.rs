//! Reads a whole segment, and finds exactly which of its batches are bad.
//!
//! The hard part is to tell where sound batches go on after a bad one. A checksum leaves out the
//! base offset and the length, and a record's value may itself hold batches. So a boundary is
//! accepted only when two independent things agree on it.

use std::ops::Range;
use std::path::Path;

use zerocopy::FromBytes;

use super::{Damage, DamageKind, Index, Point, Scan, Search, Segment};
use crate::Offset;
use crate::checksum::crc32c_append;
use crate::disk::{Disk, files};
use crate::epochs::Epochs;
use crate::error::{At, Error};
use crate::format::{HEADER_BYTES, Header, UNCOUNTED_BYTES};

/// A page, so that an unreadable one hides nothing in the next.
const SEARCH_BYTES: u32 = 4 << 10;

pub(crate) struct Inspection<'a, D: Disk> {
    pub disk: &'a D,
    /// `None` if the file is missing.
    pub file: Option<D::File>,
    pub path: &'a Path,
    pub segment: Segment,
    pub epochs: &'a Epochs,
    pub index: Option<&'a Index>,
    /// The segment's ranges that have been found before.
    pub known: &'a [Damage],
}

impl<'a, D: Disk> Inspection<'a, D> {
    /// The damaged ranges that aren't known yet, and the placeholders that have gone bad.
    pub async fn run(&self) -> Result<Vec<Damage>, Error> {
        let (found, causes) = self.run_from(self.segment.start()).await?;
        if let Some((first, cause)) = found.first().zip(causes.first()) {
            let offsets: i64 = found.iter().map(|it| it.until - it.from).sum();
            tracing::error!(
                path = %self.path.display(),
                "{} is damaged at byte {}, offset {}: {cause}. {offsets} offsets in {} ranges can't be read",
                self.path.display(),
                first.start,
                first.from,
                found.len(),
            );
        }
        Ok(found)
    }

    /// Like [`Inspection::run`], from the boundary `start` on. It logs nothing, and also returns
    /// the cause of each range.
    pub async fn run_from(&self, start: Point) -> Result<(Vec<Damage>, Vec<String>), Error> {
        let mut found = Vec::<Damage>::new();
        let mut causes = Vec::new();
        let mut at = start;
        let mut reads_ahead = true;
        while at != self.segment.end() {
            let mut scan = self.scan(at);
            if !reads_ahead {
                scan.stop_reading_ahead();
            }
            let outcome = scan.verify(self.epochs, u32::MAX).await;
            at = scan.at();
            let cause = match outcome {
                Ok(()) if at == self.segment.end() => break,
                Ok(()) => format!("it ends at offset {}", at.offset),
                Err(Error::Damaged { cause, .. }) => cause,
                // The bad sector may be under a later batch.
                Err(error) if error.is_unreadable() && reads_ahead => {
                    reads_ahead = false;
                    continue;
                }
                Err(error) if error.is_unreadable() => error.to_string(),
                Err(other) => return Err(other),
            };
            let resumed = self.resume_after(at).await?;
            if !can_hold_a_batch(at, resumed) {
                // Batches with right checksums contradict the checkpoint: this is another file.
                found = vec![self.range(self.segment.start(), self.segment.end())];
                causes = vec![cause];
                break;
            }
            let range = self.range(at, resumed);
            match found.last_mut().filter(|last| last.until == range.from) {
                Some(last) => {
                    last.until = range.until;
                    last.end = range.end;
                    last.max_timestamp = range.max_timestamp;
                }
                None => {
                    found.push(range);
                    causes.push(cause);
                }
            }
            at = resumed;
        }
        Ok((found, causes))
    }

    fn scan(&self, from: Point) -> Scan<'a, D> {
        let file = self.file.clone();
        let size = self.segment.size.into();
        Scan::of_maybe_missing(self.disk, file, self.path.to_owned(), from, size).around(self.known)
    }

    /// The range between two boundaries.
    pub fn range(&self, start: Point, end: Point) -> Damage {
        let newest = self.index.and_then(|index| index.newest_below(end.offset));
        let replaced =
            (self.known.iter()).filter(|it| (start.offset..end.offset).contains(&it.from));
        Damage {
            from: start.offset,
            until: end.offset,
            kind: DamageKind::Local,
            search: Search::Pending,
            start: start.position,
            end: end.position,
            has_placeholder: false,
            epoch: self.epochs.at(start.offset).unwrap_or_default(),
            max_timestamp: newest.unwrap_or(self.segment.max_timestamp),
            undecided_from: replaced.fold(start.offset, |at, it| at.min(it.undecided_from)),
        }
    }

    /// The first boundary after `bad` that is known without reading the segment.
    fn known_boundary_after(&self, bad: Point) -> Point {
        let base = self.segment.base;
        let later = &self.known[self.known.partition_point(|it| it.end <= bad.position)..];
        let of_range = later.first().map(|range| match range.start > bad.position {
            true => range.start_in(base),
            false => range.end_in(base),
        });
        let indexed = self.index.and_then(|index| index.after(bad.position));
        let candidates = of_range.into_iter().chain(indexed);
        candidates.fold(self.segment.end(), Point::min)
    }

    /// The boundary at which the bad batch at `bad`, and any that can't be told from it, end.
    pub async fn resume_after(&self, bad: Point) -> Result<Point, Error> {
        let limit = self.known_boundary_after(bad);
        let header = self.read(bad.position, HEADER_BYTES).await?;
        let header = Header::read_from_bytes(&header).ok();
        if let Some(header) = &header
            && let Some(end) = self.end_by_length(bad, header, limit).await?
        {
            return Ok(end);
        }
        // `checksum` is that of the bad batch's bytes up to `summed_until`.
        let mut position = bad.position.saturating_add(HEADER_BYTES as u32);
        let mut checksum = header.map_or(0, |it| it.checksum_with(&[]));
        let mut summed_until = position;
        let claimed_end = header.map(|it| {
            i64::from(bad.position) + i64::from(it.length.get()) + UNCOUNTED_BYTES as i64
        });
        // Runs of sound batches that end where more damage begins.
        let mut runs = Vec::<Range<Point>>::new();
        let mut end = limit;
        while let Some(at) = self.next_sound_batch(bad, position, limit).await? {
            if claimed_end == Some(at.position.into()) {
                return Ok(at);
            }
            if let Some(header) = header.filter(|it| claimed_next(bad, it) == at.offset) {
                let more = self
                    .read(summed_until, (at.position - summed_until) as usize)
                    .await?;
                checksum = crc32c_append(checksum, &more);
                summed_until = at.position;
                // Only the bad batch's length is wrong.
                if checksum == header.checksum.get() {
                    return Ok(at);
                }
            }
            match self.follow_headers(at, limit).await? {
                None => {
                    end = at;
                    break;
                }
                Some(last) => position = last.position + 1,
            }
            runs.extend(self.damage_after_run(at).await?.map(|damage| at..damage));
        }
        // A run whose offsets collide with those that follow was inside a record.
        let first = runs.iter().find(|run| can_hold_a_batch(run.end, end));
        Ok(first.map_or(end, |run| run.start))
    }

    /// Where the sound batches from `from` on end, if the bytes there are what is left of the next
    /// batch. After batches that are a record's value, they are the rest of that record instead.
    async fn damage_after_run(&self, from: Point) -> Result<Option<Point>, Error> {
        let mut scan = self.scan(from);
        match scan.verify(self.epochs, u32::MAX).await {
            Err(error) if !error.is_damage() && !error.is_unreadable() => return Err(error),
            _ => {}
        }
        let at = scan.at();
        let bytes = self.read(at.position, HEADER_BYTES).await?;
        let Ok(header) = Header::read_from_bytes(&bytes) else {
            return Ok(Some(at));
        };
        let has_own_epoch = Header::parse(&bytes).is_ok()
            && self.epochs.at(at.offset) == Some(header.leader_epoch());
        let is_blank = bytes[size_of::<i64>()..].iter().all(|byte| *byte == 0);
        Ok((header.base_offset() == at.offset || has_own_epoch || is_blank).then_some(at))
    }

    /// Where the bad batch's length leads, if the offset that it claims to end at is found there.
    async fn end_by_length(
        &self,
        bad: Point,
        header: &Header,
        limit: Point,
    ) -> Result<Option<Point>, Error> {
        let Ok(length) = u32::try_from(header.length.get()) else {
            return Ok(None);
        };
        let end = Point {
            offset: claimed_next(bad, header),
            position: bad.position.saturating_add(length + UNCOUNTED_BYTES as u32),
            ..bad
        };
        if end == limit {
            return Ok(Some(end));
        } else if !can_hold_a_batch(bad, end) || !can_hold_a_batch(end, limit) {
            return Ok(None);
        }
        let next = self.read(end.position, HEADER_BYTES).await?;
        let follows = Header::read_from_bytes(&next).is_ok_and(|it| it.base_offset() == end.offset);
        Ok(follows.then_some(end))
    }

    /// The first place from `position` on where a sound batch could belong between `bad` and
    /// `limit`.
    pub async fn next_sound_batch(
        &self,
        bad: Point,
        mut position: u32,
        limit: Point,
    ) -> Result<Option<Point>, Error> {
        while position < limit.position && self.file.is_some() {
            let page_end = (position / SEARCH_BYTES + 1).saturating_mul(SEARCH_BYTES);
            let window = self
                .read(position, (page_end - position) as usize + HEADER_BYTES)
                .await?;
            for (position, index) in (position..page_end).zip(0..window.len()) {
                let Ok(Some(header)) = Header::parse(&window[index..]) else {
                    continue;
                };
                let at = Point {
                    offset: header.base_offset(),
                    position,
                    ..bad
                };
                if can_hold_a_batch(bad, at)
                    && can_hold_a_batch(at, limit)
                    && self.starts_sound_batch(at).await?
                {
                    return Ok(Some(at));
                }
            }
            position = page_end;
        }
        Ok(None)
    }

    async fn starts_sound_batch(&self, at: Point) -> Result<bool, Error> {
        match self.scan(at).verify(self.epochs, 0).await {
            Ok(()) => Ok(true),
            Err(error) if error.is_damage() || error.is_unreadable() => Ok(false),
            Err(other) => Err(other),
        }
    }

    /// Goes from header to header. Returns `None` if that leads exactly to `limit`, and otherwise
    /// the last header that followed on.
    async fn follow_headers(&self, from: Point, limit: Point) -> Result<Option<Point>, Error> {
        let mut scan = self.scan(from);
        let mut last = from;
        while scan.at().position < limit.position {
            match scan.peek().await {
                Ok(Some(header)) => {
                    last = scan.at();
                    scan.pass(&header);
                }
                Err(error) if !error.is_damage() && !error.is_unreadable() => return Err(error),
                _ => break,
            }
        }
        Ok((scan.at() != limit).then_some(last))
    }

    /// Returns no bytes where the file is missing or can't be read.
    async fn read(&self, position: u32, length: usize) -> Result<bytes::Bytes, Error> {
        let Some(file) = &self.file else {
            return Ok(bytes::Bytes::new());
        };
        let read = files::read_all(self.disk, file, position.into(), length).await;
        match read.at("read", self.path) {
            Err(error) if error.is_unreadable() => Ok(bytes::Bytes::new()),
            read => read,
        }
    }
}

/// The offset after the batch at `start`, if its header's count of offsets is right.
fn claimed_next(start: Point, header: &Header) -> Offset {
    start.offset + i64::from(header.last_offset_delta.get()) + 1
}

fn can_hold_a_batch(start: Point, end: Point) -> bool {
    start.offset < end.offset
        && end.position.saturating_sub(start.position) as usize >= HEADER_BYTES
}
