//! Runs under random faults.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;
use std::rc::Rc;

use fastrand::Rng;
use futures_util::future::{join, join_all};
use penstock_node::partition::Acks;

use crate::cluster::{Cluster, Record, Trace};
use crate::faults::FAULTS;
use crate::ms;
use crate::plan::Plan;
use crate::producer::{ACKS_ALL, Producer};

const DEFAULT_SEEDS: u64 = 300;

/// What must happen, besides each kind of fault, for the runs to have tested anything.
const EVENTS: [&str; 28] = [
    "ISR members gained",
    "batches retried",
    "bytes pushed from files",
    "bytes pushed from memory",
    "clean stops finished",
    "elections by comparing logs",
    "elections from the ISR",
    "elections that reported possible loss",
    "fencings and unfencings",
    "fetches refused as corrupt",
    "journals that took records with them",
    "lost replicas given up",
    "messages delayed",
    "messages lost",
    "messages repeated",
    "processes with a failed sync",
    "records compacted away",
    "records forfeited",
    "records that damage took",
    "replicas cut by retention",
    "replicas that lost their cache while it held records",
    "resets asked",
    "runs that end with damage",
    "sequences given up",
    "starts with several shards",
    "tails with damage",
    "tombstones compacted away",
    "truncations asked",
];

fn run(seed: u64, trace: Trace) -> Record {
    let mut rng = Rng::with_seed(seed);
    Cluster::run(
        Plan::random(&mut rng),
        rng,
        trace,
        async |cluster: &Rc<Cluster>| {
            let mut producers = Vec::new();
            for topic in cluster.topics() {
                cluster.spawn(cluster.clone().consume(topic));
                producers.push(cluster.task(Producer::new(cluster, topic, 0, ACKS_ALL).run()));
                let acks = if cluster.chance(0.7) {
                    Acks::Leader
                } else {
                    ACKS_ALL
                };
                producers.push(cluster.task(Producer::new(cluster, topic, 1, acks).run()));
            }
            cluster.inflict_faults(ms(4000)).await;
            join(cluster.heal(), join_all(producers)).await;
            cluster.judge().await;
        },
    )
}

fn seeds() -> Range<u64> {
    crate::seeds(DEFAULT_SEEDS)
}

#[test]
fn the_cluster_keeps_its_promises_under_random_faults() {
    let trace = Trace::from_environment();
    let (mut totals, mut failed) = (BTreeMap::<_, u64>::new(), Vec::new());
    for seed in seeds() {
        match catch_unwind(|| run(seed, trace)) {
            Ok(record) => record
                .tally
                .into_iter()
                .for_each(|(what, count)| *totals.entry(what).or_default() += count),
            Err(_) => {
                eprintln!("failed with PENSTOCK_TEST_SEED={seed}");
                failed.push(seed);
            }
        }
    }
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    eprintln!("seeds {:?}: {totals:#?}", seeds());

    let (runs, total) = (seeds().end - seeds().start, |what| {
        totals.get(what).copied().unwrap_or(0)
    });
    if runs >= DEFAULT_SEEDS {
        for what in FAULTS.iter().map(|fault| fault.0).chain(EVENTS) {
            assert!(total(what) >= runs / 50, "too few: {what}");
        }
        assert!(total("records acknowledged") >= runs * 100 && total("records read") >= runs * 100);
        assert!(total("runs that may lose nothing") >= runs * 3 / 4);
    }
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    let traces = [1, 2, 3].map(|seed| {
        let [first, second] = [seed; 2].map(|seed| run(seed, Trace::Keep).trace);
        assert!(first == second, "seed {seed} gave two traces");
        first
    });
    assert!(traces[0].len() > 100 && traces[0] != traces[1]);
}
