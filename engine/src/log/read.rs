//! Finds records by offset.
//!
//! A read gives a range of a file rather than bytes, so that the caller can `sendfile` it. Ranges
//! end on a boundary that is known in memory whenever they can. The next read of a consumer that
//! goes through the log in order then starts on one, and needs no I/O to find its place.
//!
//! A read ends before a damaged range, and one that starts in such a range fails.

use std::cell::Ref;

use super::Log;
use crate::Offset;
use crate::disk::{Clock, Disk};
use crate::epochs::Epochs;
use crate::error::Error;
use crate::format::Batch;
use crate::segment::{DamageKind, Index, Point, Scan, Segment};

/// How much a read may give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReadLimit {
    /// At most this many bytes, so nothing if the first batch is larger.
    Strict(u32),
    /// At most this many bytes, or the first batch alone if that is larger.
    AtLeastOneBatch(u32),
    /// Like `AtLeastOneBatch`, but never ending in part of a batch.
    WholeBatches(u32),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reader {
    Consumer,
    Replica,
}

/// Stored batches. The first is whole, and holds the offset that was asked for. The last may be
/// cut short, as in Kafka's fetch replies.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Slice<F> {
    /// The segment, which stays readable even if retention deletes it or compaction replaces it.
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
    pub(super) segment: Segment,
    /// Whether it is one batch that [needs reframing](Batch::needs_reframing) for a consumer.
    pub(super) needs_reframing: bool,
}

impl<F> Slice<F> {
    fn end_at(&mut self, end: Point) {
        let length = end.position - self.position as u32;
        self.reaches_end &= length == self.length;
        self.length = length;
        self.next_offset = end.offset;
        self.bound = end.offset;
    }

    /// Reads the batches into memory.
    pub async fn bytes<D: Disk<File = F>>(&self, disk: &D) -> std::io::Result<bytes::Bytes> {
        crate::disk::files::read_all(disk, &self.file, self.position, self.length as usize).await
    }
}

impl<D: Disk + Clock> Log<D> {
    /// Finds the batches from the one that holds `from` up to `until`, within one segment. It never
    /// returns unwritten batches, whatever `until` is, and verifies any that may have come from the
    /// disk.
    pub async fn read(
        &self,
        from: Offset,
        until: Offset,
        limit: ReadLimit,
    ) -> Result<Option<Slice<D::File>>, Error> {
        if from < self.ends().start && !self.is_stopped() {
            return Err(Error::OutOfRange);
        }
        self.read_for(Reader::Consumer, from, until, limit).await
    }

    /// Like [`Log::read`], for another replica, which may read from
    /// [`Ends::stored`](super::Ends::stored) on, and verifies the batches itself.
    pub async fn read_stored(
        &self,
        from: Offset,
        until: Offset,
        limit: ReadLimit,
    ) -> Result<Option<Slice<D::File>>, Error> {
        self.read_for(Reader::Replica, from, until, limit).await
    }

    async fn read_for(
        &self,
        reader: Reader,
        from: Offset,
        until: Offset,
        limit: ReadLimit,
    ) -> Result<Option<Slice<D::File>>, Error> {
        loop {
            self.check_still_there(from)?;
            let ends = self.ends();
            let until = until.min(ends.written);
            if from > ends.log_end_offset {
                return Err(Error::OutOfRange);
            } else if from >= until || limit == ReadLimit::Strict(0) {
                return Ok(None);
            }
            let attempt = async || {
                let sound_until = self.sound_until(reader, from)?;
                let Some(mut slice) = self.slice(from, until.min(sound_until), limit).await? else {
                    return Ok(None);
                };
                slice.reaches_end &= until <= sound_until;
                if reader == Reader::Consumer {
                    self.prefetch(&slice).await;
                }
                let is_in_doubt = match reader {
                    Reader::Consumer => !self.is_fresh(&slice),
                    // A follower whose log seems to end inside a batch is emptied, so make sure
                    // that the batch's header isn't damaged.
                    Reader::Replica => slice.base_offset != from,
                };
                if is_in_doubt {
                    Box::pin(self.verify_slice(reader, &mut slice)).await?;
                }
                // Another reader may have found damage in the slice meanwhile.
                if self.sound_until(reader, from)? < slice.bound {
                    return Err(Error::OutOfRange);
                }
                Ok(Some(slice))
            };
            match self.retry_on_damage(attempt).await {
                // The segment was deleted, replaced or found damaged meanwhile.
                Err(Error::OutOfRange) => {}
                found => return found,
            }
        }
    }

