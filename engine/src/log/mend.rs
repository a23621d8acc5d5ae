//! Mends damaged ranges with other replicas' batches.
//!
//! A leader epoch and an offset name one batch for ever. So any replica can give a copy, whatever
//! its role, and the copy is right if its checksums hold and its epochs are this log's. The segment
//! is then written anew and [swapped](super::swap) in, while readers go on with the old one.
//!
//! The log's owner carries the requests and replies, one at a time.

mod earlier;
mod narrow;
mod rewrite;
mod search;

use std::ops::Range;
use std::time::Duration;

use self::rewrite::OwnBytes;
use super::Log;
use super::donate::CopyReply;
use super::state::{Phase, State};
use crate::Offset;
use crate::disk::{Clock, Disk};
use crate::error::Error;
use crate::segment::{Damage, DamageKind, Search};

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
    /// Counts the owner's calls that are reason to search again at once.
    namings: u64,
    /// See [`Log::give_up_copied_damage`].
    given_up_below: Offset,
    /// The peer that last gave a copy. It is asked first, so that a silent one delays nothing.
    donor: Option<i32>,
    request: Option<CopyRequest>,
    is_request_taken: bool,
    reply: Option<CopyReply>,
    /// How many ranges had been added when the last search that has ended began.
    searched_additions: Option<u64>,
    /// Whether the pauses between searches have grown to the last.
    has_searched_long: bool,
    /// Has compaction give up its pass.
    pub is_waiting_to_rewrite: bool,
}

impl<D: Disk + Clock> Log<D> {
    /// Names all who may have a copy, and has damaged ranges sought there at once.
    pub fn mend_from(&self, peers: Vec<i32>) {
        self.update(|state| {
            state.mending.peers = Some(peers);
            state.mending.namings += 1;
        });
    }

    /// Lets consumers pass over the offsets that this log has only copied placeholders for, once no
    /// peer turns out to have them. Call it when an operator has moved the partition off every
    /// replica that it was on.
    pub fn give_up_copied_damage(&self) {
        self.update(|state| {
            state.mending.given_up_below = state.summary.end().offset;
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
            self.state.borrow_mut().mending.has_searched_long = pause == LAST_PAUSE;
            Box::pin(self.mend_all()).await;
            self.state.borrow_mut().mending.searched_additions = Some(seen.0);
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
        if !matches!(self.read_again(&range).await?, OwnBytes::Sound)
            && let Err(refusals) = self.seek(range.from..range.until).await?
        {
            let has_searched_long = self.state.borrow().mending.has_searched_long;
            self.note_refusals(range, refusals);
            if !has_searched_long {
                self.narrow(&range).await?;
            }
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

    async fn wait_while_open(
        &self,
        condition: impl Fn(&State<D::File>) -> bool,
    ) -> Result<(), Error> {
        self.until(|state| condition(state) || state.phase != Phase::Open)
            .await;
        self.is_open().then_some(()).ok_or(Error::Stopped)
    }
}
