//! Writes a damaged segment anew, from its own sound batches, other replicas' and placeholders.

use super::search::PeerCopy;
use crate::Offset;
use crate::disk::{Clock, Disk};
use crate::error::{At, Error};
use crate::format::Batch;
use crate::log::Log;
use crate::log::donate::Donation;
use crate::log::swap::Replacement;
use crate::segment::{Damage, DamageKind, Scan, Search, Segment};
use crate::transactions::{CompletedTxn, touching};

/// The result of reading a damaged range's bytes again.
pub(super) enum OwnBytes {
    /// They are sound now, as after a transient fault or a restore.
    Sound,
    /// They are wrong, missing or a placeholder.
    Useless,
    /// They may be sound, once the disk gives them.
    Unreadable(Error),
}

impl<D: Disk + Clock> Log<D> {
    /// Replaces the rolled segment at `base`, and returns its end.
    pub(super) async fn rewrite(&self, base: Offset) -> Result<Offset, Error> {
        let old = self.written_segment(base)?;
        let fill = async |new: &mut Replacement<D::File>| {
            new.segment.first_append_ms = old.first_append_ms;
            new.segment.last_append_ms = old.last_append_ms;
            // No record is removed in favour of another, so the swap has no reach.
            self.fill_mended(&old, new).await.map(|()| true)
        };
        self.replace(base, Offset(0), fill).await?;
        let left = self.state.borrow().summary.damage.within(&old).len();
        tracing::info!(
            path = %self.path(base).display(),
            "mended {}: {left} damaged ranges remain",
            self.path(base).display()
        );
        Ok(old.next)
    }

    async fn fill_mended(
        &self,
        old: &Segment,
        new: &mut Replacement<D::File>,
    ) -> Result<(), Error> {
        let mut aborted = self.aborted_in(old.base..old.next).await?;
        let mut scan = self.scan(old, old.start()).await?;
        while let Some(header) = scan.peek().await? {
            let Some(range) = scan.damage() else {
                self.copy_batch(&mut scan, new).await?;
                continue;
            };
            match self.read_again(&range).await? {
                OwnBytes::Sound => {
                    let mut own = self.scan_of(old, &range).await?;
                    while own.at().offset < range.until {
                        self.copy_batch(&mut own, new).await?;
                    }
                }
                own => self.fill_range(range, own, new, &mut aborted).await?,
            }
            scan.pass(&header);
        }
        if new.segment.next != old.next {
            return Err(scan.damaged(format!("it doesn't end at offset {}", old.next)));
        }
        let summary = &mut self.state.borrow_mut().summary;
        summary.transactions.learn_aborted(&aborted, old);
        new.learn_aborted(&aborted);
        Ok(())
    }

    async fn copy_batch(
        &self,
        scan: &mut Scan<'_, D>,
        new: &mut Replacement<D::File>,
    ) -> Result<(), Error> {
        let batch = scan.sound_batch(|| self.epochs()).await?;
        let batch = batch.ok_or_else(|| scan.damaged("the file ends early"))?;
        scan.pass(&batch.header);
        self.add_mended(batch, new).await
    }

    /// Adds the peers' batches for a range, and placeholders for those that none has.
    ///
    /// Unreadable bytes may be the last copy. Rather than put a placeholder in their place, this
    /// fails until every peer has answered and the reads have been failing for long.
    async fn fill_range(
        &self,
        range: Damage,
        own: OwnBytes,
        new: &mut Replacement<D::File>,
        aborted: &mut Vec<CompletedTxn>,
    ) -> Result<(), Error> {
        let mut is_given_up = false;
        while new.segment.next < range.until {
            let found = match range.kind {
                DamageKind::Lost => Err(Search::Exhausted),
                _ => (self.seek(new.segment.next..range.until).await?).map_err(|it| it.search),
            };
            let missing_until = found.as_ref().map_or(range.until, PeerCopy::base_offset);
            let is_hopeless = !matches!(found, Err(Search::Incomplete))
                && self.state.borrow().mending.has_searched_long;
            if new.segment.next < missing_until && !std::mem::replace(&mut is_given_up, true) {
                if self.narrow(&range).await? {
                    // The next search begins at once, with the smaller ranges.
                    return Err(Error::OutOfRange);
                } else if !is_hopeless && let OwnBytes::Unreadable(error) = own {
                    return Err(error);
                }
            }
            while new.segment.next < missing_until {
                let offsets = new.segment.next..missing_until;
                let batch = self.placeholder_for(offsets, range.kind, aborted);
                self.add_mended(batch, new).await?;
            }
            let Ok(PeerCopy { batches, donation }) = found else {
                break;
            };
            self.follow_donor(&donation, missing_until);
            let both = aborted.iter().chain(&donation.aborted);
            *aborted = touching(both, &(Offset(0)..Offset(i64::MAX)));
            for batch in batches {
                self.add_mended(batch, new).await?;
            }
        }
        Ok(())
    }

    /// Accounts for batches from `from` on that another replica has compacted more, or less.
    fn follow_donor(&self, donation: &Donation, from: Offset) {
        let progress = &mut self.state.borrow_mut().summary.compaction;
        if donation.cleanup.reach > from {
            progress.reach = progress.reach.max(donation.cleanup.reach);
        }
        progress.compacted = progress.compacted.min(donation.cleanup.compacted.max(from));
    }

    async fn add_mended(&self, batch: Batch, new: &mut Replacement<D::File>) -> Result<(), Error> {
        if !self.is_open() {
            return Err(Error::Stopped);
        }
        if new.segment.size as usize + batch.size() > i32::MAX as usize {
            let too_large = Err(std::io::ErrorKind::FileTooLarge.into());
            return too_large.at("mend", &self.path(new.segment.base));
        }
        new.push(&batch.header.clone(), Some(batch));
        self.write_some(new).await
    }

    pub(super) async fn read_again(&self, range: &Damage) -> Result<OwnBytes, Error> {
        if range.has_placeholder {
            return Ok(OwnBytes::Useless);
        }
        let segment = self.written_segment(range.from)?;
        let mut scan = self.scan_of(&segment, range).await?;
        let epochs = self.state.borrow().summary.epochs.clone();
        Ok(match scan.verify(&epochs, u32::MAX).await {
            Ok(()) if scan.at().offset == range.until => OwnBytes::Sound,
            Err(error) if !error.is_damage() => OwnBytes::Unreadable(error),
            _ => OwnBytes::Useless,
        })
    }

    /// Reads the bytes of a range, which other scans pass over.
    pub(super) async fn scan_of(
        &self,
        segment: &Segment,
        range: &Damage,
    ) -> Result<Scan<'_, D>, Error> {
        let file = self.file_if_present(segment).await?;
        let path = self.path(segment.base);
        let start = range.start_in(segment.base);
        let end = range.end.into();
        Ok(Scan::of_maybe_missing(
            &self.volume.disk,
            file,
            path,
            start,
            end,
        ))
    }
}
