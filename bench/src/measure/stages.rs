//! Where a broker spent the time of produce requests: of all, and of the slowest.
//!
//! Requests are summed in classes by their total time, so memory doesn't grow with their number.

use penstock_protocol::ProduceStages;
use serde::{Serialize, Serializer};

/// The totals within one class differ by under a tenth.
const CLASSES_PER_DOUBLING: f64 = 8.0;
const SLOWEST_SHARE: f64 = 0.01;

/// From the quickest class to the slowest.
#[derive(Default)]
pub(crate) struct StageTimes(Vec<Class>);

#[derive(Clone, Copy, Default)]
struct Class {
    requests: f64,
    sums_us: [f64; 5],
}

/// The mean microseconds of each stage, in the order of [`ProduceStages::NAMES`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Means(pub(crate) [f64; 5]);

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Split {
    pub(crate) all: Means,
    /// Of the hundredth of the requests that the broker took longest over.
    pub(crate) slowest: Means,
}

impl Serialize for Means {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(ProduceStages::NAMES.into_iter().zip(self.0))
    }
}

impl Class {
    fn add(&mut self, other: Class, share: f64) {
        self.requests += other.requests * share;
        for (sum, more) in self.sums_us.iter_mut().zip(other.sums_us) {
            *sum += more * share;
        }
    }
}

impl StageTimes {
    pub(crate) fn record(&mut self, stages: ProduceStages) {
        let index = (stages.total() as f64 + 1.0).log2() * CLASSES_PER_DOUBLING;
        let request = Class {
            requests: 1.0,
            sums_us: stages.0.map(|micros| micros as f64),
        };
        self.class(index as usize).add(request, 1.0);
    }

    pub(crate) fn merge(&mut self, other: &StageTimes) {
        for (index, &class) in other.0.iter().enumerate() {
            self.class(index).add(class, 1.0);
        }
    }

    /// `None` if nothing was recorded.
    pub(crate) fn split(&self) -> Option<Split> {
        let requests: f64 = self.0.iter().map(|class| class.requests).sum();
        (requests > 0.0).then(|| Split {
            all: self.of_slowest(requests),
            slowest: self.of_slowest(requests * SLOWEST_SHARE),
        })
    }

    fn of_slowest(&self, requests: f64) -> Means {
        let mut taken = Class::default();
        for &class in self.0.iter().rev().filter(|class| class.requests > 0.0) {
            let share = (requests - taken.requests) / class.requests;
            taken.add(class, share.clamp(0.0, 1.0));
        }
        Means(taken.sums_us.map(|sum| sum / taken.requests))
    }

    fn class(&mut self, index: usize) -> &mut Class {
        if self.0.len() <= index {
            self.0.resize(index + 1, Class::default());
        }
        &mut self.0[index]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rare_stall_shows_whole_among_the_slowest_and_thinly_among_all() {
        let (mut times, mut other) = (StageTimes::default(), StageTimes::default());
        assert!(times.split().is_none());
        (0..199).for_each(|_| times.record(ProduceStages([10, 20, 200, 0, 4])));
        other.record(ProduceStages([10, 20, 100_200, 0, 4]));
        times.merge(&other);
        let split = times.split().unwrap();
        assert_eq!(split.all, Means([10.0, 20.0, 700.0, 0.0, 4.0]));
        assert_eq!(
            split.slowest.0.map(f64::round),
            [10.0, 20.0, 50_200.0, 0.0, 4.0]
        );
    }
}
