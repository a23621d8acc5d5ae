//! Asks the other replicas for a copy of a damaged range, and judges what they answer.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;

use super::CopyRequest;
use crate::Offset;
use crate::disk::{Clock, Disk};
use crate::error::Error;
use crate::format::Batch;
use crate::log::Log;
use crate::log::donate::{CopyReply, Donation};
use crate::log::state::{Phase, State};
use crate::segment::{Damage, DamageKind, Search};
use crate::side_file::SideFile;

const REPLY_WITHIN: Duration = Duration::from_secs(2);

/// Sound batches from another replica.
pub(super) struct PeerCopy {
    /// Consecutive, and never none.
    pub batches: Vec<Batch>,
    pub donation: Donation,
}

/// The result of a search that found no copy.
#[derive(Clone, Copy)]
pub(super) struct Refusals {
    pub search: Search,
    is_damaged_elsewhere: bool,
}

impl PeerCopy {
    pub fn base_offset(&self) -> Offset {
        self.batches[0].base_offset()
    }
}

impl<D: Disk + Clock> Log<D> {
    /// Asks the peers in turn, and returns the copy that begins earliest.
    pub(super) async fn seek(
        &self,
        wanted: Range<Offset>,
    ) -> Result<Result<PeerCopy, Refusals>, Error> {
        let peers = self.state.borrow().mending.peers.clone();
        let mut best: Option<PeerCopy> = None;
        let mut refusals = Refusals {
            search: Search::Exhausted,
            is_damaged_elsewhere: false,
        };
        let mut in_turn = peers.clone().unwrap_or_default();
        in_turn.sort_by_key(|peer| self.state.borrow().mending.donor != Some(*peer));
        for peer in in_turn {
            let until = best.as_ref().map_or(wanted.end, PeerCopy::base_offset);
            let offsets = wanted.start..until;
            if offsets.is_empty() {
                break;
            }
            match self.ask(peer, offsets.clone()).await? {
                CopyReply::Found(bytes) => match self.check_copy(&bytes, offsets) {
                    Some(copy) => {
                        self.state.borrow_mut().mending.donor = Some(peer);
                        best = Some(copy);
                    }
                    None => refusals.search = Search::Incomplete,
                },
                CopyReply::Damaged => refusals.is_damaged_elsewhere = true,
                CopyReply::Absent => {}
                CopyReply::Unknown => refusals.search = Search::Incomplete,
            }
        }
        if self.state.borrow().mending.peers != peers {
            refusals.search = Search::Incomplete;
        }
        Ok(best.ok_or(refusals))
    }

    async fn ask(&self, peer: i32, offsets: Range<Offset>) -> Result<CopyReply, Error> {
        self.update(|state| {
            let mending = &mut state.mending;
            mending.request = Some(CopyRequest { peer, offsets });
            mending.is_request_taken = false;
            mending.reply = None;
        });
        let is_over =
            |state: &State<_>| state.mending.reply.is_some() || state.phase != Phase::Open;
        self.until_or(self.volume.disk.sleep(REPLY_WITHIN), is_over)
            .await;
        let state = &mut *self.state.borrow_mut();
        state.mending.request = None;
        let reply = state.mending.reply.take().unwrap_or(CopyReply::Unknown);
        (state.phase == Phase::Open)
            .then_some(reply)
            .ok_or(Error::Stopped)
    }

    /// Whether the donor may have removed records from `from` on in favour of some that this log
    /// lacks, or has yet to cut. With such batches this log would have to be copied afresh.
    pub(super) fn is_compacted_ahead(&self, donation: &Donation, from: Offset) -> bool {
        let summary = &self.state.borrow().summary;
        donation.cleanup.reach > from.max(summary.committed).max(summary.compaction.reach)
    }

    /// The first run of a reply's batches that are those which this log once had within `wanted`.
    pub(super) fn check_copy(&self, bytes: &[u8], wanted: Range<Offset>) -> Option<PeerCopy> {
        let summary = &self.state.borrow().summary;
        let mut donation = Donation::decode(bytes).ok()?;
        if self.is_compacted_ahead(&donation, wanted.start) {
            return None;
        }
        let theirs = donation.cleanup;
        let everywhere = summary.compaction.everywhere();
        let has_missed_deletions = theirs.compacted.max(theirs.compacted_everywhere) < everywhere;
        donation.keep_shared_aborts(&summary.epochs, summary.end().offset);
        let mut rest = Bytes::from(std::mem::take(&mut donation.batches));
        let mut batches = Vec::<Batch>::new();
        while let Ok(Some(batch)) = Batch::split(&mut rest) {
            let base = batch.base_offset();
            let next = batch.next_offset();
            let epoch = Some(batch.leader_epoch());
            let fits = (wanted.start <= base && base < next && next <= wanted.end)
                && batches.last().is_none_or(|last| last.next_offset() == base)
                && summary.epochs.at(base) == epoch
                && summary.epochs.at(next + -1) == epoch;
            // Compaction has made this log forget which of these batches were aborted, so the donor
            // must know.
            let is_undecided = batch.is_transactional()
                && base < summary.compaction.reach
                && base >= donation.last_stable;
            // The tombstone that deletes such a record may be gone from every other replica.
            let may_be_deleted =
                has_missed_deletions && base < everywhere && batch.record_count() > 0;
            if fits && !is_undecided && !may_be_deleted {
                batches.push(batch);
            } else if !batches.is_empty() {
                break;
            }
        }
        (!batches.is_empty()).then_some(PeerCopy { batches, donation })
    }

    pub(super) fn note_refusals(&self, range: Damage, refusals: Refusals) {
        // `None` if there is nothing new to report.
        let is_lost = self.update(|state| {
            let known = state.summary.damage.at_mut(range.from);
            let known = known.filter(|known| known.until == range.until)?;
            let was = std::mem::replace(&mut known.search, refusals.search);
            if refusals.search != Search::Exhausted {
                return None;
            }
            let is_given_up = known.kind == DamageKind::Copied
                && known.has_placeholder
                && known.until <= state.mending.given_up_below;
            let is_lost = is_given_up && !refusals.is_damaged_elsewhere;
            if is_lost {
                known.kind = DamageKind::Lost;
                state.checkpoint_wanted = true;
            }
            (is_lost || was != Search::Exhausted).then_some(is_lost)
        });
        let folder = self.folder.display();
        let first = range.from;
        let last = range.until + -1;
        match is_lost {
            Some(true) => tracing::error!(
                path = %folder,
                "offsets {first} to {last} of {folder} are lost, and consumers pass over them: the partition was moved off their replicas"
            ),
            Some(false) => tracing::error!(
                path = %folder,
                "no replica has a sound copy of offsets {first} to {last} of {folder}"
            ),
            None => {}
        }
    }
}
