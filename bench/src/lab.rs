//! Turns an ack level into passes, and gives each pass a clean start and a clean end.
//!
//! Every pass has a new topic and, where the lab starts the brokers, new brokers. So no pass pays
//! for another's data, and the disk holds one pass at a time.

use std::sync::atomic::{AtomicBool, Ordering};

use penstock_client::Connector;
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::cluster::{Cluster, Launch, MetricsListener, Topic, TopicDefaults};
use crate::error::Error;
use crate::load::{Outcome, Pace, Pass};
use crate::measure::{FileSystem, cpu_seconds};
use crate::report::{Origin, Report, Row};
use crate::workload::{Acks, Workload};

/// The broker to measure.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Target {
    /// A Penstock broker or cluster that the lab starts and stops.
    Own(Launch),
    /// Any Kafka broker or cluster that is already running.
    Running {
        /// `HOST:PORT` of a listener.
        bootstrap: String,
        /// With the TLS and SASL settings that it needs.
        connector: Connector,
        /// Its processes on this machine, whose CPU time and memory are added up.
        pids: Vec<u32>,
    },
}

/// Measures one workload against one target, an ack level at a time.
#[derive(Debug)]
pub struct Lab {
    target: Target,
    report: Report,
}

impl Lab {
    /// Checks the options, and raises this process's limit on open files as far as it may.
    pub fn new(target: Target, workload: Workload, origin: Origin) -> Result<Lab, Error> {
        workload.validate()?;
        let mut report = Report::new(workload, origin);
        match &target {
            Target::Own(launch) => examine(launch, &mut report)?,
            Target::Running {
                bootstrap, pids, ..
            } => {
                for &pid in pids {
                    cpu_seconds(pid)?;
                }
                report.target.bootstrap = Some(bootstrap.clone());
            }
        }
        raise_open_files_limit();
        Ok(Lab { target, report })
    }

    /// Adds a row to the report, showing progress on stderr. Raising `stop` ends it early.
    /// Whatever it returns, it has cleared away what it made, or left a warning that it couldn't.
    pub fn measure(&mut self, acks: Acks, stop: &AtomicBool) -> Result<(), Error> {
        let workload = self.report.workload.clone();
        let two_passes = workload.rate.is_none() && workload.latency_at > 0;
        let label = format!("acks={acks}");
        let mut pass = Pass::new(&workload, acks, &label);
        pass.length /= if two_passes { 2 } else { 1 };
        // Asking costs a little, so it is left to the pass that gives the latencies.
        pass.asks_for_stages = !two_passes;
        let mut passes = vec![self.on_broker(pass, stop)?];
        let top_rate = passes[0].reading.records_per_s();
        if two_passes && top_rate > 0.0 {
            // Full batches, as at the top rate. In smaller ones the same records would cost the
            // broker more, and a share of its top rate would not be that share of its capacity.
            pass.pace = Some(Pace {
                records_per_s: (top_rate * f64::from(workload.latency_at) / 100.0).ceil(),
                burst: workload.batch_records.into(),
            });
            pass.asks_for_stages = true;
            passes.push(self.on_broker(pass, stop)?);
        }
        self.report.add(Row::new(acks, &workload, &passes));
        Ok(())
    }

    /// What has been measured so far.
    pub fn report(&self) -> &Report {
        &self.report
    }

    fn on_broker(&mut self, pass: Pass<'_>, stop: &AtomicBool) -> Result<Outcome, Error> {
        if stop.load(Ordering::Relaxed) {
            return Err(Error::Interrupted);
        }
        let mut remarks = Remarks::default();
        let outcome = self.target.run(pass, &mut remarks, stop);
        self.report.target.io_backend = remarks.io_backend;
        (remarks.warnings.into_iter()).for_each(|warning| self.report.warn(warning));
        outcome
    }
}

/// What a pass learns of its brokers, even if it fails.
#[derive(Default)]
pub(crate) struct Remarks {
    pub(crate) io_backend: Option<String>,
    pub(crate) warnings: Vec<String>,
}

impl Target {
    /// The replication factor of a topic that gives none.
    pub fn default_replicas(&self) -> Result<u16, Error> {
        match self {
            Target::Own(launch) => Ok(launch.brokers.clamp(1, 3)),
            Target::Running {
                bootstrap,
                connector,
                ..
            } => Ok(TopicDefaults::of(bootstrap, connector)?.replicas),
        }
    }

    /// Runs one pass, and clears away what it made.
    pub(crate) fn run(
        &self,
        pass: Pass<'_>,
        remarks: &mut Remarks,
        stop: &AtomicBool,
    ) -> Result<Outcome, Error> {
        match self {
            Target::Own(launch) => {
                let mut cluster = Cluster::start_with_metrics(launch, stop)?;
                // The topic goes with the brokers' folder.
                let mut topic = Topic::new(&cluster.bootstrap());
                let addresses = cluster.metrics_addresses().into_iter();
                let metrics = &Vec::from_iter(addresses.map(MetricsListener));
                let outcome = on_topic(Pass { metrics, ..pass }, &mut topic, &cluster.pids(), stop);
                // A broker spaces its scrapes out, so one made earlier would delay the pass's.
                remarks.io_backend = metrics.first().and_then(MetricsListener::io_backend);
                remarks.warnings.extend(cluster.complaints());
                outcome.map_err(|error| cluster.explain(error))
            }
            Target::Running {
                bootstrap,
                connector,
                pids,
            } => {
                let mut topic = Topic::new(bootstrap);
                topic.connector = connector.clone();
                let outcome = on_topic(pass, &mut topic, pids, stop);
                if let Err(cause) = topic.delete() {
                    let name = topic.name.as_str();
                    let warning = format!("the topic {name} could not be deleted: {cause}");
                    remarks.warnings.push(warning);
                }
                outcome
            }
        }
    }
}

/// If this fails and it matters, opening a connection says so.
pub(crate) fn raise_open_files_limit() {
    let mut open_files = getrlimit(Resource::Nofile);
    open_files.current = open_files.maximum;
    let _ = setrlimit(Resource::Nofile, open_files);
}

fn on_topic(
    pass: Pass<'_>,
    topic: &mut Topic,
    broker_pids: &[u32],
    stop: &AtomicBool,
) -> Result<Outcome, Error> {
    topic.create(pass.workload, stop)?;
    Pass {
        broker_pids,
        ..pass
    }
    .run(topic, stop)
}

fn examine(launch: &Launch, report: &mut Report) -> Result<(), Error> {
    launch.validate()?;
    let (brokers, replicas) = (launch.brokers, report.workload.replicas);
    if replicas > brokers {
        let text = format!("--replicas {replicas} is more than --brokers {brokers}");
        return Err(Error::Options(text));
    }
    if launch.keep_data {
        let text = "the lab starts each pass afresh, so it cannot keep its brokers' data";
        return Err(Error::Options(text.to_owned()));
    }
    report.target.brokers = Some(brokers);
    let file_system = FileSystem::under(&launch.dir)?;
    if let Some(warning) = file_system.caveat(&launch.dir) {
        report.warn(warning);
    }
    report.workload.max_disk = file_system.budget(report.workload.max_disk);
    report.target.dir = Some(launch.dir.display().to_string());
    report.target.file_system = Some(file_system.kind);
    Ok(())
}
