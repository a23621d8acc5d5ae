//! Starting, stopping, crashing and cleaning up.
//!
//! SIGKILL keeps the page cache, so these tests check recovery, not syncs.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};

use kafka_protocol::messages::MetadataRequest;
use tempfile::TempDir;

use crate::batch::{Batch, now_ms};
use crate::broker::{Broker, Process, eventually, wait_until};
use crate::driver::{Driver, FETCH, FOR_EVER_MS, PRODUCE, Topic, batches, code};
use crate::socket::{Socket, frame};

const PARTITIONS: i32 = 4;
const SMALL_SEGMENTS: (&str, &str) = ("segment.bytes", "4096");
const EAGER_RETENTION: &str = "log.retention.check.interval.ms=50";

/// A topic with small segments, and what each of its partitions has acknowledged.
struct History {
    topic: Topic,
    acknowledged: [Vec<Batch>; PARTITIONS as usize],
    /// Every start of the broker begins a leader epoch.
    leader_epoch: i32,
}

impl History {
    fn begin(broker: &Broker) -> History {
        let topic = Driver::connect(&broker.address()).create(PARTITIONS, &[SMALL_SEGMENTS]);
        let mut history = History {
            topic,
            acknowledged: Default::default(),
            leader_epoch: 0,
        };
        history.check_and_extend(broker);
        history
    }

    #[track_caller]
    fn check_and_extend(&mut self, broker: &Broker) {
        let mut driver = Driver::connect(&broker.address());
        assert_eq!(driver.wait_for_topic(&self.topic).id, self.topic.id);
        for (partition, acknowledged) in (0..).zip(&mut self.acknowledged) {
            assert_eq!(&driver.read_all(&self.topic, partition), acknowledged);
            for _ in 0..6 {
                let offset = acknowledged.len() as i64;
                let batch = Batch::of(&[format!("{partition}/{offset:01000}")]);
                assert_eq!(driver.produce(&self.topic, partition, &batch), Ok(offset));
                acknowledged.push(Batch {
                    leader_epoch: self.leader_epoch,
                    ..batch.stored_at(offset)
                });
            }
        }
        self.leader_epoch += 1;
    }
}

/// A partition's segment files, oldest first.
pub fn segments(broker: &Broker, topic: &Topic, partition: i32) -> Vec<PathBuf> {
    let entries = fs::read_dir(broker.partition_folder(&topic.name, partition)).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
    paths.sort();
    paths
}

#[track_caller]
pub fn assert_start_refused(folder: &Path, settings: &[&str], cause: &[&str]) {
    let mut process = Process::spawn(folder, settings);
    let status = process.wait();
    assert!(status.code().is_some_and(|code| code != 0), "{status}");
    let log = process.log();
    assert!(!log.contains("panicked") && !log.contains("listening on"));
    let names_cause = |line: &&str| cause.iter().all(|word| line.contains(word));
    assert!(
        log.lines().last().is_some_and(|line| names_cause(&line)),
        "the last line lacks {cause:?}"
    );
    assert_eq!(log.lines().filter(names_cause).count(), 1);
}

#[test]
fn sigterm_exits_0_and_keeps_records_topics_and_the_cluster_id() {
    let mut broker = Broker::start(&[]);
    let cluster_id = |broker: &Broker| {
        Driver::connect(&broker.address())
            .call(12, &MetadataRequest::default())
            .cluster_id
    };
    let (mut history, first_id) = (History::begin(&broker), cluster_id(&broker));
    for _ in 0..2 {
        broker.terminate();
        broker.restart(&[]);
        history.check_and_extend(&broker);
    }
    assert_eq!(cluster_id(&broker), first_id);
}

