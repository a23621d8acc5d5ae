//! `steady`: whether load alone makes three nodes elect, fence, or change a leader or an ISR.
//!
//! Both brokers are asked through the protocol. Epochs count every election and change of leader.
//! Fencings and ISR changes have no count there, so the metadata is read often.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use penstock_client::Partition;

use super::broker_settings::PROMPT_DELETION;
use super::catalog::Shape;
use super::cluster_view::{ClusterView, Informant};
use super::load_plan::{Load, REPLICAS};
use super::runner::Runner;
use super::side::Side;
use super::target::Target;
use super::testbed::{Notes, Testbed};
use crate::cluster::Cluster;
use crate::error::Error;

const READING_INTERVAL: Duration = Duration::from_millis(50);
/// The least that is left of a run for another pass to be made.
const SHORTEST_PASS: Duration = Duration::from_millis(100);

#[derive(Debug, Default, PartialEq)]
struct Events {
    elections: i32,
    fencings: usize,
    leader_changes: i32,
    isr_changes: usize,
}

/// What the passes of one run add up to.
#[derive(Default)]
struct Totals {
    seconds: f64,
    records: u64,
}

pub(super) fn steady(runner: &mut Runner<'_>, _: Shape) -> Result<(), Error> {
    for &side in runner.plan.sides() {
        let settings = match side {
            Side::Penstock => &[][..],
            Side::Kafka => &PROMPT_DELETION,
        };
        let mut cluster = runner.start_cluster(side, REPLICAS, settings)?;
        let outcome = measure(runner, &cluster, side);
        if side == Side::Penstock {
            (cluster.complaints()).for_each(|complaint| runner.warn(side, &complaint));
        }
        outcome.map_err(|error| cluster.explain(error))?;
    }
    Ok(())
}

fn measure(runner: &mut Runner<'_>, cluster: &Cluster, side: Side) -> Result<(), Error> {
    let mut load = runner.load(4, 16).replicated().by_default_of(side);
    load.workload.consumers = 1;
    load.workload.warmup = Duration::ZERO;
    // The last pass's topic is still being deleted while the next one fills.
    load.workload.max_disk /= 4;
    let testbed = Testbed {
        cluster,
        topics: Vec::new(),
        label: format!("steady on {side}"),
        stop: runner.stop,
        longest_rest: Duration::ZERO,
        notes: &mut Notes::default(),
    };
    // An idle topic with a leader on each node stays throughout, so that even a fencing that no
    // reading meets raises a leader epoch.
    let mut idle = load.clone();
    idle.workload.partitions = REPLICAS.into();
    testbed.create(&idle)?;

    let mut watch = Watch::begin(&cluster.bootstrap())?;
    for _ in 0..runner.plan.repeats {
        let mut totals = Totals::default();
        let is_over = AtomicBool::new(false);
        let outcome = thread::scope(|scope| {
            let watching = scope.spawn(|| watch.until(&is_over));
            let passes = run_passes(&testbed, &load, &mut totals);
            is_over.store(true, Relaxed);
            passes.and(watching.join().expect("the watch doesn't panic"))
        });
        // A change of leader fails a pass, and the counts then say why it came.
        let events = std::mem::take(&mut watch.events);
        let none = Some(Target::AlwaysAtMost(0.0));
        let rate = totals.records as f64 / totals.seconds.max(1e-9);
        let samples = [
            ("quorum elections", events.elections.into(), none),
            ("fencings", events.fencings as f64, none),
            ("leader changes", events.leader_changes.into(), none),
            ("ISR changes", events.isr_changes as f64, none),
            ("records a second", rate, None),
            ("seconds under load", totals.seconds, None),
        ];
        if outcome.is_ok() || events != Events::default() {
            runner.note(side, &samples)?;
        }
        outcome?;
    }
    Ok(())
}

/// Makes passes, each on a new topic, until they add up to the load's duration.
fn run_passes(testbed: &Testbed<'_>, load: &Load, totals: &mut Totals) -> Result<(), Error> {
    let mut load = load.clone();
    while load.workload.duration >= SHORTEST_PASS {
        let mut topic = testbed.create(&load)?;
        let reading = testbed.unmeasured(&mut topic, &load)?.reading;
        topic.delete()?;
        totals.seconds += reading.seconds;
        totals.records += reading.records;
        let spent = Duration::from_secs_f64(reading.seconds).max(SHORTEST_PASS);
        load.workload.duration = load.workload.duration.saturating_sub(spent);
    }
    Ok(())
}

/// Follows one broker's view, in which no change is undone by another's being behind.
struct Watch {
    broker: Informant,
    view: ClusterView,
    quorum_epoch: i32,
    events: Events,
}

impl Watch {
    fn begin(address: &str) -> Result<Watch, Error> {
        let mut broker = Informant::new(address, Duration::from_secs(60));
        Ok(Watch {
            view: broker.view()?,
            quorum_epoch: broker.quorum()?.epoch,
            events: Events::default(),
            broker,
        })
    }

    /// Counts events up to a reading that is made after `is_over` was raised.
    fn until(&mut self, is_over: &AtomicBool) -> Result<(), Error> {
        let mut is_last = false;
        while !is_last {
            thread::sleep(READING_INTERVAL);
            is_last = is_over.load(Relaxed);
            let view = self.broker.view()?;
            self.events.add_changes(&self.view, &view);
            self.view = view;
        }
        let epoch = self.broker.quorum()?.epoch;
        self.events.elections += epoch - self.quorum_epoch;
        self.quorum_epoch = epoch;
        Ok(())
    }
}

impl Events {
    fn add_changes(&mut self, before: &ClusterView, after: &ClusterView) {
        let isr = |partition: &Partition| BTreeSet::from_iter(partition.in_sync.clone());
        self.fencings += before.brokers.difference(&after.brokers).count();
        for (id, now) in &after.partitions {
            if let Some(earlier) = before.partitions.get(id) {
                self.leader_changes += now.leader_epoch - earlier.leader_epoch;
                self.isr_changes += usize::from(isr(now) != isr(earlier));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use penstock_client::PartitionId;

    use super::*;

    /// Every broker is in sync. Each partition is given by its index and its leader epoch.
    fn view(brokers: &[i32], partitions: &[(i32, i32)]) -> ClusterView {
        let partitions = partitions.iter().map(|&(index, leader_epoch)| {
            let partition = Partition {
                id: PartitionId::new("load", index),
                leader: Some(1),
                leader_epoch,
                replicas: vec![1, 2, 3],
                in_sync: brokers.to_vec(),
            };
            (partition.id.clone(), partition)
        });
        ClusterView {
            brokers: brokers.iter().copied().collect(),
            partitions: partitions.collect(),
        }
    }

    #[test]
    fn a_fencing_counts_with_what_it_changes_and_new_or_deleted_partitions_do_not() {
        let views = [
            view(&[1, 2, 3], &[(0, 0), (1, 0)]),
            view(&[1, 2, 3], &[(1, 0), (2, 5)]),
            view(&[1, 2], &[(1, 2), (2, 5)]),
            view(&[1, 2, 3], &[(1, 2), (2, 5)]),
        ];
        let mut events = Events::default();
        events.add_changes(&views[0], &views[1]);
        assert_eq!(events, Events::default());
        events.add_changes(&views[1], &views[2]);
        events.add_changes(&views[2], &views[3]);
        let expected = Events {
            elections: 0,
            fencings: 1,
            leader_changes: 2,
            isr_changes: 4,
        };
        assert_eq!(events, expected);
    }
}
