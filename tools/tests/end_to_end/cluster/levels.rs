//! A cluster is rolled from one feature level to the next, under load.
//!
//! One program plays both releases: the earlier one is this one with `feature.level.max=1`.

use std::fs;

use super::nodes::{ALL, Cluster, Role};
use super::writer::Writer;
use crate::broker::wait_until;
use crate::monitoring::listener::Listener;

const METRICS: &str = "metrics.listener=127.0.0.1:0";
const EARLIER: &str = "feature.level.max=1";
const LATER: &str = "feature.level.max=2";
const REFUSAL: &str = "the cluster is at feature level 2, and this node offers levels 1 to 1";

fn gauge(cluster: &Cluster, id: i32, name: &str) -> f64 {
    Listener::ready(&cluster[id]).scrape().get(name)
}

fn roll(cluster: &mut Cluster, writer: &Writer, id: i32, release: &str) {
    cluster.terminate(id);
    writer.wait_for_progress();
    cluster.restart_with(&[id], &[release]);
    cluster.wait_until_in_sync(&writer.topic);
    writer.wait_for_progress();
}

/// Takes a replica from a new partition, and says whether the quorum has stored an order
/// in the form of level 2, which has the replicas that stay read their logs through.
fn shrinking_verifies(cluster: &Cluster) -> bool {
    let topic = cluster.create(&[&ALL], &[]);
    assert_eq!(cluster.driver(1).reassign(&topic, 0, Some(&[1, 2])), 0);
    cluster.wait_for(&topic, "the replica to be removed", |all| {
        all[0].replicas == [1, 2]
    });
    let log = fs::read(cluster[1].folder().join("quorum/log")).unwrap();
    String::from_utf8_lossy(&log).contains("\"verifies\":true")
}

#[test]
fn the_level_rises_with_the_last_node_of_a_roll_and_then_refuses_an_earlier_release() {
    let mut cluster = Cluster::of(&[(Role::Both, &[super::PATIENT, METRICS, EARLIER][..]); 3]);
    let writer = Writer::start(&cluster);
    // Until the last node is upgraded, any other can go back.
    for (id, release, max) in [
        (1, LATER, 2.0),
        (1, EARLIER, 1.0),
        (1, LATER, 2.0),
        (2, LATER, 2.0),
    ] {
        roll(&mut cluster, &writer, id, release);
        let offered = gauge(&cluster, id, r#"feature_level_offered{bound="max"}"#);
        assert_eq!(offered, max);
        assert_eq!(ALL.map(|id| gauge(&cluster, id, "feature_level")), [1.0; 3]);
    }
    assert!(!shrinking_verifies(&cluster));

    roll(&mut cluster, &writer, 3, LATER);
    wait_until("every node to have level 2", || {
        ALL.map(|id| gauge(&cluster, id, "feature_level")) == [2.0; 3]
    });
    assert!(shrinking_verifies(&cluster));

    // The node's own files refuse it first, and once those are gone, its peers do.
    cluster.terminate(3);
    for is_wiped in [false, true] {
        if is_wiped {
            cluster.wipe(3);
        }
        let node = cluster.take_down(3);
        node.respawn(&[EARLIER]);
        assert!(!node.wait_for_exit().success());
        node.wait_for_log(&[REFUSAL]);
        writer.wait_for_progress();
    }
    cluster.restart_with(&[3], &[LATER]);
    writer.verify(&cluster);
}
