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
    /// The replica to ask: one of those given to [`Log::mend_from`].
    pub peer: i32,
    /// The offsets that are wanted.
    pub offsets: Range<Offset>,
}

/// The exchange between the mending loop and the log's owner.
#[derive(Default)]
pub(super) struct Mending {
    /// The replicas to ask, or `None` until [`Log::mend_from`] has named them.
    peers: Option<Vec<i32>>,
    /// Counts the owner's calls that are reason to search again at once.
    search_requests: u64,
    /// See [`Log::give_up_copied_damage`].
    given_up_below: Offset,
    /// The peer that last gave a copy. It is asked first, so that a silent one delays nothing.
    donor: Option<i32>,
    request: Option<CopyRequest>,
    is_request_taken: bool,
    reply: Option<CopyReply>,
    /// The count of added damaged ranges at the start of the last search that has ended.
    searched_additions: Option<u64>,
    /// Whether the pause between searches has grown to `LAST_PAUSE`.
    has_searched_long: bool,
    /// Makes compaction give up its pass, so that mending can rewrite a segment.
    pub is_waiting_to_rewrite: bool,
}

/// Counts of the events that start a search at once, and reset the pause between searches.
#[derive(Clone, Copy, PartialEq, Eq)]
struct SearchTriggers {
    /// Additions of damaged ranges.
    additions: u64,
    /// Calls from the log's owner.
    search_requests: u64,
}

impl<D: Disk + Clock> Log<D> {
    /// Names the replicas that may have a copy, and starts a search for every damaged range at
    /// once.
    pub fn mend_from(&self, peers: Vec<i32>) {
        self.update(|state| {
            state.mending.peers = Some(peers);
            state.mending.search_requests += 1;
        });
    }

    /// Lets consumers pass over the offsets that this log has only copied placeholders for, once no
    /// peer turns out to have them. Call it when an operator has moved the partition off every
    /// replica that it was on.
    pub fn give_up_copied_damage(&self) {
        self.update(|state| {
            state.mending.given_up_below = state.summary.end().offset;
            state.mending.search_requests += 1;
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
        let triggers = |state: &State<D::File>| SearchTriggers {
            additions: state.summary.damage.additions,
            search_requests: state.mending.search_requests,
        };
        let mut pause = FIRST_PAUSE;
        let mut last_triggers = None;
        while self.until(has_work).await {
            let seen = triggers(&self.state.borrow());
            pause = match last_triggers.replace(seen) == Some(seen) {
                true => (pause * 2).min(LAST_PAUSE),
                false => FIRST_PAUSE,
            };
            self.state.borrow_mut().mending.has_searched_long = pause == LAST_PAUSE;
            Box::pin(self.mend_all()).await;
            self.state.borrow_mut().mending.searched_additions = Some(seen.additions);
            let timer = self.volume.disk.sleep(pause);
            self.until_or(timer, |state| triggers(state) != seen).await;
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
                    tracing::warn!(path = %self.folder.display(), "mending is put off: {error}");
                    from = self.postpone(range);
                }
            }
        }
    }

    /// Rewrites the range's segment if a sound copy can be had. Returns the offset to go on from.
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
        let _permit = self.rewrite_lock.acquire().await;
        self.state.borrow_mut().mending.is_waiting_to_rewrite = false;
        let base = self.written_segment(range.from)?.base;
        self.update(|state| {
            if state.phase == Phase::Open && state.summary.active().base == base {
                state.roll();
            }
        });
        self.wait_while_open(|state| state.written.segment > base)
            .await?;
        self.retry_on_damage(async || self.rewrite(base).await)
            .await
    }

    /// Leaves `failed` and the later ranges of its segment, which one rewrite would mend together,
    /// to the next search. Returns the offset to go on from.
    fn postpone(&self, failed: Damage) -> Offset {
        self.update(|state| {
            let segment = state.summary.segment_at(failed.from);
            let end = segment.map_or(failed.until, |it| it.next.max(failed.until));
            let damage = &mut state.summary.damage;
            let mut from = failed.from;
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
