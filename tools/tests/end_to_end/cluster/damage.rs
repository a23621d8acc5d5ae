//! Damage to a replica's files costs only the batches that no replica has a sound copy of.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use rustix::fs::{Advice, fadvise};

use super::PATIENT;
use super::healing::fill;
use super::nodes::Cluster;
use crate::admin::calls::brokers;
use crate::broker::wait_until;
use crate::command::run::Cli;
use crate::driver::{FETCH, Topic, batches, code};
use crate::monitoring::listener::{Listener, ON, wait_for_totals};

const SCRUBBING: &str = "log.scrub.interval.ms=50";
/// The size of a batch that [`fill`] writes with a record of 800 bytes.
const BATCH_BYTES: u64 = 870;

/// Changes the record at `offset` in a replica's first segment, and drops that from the page cache.
fn spoil(cluster: &Cluster, id: i32, topic: &Topic, offset: u64) {
    let segment = cluster.segments(id, topic, 0).remove(0);
    let segment = File::options().write(true).open(segment).unwrap();
    segment
        .write_all_at(b"flipped", offset * BATCH_BYTES + 400)
        .unwrap();
    segment.sync_all().unwrap();
    fadvise(&segment, 0, None, Advice::DontNeed).unwrap();
}

/// Reads a log that [`fill`] wrote up to `end`, and checks every value. Gives the offsets that are
/// refused as corrupt, and those that are passed over.
fn unreadable(cluster: &Cluster, topic: &Topic, end: i64) -> [Vec<i64>; 2] {
    let (mut next, mut refused, mut skipped) = (0, Vec::new(), Vec::new());
    wait_until("the end of the log", || {
        let fetched = cluster
            .leader(topic, 0)
            .fetch_one(FETCH, &topic.fetch(&[(0, next)]));
        if fetched.error_code == code::CORRUPT_MESSAGE {
            refused.push(next);
            next += 1;
        }
        for batch in batches(&fetched) {
            let expected = format!("{:<4}", batch.base_offset).repeat(200);
            assert!(batch.records[0].value == Some(expected.into()));
            skipped.extend(next..batch.base_offset);
            next = batch.base_offset + 1;
        }
        next >= end
    });
    [refused, skipped]
}

fn wait_for_metric(cluster: &Cluster, id: i32, name: &str, is_right: fn(f64) -> bool) {
    wait_for_totals(&[&Listener::ready(&cluster[id])], &[(name, is_right)]);
}

#[test]
fn replicas_that_are_all_damaged_mend_each_other_and_stay_in_sync() {
    let cluster = Cluster::start(&[PATIENT, SCRUBBING]);
    let topic = cluster.create(&[&[1, 2, 3]], &[]);
    fill(&cluster, &topic, 0, 0..10, 800);
    let original = fs::read(&cluster.segments(1, &topic, 0)[0]).unwrap();
    let before = cluster.wait_until_in_sync(&topic);
    for id in 1..=3 {
        spoil(&cluster, id, &topic, 2 * id as u64);
    }
    for id in 1..=3 {
        let first = cluster.segments(id, &topic, 0).remove(0);
        wait_until("the segment to be mended", || {
            fs::read(&first).unwrap() == original
        });
    }
    assert_eq!(unreadable(&cluster, &topic, 10), [[0; 0]; 2]);
    assert_eq!(cluster.wait_until_in_sync(&topic), before);
}

#[test]
fn an_only_replica_refuses_just_its_bad_batch_and_remembers_it() {
    let mut cluster = Cluster::start(&[PATIENT, ON]);
    let topic = cluster.create(&[&[1]], &[]);
    fill(&cluster, &topic, 0, 0..10, 800);
    spoil(&cluster, 1, &topic, 3);
    assert_eq!(unreadable(&cluster, &topic, 10), [vec![3], vec![]]);
    fill(&cluster, &topic, 0, 10..11, 800);

    cluster.terminate(1);
    cluster.restart(&[1]);
    wait_for_metric(&cluster, 1, "damaged_offsets", |count| count == 1.0);
    let status = Cli::at(&cluster.bootstrap()).run("status");
    status.says(3, "-0 has 1 damaged offset on broker 1");
    assert_eq!(unreadable(&cluster, &topic, 11), [vec![3], vec![]]);
}

