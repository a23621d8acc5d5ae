//! Finds records by offset and by time.
//!
//! A read gives a range of a file rather than bytes, so that the caller can `sendfile` it. Ranges
//! end on a boundary that is known in memory whenever they can. The next read of a consumer that
//! goes through the log in order then starts on one, and needs no I/O to find its place.

use std::rc::Rc;

use super::Log;
use crate::disk::{Clock, Disk};
use crate::error::Error;
use crate::format::{Header, Scratch};
use crate::segment::{Index, IndexFile, Point, Scan, Segment};
use crate::{LeaderEpoch, Offset};

/// How much a read may give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReadLimit {
    /// At most this many bytes, so nothing if the first batch is larger.
    Strict(u32),
    /// At most this many bytes, or the first batch alone if that is larger.
    AtLeastOneBatch(u32),
    /// The same, and never part of a batch.
    WholeBatches(u32),
}

/// Stored batches. The first is whole, and holds the offset that was asked for. The last may be
/// cut short, as in Kafka's fetch replies.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Slice<F> {
    /// The segment, which stays readable even if retention deletes it.
    pub file: F,
    /// Where the first batch starts.
    pub position: u64,
    /// The size in bytes.
    pub length: u32,
    /// The base offset of the first batch.
    pub base_offset: Offset,
    /// The batches below this are whole. With [`ReadLimit::WholeBatches`], the slice ends here.
    pub next_offset: Offset,
    /// Whether nothing follows before the end that the read was given.
    pub reaches_end: bool,
    /// No batch in it, whole or not, begins at or after this.
    pub(super) bound: Offset,
}

impl<F> Slice<F> {
    /// Reads the batches into memory.
    pub async fn bytes<D: Disk<File = F>>(&self, disk: &D) -> std::io::Result<bytes::Bytes> {
        crate::disk::files::read_all(disk, &self.file, self.position, self.length as usize).await
    }
}

/// A record that was found by its timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Found {
    pub offset: Offset,
    pub timestamp: i64,
    pub leader_epoch: LeaderEpoch,
}

impl<D: Disk + Clock> Log<D> {
    /// Finds the batches from the one that holds `from` up to `until`, within one segment. Nothing
    /// unwritten is given, whatever `until` is.
    pub async fn read(
        &self,
        from: Offset,
        until: Offset,
        limit: ReadLimit,
    ) -> Result<Option<Slice<D::File>>, Error> {
        self.check_still_there(from)?;
        let ends = self.ends();
        let until = until.min(ends.written);
        if from > ends.assigned {
            return Err(Error::OutOfRange);
        } else if from >= until || limit == ReadLimit::Strict(0) {
            return Ok(None);
        }
        self.stop_on_damage(self.slice(from, until, limit).await)
    }

    /// Reads and checks about `bytes` of batches, from the one that holds `from`. Damage stops the
    /// log, and [`Log::run`] reports it.
    pub async fn verify(&self, from: Offset, bytes: u32) {
        let checked = async {
            let segment = self.written_segment(from)?;
            let start = self.locate(&segment, from).await?;
            let mut scan = self.scan(&segment, start).await?;
            while scan.at().position - start.position <= bytes
                && let Some(header) = scan.peek().await?
            {
                scan.batch(&header).await?;
                if Some(header.leader_epoch()) != self.epoch_at(header.base_offset()) {
                    return Err(scan.damaged("the leader epoch has changed"));
                }
                scan.pass(&header);
            }
            Ok(())
        };
        if from < self.ends().written {
            let _ = self.stop_on_damage(checked.await);
        }
    }

    /// The first record below `until` whose timestamp is at least `timestamp`.
    pub async fn find_time(&self, timestamp: i64, until: Offset) -> Result<Option<Found>, Error> {
        loop {
            match self
                .first_since(timestamp, until.min(self.ends().written))
                .await
            {
                // Retention took the segment meanwhile.
                Err(Error::OutOfRange) => {}
                found => return self.stop_on_damage(found),
            }
        }
    }

    /// The first record below `until` that has the newest timestamp of them all.
    pub async fn find_newest(&self, until: Offset) -> Result<Option<Found>, Error> {
        let until = until.min(self.ends().written);
        loop {
            match self.max_timestamp(until).await {
                Ok(..0) => return self.stop_on_damage(Ok(None)),
                Ok(newest) => return self.find_time(newest, until).await,
                Err(Error::OutOfRange) => {}
                Err(error) => return self.stop_on_damage(Err(error)),
            }
        }
    }

