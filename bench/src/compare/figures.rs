//! What a comparison found: every run of every figure, and the verdicts that follow from them.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use super::{Compare, chart};
use crate::error::Error;
use crate::load::Outcome;
use crate::measure::{Latencies, Spread};
use crate::report::markup::markdown;
use crate::report::table::{Cells, aligned, number, printable};
use crate::report::{FORMAT_VERSION, Folder, Origin};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Penstock,
    Kafka,
}

/// A bound on Penstock's median, or on its ratio to Kafka's.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Target {
    RatioAtLeast(f64),
    RatioAtMost(f64),
    AtLeast(f64),
    AtMost(f64),
}

/// A figure's name, its value in one run, and its target.
pub(super) type Sample = (&'static str, f64, Option<Target>);

/// The results so far. `Display` gives the table, and `Serialize` the JSON.
#[derive(Debug, Deserialize, Serialize)]
pub struct Comparison {
    version: u32,
    kind: String,
    pub(crate) origin: Origin,
    file_system: String,
    pub(super) kafka_version: Option<String>,
    repeats: u32,
    duration_s: f64,
    pub(crate) figures: Vec<Figure>,
    pub(super) warnings: Vec<String>,
    pub(super) failures: Vec<String>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
pub(crate) struct Figure {
    pub(crate) workload: String,
    pub(crate) name: String,
    pub(crate) penstock: Option<Spread>,
    kafka: Option<Spread>,
    pub(super) ratio: Option<f64>,
    pub(super) target: Option<Target>,
    pub(super) met: Option<bool>,
    penstock_runs: Vec<f64>,
    kafka_runs: Vec<f64>,
}

pub(super) fn mib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

pub(super) fn p99_ms(outcome: &Outcome) -> Result<f64, Error> {
    match outcome
        .ack_latency
        .as_ref()
        .and_then(Latencies::percentiles)
    {
        Some(latency_us) => Ok(latency_us.p99 as f64 / 1e3),
        None => Err(Error::Broker("no record was due within a run".to_owned())),
    }
}

impl Display for Side {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Side::Penstock => "Penstock",
            Side::Kafka => "Kafka",
        })
    }
}

