//! Mends damaged ranges with other replicas' batches.
//!
//! A leader epoch and an offset name one batch for ever. So any replica can give a copy, whatever
//! its role, and the copy is right if its checksums hold and its epochs are this log's. The segment
//! is then written anew and [swapped](super::swap) in, while readers go on with the old one.
//!
//! The log's owner carries the requests and replies, one at a time.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;

use super::Log;
use super::donate::{CopyReply, Donation};
use super::state::{Phase, State};
use super::swap::Replacement;
use crate::Offset;
use crate::cleanup::Swap;
use crate::disk::{Clock, Disk, files};
use crate::error::{At, Error};
use crate::format::Batch;
use crate::segment::{Damage, DamageKind, Scan, Search, Segment};
use crate::side_file::SideFile;
use crate::transactions::{Ended, touching};

const REPLY_WITHIN: Duration = Duration::from_secs(2);
/// The pause between two searches for a range doubles from the first to the last.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LAST_PAUSE: Duration = Duration::from_secs(30);

/// A request for another replica's [`Log::donate`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CopyRequest {
    /// One of those given to [`Log::mend_from`].
    pub peer: i32,
    /// The offsets that are wanted.
    pub offsets: Range<Offset>,
}

/// The exchange between the mending loop and the log's owner.
#[derive(Default)]
pub(super) struct Mending {
    /// `None` until the owner has named them.
    peers: Option<Vec<i32>>,
    /// Counts the calls of [`Log::mend_from`].
    namings: u64,
    /// The peer that last gave a copy. It is asked first, so that a silent one delays nothing.
    donor: Option<i32>,
    request: Option<CopyRequest>,
    is_request_taken: bool,
    reply: Option<CopyReply>,
    /// Has compaction give up its pass.
    pub is_waiting_to_rewrite: bool,
}

/// Sound batches from another replica.
struct Copy {
    /// Consecutive, and never none.
    batches: Vec<Batch>,
    donation: Donation,
}

/// What a search has come to, if not to a copy.
#[derive(Clone, Copy)]
struct Refusals {
    search: Search,
    is_damaged_elsewhere: bool,
}

impl<D: Disk + Clock> Log<D> {
    /// Names all the partition's other replicas, and has damaged ranges sought there at once.
    pub fn mend_from(&self, peers: Vec<i32>) {
        self.update(|state| {
            state.mending.peers = Some(peers);
            state.mending.namings += 1;
        });
    }

    /// A request that the owner is to pass on. Look for one after each poll of [`Log::run`].
    pub fn take_copy_request(&self) -> Option<CopyRequest> {
        let mending = &mut self.state.borrow_mut().mending;
        let is_taken = std::mem::replace(&mut mending.is_request_taken, true);
        mending.request.clone().filter(|_| !is_taken)
    }

    /// Takes the reply to a request. One that is no longer awaited is dropped.
    pub fn receive_copy(&self, request: &CopyRequest, reply: CopyReply) {
        self.update(|state| {
            if state.mending.request.as_ref() == Some(request) {
                state.mending.reply = Some(reply);
            }
        });
    }

    pub(super) async fn mend_loop(&self) {
        let has_work = |state: &State<D::File>| {
            let mut ranges = state.summary.damage.all().iter();
            ranges.any(|range| range.kind != DamageKind::Lost)
                && state.mending.peers.is_some()
                && state.phase == Phase::Open
        };
        let news = |state: &State<D::File>| (state.summary.damage.additions, state.mending.namings);
        let (mut pause, mut last_news) = (FIRST_PAUSE, None);
        while self.until(has_work).await {
            let seen = news(&self.state.borrow());
            pause = match last_news.replace(seen) == Some(seen) {
                true => (pause * 2).min(LAST_PAUSE),
                false => FIRST_PAUSE,
            };
            Box::pin(self.mend_all()).await;
            let timer = self.volume.disk.sleep(pause);
            self.until_or(timer, |state| news(state) != seen).await;
        }
    }

    async fn mend_all(&self) {
        let mut from = Offset(0);
        while let Some(range) = self.damage_after(from).filter(|_| self.is_open()) {
            from = range.until;
            if range.kind == DamageKind::Lost {
                continue;
            }
            match self.mend(range).await {
                Ok(next) => from = next,
                Err(Error::Stopped | Error::OutOfRange) => {}
                Err(error) => {
                    tracing::warn!("mending is put off: {error}");
                    from = self.put_off(range);
                }
            }
        }
    }

