//! Runs an open log, and after each event does what its leader or follower wants done.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use penstock_engine::disk::{Clock, Disk};
use penstock_engine::{Error, LeaderEpoch, Log, ReadLimit};
use penstock_metadata::{Change, LogEnd, PartitionChange, Report};
use penstock_replication::{
    Action, CreditWaiter, Envelope, Lane, Message, Peer, Read, Records, earlier,
};

use super::{Partition, State};
use crate::failure::Failure;
use crate::notify::Alarm;

const ASK_AGAIN: Duration = Duration::from_secs(1);

/// For how long a replica can't use its log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unusable {
    /// Its disk or its settings are at fault.
    ForNow,
    /// It is gone, or too damaged to open.
    ForGood,
}

/// The reads and checks that are under way.
type Errands<'a> = FuturesUnordered<LocalBoxFuture<'a, ()>>;

impl<D: Disk + Clock> Partition<D> {
    /// Returns when the log has been closed or has failed.
    pub(super) async fn drive(&self, log: &Log<D>) -> Result<(), Error> {
        // The log moves only while it is polled, so looking afterwards misses nothing.
        let mut running = pin!(log.run(|| ()));
        let (mut errands, mut alarm) = (Errands::new(), Alarm::default());
        poll_fn(|task| {
            self.notify.listen(task);
            if let Poll::Ready(outcome) = running.as_mut().poll(task) {
                self.state.borrow_mut().awaiting_held.release(
                    log.ends().held,
                    log.ends(),
                    self.env.now(),
                );
                return Poll::Ready(outcome);
            }
            loop {
                let announces_at = self.announce_folder(&mut self.state.borrow_mut());
                let mending = self.attend_to_damage(&mut self.state.borrow_mut(), log);
                let deadline = earlier(self.step(log, &mut errands), self.vouch(log));
                let deadline = earlier(deadline, earlier(announces_at, mending));
                let has_news = errands.poll_next_unpin(task) == Poll::Ready(Some(()));
                if !has_news && !alarm.has_fired(deadline, self.env.disk(), task) {
                    return Poll::Pending;
                }
            }
        })
        .await
    }

