//! Seeded runs of the groups, and a story that chance seldom tells.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;
use std::rc::Rc;

use fastrand::Rng;
use penstock_metadata::NodeId;

use super::group::{Group, OFFSETS, Protocol};
use super::member::Member;
use super::{create_topic, judge, plan, play};
use crate::cluster::{Cluster, Record, Trace};
use crate::ms;
use crate::network::QUORUM;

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

fn run(seed: u64, trace: Trace) -> Record {
    let mut rng = Rng::with_seed(seed);
    Cluster::run(plan(&mut rng), rng, trace, play)
}

fn seeds() -> Range<u64> {
    crate::seeds(DEFAULT_SEEDS)
}

#[test]
fn groups_keep_their_promises_while_brokers_and_members_fail() {
    let trace = Trace::from_environment();
    let (mut totals, mut failed) = (BTreeMap::<_, u64>::new(), Vec::new());
    for seed in seeds() {
        let Ok(record) = catch_unwind(|| run(seed, trace)) else {
            eprintln!("failed with PENSTOCK_TEST_SEED={seed}");
            failed.push(seed);
            continue;
        };
        for (what, count) in record.tally {
            *totals.entry(what).or_default() += count;
        }
    }
    eprintln!("seeds {:?}: {totals:#?}", seeds());
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    let hundreds = (seeds().end - seeds().start) / 100;
    for (what, least) in EVENTS {
        let total = totals.get(what).copied().unwrap_or(0);
        assert!(total >= least * hundreds, "too few: {what}");
    }
}

#[test]
fn a_seed_gives_the_same_groups_every_time() {
    let [first, second] = [1; 2].map(|seed| run(seed, Trace::Keep).trace);
    assert!(first.len() > 100 && first == second);
}

#[test]
fn a_deposed_coordinator_gives_no_old_offsets() {
    let story = async |cluster: &Rc<Cluster>| {
        create_topic(cluster);
        let group = Group::new("outsiders", Protocol::Classic);
        let mut client = Member::new(cluster, &group, 100);
        (client.generation, client.started) = (-1, [0].into());
        let leader = || cluster.committed(OFFSETS).leader;
        let mut commit_at = async |node| {
            cluster.sleep(ms(300)).await;
            client.coordinator = node;
            client.commit().await;
        };
        let old = NodeId(1);
        commit_at(Some(old)).await;
        cluster.cut((old, QUORUM), ms(60_000), true);
        cluster.cut((QUORUM, old), ms(60_000), true);
        let has_moved = || leader().is_some_and(|node| node != old);
        cluster.until("another node leads", has_moved).await;
        commit_at(leader()).await;
        assert_eq!(cluster.counted("commits acknowledged"), 2);

        for node in [Some(old), leader()] {
            cluster.sleep(ms(1)).await;
            client.coordinator = node;
            client.fetch(false).await;
        }
        judge(cluster, &group);
        assert_eq!(cluster.counted("offset fetches"), 1);
    };
    let mut rng = Rng::with_seed(1);
    Cluster::run(plan(&mut rng), rng, Trace::Off, story);
}
