//! Starts after a crash that find other flush settings, or a damaged journal.

use std::fs;

use super::nodes::{Cluster, Role};
use crate::batch::Batch;
use crate::broker::{Broker, eventually};
use crate::driver::{Driver, FETCH, Topic, batches, code};

#[test]
fn a_crash_under_a_lazy_policy_is_not_excused_by_a_strict_restart() {
    let lazy: &[&str] = &["log.flush.interval.messages=9223372036854775807"];
    let broker = (Role::Broker, lazy);
    let mut cluster = Cluster::of(&[(Role::Controller, &[]), broker, broker, broker]);
    let topic = cluster.create(&[&[2, 3, 4]], &[]);
    let mut leader = cluster.leader(&topic, 0);
    for offset in 0..10 {
        assert_eq!(leader.produce(&topic, 0, &Batch::of(&["v"])), Ok(offset));
    }
    cluster.terminate(4);
    cluster.kill(&[2, 3]);
    // As a power cut would, had the kernel written nothing back.
    for id in [2, 3] {
        fs::write(cluster.segments(id, &topic, 0).remove(0), []).unwrap();
    }
    cluster.restart_with(&[2, 3, 4], &["log.flush.interval.messages=1"]);
    cluster.wait_until_in_sync(&topic);
    assert_eq!(cluster.values(&topic, 0).len(), 10);
}

const ONE_JOURNAL: &str = "num.shards=1";

fn value(offset: usize) -> String {
    format!("record {offset:05}")
}

/// Writes records until the last five are in the journal, and gives how many that took.
fn fill(broker: &Broker, topic: &Topic) -> usize {
    let (mut driver, mut count) = (Driver::connect(&broker.address()), 0);
    eventually("records in the journal", || {
        let written = driver.produce(topic, 0, &Batch::of(&[value(count)]));
        assert_eq!(written, Ok(count as i64));
        count += 1;
        let first = count.checked_sub(5)?;
        let files = fs::read_dir(broker.folder().join("journal")).ok()?;
        let mut contents = files.flatten().filter_map(|it| fs::read(it.path()).ok());
        contents
            .find_map(|bytes| find(&bytes, first))
            .map(|_| count)
    })
}

fn find(bytes: &[u8], offset: usize) -> Option<usize> {
    let value = value(offset);
    bytes
        .windows(value.len())
        .position(|it| it == value.as_bytes())
}

/// Overwrites a record's value in a killed broker's journal. With `cuts_power`, the segment also
/// loses that record and all after it.
fn damage(broker: &Broker, topic: &Topic, offset: usize, cuts_power: bool) {
    for file in fs::read_dir(broker.folder().join("journal")).unwrap() {
        let path = file.unwrap().path();
        let mut bytes = fs::read(&path).unwrap();
        if let Some(at) = find(&bytes, offset) {
            bytes[at..at + 4].fill(0xff);
            fs::write(&path, bytes).unwrap();
        }
    }
    if cuts_power {
        let path = (broker.partition_folder(&topic.name, 0)).join("00000000000000000000.log");
        let size = Batch::of(&[value(0)]).encode().len();
        fs::write(&path, &fs::read(&path).unwrap()[..offset * size]).unwrap();
    }
}

#[test]
fn a_damaged_journal_costs_nothing_that_the_segments_have() {
    let mut broker = Broker::start(&[ONE_JOURNAL]);
    let topic = Driver::connect(&broker.address()).create(1, &[]);
    let count = fill(&broker, &topic);
    broker.kill();
    damage(&broker, &topic, count - 3, false);
    broker.restart(&[]);
    let mut driver = Driver::connect(&broker.address());
    driver.wait_for_topic(&topic);
    assert_eq!(driver.read_all(&topic, 0).len(), count);
}

#[test]
fn a_damaged_journal_and_a_power_cut_cost_an_only_replica_just_the_bad_batch() {
    let mut broker = Broker::start(&[ONE_JOURNAL]);
    let topic = Driver::connect(&broker.address()).create(1, &[]);
    let count = fill(&broker, &topic);
    broker.kill();
    damage(&broker, &topic, count - 3, true);
    broker.restart(&[]);
    let mut driver = Driver::connect(&broker.address());
    driver.wait_for_topic(&topic);
    let end = count as i64;
    assert_eq!(driver.produce(&topic, 0, &Batch::of(&["next"])), Ok(end));
    let mut fetch = |offset| driver.fetch_one(FETCH, &topic.fetch(&[(0, offset)]));
    assert_eq!(fetch(end - 3).error_code, code::CORRUPT_MESSAGE);
    assert_eq!(batches(&fetch(end - 2)).len(), 3);
}

#[test]
fn a_replica_with_a_damaged_journal_waits_for_a_sound_peer_and_heals() {
    let broker = (Role::Broker, &[ONE_JOURNAL][..]);
    let mut cluster = Cluster::of(&[(Role::Controller, &[]), broker, broker]);
    let topic = cluster.create(&[&[2, 3]], &[("min.insync.replicas", "2")]);
    let count = fill(&cluster[2], &topic);
    cluster.kill(&[2, 3]);
    damage(&cluster[2], &topic, count - 3, true);
    cluster.restart(&[2]);
    cluster.wait_for(&topic, "no leader", |all| all[0].leader == -1);
    cluster.restart(&[3]);
    cluster.wait_until_identical(&topic);
    assert_eq!(
        cluster.values(&topic, 0),
        Vec::from_iter((0..count).map(value))
    );
}