    /// Rewrites the range's segment if a sound copy can be had. Gives the offset to go on from.
    async fn mend(&self, range: Damage) -> Result<Offset, Error> {
        self.wait_while_open(|state| state.written.offset >= range.until)
            .await?;
        if !self.has_recovered(&range).await?
            && let Err(refusals) = self.seek(range.from..range.until).await?
        {
            self.note_refusals(range, refusals);
            return Ok(range.until);
        }
        self.update(|state| state.mending.is_waiting_to_rewrite = true);
        let _turn = self.rewriting.acquire().await;
        self.state.borrow_mut().mending.is_waiting_to_rewrite = false;
        let base = self.written_segment(range.from)?.base;
        self.update(|state| {
            if state.phase == Phase::Open && state.summary.active().base == base {
                state.roll();
            }
        });
        self.wait_while_open(|state| state.written.segment > base)
            .await?;
        self.despite_damage(async || self.rewrite(base).await).await
    }

    /// Whether a range's own bytes are sound again, as after a passing fault or a restore.
    async fn has_recovered(&self, range: &Damage) -> Result<bool, Error> {
        if range.has_placeholder {
            return Ok(false);
        }
        let segment = self.written_segment(range.from)?;
        let (mut scan, epochs) = (
            self.scan_of(&segment, range).await?,
            self.state.borrow().summary.epochs.clone(),
        );
        let is_sound = scan.verify(&epochs, u32::MAX).await.is_ok();
        Ok(is_sound && scan.at().offset == range.until)
    }