#[test]
fn sigterm_does_not_wait_for_long_polls_or_half_sent_requests() {
    let mut broker = Broker::start(&["request.receive.timeout.ms=600000"]);
    let mut driver = Driver::connect(&broker.address());
    let topic = driver.create(1, &[]);
    let fetch = frame(FETCH, &topic.fetch(&[(0, 0)]).with_max_wait_ms(FOR_EVER_MS));
    let (mut waiting, mut halting) = (
        Socket::connect(&broker.address()),
        Socket::connect(&broker.address()),
    );
    waiting.send(&fetch);
    halting.send(&fetch[..20]);
    assert_eq!(driver.watermarks(&topic, 0), (0, 0));
    broker.terminate();
    halting.assert_closed();
}

#[test]
fn sigkill_keeps_what_was_acknowledged() {
    let mut broker = Broker::start(&[]);
    let mut history = History::begin(&broker);
    for _ in 0..2 {
        broker.kill();
        broker.restart(&[]);
        history.check_and_extend(&broker);
    }
}

#[test]
fn after_sigkill_in_mid_stream_retries_leave_each_batch_stored_once() {
    let mut broker = Broker::start(&[]);
    let mut driver = Driver::connect(&broker.address());
    let (topic, id) = (
        driver.create(1, &[SMALL_SEGMENTS]),
        driver.new_producer_id(),
    );
    let sent: Vec<_> = (0..20)
        .map(|sequence| Batch::sized(1000).sequenced(id, 0, sequence))
        .collect();
    for (first, window) in (0..).step_by(5).zip(sent.chunks(5)) {
        let send = |batch: &Batch| {
            driver
                .client
                .send(PRODUCE, &topic.produce(&[(0, batch.encode())]))
                .unwrap()
        };
        let oldest = window.iter().map(send).collect::<Vec<_>>().remove(0);
        assert_eq!(
            driver.client.receive(oldest).unwrap().responses[0].partition_responses[0].error_code,
            0
        );
        broker.kill();
        broker.restart(&[]);
        driver = Driver::connect(&broker.address());
        driver.wait_for_topic(&topic);
        assert!(driver.watermarks(&topic, 0).1 > first);
        for (offset, batch) in (first..).zip(window) {
            assert_eq!(driver.produce(&topic, 0, batch), Ok(offset));
        }
    }
    let sequences = driver
        .read_all(&topic, 0)
        .into_iter()
        .map(|batch| batch.base_sequence);
    assert_eq!(sequences.collect::<Vec<_>>(), (0..20).collect::<Vec<_>>());
}

#[test]
fn duplicates_are_recognised_and_producer_ids_not_reused_after_any_stop() {
    let mut broker = Broker::start(&[]);
    let mut driver = Driver::connect(&broker.address());
    let topic = driver.create(1, &[]);
    let mut ids = Vec::new();
    for (offset, stop) in (0..).zip([Broker::kill, Broker::terminate, Broker::kill]) {
        let id = driver.new_producer_id();
        assert!(!ids.contains(&id), "{id} was handed out before");
        ids.push(id);
        let batch = |sequence| Batch::of(&["v"]).sequenced(id, 0, sequence);
        assert_eq!(driver.produce(&topic, 0, &batch(0)), Ok(offset));
        stop(&mut broker);
        broker.restart(&[]);
        driver = Driver::connect(&broker.address());
        driver.wait_for_topic(&topic);
        assert_eq!(driver.produce(&topic, 0, &batch(0)), Ok(offset));
        assert_eq!(
            driver.produce(&topic, 0, &batch(2)),
            Err(code::OUT_OF_ORDER_SEQUENCE_NUMBER)
        );
    }
    assert_eq!(driver.watermarks(&topic, 0), (0, 3));
}

#[test]
fn the_number_of_shards_can_change_between_runs() {
    let mut broker = Broker::start(&[]);
    let mut history = History::begin(&broker);
    broker.terminate();
    broker.restart(&["num.shards=3"]);
    history.check_and_extend(&broker);
    broker.kill();
    broker.restart(&["num.shards=1"]);
    history.check_and_extend(&broker);
}

