//! A node with several data folders, of which one goes.

use std::fs;
use std::path::Path;

use kafka_protocol::messages::DescribeLogDirsRequest;
use tempfile::tempdir;

use crate::batch::Batch;
use crate::broker::{Broker, wait_until};
use crate::cluster::PATIENT;
use crate::cluster::nodes::Cluster;
use crate::driver::{Driver, Topic, code};
use crate::image::Image;

const OFFLINE: Result<i64, i16> = Err(code::KAFKA_STORAGE_ERROR);

fn log_dirs(first: &Path, second: &Path) -> String {
    format!("log.dirs={},{}", first.display(), second.display())
}

/// Each folder's error code, and the topic's partitions in it.
fn layout(driver: &mut Driver, topic: &Topic) -> Vec<(i16, Vec<i32>)> {
    let response = driver.call(4, &DescribeLogDirsRequest::default().with_topics(None));
    Vec::from_iter(response.results.iter().map(|folder| {
        let own = folder.topics.iter().filter(|it| it.name == topic.name);
        let replicas = own.flat_map(|it| &it.partitions);
        let indexes = replicas.map(|it| it.partition_index);
        (folder.error_code, indexes.collect())
    }))
}

/// Creates a topic with a record in each of two partitions, and gives them in folder order.
fn spread(driver: &mut Driver) -> (Topic, [i32; 2]) {
    let topic = driver.create(2, &[]);
    for partition in 0..2 {
        assert_eq!(driver.produce(&topic, partition, &Batch::of(&["v"])), Ok(0));
    }
    let found = layout(driver, &topic);
    (topic, [found[0].1[0], found[1].1[0]])
}

fn write(broker: &Broker, topic: &Topic, partition: i32) -> Result<i64, i16> {
    Driver::connect(&broker.address()).produce(topic, partition, &Batch::of(&["v"]))
}

#[test]
fn a_missing_folder_leaves_the_others_serving_and_returns_whole() {
    let root = tempdir().unwrap();
    let [a, b, away] = ["a", "b", "away"].map(|name| root.path().join(name));
    let mut broker = Broker::start(&[&log_dirs(&a, &b)]);
    let mut driver = Driver::connect(&broker.address());
    let ((topic, [in_a, in_b]), (doomed, _)) = (spread(&mut driver), spread(&mut driver));
    broker.kill();
    fs::rename(&b, &away).unwrap();
    fs::create_dir(&b).unwrap();

    broker.restart(&[]);
    broker.wait_for_log(&[b.to_str().unwrap(), "is missing", "to give them up"]);
    assert_eq!(write(&broker, &topic, in_a), Ok(1));
    assert_eq!(write(&broker, &topic, in_b), OFFLINE);
    let mut driver = Driver::connect(&broker.address());
    let failed = (code::KAFKA_STORAGE_ERROR, vec![]);
    assert_eq!(layout(&mut driver, &topic), [(0, vec![in_a]), failed]);
    // Its namesake in the missing folder must not be taken for it later.
    driver.delete(&doomed);
    assert_eq!(driver.try_create(7, doomed.creatable(2, &[])).error_code, 0);
    for partition in 0..2 {
        assert_eq!(write(&broker, &doomed, partition), Ok(0));
    }

    broker.terminate();
    broker.restart(&[&log_dirs(&a, &away)]);
    assert_eq!(write(&broker, &topic, in_b), Ok(1));
    for partition in 0..2 {
        assert_eq!(write(&broker, &doomed, partition), Ok(1));
    }
}

#[test]
fn a_replica_can_be_moved_between_folders_but_not_be_in_both() {
    let root = tempdir().unwrap();
    let [a, b] = ["a", "b"].map(|name| root.path().join(name));
    let mut broker = Broker::start(&[&log_dirs(&a, &b)]);
    let (topic, [in_a, in_b]) = spread(&mut Driver::connect(&broker.address()));
    let name = |partition| format!("{}-{partition}", *topic.name);
    broker.terminate();
    fs::rename(a.join(name(in_a)), b.join(name(in_a))).unwrap();
    fs::create_dir(a.join(name(in_b))).unwrap();
    let checkpoint = format!("{}/checkpoint", name(in_b));
    fs::copy(b.join(&checkpoint), a.join(&checkpoint)).unwrap();

    broker.restart(&[]);
    assert_eq!(write(&broker, &topic, in_a), Ok(1));
    assert_eq!(write(&broker, &topic, in_b), OFFLINE);
    broker.wait_for_log(&[&name(in_b), "it is in both"]);
}

#[test]
fn a_disk_that_fails_takes_only_its_own_replicas_and_gets_no_new_ones() {
    let Some(image) = Image::mount_or_skip() else {
        return;
    };
    let first = tempdir().unwrap();
    let folders = log_dirs(first.path(), &image.root().join("data"));
    let broker = Broker::start(&[&folders, "log.dir.reserved.bytes=0"]);
    let mut driver = Driver::connect(&broker.address());
    let (topic, [sound, failing]) = spread(&mut driver);
    image.fail();
    // A write that fails may have left its batch behind.
    let interrupted = Err(code::REQUEST_TIMED_OUT);
    assert_eq!(write(&broker, &topic, failing), interrupted);
    assert_eq!(write(&broker, &topic, failing), OFFLINE);
    assert_eq!(write(&broker, &topic, sound), Ok(1));
    let new = driver.create(4, &[]);
    for partition in 0..4 {
        assert_eq!(write(&broker, &new, partition), Ok(0));
    }
}

#[test]
fn the_replicas_of_a_folder_that_is_given_up_are_copied_afresh() {
    let second = tempdir().unwrap();
    let mut cluster = Cluster::start(&[PATIENT]);
    cluster.terminate(1);
    let folders = log_dirs(cluster[1].folder(), second.path());
    cluster.restart_with(&[1], &[&folders]);
    let topic = cluster.create(&[&[1, 2, 3], &[1, 2, 3]], &[]);
    let produce = |cluster: &Cluster, offset| {
        for partition in 0..2 {
            let mut leader = cluster.leader(&topic, partition);
            let batch = Batch::of(&["v"]);
            assert_eq!(leader.produce(&topic, partition, &batch), Ok(offset));
        }
    };
    produce(&cluster, 0);
    let lost = layout(&mut cluster.driver(1), &topic)[1].1[0] as usize;
    cluster.terminate(1);
    fs::remove_dir_all(second.path()).unwrap();

    cluster.restart(&[1]);
    cluster.wait_for(&topic, "the other replica to rejoin", |all| {
        all[lost].isr == [2, 3] && all[1 - lost].isr == [1, 2, 3]
    });
    produce(&cluster, 1);
    cluster.terminate(1);
    fs::remove_dir_all(cluster[1].folder().join("folders")).unwrap();
    cluster.restart(&[1]);
    cluster.wait_until_in_sync(&topic);
    cluster.terminate(2);
    cluster.terminate(3);
    cluster.restart(&[2]);
    wait_until("both folders to be in use", || {
        let found = layout(&mut cluster.driver(1), &topic);
        found.iter().all(|(code, own)| *code == 0 && own.len() == 1)
    });
    for partition in 0..2 {
        assert_eq!(cluster.values(&topic, partition), ["v", "v"]);
    }
}
