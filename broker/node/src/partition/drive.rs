//! Runs an open log, and after each event does what its leader or follower wants done.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use penstock_engine::{Error, LeaderEpoch, Log, ReadLimit};
use penstock_metadata::LogEnd;
use penstock_replication::{
    Action, CreditWaiter, Lane, Message, Peer, Read, ReadExtent, Records, earliest,
};

use super::messages::StreamId;
use super::replica::Replica;
use super::state::State;
use super::throttle::ThrottledStream;
use crate::env::Env;
use crate::failure::Failure;
use crate::notify::Alarm;

/// The reads and checks that are under way.
type PendingReads<'a> = FuturesUnordered<LocalBoxFuture<'a, ()>>;

impl<E: Env> Replica<E> {
    /// Returns when the log has been closed or has failed.
    pub(super) async fn drive(&self, log: &Log<E::Disk>) -> Result<(), Error> {
        // The log's ends move only while it is polled, so looking at them afterwards misses
        // nothing. `step` does that, which leaves nothing for the `on_held` callback to do.
        let mut running = pin!(log.run(|| ()));
        let mut pending_reads = PendingReads::new();
        let mut alarm = Alarm::default();
        poll_fn(|task| {
            self.notify.listen(task);
            if let Poll::Ready(outcome) = running.as_mut().poll(task) {
                let state = &mut *self.state.borrow_mut();
                let ends = log.ends();
                let now = self.shared.now();
                state
                    .awaiting_held
                    .release(ends.held, ends, now, &mut state.outcomes);
                return Poll::Ready(outcome);
            }
            loop {
                let announces_at = self.announce_folder(&mut self.state.borrow_mut());
                let mending = self.handle_damage(log);
                let deadline =
                    earliest(self.step(log, &mut pending_reads), self.report_synced(log));
                let deadline = earliest(deadline, earliest(announces_at, mending));
                let has_completed = pending_reads.poll_next_unpin(task) == Poll::Ready(Some(()));
                if !has_completed && !alarm.has_fired(deadline, self.shared.disk(), task) {
                    return Poll::Pending;
                }
            }
        })
        .await
    }