#[test]
fn a_deleted_topics_folders_go_and_it_stays_deleted() {
    let mut broker = Broker::start(&[]);
    let (doomed, mut kept) = (History::begin(&broker).topic, History::begin(&broker));
    let folders: Vec<_> = (0..PARTITIONS)
        .map(|partition| broker.partition_folder(&doomed.name, partition))
        .collect();
    assert!(folders.iter().all(|folder| folder.is_dir()));
    Driver::connect(&broker.address()).delete(&doomed);
    wait_until("the folders to go", || {
        folders.iter().all(|folder| !folder.exists())
    });

    broker.kill();
    broker.restart(&[]);
    kept.check_and_extend(&broker);
    let found = Driver::connect(&broker.address()).describe(&doomed);
    assert_eq!(found.error_code, code::UNKNOWN_TOPIC_OR_PARTITION);
}

#[test]
pub fn segments_roll_by_size_and_hold_the_batches_verbatim() {
    let mut broker = Broker::start(&[]);
    let history = History::begin(&broker);
    broker.terminate();
    let mut stored = Vec::new();
    for path in segments(&broker, &history.topic, 0) {
        assert!(
            path.ends_with(format!("{:020}.log", stored.len())),
            "{path:?}"
        );
        let bytes = fs::read(path).unwrap();
        assert!(bytes.len() <= 4096);
        stored.extend(Batch::decode_all(&bytes.into()));
    }
    assert_eq!(stored, history.acknowledged[0]);
}

#[test]
fn retention_by_size_moves_the_log_start_for_good() {
    let mut broker = Broker::start(&[EAGER_RETENTION]);
    let mut driver = Driver::connect(&broker.address());
    let topic = driver.create(1, &[SMALL_SEGMENTS, ("retention.bytes", "7000")]);
    for offset in 0..10 {
        assert_eq!(driver.produce(&topic, 0, &Batch::sized(3000)), Ok(offset));
    }
    // One batch fills a segment, and without the third newest less than the limit would be left.
    wait_until("retention", || driver.watermarks(&topic, 0) == (7, 10));
    wait_until("the files to go", || {
        segments(&broker, &topic, 0)[0].ends_with(format!("{:020}.log", 7))
    });
    assert_eq!(
        driver.fetch_one(FETCH, &topic.fetch(&[(0, 6)])).error_code,
        code::OFFSET_OUT_OF_RANGE
    );
    let answer = driver.fetch_one(FETCH, &topic.fetch(&[(0, 7)]));
    assert_eq!(
        (answer.log_start_offset, batches(&answer)[0].base_offset),
        (7, 7)
    );

    broker.kill();
    broker.restart(&[]);
    let mut driver = Driver::connect(&broker.address());
    driver.wait_for_topic(&topic);
    assert_eq!(driver.watermarks(&topic, 0), (7, 10));
}

#[test]
fn retention_by_age_takes_only_old_segments_and_may_empty_the_log() {
    let broker = Broker::start(&[EAGER_RETENTION]);
    let mut driver = Driver::connect(&broker.address());
    let topic = driver.create(2, &[SMALL_SEGMENTS, ("retention.ms", "3600000")]);
    let yesterday = now_ms() - 86_400_000;
    let old = Batch {
        base_timestamp: yesterday,
        max_timestamp: yesterday,
        ..Batch::sized(3000)
    };
    for (partition, batch) in [(0, &old), (0, &old), (0, &Batch::sized(3000)), (1, &old)] {
        driver.produce(&topic, partition, batch).unwrap();
    }
    wait_until("old segments to go", || {
        driver.watermarks(&topic, 0) == (2, 3)
    });
    wait_until("the log to empty", || {
        driver.watermarks(&topic, 1) == (1, 1)
    });
    assert_eq!(driver.produce(&topic, 1, &Batch::sized(10)), Ok(1));
    assert_eq!(driver.watermarks(&topic, 0), (2, 3));
}