#[test]
fn a_move_of_a_damaged_only_replica_keeps_every_sound_batch() {
    let cluster = Cluster::start(&[PATIENT, ON]);
    // Even the first batch may be the bad one, so that nothing can be copied before it.
    let topics = [0, 7].map(|offset| {
        let topic = cluster.create(&[&[1]], &[]);
        fill(&cluster, &topic, 0, 0..10, 800);
        spoil(&cluster, 1, &topic, offset);
        (topic, offset as i64)
    });
    let moved = Cli::at(&cluster.bootstrap()).run("rebalance --drain 1 --yes");
    moved.says(0, "-0 has 1 offset that no replica can read");
    let nodes = [2, 3].map(|id| Listener::ready(&cluster[id]));
    wait_for_totals(&nodes.each_ref(), &[("lost_offsets", |count| count == 2.0)]);
    for (topic, offset) in &topics {
        assert_eq!(unreadable(&cluster, topic, 10), [vec![], vec![*offset]]);
        fill(&cluster, topic, 0, 10..11, 800);
    }
}

#[test]
fn a_move_waits_for_the_replica_that_has_the_only_sound_copy() {
    let mut cluster = Cluster::start(&[PATIENT, ON]);
    let targets = [&[1, 3][..], &[1]];
    let topics = targets.map(|_| cluster.create(&[&[1, 2]], &[("min.insync.replicas", "1")]));
    for topic in &topics {
        fill(&cluster, topic, 0, 0..10, 800);
    }
    cluster.terminate(2);
    for (topic, target) in topics.iter().zip(targets) {
        spoil(&cluster, 1, topic, 3);
        assert_eq!(unreadable(&cluster, topic, 10), [vec![3], vec![]]);
        // This goes to the quorum after the leader's news that it is mending.
        cluster.create_through(1, Topic::unknown().creatable(1, &[]));
        assert_eq!(cluster.driver(1).reassign(topic, 0, Some(target)), 0);
    }
    cluster.wait_for(&topics[0], "the copy to be made", |all| {
        all[0].isr.contains(&3)
    });
    let moving = cluster.driver(1).reassignments();
    assert!(
        moving.len() == 2
            && moving
                .iter()
                .all(|[_, _, removing]| *removing == brokers(&[2]))
    );

    cluster.restart(&[2]);
    for (topic, target) in topics.iter().zip(targets) {
        cluster.wait_for(topic, "the move", |all| all[0].replicas == target);
        cluster.wait_until_identical(topic);
        assert_eq!(unreadable(&cluster, topic, 10), [[0; 0]; 2]);
    }
}

#[test]
fn missing_segments_come_back_from_the_peers_and_move_no_log_start() {
    let mut cluster = Cluster::start(&[PATIENT]);
    let topic = cluster.create(&[&[1, 2, 3]], &[("segment.bytes", "2000")]);
    fill(&cluster, &topic, 0, 0..10, 800);
    cluster.terminate(1);
    // The oldest, one in the middle, and the newest.
    for segment in cluster.segments(1, &topic, 0).into_iter().step_by(2) {
        fs::remove_file(segment).unwrap();
    }
    cluster.restart(&[1]);
    cluster.wait_until_identical(&topic);
    cluster.terminate(2);
    cluster.wait_for(&topic, "node 1 to lead", |all| all[0].leader == 1);
    assert_eq!(unreadable(&cluster, &topic, 10), [[0; 0]; 2]);
}

#[test]
fn a_leader_whose_damage_shows_while_a_follower_catches_up_is_mended_and_leads_on() {
    let mut cluster = Cluster::start(&[PATIENT]);
    let topic = cluster.create(&[&[1, 2, 3]], &[]);
    cluster.terminate(3);
    fill(&cluster, &topic, 0, 0..10, 800);
    spoil(&cluster, 1, &topic, 3);
    cluster.restart(&[3]);
    cluster.wait_until_identical(&topic);
    assert_eq!(cluster.wait_until_in_sync(&topic)[0].leader, 1);
    assert_eq!(unreadable(&cluster, &topic, 10), [[0; 0]; 2]);
}
