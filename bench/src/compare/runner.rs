//! Gives one broker at a time the machine to itself, and takes down what was measured.
//!
//! Penstock starts afresh for every turn. Kafka's JVMs are kept, to stay warm, and are frozen
//! between their turns. A turn ends once its data is deleted and the file system has synced.

use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::Compare;
use super::broker_settings::{self, owned};
use super::catalog::Job;
use super::comparison::Comparison;
use super::conditions::{Basis, Disk, WARM_PERCENT};
use super::data_folder::{files_of, sync_file_system};
use super::load_plan::{Load, RECORD_BYTES};
use super::pause::pause;
use super::rounds::Allowance;
use super::sample::Sample;
use super::side::Side;
use super::testbed::{Notes, Testbed};
use crate::cluster::{Cluster, Launch, Topic};
use crate::error::Error;
use crate::lab::raise_open_files_limit;
use crate::load::Outcome;
use crate::measure::FileSystem;
use crate::report::table::number;
use crate::report::{Folder, Origin};
use crate::workload::{Acks, Workload};

/// A new JVM is warmed in cycles of so much load, and then so much rest at most.
const WARMING_LOAD: Duration = Duration::from_secs(12);
const LONGEST_REST: Duration = Duration::from_secs(8);
/// Code becomes hot by the number of requests, so small records warm it with little to write.
const WARMING_RECORD_BYTES: usize = 128;

pub(super) struct Runner<'a> {
    pub(super) plan: &'a Compare,
    pub(super) stop: &'a AtomicBool,
    pub(super) results: Comparison,
    /// What is being measured.
    pub(super) job: Job,
    pub(super) allowance: Allowance,
    pub(super) notes: Notes,
    pub(super) disk_readings: Vec<Disk>,
    pub(super) max_disk: u64,
    folder: Folder,
    frozen_kafka: Option<Cluster>,
}

