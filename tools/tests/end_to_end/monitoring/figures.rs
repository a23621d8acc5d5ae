//! What one broker counts is what its clients did.

use std::fs;
use std::os::unix::fs::FileExt;

use kafka_protocol::messages::GroupId;

use super::listener::{Listener, ON, wait_for_totals};
use super::promtool::Promtool;
use crate::batch::Batch;
use crate::broker::Broker;
use crate::driver::{Driver, FETCH, PRODUCE, text};
use crate::groups::fixture::Fixture;
use crate::socket::{Socket, frame};

#[test]
fn requests_are_counted_by_kind_and_ack_level_over_all_shards() {
    let broker = Broker::start(&[ON]);
    let listener = Listener::ready(&broker);
    // Connections are dealt to the shards in turn.
    let mut drivers = [(); 2].map(|()| Driver::connect(&broker.address()));
    let topic = drivers[0].create(2, &[]);
    let records = Batch::sized(1000).encode();
    let request = |acks| topic.produce(&[(0, records.clone())]).with_acks(acks);
    for driver in &mut drivers {
        for acks in [-1, -1, -1, 1, 1, 7] {
            driver.produce_one(PRODUCE, &request(acks));
        }
    }
    drivers[1].fetch_one(FETCH, &topic.fetch(&[(0, 0)]));
    let waiting = topic.fetch(&[(1, 0)]).with_min_bytes(1);
    drivers[0].fetch_one(FETCH, &waiting.with_max_wait_ms(300));
    let mut unanswered = Socket::connect(&broker.address());
    unanswered.send(&frame(PRODUCE, &request(0)));

    let count = |labels| format!("request_duration_seconds_count{{request={labels}}}");
    let scrape = wait_for_totals(
        &[&listener],
        &[
            (&count(r#""Produce",acks="all""#), |n| n == 6.0),
            (&count(r#""Produce",acks="1""#), |n| n == 4.0),
            (&count(r#""Produce",acks="0""#), |n| n == 1.0),
            (&count(r#""Produce""#), |n| n == 2.0),
            (&count(r#""Fetch""#), |n| n == 2.0),
            (&count(r#""CreateTopics""#), |n| n == 1.0),
            ("produce_errors_total", |n| n == 2.0),
            ("shard_connections", |n| n == 3.0),
            ("shard_queued_bytes", |n| n == 0.0),
        ],
    )
    .remove(0);
    assert!(scrape.get(r#"request_duration_seconds_sum{request="Fetch"}"#) >= 0.3);
    for (acks, requests) in [("all", 6.0), ("1", 4.0), ("0", 1.0)] {
        let mut seconds = 0.0;
        for stage in ["queueing", "write", "sync", "replication", "reply"] {
            let labels = format!(r#"{{acks="{acks}",stage="{stage}"}}"#);
            let of = |part| scrape.get(&format!("produce_stage_duration_seconds_{part}{labels}"));
            assert_eq!(of("count"), requests);
            seconds += of("sum");
        }
        let whole = format!(r#"request_duration_seconds_sum{{request="Produce",acks="{acks}"}}"#);
        assert!(seconds > 0.0 && (seconds - scrape.get(&whole)).abs() < 1e-9);
    }
    let batches = |name| (scrape.get(name) / records.len() as f64).floor();
    assert_eq!(batches("fetch_bytes_total"), 10.0);
    assert!((13.0..=14.0).contains(&batches("produce_bytes_total")));
    assert!(scrape.get("sync_duration_seconds_count") >= 11.0);
    assert!(batches("sync_size_bytes_sum") >= 11.0);
    for shard in 0..2 {
        assert_eq!(
            scrape.get(&format!(r#"shard_replicas{{shard="{shard}"}}"#)),
            1.0
        );
        assert!(scrape.get(&format!(r#"shard_cpu_seconds_total{{shard="{shard}"}}"#)) > 0.0);
    }
}

#[test]
fn what_a_lazy_topic_has_not_synced_shows_to_the_byte() {
    let broker = Broker::start(&[ON]);
    let (listener, mut driver) = (Listener::ready(&broker), Driver::connect(&broker.address()));
    let (topic, batch) = (
        driver.create(1, &[("flush.messages", "3")]),
        Batch::sized(500),
    );
    for (offset, unsynced) in [(0, 1), (1, 2), (2, 0)] {
        assert_eq!(driver.produce(&topic, 0, &batch), Ok(offset));
        let expected = unsynced * batch.encode().len();
        assert_eq!(listener.scrape().get("unsynced_bytes"), expected as f64);
    }
}

#[test]
fn partitions_add_no_series_and_any_group_name_is_a_valid_label() {
    let mut fixture = Fixture::on_penstock(2, &[ON]);
    let listener = Listener::ready(fixture.broker.as_ref().unwrap());
    fixture.group = GroupId(text("a \"group\"\\\n{é}"));
    fixture.wait_for_coordinator();
    for partition in 0..2 {
        let batch = Batch::of(&["v"; 5]);
        assert_eq!(
            fixture.driver.produce(&fixture.topic, partition, &batch),
            Ok(0)
        );
        assert_eq!(fixture.commit(partition, 2), 0);
    }
    let before = listener.scrape();
    let topic = fixture.topic.name.as_str();
    let series = format!(r#"consumer_lag_records{{group="a \"group\"\\\n{{é}}",topic="{topic}"}}"#);
    assert_eq!(before.get(&series), 6.0);
    if let Some(promtool) = Promtool::or_skip() {
        promtool.check(&before);
    }

    fixture.driver.create(20, &[]);
    let after = listener.scrape();
    assert_eq!(after.get("replicas"), before.get("replicas") + 20.0);
    assert!(after.series().keys().eq(before.series().keys()));
    assert_eq!(fixture.delete_group(), 0);
    assert_eq!(listener.scrape().find("consumer_lag_records"), None);
}

#[test]
fn a_missing_folder_shows_with_its_replicas_offline() {
    let root = tempfile::tempdir().unwrap();
    let [kept, lost] = ["kept", "lost"].map(|name| root.path().join(name));
    let folders = format!("log.dirs={},{}", kept.display(), lost.display());
    let mut broker = Broker::start(&[ON, &folders]);
    Driver::connect(&broker.address()).create(2, &[]);
    broker.terminate();
    fs::remove_dir_all(&lost).unwrap();
    broker.restart(&[]);

    let scrape = Listener::ready(&broker).scrape();
    assert_eq!(scrape.get(r#"replicas{state="offline"}"#), 1.0);
    assert_eq!(scrape.get(&format!("disk_present{{folder={lost:?}}}")), 0.0);
    assert_eq!(scrape.get(&format!("disk_present{{folder={kept:?}}}")), 1.0);
    let disk = rustix::fs::statvfs(&kept).unwrap();
    let size = (disk.f_blocks * disk.f_frsize) as f64;
    assert_eq!(scrape.get("disk_size_bytes"), size);
    assert!((1.0..size).contains(&scrape.get("disk_free_bytes")));
}

#[test]
fn a_replica_that_serves_on_with_damage_shows() {
    let broker = Broker::start(&[ON, "log.scrub.interval.ms=50"]);
    let (listener, mut driver) = (Listener::ready(&broker), Driver::connect(&broker.address()));
    let topic = driver.create(1, &[]);
    assert_eq!(driver.produce(&topic, 0, &Batch::sized(500)), Ok(0));
    assert_eq!(listener.scrape().get("damaged_replicas"), 0.0);
    let segment = (broker.partition_folder(&topic.name, 0)).join(format!("{:020}.log", 0));
    let segment = fs::File::options().write(true).open(segment).unwrap();
    segment.write_all_at(b"flipped", 300).unwrap();
    wait_for_totals(&[&listener], &[("damaged_replicas", |n| n == 1.0)]);
}
