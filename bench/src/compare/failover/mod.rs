//! `failover`: how long writes with `acks=all` pause when one of three nodes fails or stops.
//!
//! The pauses are mostly timeouts, so each broker keeps its default ones, and no JVM is warmed.

mod writer;

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use penstock_client::{Partition, PartitionId};
use penstock_harness::Wait;
use rustix::process::Signal;

use self::writer::Writer;
use super::catalog::Shape;
use super::cluster_view::Informant;
use super::load_plan::REPLICAS;
use super::pause::pause;
use super::runner::Runner;
use super::side::Side;
use super::target::Target;
use crate::cluster::{Cluster, Topic};
use crate::error::Error;

pub(super) const FAULTS: &[Shape] = &[
    Shape::named("kill"),
    Shape::named("hang"),
    Shape::named("sigterm"),
];
/// About how long it takes for every node to suffer a fault once.
pub(super) const ROUND: Duration = Duration::from_secs(25);

const NODES: i32 = REPLICAS as i32;
const PARTITIONS: u32 = 6;
const WAIT: Wait = Wait {
    patience: Duration::from_secs(120),
    interval: Duration::from_millis(20),
};
/// Writes are watched for this long after they resume, in case they pause again.
const AFTERMATH: Duration = Duration::from_secs(1);
/// This only shortens the wait between faults.
const PROMPT_REBALANCE: (&str, &str) = ("leader.imbalance.check.interval.seconds", "1");

#[derive(Clone, Copy)]
struct Fault {
    signal: Signal,
    longest_pause_s: f64,
}

/// A cluster that is being written to.
struct Experiment<'a, 'r> {
    runner: &'a mut Runner<'r>,
    cluster: &'a mut Cluster,
    /// Their addresses, in order of node id from 1.
    brokers: &'a [String],
    writers: &'a [Writer<'a>],
}

pub(super) fn failover(runner: &mut Runner<'_>, shape: Shape) -> Result<(), Error> {
    let fault = |signal, longest_pause_s| Fault {
        signal,
        longest_pause_s,
    };
    let fault = match shape.name {
        "kill" => fault(Signal::KILL, 3.0),
        "hang" => fault(Signal::STOP, 6.0),
        _ => fault(Signal::TERM, 0.5),
    };
    for &side in runner.plan.sides() {
        let mut cluster = runner.start_cluster(side, REPLICAS, &[PROMPT_REBALANCE])?;
        measure(runner, &mut cluster, side, fault).map_err(|error| cluster.explain(error))?;
    }
    Ok(())
}

fn measure(
    runner: &mut Runner<'_>,
    cluster: &mut Cluster,
    side: Side,
    fault: Fault,
) -> Result<(), Error> {
    let mut load = runner.load(1, 1).replicated().by_default_of(side);
    load.workload.partitions = PARTITIONS;
    let mut topic = Topic::new(&cluster.bootstrap());
    topic.create(&load.workload, runner.stop)?;
    let brokers = Vec::from_iter(cluster.brokers().iter().map(|it| it.0.to_string()));
    let partitions = (0..PARTITIONS as i32).map(|index| PartitionId::new(&topic.name, index));
    let writers = Vec::from_iter(partitions.map(|id| Writer::new(&brokers, id)));
    let repeats = runner.plan.repeats;
    let mut experiment = Experiment {
        runner,
        cluster,
        brokers: &brokers,
        writers: &writers,
    };
    thread::scope(|scope| {
        for writer in &writers {
            scope.spawn(|| writer.run());
        }
        let outcome = (0..repeats).try_for_each(|_| experiment.round(side, fault));
        writers.iter().for_each(Writer::finish);
        outcome
    })
}

impl Experiment<'_, '_> {
    /// Has every node suffer `fault` once.
    fn round(&mut self, side: Side, fault: Fault) -> Result<(), Error> {
        let mut remaining = BTreeSet::from_iter(1..=NODES);
        while let Some(&lowest) = remaining.first() {
            self.await_preferred_leaders()?;
            self.await_writes()?;
            let quorum = || self.ask(lowest).quorum().ok();
            let leader = self.wait_for("the quorum to have a leader", quorum)?.leader;
            // The quorum's leader goes first, or leadership could move away from every fault.
            let node = *remaining.get(&leader).unwrap_or(&lowest);
            remaining.remove(&node);
            let pause_s = self.inflict(node, fault.signal)?.as_secs_f64();
            let limit = Target::AlwaysAtMost(fault.longest_pause_s);
            let mut samples = vec![("pause s", pause_s, Some(limit))];
            if node == leader {
                samples.push(("pause s, of the quorum's leader", pause_s, None));
            }
            self.runner.note(side, &samples)?;
        }
        Ok(())
    }

    /// Gives the longest pause in writes from the signal on, and brings the node back.
    fn inflict(&mut self, node: i32, signal: Signal) -> Result<Duration, Error> {
        self.take_longest_gap();
        self.cluster.signal_node(node as usize, signal);
        let other = node % NODES + 1;
        self.wait_for(&format!("node {node} to leave every ISR"), || {
            self.all_partitions(other, |partition| !partition.in_sync.contains(&node))
        })?;
        self.await_writes()?;
        pause(AFTERMATH, self.runner.stop)?;
        self.await_writes()?;
        let longest = self.take_longest_gap();
        if signal == Signal::STOP {
            self.cluster.signal_node(node as usize, Signal::CONT);
        } else {
            self.cluster.restart_node(node as usize, self.runner.stop)?;
        }
        Ok(longest)
    }

    fn take_longest_gap(&self) -> Duration {
        let gaps = self.writers.iter().map(Writer::take_longest_gap);
        gaps.max().unwrap_or_default()
    }

    /// Every broker is asked, since any one may be behind in its metadata.
    fn await_preferred_leaders(&self) -> Result<(), Error> {
        let is_settled = |it: &Partition| {
            it.in_sync.len() == it.replicas.len() && it.leader.as_ref() == it.replicas.first()
        };
        self.wait_for("full ISRs and the preferred leaders", || {
            (1..=NODES).try_for_each(|node| self.all_partitions(node, is_settled))
        })
    }

    /// Waits for two more acknowledgements each, since the first may be of an earlier request.
    fn await_writes(&self) -> Result<(), Error> {
        let goals = Vec::from_iter(self.writers.iter().map(|it| it.acknowledged() + 2));
        self.wait_for("writes to every partition", || {
            let mut writers = self.writers.iter().zip(&goals);
            (writers.all(|(writer, &goal)| writer.acknowledged() >= goal)).then_some(())
        })
    }

    /// `Some` if `node` knows of the partitions, and says that each is as `holds` wants it.
    fn all_partitions(&self, node: i32, holds: impl Fn(&Partition) -> bool) -> Option<()> {
        let partitions = self.ask(node).view().ok()?.partitions;
        (!partitions.is_empty() && partitions.values().all(holds)).then_some(())
    }

    fn ask(&self, node: i32) -> Informant {
        Informant::new(&self.brokers[node as usize - 1], Duration::from_secs(1))
    }

    fn wait_for<T>(&self, what: &str, find: impl Fn() -> Option<T>) -> Result<T, Error> {
        let is_stopped = || self.runner.stop.load(Relaxed);
        let mut found = None;
        WAIT.until(|| {
            found = find();
            found.is_some() || is_stopped()
        });
        if is_stopped() {
            return Err(Error::Interrupted);
        }
        found.ok_or_else(|| Error::Broker(format!("waited {:?} in vain for {what}", WAIT.patience)))
    }
}
