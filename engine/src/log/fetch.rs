//! Reads a log for a consumer, leaving out the empty batches that compaction stores.
//!
//! A log has no gaps, so compaction leaves empty batches where Kafka leaves nothing. Clients can't
//! take them: kafka-go panics at two in a row, and after a reply without a record it goes back to
//! offset 1, while KafkaJS asks for the same offset for ever. So a reply has a record for the
//! consumer whenever the log has one, in whichever segment.
//!
//! Where no record follows, a reply must still take the consumer to the end, which Kafka Streams
//! and Kafka Connect wait for. One empty batch after the last records does that.
//!
//! A batch that [needs reframing](Batch::needs_reframing) is compressed anew for each reply. The
//! stored one stays as it is, so replicas keep the same bytes.

use std::ops::Range;

use super::{Log, ReadLimit, Slice};
use crate::disk::{Clock, Disk};
use crate::error::Error;
use crate::format::{Batch, HEADER_BYTES, Header, Scratch};
use crate::segment::Scan;
use crate::transactions::Aborted;
use crate::{LeaderEpoch, Offset};

/// How much is read at a time in search of the next record, whatever the consumer's limit.
const SEARCH: ReadLimit = ReadLimit::AtLeastOneBatch(128 << 10);

/// What a consumer asks of a log.
#[derive(Clone, Copy, Debug)]
pub struct Fetch {
    /// The consumer's position.
    pub from: Offset,
    /// The high watermark, or the last stable offset.
    pub until: Offset,
    /// How much it may be given.
    pub limit: ReadLimit,
    /// Whether it needs to know which transactions were aborted.
    pub is_committed: bool,
}

/// The answer to a [`Fetch`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Fetched<F> {
    /// The batches.
    pub records: Records<F>,
    /// The aborted transactions among them, if those were asked for.
    pub aborted: Vec<Aborted>,
    /// Whether nothing follows before the end that the fetch was given.
    pub reaches_end: bool,
}

/// Batches for a consumer.
#[derive(Clone, Debug)]
pub enum Records<F> {
    /// One stretch of a segment.
    Stored(Slice<F>),
    /// Several stretches of a segment.
    Pieces(Pieces<F>),
    /// A batch that was made for this reply.
    Made(Batch),
}

/// Whole batches in one file, with others between them that are to be left out.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pieces<F> {
    /// The segment.
    pub file: F,
    /// Positions in the file, in order.
    pub ranges: Vec<Range<u64>>,
}

impl<F> Pieces<F> {
    /// The size of the batches in bytes.
    pub fn length(&self) -> u32 {
        self.ranges.iter().map(|it| it.end - it.start).sum::<u64>() as u32
    }
}

impl<F> Records<F> {
    /// The size in bytes.
    pub fn length(&self) -> u32 {
        match self {
            Records::Stored(slice) => slice.length,
            Records::Pieces(pieces) => pieces.length(),
            Records::Made(batch) => batch.size() as u32,
        }
    }
}

/// Which of a slice's whole batches have a record for the consumer.
struct Selection {
    ranges: Vec<Range<u64>>,
    /// The base offset of the first that has.
    first_offset: Option<Offset>,
    /// The last batch, if it is empty.
    empty_end: Option<Range<u64>>,
    next_offset: Offset,
    last_epoch: LeaderEpoch,
}

impl Selection {
    fn keep(&mut self, range: Range<u64>) {
        match self.ranges.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => self.ranges.push(range),
        }
    }

    fn into_records<F>(mut self, mut slice: Slice<F>) -> Records<F> {
        if let Some(empty) = self.empty_end.take().filter(|_| slice.reaches_end) {
            self.keep(empty);
        }
        let ([only], Some(first_offset)) = (&self.ranges[..], self.first_offset) else {
            return Records::Pieces(Pieces {
                file: slice.file,
                ranges: self.ranges,
            });
        };
        slice.position = only.start;
        slice.length = (only.end - only.start) as u32;
        slice.base_offset = first_offset;
        slice.next_offset = self.next_offset;
        Records::Stored(slice)
    }
}

impl<D: Disk + Clock> Log<D> {
    /// Finds a consumer's next batches. Returns `None` at the end, or if the limit allows none.
    pub async fn fetch(&self, fetch: Fetch) -> Result<Option<Fetched<D::File>>, Error> {
        self.retry_on_damage(async || self.next_records(fetch).await)
            .await
    }

