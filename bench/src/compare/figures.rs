//! What a comparison found: every run of every figure, and the verdicts that follow from them.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use super::catalog::{self, Job};
use super::conditions::{Basis, Disk, FIT_REPEATS, Run};
use super::runner::RECORD_BYTES;
use super::target::{Medians, Target};
use super::{Compare, chart, curve};
use crate::error::Error;
use crate::load::Outcome;
use crate::measure::{Latencies, Spread};
use crate::report::table::number;
use crate::report::{FORMAT_VERSION, Folder, Origin};

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Side {
    Penstock,
    Kafka,
}

/// A figure's name, its value in one run, and its target.
pub(super) type Sample = (&'static str, f64, Option<Target>);

/// The results so far. `Display` gives the table, and `Serialize` the JSON.
#[derive(Debug, Deserialize, Serialize)]
pub struct Comparison {
    version: u32,
    kind: String,
    pub(crate) origin: Origin,
    pub(super) file_system: String,
    pub(super) kafka_version: Option<String>,
    pub(super) repeats: u32,
    pub(super) duration_s: f64,
    pub(crate) figures: Vec<Figure>,
    #[serde(default)]
    pub(super) runs: Vec<Run>,
    pub(super) warnings: Vec<String>,
    pub(super) failures: Vec<String>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
pub(crate) struct Figure {
    pub(super) workload: String,
    #[serde(default)]
    pub(super) shape: String,
    pub(crate) name: String,
    pub(crate) penstock: Option<Spread>,
    pub(super) kafka: Option<Spread>,
    pub(super) ratio: Option<f64>,
    /// The median of the readings beside its runs.
    disk: Option<Disk>,
    pub(super) target: Option<Target>,
    pub(super) met: Option<bool>,
    /// Why it is not fit to publish.
    #[serde(default)]
    pub(super) unfit: Vec<String>,
    pub(super) penstock_runs: Vec<f64>,
    pub(super) kafka_runs: Vec<f64>,
}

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

impl Display for Side {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Side::Penstock => "Penstock",
            Side::Kafka => "Kafka",
        })
    }
}

impl Figure {
    fn add(&mut self, side: Side, value: f64) {
        match side {
            Side::Penstock => self.penstock_runs.push(value),
            Side::Kafka => self.kafka_runs.push(value),
        }
        self.penstock = Spread::of(self.penstock_runs.iter().copied());
        self.kafka = Spread::of(self.kafka_runs.iter().copied());
        self.ratio = self.medians().ratio();
        self.met = self.target.and_then(|target| target.is_met(self.medians()));
    }

    pub(super) fn medians(&self) -> Medians {
        Medians {
            penstock: self.penstock.map(|runs| runs.median),
            penstock_max: self.penstock.map(|runs| runs.max),
            kafka: self.kafka.map(|runs| runs.median),
            disk: self.disk,
        }
    }

    pub(crate) fn label(&self) -> String {
        catalog::label(&self.workload, &self.shape)
    }

    fn broken_limit(&self) -> Option<String> {
        let Some(Target::AlwaysAtMost(limit)) = self.target else {
            return None;
        };
        let label = self.label();
        let worst = number(self.penstock?.max);
        let text = format!("{label}: {} reached {worst}, over {limit}", self.name);
        (self.met == Some(false)).then_some(text)
    }

    fn is(&self, job: Job, name: &str) -> bool {
        self.workload == job.trial.name && self.shape == job.shape.name && self.name == name
    }
}

impl Comparison {
    pub(super) fn new(plan: &Compare, origin: Origin, file_system: String) -> Comparison {
        Comparison {
            version: FORMAT_VERSION,
            kind: "compare".to_owned(),
            origin,
            file_system,
            kafka_version: plan.kafka.as_ref().map(|kafka| kafka.version.clone()),
            repeats: plan.repeats,
            duration_s: plan.load_duration().as_secs_f64(),
            figures: Vec::new(),
            runs: Vec::new(),
            warnings: Vec::new(),
            failures: Vec::new(),
        }
    }

