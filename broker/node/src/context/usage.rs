//! What a shard counts of its clients' requests. Without a metrics listener it reads no clock.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use penstock_engine::Histogram;
use penstock_engine::disk::Clock;
use penstock_protocol::ProduceStages;

use crate::connection::Reply;

const ACK_LEVELS: [&str; 3] = ["all", "0", "1"];

/// A kind of request, as an index: Produce at each ack level, and then every API by its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestKind(usize);

impl RequestKind {
    pub fn of(api: ApiKey) -> RequestKind {
        RequestKind(ACK_LEVELS.len() + api as usize)
    }

    pub fn produce(acks: i16) -> RequestKind {
        match acks {
            -1..=1 => RequestKind((acks + 1) as usize),
            _ => RequestKind::of(ApiKey::Produce),
        }
    }

    pub fn api(self) -> ApiKey {
        let key = self.0.saturating_sub(ACK_LEVELS.len());
        ApiKey::try_from(key as i16).expect("a kind is made from a key")
    }

    pub fn acks(self) -> Option<&'static str> {
        ACK_LEVELS.get(self.0).copied()
    }
}

/// The totals since a shard started.
#[derive(Clone, Default)]
pub struct RequestStats {
    /// In microseconds, by kind.
    durations: Vec<Histogram>,
    /// In microseconds, by ack level and then by stage.
    stages: [[Histogram; ProduceStages::NAMES.len()]; ACK_LEVELS.len()],
    pub produce_bytes: u64,
    pub fetch_bytes: u64,
    /// Batches that weren't acknowledged, by error code.
    pub refusals: BTreeMap<i16, u64>,
}

impl RequestStats {
    /// The durations of each kind of request that has been seen.
    pub fn durations(&self) -> impl Iterator<Item = (RequestKind, &Histogram)> {
        let all = (0..).map(RequestKind).zip(&self.durations);
        all.filter(|(_, durations)| durations.count() > 0)
    }

    /// Each stage's durations, for Produce at one of the three ack levels.
    pub fn stages(&self, RequestKind(at): RequestKind) -> &[Histogram] {
        &self.stages[at]
    }
}

/// Records one shard's request metrics.
pub struct Usage {
    /// Whether there is a metrics listener, without which no request is timed.
    is_enabled: bool,
    stats: RefCell<RequestStats>,
}

impl Usage {
    pub fn new(is_enabled: bool) -> Usage {
        let stats = RefCell::default();
        Usage { is_enabled, stats }
    }

    /// What to pass to [`Usage::finish`] when the request's reply is ready.
    pub fn start(&self, clock: &impl Clock) -> Option<Duration> {
        self.is_enabled.then(|| clock.now())
    }

    pub fn finish(&self, clock: &impl Clock, kind: RequestKind, started: Option<Duration>) {
        if let Some(started) = started.filter(|_| self.is_enabled) {
            self.record(kind, clock.now().saturating_sub(started).as_micros() as u64);
        }
    }

    /// In place of [`Usage::finish`], for a produce that stored all its batches.
    pub fn finish_in_stages(&self, kind: RequestKind, stages: ProduceStages) {
        if self.is_enabled {
            self.record(kind, stages.total());
            let histograms = &mut self.stats.borrow_mut().stages[kind.0];
            for (histogram, micros) in histograms.iter_mut().zip(stages.0) {
                histogram.record(micros);
            }
        }
    }

    fn record(&self, RequestKind(at): RequestKind, micros: u64) {
        let durations = &mut self.stats.borrow_mut().durations;
        if durations.len() <= at {
            durations.resize_with(at + 1, Histogram::default);
        }
        durations[at].record(micros);
    }

    pub fn produced(&self, bytes: usize) {
        self.stats.borrow_mut().produce_bytes += bytes as u64;
    }

    pub fn fetched<F>(&self, reply: &Reply<F>) {
        if self.is_enabled {
            self.stats.borrow_mut().fetch_bytes += reply.size() as u64;
        }
    }

    pub fn refused(&self, code: i16) {
        *self.stats.borrow_mut().refusals.entry(code).or_default() += 1;
    }

    pub fn stats(&self) -> RequestStats {
        self.stats.borrow().clone()
    }
}
