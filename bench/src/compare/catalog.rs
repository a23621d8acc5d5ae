//! The workloads and their shapes: which there are, which a user chose, and how long they take.

use std::time::Duration;

use super::load_plan::REPLICAS;
use super::runner::Runner;
use super::{
    Compare, backlog, defaults, failover, groups, idle, loads, replicated, slow_disk, steady,
    transactions,
};
use crate::error::Error;

/// About how long Kafka takes to be formatted and to start, and then each JVM to become warm.
const JVM_START: Duration = Duration::from_secs(15);
const JVM_WARMING: Duration = Duration::from_secs(100);
/// About how long a broker takes to start and to be cleared away around a run.
const TURNAROUND: Duration = Duration::from_secs(1);

/// The Kafka that a workload needs. Neighbours that need the same one share its warm JVMs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Peer {
    Lone,
    Replicated,
    /// It has settings that no other workload may run under.
    Dedicated,
    /// The workload measures starts or timeouts, so it keeps no frozen JVM.
    Cold,
}

/// One variant of a workload. A workload takes from it only what differs between its variants.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    /// Parts joined by dashes. Empty in a workload that has only one shape.
    pub(super) name: &'static str,
    pub(super) batch_records: u32,
    pub(super) partitions: u32,
    /// The offered rate, as a share of the disk's. `None` is the top rate.
    pub(super) percent_of_disk: Option<u32>,
}

pub(super) struct Trial {
    pub(super) name: &'static str,
    pub(super) shapes: &'static [Shape],
    pub(super) peer: Peer,
    pub(super) run: fn(&mut Runner<'_>, Shape) -> Result<(), Error>,
    /// How many times a run's length each repeat takes on one broker, with its reading back.
    lengths: f64,
    /// A run's length.
    length: fn(&Compare) -> Duration,
    /// Whether it runs when no workload is named.
    is_default: bool,
}

/// One shape of one workload.
#[derive(Clone, Copy)]
pub(super) struct Job {
    pub(super) trial: &'static Trial,
    pub(super) shape: Shape,
}

const ONLY: &[Shape] = &[Shape::named("")];

/// In the order of running and of reporting.
pub(super) static TRIALS: [Trial; 20] = [
    Trial::lone("tail", defaults::TAIL, defaults::tail, 1.15),
    Trial::lone("sustained", defaults::SUSTAINED, defaults::sustained, 1.5),
    Trial::lone("curve", defaults::CURVE, defaults::curve, 1.25),
    Trial::lone("small", ONLY, loads::small, 1.2),
    Trial::lone("bulk", ONLY, loads::bulk, 1.2),
    Trial::lone("bulk-synced", ONLY, loads::bulk_synced, 1.2),
    Trial::lone("keyed-synced", ONLY, loads::keyed_synced, 1.2),
    Trial::lone("backlog", ONLY, backlog::backlog, 3.4),
    Trial::lone("scaling", ONLY, loads::scaling, 1.8),
    Trial::lone("slow-disk", slow_disk::SHAPES, slow_disk::slow_disk, 1.2).only_by_name(),
    Trial::lone("promise", replicated::PROMISE, replicated::promise, 2.4).on(Peer::Replicated),
    Trial::lone(
        "replicated",
        replicated::POLICIES,
        replicated::replicated,
        2.3,
    )
    .on(Peer::Replicated),
    Trial::lone("transactions", ONLY, transactions::transactions, 2.2).on(Peer::Dedicated),
    Trial::lone("bulk-tls", ONLY, loads::bulk_tls, 1.2).on(Peer::Dedicated),
    Trial::lone("groups", groups::PROTOCOLS, groups::groups, 1.3).on(Peer::Dedicated),
    Trial::lone(
        "groups-synced",
        groups::PROTOCOLS,
        groups::groups_synced,
        1.3,
    )
    .on(Peer::Dedicated),
    Trial::lone("failover", failover::FAULTS, failover::failover, 1.0)
        .cold(|_| failover::ROUND)
        .only_by_name(),
    Trial::lone("steady", ONLY, steady::steady, 1.1)
        .cold(Compare::load_duration)
        .only_by_name(),
    Trial::lone("footprint", ONLY, idle::footprint, 2.0).cold(Compare::idle_duration),
    Trial::lone("wide", ONLY, idle::wide, 8.0).cold(Compare::idle_duration),
];

impl Peer {
    pub(super) fn jvms(self) -> u32 {
        match self {
            Peer::Lone | Peer::Dedicated => 1,
            Peer::Replicated => REPLICAS.into(),
            Peer::Cold => 0,
        }
    }
}

impl Shape {
    pub(super) const fn named(name: &'static str) -> Shape {
        Shape::top(name, 1, 16)
    }