    /// Reads the bytes of a range, which other scans pass over.
    async fn scan_of(&self, segment: &Segment, range: &Damage) -> Result<Scan<'_, D>, Error> {
        let (file, path) = (
            self.file_if_present(segment).await?,
            self.path(segment.base),
        );
        let (start, end) = (range.start_in(segment.base), range.end.into());
        Ok(Scan::of_maybe_missing(
            &self.volume.disk,
            file,
            path,
            start,
            end,
        ))
    }

    /// Asks the peers in turn, and gives the copy that begins earliest.
    async fn seek(&self, wanted: Range<Offset>) -> Result<Result<Copy, Refusals>, Error> {
        let peers = self.state.borrow().mending.peers.clone();
        let mut best: Option<Copy> = None;
        let mut refusals = Refusals {
            search: Search::Exhausted,
            is_damaged_elsewhere: false,
        };
        let mut in_turn = peers.clone().unwrap_or_default();
        in_turn.sort_by_key(|peer| self.state.borrow().mending.donor != Some(*peer));
        for peer in in_turn {
            let until = best.as_ref().map_or(wanted.end, Copy::base_offset);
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
            (mending.is_request_taken, mending.reply) = (false, None);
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

    /// The batches of a reply, as far as they are those that this log once had within `wanted`.
    fn check_copy(&self, bytes: &[u8], wanted: Range<Offset>) -> Option<Copy> {
        let summary = &self.state.borrow().summary;
        let mut donation = Donation::decode(bytes).ok()?;
        donation.keep_shared_aborts(&summary.epochs, summary.end().offset);
        let mut rest = Bytes::from(std::mem::take(&mut donation.batches));
        let mut batches = Vec::<Batch>::new();
        while let Ok(Some(batch)) = Batch::split(&mut rest) {
            let (base, next) = (batch.base_offset(), batch.next_offset());
            let epoch = Some(batch.leader_epoch());
            let fits = (wanted.start <= base && base < next && next <= wanted.end)
                && batches.last().is_none_or(|last| last.next_offset() == base)
                && summary.epochs.at(base) == epoch
                && summary.epochs.at(next + -1) == epoch;
            // Compaction has had this log forget which of these batches were aborted.
            let is_undecided = batch.is_transactional()
                && base < summary.compaction.reach
                && base >= donation.last_stable;
            if !fits || is_undecided {
                break;
            }
            batches.push(batch);
        }
        (!batches.is_empty()).then_some(Copy { batches, donation })
    }

    /// Leaves `failed` and the later ranges of its segment, which one rewrite would mend together,
    /// to the next search. Gives the offset to go on from.
    fn put_off(&self, failed: Damage) -> Offset {
        self.update(|state| {
            let segment = state.summary.segment_at(failed.from);
            let end = segment.map_or(failed.until, |it| it.next.max(failed.until));
            let (damage, mut from) = (&mut state.summary.damage, failed.from);
            while let Some(&next) = damage.after(from).first().filter(|it| it.from < end) {
                if let Some(range) = damage.at_mut(next.from)
                    && range.kind != DamageKind::Lost
                {
                    range.search = Search::Incomplete;
                }
                from = next.until;
            }
            end
        })
    }

    fn note_refusals(&self, range: Damage, refusals: Refusals) {
        self.update(|state| {
            let known = state.summary.damage.at_mut(range.from);
            let Some(known) = known.filter(|known| known.until == range.until) else {
                return;
            };
            let (folder, first, last) = (self.folder.display(), range.from, range.until + -1);
            let was = std::mem::replace(&mut known.search, refusals.search);
            if refusals.search != Search::Exhausted {
                return;
            }
            if known.kind == DamageKind::Copied && known.has_placeholder && !refusals.is_damaged_elsewhere {
                tracing::error!(
                    "offsets {first} to {last} of {folder} are lost, and consumers pass over them: every replica that had them is gone"
                );
                known.kind = DamageKind::Lost;
                state.checkpoint_wanted = true;
            } else if was != Search::Exhausted {
                tracing::error!("no replica has a sound copy of offsets {first} to {last} of {folder}");
            }
        });
    }

    /// Replaces the rolled segment at `base`, and gives its end.
    async fn rewrite(&self, base: Offset) -> Result<Offset, Error> {
        let old = self.written_segment(base)?;
        let mut new = {
            let state = self.state.borrow();
            let rewrite = state.summary.compaction.rewrites + 1;
            Replacement::new(base, rewrite, state.config.index_interval_bytes)
        };
        new.segment.first_append_ms = old.first_append_ms;
        new.segment.last_append_ms = old.last_append_ms;
        let path = Swap::path(&self.folder, &new.segment);
        let outcome = match self.fill_mended(&old, &mut new).await {
            // No record is removed in favour of another, so the swap has no reach.
            Ok(()) => self.swap(new, Offset(0)).await,
            failed => failed,
        };
        // Whichever way that went, the name is needed only if a checkpoint may have it.
        if self.state.borrow().summary.compaction.swap.is_none() {
            files::remove(&self.volume.disk, &path).await?;
        }
        outcome?;
        let left = self.state.borrow().summary.damage.within(&old).len();
        tracing::info!(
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
            match scan.damage() {
                None => self.copy_batch(&mut scan, new).await?,
                Some(range) if self.has_recovered(&range).await? => {
                    let mut own = self.scan_of(old, &range).await?;
                    while own.at().offset < range.until {
                        self.copy_batch(&mut own, new).await?;
                    }
                    scan.pass(&header);
                }
                Some(range) => {
                    self.fill_range(range, new, &mut aborted).await?;
                    scan.pass(&header);
                }
            }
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
        let header = scan.peek().await?;
        let header = header.ok_or_else(|| scan.damaged("the file ends early"))?;
        let batch = scan.batch(&header).await?;
        scan.check_epoch(&header, &self.state.borrow().summary.epochs)?;
        scan.pass(&header);
        self.add_mended(batch, new).await
    }

    /// Adds the peers' batches for a range, and placeholders for those that none has.
    async fn fill_range(
        &self,
        range: Damage,
        new: &mut Replacement<D::File>,
        aborted: &mut Vec<Ended>,
    ) -> Result<(), Error> {
        while new.segment.next < range.until {
            let copy = match range.kind {
                DamageKind::Lost => None,
                _ => self.seek(new.segment.next..range.until).await?.ok(),
            };
            let missing_until = copy.as_ref().map_or(range.until, Copy::base_offset);
            while new.segment.next < missing_until {
                let offsets = new.segment.next..missing_until;
                let batch = self.placeholder_for(offsets, range.kind, aborted);
                self.add_mended(batch, new).await?;
            }
            let Some(Copy { batches, donation }) = copy else {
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

    async fn wait_while_open(
        &self,
        condition: impl Fn(&State<D::File>) -> bool,
    ) -> Result<(), Error> {
        self.until(|state| condition(state) || state.phase != Phase::Open)
            .await;
        self.is_open().then_some(()).ok_or(Error::Stopped)
    }
}

impl Copy {
    fn base_offset(&self) -> Offset {
        self.batches[0].base_offset()
    }
}
