//! Produces that wait until their batches are held, or are below the high watermark.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use penstock_engine::{Appended, Ends, Offset};
use penstock_replication::earliest;

use super::refusals::Sequence;
use crate::failure::Failure;

/// When a producer wants its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    /// When the leader holds the batch.
    Leader,
    /// When every in-sync replica does, or else after this long.
    All { timeout: Duration },
}

/// A batch that may be acknowledged.
pub struct AcknowledgedBatch {
    pub place: Appended,
    pub log_start: Offset,
    pub waits: Waits,
}

/// How the time from a batch's append to its acknowledgement was spent. Followers work while the
/// leader writes and syncs, so replication has only what they took beyond that.
pub struct Waits {
    pub write: Duration,
    pub sync: Duration,
    pub replication: Duration,
}

/// Takes the outcome of a produce. It may call the partition.
pub type Acknowledge = Box<dyn FnOnce(Result<AcknowledgedBatch, Failure>)>;

/// A produce that has been decided, and whose callback has yet to run.
pub(super) struct Outcome {
    pub acknowledge: Acknowledge,
    pub result: Result<AcknowledgedBatch, Failure>,
}

/// In the order in which they were decided. The [cell](super::cell) delivers them.
pub(super) type Outcomes = VecDeque<Outcome>;

impl Outcome {
    pub fn failed(acknowledge: Acknowledge, failure: Failure) -> Outcome {
        Outcome {
            acknowledge,
            result: Err(failure),
        }
    }
}

pub(super) struct DelayedProduce {
    pub place: Appended,
    pub sequence: Option<Sequence>,
    pub deadline: Option<Duration>,
    pub acknowledge: Acknowledge,
    pub times: AppendTimes,
}

/// When a batch was appended, and when each end of the leader's log passed it.
pub(super) struct AppendTimes {
    appended: Duration,
    written: Option<Duration>,
    held: Option<Duration>,
}

#[derive(Default)]
pub(super) struct DelayedProduces {
    /// In offset order. A retry waits beside its original.
    queue: VecDeque<DelayedProduce>,
    /// No deadline in the queue is before this.
    deadline: Option<Duration>,
    /// The produces below these offsets have had the times noted at which they were written and
    /// held.
    written: Offset,
    held: Offset,
}

impl AppendTimes {
    pub fn new(appended: Duration) -> AppendTimes {
        AppendTimes {
            appended,
            written: None,
            held: None,
        }
    }

    fn waits(&self, now: Duration) -> Waits {
        let held = self.held.unwrap_or(now);
        let written = self.written.unwrap_or(held).min(held);
        Waits {
            write: written - self.appended,
            sync: held - written,
            replication: now - held,
        }
    }
}

impl DelayedProduces {
    pub fn add(&mut self, waiter: DelayedProduce) {
        // The ends may have passed a retry already.
        self.written = self.written.min(waiter.place.base_offset);
        self.held = self.held.min(waiter.place.base_offset);
        self.deadline = earliest(self.deadline, waiter.deadline);
        (self.queue).insert(self.count_below(waiter.place.next_offset), waiter);
    }

    /// Notes how far the log has got, and acknowledges the batches below `end`.
    pub fn release(&mut self, end: Offset, ends: Ends, now: Duration, outcomes: &mut Outcomes) {
        // These batches went to the write-ahead journal first, and have waited for no write.
        for times in self.times_within(ends.in_segments..ends.written) {
            times.written.get_or_insert(times.appended);
        }
        for times in self.times_within(self.written..ends.written) {
            times.written.get_or_insert(now);
        }
        for times in self.times_within(self.held..ends.held) {
            times.held.get_or_insert(now);
        }
        self.written = ends.written;
        self.held = ends.held;
        while let Some(waiter) = self
            .queue
            .pop_front_if(|waiter| waiter.place.next_offset <= end)
        {
            let stored = AcknowledgedBatch {
                place: waiter.place,
                log_start: ends.start,
                waits: waiter.times.waits(now),
            };
            outcomes.push_back(Outcome {
                acknowledge: waiter.acknowledge,
                result: Ok(stored),
            });
        }
    }

    fn count_below(&self, end: Offset) -> usize {
        (self.queue).partition_point(|waiter| waiter.place.next_offset <= end)
    }

    /// The times of the batches that an end of the log passes in going over `offsets`.
    fn times_within(&mut self, offsets: Range<Offset>) -> impl Iterator<Item = &mut AppendTimes> {
        let end = self.count_below(offsets.end);
        let start = self.count_below(offsets.start).min(end);
        (self.queue.range_mut(start..end)).map(|waiter| &mut waiter.times)
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn sequences(&self) -> impl Iterator<Item = Sequence> {
        self.queue.iter().filter_map(|waiter| waiter.sequence)
    }

    pub fn fail(&mut self, failure: &Failure, outcomes: &mut Outcomes) {
        for waiter in self.queue.drain(..) {
            outcomes.push_back(Outcome::failed(waiter.acknowledge, failure.clone()));
        }
    }

    pub fn fail_where(
        &mut self,
        failure: &Failure,
        outcomes: &mut Outcomes,
        applies: impl Fn(&Appended) -> bool,
    ) {
        for waiter in std::mem::take(&mut self.queue) {
            if applies(&waiter.place) {
                outcomes.push_back(Outcome::failed(waiter.acknowledge, failure.clone()));
            } else {
                self.queue.push_back(waiter);
            }
        }
    }

    /// Fails the waiters whose time is up, and gives the time at which to look again.
    pub fn expire(&mut self, now: Duration, outcomes: &mut Outcomes) -> Option<Duration> {
        if self.queue.is_empty() || self.deadline.is_some_and(|deadline| deadline <= now) {
            self.deadline = None;
            for _ in 0..self.queue.len() {
                let waiter = self.queue.pop_front()?;
                if waiter.deadline.is_some_and(|deadline| deadline <= now) {
                    outcomes.push_back(Outcome::failed(waiter.acknowledge, Failure::TimedOut));
                } else {
                    self.deadline = earliest(self.deadline, waiter.deadline);
                    self.queue.push_back(waiter);
                }
            }
        }
        self.deadline
    }
}
