//! What an open log does about bad bytes: it finds their extent, remembers it, and serves the rest.

use std::mem::replace;
use std::ops::Range;

use super::Log;
use crate::Offset;
use crate::disk::{Clock, Disk};
use crate::error::Error;
use crate::format::Batch;
use crate::placeholder::Placeholder;
use crate::segment::{Damage, DamageKind, Inspection, Search, Segment};
use crate::transactions::{CompletedTxn, touching};

impl<D: Disk + Clock> Log<D> {
    /// The ranges that this replica is known to be unable to read, in order.
    pub fn damage(&self) -> Vec<Damage> {
        let summary = &self.state.borrow().summary;
        summary.damage.after(summary.visible_start()).to_vec()
    }

    /// Whether the search for a copy of any damaged range that isn't lost is in the state `search`.
    pub fn has_search(&self, search: Search) -> bool {
        let summary = &self.state.borrow().summary;
        let mut ranges = summary.damage.after(summary.visible_start()).iter();
        ranges.any(|range| range.kind != DamageKind::Lost && range.search == search)
    }

    /// The first damaged range that ends after `offset`.
    pub fn damage_after(&self, offset: Offset) -> Option<Damage> {
        let damage = &self.state.borrow().summary.damage;
        damage.after(offset).first().copied()
    }

    /// The batch that another replica stores for the damaged offsets from `from` up to at most
    /// `until`, within one leader epoch. Returns `None` if they are sound, or may be in a moment.
    pub async fn placeholder(&self, from: Offset, until: Offset) -> Result<Option<Batch>, Error> {
        self.retry_on_damage(async || {
            let range = self.state.borrow().summary.damage.at(from);
            let is_settled =
                |it: &Damage| it.kind == DamageKind::Lost || it.search != Search::Pending;
            let Some(range) = range.filter(is_settled) else {
                return Ok(None);
            };
            let offsets = from..until.min(range.until);
            let aborted = self.aborted_in(offsets.clone()).await?;
            let kind = match range.kind {
                DamageKind::Lost => DamageKind::Lost,
                DamageKind::Local | DamageKind::Copied => DamageKind::Copied,
            };
            Ok(Some(self.placeholder_for(offsets, kind, &aborted)))
        })
        .await
    }

    /// A placeholder for the start of `offsets`, as far as one leader epoch goes. They must lie in
    /// a damaged range, and `aborted` must have every aborted transaction that touches them.
    pub(super) fn placeholder_for(
        &self,
        offsets: Range<Offset>,
        kind: DamageKind,
        aborted: &[CompletedTxn],
    ) -> Batch {
        let summary = &self.state.borrow().summary;
        let range = summary.damage.at(offsets.start);
        let epoch = summary.epochs.at(offsets.start).unwrap_or_default();
        let (_, epoch_end) = summary.epochs.end_of(epoch, offsets.end);
        let offsets = offsets.start..offsets.end.min(epoch_end);
        let undecided = range.filter(|range| range.undecided_from < range.from);
        let placeholder = Placeholder {
            kind,
            undecided_from: undecided.map_or(offsets.start, |range| range.undecided_from),
            transactions: summary.transactions.effects_of(&offsets, aborted),
            producers: summary.producers.remembered_in(&offsets),
        };
        placeholder.to_batch(offsets, epoch, range.map_or(-1, |it| it.max_timestamp))
    }

    /// The aborted transactions that touch `offsets`, which must lie within one segment.
    pub(super) async fn aborted_in(
        &self,
        offsets: Range<Offset>,
    ) -> Result<Vec<CompletedTxn>, Error> {
        let segment = self.written_segment(offsets.start)?;
        let local = self.with_index(&segment, |index| index.aborted().to_vec());
        let local = local.await?;
        let state = self.state.borrow();
        let spanning = state.summary.transactions.spanning();
        Ok(touching(local.iter().chain(spanning), &offsets))
    }

    /// Runs `attempt`. Whenever it meets bad bytes, records their extent and runs it again. Fails
    /// with [`Error::Stopped`] if the log has stopped, even during the attempt.
    pub(super) async fn retry_on_damage<T>(
        &self,
        attempt: impl AsyncFn() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut was_fruitless = false;
        loop {
            let additions = self.damage_additions();
            match attempt().await {
                _ if self.is_stopped() => return Err(Error::Stopped),
                Err(error) if error.is_damage() => {
                    Box::pin(self.inspect(&error, additions)).await?;
                    // An inspection drops the cached pages, which may be all that was wrong.
                    if self.damage_additions() == additions && replace(&mut was_fruitless, true) {
                        return Err(error);
                    }
                }
                outcome => return outcome,
            }
        }
    }

    pub(super) fn damage_additions(&self) -> u64 {
        self.state.borrow().summary.damage.additions
    }

    /// Reads all of the segment that `error` names, and records its damaged ranges. `additions` is
    /// the count of added ranges from before the error. If that has changed, this does nothing,
    /// since the new ranges may be the same damage.
    pub(super) async fn inspect(&self, error: &Error, additions: u64) -> Result<(), Error> {
        let _permit = self.inspection_lock.acquire().await;
        let Some(base) = error
            .segment()
            .filter(|_| self.damage_additions() == additions)
        else {
            return Ok(());
        };
        match self.inspect_segment(base).await {
            // The segment was deleted or replaced, and its damage with it.
            Err(Error::OutOfRange) => Ok(()),
            inspected => inspected,
        }
    }

    async fn inspect_segment(&self, base: Offset) -> Result<(), Error> {
        let segment = self.written_segment(base)?;
        let file = self.file_if_present(&segment).await?;
        if file.is_some() {
            self.uncache(&segment).await?;
        }
        let index = self.index_without_reading(&segment).await;
        let (epochs, known) = {
            let summary = &self.state.borrow().summary;
            let known = summary.damage.within(&segment).to_vec();
            (summary.epochs.clone(), known)
        };
        let inspection = Inspection {
            disk: &self.volume.disk,
            file,
            path: &self.path(segment.base),
            segment,
            epochs: &epochs,
            index: index.as_deref(),
            known: &known,
        };
        let found = inspection.run().await?;
        self.check_unchanged(&segment)?;
        self.update(|state| {
            state.checkpoint_wanted |= !found.is_empty();
            for range in found {
                state.summary.damage.add(range);
            }
        });
        Ok(())
    }

    /// The segment's file, or `None` if it is missing.
    pub(super) async fn file_if_present(
        &self,
        segment: &Segment,
    ) -> Result<Option<D::File>, Error> {
        match self.file_of(segment).await {
            Err(error) if error.is_damage() => Ok(None),
            opened => opened.map(Some),
        }
    }
}
