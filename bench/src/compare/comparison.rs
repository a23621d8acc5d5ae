//! Collects what a comparison found: its figures, runs, warnings and failures.

use serde::{Deserialize, Serialize};

use super::Compare;
use super::catalog::{self, Job};
use super::conditions::{Basis, FIT_REPEATS, Run};
use super::figure::Figure;
use super::sample::Sample;
use super::side::Side;
use crate::error::Error;
use crate::report::{FORMAT_VERSION, Origin};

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
}

#[cfg(test)]
pub(super) mod tests {
    use std::path::PathBuf;

    use super::*;
    use crate::cluster::Launch;
    use crate::compare::target::Target;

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
}
