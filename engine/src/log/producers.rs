//! What a log tells of its producers and their transactions.

use std::time::Duration;

use bytes::Bytes;

use super::{Log, Slice, millis};
use crate::Offset;
use crate::disk::{Clock, Disk};
use crate::error::Error;
use crate::producers::ProducerState;
use crate::side_file::SideFile;
use crate::transactions::{Aborted, overlapping};

impl<D: Disk + Clock> Log<D> {
    /// What is known of a producer, as of the last batch that was given its offsets.
    pub fn producer(&self, id: i64) -> Option<ProducerState> {
        let summary = &self.state.borrow().summary;
        summary.producers.describe(id, &summary.transactions)
    }

    /// The same of every producer that hasn't expired.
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

    /// What is known of the producers' batches below `start`, for
    /// [`Store::reset`](crate::Store::reset) to begin another replica there.
    pub fn producers_before(&self, start: Offset) -> Bytes {
        let mut producers = self.state.borrow().summary.producers.clone();
        let rewound = producers.rewound(start);
        producers.forget_from(start);
        producers.fill_from(rewound);
        producers.encode()
    }

    /// The offset below which every transaction has its marker below `high_watermark`, which must
    /// be no less than [`Log::committed`].
    pub fn last_stable(&self, high_watermark: Offset) -> Offset {
        let summary = &self.state.borrow().summary;
        let stable = summary.transactions.last_stable(high_watermark);
        stable.max(summary.start().min(high_watermark))
    }

    /// The aborted transactions that have records in a slice from below the last stable offset,
    /// and maybe some that begin after it.
    pub async fn aborted(&self, slice: &Slice<D::File>) -> Result<Vec<Aborted>, Error> {
        let (from, until) = (slice.base_offset, slice.bound);
        self.check_still_there(from)?;
        let (segment, ending_later) = {
            let transactions = &self.state.borrow().summary.transactions;
            if !transactions.has_aborts_from(from) {
                return Ok(Vec::new());
            }
            let segment = self.written_segment(from)?;
            let end = self.state.borrow().summary.segment_at(from);
            let end = end.map_or(from, |segment| segment.next);
            (segment, overlapping(transactions.spanning(), end, until))
        };
        let found = self.with_index(&segment, |index| overlapping(index.aborted(), from, until));
        let mut found = self.stop_on_damage(found.await)?;
        found.extend(ending_later);
        Ok(found)
    }
}