impl<'a> Runner<'a> {
    pub(super) fn new(
        plan: &'a Compare,
        first: Job,
        origin: Origin,
        stop: &'a AtomicBool,
    ) -> Result<Runner<'a>, Error> {
        let (duration, warmup, max_disk) = (plan.load_duration(), plan.warmup, plan.max_disk);
        Workload {
            duration,
            warmup,
            max_disk,
            ..Workload::default()
        }
        .validate()?;
        plan.penstock.validate()?;
        let mut kafka = plan.penstock.clone();
        kafka.overrides = plan.kafka_overrides.clone();
        kafka.validate()?;
        raise_open_files_limit();
        let file_system = FileSystem::under(&plan.penstock.dir)?;
        let mut results = Comparison::new(plan, origin, file_system.kind.clone());
        results
            .warnings
            .extend(file_system.caveat(&plan.penstock.dir));
        Ok(Runner {
            plan,
            stop,
            results,
            folder: Folder::open(&plan.out)?,
            max_disk: file_system.budget(max_disk),
            job: first,
            allowance: Allowance::default(),
            notes: Notes::default(),
            disk_readings: Vec::new(),
            frozen_kafka: None,
        })
    }

    /// Measures one shape, and says whether to go on to the next.
    pub(super) fn perform(&mut self, job: Job) -> Result<bool, Error> {
        let peer = job.trial.peer;
        self.frozen_kafka
            .take_if(|_| !job.trial.shares_kafka_with(self.job.trial));
        self.job = job;
        self.allowance = Allowance {
            retries: self.plan.retries,
            jvm_warmup: match self.frozen_kafka {
                Some(_) => (self.allowance.jvm_warmup).max(self.plan.jvm_warmup / 3),
                None => self.plan.jvm_warmup * peer.jvms(),
            },
        };
        let (workload, began) = (job.label(), Instant::now());
        let outcome = (job.trial.run)(self, job.shape);
        // Ctrl-C also reaches a JVM that is formatting, whose failure then means nothing.
        let is_interrupted = self.stop.load(Relaxed);
        match outcome {
            Ok(()) => tell(&format!("{workload} took {} s", began.elapsed().as_secs())),
            Err(error) => {
                let error = if is_interrupted {
                    Error::Interrupted
                } else {
                    error
                };
                tell(&format!("{workload} failed: {error}"));
                self.results.failures.push(format!("{workload}: {error}"));
            }
        }
        self.save()?;
        Ok(!is_interrupted)
    }

    /// Unsynced records of 1 KiB with `acks=1`, on 16 partitions, read back after the timed part.
    pub(super) fn load(&self, producers: u32, batch_records: u32) -> Load {
        let workload = Workload {
            duration: self.plan.load_duration(),
            warmup: self.plan.warmup,
            max_disk: self.max_disk,
            record_size: RECORD_BYTES,
            partitions: 16,
            consumers: 0,
            producers,
            batch_records,
            ..Workload::default()
        };
        Load {
            workload,
            acks: Acks::Leader,
            burst: 1,
            shards: None,
            certificate: None,
            settings: &[],
            kafka_settings: &[],
        }
        .with("flush.messages", i64::MAX)
        .with("segment.bytes", self.plan.segment_bytes)
    }

    /// A lone broker with the user's settings and no others.
    pub(super) fn launch(&self, side: Side) -> Launch {
        let mut launch = self.plan.penstock.clone();
        if side == Side::Kafka {
            launch.kafka = self.plan.kafka.clone();
            launch.overrides = self.plan.kafka_overrides.clone();
        }
        launch
    }

    /// Starts brokers that are not kept, with the user's settings over `settings`.
    pub(super) fn start_cluster(
        &self,
        side: Side,
        brokers: u16,
        settings: &[(&str, &str)],
    ) -> Result<Cluster, Error> {
        sync_file_system(&self.plan.penstock.dir)?;
        let mut launch = self.launch(side);
        launch.brokers = brokers;
        launch.overrides.splice(..0, owned(settings));
        Ok(Cluster::start(&launch, self.stop)?)
    }

    /// Starts Kafka if none is kept, and gives it the requests of `load` at the top rate until its
    /// JVMs have compiled the code for them, or time is up.
    pub(super) fn warm(&mut self, load: &Load) -> Result<(), Error> {
        if self.plan.kafka.is_none() || self.frozen_kafka.is_some() {
            return Ok(());
        }
        let mut load = load.clone();
        load.workload.rate = None;
        load.workload.warmup = Duration::ZERO;
        load.workload.record_size = WARMING_RECORD_BYTES;
        while !self.allowance.jvm_warmup.is_zero() {
            load.workload.duration = WARMING_LOAD.min(self.plan.jvm_warmup);
            self.notes = Notes::default();
            let took = self.on(Side::Kafka, &load, |testbed| {
                let began = Instant::now();
                testbed.label += ", to warm up,";
                testbed.run(&load).map(|_| began.elapsed())
            })?;
            self.allowance.jvm_warmup = self.allowance.jvm_warmup.saturating_sub(took);
            let percent = self.notes.observed.compiling_percent();
            tell(&format!("    compilers {}%", number(percent)));
            if percent < WARM_PERCENT {
                break;
            }
        }
        Ok(())
    }

    /// A turn of one pass.
    pub(super) fn pass(&mut self, side: Side, load: &Load) -> Result<Outcome, Error> {
        self.on(side, load, |testbed| testbed.run(load))
    }

    /// A turn on brokers that suit `load`.
    pub(super) fn on<T>(
        &mut self,
        side: Side,
        load: &Load,
        turn: impl FnOnce(&mut Testbed<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut cluster = self.summon(side, load)?;
        let mut testbed = Testbed {
            cluster: &cluster,
            topics: Vec::new(),
            label: format!("{} on {side}", self.job.label()),
            stop: self.stop,
            longest_rest: match side {
                Side::Penstock => Duration::ZERO,
                Side::Kafka => LONGEST_REST.min(self.plan.jvm_warmup),
            },
            notes: &mut self.notes,
        };
        let made = turn(&mut testbed);
        let topics = testbed.topics;
        if side == Side::Penstock {
            (cluster.complaints()).for_each(|complaint| self.warn(side, &complaint));
        }
        let made = made.map_err(|error| cluster.explain(error))?;
        match side {
            Side::Penstock => drop(cluster),
            Side::Kafka => {
                topics.iter().try_for_each(Topic::delete)?;
                self.await_deletion(cluster.home())?;
                cluster.signal(Signal::STOP);
                self.frozen_kafka = Some(cluster);
            }
        }
        sync_file_system(&self.plan.penstock.dir)?;
        Ok(made)
    }

    fn summon(&mut self, side: Side, load: &Load) -> Result<Cluster, Error> {
        if let Some(mut kafka) = self.frozen_kafka.take_if(|_| side == Side::Kafka) {
            assert_eq!(kafka.pids().len(), usize::from(load.workload.replicas));
            kafka.signal(Signal::CONT);
            return Ok(kafka);
        }
        let mut launch = self.launch(side);
        launch.brokers = load.workload.replicas;
        launch.overrides = broker_settings::for_turn(side, load, &launch.overrides)?;
        launch.tls = (load.certificate.as_ref()).map(|it| it.connector.clone());
        Ok(Cluster::start(&launch, self.stop)?)
    }

    fn await_deletion(&self, home: &Path) -> Result<(), Error> {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !files_of(home, Topic::PREFIX).is_empty() {
            if Instant::now() > deadline {
                return Err(Error::Broker(
                    "Kafka kept a deleted topic's files".to_owned(),
                ));
            }
            pause(Duration::from_millis(20), self.stop)?;
        }
        Ok(())
    }

    /// Takes down a run that was made outside [`Runner::rounds`], with no load to disturb.
    pub(super) fn note(&mut self, side: Side, samples: &[Sample]) -> Result<(), Error> {
        self.tell_samples(side, samples);
        self.results.add(self.job, side, samples, &Basis::default());
        self.save()
    }

    pub(super) fn tell_samples(&self, side: Side, samples: &[Sample]) {
        let shown = (samples.iter()).map(|(name, value, _)| format!("{name}: {}", number(*value)));
        let shown = Vec::from_iter(shown).join("; ");
        tell(&format!("  {} on {side}: {shown}", self.job.label()));
    }

    pub(super) fn warn(&mut self, side: Side, warning: &str) {
        (self.results).warn(format!("{} on {side}: {warning}", self.job.label()));
    }

    pub(super) fn save(&self) -> Result<(), Error> {
        self.results.save(&self.folder)
    }
}

/// A closed pipe must not stop a comparison before it has cleared up.
pub(super) fn tell(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}
