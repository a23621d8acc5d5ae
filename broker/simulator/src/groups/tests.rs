//! Seeded runs of the groups, and a directed test of a deposed coordinator.

use std::rc::Rc;

use fastrand::Rng;
use penstock_metadata::NodeId;

use super::group::{Group, OFFSETS, Protocol};
use super::member::Member;
use super::{check_outcome, create_topic, plan, play};
use crate::cluster::{Cluster, RunReport, Trace};
use crate::ms;
use crate::network::QUORUM;
use crate::seed_runner::run_seeds;

const DEFAULT_SEEDS: u64 = 100;

/// What must happen in a hundred runs, and how often, for them to have tested anything.
const EVENTS: [(&str, u64); 13] = [
    ("commits acknowledged", 3000),
    ("commits fenced", 20),
    ("commits of unknown outcome", 50),
    ("coordinators moved under faults", 50),
    ("groups judged", 190),
    ("heartbeats answered by the deposed", 5),
    ("members cut off", 20),
    ("members paused", 20),
    ("members that died", 20),
    ("members that left", 20),
    ("offset fetches", 1000),
    ("sessions lapsed", 50),
    ("tenures", 1000),
];

fn run(seed: u64, trace: Trace) -> RunReport {
    let mut rng = Rng::with_seed(seed);
    Cluster::run(plan(&mut rng), rng, trace, play)
}

#[test]
fn groups_keep_their_promises_while_brokers_and_members_fail() {
    let totals = run_seeds(DEFAULT_SEEDS, run);
    let hundreds = totals.runs / 100;
    for (what, least) in EVENTS {
        assert!(totals.of(what) >= least * hundreds, "too few: {what}");
    }
}

#[test]
fn a_seed_gives_the_same_groups_every_time() {
    let [first, second] = [1; 2].map(|seed| run(seed, Trace::Keep).trace);
    assert!(first.len() > 100 && first == second);
}

#[test]
fn a_deposed_coordinator_gives_no_old_offsets() {
    let scenario = async |cluster: &Rc<Cluster>| {
        create_topic(cluster);
        let group = Group::new("outsiders", Protocol::Classic);
        let mut client = Member::new(cluster, &group, 100);
        client.generation = -1;
        client.started = [0].into();
        let leader = || cluster.committed(OFFSETS).leader;
        let mut commit_at = async |node| {
            cluster.sleep(ms(300)).await;
            client.coordinator = node;
            client.commit().await;
        };
        let old = NodeId(1);
        commit_at(Some(old)).await;
        cluster.cut(old, QUORUM, ms(60_000), true);
        cluster.cut(QUORUM, old, ms(60_000), true);
        let has_moved = || leader().is_some_and(|node| node != old);
        cluster.until("another node leads", has_moved).await;
        commit_at(leader()).await;
        assert_eq!(cluster.counted("commits acknowledged"), 2);

        for node in [Some(old), leader()] {
            cluster.sleep(ms(1)).await;
            client.coordinator = node;
            client.fetch(false).await;
        }
        check_outcome(cluster, &group);
        assert_eq!(cluster.counted("offset fetches"), 1);
    };
    let mut rng = Rng::with_seed(1);
    Cluster::run(plan(&mut rng), rng, Trace::Off, scenario);
}