    pub(super) const fn top(name: &'static str, batch_records: u32, partitions: u32) -> Shape {
        Shape {
            name,
            batch_records,
            partitions,
            percent_of_disk: None,
        }
    }

    pub(super) const fn at(mut self, percent_of_disk: u32) -> Shape {
        self.percent_of_disk = Some(percent_of_disk);
        self
    }

    /// Whether the name has every part of `parts`.
    fn matches(self, parts: &str) -> bool {
        let has = |part| self.name.split('-').any(|own| own == part);
        parts.split('-').all(has)
    }
}

impl Trial {
    const fn lone(
        name: &'static str,
        shapes: &'static [Shape],
        run: fn(&mut Runner<'_>, Shape) -> Result<(), Error>,
        lengths: f64,
    ) -> Trial {
        Trial {
            name,
            shapes,
            peer: Peer::Lone,
            run,
            lengths,
            length: |plan| plan.load_duration() + plan.warmup,
            is_default: true,
        }
    }

    const fn on(mut self, peer: Peer) -> Trial {
        self.peer = peer;
        self
    }

    const fn cold(mut self, length: fn(&Compare) -> Duration) -> Trial {
        self.length = length;
        self.on(Peer::Cold)
    }

    const fn only_by_name(mut self) -> Trial {
        self.is_default = false;
        self
    }

    pub(super) fn shares_kafka_with(&self, other: &Trial) -> bool {
        self.peer == other.peer && (self.peer != Peer::Dedicated || self.name == other.name)
    }
}

impl Job {
    pub(super) fn label(self) -> String {
        label(self.trial.name, self.shape.name)
    }

