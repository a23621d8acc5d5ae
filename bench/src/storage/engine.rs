//! `penstock bench engine`: the same load on each back end, as a table and as versioned JSON.

use std::fmt::{self, Display, Formatter};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use serde::Serialize;
use tempfile::TempDir;

use super::drive::{Outcome, Run};
use super::load::{EngineLoad, Script};
use super::{BackEnd, Heading};
use crate::error::{During, Error};
use crate::lab::raise_open_files_limit;
use crate::measure::{FileSystem, Percentiles};
use crate::report::Origin;
use crate::report::table::{Cells, cell, grid, millis, whole};

/// The runs of the engine so far. `Display` gives the table, and `Serialize` the JSON.
#[derive(Serialize)]
pub struct EngineReport {
    #[serde(flatten)]
    heading: Heading,
    load: EngineLoad,
    results: Vec<Row>,
    #[serde(skip)]
    path: PathBuf,
    #[serde(skip)]
    script: Script,
}

#[derive(Serialize)]
struct Row {
    back_end: BackEnd,
    journal: bool,
    records_per_s: f64,
    bytes_per_s: f64,
    cpu_us_per_record: f64,
    hold_latency_us: Option<Percentiles>,
    records: u64,
    verified: u64,
    syncs: u64,
    journal_writes: u64,
    measured_s: f64,
    cpu_s: f64,
    hit_disk_limit: bool,
}

impl EngineReport {
    /// Prepares for runs in temporary folders under `folder`.
    pub fn new(folder: &Path, load: EngineLoad, origin: Origin) -> Result<EngineReport, Error> {
        load.validate()?;
        raise_open_files_limit();
        Ok(EngineReport {
            heading: Heading::new("engine", origin, folder)?,
            results: Vec::new(),
            script: Script::new(&load),
            load,
            path: folder.to_owned(),
        })
    }

    /// The back ends to measure: those `named`, which must all work here. If none is named, all
    /// that work here, with a warning for each of the others.
    pub fn choose(&mut self, named: &[BackEnd]) -> Result<Vec<BackEnd>, Error> {
        named.iter().try_for_each(|back_end| back_end.check())?;
        if !named.is_empty() {
            return Ok(named.to_vec());
        }
        let works = |back_end: &BackEnd| {
            let checked = back_end.check();
            checked
                .map_err(|e| self.heading.warnings.push(e.to_string()))
                .is_ok()
        };
        Ok(BackEnd::ALL.into_iter().filter(works).collect())
    }

    /// Makes one run on this thread, reads every record back, and removes its files. The CPU time
    /// is the whole process's, so nothing else should be running in it.
    pub fn measure(
        &mut self,
        back_end: BackEnd,
        journal: bool,
        stop: &AtomicBool,
    ) -> Result<(), Error> {
        back_end.check()?;
        let max_batches = self.max_batches()?;
        let folder = TempDir::with_prefix_in("penstock-bench-", &self.path)
            .during(format_args!("make a folder in {}", self.path.display()))?;
        let outcome = back_end.drive(&Run {
            load: &self.load,
            script: &self.script,
            folder: folder.path(),
            journal,
            max_batches,
            stop,
        })?;
        let row = Row::new(back_end, journal, &self.load, &outcome);
        if row.hit_disk_limit {
            self.heading.warnings.push(format!(
                "{back_end} with the journal {} reached --max-disk or half the free space after {:.2} s",
                on_or_off(journal),
                row.measured_s
            ));
        }
        self.results.push(row);
        Ok(())
    }

    /// Whether no run has finished.
    pub fn is_empty(&self) -> bool {
        self.results.is_empty()
    }

    /// What a reader should know before trusting the figures.
    pub fn warnings(&self) -> &[String] {
        &self.heading.warnings
    }

    fn max_batches(&self) -> Result<u64, Error> {
        let room = FileSystem::under(&self.path)?.budget(self.load.max_disk);
        let first_round = u64::from(self.load.partitions * self.load.in_flight);
        match room / self.script.batch_bytes() {
            batches if batches >= first_round => Ok(batches),
            _ => Err(Error::Options(format!(
                "the batches in flight come to {} bytes, but --max-disk or half the free space is {room}",
                first_round * self.script.batch_bytes()
            ))),
        }
    }
}

impl Row {
    fn new(back_end: BackEnd, journal: bool, load: &EngineLoad, outcome: &Outcome) -> Row {
        let (records, window) = (outcome.records as f64, outcome.window);
        let (measured_s, cpu_s) = (window.wall.as_secs_f64(), window.cpu.as_secs_f64());
        Row {
            back_end,
            journal,
            records_per_s: records / measured_s,
            bytes_per_s: records * load.record_size as f64 / measured_s,
            cpu_us_per_record: cpu_s * 1e6 / records,
            hold_latency_us: outcome.hold_latency.percentiles(),
            records: outcome.records,
            verified: outcome.verified,
            syncs: outcome.counters.syncs,
            journal_writes: outcome.counters.journal_writes,
            measured_s,
            cpu_s,
            hit_disk_limit: outcome.hit_disk_limit,
        }
    }

    fn cells(&self) -> Cells {
        let latency = self.hold_latency_us;
        let per_s = |count| whole(count as f64 / self.measured_s);
        vec![
            ("back end", self.back_end.to_string()),
            ("journal", on_or_off(self.journal).to_owned()),
            ("records/s", whole(self.records_per_s)),
            ("MB/s", format!("{:.1}", self.bytes_per_s / 1e6)),
            ("CPU us/record", format!("{:.2}", self.cpu_us_per_record)),
            ("hold p50", cell(latency, |us| millis(us.p50))),
            ("p99", cell(latency, |us| millis(us.p99))),
            ("p99.9", cell(latency, |us| millis(us.p999))),
            ("max", cell(latency, |us| millis(us.max))),
            ("syncs/s", per_s(self.syncs)),
            ("journal writes/s", per_s(self.journal_writes)),
            ("verified", whole(self.verified as f64)),
        ]
    }
}

impl Display for EngineReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let load = &self.load;
        write!(f, "{}", self.heading)?;
        write!(
            f,
            "Load:    partitions={} record-size={} batch-records={} in-flight={}",
            load.partitions, load.record_size, load.batch_records, load.in_flight
        )?;
        let flush = load.log_config().flush;
        if let Some(messages) = flush.messages {
            write!(f, " flush.messages={messages}")?;
        }
        if let Some(interval) = flush.interval {
            write!(f, " flush.ms={}", interval.as_millis())?;
        }
        writeln!(
            f,
            "\nLatency: in ms, from a batch's append until it is held"
        )?;
        grid(f, self.results.iter().map(Row::cells))
    }
}

fn on_or_off(journal: bool) -> &'static str {
    if journal { "on" } else { "off" }
}
