//! `penstock consume`.

use std::io::Read;

use penstock_harness::Process;
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use super::run::{Cli, Running, numbers};
use crate::batch::{Batch, now_ms};
use crate::broker::{Broker, PATIENCE, wait_until};
use crate::driver::Driver;
use crate::groups::fixture::Fixture;

#[test]
fn it_starts_and_stops_where_it_is_told_even_inside_a_batch() {
    let mut driver = Driver::start();
    let (cli, topic) = (Cli::at(&driver.address), driver.create(2, &[]));
    let ago = |minutes: i64| now_ms() - minutes * 60_000;
    driver
        .produce(&topic, 0, &Batch::stamped(&[50, 40, 30, 20, 10].map(ago)))
        .unwrap();
    driver.produce(&topic, 1, &Batch::of(&["other"])).unwrap();
    let consume =
        |options: &str| cli.run(&format!("consume {} --show offset {options}", *topic.name));
    let offsets = |options| consume(options).ok().replace("\tstamped\n", "");
    assert_eq!(offsets("-p 0 -e"), "01234");
    assert_eq!(offsets("-p 0 --from 1 -n 2"), "12");
    assert_eq!(offsets("-p 0 -e --from -2"), "34");
    assert_eq!(offsets("-p 0 -e --from -9"), "01234");
    assert_eq!(offsets("-p 0 -e --from 35m~ago"), "234");
    assert_eq!(offsets("-p 0 -e --from 1m~ago"), "");
    assert_eq!(offsets("-e --from latest"), "");
    assert_eq!(offsets("-p 1 -e"), "0\tother\n");
    consume("--from 3").fails("-1 has no offset 3: it starts at 0 and ends at 1");
}

#[test]
fn binary_records_survive_json_and_raw_and_are_escaped_for_people() {
    let mut driver = Driver::start();
    let cli = Cli::at(&driver.address);
    let [topic, copy] = [(); 2].map(|()| driver.create(1, &[]));
    let (name, value) = (topic.name.as_str(), b"\xff\x1b[2J\r\n\xc3\xa9\n");
    cli.feed(
        &format!("produce {name} --input whole -k a\tb -H h=1"),
        value,
    )
    .ok();
    let mut tombstone = Batch::of(&[""]);
    tombstone.records[0].value = None;
    tombstone.records[0].headers = vec![(b"h".into(), None), (b"h".into(), Some(vec![200]))];
    driver.produce(&topic, 0, &tombstone).unwrap();

    assert_eq!(cli.run(&format!("consume {name} -e --raw")).stdout, value);
    assert_eq!(
        cli.run(&format!("consume {name} -e --show partition,key,headers"))
            .ok(),
        "0\ta\\tb\th=1\t\\xff\\x1b[2J\\r\\né\\n\n0\tnull\th=null,h=\\xc8\tnull\n"
    );
    let lines = cli.run(&format!("consume {name} -e --json")).ok();
    let last: Value = serde_json::from_str(lines.lines().nth(1).unwrap()).unwrap();
    let headers = json!([{"key": "h", "value": null}, {"key": "h", "value": {"base64": "yA=="}}]);
    let expected = json!({
        "topic": name, "partition": 0, "offset": 1, "timestamp": tombstone.base_timestamp,
        "key": null, "value": null, "headers": headers,
    });
    assert_eq!(last, expected);
    cli.feed(&format!("produce {} --input json", *copy.name), &lines)
        .ok();
    let copied = cli.run(&format!("consume {} -e --json", *copy.name)).ok();
    assert_eq!(copied.replace(copy.name.as_str(), name), lines);
}

#[test]
fn a_group_goes_on_where_a_count_or_ctrl_c_left_it() {
    let fixture = Fixture::new(1);
    let (cli, name) = (
        Cli::at(&fixture.driver.address),
        fixture.topic.name.as_str(),
    );
    cli.feed(&format!("produce {name}"), numbers(0..10)).ok();
    let consume = format!("consume {name} --group {} --from earliest", *fixture.group);
    assert_eq!(cli.run(&format!("{consume} --count 3")).ok(), numbers(0..3));

    let consumer = cli.start(&consume);
    consumer.wait_for_lines(7);
    cli.feed(&format!("produce {name}"), numbers(10..12)).ok();
    consumer.wait_for_lines(9);
    assert_eq!(consumer.interrupt().ok(), numbers(3..12));
    let group = cli.json(&format!("group describe {}", *fixture.group));
    assert_eq!(
        (&group["state"], &group["lag"]),
        (&json!("Empty"), &json!(0))
    );
}

