//! Forming a cluster, joining it, and rebuilding it.

use std::fs;

use penstock_metadata::BrokerState;

use super::cluster::*;
use super::*;
use crate::Recovery;
use crate::raft::voter::ENTRIES_PER_SNAPSHOT;
use crate::store::mirror::copy_of;

#[test]
fn a_cluster_forms_only_once_all_its_voters_run() {
    let mut cluster = Cluster::new(&[]);
    let early = [1, 2].map(|id| begin(cluster.config(id)));
    assert_waiting(&[&early[0], &early[1]]);
    cluster.start(&[3]);
    early.into_iter().for_each(|start| cluster.finish(start));
    for node in cluster.nodes.values() {
        assert_eq!(node.dir.cluster_id(), cluster.nodes[&1].dir.cluster_id());
        assert_eq!(node.image().founders, [1, 2, 3].map(NodeId).into());
    }
}

#[test]
fn a_founder_that_is_only_a_controller_says_so() {
    let mut cluster = Cluster::new(&[]);
    let only = [
        "process.roles=controller".to_owned(),
        format!("listeners=CONTROLLER://{}", cluster.address(3)),
    ];
    let controller = begin(cluster.config_with(3, &only));
    cluster.start(&[1, 2]);
    cluster.finish(controller);
    cluster.start_broker(1);
    assert!(!cluster.nodes[&1].image().is_formed());
    cluster.start_broker(2);
    assert!(cluster.nodes[&2].image().is_formed());
}

#[test]
fn bootstrap_servers_start_one_cluster_which_the_others_join() {
    let mut cluster = Cluster::new(&["controller.quorum.voters="]);
    let through = |cluster: &Cluster, id, server| {
        let servers = format!(
            "controller.quorum.bootstrap.servers={}",
            cluster.address(server)
        );
        begin(cluster.config_with(id, &[servers]))
    };
    // Nodes 3 and 4 are told only of nodes that don't lead.
    let starts = [(4, 3), (3, 2), (2, 1), (1, 1)].map(|(id, server)| through(&cluster, id, server));
    starts.into_iter().for_each(|start| cluster.finish(start));
    cluster.start_broker(4);
    cluster.nodes[&4].run_with_retries(create("t"));
    cluster.agree_on("t");
    assert_eq!(cluster.voters(1).len(), 3);
}

#[test]
fn a_lone_node_grows_into_a_cluster_and_cannot_go_back() {
    let mut cluster = Cluster::new(&[]);
    let lone = Node::start(&cluster.folder(1));
    lone.register();
    lone.run(create("old"));
    drop(lone);
    cluster.start(&[1, 2, 3]);
    cluster.agree_on("old");
    assert_eq!(cluster.voters(1).len(), 3);
    cluster.kill(1);
    assert_start_refused(settings(&cluster.folder(1), &[]), "a cluster of one");
}

#[test]
fn a_wiped_voter_takes_the_place_of_its_old_id() {
    let mut cluster = Cluster::running(&[]);
    let old = cluster.status(1).id;
    cluster.wipe(1);
    cluster.start(&[1]);
    assert!(cluster.nodes[&1].image().topic("first").is_some());
    let ids = [1, 2, 3].map(|id| cluster.status(id).id);
    assert_ne!(ids[0], old);
    assert_eq!(cluster.voters(1), ids);

    cluster.kill(2);
    cluster.nodes[&1].run_with_retries(create("second"));
    cluster.agree_on("second");
}

#[test]
fn a_second_process_cannot_take_a_running_voters_place() {
    let cluster = Cluster::running(&[]);
    let before = cluster.voters(1);
    let [_, victim, _] = cluster.roles();
    let lines = [
        "controller.quorum.voters=".to_owned(),
        format!("controller.quorum.bootstrap.servers={}", cluster.address(1)),
        "listeners=PLAINTEXT://127.0.0.1:0,CONTROLLER://127.0.0.1:0".to_owned(),
        format!("node.id={victim}"),
    ];
    assert_start_refused(settings(&cluster.folder(9), &lines), "node.id is in use");
    assert_eq!(cluster.voters(1), before);
}

#[test]
fn a_broker_that_does_not_vote_follows_the_quorum_through_a_change_of_leader() {
    let mut cluster = Cluster::running(&[]);
    cluster.start(&[4]);
    assert!(cluster.nodes[&4].image().topic("first").is_some());
    cluster.start_broker(4);
    let [leader, other, _] = cluster.roles();
    cluster.kill(leader);
    cluster.nodes[&4].run_with_retries(create("second"));
    cluster.agree_on("second");
    assert_eq!(cluster.voters(other).len(), 3);

    cluster.kill(4);
    cluster.await_broker_state(other, 4, BrokerState::Fenced);
    assert_start_refused(
        settings(&cluster.folder(4), &["node.id=4".into()]),
        "quorum is elsewhere",
    );
    cluster.start(&[4]);
    cluster.agree_on("second");
}

