//! Connects a pass's producers and consumers, and runs them on threads.

use std::sync::atomic::Ordering;
use std::thread::{Scope, ScopedJoinHandle};

use super::consumers::Consumers;
use super::link::Reactor;
use super::pass::Pass;
use super::producers::Producers;
use super::window::{SWEEP_NS, Window};
use crate::cluster::Topic;
use crate::error::Error;
use crate::measure::thread_busy_ns;

/// A thread that is running or ready to run for this share of a pass is what limits it.
const SATURATED: f64 = 0.9;

impl<'a> Pass<'a> {
    pub(super) fn producers(self, topic: &Topic) -> Result<Vec<(Producers<'a>, Reactor)>, Error> {
        let threads = self.workload.producers.min(self.workload.threads);
        connect(threads, |thread, reactor| {
            Producers::connect(self, topic, thread, reactor)
        })
    }

    pub(super) fn consumers(
        self,
        count: u32,
        topic: &Topic,
    ) -> Result<Vec<(Consumers, Reactor)>, Error> {
        connect(count.min(self.workload.threads), |thread, reactor| {
            Consumers::connect(self.workload, count, topic, thread, reactor)
        })
    }
}

/// Connects each thread's clients before the clock starts.
fn connect<C>(
    threads: u32,
    clients: impl Fn(u32, &Reactor) -> Result<C, Error>,
) -> Result<Vec<(C, Reactor)>, Error> {
    let one = |thread| {
        let reactor = Reactor::new()?;
        Ok((clients(thread, &reactor)?, reactor))
    };
    (0..threads).map(one).collect()
}

/// Runs each group of clients on a thread. One that fails aborts the rest.
pub(super) fn spawn<'scope, C: Send + 'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    window: &'scope Window,
    groups: Vec<(C, Reactor)>,
    run: fn(C, Reactor, &Window) -> Result<T, Error>,
) -> Vec<ScopedJoinHandle<'scope, Result<T, Error>>> {
    let is_timed = window.end_offsets.get().is_none();
    let start = |(clients, reactor)| {
        scope.spawn(move || {
            let made = run(clients, reactor, window).inspect_err(|_| window.abort());
            // A thread notices the end at its next sweep, and is idle until then.
            let lived_ns = (window.now().saturating_sub(2 * SWEEP_NS)).max(window.end());
            if is_timed && thread_busy_ns() as f64 >= SATURATED * lived_ns as f64 {
                window.saturated.store(true, Ordering::Relaxed);
            }
            made
        })
    };
    groups.into_iter().map(start).collect()
}
