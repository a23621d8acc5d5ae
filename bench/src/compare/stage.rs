//! Gives one broker at a time the machine to itself, and takes down what was measured.
//!
//! Penstock starts afresh for every turn. Kafka's JVMs are kept, to stay warm, and are frozen
//! between their turns. A turn ends once its data is deleted and the file system has synced.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::figures::{Comparison, Sample, Side};
use super::{Compare, Trial};
use crate::cluster::{Cluster, Launch, Topic};
use crate::error::{During, Error};
use crate::lab::raise_open_files_limit;
use crate::load::{Outcome, Pass};
use crate::measure::{FileSystem, cpu_seconds, threads_cpu_seconds};
use crate::report::table::number;
use crate::report::{Folder, Origin};
use crate::storage::probe::Probe;
use crate::workload::{Acks, Workload};

/// What lets a Kafka that is kept be frozen without an election or a fencing, and frees the disk
/// of a deleted topic at once.
const KEPT_KAFKA: [(&str, &str); 4] = [
    ("broker.session.timeout.ms", "3600000"),
    ("controller.quorum.fetch.timeout.ms", "3600000"),
    ("log.initial.task.delay.ms", "100"),
    ("log.segment.delete.delay.ms", "100"),
];
/// Both brokers apply retention often enough for it to fall within a pass.
const PROMPT_RETENTION: (&str, &str) = ("log.retention.check.interval.ms", "500");

/// A JVM is warm once its compilers take less than this much of its CPU time.
const WARM_PERCENT: f64 = 5.0;

/// A workload at its ack level. There is a broker for each replica.
#[derive(Clone)]
pub(super) struct Load {
    pub(super) workload: Workload,
    pub(super) acks: Acks,
    /// Penstock's shards, where the workload decides them.
    pub(super) shards: Option<u32>,
    /// For a Kafka that is started for this load.
    pub(super) kafka_settings: &'static [(&'static str, &'static str)],
}

pub(super) struct Stage<'a> {
    pub(super) plan: &'a Compare,
    pub(super) stop: &'a AtomicBool,
    pub(super) results: Comparison,
    folder: Folder,
    max_disk: u64,
    workload: &'static str,
    frozen_kafka: Option<Cluster>,
}

/// Running brokers, for one turn.
pub(super) struct Venue<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) topics: Vec<Topic>,
    label: String,
    stop: &'a AtomicBool,
    doubts: Vec<String>,
    /// The share of the last pass's CPU time that went to a JVM's compilers.
    pub(super) compiling_percent: Option<f64>,
}

impl Load {
    pub(super) fn at(&self, records_per_s: f64) -> Load {
        let mut paced = self.clone();
        paced.workload.rate = Some((records_per_s as u64).max(1));
        paced
    }

    pub(super) fn with(mut self, key: &str, value: impl ToString) -> Load {
        let settings = &mut self.workload.topic_config;
        settings.retain(|(other, _)| other != key);
        settings.push((key.to_owned(), value.to_string()));
        self
    }

    pub(super) fn synced(self) -> Load {
        self.with("flush.messages", 1)
    }
}

