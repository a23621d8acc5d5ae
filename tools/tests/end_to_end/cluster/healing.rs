//! What a cluster puts right without an operator.

use std::fs;

use rustix::process::Signal;

use super::PATIENT;
use super::nodes::Cluster;
use super::writer::Writer;
use crate::batch::Batch;
use crate::broker::eventually;
use crate::driver::{FETCH, Topic};
use crate::socket::{Socket, frame};

/// Appends records of `bytes` each to a partition that has `offsets.start` of them.
pub fn fill(
    cluster: &Cluster,
    topic: &Topic,
    partition: i32,
    offsets: std::ops::Range<i64>,
    bytes: usize,
) {
    let mut leader = cluster.leader(topic, partition);
    for offset in offsets {
        let batch = Batch::of(&[format!("{offset:<4}").repeat(bytes / 4)]);
        assert_eq!(leader.produce(topic, partition, &batch), Ok(offset));
    }
}

#[test]
fn a_follower_behind_the_log_start_begins_again_from_there() {
    let mut cluster = Cluster::start(&[PATIENT, "log.retention.check.interval.ms=50"]);
    // Each record fills a segment, and the last four are kept.
    let configs = [("segment.bytes", "1024"), ("retention.bytes", "3000")];
    let topic = cluster.create(&[&[1, 2, 3]], &configs);
    fill(&cluster, &topic, 0, 0..2, 800);
    cluster.terminate(3);
    fill(&cluster, &topic, 0, 2..20, 800);
    let mut leader = cluster.leader(&topic, 0);
    let start = eventually("retention", || {
        Some(leader.watermarks(&topic, 0).0).filter(|start| *start >= 16)
    });

    cluster.restart(&[3]);
    cluster[3].wait_for_log(&[&format!(
        "starting {}-0 again at offset {start}",
        *topic.name
    )]);
    cluster.wait_until_identical(&topic);
    fill(&cluster, &topic, 0, 20..21, 800);
    cluster.wait_until_identical(&topic);
}

#[test]
fn damage_without_a_checkpoint_and_a_deleted_folder_are_rebuilt_from_peers() {
    let mut cluster = Cluster::start(&[PATIENT]);
    let topic = cluster.create(&[&[1, 2, 3], &[1, 2, 3]], &[]);
    let originals = [0, 1].map(|partition| {
        fill(&cluster, &topic, partition, 0..10, 800);
        cluster.values(&topic, partition)
    });
    cluster.terminate(1);
    let segment = cluster.segments(1, &topic, 0).remove(0);
    let mut damaged = fs::read(&segment).unwrap();
    damaged[4000..4100].fill(0);
    fs::write(&segment, &damaged).unwrap();
    for name in ["checkpoint", "checkpoint.copy"] {
        fs::remove_file(segment.with_file_name(name)).unwrap();
    }
    fs::remove_dir_all(cluster[1].partition_folder(&topic.name, 1)).unwrap();

    cluster.restart(&[1]);
    cluster[1].wait_for_log(&[&format!("rebuilding {}-0", *topic.name)]);
    cluster.wait_until_identical(&topic);
    let entries = fs::read_dir(cluster[1].folder()).unwrap();
    let mut paths = entries.map(|entry| entry.unwrap().path());
    let kept = paths.find(|path| path.extension().is_some_and(|end| end == "damaged"));
    let kept = kept.unwrap().join(segment.file_name().unwrap());
    assert!(fs::read(kept).unwrap() == damaged);

    // The rebuilt replicas serve what they once held.
    cluster.terminate(2);
    cluster.wait_for(&topic, "node 1 to lead", |all| {
        all.iter().all(|one| one.leader == 1)
    });
    assert!([0, 1].map(|partition| cluster.values(&topic, partition)) == originals);
}

#[test]
fn sigterm_hands_leadership_over_and_it_returns_to_the_preferred_replica() {
    let rebalance = [
        "auto.leader.rebalance.enable",
        "leader.imbalance.check.interval.seconds=1",
    ];
    let mut cluster = Cluster::start(&[PATIENT, rebalance[0], rebalance[1]]);
    let writer = Writer::start(&cluster);
    let id = cluster.quorum_leader();
    // A client that doesn't read keeps the node alive, so that its death can't be what moves the
    // leadership.
    let large = cluster.create(&[&[id]], &[]);
    fill(&cluster, &large, 0, 0..1, 1_000_000);
    let mut stuck = Socket::connect(&cluster[id].address());
    stuck
        .send(&frame(FETCH, &large.fetch(&[(0, 0)])).repeat(32))
        .wait_for_bytes();

    cluster.take_down(id).signal(Signal::TERM);
    cluster.wait_for(&writer.topic, "the hand-over", |all| {
        all.iter()
            .all(|one| one.leader != -1 && !one.isr.contains(&id))
    });
    assert_eq!(cluster[id].count_in_log(&["pushed to followers"]), 0);
    drop(stuck);
    cluster.take_down(id).wait_for_clean_exit();
    assert_eq!(cluster[id].count_in_log(&["without handing"]), 0);
    writer.wait_for_progress();

    cluster.restart(&[id]);
    cluster.wait_for(&writer.topic, "the preferred leaders", |all| {
        all.iter().all(|one| one.leader == one.replicas[0])
    });
    writer.verify(&cluster);
}
