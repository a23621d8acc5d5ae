//! What a stop and a start do to leader epochs, unknown folders and unanswered records.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;

use rustix::process::Signal;

use crate::batch::Batch;
use crate::broker::{Broker, eventually};
use crate::driver::{Driver, FETCH, LATEST, LIST_OFFSETS, PRODUCE, code};

fn contents(folder: &Path) -> BTreeMap<OsString, Vec<u8>> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries
        .map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap()))
        .collect()
}

#[test]
fn an_older_leader_epoch_is_fenced_and_its_end_is_known() {
    let mut broker = Broker::start(&[]);
    let mut driver = Driver::connect(&broker.address());
    let topic = driver.create(1, &[]);
    let leader_epoch = |driver: &mut Driver| driver.describe(&topic).partitions[0].leader_epoch;
    let mut ends = Vec::new();
    for (end, stop) in [(2, Broker::terminate as fn(&mut _)), (4, Broker::kill)] {
        let batch = Batch::of(&["a", "b"]);
        assert_eq!(driver.produce(&topic, 0, &batch), Ok(end - 2));
        ends.push((leader_epoch(&mut driver), end));
        stop(&mut broker);
        broker.restart(&[]);
        driver = Driver::connect(&broker.address());
        driver.wait_for_topic(&topic);
    }
    assert_eq!(driver.produce(&topic, 0, &Batch::of(&["c"])), Ok(4));
    let current = leader_epoch(&mut driver);
    ends.push((current, 5));
    assert!(
        ends.is_sorted_by(|older, newer| older.0 < newer.0),
        "{ends:?}"
    );

    for (epoch, end) in ends {
        assert_eq!(
            driver.end_of_epoch(4, &topic, current, epoch),
            (0, epoch, end)
        );
        let mut fetch = topic.fetch(&[(0, 0)]);
        fetch.topics[0].partitions[0].current_leader_epoch = epoch;
        let mut list = topic.list_offsets(0, LATEST);
        list.topics[0].partitions[0].current_leader_epoch = epoch;
        let errors = [
            driver.fetch_one(FETCH, &fetch).error_code,
            driver.list_one(LIST_OFFSETS, &list).error_code,
            driver.end_of_epoch(4, &topic, epoch, epoch).0,
        ];
        let expected = if epoch == current {
            0
        } else {
            code::FENCED_LEADER_EPOCH
        };
        assert_eq!(errors, [expected; 3], "epoch {epoch}");
    }
}

#[test]
fn a_folder_of_an_unknown_topic_is_renamed_and_kept() {
    let mut other = Broker::start(&[]);
    let mut driver = Driver::connect(&other.address());
    let topic = driver.create(1, &[]);
    assert_eq!(driver.produce(&topic, 0, &Batch::of(&["keep me"])), Ok(0));
    other.terminate();

    let mut broker = Broker::start(&[]);
    broker.terminate();
    let planted = broker.partition_folder(&topic.name, 0);
    fs::rename(other.partition_folder(&topic.name, 0), &planted).unwrap();
    let original = contents(&planted);
    broker.restart(&[]);
    let stray = eventually("the folder to be renamed", || {
        let entries = fs::read_dir(broker.folder()).unwrap();
        let mut paths = entries.map(|entry| entry.unwrap().path());
        paths.find(|path| path.extension().is_some_and(|end| end == "stray"))
    });
    broker.wait_for_log(&["WARN", stray.file_name().unwrap().to_str().unwrap()]);
    assert!(!planted.exists());

    // Neither another start, nor the whole life of a topic with that name, touches it.
    broker.terminate();
    broker.restart(&[]);
    let mut driver = Driver::connect(&broker.address());
    assert_eq!(driver.try_create(7, topic.creatable(1, &[])).error_code, 0);
    driver.wait_for_topic(&topic);
    assert_eq!(driver.watermarks(&topic, 0), (0, 0));
    driver.delete(&topic);
    broker.terminate();
    assert_eq!(contents(&stray), original);
}

#[test]
fn acks_0_records_already_sent_survive_sigterm() {
    const EACH: i64 = 50;
    let mut broker = Broker::start(&[]);
    let mut driver = Driver::connect(&broker.address());
    let topic = driver.create(2, &[]);
    // While the broker is paused the requests stay in its socket, so SIGTERM finds them unread.
    broker.pause();
    let mut sent = Vec::new();
    for offset in 0..EACH {
        let batch = Batch::of(&[offset.to_string()]);
        let request = topic.produce(&[(0, batch.encode()), (1, batch.encode())]);
        driver.client.send(PRODUCE, &request.with_acks(0)).unwrap();
        sent.push(batch.stored_at(offset));
    }
    broker.signal(Signal::TERM);
    broker.signal(Signal::CONT);
    broker.wait_for_clean_exit();

    broker.restart(&[]);
    let mut driver = Driver::connect(&broker.address());
    driver.wait_for_topic(&topic);
    for partition in 0..2 {
        assert_eq!(driver.read_all(&topic, partition), sent);
    }
}