#[test]
fn two_members_share_the_partitions_and_print_nothing_twice() {
    let mut fixture = Fixture::new(2);
    let (cli, topic) = (Cli::at(&fixture.driver.address), fixture.topic.clone());
    let consume = format!(
        "consume {} -g {} --from earliest",
        *topic.name, *fixture.group
    );
    let produce = |fixture: &mut Fixture, values: [&str; 2]| {
        for (partition, value) in (0..).zip(values) {
            fixture
                .driver
                .produce(&topic, partition, &Batch::of(&[value]))
                .unwrap();
        }
    };
    produce(&mut fixture, ["a", "b"]);
    let first = cli.start(&consume);
    first.wait_for_lines(2);
    let second = cli.start(&consume);
    wait_until("both to have joined", || {
        let group = fixture.describe();
        group.members.len() == 2 && group.group_state.as_str() == "Stable"
    });
    produce(&mut fixture, ["c", "d"]);
    first.wait_for_lines(3);
    second.wait_for_lines(1);
    let printed = second.interrupt().ok() + &first.interrupt().ok();
    let mut printed = Vec::from_iter(printed.lines());
    printed.sort();
    // The first may have taken over from the second by then, and finds nothing left.
    assert_eq!(printed, ["a", "b", "c", "d"]);
}

#[test]
fn a_closed_pipe_ends_it_quietly_and_commits_nothing_unwritten() {
    let fixture = Fixture::new(1);
    let (cli, name) = (
        Cli::at(&fixture.driver.address),
        fixture.topic.name.as_str(),
    );
    let head = |line: &str| {
        let mut child = Process::spawn(&mut cli.command(line)).unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let outcome = Running::new(child).finish();
        assert_eq!((outcome.status, &*outcome.stderr), (Some(141), ""));
    };
    cli.feed(&format!("produce {name}"), "first\n").ok();
    head(&format!("consume {name} --from earliest"));

    // The last record is more than a pipe holds.
    cli.feed(&format!("produce {name}"), "x".repeat(500_000))
        .ok();
    head(&format!(
        "consume {name} --from earliest -g {}",
        *fixture.group
    ));
    let group = cli.json(&format!("group describe {}", *fixture.group));
    assert_eq!(group["state"], "Empty");
    assert!(group["lag"].as_i64().unwrap() >= 1, "{group}");
}

#[test]
fn it_says_when_retention_has_taken_its_place_and_when_the_broker_stays_away() {
    let settings = ["log.retention.check.interval.ms=50"];
    let mut fixture = Fixture::on_penstock(1, &settings);
    let cli = Cli::at(&fixture.driver.address);
    let topic = fixture
        .driver
        .create(1, &[("segment.bytes", "1048576"), ("retention.bytes", "1")]);
    let (name, group) = (topic.name.as_str(), fixture.group.to_string());
    cli.run(&format!("group reset {group} --topic {name} --to 0 --yes"))
        .ok();
    for _ in 0..2 {
        fixture
            .driver
            .produce(&topic, 0, &Batch::sized(600_000))
            .unwrap();
    }
    wait_until("retention", || fixture.driver.watermarks(&topic, 0).0 == 1);
    assert_eq!(cli.json(&format!("group describe {group}"))["lag"], 1);
    let consumed = cli.run(&format!("consume {name} -g {group} -e --show offset"));
    consumed.says(0, "no longer has offset 0; going on from 1");
    assert!(consumed.ok().starts_with("1\t"));

    let consumer = cli.start(&format!("consume {name} --from earliest --timeout 1s"));
    consumer.wait_for_lines(1);
    fixture.broker.as_mut().map(Broker::kill);
    consumer.finish().fails("cannot connect to 127.0.0.1");
}

#[test]
fn aborted_and_open_transactions_are_hidden_unless_asked_for() {
    let mut driver = Driver::start();
    let (cli, topic) = (Cli::at(&driver.address), driver.create(1, &[]));
    let name = topic.name.as_str();
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", &driver.address)
        .set("transactional.id", name);
    let producer: BaseProducer = config.create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    for value in ["aborted", "committed", "aborted", "open"] {
        producer.begin_transaction().unwrap();
        producer
            .send(BaseRecord::<(), _>::to(name).payload(value))
            .unwrap();
        producer.flush(PATIENCE).unwrap();
        cli.feed(&format!("produce {name}"), "plain").ok();
        match value {
            "aborted" => producer.abort_transaction(PATIENCE).unwrap(),
            "committed" => producer.commit_transaction(PATIENCE).unwrap(),
            _ => {}
        }
    }
    let read = |options: &str| {
        cli.run(&format!("consume {name} {options}"))
            .rows(0)
            .join(" ")
    };
    assert_eq!(read("-e"), "plain committed plain plain");
    assert_eq!(
        read("-e --uncommitted"),
        "aborted plain committed plain aborted plain open plain"
    );
}