    async fn next_records(&self, fetch: Fetch) -> Result<Option<Fetched<D::File>>, Error> {
        let mut from = fetch.from;
        let mut is_searching = false;
        loop {
            let limit = if is_searching { SEARCH } else { fetch.limit };
            let found = if fetch.is_committed {
                self.read_committed(from, fetch.until, limit).await?
            } else {
                let found = self.read(from, fetch.until, limit).await?;
                found.map(|slice| (slice, Vec::new()))
            };
            let Some((slice, aborted)) = found else {
                return Ok(None);
            };
            let reaches_end = slice.reaches_end;
            let fetched = |records| Fetched {
                records,
                aborted,
                reaches_end,
            };
            let made = |batch: Batch| match fetch.limit {
                ReadLimit::Strict(bytes) if batch.size() > bytes as usize => None,
                _ => Some(Records::Made(batch)),
            };
            let has_records = !is_searching && !self.may_lack_records(slice.base_offset);
            if has_records && !slice.needs_reframing {
                return Ok(Some(fetched(Records::Stored(slice))));
            }
            let selection = Box::pin(self.select(&slice, from)).await?;
            match selection.first_offset {
                Some(first) if is_searching => {
                    from = from.max(first);
                    is_searching = false;
                }
                Some(_) if slice.needs_reframing => {
                    let batch = Box::pin(self.reframe(&slice)).await?;
                    return Ok(made(batch).map(fetched));
                }
                Some(_) => return Ok(Some(fetched(selection.into_records(slice)))),
                None if reaches_end => {
                    let batch = Box::pin(self.batch_to_end(fetch.from, &selection)).await;
                    return Ok(made(batch).map(fetched));
                }
                None => {
                    from = selection.next_offset;
                    is_searching = true;
                }
            }
        }
    }

    async fn reframe(&self, slice: &Slice<D::File>) -> Result<Batch, Error> {
        let mut scan = self.scan_slice(slice);
        let header = scan.peek().await?.expect("a slice has a batch");
        let batch = scan.batch(&header).await?;
        // One that doesn't decompress has a sound checksum, so no replica has a better copy.
        Ok(batch.reframed().unwrap_or(batch))
    }

    /// Whether a slice that begins at `offset` may have batches that aren't for a consumer.
    fn may_lack_records(&self, offset: Offset) -> bool {
        let summary = &self.state.borrow().summary;
        let progress = &summary.compaction;
        offset < progress.reach.max(progress.compacted) || summary.damage.at(offset).is_some()
    }

    async fn select(&self, slice: &Slice<D::File>, from: Offset) -> Result<Selection, Error> {
        let mut scan = self.scan_slice(slice);
        let end = slice.position + u64::from(slice.length);
        let mut selection = Selection {
            ranges: Vec::new(),
            first_offset: None,
            empty_end: None,
            next_offset: slice.base_offset,
            last_epoch: LeaderEpoch(-1),
        };
        let mut position = slice.position;
        while position + HEADER_BYTES as u64 <= end
            && let Some(header) = scan.peek().await?
            && position + header.size() as u64 <= end
        {
            let range = position..position + header.size() as u64;
            position = range.end;
            selection.empty_end = (header.record_count.get() == 0).then(|| range.clone());
            let is_placeholder = header.is_control_without_producer();
            if !is_placeholder && has_record_from(&mut scan, &header, from).await? {
                selection.first_offset.get_or_insert(header.base_offset());
                selection.keep(range);
            }
            selection.next_offset = header.next_offset();
            selection.last_epoch = header.leader_epoch();
            scan.pass(&header);
        }
        if selection.next_offset <= from {
            return Err(scan.damaged("the batch is longer than the index allows"));
        }
        Ok(selection)
    }

    /// A batch that takes a consumer from `from` to the end of `last`, with no record in between.
    ///
    /// It has the last record before `from`, as if compaction had removed the rest of that record's
    /// batch. Every client skips a record below its position, and with it kafka-go and KafkaJS move
    /// on, which they don't for an empty batch.
    async fn batch_to_end(&self, from: Offset, last: &Selection) -> Batch {
        let next = last.next_offset;
        let epoch = last.last_epoch;
        // The consumer doesn't need that record, so a failure to read it mustn't fail the fetch.
        let before = self.last_batch_before(from).await.ok().flatten();
        let visible = self.ends().start..from;
        let stretched = before.and_then(|batch| batch.last_record_stretched(visible, next, epoch));
        stretched.unwrap_or_else(|| Batch::gap(from.max(next + -i64::from(i32::MAX)), next, epoch))
    }

    /// The last batch that has records and begins before `end`, sought one index entry at a time.
    async fn last_batch_before(&self, mut end: Offset) -> Result<Option<Batch>, Error> {
        while end > self.ends().start {
            let segment = self.written_segment(end + -1)?;
            let floor = self.with_index(&segment, |index| index.by_offset(end + -1).0);
            let floor = floor.await?;
            let mut scan = self.scan(&segment, floor).await?;
            let mut last = None;
            while scan.at().offset < end
                && let Some(header) = scan.peek().await?
            {
                if header.record_count.get() > 0 && scan.damage().is_none() {
                    last = Some(scan.batch(&header).await?);
                }
                scan.pass(&header);
            }
            if last.is_some() {
                return Ok(last);
            }
            end = floor.offset;
        }
        Ok(None)
    }
}

/// Whether the scan's next batch has a record at or after `from`. The answer is no only for a batch
/// whose checksum is right, so that damage to a header never hides records.
async fn has_record_from<D: Disk>(
    scan: &mut Scan<'_, D>,
    header: &Header,
    from: Offset,
) -> Result<bool, Error> {
    let count = i64::from(header.record_count.get());
    if count > 0 && header.base_offset() + count > from {
        return Ok(true);
    }
    let batch = scan.batch(header).await?;
    let mut is_found = false;
    let visited = batch.for_each_record(&mut Scratch::default(), |record| {
        is_found |= record.offset >= from;
    });
    visited.map_err(|cause| scan.damaged(cause))?;
    Ok(is_found)
}