#[test]
fn nodes_that_are_behind_the_log_get_a_snapshot() {
    let mut cluster = Cluster::running(&[]);
    cluster.start(&[4]);
    let [leader, behind, _] = cluster.roles();
    cluster.kill(behind);
    let hung = cluster.nodes[&4].hang();
    let log = cluster.nodes[&leader].dir.metadata_log();
    eventually("the leader has purged its log", || {
        let commands = (0..ENTRIES_PER_SNAPSHOT / 2).map(|_| Command::AllocateProducerIds);
        cluster.nodes[&leader].submit_all(commands);
        !String::from_utf8_lossy(&fs::read(&log).unwrap()).contains("FormCluster")
    });
    cluster.nodes[&leader].run_with_retries(create("second"));
    drop(hung);
    cluster.start(&[behind]);
    cluster.agree_on("second");
    assert!(cluster.nodes[&behind].dir.metadata_snapshot().exists());
    cluster.kill(behind);
    cluster.start(&[behind]);
    cluster.agree_on("second");
}

#[test]
fn two_wiped_voters_wait_until_the_survivor_is_recovered() {
    let mut cluster = Cluster::running(&[]);
    cluster.start(&[4]);
    let before = cluster.nodes[&3].image();
    assert!(
        Recovery::plan(&cluster.config(3))
            .unwrap_err()
            .to_string()
            .contains("another process")
    );
    cluster.kill(4);
    cluster.wipe(1);
    cluster.wipe(2);
    assert!(
        Recovery::plan(&cluster.config(1))
            .unwrap_err()
            .to_string()
            .contains("no metadata")
    );
    assert!(!cluster.folder(1).exists());
    let wiped = [1, 2].map(|id| begin(cluster.config(id)));
    assert_waiting(&[&wiped[0], &wiped[1]]);

    cluster.kill(3);
    let log = fs::read(cluster.folder(3).join("quorum/log")).unwrap();
    let recovery = Recovery::plan(&cluster.config(3)).unwrap();
    assert!(
        recovery
            .to_string()
            .contains("1 topic(s), 1 partition(s), and the voters 1, 2, 3")
    );
    let copy = recovery.carry_out().unwrap();
    assert_eq!(fs::read(copy.join("log")).unwrap(), log);

    cluster.start(&[3, 4]);
    wiped.into_iter().for_each(|start| cluster.finish(start));
    cluster.agree_on("first");
    let after = cluster.nodes[&1].image();
    assert_eq!(after.cluster_id, before.cluster_id);
    assert!(
        after
            .brokers
            .values()
            .all(|broker| broker.state == BrokerState::Fenced)
    );
    assert!(cluster.start_broker(3) > before.version as i64 + 1_000_000);
    assert_eq!(cluster.voters(3).len(), 3);
}

#[test]
fn a_voter_that_a_recovery_left_behind_rejoins_with_the_survivors_metadata() {
    let mut cluster = Cluster::running(&[]);
    cluster.kill(3);
    cluster.nodes[&1].run_with_retries(create("lost"));
    cluster.agree_on("lost");
    cluster.wipe(1);
    cluster.kill(2);
    Recovery::plan(&cluster.config(3))
        .unwrap()
        .carry_out()
        .unwrap();
    cluster.start(&[2, 3]);
    cluster.agree_on("first");
    assert!(cluster.nodes[&2].image().topic("lost").is_none());
    assert_eq!(cluster.voters(3).len(), 2);
}

#[test]
fn a_recovery_that_crashes_leaves_the_old_quorum_or_the_new() {
    let mut cluster = Cluster::new(&[]);
    let folder = cluster.folder(1);
    let lone = Node::start(&folder);
    lone.register();
    lone.run(create("t"));
    drop(lone);
    let log = folder.join("quorum/log");
    let snapshot = folder.join("quorum/snapshot");
    let copy = Recovery::plan(&cluster.config(1))
        .unwrap()
        .carry_out()
        .unwrap();
    let old = fs::read(copy.join("log")).unwrap();
    let rebuilt = fs::read(&snapshot).unwrap();
    let new = files::with_header_of(&old, &fs::read(&log).unwrap());
    for has_snapshot in [true, false] {
        // The last record is the purge that follows the snapshot.
        fs::write(&log, &new[..new.len() - 1]).unwrap();
        fs::write(&snapshot, &rebuilt).unwrap();
        for path in [&log, &snapshot] {
            fs::remove_file(copy_of(path)).unwrap();
        }
        if !has_snapshot {
            fs::remove_file(&snapshot).unwrap();
        }
        cluster.start(&[1]);
        let image = cluster.nodes[&1].image();
        assert!(image.topic("t").is_some());
        assert_eq!(image.version > 1_000_000, has_snapshot);
        cluster.kill(1);
    }
}