    pub(super) fn figure(&self, job: Job, name: &str) -> Option<&Figure> {
        self.figures.iter().find(|figure| figure.is(job, name))
    }

    /// Adds one run's values. `basis` covers that run and the earlier ones of the same figures.
    pub(super) fn add(&mut self, job: Job, side: Side, samples: &[Sample], basis: &Basis) {
        for &(name, value, target) in samples {
            let index = self.figures.iter().position(|figure| figure.is(job, name));
            let index = index.unwrap_or_else(|| {
                self.figures.push(Figure {
                    workload: job.trial.name.to_owned(),
                    shape: job.shape.name.to_owned(),
                    name: name.to_owned(),
                    target,
                    ..Figure::default()
                });
                self.figures.len() - 1
            });
            let figure = &mut self.figures[index];
            figure.disk = basis.disk;
            figure.add(side, value);
            figure.unfit.clone_from(&basis.unfit);
            let repeats = figure.penstock_runs.len();
            if repeats < FIT_REPEATS as usize {
                (figure.unfit).push(format!("{repeats} of {FIT_REPEATS} repeats"));
            }
            if self.origin.debug_build {
                figure.unfit.push("a debug build".to_owned());
            }
        }
        self.sort();
    }

    fn sort(&mut self) {
        self.figures.sort_by_cached_key(|figure| {
            let label = figure.label();
            let place = catalog::all().position(|job| job.label() == label);
            (place, figure.target.is_none())
        });
    }

    pub(super) fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Fails if a workload failed or was interrupted, or a run broke a limit that all must keep.
    /// Any other missed target is a result, not a failure.
    pub fn verify(&self) -> Result<(), Error> {
        let mut failures = self.failures.clone();
        failures.extend(self.figures.iter().filter_map(Figure::broken_limit));
        match failures.is_empty() {
            true => Ok(()),
            false => Err(Error::Broker(failures.join("\n"))),
        }
    }

    /// Takes the shapes that were run again from `later`, with what was remarked on them.
    pub(crate) fn updated(mut self, later: Comparison) -> Comparison {
        let mut again = Vec::from_iter(later.figures.iter().map(Figure::label));
        again.dedup();
        let is_again = |label: &str| again.iter().any(|it| it == label);
        self.figures.retain(|figure| !is_again(&figure.label()));
        (self.runs).retain(|run| !is_again(&catalog::label(&run.workload, &run.shape)));
        let stands =
            |remark: &String| !is_again(remark.split([' ', ':']).next().unwrap_or_default());
        self.warnings.retain(stands);
        self.failures.retain(stands);
        let (names, command) = (again.join(", "), &later.origin.command);
        self.warn(format!(
            "From a later run: {names}. {} {command}",
            later.method()
        ));
        self.kafka_version = self.kafka_version.or(later.kafka_version);
        self.figures.extend(later.figures);
        self.runs.extend(later.runs);
        self.failures.extend(later.failures);
        later
            .warnings
            .into_iter()
            .for_each(|warning| self.warn(warning));
        self.sort();
        self
    }

