//! One pass of load on one new topic: warm up, measure, let the answers in, read everything back.
//!
//! Producers and consumers run on separate threads, each an epoll loop, so reading a large fetch
//! never delays a send. A record belongs to the window if it was due in it, however late it is
//! sent, acknowledged or read. A lost connection or a change of leader fails the pass.

mod batches;
mod consumers;
mod crash_pass;
mod drain;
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
pub(crate) use self::crash_pass::CrashLoss;
pub(crate) use self::drain::Drain;
use self::link::Reactor;
use self::observer::Observer;
pub(crate) use self::observer::Reading;
use self::producers::Producers;
pub(crate) use self::schedule::Pace;
use self::window::{SWEEP_NS, Window};
use crate::cluster::{MetricsListener, Topic};
use crate::error::Error;
use crate::measure::{Latencies, Moment, Split, thread_busy_ns};
use crate::workload::{Acks, Workload};

/// A thread that is running or ready to run for this share of a pass is what limits it.
const SATURATED: f64 = 0.9;

#[derive(Clone, Copy)]
pub(crate) struct Pass<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) acks: Acks,
    /// `None` sends as fast as the broker takes records.
    pub(crate) pace: Option<Pace>,
    pub(crate) length: Duration,
    pub(crate) broker_pids: &'a [u32],
    /// Those of every broker, or none.
    pub(crate) metrics: &'a [MetricsListener],
    /// Whether each produce asks the broker where its time went. Only Penstock answers.
    pub(crate) asks_for_stages: bool,
    /// What the progress line calls the pass.
    pub(crate) label: &'a str,
}

/// What a pass found. The counts include warm-up; the reading and the latencies don't.
pub(crate) struct Outcome {
    pub(crate) pace: Option<Pace>,
    pub(crate) reading: Reading,
    pub(crate) hit_disk_limit: bool,
    pub(crate) ack_latency: Option<Latencies>,
    pub(crate) e2e_latency: Option<Latencies>,
    pub(crate) stages: Option<Split>,
    /// Of the acknowledgements or, with `acks=0`, of the reads.
    pub(crate) timeline: Vec<Moment>,
    /// One of the generator's threads had hardly any idle time.
    pub(crate) generator_limited: bool,
    pub(crate) sent: u64,
    pub(crate) unsent: u64,
    pub(crate) acknowledged: u64,
    pub(crate) read_back: u64,
    pub(crate) lost: u64,
    pub(crate) duplicated: u64,
    pub(crate) errors: BTreeMap<String, u64>,
    pub(crate) durability: BTreeMap<String, String>,
}

impl<'a> Pass<'a> {
    /// For the workload's whole duration, at its rate if it has one, on brokers of unknown cost.
    pub(crate) fn new(workload: &'a Workload, acks: Acks, label: &'a str) -> Pass<'a> {
        Pass {
            workload,
            acks,
            pace: workload.rate.map(|rate| Pace {
                records_per_s: rate as f64,
                burst: 1,
            }),
            length: workload.duration,
            broker_pids: &[],
            metrics: &[],
            asks_for_stages: false,
            label,
        }
    }

    pub(crate) fn run(self, topic: &mut Topic, stop: &AtomicBool) -> Result<Outcome, Error> {
        let workload = self.workload;
        let live = self.consumers(workload.consumers, topic)?;
        let producers = self.producers(topic)?;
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
                reading_threads = spawn(scope, window, self.consumers(1, topic)?, Consumers::run);
            }
            let mut consumed = Consumed::default();
            for part in observer.join(reading_threads) {
                let part = part?;
                consumed.read.merge(part.read);
                consumed.latency.merge(&part.latency);
                consumed.timeline.merge(&part.timeline);
            }
            let reading = reading?;
            if stop.load(Ordering::Relaxed) {
                return Err(Error::Interrupted);
            }
            Ok(self.outcome(topic, window, reading, hit_disk_limit, produced, consumed))
        })
    }

    fn producers(self, topic: &Topic) -> Result<Vec<(Producers<'a>, Reactor)>, Error> {
        let threads = self.workload.producers.min(self.workload.threads);
        connect(threads, |thread, reactor| {
            Producers::connect(self, topic, thread, reactor)
        })
    }

    fn consumers(self, count: u32, topic: &Topic) -> Result<Vec<(Consumers, Reactor)>, Error> {
        connect(count.min(self.workload.threads), |thread, reactor| {
            Consumers::connect(self.workload, count, topic, thread, reactor)
        })
    }

    fn outcome(
        self,
        topic: &Topic,
        window: &Window,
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
        let is_read_live = self.workload.consumers > 0;
        let timeline = if answered {
            &produced.timeline
        } else {
            &consumed.timeline
        };
        Outcome {
            timeline: timeline.within(window.start()..window.end()),
            generator_limited: window.saturated.load(Ordering::Relaxed),
            pace: self.pace,
            reading,
            hit_disk_limit,
            ack_latency: answered.then_some(produced.ack_latency),
            e2e_latency: is_read_live.then_some(consumed.latency),
            stages: produced.stages.split(),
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
