//! The named workloads, run against Penstock and Apache Kafka in turn and held to their targets.
//!
//! Both get the same generator, disk, topic settings and durability, and only one runs at a time.
//! Every pass is read back. Results are saved after each run, so an interrupted comparison keeps
//! what it has, and a workload that fails doesn't stop the next.

mod backlog;
mod broker_settings;
mod catalog;
mod certificate;
mod chart;
mod cluster_view;
mod comparison;
mod conditions;
mod curve;
mod data_folder;
mod defaults;
mod failover;
mod figure;
mod files;
mod groups;
mod idle;
mod load_plan;
mod loads;
mod pause;
mod replicated;
mod rounds;
mod runner;
mod sample;
mod side;
mod slow_disk;
mod steady;
mod target;
mod testbed;
mod text;
mod transactions;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub use self::comparison::Comparison;
use self::conditions::{FIT_DURATION, FIT_REPEATS};
use self::runner::{Runner, tell};
use self::side::Side;
use crate::cluster::{Kafka, Launch};
use crate::error::Error;
use crate::report::Origin;
use crate::workload::within;

/// What to compare, and for how long.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Compare {
    /// Each is a workload's name, alone or with a slash and parts of the names of its shapes. None
    /// means all but `slow-disk`, which needs a volume of its own, and `failover` and `steady`,
    /// whose missed targets fail the comparison.
    pub workloads: Vec<String>,
    /// How Penstock is started. Kafka gets the same folder and CPUs.
    pub penstock: Launch,
    /// `None` measures Penstock alone.
    pub kafka: Option<Kafka>,
    /// Broker settings for Kafka.
    pub kafka_overrides: Vec<(String, String)>,
    /// Runs of each shape on each broker.
    pub repeats: u32,
    /// How many times a shape's disturbed runs may be made again.
    pub retries: u32,
    /// The measured time of a pass. `None` is 20 s under load, and 3 s for an idle broker.
    pub duration: Option<Duration>,
    /// The unmeasured start of each pass.
    pub warmup: Duration,
    /// The most time that warms each new JVM. Each further shape has at least a third of it.
    /// Warming ends sooner once the JVM has little left to compile.
    pub jvm_warmup: Duration,
    /// The bytes a second of which offered rates are shares. `None` measures the disk.
    pub disk_rate: Option<u64>,
    /// The topics' `segment.bytes`.
    pub segment_bytes: u64,
    /// A pass ends early once it has written this many bytes.
    pub max_disk: u64,
    /// The folder for the results.
    pub out: PathBuf,
}

impl Compare {
    /// Every workload, five times, on Penstock alone.
    pub fn new(penstock: Launch, out: PathBuf) -> Compare {
        Compare {
            workloads: Vec::new(),
            penstock,
            kafka: None,
            kafka_overrides: Vec::new(),
            repeats: FIT_REPEATS,
            retries: 2,
            duration: None,
            warmup: Duration::from_secs(1),
            jvm_warmup: Duration::from_secs(300),
            disk_rate: None,
            segment_bytes: 1 << 30,
            max_disk: 32 << 30,
            out,
        }
    }

    /// Each workload's name, with the names of its shapes if it has several.
    pub fn catalog() -> Vec<String> {
        let line = |trial: &catalog::Trial| {
            let shapes = Vec::from_iter(trial.shapes.iter().map(|shape| shape.name)).join(" ");
            format!("{:<13} {shapes}", trial.name).trim_end().to_owned()
        };
        catalog::TRIALS.iter().map(line).collect()
    }

    /// Fails unless `choice` may be one of [`Compare::workloads`].
    pub fn check_workload(choice: &str) -> Result<(), Error> {
        catalog::check(choice)
    }

    /// Runs the workloads, with progress on stderr, until they are done or `stop` is raised.
    /// [`Comparison::verify`] says whether all of them finished.
    pub fn run(&self, origin: Origin, stop: &AtomicBool) -> Result<Comparison, Error> {
        let day = Duration::from_hours(24);
        within("--repeats", self.repeats, 1, 1000)?;
        within("--jvm-warmup", self.jvm_warmup, Duration::ZERO, day)?;
        within(
            "--disk-rate",
            self.disk_rate.unwrap_or(1 << 20),
            1_000_000,
            1 << 39,
        )?;
        within(
            "--segment-bytes",
            self.segment_bytes,
            1 << 20,
            i32::MAX as u64,
        )?;
        let jobs = catalog::chosen(&self.workloads)?;
        let mut runner = Runner::new(self, jobs[0], origin, stop)?;
        let estimate = catalog::estimate(self, &jobs, self.sides().len() as u32);
        tell(&format!(
            "this will take about {} min, and longer if runs have to be made again",
            estimate.as_secs().div_ceil(60)
        ));
        for job in jobs {
            if !runner.perform(job)? {
                break;
            }
        }
        Ok(runner.results)
    }

    fn sides(&self) -> &'static [Side] {
        match self.kafka {
            Some(_) => &[Side::Penstock, Side::Kafka],
            None => &[Side::Penstock],
        }
    }

    fn load_duration(&self) -> Duration {
        self.duration.unwrap_or(FIT_DURATION)
    }

    fn idle_duration(&self) -> Duration {
        self.duration.unwrap_or(Duration::from_secs(3))
    }
}