    fn is_chosen_by(self, choice: &str) -> bool {
        match choice.split_once('/') {
            Some((name, parts)) => name == self.trial.name && self.shape.matches(parts),
            None => choice == self.trial.name,
        }
    }
}

/// What a shape is called in the results, which also chooses it on the command line.
pub(super) fn label(workload: &str, shape: &str) -> String {
    match shape {
        "" => workload.to_owned(),
        _ => format!("{workload}/{shape}"),
    }
}

pub(super) fn all() -> impl Iterator<Item = Job> {
    let jobs_of =
        |trial: &'static Trial| trial.shapes.iter().map(move |&shape| Job { trial, shape });
    TRIALS.iter().flat_map(jobs_of)
}

/// Fails unless `choice` is a workload's name, alone or with a slash and parts of a shape's name.
pub(super) fn check(choice: &str) -> Result<(), Error> {
    if all().any(|job| job.is_chosen_by(choice)) {
        return Ok(());
    }
    let name = choice.split('/').next().unwrap_or_default();
    let mut known = Vec::from_iter(all().filter(|job| job.trial.name == name).map(Job::label));
    if known.is_empty() {
        known.extend(TRIALS.iter().map(|trial| trial.name.to_owned()));
    }
    Err(Error::Options(format!(
        "there is no workload {choice}; possible values: {}",
        known.join(", ")
    )))
}

/// The shapes that `choices` name, each once. With no choice, the default ones.
pub(super) fn chosen(choices: &[String]) -> Result<Vec<Job>, Error> {
    choices.iter().try_for_each(|choice| check(choice))?;
    let mut jobs = Vec::<Job>::new();
    for job in all() {
        let is_chosen = match choices {
            [] => job.trial.is_default,
            _ => choices.iter().any(|choice| job.is_chosen_by(choice)),
        };
        // The chart takes such a point from the runs of `tail`.
        let is_in_tail = |it: &Job| it.trial.name == "tail" && it.shape.name == job.shape.name;
        if is_chosen && !(job.trial.name == "curve" && jobs.iter().any(is_in_tail)) {
            jobs.push(job);
        }
    }
    Ok(jobs)
}

/// About how long `jobs` take on `brokers` kinds of broker, if no run has to be repeated.
pub(super) fn estimate(plan: &Compare, jobs: &[Job], brokers: u32) -> Duration {
    let runs = jobs.iter().map(|job| {
        let length = (job.trial.length)(plan);
        (length.mul_f64(job.trial.lengths) + TURNAROUND) * plan.repeats * brokers
    });
    let peers = jobs.chunk_by(|a, b| a.trial.shares_kafka_with(b.trial));
    let warming = peers
        .filter(|_| brokers > 1)
        .map(|jobs| (JVM_START + JVM_WARMING.min(plan.jvm_warmup)) * jobs[0].trial.peer.jvms());
    runs.chain(warming).sum()
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::*;
    use crate::cluster::Launch;

    fn jobs(choices: &str) -> Result<Vec<Job>, Error> {
        chosen(&Vec::from_iter(
            choices.split_whitespace().map(str::to_owned),
        ))
    }

    fn labels(choices: &str) -> String {
        Vec::from_iter(jobs(choices).unwrap().into_iter().map(Job::label)).join(" ")
    }

    #[test]
    fn a_choice_takes_the_shapes_that_have_all_its_parts() {
        assert_eq!(
            labels("small tail/4p small tail/25%-4p"),
            "tail/16k-4p-10% tail/16k-4p-25% small"
        );
        assert_eq!(labels("promise/1k"), "promise/1k");
        assert_eq!(
            labels("tail/64p-10% curve/10%"),
            "tail/16k-64p-10% curve/16k-4p-10%"
        );
        for job in all() {
            assert!(labels(&job.label()).split(' ').any(|it| it == job.label()));
        }
        assert!(labels("").contains("sustained") && labels("").contains("groups"));
        for only_by_name in ["slow-disk", "failover", "steady"] {
            assert!(!labels("").contains(only_by_name));
        }
    }

    #[test]
    fn a_choice_of_nothing_is_refused_with_what_there_is() {
        for (choice, hint) in [
            ("tiny", "tail, sustained, curve"),
            ("sustained/6", "sustained/16k-4p, sustained/16k-64p"),
            ("sustained/", "sustained/16k-4p"),
            ("small/4p", "small"),
        ] {
            let error = jobs(choice).err().unwrap().to_string();
            assert!(error.contains(&format!("values: {hint}")), "{error}");
        }
    }

    #[test]
    fn a_shape_is_named_for_what_it_offers() {
        for Job { shape, .. } in all().filter(|job| job.shape.name.contains("k-")) {
            let rate = shape.percent_of_disk.map(|percent| format!("-{percent}%"));
            let (batch, partitions) = (shape.batch_records, shape.partitions);
            let name = format!("{batch}k-{partitions}p{}", rate.unwrap_or_default());
            assert_eq!(shape.name, name);
        }
    }

    #[test]
    fn the_estimate_counts_every_run_and_each_jvm_once() {
        let plan = Compare::new(Launch::new(PathBuf::new(), PathBuf::new()), PathBuf::new());
        let time = |choices, brokers| estimate(&plan, &jobs(choices).unwrap(), brokers);
        let (alone, jvm) = (time("tail sustained", 1), JVM_START + JVM_WARMING);
        assert!(alone > plan.load_duration() * 8 * 5);
        assert_eq!(time("tail sustained", 2), alone * 2 + jvm);
        assert_eq!(time("promise", 2), time("promise", 1) * 2 + jvm * 3);
        let dedicated = "groups groups-synced";
        assert_eq!(time(dedicated, 2), time(dedicated, 1) * 2 + jvm * 2);
    }
}
