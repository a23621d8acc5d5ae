//! Throughput and the worst latency over the course of a pass.

use std::ops::Range;

use serde::{Deserialize, Serialize};

const STEP_NS: u64 = 50_000_000;
/// Steps are joined until there are no more than this.
const MOST_MOMENTS: usize = 200;

/// Records count in the step in which they were done, and their latency in the one in which they
/// were due. So a stall shows as a gap in one line and a peak, at the same place, in the other.
#[derive(Default)]
pub(crate) struct Timeline(Vec<Step>);

#[derive(Clone, Copy, Default)]
struct Step {
    records: u64,
    worst_ns: u64,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Moment {
    /// Its start, counted from that of the window.
    pub(crate) at_s: f64,
    pub(crate) records_per_s: f64,
    /// Zero if no record was due.
    pub(crate) max_latency_us: u64,
}

impl Timeline {
    /// `due_ns` is that of the earliest of the records.
    pub(crate) fn record(&mut self, due_ns: u64, now_ns: u64, records: u64) {
        let due_ns = due_ns.min(now_ns);
        let (due, now) = ((due_ns / STEP_NS) as usize, (now_ns / STEP_NS) as usize);
        self.extend_to(now + 1);
        self.0[now].records += records;
        self.0[due].worst_ns = self.0[due].worst_ns.max(now_ns - due_ns);
    }

    pub(crate) fn merge(&mut self, other: &Timeline) {
        self.extend_to(other.0.len());
        for (step, other) in self.0.iter_mut().zip(&other.0) {
            step.records += other.records;
            step.worst_ns = step.worst_ns.max(other.worst_ns);
        }
    }

    fn extend_to(&mut self, steps: usize) {
        if self.0.len() < steps {
            self.0.resize(steps, Step::default());
        }
    }

    /// The steps that lie wholly within `window`.
    pub(crate) fn within(&self, window: Range<u64>) -> Vec<Moment> {
        let steps = window.start.div_ceil(STEP_NS)..window.end / STEP_NS;
        let step = |index| self.0.get(index as usize).copied().unwrap_or_default();
        let steps = Vec::from_iter(steps.map(step));
        let joined = steps.len().div_ceil(MOST_MOMENTS).max(1);
        let seconds = |steps: usize| (steps as u64 * STEP_NS) as f64 / 1e9;
        let moment = |(index, steps): (usize, &[Step])| Moment {
            at_s: seconds(index * joined),
            records_per_s: steps.iter().map(|step| step.records).sum::<u64>() as f64
                / seconds(steps.len()),
            max_latency_us: (steps.iter().map(|step| step.worst_ns.div_ceil(1000)).max())
                .unwrap_or(0),
        };
        steps.chunks(joined).enumerate().map(moment).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_is_a_peak_where_records_were_due_and_a_burst_where_they_were_done() {
        let (mut timeline, mut other) = (Timeline::default(), Timeline::default());
        timeline.record(0, 1000, 99);
        other.record(STEP_NS, 3 * STEP_NS, 5);
        timeline.merge(&other);
        let moments = timeline.within(1..4 * STEP_NS);
        let found = moments
            .iter()
            .map(|m| (m.at_s, m.records_per_s, m.max_latency_us));
        assert_eq!(
            Vec::from_iter(found),
            [(0.0, 0.0, 100_000), (0.05, 0.0, 0), (0.1, 100.0, 0)]
        );
        assert_eq!(timeline.within(0..1000 * STEP_NS).len(), MOST_MOMENTS);
    }
}