    fn step<'a>(&'a self, log: &'a Log<D>, errands: &mut Errands<'a>) -> Option<Duration> {
        let state = &mut *self.state.borrow_mut();
        for request in state.copy_requests.drain(..) {
            errands.push(self.donate(log, request).boxed_local());
        }
        if let Some(verification) = self.begin_verification(state, log) {
            errands.push(verification.boxed_local());
        }
        // A log that is stopping can hold no more, so it must not be vouched for.
        if !log.is_open() && state.leader.is_none() {
            return None;
        }
        let (ends, now) = (log.ends(), self.env.now());
        state.survey_cleanup(log);
        self.assess(state, now);
        let Some(leader) = &mut state.leader else {
            return earlier(self.follow(state, log), state.unreadable_until);
        };
        let waiter: Rc<dyn CreditWaiter> = self.notify.clone();
        let deadline = leader.poll(now, log, (&self.env.credits, &waiter), &mut state.actions);
        let (epoch, high_watermark, has_min_isr) = (
            leader.epoch(),
            leader.high_watermark(),
            leader.has_min_isr(),
        );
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
                    self.send(
                        (to, lane),
                        (epoch, stream),
                        message,
                        Records::Memory(batches),
                    );
                }
                Action::Read(read) => {
                    errands.push(self.push_stored(log, epoch, read).boxed_local())
                }
                Action::Verify(from) => {
                    let verifying = log.verify(from, self.env.limits.push_bytes);
                    errands.push(verifying.map(drop).boxed_local())
                }
                Action::Propose(change) => self.propose(state, change),
            }
        }
        state.actions = actions;

        if high_watermark > state.high_watermark {
            state.high_watermark = high_watermark;
            state.ring_watchers();
            log.note_committed(high_watermark);
        }
        state.awaiting_held.release(ends.held, ends, now);
        state.awaiting_commit.release(high_watermark, ends, now);
        if !has_min_isr {
            state
                .awaiting_commit
                .fail(&Failure::NotEnoughReplicasAfterAppend);
        }
        self.check_leadership(state);
        let deadline = earlier(deadline, state.unreadable_until);
        earlier(deadline, state.awaiting_commit.expire(now))
    }

    fn follow(&self, state: &mut State<D>, log: &Log<D>) -> Option<Duration> {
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
            let to = (Peer::of(leader, &self.env.image.borrow()), Lane::Answers);
            let on = (state.metadata.leader_epoch, state.follower.stream());
            self.send(to, on, message, Records::Memory(Vec::new()));
        }
        let committed = state.follower.high_watermark().min(log.ends().held);
        if committed > state.high_watermark {
            state.high_watermark = committed;
            state.ring_watchers();
            log.note_committed(committed);
        }
        if state.follower.leaders_start() <= committed {
            log.delete_before(state.follower.leaders_start());
        }
        None
    }

    /// After a change of flush policy, tells the quorum once all that is held is synced.
    fn vouch(&self, log: &Log<D>) -> Option<Duration> {
        let state = &mut *self.state.borrow_mut();
        let is_due = state.metadata.unsynced.contains(&self.env.node)
            && state.metadata.leader.is_some()
            && state.config.as_ref().is_ok_and(|config| !config.is_lazy())
            && log.is_open()
            && log.ends().synced >= log.ends().held;
        is_due.then(|| self.petition(state, Change::Synced))
    }

    /// Tells the leader that this replica's log is offline.
    pub(super) fn refuse(&self, state: &State<D>, envelope: &Envelope) {
        if state.metadata.leader == Some(envelope.from) {
            let to = (
                Peer::of(envelope.from, &self.env.image.borrow()),
                Lane::Answers,
            );
            let (on, message) = (
                (envelope.leader_epoch, envelope.stream),
                Message::Broken { corrupt: None },
            );
            self.send(to, on, message, Records::Memory(Vec::new()));
        }
    }

    async fn push_stored(&self, log: &Log<D>, epoch: LeaderEpoch, read: Read) {
        let (throttles, stream) = (&self.env.throttles, (self.id, read.node));
        let limit = ReadLimit::WholeBatches(match read.lane {
            Lane::CatchUp => throttles.push_bytes(stream, self.env.limits.push_bytes),
            _ => self.env.limits.push_bytes,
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
            throttles.pace(self.env.disk(), stream, slice.length).await;
            self.env.pace().await;
            log.prefetch(slice).await;
        }
        // The follower's log may end among batches that compaction has since replaced with one.
        let made = match &slice {
            Some(slice) if slice.base_offset < read.from => log.rest_of_gap(slice, read.from).await,
            _ => placeholder,
        };
        let (extent, records) = match (made, slice) {
            (Some(batch), _) => {
                let extent = (batch.base_offset(), batch.next_offset(), batch.size());
                (Some(extent), Records::Memory(vec![batch]))
            }
            (None, Some(slice)) => {
                let extent = (slice.base_offset, slice.next_offset, slice.length as usize);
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
        if let Some((to, push)) = leader.found(&read, extent, log, self.env.now()) {
            if read.lane == Lane::CatchUp {
                self.env.charge(records.size() as u32);
            }
            self.send(
                (to, read.lane),
                (epoch, read.stream),
                Message::Push(push),
                records,
            );
        }
    }

    /// While there is no leader, sees to it that the quorum knows where this log ends.
    pub(super) fn report(
        &self,
        state: &mut State<D>,
        log: Result<LogEnd, Unusable>,
    ) -> Option<Duration> {
        let (may_return, log) = (log == Err(Unusable::ForNow), log.ok());
        let config = state.config.as_ref().ok();
        let report = Report {
            log,
            may_return,
            syncs_all: config.is_some_and(|config| !config.is_lazy()),
            allows_unclean: config.is_some_and(|config| config.unclean_election),
            is_partial: (state.log().zip(log))
                .is_some_and(|(open, end)| open.cleanup().reach > end.offset),
        };
        let is_known = state.metadata.reports.get(&self.env.node) == Some(&report);
        (state.metadata.leader.is_none() && !is_known)
            .then(|| self.petition(state, Change::Report(report)))
    }

    /// Proposes a change unless that was just done, and gives the time at which to try again.
    pub(super) fn petition(&self, state: &mut State<D>, change: Change) -> Duration {
        let (now, epoch) = (self.env.now(), state.metadata.partition_epoch);
        match state.petition {
            Some((asked_at, again)) if asked_at == epoch && now < again => again,
            _ => {
                self.propose(state, change);
                state.petition.insert((epoch, now + ASK_AGAIN)).1
            }
        }
    }

    pub(super) fn propose(&self, state: &State<D>, change: Change) {
        let (topic, index, partition_epoch) =
            (self.id.topic, self.id.index, state.metadata.partition_epoch);
        self.env.transport.propose(PartitionChange {
            topic,
            index,
            partition_epoch,
            change,
        });
    }

    pub(super) fn send(
        &self,
        (to, lane): (Peer, Lane),
        (leader_epoch, stream): (LeaderEpoch, u64),
        message: Message,
        records: Records<D::File>,
    ) {
        let (partition, from, from_epoch) = (self.id, self.env.node, self.env.broker_epoch);
        let envelope = Envelope {
            partition,
            leader_epoch,
            from,
            from_epoch,
            to_epoch: to.epoch,
            stream,
            message,
        };
        self.env.transport.send(to.node, lane, envelope, records);
    }
}
