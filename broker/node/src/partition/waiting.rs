//! Produces that wait for an end of the log to pass them.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use penstock_engine::{Appended, Ends, Offset};
use penstock_replication::earlier;

use super::Sequence;
use crate::failure::Failure;

/// A batch that may be acknowledged.
pub struct Stored {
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

pub type Acknowledge = Box<dyn FnOnce(Result<Stored, Failure>)>;

pub(super) struct Waiter {
    pub place: Appended,
    pub sequence: Option<Sequence>,
    pub deadline: Option<Duration>,
    pub acknowledge: Acknowledge,
    pub progress: Progress,
}

/// When a batch was appended, and when each end of the leader's log passed it.
pub(super) struct Progress {
    appended: Duration,
    written: Option<Duration>,
    held: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Waiting {
    /// In offset order. A retry waits beside its original.
    queue: VecDeque<Waiter>,
    /// No waiter's deadline is before this.
    deadline: Option<Duration>,
    /// The waiters below these have their time for that end.
    written: Offset,
    held: Offset,
}

impl Progress {
    pub fn new(appended: Duration) -> Progress {
        Progress {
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

impl Waiting {
    pub fn add(&mut self, waiter: Waiter) {
        // The ends may have passed a retry already.
        self.written = self.written.min(waiter.place.base_offset);
        self.held = self.held.min(waiter.place.base_offset);
        self.deadline = earlier(self.deadline, waiter.deadline);
        (self.queue).insert(self.count_below(waiter.place.next_offset), waiter);
    }

    /// Notes how far the log has got, and acknowledges the batches below `end`.
    pub fn release(&mut self, end: Offset, ends: Ends, now: Duration) {
        // These went to the journal first, and have waited for no write.
        for progress in self.progress_within(ends.in_segments..ends.written) {
            progress.written.get_or_insert(progress.appended);
        }
        for progress in self.progress_within(self.written..ends.written) {
            progress.written.get_or_insert(now);
        }
        for progress in self.progress_within(self.held..ends.held) {
            progress.held.get_or_insert(now);
        }
        (self.written, self.held) = (ends.written, ends.held);
        while let Some(waiter) = self
            .queue
            .pop_front_if(|waiter| waiter.place.next_offset <= end)
        {
            (waiter.acknowledge)(Ok(Stored {
                place: waiter.place,
                log_start: ends.start,
                waits: waiter.progress.waits(now),
            }));
        }
    }

    fn count_below(&self, end: Offset) -> usize {
        (self.queue).partition_point(|waiter| waiter.place.next_offset <= end)
    }

    /// Of the waiters that an end of the log passes in going over `offsets`.
    fn progress_within(&mut self, offsets: Range<Offset>) -> impl Iterator<Item = &mut Progress> {
        let end = self.count_below(offsets.end);
        let start = self.count_below(offsets.start).min(end);
        (self.queue.range_mut(start..end)).map(|waiter| &mut waiter.progress)
    }

    pub fn sequences(&self) -> impl Iterator<Item = Sequence> {
        self.queue.iter().filter_map(|waiter| waiter.sequence)
    }

    pub fn fail(&mut self, failure: &Failure) {
        for waiter in self.queue.drain(..) {
            (waiter.acknowledge)(Err(failure.clone()));
        }
    }

    pub fn fail_where(&mut self, failure: &Failure, applies: impl Fn(&Appended) -> bool) {
        for waiter in std::mem::take(&mut self.queue) {
            if applies(&waiter.place) {
                (waiter.acknowledge)(Err(failure.clone()));
            } else {
                self.queue.push_back(waiter);
            }
        }
    }

    /// Fails the waiters whose time is up, and gives the time at which to look again.
    pub fn expire(&mut self, now: Duration) -> Option<Duration> {
        if self.queue.is_empty() || self.deadline.is_some_and(|deadline| deadline <= now) {
            self.deadline = None;
            for _ in 0..self.queue.len() {
                let waiter = self.queue.pop_front()?;
                if waiter.deadline.is_some_and(|deadline| deadline <= now) {
                    (waiter.acknowledge)(Err(Failure::TimedOut));
                } else {
                    self.deadline = earlier(self.deadline, waiter.deadline);
                    self.queue.push_back(waiter);
                }
            }
        }
        self.deadline
    }
}
