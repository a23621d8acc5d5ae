//! A comparison as tables, for a terminal and in Markdown.

use std::fmt::{self, Display, Formatter};

use super::catalog::label;
use super::comparison::Comparison;
use super::conditions::Run;
use super::figure::Figure;
use crate::measure::Spread;
use crate::report::markup::markdown;
use crate::report::table::{Cells, aligned, number, printable};

impl Figure {
    /// A figure with fewer runs than were asked for says so.
    pub(super) fn cells(&self, repeats: u32) -> Cells {
        let side = |spread: Option<Spread>, runs: &[f64]| match (spread, runs.len()) {
            (None, _) => String::new(),
            (Some(spread), runs) if runs >= repeats as usize => spread.to_string(),
            (Some(spread), 1) => format!("{spread}, 1 run"),
            (Some(spread), runs) => format!("{spread}, {runs} runs"),
        };
        let verdict = (self.met).map_or("", |met| if met { ", met" } else { ", missed" });
        let target = (self.target).map(|target| target.written(self.medians()) + verdict);
        let ratio = self.ratio.map(|ratio| number(ratio) + "×");
        let mark = if self.unfit.is_empty() { "" } else { " †" };
        vec![
            ("Workload", self.label()),
            ("Figure", format!("{}{mark}", self.name)),
            ("Penstock", side(self.penstock, &self.penstock_runs)),
            ("Kafka", side(self.kafka, &self.kafka_runs)),
            ("Ratio", ratio.unwrap_or_default()),
            ("Target", target.unwrap_or_default()),
        ]
    }
}

/// The conditions of one shape's runs.
fn conditions(runs: &[Run]) -> Cells {
    let kept = runs.iter().filter(|run| run.kept);
    let spread = |field: fn(&Run) -> Option<f64>| {
        Spread::of(kept.clone().filter_map(field)).map_or_else(String::new, |it| it.to_string())
    };
    let disturbed = kept.clone().filter(|run| run.disturbance.is_some());
    vec![
        ("Workload", label(&runs[0].workload, &runs[0].shape)),
        ("Disk, MB a second", spread(|run| Some(run.disk.mb_per_s))),
        (
            "Durable write, p99 ms",
            spread(|run| Some(run.disk.write_p99_ms)),
        ),
        ("Steal, %", spread(|run| Some(run.steal_percent))),
        ("JVM compiling, %", spread(|run| run.compiling_percent)),
        (
            "Runs made again",
            (runs.len() - kept.clone().count()).to_string(),
        ),
        ("Disturbed and kept", disturbed.count().to_string()),
    ]
}

/// With the titles of its first row, and nothing if it has none.
fn markdown_table(rows: impl Iterator<Item = Cells>, is_text: fn(usize) -> bool) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let mut text = String::new();
    for row in rows {
        if text.is_empty() {
            text += &line(row.iter().map(|(title, _)| (*title).to_owned()).collect());
            text.extend((0..row.len()).map(|at| if is_text(at) { "|---" } else { "|--:" }));
            text += "|\n";
        }
        text += &line(row.iter().map(|(_, cell)| markdown(cell)).collect());
    }
    if text.is_empty() { text } else { text + "\n" }
}

fn is_text_of_figure(column: usize) -> bool {
    matches!(column, 0 | 1 | 5)
}

impl Comparison {
    pub(super) fn method(&self) -> String {
        let kafka = self.kafka_version.as_ref();
        let ratios = kafka.map(|version| format!(" Ratios are to Kafka {version}."));
        format!(
            "{}, with {}.{} Medians (least to most) of {} runs of {} s.",
            self.origin,
            self.file_system,
            ratios.unwrap_or_default(),
            self.repeats,
            self.duration_s
        )
    }

    fn figure_rows(&self) -> impl Iterator<Item = Cells> {
        self.figures.iter().map(|figure| figure.cells(self.repeats))
    }

    fn condition_rows(&self) -> impl Iterator<Item = Cells> {
        let is_same_shape = |a: &Run, b: &Run| a.workload == b.workload && a.shape == b.shape;
        self.runs.chunk_by(is_same_shape).map(conditions)
    }

    /// Why each marked row is marked.
    fn footnotes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for figure in self.figures.iter().filter(|it| !it.unfit.is_empty()) {
            let (label, reasons) = (figure.label(), figure.unfit.join("; "));
            let note = format!("† {label} is not fit to publish: {reasons}");
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
        notes
    }

    pub(super) fn markdown(&self) -> String {
        let mut text = markdown_table(self.figure_rows(), is_text_of_figure);
        text += &markdown_table(self.condition_rows(), |column| column == 0);
        let (method, command) = (markdown(&self.method()), printable(&self.origin.command));
        text += &format!("{method}\n\n    {command}\n\n");
        for remark in (self.failures.iter().chain(&self.footnotes())).chain(&self.warnings) {
            text += &format!("- {}\n", markdown(remark));
        }
        text.trim_end().to_owned() + "\n"
    }
}

impl Display for Comparison {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", printable(&self.method()))?;
        aligned(f, self.figure_rows(), is_text_of_figure)?;
        aligned(f, self.condition_rows(), |column| column == 0)?;
        for note in self.footnotes() {
            writeln!(f, "{}", printable(&note))?;
        }
        (self.warnings.iter())
            .try_for_each(|warning| writeln!(f, "warning: {}", printable(warning)))
    }
}
