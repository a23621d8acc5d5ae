//! Paces a disk's background I/O, so that a commit never waits behind more than a small piece of
//! it.
//!
//! Background work asks for a [`Turn`] for each piece. A store gives out one turn at a time, in the
//! order of asking, so no job starves. The stores that share a disk book their turns on one
//! [`DiskSchedule`], for as long as recent pieces took. A disk that slows down under commits thus
//! gets fewer pieces, and more stores don't mean more pieces at once.
//!
//! A disk with no recent commit has no latency to protect, and its work isn't paced. Nor is work
//! that has fallen so far behind that commits would suffer more from that; its owner decides.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};

use crate::disk::Clock;

/// How long after a commit the disk's background work is paced.
const PACED_FOR: Duration = Duration::from_secs(1);
/// What a turn is taken to last until some have been timed.
const FIRST_TURN: Duration = Duration::from_millis(2);
/// The most that a turn books, so that one stalled piece doesn't hold up the rest for long.
const LONGEST_TURN: Duration = Duration::from_millis(20);

/// The bookings that the stores of one disk share. It wakes nobody, so threads never wait for one
/// another.
///
/// All times are in microseconds, and moments are those of [`Clock::now`].
#[derive(Debug)]
pub(crate) struct DiskSchedule {
    paced_until: AtomicU64,
    booked_until: AtomicU64,
    /// A moving average of how long a turn lasts.
    turn_length: AtomicU64,
}

impl Default for DiskSchedule {
    fn default() -> DiskSchedule {
        DiskSchedule {
            paced_until: AtomicU64::new(0),
            booked_until: AtomicU64::new(0),
            turn_length: AtomicU64::new(micros(FIRST_TURN)),
        }
    }
}

impl DiskSchedule {
    /// Books the disk's next free time.
    fn book(&self, now: Duration) -> Booking {
        let now = micros(now);
        let length = self.turn_length.load(Relaxed);
        let extend = |booked: u64| booked.max(now) + length;
        let start = self.booked_until.update(Relaxed, Relaxed, extend);
        let wait = Duration::from_micros(start.saturating_sub(now));
        Booking { wait, length }
    }

    /// Cancels a booking that wasn't used. Unused ones would otherwise pile up faster than time
    /// passes.
    fn cancel(&self, booking: &Booking) {
        let shorten = |booked: u64| booked.saturating_sub(booking.length);
        self.booked_until.update(Relaxed, Relaxed, shorten);
    }

    fn note_turn(&self, length: Duration) {
        let length = micros(length.min(LONGEST_TURN));
        let average = |average| (average * 3 + length) / 4;
        self.turn_length.update(Relaxed, Relaxed, average);
    }
}

struct Booking {
    wait: Duration,
    /// In microseconds.
    length: u64,
}

/// One store's queue of background work.
pub(crate) struct Scheduler {
    schedule: Arc<DiskSchedule>,
    /// This mutex is fair, and works on any executor.
    queue: Mutex<()>,
}

/// The right to do one piece of background I/O. Wait for nothing else while holding it.
pub(crate) struct Turn<'a, C: Clock> {
    schedule: &'a DiskSchedule,
    clock: &'a C,
    booking: Booking,
    /// `None` while the booked time hasn't come.
    started: Option<Duration>,
    _first_in_queue: MutexGuard<'a, ()>,
}

impl Scheduler {
    pub fn new(schedule: Arc<DiskSchedule>) -> Scheduler {
        Scheduler {
            schedule,
            queue: Mutex::new(()),
        }
    }

    pub fn schedule(&self) -> Arc<DiskSchedule> {
        self.schedule.clone()
    }

    /// Notes that a log is making records durable, which somebody may be waiting for.
    pub fn note_commit(&self, now: Duration) {
        let paced_until = &self.schedule.paced_until;
        // Every thread reads this atomic at each commit, so overshoot in order to write it seldom.
        if paced_until.load(Relaxed) < micros(now + PACED_FOR) {
            paced_until.store(micros(now + PACED_FOR * 2), Relaxed);
        }
    }

    pub fn is_pacing(&self, now: Duration) -> bool {
        micros(now) < self.schedule.paced_until.load(Relaxed)
    }

    /// Waits for a turn. Returns `None` at once if work isn't being paced.
    pub async fn turn<'a, C: Clock>(&'a self, clock: &'a C) -> Option<Turn<'a, C>> {
        if !self.is_pacing(clock.now()) {
            return None;
        }
        let first_in_queue = self.queue.lock().await;
        let mut turn = Turn {
            schedule: &self.schedule,
            clock,
            booking: self.schedule.book(clock.now()),
            started: None,
            _first_in_queue: first_in_queue,
        };
        if !turn.booking.wait.is_zero() {
            clock.sleep(turn.booking.wait).await;
        }
        turn.started = Some(clock.now());
        Some(turn)
    }
}

impl<C: Clock> Drop for Turn<'_, C> {
    fn drop(&mut self) {
        match self.started {
            Some(started) => self.schedule.note_turn(self.clock.now() - started),
            None => self.schedule.cancel(&self.booking),
        }
    }
}

fn micros(time: Duration) -> u64 {
    time.as_micros() as u64
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Waker};

    use super::*;
    use crate::disk::sim::Executor;

    #[test]
    fn waits_that_are_given_up_put_no_later_turn_off() {
        let executor = Executor::default();
        let clock = executor.clock();
        let scheduler = Scheduler::new(Arc::default());
        scheduler.note_commit(clock.now());
        drop(executor.block_on(scheduler.turn(clock)));
        for _ in 0..100 {
            let mut wait = Box::pin(scheduler.turn(clock));
            let polled = wait.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            assert!(polled.is_pending());
        }
        assert!(executor.block_on(scheduler.turn(clock)).is_some());
        assert_eq!(clock.now(), FIRST_TURN);
    }
}
