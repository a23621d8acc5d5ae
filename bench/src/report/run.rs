//! What `bench run` measured, and its JSON.

use std::collections::BTreeMap;

use serde::Serialize;

use super::origin::Origin;
use super::version::FORMAT_VERSION;
use crate::error::Error;
use crate::load::{Outcome, Reading};
use crate::measure::{Latencies, Percentiles, Split};
use crate::workload::{Acks, Workload};

/// The share of an offered rate that must be achieved for it to count as met.
pub(crate) const RATE_TOLERANCE: f64 = 0.95;

/// The results so far. `Display` gives the table, and `Serialize` the JSON.
#[derive(Debug, Serialize)]
pub struct Report {
    version: u32,
    kind: &'static str,
    origin: Origin,
    pub(crate) target: TargetFacts,
    pub(crate) workload: Workload,
    pub(crate) results: Vec<Row>,
    warnings: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct TargetFacts {
    pub(crate) bootstrap: Option<String>,
    pub(crate) brokers: Option<u16>,
    pub(crate) dir: Option<String>,
    pub(crate) file_system: Option<String>,
    pub(crate) io_backend: Option<String>,
}

/// One ack level. Throughput and cost are from its first pass, latency is from its last, and
/// counts are totals.
#[derive(Debug, Serialize)]
pub(crate) struct Row {
    pub(super) acks: Acks,
    pub(super) records_per_s: f64,
    pub(super) bytes_per_s: f64,
    pub(super) measured_s: f64,
    pub(super) hit_disk_limit: bool,
    pub(super) paced: Option<Paced>,
    pub(super) ack_latency_us: Option<Percentiles>,
    pub(super) e2e_latency_us: Option<Percentiles>,
    pub(super) stages_us: Option<Split>,
    pub(super) errors: u64,
    pub(super) error_causes: BTreeMap<String, u64>,
    pub(super) sent: u64,
    pub(super) acknowledged: u64,
    pub(super) read_back: u64,
    pub(super) lost: u64,
    pub(super) duplicated: u64,
    pub(super) broker: Option<Cost>,
    pub(super) generator_cpu_s: f64,
    pub(super) generator_limited: bool,
    pub(super) durability: BTreeMap<String, String>,
}

/// The open-loop pass that the latencies come from.
#[derive(Debug, Serialize)]
pub(super) struct Paced {
    pub(super) offered_per_s: f64,
    pub(super) achieved_per_s: f64,
    pub(super) rate_met: bool,
    pub(super) unsent: u64,
}

#[derive(Debug, Serialize)]
pub(super) struct Cost {
    pub(super) cpu_s: f64,
    pub(super) records_per_cpu_s: Option<f64>,
    pub(super) bytes_per_cpu_s: Option<f64>,
    pub(super) resident_bytes: u64,
}

impl Reading {
    pub(crate) fn records_per_s(&self) -> f64 {
        self.records as f64 / self.seconds.max(1e-9)
    }

    pub(crate) fn records_per_cpu_s(&self) -> f64 {
        self.records as f64 / self.broker_cpu_s.max(1e-9)
    }
}

impl Outcome {
    /// Whether the offered rate, if there was one, was kept up with.
    pub(crate) fn rate_met(&self, workload: &Workload) -> bool {
        Paced::new(self, workload).is_none_or(|paced| paced.rate_met)
    }