    /// Writes the JSON, and the forms that it can be turned into.
    pub(crate) fn save(&self, folder: &Folder) -> Result<(), Error> {
        folder.save_json(self)?;
        folder.save("results.md", self.markdown())?;
        if let Some(chart) = curve::latency_by_rate(self) {
            folder.save("latency.svg", chart)?;
        }
        match chart::ratios(self) {
            Some(chart) => folder.save("ratios.svg", chart),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::path::PathBuf;

    use super::*;
    use crate::cluster::Launch;

    /// With `repeats` runs of the value `ours` for each of the chosen shapes.
    pub(in crate::compare) fn comparison(choice: &str, repeats: usize, ours: f64) -> Comparison {
        let plan = Compare::new(Launch::new(PathBuf::new(), PathBuf::new()), PathBuf::new());
        let mut origin = Origin::here(None);
        origin.debug_build = false;
        let mut comparison = Comparison::new(&plan, origin, "ext4".to_owned());
        for job in catalog::chosen(&[choice.to_owned()])
            .unwrap()
            .repeat(repeats)
        {
            comparison.add(job, Side::Penstock, &[("x", ours, None)], &Basis::default());
        }
        comparison
    }

    #[test]
    fn a_row_of_fewer_than_five_repeats_is_marked_with_the_reason() {
        assert!(!comparison("small", 5, 1.0).markdown().contains('†'));
        let text = comparison("small", 4, 1.0).markdown();
        assert!(text.contains("| small | x † |"), "{text}");
        assert!(text.contains("† small is not fit to publish: 4 of 5 repeats"));
    }

    #[test]
    fn a_later_run_replaces_only_its_own_shapes() {
        let merged = comparison("sustained", 1, 1.0).updated(comparison("sustained/4p", 1, 2.0));
        let row = |it: &Figure| format!("{} {:?}", it.label(), it.penstock_runs);
        assert_eq!(
            Vec::from_iter(merged.figures.iter().map(row)),
            ["sustained/16k-4p [2.0]", "sustained/16k-64p [1.0]"]
        );
    }

    #[test]
    fn one_run_of_penstock_over_a_limit_fails_the_comparison_and_a_missed_median_does_not() {
        let mut results = comparison("small", 0, 0.0);
        let job = catalog::chosen(&["failover/kill".to_owned()]).unwrap()[0];
        let mut add = |side, pause| {
            let limited = ("pause s", pause, Some(Target::AlwaysAtMost(3.0)));
            let missed = ("other", 1.0, Some(Target::AtMost(0.0)));
            results.add(job, side, &[limited, missed], &Basis::default());
            results.verify().map_err(|error| error.to_string())
        };
        assert_eq!(add(Side::Penstock, 1.0), Ok(()));
        assert_eq!(add(Side::Penstock, 3.0), Ok(()));
        assert_eq!(add(Side::Kafka, 9.0), Ok(()));
        assert_eq!(
            add(Side::Penstock, 3.1).unwrap_err(),
            "failover/kill: pause s reached 3.10, over 3"
        );
    }

    fn verdict(target: Target, ours: &[f64], theirs: &[f64]) -> String {
        let mut figure = Figure {
            target: Some(target),
            ..Figure::default()
        };
        ours.iter()
            .for_each(|&value| figure.add(Side::Penstock, value));
        theirs
            .iter()
            .for_each(|&value| figure.add(Side::Kafka, value));
        let cells = figure.cells(3);
        format!("{} {}", cells[4].1, cells[5].1)
    }

    #[test]
    fn a_verdict_is_on_the_medians_and_needs_both_sides_for_a_ratio() {
        let (ours, theirs) = ([1.0, 30.0, 900.0], [10.0, 10.0, 0.1]);
        for (target, theirs, expected) in [
            (Target::RatioAtLeast(3.0), &theirs[..], "3.00× ≥ 3×, met"),
            (Target::RatioAtLeast(3.1), &theirs, "3.00× ≥ 3.1×, missed"),
            (
                Target::RatioAtMost(1.0 / 3.0),
                &[91.0],
                "0.330× ≤ 0.333×, met",
            ),
            (
                Target::RatioAtMost(1.0 / 3.0),
                &[89.0],
                "0.337× ≤ 0.333×, missed",
            ),
            (Target::RatioAtLeast(3.0), &[], " ≥ 3×"),
            (Target::RatioAtLeast(3.0), &[0.0], " ≥ 3×"),
            (Target::AtMost(30.0), &[], " ≤ 30, met"),
            (Target::AtMost(29.0), &theirs, "3.00× ≤ 29, missed"),
            (Target::AtLeast(31.0), &[], " ≥ 31, missed"),
        ] {
            assert_eq!(verdict(target, &ours, theirs), expected);
        }
    }
}
