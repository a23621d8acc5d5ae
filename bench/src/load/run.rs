//! Runs a pass from its warm-up to reading everything back, and adds up what it found.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use super::batches::Produced;
use super::consumers::{Consumed, Consumers};
use super::observer::{Observer, Reading};
use super::pass::Pass;
use super::producers::Producers;
use super::schedule::Pace;
use super::threads::spawn;
use super::window::Window;
use crate::cluster::Topic;
use crate::error::Error;
use crate::measure::{Latencies, Moment, Split};
use crate::workload::Acks;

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

impl Pass<'_> {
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
