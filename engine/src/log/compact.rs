//! Runs passes of [compaction](crate::cleanup), one log of a store at a time.
//!
//! A pass only reads segments, and writes new ones under other names for `swap` to put in place.
//! So it can be given up at any point, and is when the log closes, the disk fills or retention
//! gets there first. It rests after each slice of work, which lets live traffic go ahead.
//!
//! A pass never goes beyond a damaged range: the batches that mend it could bring back a record
//! whose tombstone the pass had removed, or hold the marker that aborts one which it had kept.

use std::rc::Rc;
use std::time::Duration;

use super::state::{Phase, State};
use super::swap::Replacement;
use super::{Log, millis};
use crate::cleanup::{CompactionFilter, Horizon, OffsetMap};
use crate::disk::{Clock, Disk};
use crate::error::Error;
use crate::format::{Batch, Scratch};
use crate::segment::{Index, Scan, Segment};
use crate::transactions::AbortedRanges;
use crate::{Compaction, Offset};

const SLICE_BYTES: usize = 128 << 10;
const PAUSE: Duration = Duration::from_micros(100);

/// What one pass is to do.
struct Plan {
    /// The offsets whose keys go into the offset map, as far as its memory goes. `end` is a segment
    /// boundary.
    from: Offset,
    end: Offset,
    horizon: Horizon,
}

/// A segment that is being read from its start.
struct Source<'a, D: Disk> {
    scan: Scan<'a, D>,
    aborted: AbortedRanges,
}

impl<D: Disk + Clock> Log<D> {
    pub(super) async fn compact_loop(&self) {
        while self.until(|state| state.compaction_limit.is_some()).await {
            let limit = self.update(|state| {
                state.is_compacting = true;
                state.compaction_limit.take().unwrap_or_default()
            });
            let attempt = async || {
                let _permit = self.rewrite_lock.acquire().await;
                self.compact_below(limit).await
            };
            let outcome = Box::pin(self.retry_on_damage(attempt)).await;
            self.state.borrow_mut().is_compacting = false;
            match outcome {
                Ok(()) | Err(Error::Stopped | Error::OutOfRange) => {}
                Err(error) => tracing::warn!(
                    path = %self.folder.display(),
                    "compaction is put off: {error}"
                ),
            }
        }
    }

    async fn compact_below(&self, limit: Offset) -> Result<(), Error> {
        self.roll_if_overdue();
        let mut is_unfinished = false;
        while self.plan(limit, is_unfinished).is_some() {
            let mut permit = None;
            let wait = async { permit = Some(self.volume.compactions.acquire().await) };
            self.pause(wait).await?;
            // The wait may have been long.
            let Some(plan) = self.plan(limit, is_unfinished) else {
                break;
            };
            is_unfinished = self.pass(&plan).await? < plan.end;
            drop(permit);
            if !is_unfinished {
                break;
            }
        }
        Ok(())
    }

    /// Ends an active segment whose records have waited too long for compaction.
    fn roll_if_overdue(&self) {
        let now_ms = self.volume.disk.unix_ms();
        self.update(|state| {
            let active = state.summary.active();
            let policy = state.config.compaction.as_ref();
            // By timestamps, a stream of late records would call for a pass at every check.
            let since_ms = active.first_append_ms;
            let is_overdue = policy.is_some_and(|policy| is_overdue(since_ms, policy, now_ms));
            if state.phase == Phase::Open && active.size > 0 && is_overdue {
                state.roll();
            }
        });
    }

