//! What a log tells of its producers and their transactions.

use std::time::Duration;

use bytes::Bytes;

use super::{Log, ReadLimit, Slice, millis};
use crate::Offset;
use crate::disk::{Clock, Disk};
use crate::error::Error;
use crate::producers::ProducerState;
use crate::segment::Damage;
use crate::side_file::SideFile;
use crate::snapshot::ProducerSnapshot;
use crate::transactions::{Aborted, overlapping};

impl<D: Disk + Clock> Log<D> {
    /// What is known of a producer, as of the last batch that was given its offsets.
    pub fn producer(&self, id: i64) -> Option<ProducerState> {
        let summary = &self.state.borrow().summary;
        summary.producers.describe(id, &summary.transactions)
    }

    /// What is known of every producer that hasn't expired.
    pub fn producers(&self) -> Vec<ProducerState> {
        let ids: Vec<_> = self.state.borrow().summary.producers.ids().collect();
        ids.into_iter().filter_map(|id| self.producer(id)).collect()
    }

    /// Forgets the producers that have appended nothing for `idle`, and have no transaction open.
    pub fn expire_producers(&self, idle: Duration) {
        let since = self.volume.disk.unix_ms().saturating_sub(millis(idle));
        let summary = &mut self.state.borrow_mut().summary;
        summary.producers.expire(since, &summary.transactions);
    }

    /// What is known of the producers' batches and open transactions below `start`, for
    /// [`Store::reset`](crate::Store::reset) to begin another replica there.
    pub fn producers_before(&self, start: Offset) -> Bytes {
        let summary = &self.state.borrow().summary;
        let mut producers = summary.producers.clone();
        let rewound = producers.rewound(start);
        producers.forget_from(start);
        producers.fill_from(rewound);
        let snapshot = ProducerSnapshot {
            producers,
            open_transactions: summary.transactions.open_at(start),
        };
        snapshot.encode()
    }

    /// The last stable offset, below which every transaction has its marker below `high_watermark`.
    /// That must be no less than [`Log::committed`].
    pub fn last_stable(&self, high_watermark: Offset) -> Offset {
        let summary = &self.state.borrow().summary;
        let stable = summary.transactions.last_stable(high_watermark);
        stable.max(summary.visible_start().min(high_watermark))
    }

    /// Reads as [`Log::read`] does, up to at most the last stable offset. Also returns the aborted
    /// transactions that have records in the slice, and maybe some that begin after it.
    pub async fn read_committed(
        &self,
        from: Offset,
        until: Offset,
        limit: ReadLimit,
    ) -> Result<Option<(Slice<D::File>, Vec<Aborted>)>, Error> {
        while let Some(slice) = self
            .read(from, self.decided_until(from, until)?, limit)
            .await?
        {
            match self
                .retry_on_damage(async || self.aborted(&slice).await)
                .await
            {
                // What was known of the slice's aborted records has gone with its segment.
                Err(Error::OutOfRange) => {}
                // Rebuilding the index has shown that a marker may be missing.
                Ok(_) if self.decided_until(from, slice.bound)? < slice.bound => {}
                aborted => {
                    let mut slice = slice;
                    slice.reaches_end &= self.decided_until(from, until)? == until;
                    return Ok(Some((slice, aborted?)));
                }
            }
        }
        Ok(None)
    }

    /// How far from `from` towards `until` the outcome of every transaction is known. A damaged
    /// range may hide a marker.
    fn decided_until(&self, from: Offset, until: Offset) -> Result<Offset, Error> {
        let damage = &self.state.borrow().summary.damage;
        let is_undecided = |it: &&Damage| it.undecided_from < it.from && from < it.from;
        let undecided = damage.after(from).iter().filter(is_undecided);
        match undecided.min_by_key(|range| range.undecided_from) {
            Some(range) if range.undecided_from <= from && from < until => {
                Err(Error::corrupt(range))
            }
            Some(range) => Ok(until.min(range.undecided_from.max(from))),
            None => Ok(until),
        }
    }

    async fn aborted(&self, slice: &Slice<D::File>) -> Result<Vec<Aborted>, Error> {
        let from = slice.base_offset;
        let until = slice.bound;
        let segment = &slice.segment;
        self.check_unchanged(segment)?;
        let ending_later = {
            let summary = &self.state.borrow().summary;
            if !summary.transactions.has_aborts_from(from) {
                return Ok(Vec::new());
            }
            let end = summary.segment_at(from).map_or(from, |whole| whole.next);
            overlapping(summary.transactions.spanning(), end, until)
        };
        let found = self.with_index(segment, |index| overlapping(index.aborted(), from, until));
        let mut found = found.await?;
        found.extend(ending_later);
        Ok(found)
    }
}