impl Display for Target {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let rounded = |bound: f64| (bound * 1e3).round() / 1e3;
        match *self {
            Target::RatioAtLeast(bound) => write!(f, "≥ {}×", rounded(bound)),
            Target::RatioAtMost(bound) => write!(f, "≤ {}×", rounded(bound)),
            Target::AtLeast(bound) => write!(f, "≥ {bound}"),
            Target::AtMost(bound) => write!(f, "≤ {bound}"),
        }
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
        let [ours, theirs] = [self.penstock, self.kafka].map(|runs| runs.map(|runs| runs.median));
        self.ratio =
            (ours.zip(theirs).map(|(ours, theirs)| ours / theirs)).filter(|r| r.is_finite());
        self.met = self.target.and_then(|target| match target {
            Target::RatioAtLeast(bound) => Some(self.ratio? >= bound),
            Target::RatioAtMost(bound) => Some(self.ratio? <= bound),
            Target::AtLeast(bound) => Some(ours? >= bound),
            Target::AtMost(bound) => Some(ours? <= bound),
        });
    }

    /// A figure with fewer runs than were asked for says so.
    fn cells(&self, repeats: u32) -> Cells {
        let side = |spread: Option<Spread>, runs: &[f64]| match (spread, runs.len()) {
            (None, _) => String::new(),
            (Some(spread), runs) if runs >= repeats as usize => spread.to_string(),
            (Some(spread), 1) => format!("{spread}, 1 run"),
            (Some(spread), runs) => format!("{spread}, {runs} runs"),
        };
        let verdict = self
            .met
            .map_or("", |met| if met { ", met" } else { ", missed" });
        vec![
            ("Workload", self.workload.clone()),
            ("Figure", self.name.clone()),
            ("Penstock", side(self.penstock, &self.penstock_runs)),
            ("Kafka", side(self.kafka, &self.kafka_runs)),
            (
                "Ratio",
                self.ratio
                    .map(|ratio| number(ratio) + "×")
                    .unwrap_or_default(),
            ),
            (
                "Target",
                self.target
                    .map(|target| format!("{target}{verdict}"))
                    .unwrap_or_default(),
            ),
        ]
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
            duration_s: plan.duration.as_secs_f64(),
            figures: Vec::new(),
            warnings: Vec::new(),
            failures: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, workload: &str, side: Side, samples: &[Sample]) {
        for &(name, value, target) in samples {
            let is_it = |figure: &Figure| figure.workload == workload && figure.name == name;
            let index = self.figures.iter().position(is_it).unwrap_or_else(|| {
                let (workload, name) = (workload.to_owned(), name.to_owned());
                self.figures.push(Figure {
                    workload,
                    name,
                    target,
                    ..Figure::default()
                });
                self.figures.len() - 1
            });
            self.figures[index].add(side, value);
        }
        self.sort();
    }

    fn sort(&mut self) {
        self.figures.sort_by_key(|figure| {
            let place = Compare::WORKLOADS
                .iter()
                .position(|name| *name == figure.workload);
            (place, figure.target.is_none())
        });
    }

    pub(super) fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Fails if a workload failed or was interrupted. A missed target is a result, not a failure.
    pub fn verify(&self) -> Result<(), Error> {
        match self.failures.as_slice() {
            [] => Ok(()),
            failures => Err(Error::Broker(failures.join("\n"))),
        }
    }

    /// Takes the workloads that were run again from `later`, with what was remarked on them.
    pub(crate) fn updated(mut self, later: Comparison) -> Comparison {
        let mut again = Vec::from_iter(later.figures.iter().map(|figure| figure.workload.as_str()));
        again.dedup();
        self.figures
            .retain(|figure| !again.contains(&&*figure.workload));
        let stands =
            |remark: &String| !again.contains(&remark.split([' ', ':']).next().unwrap_or_default());
        self.warnings.retain(stands);
        self.failures.retain(stands);
        let (names, command) = (again.join(", "), &later.origin.command);
        self.warn(format!(
            "From a later run: {names}. {} {command}",
            later.method()
        ));
        self.kafka_version = self.kafka_version.or(later.kafka_version);
        self.figures.extend(later.figures);
        self.failures.extend(later.failures);
        later
            .warnings
            .into_iter()
            .for_each(|warning| self.warn(warning));
        self.sort();
        self
    }

    pub(super) fn save(&self, folder: &Folder) -> Result<(), Error> {
        folder.save_json(self)?;
        self.render(folder)
    }

    /// Writes the forms that the JSON can be turned into.
    pub(crate) fn render(&self, folder: &Folder) -> Result<(), Error> {
        folder.save("results.md", self.markdown())?;
        match chart::ratios(self) {
            Some(chart) => folder.save("ratios.svg", chart),
            None => Ok(()),
        }
    }

    fn method(&self) -> String {
        let kafka = self.kafka_version.as_ref();
        format!(
            "{}, with {}.{} Medians (least to most) of {} runs of {} s.",
            self.origin,
            self.file_system,
            kafka
                .map(|version| format!(" Ratios are to Kafka {version}."))
                .unwrap_or_default(),
            self.repeats,
            self.duration_s
        )
    }

    fn markdown(&self) -> String {
        let mut text = "| Workload | Figure | Penstock | Kafka | Ratio | Target |\n".to_owned();
        text += "|---|---|--:|--:|--:|---|\n";
        for figure in &self.figures {
            let cells = figure.cells(self.repeats);
            let cells = Vec::from_iter(cells.iter().map(|(_, cell)| markdown(cell)));
            text += &format!("| {} |\n", cells.join(" | "));
        }
        let (method, command) = (markdown(&self.method()), printable(&self.origin.command));
        text += &format!("\n{method}\n\n    {command}\n\n");
        for remark in self.failures.iter().chain(&self.warnings) {
            text += &format!("- {}\n", markdown(remark));
        }
        text.trim_end().to_owned() + "\n"
    }
}

impl Display for Comparison {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", printable(&self.method()))?;
        let rows = self.figures.iter().map(|figure| figure.cells(self.repeats));
        aligned(f, rows, |column| matches!(column, 0 | 1 | 5))?;
        (self.warnings.iter())
            .try_for_each(|warning| writeln!(f, "warning: {}", printable(warning)))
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