#[test]
fn an_expired_producer_may_go_on_at_any_sequence() {
    let broker = Broker::start(&[
        "producer.id.expiration.ms=200",
        "producer.id.expiration.check.interval.ms=50",
    ]);
    let mut driver = Driver::connect(&broker.address());
    let (topic, id) = (driver.create(1, &[]), driver.new_producer_id());
    let batch = |sequence| Batch::of(&["v"]).sequenced(id, 0, sequence);
    assert_eq!(driver.produce(&topic, 0, &batch(0)), Ok(0));
    let answer = eventually("the producer to expire", || {
        Some(driver.produce(&topic, 0, &batch(50)))
            .filter(|answer| *answer != Err(code::OUT_OF_ORDER_SEQUENCE_NUMBER))
    });
    assert_eq!(answer, Ok(1));
}

#[test]
fn a_shortened_segment_takes_only_its_partition_offline() {
    let mut broker = Broker::start(&[]);
    let History {
        topic,
        acknowledged,
        ..
    } = History::begin(&broker);
    broker.terminate();
    let mut damaged = segments(&broker, &topic, 0);
    damaged.retain(|path| path.metadata().unwrap().len() > 0);
    let damaged = damaged.pop().unwrap();
    let length = damaged.metadata().unwrap().len() - 10;
    fs::File::options()
        .write(true)
        .open(&damaged)
        .unwrap()
        .set_len(length)
        .unwrap();

    broker.restart(&[]);
    broker.wait_for_log(&[damaged.to_str().unwrap()]);
    let mut driver = Driver::connect(&broker.address());
    wait_until("a storage error", || {
        driver.fetch_one(FETCH, &topic.fetch(&[(0, 0)])).error_code == code::KAFKA_STORAGE_ERROR
    });
    assert_eq!(
        driver.produce(&topic, 0, &Batch::of(&["v"])),
        Err(code::KAFKA_STORAGE_ERROR)
    );
    for partition in 1..PARTITIONS {
        wait_until("the others to serve", || {
            driver
                .fetch_one(FETCH, &topic.fetch(&[(partition, 0)]))
                .error_code
                == 0
        });
        assert_eq!(
            driver.read_all(&topic, partition),
            acknowledged[partition as usize]
        );
        assert_eq!(driver.produce(&topic, partition, &Batch::of(&["v"])), Ok(6));
    }
    assert_eq!(
        damaged.metadata().unwrap().len(),
        length,
        "the evidence must be left alone"
    );
}

#[test]
fn a_taken_port_stops_the_start() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let listeners = format!("listeners=PLAINTEXT://{address}");
    assert_start_refused(
        TempDir::new().unwrap().path(),
        &[&listeners],
        &[&address, "in use"],
    );
}

/// Permissions would not stop root, so a file stands where a folder should.
#[test]
fn an_unusable_folder_stops_the_start() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for folder in [file.path(), &file.path().join("data")] {
        assert_start_refused(folder, &[], &[folder.to_str().unwrap()]);
    }
}

#[test]
fn a_second_process_is_refused_and_the_first_serves_on() {
    let broker = Broker::start(&[]);
    let mut history = History::begin(&broker);
    assert_start_refused(
        broker.folder(),
        &[],
        &[broker.folder().to_str().unwrap(), "another process"],
    );
    history.check_and_extend(&broker);
}

#[test]
fn a_bad_setting_stops_the_start_before_the_folder_is_touched() {
    let folder = TempDir::new().unwrap();
    for (setting, cause) in [
        ("num.partitions=many", ["num.partitions", "many"]),
        ("io.backend=kqueue", ["io.backend", "epoll"]),
        ("log.segment.ms=1000", ["log.segment.ms", "log.roll.ms"]),
    ] {
        assert_start_refused(folder.path(), &[setting], &cause);
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