    /// The pass that is due, if any. `is_unfinished` says that the last pass ran out of memory for
    /// keys, which makes one due whatever the dirty ratio.
    fn plan(&self, limit: Offset, is_unfinished: bool) -> Option<Plan> {
        let now_ms = self.volume.disk.unix_ms();
        let state = self.state.borrow();
        let summary = &state.summary;
        let policy = state.config.compaction.as_ref()?;
        let progress = &summary.compaction;
        let stable = summary.transactions.last_stable(summary.committed);
        let barriers = summary.damage.all().iter().filter(|it| it.is_barrier());
        let limit = barriers.fold(limit, |limit, range| limit.min(range.undecided_from));
        let is_ready = |segment: &&Segment| {
            let age_ms = now_ms.saturating_sub(segment.newest_ms()).max(0);
            segment.base < summary.active().base
                && segment.next <= stable.min(limit)
                && (segment.next <= progress.compacted || age_ms >= millis(policy.min_lag))
        };
        let from = progress.compacted.max(summary.start());
        let mut end = summary.start();
        let mut dirty_bytes = 0;
        let mut all_bytes = 0;
        let mut is_late = false;
        for segment in summary.segments.iter().take_while(is_ready) {
            end = segment.next;
            all_bytes += u64::from(segment.size);
            if segment.next > from {
                dirty_bytes += u64::from(segment.size);
                is_late |= is_overdue(segment.oldest_ms(), policy, now_ms);
            }
        }

        let horizon = match Rc::strong_count(&self.deletion_keepers) {
            1 => progress.horizon(now_ms, millis(policy.tombstone_retention)),
            _ => Horizon::default(),
        };
        let is_below = |first: Option<Offset>, end| first.is_some_and(|first| first < end);
        let is_dirty = dirty_bytes as f64 >= policy.min_dirty_ratio * all_bytes as f64;
        let is_due = (end > from && (is_dirty || is_late || is_unfinished))
            || is_below(progress.first_tombstone, horizon.tombstones)
            // Each pass over new keys leaves more spent markers, so markers call for a pass only
            // when there are no new keys.
            || (end == from && is_below(progress.first_spent_marker, horizon.markers));
        // A truncation can make the segment where the last pass ended the active one.
        (is_due && from <= end && state.phase == Phase::Open).then_some(Plan { from, end, horizon })
    }

    /// Runs one compaction pass, and returns the offset up to which the log is now compacted.
    async fn pass(&self, plan: &Plan) -> Result<Offset, Error> {
        let (keys, end) = self.build_offset_map(plan).await?;
        let mut filter = CompactionFilter::new(keys, end, plan.horizon);
        let mut next = self.state.borrow().summary.start();
        while next < end {
            let fill = async |new: &mut Replacement<D::File>| self.fill(new, &mut filter).await;
            next = self.replace(next, end, fill).await?;
        }
        tracing::debug!(
            path = %self.folder.display(),
            "compacted {} up to offset {end}, removing {} records",
            self.folder.display(),
            filter.removed
        );
        self.update(|state| {
            let progress = &mut state.summary.compaction;
            progress.compacted = end;
            progress.first_tombstone = filter.first_tombstone;
            progress.first_spent_marker = filter.first_spent_marker;
            state.checkpoint_wanted = true;
        });
        Ok(end)
    }

    /// Builds the offset map for a plan. Also returns the offset at which the plan ends or the map
    /// became full.
    async fn build_offset_map(&self, plan: &Plan) -> Result<(OffsetMap, Offset), Error> {
        let mut keys = OffsetMap::new(plan.from, plan.end, self.volume.config.compaction_bytes);
        let mut next = plan.from;
        let mut scratch = Scratch::default();
        let mut work = 0;
        while next < plan.end {
            let segment = self.written_segment(next)?;
            let mut source = self.source(&segment, next).await?;
            while let Some((batch, is_aborted)) = self.next_batch(&mut source).await? {
                let mut refused = None;
                work += batch.size();
                if !is_aborted && !batch.is_control() {
                    let visited = batch.for_each_record(&mut scratch, |record| {
                        work += record.payload_bytes();
                        if let Some(key) = record.key
                            && record.offset >= plan.from
                            && refused.is_none()
                            && !keys.insert(key, record.offset)
                        {
                            refused = Some(record.offset);
                        }
                    });
                    visited.map_err(|cause| source.scan.damaged(cause))?;
                }
                if let Some(end) = refused {
                    return Ok((keys, end));
                }
                source.scan.pass(&batch.header);
                self.pause_after_slice(&mut work).await?;
            }
            next = segment.next;
        }
        Ok((keys, plan.end))
    }

