//! The named workloads, run against Penstock and Apache Kafka in turn and held to their targets.
//!
//! Both get the same generator, disk, topic settings and durability, and only one runs at a time.
//! Every pass is read back. Results are saved after each run, so an interrupted comparison keeps
//! what it has, and a workload that fails doesn't stop the next.

mod backlog;
mod chart;
mod figures;
mod idle;
mod loads;
mod replicated;
mod stage;
mod transactions;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub use self::figures::Comparison;
use self::stage::Stage;
use crate::cluster::{Kafka, Launch};
use crate::error::Error;
use crate::report::Origin;
use crate::workload::within;

type Trial = fn(&mut Stage<'_>) -> Result<(), Error>;

/// In the order of running, in which those that can share Kafka's warm JVMs are neighbours.
const TRIALS: [(&[&str], Trial); 10] = [
    (&["small"], loads::small),
    (&["bulk"], loads::bulk),
    (&["bulk-synced"], loads::bulk_synced),
    (&["keyed-synced"], loads::keyed_synced),
    (&["backlog"], backlog::backlog),
    (&["scaling"], loads::scaling),
    (&["replicated", "promise"], replicated::replicated),
    (&["transactions"], transactions::transactions),
    (&["footprint"], idle::footprint),
    (&["wide"], idle::wide),
];

/// What to compare, and for how long.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Compare {
    /// Some of [`Compare::WORKLOADS`].
    pub workloads: Vec<String>,
    /// How Penstock is started. Kafka gets the same folder and CPUs.
    pub penstock: Launch,
    /// `None` measures Penstock alone.
    pub kafka: Option<Kafka>,
    /// Broker settings for Kafka.
    pub kafka_overrides: Vec<(String, String)>,
    /// Runs of each workload on each broker.
    pub repeats: u32,
    /// The measured time of a pass.
    pub duration: Duration,
    /// The unmeasured start of each pass.
    pub warmup: Duration,
    /// The most load that each new JVM gets before it is measured, and a third of it for each
    /// further workload. Warming ends sooner once the JVM has little left to compile.
    pub jvm_warmup: Duration,
    /// A pass ends early once it has written this many bytes.
    pub max_disk: u64,
    /// The folder for the results.
    pub out: PathBuf,
}

impl Compare {
    /// The workloads' names, in the order in which they are reported.
    pub const WORKLOADS: [&str; 11] = [
        "small",
        "bulk",
        "bulk-synced",
        "keyed-synced",
        "replicated",
        "promise",
        "transactions",
        "backlog",
        "scaling",
        "wide",
        "footprint",
    ];

    /// Every workload, five times, on Penstock alone.
    pub fn new(penstock: Launch, out: PathBuf) -> Compare {
        Compare {
            workloads: Compare::WORKLOADS.map(str::to_owned).to_vec(),
            penstock,
            kafka: None,
            kafka_overrides: Vec::new(),
            repeats: 5,
            duration: Duration::from_secs(3),
            warmup: Duration::from_secs(1),
            jvm_warmup: Duration::from_secs(60),
            max_disk: 8 << 30,
            out,
        }
    }

    /// Runs the workloads, with progress on stderr, until they are done or `stop` is raised.
    /// [`Comparison::verify`] says whether all of them finished.
    pub fn run(&self, origin: Origin, stop: &AtomicBool) -> Result<Comparison, Error> {
        within("--repeats", self.repeats, 1, 1000)?;
        let is_known = |name: &&String| Compare::WORKLOADS.contains(&name.as_str());
        if let Some(name) = self.workloads.iter().find(|name| !is_known(name)) {
            return Err(Error::Options(format!("there is no workload {name}")));
        }
        let mut stage = Stage::new(self, origin, stop)?;
        for (names, trial) in TRIALS {
            let Some(name) = names.iter().find(|name| self.wants(name)) else {
                continue;
            };
            if !stage.perform(name, trial)? {
                break;
            }
        }
        Ok(stage.results)
    }

    fn wants(&self, workload: &str) -> bool {
        self.workloads.iter().any(|name| name == workload)
    }
}
