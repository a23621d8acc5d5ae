//! What a sweep found: a row for each setting, with the figures of each run and their spread.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::loss::{Durability, Loss};
use super::setting::{Labels, Setting};
use crate::error::Error;
use crate::load::{CrashLoss, Outcome};
use crate::measure::{Latencies, Moment, Spread};
use crate::report::Origin;
use crate::workload::Workload;

pub(super) const RATE: &str = "records_per_s";
pub(super) const ACK_P99: &str = "ack_p99_ms";
pub(super) const E2E_P99: &str = "e2e_p99_ms";
pub(super) const LOST: &str = "power_cut_lost";
/// What a run has besides [`FIGURES`] if its power was cut.
pub(super) const POWER_CUT_FIGURES: [&str; 2] = [LOST, "power_cut_acknowledged"];

/// Every figure that a run may have, in the order of [`figures`].
pub(super) const FIGURES: [&str; 16] = [
    RATE,
    "bytes_per_s",
    "ack_p50_ms",
    ACK_P99,
    "ack_p999_ms",
    "ack_max_ms",
    "e2e_p50_ms",
    E2E_P99,
    "e2e_p999_ms",
    "e2e_max_ms",
    "broker_cpu_percent",
    "records_per_cpu_s",
    "resident_mib",
    "syncs_per_s",
    "records_per_sync",
    "generator_cpu_percent",
];

const GENERATOR_LIMITED: &str = "generator-limited";

/// The results so far. `Display` gives the tables, and `Serialize` the JSON.
#[derive(Debug, Deserialize, Serialize)]
pub struct Findings {
    pub(super) version: u32,
    pub(super) kind: String,
    pub(crate) origin: Origin,
    pub(super) bootstrap: Option<String>,
    pub(super) file_system: Option<String>,
    pub(super) io_backend: Option<String>,
    pub(super) repeats: u32,
    pub(super) duration_s: f64,
    pub(crate) rows: Vec<Row>,
    pub(super) recommendation: Option<Advice>,
    pub(super) warnings: Vec<String>,
    pub(super) failures: Vec<String>,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Row {
    pub(crate) setting: Setting,
    pub(super) durability: BTreeMap<String, String>,
    pub(super) can_lose: Loss,
    /// What went wrong in any run.
    pub(super) flags: BTreeSet<String>,
    pub(crate) summary: BTreeMap<String, Spread>,
    pub(super) runs: Vec<BTreeMap<String, f64>>,
    /// Percentiles and their milliseconds over all runs: to the answer, or with `acks=0` the read.
    pub(super) curve: Vec<(f64, f64)>,
    /// Of the last run.
    pub(super) timeline: Vec<Moment>,
    #[serde(skip)]
    latencies: Option<Latencies>,
}

/// The setting to use, as lines to paste.
#[derive(Debug, Deserialize, Serialize)]
pub(super) struct Advice {
    /// Counted from 1, as in the table.
    pub(super) row: usize,
    pub(super) budget_ms: f64,
    pub(super) worst_p99_ms: f64,
    pub(super) broker_lines: Vec<String>,
    pub(super) producer_lines: Vec<String>,
    /// A command that measures the pasted lines.
    pub(super) check: String,
}

fn figures(outcome: &Outcome, workload: &Workload) -> [Option<f64>; FIGURES.len()] {
    let (reading, rate) = (outcome.reading, outcome.reading.records_per_s());
    let [ack, e2e] = [&outcome.ack_latency, &outcome.e2e_latency].map(|latencies| {
        let micros = latencies.as_ref().and_then(Latencies::percentiles);
        let micros = micros.map(|found| [found.p50, found.p99, found.p999, found.max]);
        [0, 1, 2, 3].map(|index| Some(micros?[index] as f64 / 1e3))
    });
    let of_broker = |figure: f64| (reading.broker_resident_bytes > 0).then_some(figure);
    let syncs = reading.syncs.map(|syncs| syncs as f64);
    // Each replica syncs its own copy.
    let copies = reading.records as f64 * f64::from(workload.replicas);
    [
        Some(rate),
        Some(rate * workload.record_size as f64),
        ack[0],
        ack[1],
        ack[2],
        ack[3],
        e2e[0],
        e2e[1],
        e2e[2],
        e2e[3],
        of_broker(reading.broker_cpu_s / reading.seconds * 100.0),
        of_broker(reading.records as f64 / reading.broker_cpu_s),
        of_broker(reading.broker_resident_bytes as f64 / f64::from(1 << 20)),
        syncs.map(|syncs| syncs / reading.seconds),
        syncs.map(|syncs| copies / syncs),
        Some(reading.generator_cpu_s / reading.seconds * 100.0),
    ]
}

impl Row {
    pub(super) fn new(setting: &Setting, durability: &BTreeMap<String, String>) -> Row {
        Row {
            setting: setting.clone(),
            durability: durability.clone(),
            can_lose: Durability::new(setting, durability).loss(),
            flags: BTreeSet::new(),
            summary: BTreeMap::new(),
            runs: Vec::new(),
            curve: Vec::new(),
            timeline: Vec::new(),
            latencies: None,
        }
    }