    pub(crate) fn verify(&self) -> Result<(), Error> {
        match (self.lost, self.duplicated) {
            (0, 0) if self.read_back == 0 => {
                Err(Error::Broker("the broker stored no record".to_owned()))
            }
            (0, 0) => Ok(()),
            (lost, duplicated) => Err(Error::Unverified { lost, duplicated }),
        }
    }
}

impl Paced {
    fn new(pass: &Outcome, workload: &Workload) -> Option<Paced> {
        let (pace, reading) = (pass.pace?, &pass.reading);
        let offered_per_s = pace.records_per_s;
        // A burst or a lingering batch may fall just outside the window without being late.
        let slack = pace.burst as f64 + offered_per_s * workload.linger.as_secs_f64();
        let needed = RATE_TOLERANCE * offered_per_s * reading.seconds - slack;
        Some(Paced {
            offered_per_s,
            achieved_per_s: reading.records_per_s(),
            rate_met: reading.records as f64 >= needed && (pass.unsent == 0 || pass.hit_disk_limit),
            unsent: pass.unsent,
        })
    }
}

impl Row {
    pub(crate) fn new(acks: Acks, workload: &Workload, passes: &[Outcome]) -> Row {
        let (first, last) = (&passes[0], &passes[passes.len() - 1]);
        let total = |count: fn(&Outcome) -> u64| passes.iter().map(count).sum();
        let mut error_causes = BTreeMap::new();
        for (cause, records) in passes.iter().flat_map(|pass| &pass.errors) {
            *error_causes.entry(cause.clone()).or_default() += records;
        }
        let (reading, size) = (first.reading, workload.record_size as f64);
        let cpu_s = reading.broker_cpu_s;
        let records_per_cpu_s = (cpu_s > 0.0).then(|| reading.records as f64 / cpu_s);
        Row {
            acks,
            records_per_s: reading.records_per_s(),
            bytes_per_s: reading.records_per_s() * size,
            measured_s: reading.seconds,
            hit_disk_limit: passes.iter().any(|pass| pass.hit_disk_limit),
            paced: Paced::new(last, workload),
            ack_latency_us: last.ack_latency.as_ref().and_then(Latencies::percentiles),
            e2e_latency_us: last.e2e_latency.as_ref().and_then(Latencies::percentiles),
            stages_us: last.stages,
            errors: error_causes.values().sum(),
            error_causes,
            sent: total(|pass| pass.sent),
            acknowledged: total(|pass| pass.acknowledged),
            read_back: total(|pass| pass.read_back),
            lost: total(|pass| pass.lost),
            duplicated: total(|pass| pass.duplicated),
            broker: (reading.broker_resident_bytes > 0).then_some(Cost {
                cpu_s,
                records_per_cpu_s,
                bytes_per_cpu_s: records_per_cpu_s.map(|records| records * size),
                resident_bytes: reading.broker_resident_bytes,
            }),
            generator_cpu_s: reading.generator_cpu_s,
            generator_limited: passes.iter().any(|pass| pass.generator_limited),
            durability: first.durability.clone(),
        }
    }

    fn warnings(&self) -> Vec<String> {
        let mut found = Vec::new();
        if let Some(paced) = self.paced.as_ref().filter(|paced| !paced.rate_met) {
            found.push(format!(
                "the offered rate was not met ({:.0} of {:.0} records/s, {} never sent), so the \
                 latencies depend on how long the run was",
                paced.achieved_per_s, paced.offered_per_s, paced.unsent
            ));
        }
        if self.generator_limited {
            found.push("the load generator was the limit: raise --threads".to_owned());
        }
        if self.hit_disk_limit {
            found.push("a pass ended early, on reaching --max-disk".to_owned());
        }
        for (cause, records) in &self.error_causes {
            found.push(format!("{records} records failed: {cause}"));
        }
        found
    }
}

impl Report {
    pub(crate) fn new(workload: Workload, origin: Origin) -> Report {
        Report {
            version: FORMAT_VERSION,
            kind: "run",
            origin,
            target: TargetFacts::default(),
            workload,
            results: Vec::new(),
            warnings: Vec::new(),
        }
    }

    pub(crate) fn add(&mut self, row: Row) {
        for warning in row.warnings() {
            self.warn(format!("acks={}: {warning}", row.acks));
        }
        self.results.push(row);
    }

    pub(crate) fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Whether no ack level has been measured yet.
    pub fn is_empty(&self) -> bool {
        self.results.is_empty()
    }

    /// What a reader must know before trusting the figures.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Fails if a record was lost or duplicated, or if an ack level stored nothing at all.
    pub fn verify(&self) -> Result<(), Error> {
        let lost = self.results.iter().map(|row| row.lost).sum();
        let duplicated = self.results.iter().map(|row| row.duplicated).sum();
        if lost > 0 || duplicated > 0 {
            return Err(Error::Unverified { lost, duplicated });
        }
        match self.results.iter().find(|row| row.read_back == 0) {
            Some(row) => Err(Error::Broker(format!(
                "the broker stored no record with acks={}",
                row.acks
            ))),
            None => Ok(()),
        }
    }
}
