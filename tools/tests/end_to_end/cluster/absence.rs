//! Disks, folders and checkpoints that are gone at a start.

use std::fs;
use std::path::Path;

use tempfile::tempdir;

use super::nodes::{Cluster, Role};
use crate::batch::Batch;
use crate::broker::{Broker, eventually, wait_until};
use crate::command::run::Cli;
use crate::driver::{Driver, Topic};

fn produce(broker: &Broker, topic: &Topic, partition: i32) -> Result<i64, i16> {
    Driver::connect(&broker.address()).produce(topic, partition, &Batch::of(&["v"]))
}

#[track_caller]
fn next_offset(broker: &Broker, topic: &Topic, partition: i32) -> i64 {
    eventually("a write", || produce(broker, topic, partition).ok())
}

#[track_caller]
fn assert_offline(broker: &Broker, topic: &Topic, partition: i32) {
    let mut driver = Driver::connect(&broker.address());
    wait_until("the partition to have no leader", || {
        assert!(produce(broker, topic, partition).is_err());
        driver.describe(topic).partitions[partition as usize].leader_id == -1
    });
}

/// Waits until the replica has told the quorum enough for the order to be obeyed.
#[track_caller]
fn give_up(broker: &Broker, topic: &Topic) {
    let line = format!("topic give-up {} --yes", *topic.name);
    wait_until("the partition to be given up", || {
        let command = Cli::at(&broker.address()).command(&line).output();
        command.unwrap().status.success()
    });
}

fn remove_files(folder: &Path, is_doomed: impl Fn(&str) -> bool) {
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        if is_doomed(entry.file_name().to_str().unwrap()) {
            fs::remove_file(entry.path()).unwrap();
        }
    }
}

fn has_stray(broker: &Broker) -> bool {
    let mut entries = fs::read_dir(broker.folder()).unwrap().map(Result::unwrap);
    entries.any(|entry| entry.path().extension().is_some_and(|end| end == "stray"))
}

const VOTER_AND_TWO_BROKERS: [(Role, &[&str]); 3] =
    [(Role::Both, &[]), (Role::Broker, &[]), (Role::Broker, &[])];

#[test]
fn an_only_replica_on_an_empty_disk_waits_for_its_disk_or_an_operator() {
    let mut cluster = Cluster::of(&VOTER_AND_TWO_BROKERS);
    let [kept, given_up] = [(); 2].map(|()| cluster.create(&[&[2]], &[]));
    for topic in [&kept, &given_up] {
        assert_eq!(produce(&cluster[2], topic, 0), Ok(0));
    }
    cluster.terminate(2);
    let unmounted = tempdir().unwrap();
    let (folder, away) = (cluster[2].folder().to_owned(), unmounted.path().join("d"));
    fs::rename(&folder, &away).unwrap();
    fs::create_dir(&folder).unwrap();

    cluster.restart(&[2]);
    assert_offline(&cluster[2], &kept, 0);
    assert_offline(&cluster[2], &given_up, 0);
    give_up(&cluster[1], &given_up);
    assert_eq!(next_offset(&cluster[2], &given_up, 0), 0);
    assert_offline(&cluster[2], &kept, 0);

    cluster.terminate(2);
    fs::remove_dir_all(&folder).unwrap();
    fs::rename(&away, &folder).unwrap();
    cluster.restart(&[2]);
    assert_eq!(next_offset(&cluster[2], &kept, 0), 1);
}

#[test]
fn a_partition_whose_every_disk_is_empty_waits_for_an_operator() {
    let mut cluster = Cluster::of(&VOTER_AND_TWO_BROKERS);
    let topic = cluster.create(&[&[2, 3]], &[]);
    assert_eq!(produce(&cluster[2], &topic, 0), Ok(0));
    for id in [3, 2] {
        cluster.terminate(id);
        cluster.wipe(id);
    }
    cluster.restart(&[2, 3]);
    cluster[2].wait_for_log(&["give-up"]);
    assert_offline(&cluster[2], &topic, 0);
    give_up(&cluster[1], &topic);
    cluster.wait_until_in_sync(&topic);
    assert_eq!(next_offset(&cluster[2], &topic, 0), 0);
}

