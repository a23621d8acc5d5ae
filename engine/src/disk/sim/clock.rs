//! Virtual time, which stands still until its executor has nothing else to do.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use crate::disk::Clock;

/// The wall clock at the start of every simulation.
const START_UNIX_MS: i64 = 1_800_000_000_000;

/// A timer's place in the order of firing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    deadline: Duration,
    /// Keeps timers with the same deadline in the order that they were made.
    number: u64,
}

#[derive(Default)]
struct Timers {
    now: Cell<Duration>,
    issued: Cell<u64>,
    waiting: RefCell<BTreeMap<Key, Box<dyn FnOnce()>>>,
}

/// The clock of an [`Executor`](super::Executor). Clones tell the same time.
#[derive(Clone)]
pub struct SimClock(Rc<Timers>);

impl SimClock {
    pub(super) fn new() -> SimClock {
        SimClock(Rc::default())
    }

    /// Calls `action` once `delay` has passed.
    pub fn after(&self, delay: Duration, action: impl FnOnce() + 'static) {
        self.set(self.key(delay), action);
    }

    /// Jumps to the next timer and fires it. Returns false if there is none.
    pub(super) fn fire_next(&self) -> bool {
        let Some((key, action)) = self.0.waiting.borrow_mut().pop_first() else {
            return false;
        };
        self.0.now.set(key.deadline);
        action();
        true
    }

    pub(super) fn forget_timers(&self) {
        drop(self.0.waiting.take());
    }

    fn key(&self, delay: Duration) -> Key {
        let number = self.0.issued.replace(self.0.issued.get() + 1);
        Key {
            deadline: self.now().saturating_add(delay),
            number,
        }
    }

    fn set(&self, key: Key, action: impl FnOnce() + 'static) {
        let replaced = self.0.waiting.borrow_mut().insert(key, Box::new(action));
        drop(replaced);
    }
}

/// Cancels a timer, so that time never jumps to a sleep that nobody waits for.
struct Cancel<'a> {
    clock: &'a SimClock,
    key: Key,
}

impl Drop for Cancel<'_> {
    fn drop(&mut self) {
        let cancelled = self.clock.0.waiting.borrow_mut().remove(&self.key);
        drop(cancelled);
    }
}

impl Clock for SimClock {
    fn now(&self) -> Duration {
        self.0.now.get()
    }

    fn unix_ms(&self) -> i64 {
        START_UNIX_MS.saturating_add(self.now().as_millis() as i64)
    }

    async fn sleep(&self, duration: Duration) {
        let timer = Cancel {
            clock: self,
            key: self.key(duration),
        };
        poll_fn(|context| {
            if self.now() >= timer.key.deadline {
                return Poll::Ready(());
            }
            let waker = context.waker().clone();
            self.set(timer.key, || waker.wake());
            Poll::Pending
        })
        .await;
    }
}
