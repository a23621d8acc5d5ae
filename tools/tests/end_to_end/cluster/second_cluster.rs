//! A node that lists only itself as voter loses its disk while the rest of its cluster is away.

use std::fs;

use tempfile::tempdir;

use super::nodes::{Cluster, Role};
use crate::batch::Batch;
use crate::broker::eventually;
use crate::driver::Topic;

const MARK: &str = "second-cluster.json";

/// Node 1, and `others` voters that have joined it, with a record in a topic on all of them.
fn grown(others: i32) -> (Cluster, Topic) {
    let mut cluster = Cluster::of(&[(Role::Both, &[])]);
    let seed = cluster.voter_address(1);
    let seed = format!("controller.quorum.bootstrap.servers={seed}");
    for _ in 0..others {
        cluster.join_as(Role::Both, &["controller.quorum.voters=", &seed]);
    }
    let topic = with_record(&cluster, &Vec::from_iter(1..=1 + others));
    (cluster, topic)
}

fn with_record(cluster: &Cluster, replicas: &[i32]) -> Topic {
    let topic = cluster.create(&[replicas], &[]);
    let mut leader = cluster.leader(&topic, 0);
    assert_eq!(leader.produce(&topic, 0, &Batch::of(&["v"])), Ok(0));
    topic
}

#[track_caller]
fn assert_has_record(cluster: &Cluster, topic: &Topic) {
    let offset = eventually("a write", || {
        let mut leader = cluster.leader(topic, 0);
        leader.produce(topic, 0, &Batch::of(&["v"])).ok()
    });
    assert!(offset > 0);
}

#[track_caller]
fn assert_stops(cluster: &mut Cluster, id: i32) {
    let node = cluster.take_down(id);
    assert_eq!(node.wait_for_exit().code(), Some(1));
    node.wait_for_log(&["belongs to a second cluster", MARK]);
}

#[test]
fn a_second_cluster_stops_when_the_first_returns_and_both_keep_their_records() {
    let (mut cluster, old) = grown(2);
    cluster.kill(&[1, 2, 3]);
    cluster.wipe(1);
    cluster.restart(&[1]);
    let new = with_record(&cluster, &[1]);
    let voters = format!("controller.quorum.voters=1@{}", cluster.voter_address(1));
    let joined = cluster.join(&[&voters]);

    cluster.take_down(2).respawn(&[]);
    assert_stops(&mut cluster, 1);
    assert_stops(&mut cluster, joined);
    cluster.kill(&[2]);
    cluster.take_down(1).respawn(&[]);
    assert_stops(&mut cluster, 1);

    fs::remove_file(cluster[1].folder().join(MARK)).unwrap();
    cluster.restart(&[1]);
    assert_has_record(&cluster, &new);
    cluster.terminate(1);

    cluster.wipe(1);
    cluster.restart(&[2, 3]);
    cluster.restart(&[1]);
    cluster.wait_until_identical(&old);
    assert_has_record(&cluster, &old);
}

#[test]
fn the_only_other_voter_outwaits_a_second_cluster() {
    let (mut cluster, old) = grown(1);
    cluster.kill(&[1, 2]);
    let unmounted = tempdir().unwrap();
    let away = unmounted.path().join("d");
    fs::rename(cluster[1].folder(), &away).unwrap();
    cluster.restart(&[1]);

    cluster.take_down(2).respawn(&[]);
    assert_stops(&mut cluster, 1);
    fs::remove_dir_all(cluster[1].folder()).unwrap();
    fs::rename(&away, cluster[1].folder()).unwrap();
    cluster.restart(&[1]);
    cluster.count_as_running(2);
    assert_has_record(&cluster, &old);
}

#[test]
fn a_second_cluster_stops_when_a_running_broker_of_the_first_is_heard_again() {
    let mut cluster = Cluster::of(&[(Role::Both, &[]), (Role::Broker, &[])]);
    cluster.pause(2);
    cluster.kill(&[1]);
    cluster.wipe(1);
    cluster.restart(&[1]);
    cluster.resume(2);
    assert_stops(&mut cluster, 1);
}
