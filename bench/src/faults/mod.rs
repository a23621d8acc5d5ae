//! Shows, on real processes, what each setting loses.
//!
//! The lab starts its own cluster of Penstock or Apache Kafka on 127.0.0.1, reaches it only through
//! Kafka's protocol, and touches only the processes, folders and images that it made. Every step of
//! a fault waits for proof that it has landed, and the run fails without it.

mod loss_report;
mod processors;
mod records;
mod scenarios;
mod session;
mod soak;
mod test_cluster;
mod writer;

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub use self::loss_report::LossReport;
pub use self::scenarios::{FaultScenario, SCENARIOS};
use self::test_cluster::{Shape, TestCluster};
use crate::cluster::{Kafka, Launch};
use crate::error::Error;

/// The brokers that faults are tried on.
#[derive(Clone, Debug)]
pub struct Faults {
    launch: Launch,
    /// The soak's faults, unless it has all.
    only: Vec<String>,
}

impl Faults {
    /// With `kafka`, that runs in place of the launch's program, with its overrides.
    pub fn new(mut launch: Launch, kafka: Option<Kafka>) -> Result<Faults, Error> {
        if kafka.is_some() && launch.config.is_some() {
            return Err(Error::Options(
                "give Kafka its settings with --override".into(),
            ));
        }
        launch.kafka = kafka;
        launch.validate()?;
        Ok(Faults {
            launch,
            only: Vec::new(),
        })
    }

    /// Limits a soak to the faults of these names, each of which it then has at least once.
    pub fn only(self, names: Vec<String>) -> Faults {
        Faults {
            only: names,
            ..self
        }
    }

    /// Runs one of [`SCENARIOS`], with its steps on stderr. Raising `stop` ends it.
    pub fn run(&self, name: &str, is_safe: bool, stop: &AtomicBool) -> Result<LossReport, Error> {
        let scenario = SCENARIOS.iter().find(|scenario| scenario.name == name);
        let scenario =
            scenario.ok_or_else(|| Error::Options(format!("there is no scenario {name}")))?;
        let mut cluster = TestCluster::start(&self.launch, scenario.shape, stop)?;
        let mut report =
            (scenario.play)(&mut cluster, is_safe).map_err(|error| cluster.explain(error))?;
        (report.scenario, report.safe, report.prevention) = (scenario.name, is_safe, scenario.safe);
        report.steps = std::mem::take(&mut cluster.steps);
        Ok(report)
    }

    /// Mixes faults at random under load. Unless it is clean, the history and the nodes' logs are
    /// left in `out`.
    pub fn soak(
        &self,
        seed: u64,
        duration: Duration,
        out: &Path,
        stop: &AtomicBool,
    ) -> Result<LossReport, Error> {
        let shape = |has_images| Shape {
            brokers: 3,
            is_combined: true,
            has_images,
        };
        let mut launch = self.launch.clone();
        // The coordinators' logs are compared by their bytes, so they must not roll and be compacted.
        for key in [
            "offsets.topic.segment.bytes",
            "transaction.state.log.segment.bytes",
        ] {
            (launch.overrides).insert(0, (key.into(), i32::MAX.to_string()));
        }
        let mut cluster = match TestCluster::start(&launch, shape(true), stop) {
            Err(cause @ Error::NeedsRoot(_)) => {
                let mut cluster = TestCluster::start(&launch, shape(false), stop)?;
                cluster.tell(format!(
                    "leaving out power cuts, and full and hung disks, since {cause}"
                ));
                cluster
            }
            started => started?,
        };
        let plan = soak::Plan {
            seed,
            duration,
            names: &self.only,
        };
        soak::run(&mut cluster, &plan, out)
    }
}
