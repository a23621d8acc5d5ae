//! One pass of load on one new topic: warm up, measure, let the answers in, read everything back.
//!
//! Producers and consumers run on separate threads, each an epoll loop, so reading a large fetch
//! never delays a send. A record belongs to the window if it was due in it, however late it is
//! sent, acknowledged or read. A lost connection or a change of leader fails the pass.

mod batches;
mod consumers;
mod ledger;
mod link;
mod observer;
mod producers;
mod schedule;
mod window;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::Duration;

use self::batches::Produced;
use self::consumers::{Consumed, Consumers};
use self::link::Reactor;
use self::observer::Observer;
pub(crate) use self::observer::Reading;
use self::producers::Producers;
pub(crate) use self::schedule::Pace;
use self::window::Window;
use crate::cluster::Topic;
use crate::error::Error;
use crate::measure::Percentiles;
use crate::workload::{Acks, Workload};

#[derive(Clone, Copy)]
pub(crate) struct Pass<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) acks: Acks,
    /// `None` sends as fast as the broker takes records.
    pub(crate) pace: Option<Pace>,
    pub(crate) length: Duration,
    pub(crate) broker_pids: &'a [u32],
}

/// What a pass found. The counts include warm-up; the reading and the latencies don't.
pub(crate) struct Outcome {
    pub(crate) pace: Option<Pace>,
    pub(crate) reading: Reading,
    pub(crate) hit_disk_limit: bool,
    pub(crate) ack_latency: Option<Percentiles>,
    pub(crate) e2e_latency: Option<Percentiles>,
    pub(crate) sent: u64,
    pub(crate) unsent: u64,
    pub(crate) acknowledged: u64,
    pub(crate) read_back: u64,
    pub(crate) lost: u64,
    pub(crate) duplicated: u64,
    pub(crate) errors: BTreeMap<String, u64>,
    pub(crate) durability: BTreeMap<String, String>,
}

impl Pass<'_> {
    pub(crate) fn run(self, topic: &mut Topic, stop: &AtomicBool) -> Result<Outcome, Error> {
        let workload = self.workload;
        let consumers = |count: u32, topic: &Topic| {
            connect(count.min(workload.threads), |thread, reactor| {
                Consumers::connect(workload, count, topic, thread, reactor)
            })
        };
        let live = consumers(workload.consumers, topic)?;
        let producers = connect(
            workload.producers.min(workload.threads),
            |thread, reactor| Producers::connect(self, topic, thread, reactor),
        )?;
        let budget_bytes = workload.max_disk / u64::from(workload.replicas);
        let window = &Window::open(workload.warmup, self.length, budget_bytes);
        let mut observer = Observer::new(self, window, stop);
        thread::scope(|scope| {
            let mut reading_threads = spawn(scope, window, live, Consumers::run);
            let writing_threads = spawn(scope, window, producers, Producers::run);
            let reading = observer.measure(topic).inspect_err(|_| window.abort());
            let hit_disk_limit = window.is_spent();
            let mut produced = Produced::default();
            for part in observer.join(writing_threads) {
                produced.merge(part?, self.acks);
            }
            window
                .end_offsets
                .get_or_init(|| produced.end_offsets.clone());
            if workload.consumers == 0 && !window.is_aborted() {
                reading_threads = spawn(scope, window, consumers(1, topic)?, Consumers::run);
            }
            let mut consumed = Consumed::default();
            for part in observer.join(reading_threads) {
                let part = part?;
                consumed.read.merge(part.read);
                consumed.latency.merge(&part.latency);
            }
            let reading = reading?;
            if stop.load(Ordering::Relaxed) {
                return Err(Error::Interrupted);
            }
            Ok(self.outcome(topic, reading, hit_disk_limit, produced, consumed))
        })
    }

    fn outcome(
        self,
        topic: &Topic,
        reading: Reading,
        hit_disk_limit: bool,
        mut produced: Produced,
        mut consumed: Consumed,
    ) -> Outcome {
        let answered = self.acks != Acks::None;
        let missing = produced.expected.missing_from(&consumed.read);
        if !answered && missing > 0 {
            // Nothing was promised for these, so they are errors rather than losses.
            produced.errors.insert("never arrived".to_owned(), missing);
        }
        produced.ack_latency.merge(&produced.unsent_latency);
        consumed.latency.merge(&produced.unsent_latency);
        Outcome {
            pace: self.pace,
            reading,
            hit_disk_limit,
            ack_latency: produced.ack_latency.percentiles().filter(|_| answered),
            e2e_latency: (consumed.latency.percentiles()).filter(|_| self.workload.consumers > 0),
            sent: produced.sent,
            unsent: produced.unsent,
            acknowledged: if answered {
                produced.expected.distinct()
            } else {
                0
            },
            read_back: consumed.read.distinct(),
            lost: if answered { missing } else { 0 },
            duplicated: consumed.read.duplicated(),
            errors: produced.errors,
            durability: topic.durability.clone(),
        }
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
fn spawn<'scope, C: Send + 'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    window: &'scope Window,
    groups: Vec<(C, Reactor)>,
    run: fn(C, Reactor, &Window) -> Result<T, Error>,
) -> Vec<ScopedJoinHandle<'scope, Result<T, Error>>> {
    let start = |(clients, reactor)| {
        scope.spawn(move || run(clients, reactor, window).inspect_err(|_| window.abort()))
    };
    groups.into_iter().map(start).collect()
}
