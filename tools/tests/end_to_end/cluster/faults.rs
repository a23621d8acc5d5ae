//! Faults under a producer that keeps writing. None may lose or double a record.
//!
//! Records are acknowledged on every partition before each fault, and again after it.

use super::nodes::{ALL, Cluster, others};
use super::writer::Writer;
use crate::broker::wait_until;

const UNCLEAN: &[&str] = &["unclean election"];

fn wait_until_left_out(cluster: &Cluster, writer: &Writer, id: i32) {
    cluster.wait_for(&writer.topic, "the node to leave every ISR", |all| {
        all.iter().all(|one| one.isr == others(id))
    });
    writer.wait_for_progress();
}

#[test]
fn killing_the_quorums_leader_and_then_each_other_node_loses_nothing() {
    let mut cluster = Cluster::start(&[]);
    let writer = Writer::start(&cluster);
    let first = cluster.quorum_leader();
    for id in [first].into_iter().chain(others(first)) {
        cluster.kill(&[id]);
        wait_until_left_out(&cluster, &writer, id);
        assert_eq!(cluster.count_in_logs(UNCLEAN), 0);
        cluster.restart(&[id]);
        cluster.wait_until_in_sync(&writer.topic);
        writer.wait_for_progress();
    }
    writer.verify(&cluster);
}

#[test]
fn pausing_a_node_loses_nothing_whether_or_not_it_leads_the_quorum() {
    let mut cluster = Cluster::start(&[]);
    let writer = Writer::start(&cluster);
    for leads_quorum in [false, true] {
        let leader = cluster.quorum_leader();
        let id = if leads_quorum {
            leader
        } else {
            others(leader)[0]
        };
        cluster.pause(id);
        wait_until_left_out(&cluster, &writer, id);
        // It wakes believing that it still leads, with produce requests waiting in its sockets.
        cluster.resume(id);
        cluster.wait_until_in_sync(&writer.topic);
        writer.wait_for_progress();
    }
    assert_eq!(cluster.count_in_logs(UNCLEAN), 0);
    writer.verify(&cluster);
}

#[test]
fn a_wiped_node_is_rebuilt_and_votes_again() {
    let mut cluster = Cluster::start(&[]);
    let writer = Writer::start(&cluster);
    let wiped = cluster.quorum_leader();
    cluster.kill(&[wiped]);
    cluster.wipe(wiped);
    cluster.restart(&[wiped]);
    cluster.wait_until_in_sync(&writer.topic);
    writer.wait_for_progress();

    // Now neither the quorum nor any partition can do without it.
    let promotion = format!("node {wiped} has become a voter");
    wait_until(&promotion, || cluster.count_in_logs(&[&promotion]) > 0);
    let next = others(wiped)[0];
    cluster.kill(&[next]);
    wait_until_left_out(&cluster, &writer, next);
    cluster.restart(&[next]);
    assert_eq!(cluster.count_in_logs(UNCLEAN), 0);
    writer.verify(&cluster);
}

#[test]
fn killing_every_node_at_once_loses_nothing() {
    let mut cluster = Cluster::start(&[]);
    let writer = Writer::start(&cluster);
    cluster.kill(&ALL);
    cluster.restart(&ALL);
    writer.verify(&cluster);
    assert_eq!(cluster.count_in_logs(UNCLEAN), 0);
}

#[test]
fn recovery_from_one_disk_of_three_brings_back_what_it_held() {
    let mut cluster = Cluster::start(&[super::PATIENT]);
    let writer = Writer::start(&cluster);
    let survivor = others(cluster.quorum_leader())[0];
    let lost = others(survivor);
    // It dies last, so it is in sync to the end and holds every acknowledged record.
    cluster.kill(&[lost[0], lost[1], survivor]);
    lost.into_iter().for_each(|id| cluster.wipe(id));

    let mut recovery = cluster[survivor].run(&["recover", "--yes"]);
    assert!(recovery.wait().success());
    assert!(recovery.log().contains("lost"), "{}", recovery.log());
    cluster.restart(&ALL);
    writer.verify(&cluster);
}
