//! The values that one run yields, in the units in which they are shown.

use super::load_plan::RECORD_BYTES;
use super::target::Target;
use crate::error::Error;
use crate::load::Outcome;
use crate::measure::Latencies;

/// A figure's name, its value in one run, and its target.
pub(super) type Sample = (&'static str, f64, Option<Target>);

/// Percentiles of the time until a record was acknowledged.
pub(super) struct LatencyMs {
    pub(super) p50: f64,
    pub(super) p99: f64,
    pub(super) p999: f64,
}

pub(super) fn megabytes(records: f64) -> f64 {
    records * RECORD_BYTES as f64 / 1e6
}

pub(super) fn mib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

pub(super) fn latency_ms(outcome: &Outcome) -> Result<LatencyMs, Error> {
    let found = (outcome.ack_latency.as_ref()).and_then(Latencies::percentiles);
    let micros = found.ok_or_else(|| Error::Broker("no record was due within a run".to_owned()))?;
    let [p50, p99, p999] = [micros.p50, micros.p99, micros.p999].map(|it| it as f64 / 1e3);
    Ok(LatencyMs { p50, p99, p999 })
}
