//! A voter whose disk hangs or fails, while the others' are sound.

use std::fs;

use super::cluster::*;
use super::*;
use crate::DiskFault;

fn stall(node: &Node) -> mpsc::Sender<()> {
    node.visit(|node| node.voter.as_ref().unwrap().log.stall())
}

fn fault(cluster: &Cluster, id: i32) -> Option<DiskFault> {
    cluster.status(id).disk.fault
}

/// Leaves a handover as the only way for the quorum to get a new leader.
fn forbid_elections(cluster: &Cluster) {
    for node in cluster.nodes.values() {
        node.visit(|node| {
            node.voter
                .as_ref()
                .unwrap()
                .raft
                .runtime_config()
                .elect(false)
        });
    }
}

#[test]
fn a_leader_whose_disk_hangs_hands_over_and_still_gets_the_metadata() {
    let cluster = Cluster::running(&[]);
    let [leader, one, other] = cluster.roles();
    forbid_elections(&cluster);
    let hung = stall(&cluster.nodes[&leader]);
    eventually("another voter leads", || {
        cluster.status(one).leads || cluster.status(other).leads
    });
    assert_eq!(fault(&cluster, leader), Some(DiskFault::Hung));
    cluster.nodes[&leader].run_with_retries(create("second"));
    cluster.agree_on("second");

    drop(hung);
    eventually("its own log has caught up", || {
        cluster.nodes[&leader].visit(|node| node.local.image().topic("second").is_some())
    });
    assert_eq!(fault(&cluster, leader), None);
}

#[test]
fn a_leader_whose_disk_hangs_hands_over_in_one_election_while_changes_keep_coming() {
    let cluster = Cluster::running(&[]);
    let [leader, one, other] = cluster.roles();
    forbid_elections(&cluster);
    let term = cluster.term(leader);
    let _hung = stall(&cluster.nodes[&leader]);
    eventually("another voter leads", || {
        for id in [one, other] {
            let handle = cluster.nodes[&id].controller.handle();
            handle.submit(Command::AllocateProducerIds, drop);
        }
        cluster.status(one).leads || cluster.status(other).leads
    });
    assert_eq!(cluster.term(one), term + 1);
}

#[test]
fn a_leader_whose_disk_hangs_keeps_the_lead_if_no_majority_could_elect_another() {
    let mut cluster = Cluster::running(&[]);
    let [leader, one, other] = cluster.roles();
    forbid_elections(&cluster);
    cluster.kill(other);
    let term = cluster.term(leader);
    let _hung = stall(&cluster.nodes[&leader]);
    eventually("the fault is found", || fault(&cluster, leader).is_some());
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(cluster.term(one), term);
}

#[test]
fn a_leader_whose_disk_is_only_slow_keeps_the_lead() {
    let cluster = Cluster::running(&[]);
    let [leader, ..] = cluster.roles();
    forbid_elections(&cluster);
    let term = cluster.term(leader);
    let writes = [(); 4].map(|()| stall(&cluster.nodes[&leader]));
    for write in writes {
        std::thread::sleep(Duration::from_secs(1));
        eventually("the disk is slow", || cluster.status(leader).disk.is_slow);
        drop(write);
    }
    cluster.nodes[&leader].run_with_retries(create("second"));
    assert_eq!([1, 2, 3].map(|id| cluster.term(id)), [term; 3]);
}

#[test]
fn a_leader_whose_disk_fails_hands_over_and_goes_on_without_a_vote() {
    let cluster = Cluster::running(&[]);
    let [leader, one, _] = cluster.roles();
    // With this in the way the folder never seems to work again, which would end the process.
    fs::create_dir(cluster.folder(leader).join("quorum/probe.new")).unwrap();
    cluster.nodes[&leader].visit(|node| node.voter.as_ref().unwrap().log.fail());
    eventually("it has stepped aside", || !cluster.status(leader).leads);
    cluster.nodes[&one].run_with_retries(create("second"));
    cluster.nodes[&leader].run_with_retries(create("third"));
    cluster.agree_on("third");
    assert_eq!(fault(&cluster, leader), Some(DiskFault::Failed));
}
