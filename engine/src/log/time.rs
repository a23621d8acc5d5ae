//! Finds records by time. A search starts again if a segment that it is in goes or is replaced.

use super::Log;
use crate::disk::{Clock, Disk};
use crate::error::Error;
use crate::format::{Batch, Scratch};
use crate::segment::{DamageKind, Scan, Segment};
use crate::{LeaderEpoch, Offset};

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
    /// The first record below `until` whose timestamp is at least `timestamp`.
    pub async fn find_time(&self, timestamp: i64, until: Offset) -> Result<Option<Found>, Error> {
        loop {
            let until = until.min(self.ends().written);
            match self
                .retry_on_damage(async || self.first_since(timestamp, until).await)
                .await
            {
                Err(Error::OutOfRange) => {}
                found => return found,
            }
        }
    }

    /// The first record below `until` that has the newest timestamp of them all.
    pub async fn find_newest(&self, until: Offset) -> Result<Option<Found>, Error> {
        let until = until.min(self.ends().written);
        loop {
            match self
                .retry_on_damage(async || self.max_timestamp(until).await)
                .await
            {
                Ok(..0) => return Ok(None),
                Ok(newest) => return self.find_time(newest, until).await,
                Err(Error::OutOfRange) => {}
                Err(error) => return Err(error),
            }
        }
    }

    async fn first_since(&self, timestamp: i64, until: Offset) -> Result<Option<Found>, Error> {
        let mut from = self.ends().start;
        loop {
            let candidate = {
                let state = self.state.borrow();
                let mut segments = state.summary.segments.iter().copied();
                segments.find(|it| it.max_timestamp >= timestamp && it.next > from)
            };
            let Some(candidate) = candidate.filter(|it| it.base.max(from) < until) else {
                return Ok(None);
            };
            let segment = self.written_segment(candidate.base)?;
            let floor = self.with_index(&segment, |index| {
                index.by_time(timestamp).max(index.by_offset(from).0)
            });
            let mut scan = self.scan(&segment, floor.await?).await?;
            let Some(batch) = self.first_batch_since(&mut scan, timestamp, from).await? else {
                from = candidate.next;
                continue;
            };

            let header = batch.header;
            let mut found = None;
            let visited = batch.for_each_record(&mut Scratch::default(), |record| {
                if record.timestamp >= timestamp && (from..until).contains(&record.offset) {
                    found.get_or_insert(Found {
                        offset: record.offset,
                        timestamp: record.timestamp,
                        leader_epoch: header.leader_epoch(),
                    });
                }
            });
            visited.map_err(|cause| scan.damaged(cause))?;
            if found.is_some() {
                return Ok(found);
            }
            // The batch's only such records are deleted, or too late.
            from = header.next_offset();
        }
    }

    /// The scan's first batch that ends after `from` and may have a record of `timestamp` or later.
    /// Those before it are verified too, since a flipped bit in a timestamp could hide a record.
    async fn first_batch_since(
        &self,
        scan: &mut Scan<'_, D>,
        timestamp: i64,
        from: Offset,
    ) -> Result<Option<Batch>, Error> {
        while let Some(header) = scan.peek().await? {
            scan.check_epoch(&header, &self.state.borrow().summary.epochs)?;
            let batch = scan.batch(&header).await?;
            if header.max_timestamp.get() >= timestamp && header.next_offset() > from {
                match scan.damage() {
                    None => return Ok(Some(batch)),
                    Some(range) if range.kind == DamageKind::Lost => {}
                    Some(range) => return Err(Error::corrupt(&range)),
                }
            }
            scan.pass(&header);
        }
        Ok(None)
    }

    async fn max_timestamp(&self, until: Offset) -> Result<i64, Error> {
        let from = self.ends().start;
        let mut newest = -1;
        let mut partial = Vec::new();
        for segment in &self.state.borrow().summary.segments {
            if from <= segment.base && segment.next <= until {
                newest = newest.max(segment.max_timestamp);
            } else if segment.base.max(from) < segment.next.min(until) {
                partial.push(segment.base);
            }
        }
        for base in partial {
            let segment = self.written_segment(base)?;
            newest = newest.max(self.max_timestamp_in(&segment, from, until).await?);
        }
        Ok(newest)
    }

    async fn max_timestamp_in(
        &self,
        segment: &Segment,
        from: Offset,
        until: Offset,
    ) -> Result<i64, Error> {
        // The index knows the newest timestamp before each entry, deleted records included.
        let floor = self.with_index(segment, |index| match from <= segment.base {
            true => index.by_offset(until),
            false => (index.by_offset(from).0, -1),
        });
        let (floor, mut newest) = floor.await?;
        let mut scan = self.scan(segment, floor).await?;
        while let Some(header) = scan.peek().await?
            && header.base_offset() < until
        {
            scan.check_epoch(&header, &self.state.borrow().summary.epochs)?;
            let batch = scan.batch(&header).await?;
            if from <= header.base_offset() && header.next_offset() <= until {
                newest = newest.max(header.max_timestamp.get());
            } else if header.next_offset() > from {
                let visited = batch.for_each_record(&mut Scratch::default(), |record| {
                    if (from..until).contains(&record.offset) {
                        newest = newest.max(record.timestamp);
                    }
                });
                visited.map_err(|cause| scan.damaged(cause))?;
            }
            scan.pass(&header);
        }
        Ok(newest)
    }
}
