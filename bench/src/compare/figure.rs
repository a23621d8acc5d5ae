//! One figure of a comparison: its runs on each broker, and the verdict on its target.

use serde::{Deserialize, Serialize};

use super::catalog::{self, Job};
use super::conditions::Disk;
use super::side::Side;
use super::target::{Medians, Target};
use crate::measure::Spread;
use crate::report::table::number;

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
    pub(super) disk: Option<Disk>,
    pub(super) target: Option<Target>,
    pub(super) met: Option<bool>,
    /// Why it is not fit to publish.
    #[serde(default)]
    pub(super) unfit: Vec<String>,
    pub(super) penstock_runs: Vec<f64>,
    pub(super) kafka_runs: Vec<f64>,
}

impl Figure {
    pub(super) fn add(&mut self, side: Side, value: f64) {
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

    pub(super) fn broken_limit(&self) -> Option<String> {
        let Some(Target::AlwaysAtMost(limit)) = self.target else {
            return None;
        };
        let label = self.label();
        let worst = number(self.penstock?.max);
        let text = format!("{label}: {} reached {worst}, over {limit}", self.name);
        (self.met == Some(false)).then_some(text)
    }

    pub(super) fn is(&self, job: Job, name: &str) -> bool {
        self.workload == job.trial.name && self.shape == job.shape.name && self.name == name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
