//! The log is quiet when all is well, can be JSON, and has levels.

use std::collections::BTreeSet;
use std::net::TcpStream;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rustix::net::sockopt::set_socket_linger;
use rustix::process::Signal;
use serde_json::Value;

use super::listener::{Listener, ON, wait_for_totals};
use crate::broker::{Broker, PATIENCE, Process, wait_until};
use crate::driver::{Driver, FETCH, FOR_EVER_MS};
use crate::groups::fixture::SETTINGS;
use crate::groups::librdkafka::config;
use crate::socket::{Socket, frame};

/// Stops the broker, and gives what it logged between its start and that.
fn logged_while_serving(mut broker: Broker) -> Vec<String> {
    broker.terminate();
    let log = broker.log();
    let lines = log.lines().skip_while(|it| !it.contains("listening on"));
    let lines = lines.skip(1).take_while(|it| !it.contains("stopping;"));
    lines.map(str::to_owned).collect()
}

#[test]
fn ordinary_clients_that_come_and_go_log_nothing() {
    let broker = Broker::start(&[&SETTINGS[..], &[ON]].concat());
    let (listener, address) = (Listener::ready(&broker), broker.address());
    let mut settings = rdkafka::ClientConfig::new();
    settings.set("bootstrap.servers", &address);
    let producer: BaseProducer = settings.set("enable.idempotence", "true").create().unwrap();
    for _ in 0..10 {
        let record = BaseRecord::<(), _>::to("made-by-asking").payload("v");
        producer.send(record).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
    drop(producer);
    for (group, assignor) in [("classic", "range"), ("modern", "consumer/uniform")] {
        let consumer: BaseConsumer = config(&address, group, assignor).create().unwrap();
        consumer.subscribe(&["made-by-asking"]).unwrap();
        let mut read = 0;
        wait_until("the records", || {
            let polled = consumer.poll(Duration::from_millis(10));
            read += polled.map(Result::unwrap).iter().count();
            read == 10
        });
        consumer.commit_consumer_state(CommitMode::Sync).unwrap();
    }

    let mut driver = Driver::connect(&address);
    let topic = driver.create(1, &[]);
    let waiting = topic.fetch(&[(0, 0)]).with_min_bytes(1);
    Socket::connect(&address).send(&frame(FETCH, &waiting.with_max_wait_ms(FOR_EVER_MS)));
    for linger in [None, Some(Duration::ZERO)] {
        set_socket_linger(TcpStream::connect(&address).unwrap(), linger).unwrap();
        set_socket_linger(listener.connect(), linger).unwrap();
    }
    driver.delete(&topic);
    drop(driver);
    wait_for_totals(&[&listener], &[("shard_connections", |n| n == 0.0)]);
    assert_eq!(logged_while_serving(broker), [""; 0]);
}

#[test]
fn closing_an_idle_connection_logs_nothing() {
    let broker = Broker::start(&["connections.max.idle.ms=100"]);
    Socket::connect(&broker.address()).assert_closed();
    assert_eq!(logged_while_serving(broker), [""; 0]);
}

/// The keys that a JSON line may have beside `time`, `level` and `message`.
const SUBJECTS: [&str; 7] = [
    "partition",
    "topic",
    "group",
    "transactional_id",
    "peer_node",
    "peer_address",
    "path",
];

/// Each line's level and message.
fn parsed(process: &Process) -> Vec<(String, String)> {
    let parse = |line| {
        let Ok(Value::Object(fields)) = serde_json::from_str(line) else {
            panic!("not a JSON object: {line}");
        };
        let subjects = SUBJECTS.iter().filter(|name| fields.contains_key(**name));
        assert_eq!(fields.len(), 3 + subjects.count(), "{line}");
        let field = |name| fields[name].as_str().unwrap().to_owned();
        humantime::parse_rfc3339(&field("time")).unwrap();
        (field("level"), field("message"))
    };
    process.log().lines().map(parse).collect()
}

#[test]
fn every_line_can_be_json_and_so_can_a_failed_start() {
    let words = ["serve", "--log-format", "json"];
    let folder = tempfile::Builder::new()
        .prefix("a \"b\\")
        .tempdir()
        .unwrap();
    let serving = Process::run(&words, folder.path(), &["log.flush.interval.ms=100"]);
    wait_until("the start", || serving.log().contains("listening on"));
    let (lines, path) = (parsed(&serving), folder.path().to_str().unwrap());
    for (level, words) in [("WARN", "a power cut can lose"), ("INFO", path)] {
        let is_it = |line: &(String, String)| line.0 == level && line.1.contains(words);
        assert!(lines.iter().any(is_it), "{lines:?}");
    }

    let mut refused = Process::run(&words, folder.path(), &["num.shards=x", "node.id=y"]);
    assert_eq!(refused.wait().code(), Some(1));
    let [(level, message)] = parsed(&refused).try_into().unwrap();
    assert_eq!((&*level, message.lines().count()), ("ERROR", 2));
}

#[test]
fn a_field_is_a_key_in_json_and_is_left_out_of_text() {
    let first = tempfile::tempdir().unwrap();
    let second = tempfile::tempdir().unwrap();
    let missing = second.path().to_str().unwrap();
    let both = format!("log.dirs={},{missing}", first.path().display());
    let mut broker = Broker::start(&[both.as_str()]);
    broker.terminate();

    // These starts list only the first folder.
    let line_in = |format: &str| {
        let process = Process::run(&["serve", "--log-format", format], first.path(), &[]);
        wait_until("the start", || process.log().contains("listening on"));
        let log = process.log();
        let line = log.lines().find(|line| line.contains("is missing"));
        line.unwrap().to_owned()
    };
    let json: Value = serde_json::from_str(&line_in("json")).unwrap();
    assert_eq!(json["path"], missing);
    let sentence = json["message"].as_str().unwrap();
    assert!(sentence.starts_with("the data folder "), "{sentence}");
    assert!(sentence.ends_with("then restart"), "{sentence}");
    let text = line_in("text");
    assert_eq!(text.split_once(" ERROR ").unwrap().1, sentence);
}

#[test]
fn the_level_chooses_what_is_logged() {
    // A start on a file, in place of a folder, logs at every level before it fails.
    let file = tempfile::NamedTempFile::new().unwrap();
    let levels = ["ERROR", "WARN", "INFO", "DEBUG"];
    for (option, count) in [
        ("--log-level error", 1),
        ("--log-level warn", 2),
        ("--log-level info", 3),
        ("", 3),
        ("--log-level debug", 4),
    ] {
        let mut words = vec!["serve", "--log-format", "json"];
        words.extend(option.split_whitespace());
        let mut process = Process::run(&words, file.path(), &[ON, "log.flush.interval.ms=100"]);
        assert_eq!(process.wait().code(), Some(1));
        let lines = parsed(&process);
        let logged = BTreeSet::from_iter(lines.iter().map(|(level, _)| level.as_str()));
        let expected = BTreeSet::from_iter(levels.into_iter().take(count));
        assert_eq!(logged, expected, "{option}: {lines:?}");
    }
}

#[test]
fn sigusr1_logs_the_counts_of_syncs_and_the_broker_goes_on() {
    let mut broker = Broker::start(&[]);
    for count in 1..=2 {
        broker.signal(Signal::USR1);
        let logged = || broker.log().matches("counters: syncs=").count();
        wait_until("the counters", || logged() == count);
    }
    broker.terminate();
}