#[test]
fn an_only_replica_whose_folder_or_files_are_gone_stays_offline_through_restarts() {
    let mut broker = Broker::start(&[]);
    let topic = Driver::connect(&broker.address()).create(4, &[]);
    for partition in 0..4 {
        assert_eq!(produce(&broker, &topic, partition), Ok(0));
    }
    broker.kill();
    let [gone, emptied, hollow, _] =
        [0, 1, 2, 3].map(|it| broker.partition_folder(&topic.name, it));
    fs::remove_dir_all(gone).unwrap();
    remove_files(&emptied, |_| true);
    remove_files(&hollow, |name| name != "identity");
    for start in 1..=2 {
        broker.restart(&[]);
        (0..3).for_each(|partition| assert_offline(&broker, &topic, partition));
        assert_eq!(next_offset(&broker, &topic, 3), start);
        broker.terminate();
    }

    broker.restart(&[]);
    let cli = Cli::at(&broker.address());
    let line = format!("topic give-up {}", *topic.name);
    cli.run(&format!("{line} -p 0 -p 3 --yes"))
        .fails("nothing was given up");
    cli.feed(&line, "no\n").text(1);
    assert_offline(&broker, &topic, 0);
    give_up(&broker, &topic);
    assert_eq!(
        [0, 1, 2, 3].map(|it| next_offset(&broker, &topic, it)),
        [0, 0, 0, 3]
    );
}

#[test]
fn an_only_replica_in_a_data_folder_that_is_dropped_stays_offline() {
    let root = tempdir().unwrap();
    let [first, second] = ["a", "b"].map(|name| root.path().join(name));
    let mut broker = Broker::start(&[&format!(
        "log.dirs={},{}",
        first.display(),
        second.display()
    )]);
    let topic = Driver::connect(&broker.address()).create(2, &[]);
    for partition in 0..2 {
        assert_eq!(produce(&broker, &topic, partition), Ok(0));
    }
    broker.terminate();
    let lost = i32::from(second.join(format!("{}-1", *topic.name)).exists());
    fs::remove_dir_all(&second).unwrap();
    fs::remove_dir_all(first.join("folders")).unwrap();

    broker.restart(&[]);
    assert_offline(&broker, &topic, lost);
    assert_eq!(next_offset(&broker, &topic, 1 - lost), 1);
    give_up(&broker, &topic);
    assert_eq!(next_offset(&broker, &topic, lost), 0);
}

#[test]
fn an_only_replica_keeps_its_records_without_its_side_files() {
    let mut broker = Broker::start(&[]);
    let topic = Driver::connect(&broker.address()).create(2, &[]);
    for partition in 0..2 {
        assert_eq!(produce(&broker, &topic, partition), Ok(0));
    }
    broker.kill();
    remove_files(&broker.partition_folder(&topic.name, 0), |name| {
        name.starts_with("checkpoint")
    });
    remove_files(&broker.partition_folder(&topic.name, 1), |name| {
        !name.ends_with(".log")
    });
    broker.restart(&[]);
    assert_eq!([0, 1].map(|it| next_offset(&broker, &topic, it)), [1, 1]);
}

#[test]
fn a_recreated_topic_adopts_no_folder_that_lost_its_checkpoint() {
    let mut cluster = Cluster::of(&VOTER_AND_TWO_BROKERS);
    let old = cluster.create(&[&[1, 2, 3]], &[]);
    assert_eq!(produce(&cluster[1], &old, 0), Ok(0));
    cluster.wait_until_identical(&old);
    cluster.terminate(2);
    cluster.terminate(3);
    remove_files(&cluster[2].partition_folder(&old.name, 0), |name| {
        name.starts_with("checkpoint")
    });
    remove_files(&cluster[3].partition_folder(&old.name, 0), |name| {
        !name.ends_with(".log")
    });

    // The new record has the old one's epoch and offset, so no handshake would tell them apart.
    let mut driver = cluster.driver(1);
    driver.delete(&old);
    let again = old.creatable(1, &[("min.insync.replicas", "1")]);
    assert_eq!(
        driver
            .try_create(7, again.with_replication_factor(3))
            .error_code,
        0
    );
    let new = driver.wait_for_topic(&old);
    assert_eq!(driver.produce(&new, 0, &Batch::of(&["new"])), Ok(0));
    cluster.restart(&[2, 3]);
    cluster.wait_until_identical(&new);
    assert_eq!([2, 3].map(|id| has_stray(&cluster[id])), [false, true]);
}