    /// How far a read from `from` may go. A consumer gets the placeholder of a lost range, alone.
    fn sound_until(&self, reader: Reader, from: Offset) -> Result<Offset, Error> {
        match self.damage_after(from) {
            None => Ok(Offset(i64::MAX)),
            Some(range) if range.from > from => Ok(range.from),
            Some(range) if range.kind == DamageKind::Lost && reader == Reader::Consumer => {
                Ok(range.until)
            }
            Some(range) => Err(Error::corrupt(&range)),
        }
    }

    /// Whether the slice is still in the pages that it was written to a moment ago.
    fn is_fresh(&self, slice: &Slice<D::File>) -> bool {
        let disk = &self.volume.disk;
        let now = disk.now();
        if !(self.state.borrow().freshness).is_fresh(slice.base_offset, now) {
            return false;
        }
        // The kernel evicts a file's oldest pages first.
        let is_cached = disk.is_cached(&slice.file, slice.position);
        if !is_cached {
            self.state.borrow_mut().freshness.note_eviction();
        }
        is_cached
    }

    /// A scan from the start of the slice, in the slice's own file. It skips no damaged range.
    pub(super) fn scan_slice(&self, slice: &Slice<D::File>) -> Scan<'_, D> {
        let start = Point {
            offset: slice.base_offset,
            segment: slice.segment.base,
            position: slice.position as u32,
        };
        let file = slice.file.clone();
        let path = self.path(start.segment);
        let end = slice.segment.size.into();
        Scan::new(&self.volume.disk, file, path, start, end)
    }

    pub(super) fn epochs(&self) -> Ref<'_, Epochs> {
        Ref::map(self.state.borrow(), |state| &state.summary.epochs)
    }

    /// Checks every batch that begins in the slice. For a consumer, it shortens the slice so that a
    /// batch which needs reframing comes alone.
    async fn verify_slice(&self, reader: Reader, slice: &mut Slice<D::File>) -> Result<(), Error> {
        // The shard serves other requests between two reads.
        let mut scan = self.scan_slice(slice).in_pieces(self.volume.piece_bytes());
        let start = scan.at();
        scan.read_at_once(slice.length as usize);
        while scan.at().position - start.position < slice.length
            && let Some(batch) = scan.sound_batch(|| self.epochs()).await?
        {
            if reader == Reader::Consumer && batch.needs_reframing() {
                slice.needs_reframing = scan.at().position == start.position;
                if slice.needs_reframing {
                    scan.pass(&batch.header);
                }
                slice.end_at(scan.at());
                break;
            }
            scan.pass(&batch.header);
        }
        Ok(())
    }

    /// If the slice begins with a gap, the empty batch that compaction puts in the place of others,
    /// returns the part of that gap from `from` on. A replica whose log ends at `from` can append
    /// it.
    pub async fn rest_of_gap(&self, slice: &Slice<D::File>, from: Offset) -> Option<Batch> {
        let mut scan = self.scan_slice(slice);
        let header = scan.peek().await.ok()??;
        let batch = scan.batch(&header).await.ok()?;
        let next = header.next_offset();
        let is_gap = batch.record_count() == 0 && batch.producer().is_none();
        (is_gap && (slice.base_offset..next).contains(&from))
            .then(|| Batch::gap(from, next, header.leader_epoch()))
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
            let last = self.locate(&segment, until).await?;
            if last.offset < until {
                // A damaged header may only claim to pass `until`, and would hold readers up.
                let mut scan = self.scan(&segment, last).await?;
                Box::pin(scan.verify(&Epochs::default(), 0)).await?;
            }
            last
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
            let around = |index: &Index| (index.by_position(furthest), index.after(furthest));
            let (boundary, beyond) = self.with_index(&segment, around).await?;
            if boundary.position > start.position {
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
                    beyond.map_or(available.offset, |it| it.offset.min(available.offset)),
                )
            }
        };
        if end == start.position {
            return Ok(None);
        }
        Ok(Some(Slice {
            file: self.file_of(&segment).await?,
            position: start.position.into(),
            length: end - start.position,
            base_offset: start.offset,
            next_offset,
            reaches_end: end == available.position && until <= segment.next,
            bound,
            segment,
            needs_reframing: false,
        }))
    }
}