    async fn slice(
        &self,
        from: Offset,
        until: Offset,
        limit: ReadLimit,
    ) -> Result<Option<Slice<D::File>>, Error> {
        let segment = self.written_segment(from)?;
        let start = self.locate(&segment, from).await?;
        let available = if until < segment.next {
            self.locate(&segment, until).await?
        } else {
            segment.end()
        };
        let (ReadLimit::Strict(bytes)
        | ReadLimit::AtLeastOneBatch(bytes)
        | ReadLimit::WholeBatches(bytes)) = limit;
        let furthest = start.position.saturating_add(bytes);

        let (end, next_offset, bound) = if available.position <= furthest {
            (available.position, available.offset, available.offset)
        } else {
            let around =
                |index: &Index| (index.by_position(furthest), index.offset_after(furthest));
            let (boundary, beyond) = self.with_index(&segment, around).await?;
            if boundary > start {
                (boundary.position, boundary.offset, boundary.offset)
            } else {
                let (_, first) = self.walk(&segment, start, |_| true).await?;
                let first_end = start.position + first.map_or(0, |header| header.size() as u32);
                let end = match limit {
                    ReadLimit::Strict(_) if first_end > furthest => start.position,
                    ReadLimit::WholeBatches(_) => first_end,
                    _ => first_end.max(furthest),
                };
                (
                    end,
                    first.map_or(start.offset, |header| header.next_offset()),
                    beyond.unwrap_or(available.offset),
                )
            }
        };
        if end == start.position {
            return Ok(None);
        }
        Ok(Some(Slice {
            file: self.file(segment.base).await?,
            position: start.position.into(),
            length: end - start.position,
            base_offset: start.offset,
            next_offset,
            reaches_end: end == available.position && until <= segment.next,
            bound,
        }))
    }

    /// The start of the batch that holds `offset`.
    async fn locate(&self, segment: &Segment, offset: Offset) -> Result<Point, Error> {
        {
            let state = self.state.borrow();
            if let Some(at) = state.recent_floor(offset) {
                return Ok(state.recent[at]);
            }
        }
        let (floor, _) = self
            .with_index(segment, |index| index.by_offset(offset))
            .await?;
        if floor.offset == offset {
            return Ok(floor);
        }
        let (scan, _) = self
            .walk(segment, floor, |header| header.next_offset() > offset)
            .await?;
        Ok(scan.at())
    }

    async fn first_since(&self, timestamp: i64, until: Offset) -> Result<Option<Found>, Error> {
        let candidate = {
            let state = self.state.borrow();
            let mut segments = state.summary.segments.iter().copied();
            segments.find(|segment| segment.max_timestamp >= timestamp && segment.base < until)
        };
        let Some(candidate) = candidate else {
            return Ok(None);
        };
        let segment = self.written_segment(candidate.base)?;
        let floor = self
            .with_index(&segment, |index| index.by_time(timestamp))
            .await?;
        let has_one = |header: &Header| header.max_timestamp.get() >= timestamp;
        let (mut scan, header) = self.walk(&segment, floor, has_one).await?;
        let Some(header) = header else {
            return Ok(None);
        };

        let (batch, mut found) = (scan.batch(&header).await?, None);
        let visited = batch.for_each_record(&mut Scratch::default(), |record| {
            if record.timestamp >= timestamp && record.offset < until {
                let (offset, timestamp) = (record.offset, record.timestamp);
                found.get_or_insert(Found {
                    offset,
                    timestamp,
                    leader_epoch: header.leader_epoch(),
                });
            }
        });
        visited.map_err(|cause| scan.damaged(cause))?;
        Ok(found)
    }

    async fn max_timestamp(&self, until: Offset) -> Result<i64, Error> {
        let (mut newest, partial) = {
            let summary = &self.state.borrow().summary;
            let whole = summary
                .segments
                .iter()
                .take_while(|segment| segment.next <= until);
            let partial = summary
                .segment_at(until)
                .filter(|last| last.base < until && until < last.next);
            (
                whole
                    .map(|segment| segment.max_timestamp)
                    .max()
                    .unwrap_or(-1),
                partial,
            )
        };
        if let Some(partial) = partial {
            let segment = self.written_segment(partial.base)?;
            let (floor, before) = self
                .with_index(&segment, |index| index.by_offset(until))
                .await?;
            newest = newest.max(before);
            let passes_until = |header: &Header| {
                if header.next_offset() <= until {
                    newest = newest.max(header.max_timestamp.get());
                }
                header.next_offset() > until
            };
            let (mut scan, last) = self.walk(&segment, floor, passes_until).await?;
            if let Some(split) = last.filter(|header| header.base_offset() < until) {
                let batch = scan.batch(&split).await?;
                let visited = batch.for_each_record(&mut Scratch::default(), |record| {
                    if record.offset < until {
                        newest = newest.max(record.timestamp);
                    }
                });
                visited.map_err(|cause| scan.damaged(cause))?;
            }
        }
        Ok(newest)
    }

