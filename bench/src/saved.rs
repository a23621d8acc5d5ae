//! Results read back from their JSON, to be shown again or set beside another run's.

use std::fmt::{self, Display, Formatter};
use std::fs;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::compare::Comparison;
use crate::error::{During, Error};
use crate::measure::Spread;
use crate::report::table::{aligned, cell, number, printable};
use crate::report::{FORMAT_VERSION, Folder, Origin};
use crate::sweep::{Findings, Labels};

/// Of a sweep's figures, those that a difference shows. The rest are in the CSV.
const SWEEP_FIGURES: [&str; 5] = [
    "records_per_s",
    "ack_p50_ms",
    "ack_p99_ms",
    "e2e_p99_ms",
    "records_per_cpu_s",
];
/// The same for `bench run`: where each is in a result, and by what it is multiplied.
const RUN_FIGURES: [(&str, f64); 5] = [
    ("/records_per_s", 1.0),
    ("/ack_latency_us/p50", 1e-3),
    ("/ack_latency_us/p99", 1e-3),
    ("/e2e_latency_us/p99", 1e-3),
    ("/broker/records_per_cpu_s", 1.0),
];

/// One or two saved results of the same kind. `Display` gives the table of one, or the
/// differences between two.
#[derive(Debug)]
pub struct Saved {
    first: File,
    second: Option<File>,
}

#[derive(Debug)]
struct File {
    name: String,
    results: Results,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Kind {
    Run,
    Sweep,
    Compare,
}

#[derive(Debug)]
enum Results {
    Run(Run),
    Sweep(Box<Findings>),
    Compare(Comparison),
}

#[derive(Debug, Deserialize)]
struct Run {
    origin: Origin,
    results: Vec<Value>,
}

/// A row's name, a figure's name, and its value.
type Entry = (String, String, Spread);

impl File {
    fn read(path: &Path) -> Result<File, Error> {
        let path = if path.is_dir() {
            &path.join("results.json")
        } else {
            path
        };
        let name = path.display().to_string();
        let bytes = fs::read(path).during(format_args!("read {name}"))?;
        let (json, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            return Err(Error::Options(format!(
                "{name} is not UTF-8 text: save it as that"
            )));
        }
        let foreign = |cause| {
            Error::Options(format!(
                "{name} is not from `bench run`, `sweep` or `compare`: {cause}"
            ))
        };
        let value: Value = serde_json::from_str(&json).map_err(foreign)?;
        if let Some(version) = value
            .get("version")
            .filter(|version| **version != FORMAT_VERSION)
        {
            return Err(Error::Options(format!(
                "{name} has version {version}, and this lab reads {FORMAT_VERSION}"
            )));
        }
        let results = Kind::deserialize(&value).and_then(|kind| match kind {
            Kind::Run => serde_json::from_str(&json).map(Results::Run),
            Kind::Sweep => serde_json::from_str(&json).map(Results::Sweep),
            Kind::Compare => serde_json::from_str(&json).map(Results::Compare),
        });
        let results = results.map_err(foreign)?;
        Ok(File { name, results })
    }

    fn origin(&self) -> &Origin {
        match &self.results {
            Results::Run(run) => &run.origin,
            Results::Sweep(findings) => &findings.origin,
            Results::Compare(comparison) => &comparison.origin,
        }
    }

