//! Latencies in microseconds, to three significant digits, in constant memory.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// Longer than any run that the workload's limits allow.
const HIGHEST_US: u64 = 1 << 39;

#[derive(Clone, Debug)]
pub(crate) struct Latencies(Histogram<u64>);

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct Percentiles {
    pub(crate) p50: u64,
    pub(crate) p99: u64,
    pub(crate) p999: u64,
    pub(crate) max: u64,
}

impl Default for Latencies {
    fn default() -> Latencies {
        Latencies(Histogram::new_with_max(HIGHEST_US, 3).expect("the bounds are valid"))
    }
}

impl Latencies {
    pub(crate) fn record(&mut self, due_ns: u64, now_ns: u64, records: u64) {
        let micros = now_ns.saturating_sub(due_ns).div_ceil(1000);
        self.0.saturating_record_n(micros, records);
    }

    pub(crate) fn merge(&mut self, other: &Latencies) {
        self.0.add(&other.0).expect("all have the same bounds");
    }

    pub(crate) fn histogram(&self) -> &Histogram<u64> {
        &self.0
    }

    /// Percentiles and their milliseconds, eight to each nine, as far as there are records for.
    pub(crate) fn curve(&self) -> Vec<(f64, f64)> {
        let tails = (0..=48).map(|step| 10f64.powf(f64::from(-step) / 8.0));
        let point = |tail: f64| {
            let micros = self.0.value_at_quantile(1.0 - tail);
            (100.0 * (1.0 - tail), micros as f64 / 1e3)
        };
        tails
            .take_while(|tail| tail * self.0.len() as f64 >= 1.0)
            .map(point)
            .collect()
    }

    /// `None` if nothing was recorded.
    pub(crate) fn percentiles(&self) -> Option<Percentiles> {
        (!self.0.is_empty()).then(|| Percentiles {
            p50: self.0.value_at_quantile(0.5),
            p99: self.0.value_at_quantile(0.99),
            p999: self.0.value_at_quantile(0.999),
            max: self.0.max(),
        })
    }
}