    /// The written part of the segment that holds `offset`, which must be written.
    pub(super) fn written_segment(&self, offset: Offset) -> Result<Segment, Error> {
        let state = self.state.borrow();
        let segment = state.summary.segment_at(offset).ok_or(Error::OutOfRange)?;
        let end = segment.end().min(state.written);
        Ok(Segment {
            next: end.offset,
            size: end.position,
            ..segment
        })
    }

    /// Reads headers from a boundary, and stops before the first batch that `wanted` accepts.
    async fn walk(
        &self,
        segment: &Segment,
        from: Point,
        mut wanted: impl FnMut(&Header) -> bool,
    ) -> Result<(Scan<'_, D>, Option<Header>), Error> {
        let mut scan = self.scan(segment, from).await?;
        while let Some(header) = scan.peek().await? {
            scan.check_epoch(&header, &self.state.borrow().summary.epochs)?;
            if wanted(&header) {
                return Ok((scan, Some(header)));
            }
            scan.pass(&header);
        }
        Ok((scan, None))
    }

    async fn scan(&self, segment: &Segment, from: Point) -> Result<Scan<'_, D>, Error> {
        let (file, path) = (self.file(segment.base).await?, self.path(segment.base));
        Ok(Scan::new(
            &self.volume.disk,
            file,
            path,
            from,
            segment.size.into(),
        ))
    }

    pub(super) async fn with_index<T>(
        &self,
        segment: &Segment,
        search: impl Fn(&Index) -> T,
    ) -> Result<T, Error> {
        {
            let state = self.state.borrow();
            if state.summary.active().base == segment.base {
                return Ok(search(&state.active_index));
            }
        }
        match self.resident_index(segment.base) {
            Some(index) => Ok(search(&index)),
            None => Ok(search(&*Box::pin(self.fetch_index(segment.base)).await?)),
        }
    }

    fn resident_index(&self, base: Offset) -> Option<Rc<Index>> {
        let unsaved = self.state.borrow().unsaved_indexes.get(&base).cloned();
        unsaved.or_else(|| self.volume.caches.borrow_mut().index((self.serial, base)))
    }

    /// Loads or rebuilds the index of a rolled segment, which is synced since it isn't unsaved.
    async fn fetch_index(&self, base: Offset) -> Result<Rc<Index>, Error> {
        let _turn = self.indexing.acquire().await;
        if let Some(index) = self.resident_index(base) {
            return Ok(index);
        }
        let (segment, topic_id) = (
            self.written_segment(base)?,
            self.state.borrow().summary.topic_id,
        );
        let loaded = self
            .volume
            .load_index(&self.folder, topic_id, &segment, segment.size.into())
            .await;
        let rebuilt = loaded.is_none();
        let index = Rc::new(match loaded {
            Some(index) => index,
            None => {
                let scan = self.scan(&segment, segment.start()).await?;
                let epochs = self.state.borrow().summary.epochs.clone();
                let interval_bytes = self.state.borrow().config.index_interval_bytes;
                self.volume
                    .build_index(scan, &epochs, interval_bytes)
                    .await?
            }
        });
        self.check_still_there(base)?;
        self.volume
            .caches
            .borrow_mut()
            .keep_index((self.serial, base), index.clone());
        if rebuilt && IndexFile::is_kept_for(&segment) {
            self.update(|state| {
                state.unsaved_indexes.insert(base, index.clone());
                state.checkpoint_wanted = true;
            });
        }
        Ok(index)
    }

    /// Damage stops the log, and [`Log::run`] reports it. A log that has stopped gives nothing, even
    /// to a look-up that began before.
    pub(super) fn stop_on_damage<T>(&self, outcome: Result<T, Error>) -> Result<T, Error> {
        match outcome {
            Err(damage @ Error::Damaged { .. }) => {
                self.fail(damage);
                Err(Error::Stopped)
            }
            _ if self.is_stopped() => Err(Error::Stopped),
            other => other,
        }
    }
}