impl<'a> Stage<'a> {
    pub(super) fn new(
        plan: &'a Compare,
        origin: Origin,
        stop: &'a AtomicBool,
    ) -> Result<Stage<'a>, Error> {
        let (duration, warmup, max_disk) = (plan.duration, plan.warmup, plan.max_disk);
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
        Ok(Stage {
            plan,
            stop,
            results,
            folder: Folder::open(&plan.out)?,
            max_disk: file_system.budget(max_disk),
            workload: "",
            frozen_kafka: None,
        })
    }

    /// Runs a trial, and says whether to go on to the next.
    pub(super) fn perform(&mut self, workload: &'static str, trial: Trial) -> Result<bool, Error> {
        self.workload = workload;
        let began = Instant::now();
        let outcome = trial(self);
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
        self.results.save(&self.folder)?;
        Ok(!is_interrupted)
    }

    /// Unsynced records of 1 KiB with `acks=1`, on 16 partitions, read back after the timed part.
    pub(super) fn load(&self, producers: u32, batch_records: u32) -> Load {
        let workload = Workload {
            duration: self.plan.duration,
            warmup: self.plan.warmup,
            max_disk: self.max_disk,
            record_size: 1024,
            partitions: 16,
            consumers: 0,
            producers,
            batch_records,
            ..Workload::default()
        };
        Load {
            workload,
            acks: Acks::Leader,
            shards: None,
            kafka_settings: &[],
        }
        .with("flush.messages", i64::MAX)
    }

    pub(super) fn sides(&self) -> &'static [Side] {
        match self.plan.kafka {
            Some(_) => &[Side::Penstock, Side::Kafka],
            None => &[Side::Penstock],
        }
    }

    /// The sides by turns, once for each repeat.
    pub(super) fn turns(&self) -> Vec<Side> {
        self.sides().repeat(self.plan.repeats as usize)
    }

    pub(super) fn probe(&self, duration: Duration) -> Result<Probe<'a>, Error> {
        Probe::new(&self.plan.penstock.dir, duration, self.max_disk, self.stop)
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

    pub(super) fn dismiss_kafka(&mut self) {
        self.frozen_kafka = None;
    }

    /// Runs these loads on Kafka until its JVMs have compiled the code for them, or time is up.
    pub(super) fn warm(&mut self, loads: &[&Load]) -> Result<(), Error> {
        if self.plan.kafka.is_none() {
            return Ok(());
        }
        let brokers = usize::from(loads[0].workload.replicas);
        (self.frozen_kafka).take_if(|kafka| kafka.pids().len() != brokers);
        let most = match self.frozen_kafka {
            Some(_) => self.plan.jvm_warmup / 3,
            None => self.plan.jvm_warmup * brokers as u32,
        };
        let (mut spent, mut is_warm) = (Duration::ZERO, false);
        while spent < most && !is_warm {
            is_warm = true;
            for load in loads {
                self.on(Side::Kafka, load, |venue| {
                    let began = Instant::now();
                    venue.label += ", to warm up,";
                    venue.run(load)?;
                    spent += began.elapsed();
                    is_warm &= venue.compiling_percent.take() < Some(WARM_PERCENT);
                    venue.doubts.clear();
                    Ok(())
                })?;
            }
        }
        Ok(())
    }

    /// A turn of one pass.
    pub(super) fn pass(&mut self, side: Side, load: &Load) -> Result<Outcome, Error> {
        self.on(side, load, |venue| venue.run(load))
    }

    /// A turn on brokers that suit `load`.
    pub(super) fn on<T>(
        &mut self,
        side: Side,
        load: &Load,
        turn: impl FnOnce(&mut Venue<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut cluster = self.summon(side, load)?;
        let label = format!("{} on {side}", self.workload);
        let mut venue = Venue {
            cluster: &cluster,
            topics: Vec::new(),
            label: label.clone(),
            stop: self.stop,
            doubts: Vec::new(),
            compiling_percent: None,
        };
        let made = turn(&mut venue);
        let Venue {
            topics,
            mut doubts,
            compiling_percent,
            ..
        } = venue;
        if side == Side::Penstock {
            doubts.extend(cluster.complaints());
        } else if let Some(percent) = compiling_percent {
            let sample = ("% of the CPU time in the JVM's compilers", percent, None);
            self.results.add(self.workload, side, &[sample]);
            if percent > 2.0 * WARM_PERCENT {
                doubts.push("a JVM was not yet warm in a run: raise --jvm-warmup".to_owned());
            }
        }
        for doubt in doubts {
            self.results.warn(format!("{label}: {doubt}"));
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
        if let Some(mut kafka) = self.frozen_kafka.take_if(|_| side == Side::Kafka)
            && kafka.pids().len() == usize::from(load.workload.replicas)
        {
            kafka.signal(Signal::CONT);
            return Ok(kafka);
        }
        let mut launch = self.launch(side);
        launch.brokers = load.workload.replicas;
        let mut set =
            |(key, value): (&str, &str)| launch.overrides.push((key.into(), value.into()));
        set(PROMPT_RETENTION);
        match (side, load.shards) {
            (Side::Kafka, _) => {
                (KEPT_KAFKA.iter().chain(load.kafka_settings).copied()).for_each(set)
            }
            (Side::Penstock, Some(shards)) => set(("num.shards", &shards.to_string())),
            (Side::Penstock, None) => {}
        }
        Cluster::start(&launch, self.stop)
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

    /// Takes down one run of the current workload.
    pub(super) fn note(&mut self, side: Side, samples: &[Sample]) -> Result<(), Error> {
        self.note_for(self.workload, side, samples)
    }

    pub(super) fn note_for(
        &mut self,
        workload: &str,
        side: Side,
        samples: &[Sample],
    ) -> Result<(), Error> {
        if !self.plan.wants(workload) {
            return Ok(());
        }
        let shown = (samples.iter()).map(|(name, value, _)| format!("{name}: {}", number(*value)));
        tell(&format!(
            "  {workload} on {side}: {}",
            Vec::from_iter(shown).join("; ")
        ));
        self.results.add(workload, side, samples);
        self.results.save(&self.folder)
    }
}

impl Venue<'_> {
    /// Runs `load` on a new topic, which lasts for the turn. Any failed record is an error.
    pub(super) fn run(&mut self, load: &Load) -> Result<Outcome, Error> {
        let mut topic = self.create(load)?;
        let outcome = self.run_on(&mut topic, load);
        self.topics.push(topic);
        outcome
    }

    /// The caller adds it to `topics` when it is done with it.
    pub(super) fn create(&self, load: &Load) -> Result<Topic, Error> {
        let mut topic = Topic::new(&self.cluster.bootstrap());
        topic.create(&load.workload, self.stop).map(|()| topic)
    }

    pub(super) fn run_on(&mut self, topic: &mut Topic, load: &Load) -> Result<Outcome, Error> {
        let (label, broker_pids) = (self.label.clone(), &self.cluster.pids());
        let pass = Pass::new(&load.workload, load.acks, &label);
        let before = cpu_and_compiling_seconds(broker_pids)?;
        let outcome = Pass {
            broker_pids,
            ..pass
        }
        .run(topic, self.stop)?;
        let after = cpu_and_compiling_seconds(broker_pids)?;
        self.compiling_percent =
            Some((after.1 - before.1).max(0.0) / (after.0 - before.0).max(1e-9) * 100.0);
        outcome.verify()?;
        if let Some((cause, records)) = outcome.errors.first_key_value() {
            return Err(Error::Broker(format!("{records} records failed: {cause}")));
        }
        if !outcome.rate_met(&load.workload) {
            self.doubt("a run did not meet its offered rate");
        }
        if outcome.generator_limited {
            self.doubt("the load generator limited a run's rate");
        }
        Ok(outcome)
    }

    /// As [`Venue::run_on`], for a pass whose speed doesn't matter.
    pub(super) fn unmeasured(&mut self, topic: &mut Topic, load: &Load) -> Result<(), Error> {
        let doubts = self.doubts.len();
        self.run_on(topic, load)
            .map(|_| self.doubts.truncate(doubts))
    }

    pub(super) fn doubt(&mut self, doubt: &str) {
        self.doubts.push(doubt.to_owned());
    }
}

pub(super) fn cpu_and_compiling_seconds(pids: &[u32]) -> Result<(f64, f64), Error> {
    let all = pids
        .iter()
        .map(|&pid| cpu_seconds(pid))
        .sum::<Result<_, _>>()?;
    let compiling = pids
        .iter()
        .map(|&pid| threads_cpu_seconds(pid, "CompilerThre"));
    Ok((all, compiling.sum()))
}

/// The files of every partition under `home` whose topic's name starts with `prefix`.
pub(super) fn files_of(home: &Path, prefix: &str) -> Vec<PathBuf> {
    let (mut files, mut folders) = (Vec::new(), vec![(home.to_owned(), false)]);
    while let Some((folder, is_wanted)) = folders.pop() {
        // A broker may delete anything meanwhile.
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                let matches = entry.file_name().to_string_lossy().starts_with(prefix);
                folders.push((entry.path(), is_wanted || matches));
            } else if is_wanted {
                files.push(entry.path());
            }
        }
    }
    files
}

pub(super) fn sync_file_system(folder: &Path) -> Result<(), Error> {
    File::open(folder)
        .and_then(|folder| Ok(rustix::fs::syncfs(folder)?))
        .during(format_args!("sync {}", folder.display()))
}

pub(super) fn pause(time: Duration, stop: &AtomicBool) -> Result<(), Error> {
    let end = Instant::now() + time;
    while !stop.load(Relaxed) {
        match end.checked_duration_since(Instant::now()) {
            Some(left) => thread::sleep(left.min(Duration::from_millis(100))),
            None => return Ok(()),
        }
    }
    Err(Error::Interrupted)
}

/// A closed pipe must not stop a comparison before it has cleared up.
fn tell(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}