    /// Writes what stays of the segment at `new`'s base offset, and of later ones that can be
    /// merged with it. Returns whether the result differs from the old segments.
    async fn fill(
        &self,
        new: &mut Replacement<D::File>,
        filter: &mut CompactionFilter,
    ) -> Result<bool, Error> {
        let removed_before = filter.removed;
        let mut sources = 0;
        let mut old = self.written_segment(new.segment.base)?;
        new.segment.first_append_ms = old.first_append_ms;
        loop {
            let mut source = self.source(&old, old.base).await?;
            while let Some((batch, is_aborted)) = self.next_batch(&mut source).await? {
                let header = batch.header;
                let is_remembered = self.state.borrow().summary.producers.remembers(&batch);
                let kept = filter.apply(batch, is_aborted, is_remembered);
                new.push(&header, kept.map_err(|cause| source.scan.damaged(cause))?);
                source.scan.pass(&header);
                self.write_some(new).await?;
                filter.scanned_bytes += header.size();
                self.pause_after_slice(&mut filter.scanned_bytes).await?;
            }
            new.segment.last_append_ms = old.last_append_ms;
            sources += 1;
            let following = self.written_segment(old.next)?;
            if following.base >= filter.end || !self.may_merge(&new.segment, &following) {
                break;
            }
            old = following;
        }
        new.end_gap();
        Ok(sources > 1 || filter.removed > removed_before)
    }

    fn may_merge(&self, new: &Segment, following: &Segment) -> bool {
        let config = &self.state.borrow().config;
        // A segment expires with its newest record, so old records must not keep joining new ones.
        let span_ms = following.newest_ms().saturating_sub(new.oldest_ms());
        u64::from(new.size) + u64::from(following.size) <= config.segment_bytes.into()
            && following.next - new.base <= i32::MAX.into()
            && config
                .retention_age
                .is_none_or(|age| span_ms <= millis(age) / 4)
    }

    async fn source(&self, segment: &Segment, from: Offset) -> Result<Source<'_, D>, Error> {
        let mut aborted = AbortedRanges::default();
        let add = |index: &Index| aborted.add(index.aborted(), segment);
        self.with_index(segment, add).await?;
        aborted.add(self.state.borrow().summary.transactions.spanning(), segment);
        let start = self.locate(segment, from).await?;
        let scan = self.scan(segment, start).await?;
        let scan = scan.in_pieces(self.volume.piece_bytes());
        Ok(Source { scan, aborted })
    }

    /// The batch that the source is at, verified, and whether its transaction was aborted.
    async fn next_batch(&self, source: &mut Source<'_, D>) -> Result<Option<(Batch, bool)>, Error> {
        let _turn = match source.scan.has_next_in_memory() {
            true => None,
            false => self.turn_unless(|state| state.phase != Phase::Open).await,
        };
        let Some(header) = source.scan.peek().await? else {
            return Ok(None);
        };
        let scan = &mut source.scan;
        if scan.damage().is_some_and(|range| range.is_barrier()) {
            return Err(Error::Stopped);
        }
        scan.check_epoch(&header, &self.state.borrow().summary.epochs)?;
        let batch = scan.batch(&header).await?;
        let is_aborted = source.aborted.contain(&batch);
        Ok(Some((batch, is_aborted)))
    }

    /// Pauses and resets `work`, a count of bytes, once it has reached `SLICE_BYTES`.
    async fn pause_after_slice(&self, work: &mut usize) -> Result<(), Error> {
        if *work < SLICE_BYTES {
            return Ok(());
        }
        *work = 0;
        self.pause(self.volume.disk.sleep(PAUSE)).await
    }

    /// Waits for `event`. Fails with [`Error::Stopped`] if the log closes, or mending needs to
    /// rewrite a segment.
    async fn pause(&self, event: impl Future<Output = ()>) -> Result<(), Error> {
        let is_ending = |state: &State<D::File>| {
            state.phase != Phase::Open || state.mending.is_waiting_to_rewrite
        };
        self.until_or(event, is_ending).await;
        if is_ending(&self.state.borrow()) {
            Err(Error::Stopped)
        } else {
            Ok(())
        }
    }
}

fn is_overdue(since_ms: i64, policy: &Compaction, now_ms: i64) -> bool {
    let age_ms = now_ms.saturating_sub(since_ms);
    policy.max_lag.is_some_and(|lag| age_ms > millis(lag))
}