    /// Polls the leader or the follower, does what it asks, and gives the time of the next poll.
    fn step<'a>(
        &'a self,
        log: &'a Log<E::Disk>,
        pending_reads: &mut PendingReads<'a>,
    ) -> Option<Duration> {
        let mut borrowed = self.state.borrow_mut();
        let state = &mut *borrowed;
        for request in state.copy_requests.drain(..) {
            pending_reads.push(self.donate(log, request).boxed_local());
        }
        if let Some(verification) = self.begin_verification(state, log) {
            pending_reads.push(verification.boxed_local());
        }
        // A follower's log that is stopping can hold no more, so nothing is acknowledged or
        // reported for it.
        if !log.is_open() && state.leader.is_none() {
            return None;
        }
        let ends = log.ends();
        let now = self.shared.now();
        state.update_cleanup_progress(log);
        self.update_leader_health(state, now);
        let Some(leader) = &mut state.leader else {
            return earliest(self.follow(state, log), state.unreadable_until);
        };
        let waiter: Rc<dyn CreditWaiter> = self.notify.clone();
        let deadline = leader.poll(now, log, &self.shared.credits, &waiter, &mut state.actions);
        let epoch = leader.epoch();
        let high_watermark = leader.high_watermark();
        let has_min_isr = leader.has_min_isr();
        // The list is put back afterwards, so that its allocation is reused.
        let mut actions = std::mem::take(&mut state.actions);
        for action in actions.drain(..) {
            match action {
                Action::Send {
                    to,
                    lane,
                    stream,
                    message,
                    batches,
                } => {
                    let stream = StreamId {
                        leader_epoch: epoch,
                        number: stream,
                    };
                    self.send(to, lane, stream, message, Records::Memory(batches));
                }
                Action::Read(read) => {
                    pending_reads.push(self.push_stored(log, epoch, read).boxed_local())
                }
                Action::Verify(from) => {
                    let verifying = log.verify(from, self.shared.limits.push_bytes);
                    pending_reads.push(verifying.map(drop).boxed_local())
                }
                Action::Propose(change) => self.propose(state, change),
            }
        }
        state.actions = actions;

        if high_watermark > state.high_watermark {
            debug_assert!(
                high_watermark <= ends.held,
                "the high watermark never passes what the leader holds"
            );
            state.high_watermark = high_watermark;
            state.notify_watchers();
            log.note_committed(high_watermark);
        }
        let outcomes = &mut state.outcomes;
        state.awaiting_held.release(ends.held, ends, now, outcomes);
        state
            .awaiting_commit
            .release(high_watermark, ends, now, outcomes);
        if !has_min_isr {
            let failure = Failure::NotEnoughReplicasAfterAppend;
            state.awaiting_commit.fail(&failure, outcomes);
        }
        // When the borrow ends, `StateCell` runs the callbacks of the produces decided above.
        drop(borrowed);

        self.check_leadership();
        let state = &mut *self.state.borrow_mut();
        let expires_at = state.awaiting_commit.expire(now, &mut state.outcomes);
        earliest(earliest(deadline, state.unreadable_until), expires_at)
    }

    /// The step of a replica that doesn't lead.
    fn follow(&self, state: &mut State<E::Disk>, log: &Log<E::Disk>) -> Option<Duration> {
        let Some(leader) = state.metadata.leader else {
            // Only what is held counts: the rest could be lost by a replica that is then trusted.
            let offset = log.ends().held;
            let end = LogEnd {
                epoch: log.epoch_at(offset + -1),
                offset,
            };
            return self.report(state, Ok(end));
        };
        let is_impaired = self.is_impaired(state);
        while let Some(message) = state.follower.poll(log, is_impaired) {
            // The leader starts a new stream when it hears nothing, and so asks again.
            if matches!(message, Message::Ack { .. }) && self.withholds_acks(state, log) {
                continue;
            }
            let to = Peer::of(leader, &self.shared.image.borrow());
            let stream = StreamId {
                leader_epoch: state.metadata.leader_epoch,
                number: state.follower.stream(),
            };
            self.send(
                to,
                Lane::Answers,
                stream,
                message,
                Records::Memory(Vec::new()),
            );
        }
        let committed = state.follower.high_watermark().min(log.ends().held);
        if committed > state.high_watermark {
            state.high_watermark = committed;
            state.notify_watchers();
            log.note_committed(committed);
        }
        if state.follower.leaders_start() <= committed {
            log.delete_before(state.follower.leaders_start());
        }
        None
    }

    /// Does a leader's read, and pushes what it finds to the follower.
    async fn push_stored(&self, log: &Log<E::Disk>, epoch: LeaderEpoch, read: Read) {
        let throttles = &self.shared.throttles;
        let stream = ThrottledStream {
            partition: self.id,
            follower: read.node,
        };
        let limit = ReadLimit::WholeBatches(match read.lane {
            Lane::CatchUp => throttles.push_bytes(stream, self.shared.limits.push_bytes),
            _ => self.shared.limits.push_bytes,
        });
        let found = log.read_stored(read.from, read.until, limit).await;
        let placeholder = match &found {
            Err(Error::Corrupt { .. }) => log.placeholder(read.from, read.until).await,
            _ => Ok(None),
        };
        let note_error = |error: &Error| self.note_read_error(error);
        let placeholder = placeholder.inspect_err(note_error).ok().flatten();
        let slice = found.inspect_err(note_error).ok().flatten();
        if let Some(slice) = slice.as_ref().filter(|_| read.lane == Lane::CatchUp) {
            throttles
                .pace(self.shared.disk(), stream, slice.length)
                .await;
            self.shared.pace().await;
            log.prefetch(slice).await;
        }
        // The follower's log may end among batches that compaction has since replaced with one.
        let substitute = match &slice {
            Some(slice) if slice.base_offset < read.from => log.rest_of_gap(slice, read.from).await,
            _ => placeholder,
        };
        let (extent, records) = match (substitute, slice) {
            (Some(batch), _) => {
                let extent = ReadExtent {
                    base_offset: batch.base_offset(),
                    next_offset: batch.next_offset(),
                    bytes: batch.size(),
                };
                (Some(extent), Records::Memory(vec![batch]))
            }
            (None, Some(slice)) => {
                let extent = ReadExtent {
                    base_offset: slice.base_offset,
                    next_offset: slice.next_offset,
                    bytes: slice.length as usize,
                };
                (Some(extent), Records::Stored(slice))
            }
            (None, None) => (None, Records::Memory(Vec::new())),
        };
        let mut state = self.state.borrow_mut();
        let Some(leader) = state
            .leader
            .as_mut()
            .filter(|leader| leader.epoch() == epoch)
        else {
            return;
        };
        if let Some((to, push)) = leader.complete_read(&read, extent, log, self.shared.now()) {
            if read.lane == Lane::CatchUp {
                self.shared.charge(records.size() as u32);
            }
            let stream = StreamId {
                leader_epoch: epoch,
                number: read.stream,
            };
            self.send(to, read.lane, stream, Message::Push(push), records);
        }
    }
}
