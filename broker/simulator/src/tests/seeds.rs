//! Runs under random faults.

use std::rc::Rc;

use fastrand::Rng;
use futures_util::future::{join, join_all};
use penstock_node::partition::Acks;

use crate::cluster::{Cluster, RunReport, Trace};
use crate::faults::FAULTS;
use crate::ms;
use crate::plan::Plan;
use crate::producer::{ACKS_ALL, Producer};
use crate::seed_runner::run_seeds;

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

fn run(seed: u64, trace: Trace) -> RunReport {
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
            cluster.inject_faults(ms(4000)).await;
            join(cluster.heal(), join_all(producers)).await;
            cluster.check_outcome().await;
        },
    )
}

#[test]
fn the_cluster_keeps_its_promises_under_random_faults() {
    let totals = run_seeds(DEFAULT_SEEDS, run);
    let runs = totals.runs;
    if runs >= DEFAULT_SEEDS {
        for what in FAULTS.iter().map(|fault| fault.name).chain(EVENTS) {
            assert!(totals.of(what) >= runs / 50, "too few: {what}");
        }
        assert!(
            totals.of("records acknowledged") >= runs * 100
                && totals.of("records read") >= runs * 100
        );
        assert!(totals.of("runs that may lose nothing") >= runs * 3 / 4);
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
