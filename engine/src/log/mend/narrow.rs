//! Takes sound batches out of a damaged range.
//!
//! A read that fails while a segment is inspected puts sound batches in the range of a bad one
//! beside them. That range never reads well again as a whole, and they may be the last copies.

use crate::disk::{Clock, Disk};
use crate::error::Error;
use crate::log::Log;
use crate::segment::{Damage, Inspection, Segment};

impl<D: Disk + Clock> Log<D> {
    /// Inspects a range again, and returns whether smaller ones have taken its place.
    pub(super) async fn narrow(&self, range: &Damage) -> Result<bool, Error> {
        if range.has_placeholder || range.undecided_from < range.from {
            return Ok(false);
        }
        let _permit = self.inspection_lock.acquire().await;
        let segment = self.written_segment(range.from)?;
        let index = self.index_without_reading(&segment).await;
        let epochs = self.epochs().clone();
        let inspection = Inspection {
            disk: &self.volume.disk,
            file: self.file_if_present(&segment).await?,
            path: &self.path(segment.base),
            segment: Segment {
                next: range.until,
                size: range.end,
                ..segment
            },
            epochs: &epochs,
            index: index.as_deref(),
            known: &[],
        };
        let (parts, _) = inspection.run_from(range.start_in(segment.base)).await?;
        let bad_bytes: u32 = parts.iter().map(|part| part.end - part.start).sum();
        if !(1..range.end - range.start).contains(&bad_bytes)
            || !self.may_serve_around(&segment, range, &parts).await?
        {
            return Ok(false);
        }
        self.check_unchanged(&segment)?;
        Ok(self.update(|state| {
            let is_narrowed = state.summary.damage.narrow(range, parts);
            state.checkpoint_wanted |= is_narrowed;
            is_narrowed
        }))
    }

    /// Whether the batches of `range` outside `parts` need nothing noted before they are served.
    async fn may_serve_around(
        &self,
        segment: &Segment,
        range: &Damage,
        parts: &[Damage],
    ) -> Result<bool, Error> {
        // An index that was rebuilt around the range lacks the aborts within it.
        let may_lack_aborts =
            (self.state.borrow().summary.transactions).has_aborts_from(range.from);
        let mut scan = self.scan_of(segment, range).await?.around(parts);
        loop {
            let batch = match scan.sound_batch(|| self.epochs()).await {
                Ok(Some(batch)) => batch,
                Ok(None) => return Ok(scan.at().offset == range.until),
                Err(error) if error.is_damage() => return Ok(false),
                Err(error) => return Err(error),
            };
            if batch.header.is_control_without_producer()
                || (batch.is_transactional() && may_lack_aborts)
            {
                return Ok(false);
            }
            scan.pass(&batch.header);
        }
    }
}
