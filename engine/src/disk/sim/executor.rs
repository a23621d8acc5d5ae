//! Runs tasks on one thread, in the order they were woken, and moves time when all are waiting.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use async_task::Runnable;
pub use async_task::Task;

use super::SimClock;

const STALLED: &str = "the simulation has stalled: no task is ready and no timer is set";

/// A deterministic executor.
pub struct Executor {
    clock: SimClock,
    ready: Arc<Mutex<VecDeque<Runnable>>>,
}

impl Default for Executor {
    fn default() -> Executor {
        Executor {
            clock: SimClock::new(),
            ready: Arc::default(),
        }
    }
}

impl Executor {
    /// The clock that this executor moves.
    pub fn clock(&self) -> &SimClock {
        &self.clock
    }

    /// Starts a task. Dropping the handle cancels it.
    pub fn spawn<T: 'static>(&self, future: impl Future<Output = T> + 'static) -> Task<T> {
        let ready = Arc::downgrade(&self.ready);
        let (runnable, task) = async_task::spawn_local(future, move |runnable| {
            if let Some(ready) = ready.upgrade() {
                ready.lock().expect("never poisoned").push_back(runnable);
            }
        });
        runnable.schedule();
        task
    }

    /// Polls one task, or else fires one timer. Returns false if there is neither.
    pub fn step(&self) -> bool {
        let Some(task) = self.next_ready() else {
            return self.clock.fire_next();
        };
        task.run();
        true
    }

    /// Steps until `condition` holds.
    ///
    /// # Panics
    ///
    /// If nothing is left that could bring it about.
    pub fn run_until(&self, mut condition: impl FnMut() -> bool) {
        while !condition() {
            assert!(self.step(), "{STALLED}");
        }
    }

    /// Runs `future`, and the tasks beside it, until it completes.
    ///
    /// # Panics
    ///
    /// If nothing is left that could wake it.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let woken = Arc::new(Woken::default());
        let mut future = pin!(future);
        let waker = Waker::from(woken.clone());
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return output;
            }
            self.run_until(|| woken.0.swap(false, Ordering::Relaxed));
        }
    }

    fn next_ready(&self) -> Option<Runnable> {
        self.ready.lock().expect("never poisoned").pop_front()
    }
}

impl Drop for Executor {
    /// Drops the timers and tasks. They refer to the clock that holds them, and would otherwise
    /// leak.
    fn drop(&mut self) {
        self.clock.forget_timers();
        while let Some(task) = self.next_ready() {
            drop(task);
        }
    }
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}
