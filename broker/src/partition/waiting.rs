//! Produces that wait for an end of the log to pass them.

use std::collections::VecDeque;
use std::time::Duration;

use penstock_engine::{Appended, Offset};

use super::Sequence;
use crate::failure::Failure;
use crate::replication::earlier;

/// A batch that may be acknowledged.
pub(crate) struct Stored {
    pub place: Appended,
    pub log_start: Offset,
}

pub(crate) type Acknowledge = Box<dyn FnOnce(Result<Stored, Failure>)>;

struct Waiter {
    place: Appended,
    sequence: Option<Sequence>,
    deadline: Option<Duration>,
    acknowledge: Acknowledge,
}

#[derive(Default)]
pub(super) struct Waiting {
    /// In offset order. A retry waits beside its original.
    queue: VecDeque<Waiter>,
    /// No waiter's deadline is before this.
    deadline: Option<Duration>,
}

impl Waiting {
    pub fn add(
        &mut self,
        place: Appended,
        sequence: Option<Sequence>,
        deadline: Option<Duration>,
        acknowledge: Acknowledge,
    ) {
        let at = self
            .queue
            .partition_point(|other| other.place.next_offset <= place.next_offset);
        self.queue.insert(
            at,
            Waiter {
                place,
                sequence,
                deadline,
                acknowledge,
            },
        );
        self.deadline = earlier(self.deadline, deadline);
    }

    /// Acknowledges the batches below `end`.
    pub fn release(&mut self, end: Offset, log_start: Offset) {
        while let Some(waiter) = self
            .queue
            .pop_front_if(|waiter| waiter.place.next_offset <= end)
        {
            (waiter.acknowledge)(Ok(Stored {
                place: waiter.place,
                log_start,
            }));
        }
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