    fn add(&mut self, outcome: &Outcome, workload: &Workload) {
        let named = FIGURES.iter().zip(figures(outcome, workload));
        let finite = |(name, value): (&&str, Option<f64>)| {
            Some((name.to_string(), value.filter(|v| v.is_finite())?))
        };
        self.runs.push(named.filter_map(finite).collect());
        self.summarise(&FIGURES);
        let flags = [
            ("rate-not-met", !outcome.rate_met(workload)),
            (GENERATOR_LIMITED, outcome.generator_limited),
            ("disk-limit", outcome.hit_disk_limit),
            ("errors", !outcome.errors.is_empty()),
        ];
        let raised = flags.into_iter().filter(|(_, is_raised)| *is_raised);
        self.flags.extend(raised.map(|(flag, _)| flag.to_owned()));
        self.timeline = outcome.timeline.clone();
        if let Some(latencies) = outcome
            .ack_latency
            .as_ref()
            .or(outcome.e2e_latency.as_ref())
        {
            let all = self.latencies.get_or_insert_default();
            all.merge(latencies);
            self.curve = all.curve();
        }
    }

    /// Completes the last run. Fails if it lost more than its setting allows.
    pub(super) fn add_power_cut(&mut self, crash_loss: CrashLoss) -> Result<(), Error> {
        let CrashLoss { acknowledged, lost } = crash_loss;
        if acknowledged == 0 {
            let text = "nothing was acknowledged before the power cut";
            return Err(Error::Broker(text.to_owned()));
        }
        let named = POWER_CUT_FIGURES.into_iter().zip([lost, acknowledged]);
        let run = self.runs.last_mut().expect("a row has a run");
        run.extend(named.map(|(name, count)| (name.to_owned(), count as f64)));
        self.summarise(&POWER_CUT_FIGURES);
        match Durability::new(&self.setting, &self.durability).most_lost() {
            Some(most) if lost > most => Err(Error::Broker(format!(
                "a power cut lost {lost} acknowledged records, where the setting allows {most}"
            ))),
            _ => Ok(()),
        }
    }

    fn summarise(&mut self, names: &[&str]) {
        for &name in names {
            let spread = Spread::of(self.runs.iter().filter_map(|run| run.get(name).copied()));
            self.summary
                .extend(spread.map(|spread| (name.to_owned(), spread)));
        }
    }

    /// A generator that is short of time only adds to the latency, so it spoils no recommendation.
    pub(super) fn is_sound(&self) -> bool {
        self.flags.iter().all(|flag| flag == GENERATOR_LIMITED)
    }

    pub(super) fn flag_list(&self) -> String {
        Vec::from_iter(self.flags.iter().map(String::as_str)).join(" ")
    }

    /// To the answer, or with `acks=0` to the read.
    pub(super) fn p99_ms(&self) -> Option<Spread> {
        self.summary
            .get(ACK_P99)
            .or(self.summary.get(E2E_P99))
            .copied()
    }
}

impl Findings {
    /// Adds a run, and gives its row's number, from 1.
    pub(super) fn add(
        &mut self,
        setting: &Setting,
        workload: &Workload,
        outcome: &Outcome,
    ) -> usize {
        let index = self
            .rows
            .iter()
            .position(|row| row.setting == *setting)
            .unwrap_or_else(|| {
                self.rows.push(Row::new(setting, &outcome.durability));
                self.rows.len() - 1
            });
        self.rows[index].add(outcome, workload);
        index + 1
    }

    pub(super) fn fail(&mut self, setting: &Setting, failure: String) {
        for row in self.rows.iter_mut().filter(|row| row.setting == *setting) {
            row.flags.insert("failed".to_owned());
        }
        self.failures.push(failure);
    }

    pub(super) fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    pub(super) fn has_power_cuts(&self) -> bool {
        self.rows.iter().any(|row| row.summary.contains_key(LOST))
    }

    pub(super) fn labels(&self) -> Labels {
        Labels::among(self.rows.iter().map(|row| &row.setting))
    }

    pub(super) fn method(&self) -> String {
        let target = match (&self.bootstrap, &self.file_system) {
            (Some(address), _) => format!("against {address}"),
            (None, file_system) => format!(
                "with {} and {}",
                file_system.as_deref().unwrap_or("an unknown file system"),
                self.io_backend
                    .as_deref()
                    .unwrap_or("an unknown I/O back end")
            ),
        };
        format!(
            "{}, {target}. Medians (least to most) of runs of {} s.",
            self.origin, self.duration_s
        )
    }

    /// Fails if a run did or was interrupted, or if no setting met the latency budget.
    pub fn verify(&self) -> Result<(), Error> {
        match self.failures.as_slice() {
            [] => Ok(()),
            failures => Err(Error::Broker(failures.join("\n"))),
        }
    }

    /// Puts two sweeps' rows together, each with the name of its file among its settings.
    pub(crate) fn join(mut self, mut other: Findings, names: [&str; 2]) -> Findings {
        for (findings, name) in [&mut self, &mut other].into_iter().zip(names) {
            for row in &mut findings.rows {
                row.setting
                    .broker
                    .insert("file".to_owned(), name.to_owned());
            }
        }
        self.warn(format!(
            "{} is from `{}`: {}",
            names[1],
            other.origin.command,
            other.method()
        ));
        self.rows.extend(other.rows);
        self.failures.extend(other.failures);
        other
            .warnings
            .into_iter()
            .for_each(|warning| self.warn(warning));
        self.recommendation = None;
        self
    }
}
