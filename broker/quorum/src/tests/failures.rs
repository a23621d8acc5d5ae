//! Commands and heartbeats in a cluster whose nodes die, hang and stop.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use penstock_metadata::BrokerState;

use super::cluster::*;
use super::*;

/// Longer than any test waits, so that silence fences nobody.
const ENDLESS_SESSION: &str = "broker.session.timeout.ms=600000";

#[test]
fn any_node_takes_a_command_and_answers_after_its_own_image_has_it() {
    let mut cluster = Cluster::running(&[]);
    cluster.start(&[4]);
    for (id, node) in &cluster.nodes {
        let (sender, answer) = mpsc::channel();
        let latest = node.image.clone();
        let name = format!("from-{id}");
        node.controller
            .handle()
            .submit(create(&name), move |result| {
                sender
                    .send((result, latest.lock().unwrap().clone()))
                    .unwrap();
            });
        let (result, image) = answer.recv_timeout(DEADLINE).unwrap();
        assert_eq!(
            result.unwrap(),
            (Outcome::Topics(vec![Ok(())]), image.version)
        );
        assert!(image.topic(&name).is_some());
    }
}

#[test]
fn a_killed_leader_is_replaced_and_its_refusals_fence_it() {
    let mut cluster = Cluster::running(&[ENDLESS_SESSION]);
    let [leader, one, other] = cluster.roles();
    cluster.kill(leader);
    cluster.await_broker_state(one, leader, BrokerState::Fenced);
    cluster.await_broker_state(one, other, BrokerState::Active);

    cluster.start(&[leader]);
    cluster.start_broker(leader);
    let [leader, follower, _] = cluster.roles();
    cluster.kill(follower);
    cluster.await_broker_state(leader, follower, BrokerState::Fenced);
}

#[test]
fn a_hung_leader_is_replaced_and_fenced_and_comes_back() {
    let cluster = Cluster::running(&[]);
    let [leader, other, _] = cluster.roles();
    let hung = cluster.nodes[&leader].hang();
    cluster.await_broker_state(other, leader, BrokerState::Fenced);
    cluster.nodes[&other].run_with_retries(create("second"));
    drop(hung);
    cluster.await_broker_state(other, leader, BrokerState::Active);
    cluster.agree_on("second");
}

#[test]
fn a_broker_is_fenced_while_it_is_unhealthy() {
    let cluster = Cluster::running(&["broker.session.timeout.ms=500"]);
    let healthy = Arc::new(AtomicBool::new(false));
    let flag = healthy.clone();
    let node = &cluster.nodes[&2];
    let epoch = node.image().brokers[&NodeId(2)].epoch;
    node.controller
        .handle()
        .start_heartbeats(NodeId(2), epoch, move || flag.load(Ordering::Relaxed));
    cluster.await_broker_state(1, 2, BrokerState::Fenced);
    healthy.store(true, Ordering::Relaxed);
    cluster.await_broker_state(1, 2, BrokerState::Active);
}

#[test]
fn a_stopping_leader_hands_over() {
    let mut cluster = Cluster::running(&[]);
    let [leader, one, other] = cluster.roles();
    // Only a handover can now give the quorum a new leader.
    for id in [one, other] {
        cluster.nodes[&id].visit(|node| {
            node.voter
                .as_ref()
                .unwrap()
                .raft
                .runtime_config()
                .elect(false)
        });
    }
    cluster.nodes.remove(&leader).unwrap().controller.stop();
    cluster.nodes[&one].run_with_retries(create("second"));
    cluster.agree_on("second");
}

#[test]
fn stalled_disks_cause_no_election_and_no_fencing() {
    let cluster = Cluster::running(&[]);
    let [leader, ..] = cluster.roles();
    let term = cluster.term(leader);
    let stall = |node: &Node| node.visit(|node| node.voter.as_ref().unwrap().log.stall());
    let stalls: Vec<_> = cluster.nodes.values().map(stall).collect();
    let answer = cluster.nodes[&leader]
        .submit_all([create("second")])
        .remove(0);
    assert!(
        matches!(answer, Err(ControllerError::Unavailable)),
        "{answer:?}"
    );
    assert!(cluster.status(leader).leads);
    drop(stalls);
    cluster.agree_on("second");
    assert_eq!([1, 2, 3].map(|id| cluster.term(id)), [term; 3]);
    let log = std::fs::read(cluster.nodes[&leader].dir.metadata_log()).unwrap();
    assert!(!String::from_utf8_lossy(&log).contains("Fence"));
}

#[test]
fn a_leader_without_a_majority_commits_nothing_and_loses_what_it_logged() {
    let mut cluster = Cluster::running(&[]);
    let [leader, one, other] = cluster.roles();
    cluster.kill(one);
    cluster.kill(other);
    let answer = cluster.nodes[&leader]
        .submit_all([create("lost")])
        .remove(0);
    assert!(
        matches!(answer, Err(ControllerError::Unavailable)),
        "{answer:?}"
    );
    cluster.kill(leader);
    cluster.start(&[one, other]);
    cluster.nodes[&one].run_with_retries(create("second"));
    cluster.start(&[leader]);
    cluster.agree_on("second");
    assert!(cluster.nodes[&leader].image().topic("lost").is_none());
}

#[test]
fn a_command_whose_answer_is_lost_is_not_sent_again() {
    let mut cluster = Cluster::running(&[]);
    cluster.start(&[4]);
    let [leader, one, other] = cluster.roles();
    let stall = |id| cluster.nodes[&id].visit(|node| node.voter.as_ref().unwrap().log.stall());
    let stalls = [one, other].map(stall);
    let (sender, answer) = mpsc::channel();
    let handle = cluster.nodes[&4].controller.handle();
    handle.submit(Command::AllocateProducerIds, move |result| {
        drop(sender.send(result))
    });
    eventually("a follower has the command", || {
        let entries = cluster.nodes[&one].visit(|node| {
            let mut log = node.voter.as_ref().unwrap().log.clone();
            let read = openraft::RaftLogReader::try_get_log_entries(&mut log, ..);
            format!("{:?}", futures_util::FutureExt::now_or_never(read))
        });
        entries.contains("AllocateProducerIds")
    });
    cluster.kill(leader);
    drop(stalls);
    let answer = answer.recv_timeout(DEADLINE).unwrap();
    assert!(
        matches!(answer, Err(ControllerError::Unavailable)),
        "{answer:?}"
    );
    cluster.nodes[&4].run_with_retries(create("second"));
    let Outcome::ProducerIds(next) = cluster.nodes[&4].run(Command::AllocateProducerIds) else {
        panic!("another outcome")
    };
    assert!(BTreeSet::from([0, 1000]).contains(&next.start), "{next:?}");
}

#[test]
fn the_leaders_heartbeats_leave_a_followers_route_alone() {
    let cluster = Cluster::running(&[]);
    eventually("three heartbeats pass without a search", || {
        let follower = &cluster.nodes[&cluster.roles()[1]];
        let route = follower.visit(|node| node.route.subscribe());
        let last_contact =
            || follower.visit(|node| node.voter.as_ref().unwrap().metrics().last_leader_contact);
        for _ in 0..3 {
            let before = last_contact();
            eventually("a heartbeat", || last_contact() != before);
        }
        !route.has_changed().unwrap()
    });
}