    fn entries(&self, labels: &Labels) -> Vec<Entry> {
        let mut entries = Vec::new();
        let mut add = |row: String, figure: &str, value: Option<Spread>| {
            entries.extend(value.map(|value| (row, figure.to_owned(), value)));
        };
        match &self.results {
            Results::Run(run) => {
                for result in &run.results {
                    let row = format!("acks={}", result["acks"].as_str().unwrap_or_default());
                    for (figure, (path, scale)) in SWEEP_FIGURES.iter().zip(RUN_FIGURES) {
                        let value = result.pointer(path).and_then(Value::as_f64);
                        add(
                            row.clone(),
                            figure,
                            Spread::of(value.map(|value| value * scale)),
                        );
                    }
                }
            }
            Results::Sweep(findings) => {
                for row in &findings.rows {
                    for figure in SWEEP_FIGURES {
                        add(
                            labels.of(&row.setting),
                            figure,
                            row.summary.get(figure).copied(),
                        );
                    }
                }
            }
            Results::Compare(comparison) => {
                for figure in &comparison.figures {
                    add(figure.label(), &figure.name, figure.penstock);
                }
            }
        }
        entries
    }
}

impl Saved {
    /// Each path is a JSON file, or a folder that has a `results.json`.
    pub fn read(first: &Path, second: Option<&Path>) -> Result<Saved, Error> {
        let (first, second) = (File::read(first)?, second.map(File::read).transpose()?);
        let kind = |file: &File| std::mem::discriminant(&file.results);
        match &second {
            Some(second) if kind(second) != kind(&first) => Err(Error::Options(format!(
                "{} and {} come from different subcommands",
                first.name, second.name
            ))),
            _ => Ok(Saved { first, second }),
        }
    }

    /// Writes a sweep's page and CSV, with the rows of both files, or a comparison's JSON, Markdown
    /// and charts, in which the second file's workloads replace the first's.
    pub fn render(self, out: &Path) -> Result<(), Error> {
        let File { name, results } = self.first;
        match (results, self.second.map(|file| (file.results, file.name))) {
            (Results::Sweep(first), Some((Results::Sweep(second), other))) => first
                .join(*second, [&name, &other])
                .render(&Folder::open(out)?),
            (Results::Compare(first), Some((Results::Compare(second), _))) => {
                first.updated(second).save(&Folder::open(out)?)
            }
            (Results::Sweep(only), _) => only.render(&Folder::open(out)?),
            (Results::Compare(only), _) => only.save(&Folder::open(out)?),
            (Results::Run(_), _) => Err(Error::Options(
                "--out takes the results of `bench sweep` or `bench compare`".to_owned(),
            )),
        }
    }

    fn files(&self) -> impl Iterator<Item = &File> {
        std::iter::once(&self.first).chain(&self.second)
    }

    fn side_by_side(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (letter, file) in ["A", "B"].iter().zip(self.files()) {
            let (name, origin) = (&file.name, file.origin());
            writeln!(
                f,
                "{}",
                printable(&format!("{letter}: {name}, {}, {origin}", origin.started))
            )?;
        }
        let rows = self.files().flat_map(|file| match &file.results {
            Results::Sweep(findings) => &findings.rows[..],
            _ => &[],
        });
        let labels = Labels::among(rows.map(|row| &row.setting));
        let mut lines = Vec::<(String, String, [Option<Spread>; 2])>::new();
        for (side, file) in self.files().enumerate() {
            for (row, figure, value) in file.entries(&labels) {
                let index = lines
                    .iter()
                    .position(|line| line.0 == row && line.1 == figure);
                let index = index.unwrap_or_else(|| {
                    lines.push((row, figure, [None; 2]));
                    lines.len() - 1
                });
                lines[index].2[side] = Some(value);
            }
        }
        let cells = lines.into_iter().map(|(row, figure, [a, b])| {
            let both = a.zip(b).filter(|(a, _)| a.median > 0.0);
            let overlap = both.is_some_and(|(a, b)| a.min <= b.max && b.min <= a.max);
            vec![
                ("row", row),
                ("figure", figure),
                ("A", cell(a, |a| a.to_string())),
                ("B", cell(b, |b| b.to_string())),
                ("B ÷ A", cell(both, |(a, b)| number(b.median / a.median))),
                (
                    "",
                    if overlap { "within the spread" } else { "" }.to_owned(),
                ),
            ]
        });
        aligned(f, cells, |column| matches!(column, 0 | 1 | 5))
    }
}

impl Display for Saved {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (&self.first.results, &self.second) {
            (Results::Sweep(findings), None) => findings.fmt(f),
            (Results::Compare(comparison), None) => comparison.fmt(f),
            _ => self.side_by_side(f),
        }
    }
}
