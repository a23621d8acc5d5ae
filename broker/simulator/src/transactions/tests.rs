//! Seeded runs of transactions, and a power cut at every step of a commit.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::panic::catch_unwind;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use penstock_metadata::NodeId;

use super::fixture::{Fixture, STREAMS};
use super::processor::Processor;
use super::{plan, play, with_transaction_topics};
use crate::cluster::{Cluster, RunReport, Trace};
use crate::ms;
use crate::plan::Plan;
use crate::seed_runner::run_seeds;

const DEFAULT_SEEDS: u64 = 30;

/// What must happen in each run, on average, for the runs to have tested anything.
const EVENTS: [(&str, f64); 9] = [
    ("aborts", 5.0),
    ("batches left behind", 2.0),
    ("commits", 10.0),
    ("late requests to the coordinator", 1.0),
    ("late writes", 2.0),
    ("outputs read", 30.0),
    ("producers that died", 0.5),
    ("runs judged", 0.75),
    ("zombies fenced", 0.5),
];

fn run(seed: u64, trace: Trace) -> RunReport {
    let mut rng = Rng::with_seed(seed);
    Cluster::run(plan(&mut rng), rng, trace, play)
}

#[test]
fn each_input_takes_effect_once_while_brokers_and_producers_fail() {
    let totals = run_seeds(DEFAULT_SEEDS, run);
    let runs = totals.runs;
    for (what, least) in EVENTS.into_iter().filter(|_| runs >= DEFAULT_SEEDS) {
        assert!(
            totals.of(what) as f64 >= least * runs as f64,
            "too few: {what}"
        );
    }
}

#[test]
fn a_seed_gives_the_same_transactions_every_time() {
    let [first, second] = [1; 2].map(|seed| run(seed, Trace::Keep).trace);
    assert!(first.len() > 100 && first == second);
}

/// Cuts the power of `victims` once brokers have sent `step` messages since the request to commit.
/// Returns whether the transaction took effect, or `None` if the commit had fewer steps.
fn cut_commit(stream: usize, victims: &'static [i32], step: u64) -> Option<bool> {
    let outcome = Rc::new(Cell::new(None));
    let result = outcome.clone();
    let scenario = async move |cluster: &Rc<Cluster>| {
        // Nothing is late or repeated, so that each step is the same in every run.
        cluster.is_healing.set(true);
        let fixture = Fixture::new(cluster);
        let mut processor = Processor::new(&fixture, STREAMS[stream]);
        processor.start(None).await.unwrap();
        let transaction = processor.write().await.unwrap();
        let sent = || cluster.counted("messages sent") + cluster.counted("peer messages sent");
        let goal = sent() + step;
        let deadline = cluster.now() + ms(20);
        processor.commit_and_die(transaction);
        while sent() < goal {
            if cluster.now() > deadline {
                return;
            }
            cluster.sleep(Duration::from_micros(20)).await;
        }
        victims
            .iter()
            .for_each(|node| cluster.cut_power(NodeId(*node)));
        cluster.sleep(ms(1500)).await;
        cluster.settle().await;
        result.set(Some(
            fixture.check_outcome().await[&STREAMS[stream].number] == 1,
        ));
    };
    Cluster::run(
        with_transaction_topics(Plan::plain()),
        Rng::with_seed(1),
        Trace::Off,
        scenario,
    );
    outcome.get()
}

#[test]
fn a_power_cut_at_any_step_of_a_commit_leaves_all_of_it_or_none() {
    // Node 2 is the coordinator. Node 3 leads one output, and node 1 the other and the offsets.
    let cases: [(usize, &[i32]); 4] = [(0, &[2]), (1, &[1]), (1, &[2, 3]), (0, &[1, 2, 3])];
    for (stream, victims) in cases {
        let cut = |step| {
            catch_unwind(|| cut_commit(stream, victims, step))
                .unwrap_or_else(|_| panic!("a cut of {victims:?} at step {step}"))
        };
        let outcomes: Vec<_> = (0..).map_while(cut).collect();
        assert!(outcomes.len() > 20, "{victims:?}: {outcomes:?}");
        let kinds = BTreeSet::from_iter(&outcomes).len();
        assert_eq!(
            kinds == 2,
            victims.contains(&2),
            "{victims:?}: {outcomes:?}"
        );
    }
}
