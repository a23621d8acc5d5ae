//! Moving replicas between brokers.

use std::fs;

use super::calls::*;
use crate::batch::Batch;
use crate::broker::wait_until;
use crate::cluster::PATIENT;
use crate::cluster::nodes::Cluster;
use crate::driver::{Driver, Topic, code};

const BATCHES: i64 = 20;

fn fill(cluster: &Cluster, topic: &Topic) {
    let mut leader = cluster.leader(topic, 0);
    for offset in 0..BATCHES {
        assert_eq!(leader.produce(topic, 0, &Batch::sized(10_000)), Ok(offset));
    }
}

fn stored_bytes(cluster: &Cluster, id: i32, topic: &Topic) -> u64 {
    let sizes = cluster
        .segments(id, topic, 0)
        .into_iter()
        .flat_map(fs::metadata);
    sizes.map(|file| file.len()).sum()
}

/// Waits until a broker has no folder of the topic, under any name.
#[track_caller]
fn wait_until_cleared(cluster: &Cluster, id: i32, topic: &Topic) {
    wait_until("the replica's folder to go", || {
        let mut names = fs::read_dir(cluster[id].folder())
            .unwrap()
            .flatten()
            .map(|it| it.file_name());
        !names.any(|name| name.to_string_lossy().contains(&**topic.name))
    });
}

/// At a byte a second, the first batch goes and no other.
fn throttle(driver: &mut Driver, side: &str, whose: Resource<'_>, topic: &Topic, replicas: &str) {
    driver.set(whose, &format!("{side}.replication.throttled.rate"), "1");
    driver.set(
        of(topic),
        &format!("{side}.replication.throttled.replicas"),
        replicas,
    );
}

#[test]
fn either_throttle_holds_back_only_the_replicas_it_lists_until_it_is_lifted() {
    let cluster = Cluster::start(&[PATIENT]);
    let mut driver = cluster.driver(3);
    let one_batch = Batch::sized(10_000).encode().len() as u64;
    for (side, whose, replicas) in [("leader", CLUSTER, "0:1"), ("follower", broker("2"), "*")] {
        let [slow, quick] = [(); 2].map(|()| cluster.create(&[&[1, 3]], &[]));
        fill(&cluster, &slow);
        throttle(&mut driver, side, whose, &slow, replicas);
        assert_eq!(driver.reassign(&slow, 0, Some(&[2, 3])), 0);
        wait_until("the first batch", || stored_bytes(&cluster, 2, &slow) > 0);

        // The follower that is in sync isn't held back, and nor is another topic.
        let live = cluster
            .leader(&slow, 0)
            .produce(&slow, 0, &Batch::of(&["live"]));
        assert_eq!(live, Ok(BATCHES));
        fill(&cluster, &quick);
        assert_eq!(driver.reassign(&quick, 0, Some(&[2, 3])), 0);
        cluster.wait_for(&quick, "the move", |all| all[0].replicas == [2, 3]);
        let ongoing = cluster.driver(2).reassignments();
        assert_eq!(
            ongoing,
            [[brokers(&[2, 3, 1]), brokers(&[2]), brokers(&[1])]]
        );
        assert_eq!(stored_bytes(&cluster, 2, &slow), one_batch);

        driver.unset(whose, &format!("{side}.replication.throttled.rate"));
        let moved = cluster.wait_for(&slow, "the move", |all| all[0].replicas == [2, 3]);
        assert_eq!(moved[0].leader, 2);
        cluster.wait_until_identical(&slow);
        assert_eq!(
            cluster.leader(&slow, 0).watermarks(&slow, 0),
            (0, BATCHES + 1)
        );
        wait_until_cleared(&cluster, 1, &slow);
        let refusal = cluster.driver(1).produce(&slow, 0, &Batch::of(&["late"]));
        assert_eq!(refusal, Err(code::NOT_LEADER_OR_FOLLOWER));
    }
}

#[test]
fn a_cancelled_move_leaves_no_trace_and_another_outlasts_a_crash_of_every_node() {
    let mut cluster = Cluster::start(&[PATIENT]);
    let (topic, mut driver) = (cluster.create(&[&[1]], &[]), cluster.driver(2));
    fill(&cluster, &topic);
    let resize = reassignment(&topic, 0, Some(&[2, 3])).with_allow_replication_factor_change(false);
    let refusal = driver.call(1, &resize).responses[0].partitions[0].error_code;
    assert_eq!(refusal, code::INVALID_REPLICATION_FACTOR);

    throttle(&mut driver, "leader", broker("1"), &topic, "*");
    assert_eq!(driver.reassign(&topic, 0, Some(&[2])), 0);
    wait_until("the first batch", || stored_bytes(&cluster, 2, &topic) > 0);
    assert_eq!(driver.reassign(&topic, 0, None), 0);
    assert!(driver.reassignments().is_empty());
    cluster.wait_for(&topic, "the old replica", |all| all[0].replicas == [1]);
    wait_until_cleared(&cluster, 2, &topic);

    assert_eq!(driver.reassign(&topic, 0, Some(&[3, 2])), 0);
    cluster.kill(&[1, 2, 3]);
    cluster.restart(&[1, 2, 3]);
    assert_eq!(cluster.driver(1).reassignments().len(), 1);
    cluster
        .driver(1)
        .unset(of(&topic), "leader.replication.throttled.replicas");
    cluster.wait_for(&topic, "the move", |all| all[0].replicas == [3, 2]);
    cluster.wait_until_identical(&topic);
    assert_eq!(
        cluster.leader(&topic, 0).watermarks(&topic, 0),
        (0, BATCHES)
    );
    assert_eq!(cluster.count_in_logs(&["unclean"]), 0);
}

#[test]
fn a_broker_that_was_down_deletes_the_replica_it_lost_but_keeps_one_it_never_had() {
    let mut cluster = Cluster::start(&[PATIENT]);
    let [moved, foreign] = [[1, 3], [1, 2]].map(|replicas| cluster.create(&[&replicas], &[]));
    fill(&cluster, &moved);
    fill(&cluster, &foreign);
    cluster.terminate(3);
    assert_eq!(cluster.driver(1).reassign(&moved, 0, Some(&[1, 2])), 0);
    cluster.wait_for(&moved, "the move", |all| all[0].replicas == [1, 2]);
    let [from, to] = [2, 3].map(|id| cluster[id].partition_folder(&foreign.name, 0));
    fs::create_dir(&to).unwrap();
    for file in fs::read_dir(from).unwrap().flatten() {
        fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }

    cluster.restart(&[3]);
    wait_until_cleared(&cluster, 3, &moved);
    cluster[3].wait_for_log(&[&foreign.name, "kept as", ".stray"]);
    assert_eq!(cluster.driver(2).reassign(&moved, 0, Some(&[3])), 0);
    cluster.wait_for(&moved, "the move back", |all| all[0].replicas == [3]);
    assert_eq!(
        cluster.leader(&moved, 0).read_all(&moved, 0).len() as i64,
        BATCHES
    );
}
