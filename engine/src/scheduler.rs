//! Paces a disk's background I/O, so that a commit never waits behind more than a small piece of it.
//!
//! Background work asks for a [`Turn`] for each piece. A store gives out one turn at a time, in the
//! order of asking, so no job starves. The stores that share a disk book their turns on one
//! [`Timetable`], for as long as recent pieces took. A disk that slows down under commits thus gets
//! fewer pieces, and more stores don't mean more pieces at once.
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

/// What the stores of one disk share. It wakes nobody, so threads never wait for one another.
///
/// All times are in microseconds, and moments are those of [`Clock::now`].
#[derive(Debug)]
pub(crate) struct Timetable {
    paced_until: AtomicU64,
    booked_until: AtomicU64,
    /// A moving average of how long a turn lasts.
    turn_length: AtomicU64,
}

impl Default for Timetable {
    fn default() -> Timetable {
        Timetable {
            paced_until: AtomicU64::new(0),
            booked_until: AtomicU64::new(0),
            turn_length: AtomicU64::new(micros(FIRST_TURN)),
        }
    }
}

impl Timetable {
    /// Books the disk's next free time, and gives how long it is until then.
    fn book(&self, now: Duration) -> Duration {
        let (now, length) = (micros(now), self.turn_length.load(Relaxed));
        let extend = |booked: u64| booked.max(now) + length;
        let start = self.booked_until.update(Relaxed, Relaxed, extend);
        Duration::from_micros(start.saturating_sub(now))
    }

    fn note_turn(&self, length: Duration) {
        let length = micros(length.min(LONGEST_TURN));
        let average = |average| (average * 3 + length) / 4;
        self.turn_length.update(Relaxed, Relaxed, average);
    }
}

/// One store's queue of background work.
pub(crate) struct Scheduler {
    timetable: Arc<Timetable>,
    /// This mutex is fair, and works on any executor.
    queue: Mutex<()>,
}

/// The right to do one piece of background I/O. Wait for nothing else while holding it.
pub(crate) struct Turn<'a, C: Clock> {
    timetable: &'a Timetable,
    clock: &'a C,
    started: Duration,
    _first_in_queue: MutexGuard<'a, ()>,
}

impl Scheduler {
    pub fn new(timetable: Arc<Timetable>) -> Scheduler {
        Scheduler {
            timetable,
            queue: Mutex::new(()),
        }
    }

    pub fn timetable(&self) -> Arc<Timetable> {
        self.timetable.clone()
    }

    /// Notes that a log is making records durable, which somebody may be waiting for.
    pub fn note_commit(&self, now: Duration) {
        let paced_until = &self.timetable.paced_until;
        // Every thread reads this word at each commit, so it is seldom written.
        if paced_until.load(Relaxed) < micros(now + PACED_FOR) {
            paced_until.store(micros(now + PACED_FOR * 2), Relaxed);
        }
    }

    pub fn is_pacing(&self, now: Duration) -> bool {
        micros(now) < self.timetable.paced_until.load(Relaxed)
    }

    /// Waits for a turn. Gives `None` at once if work isn't being paced.
    pub async fn turn<'a, C: Clock>(&'a self, clock: &'a C) -> Option<Turn<'a, C>> {
        if !self.is_pacing(clock.now()) {
            return None;
        }
        let first_in_queue = self.queue.lock().await;
        let wait = self.timetable.book(clock.now());
        if !wait.is_zero() {
            clock.sleep(wait).await;
        }
        Some(Turn {
            timetable: &self.timetable,
            clock,
            started: clock.now(),
            _first_in_queue: first_in_queue,
        })
    }
}

impl<C: Clock> Drop for Turn<'_, C> {
    fn drop(&mut self) {
        self.timetable.note_turn(self.clock.now() - self.started);
    }
}

fn micros(time: Duration) -> u64 {
    time.as_micros() as u64
}
