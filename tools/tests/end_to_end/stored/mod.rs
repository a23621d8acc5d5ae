//! Data folders that earlier builds wrote, which every later build must open whole.
//!
//! An archive here is never changed or removed. When a stored format gets a new version, `write`
//! adds an archive beside the others, and a test here opens that too.
//!
//! The archives are dated far in the future, so that nothing in them expires, and a test finds the
//! same on any day.

mod write;

use std::path::{Path, PathBuf};
use std::process::Command;

use kafka_protocol::messages::{DescribeClientQuotasRequest, GroupId, TransactionalId};
use penstock_client::Connector;
use penstock_protocol::sasl::{Login, Mechanism};
use serde_json::json;
use tempfile::TempDir;

use crate::admin::calls::{CLUSTER, of};
use crate::batch::{Batch, Codec};
use crate::broker::Broker;
use crate::cleanup::contents;
use crate::command::run::{Cli, column};
use crate::driver::{Driver, Topic, code, text};
use crate::groups::members::{Classic, Modern};
use crate::{groups, transactions};

/// Long enough that no member is dropped while a folder is written or read.
const SESSIONS: [&str; 2] = [
    "group.consumer.session.timeout.ms=600000",
    "group.consumer.max.session.timeout.ms=600000",
];
const AUTHORIZER: [&str; 2] = [
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users=User:ANONYMOUS",
];
const FIRST_TIMESTAMP: i64 = 1_700_000_000_000;
const ORDERS: i64 = 25;
const PRICES: [&str; 3] = ["1:pear=1", "2:apple=2", "4:plum"];
/// The sources of a setting, as DescribeConfigs numbers them.
const OF_TOPIC: i8 = 1;
const OF_CLUSTER: i8 = 3;

fn archive(format: u32) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/end_to_end/stored");
    folder.join(format!("format-{format}.tar.gz"))
}

/// A batch of one record of 10 kB, so that these fill several segments that each have an index.
fn order(number: i64) -> Batch {
    let mut batch = Batch::stamped(&[FIRST_TIMESTAMP + number]);
    batch.records[0].value = Some(format!("order {number:03} ").repeat(1000).into());
    batch
}

/// A batch with a key, headers and a null value.
fn parcel(codec: Codec) -> Batch {
    let mut batch = Batch::stamped(&[FIRST_TIMESTAMP, FIRST_TIMESTAMP + 1]);
    batch.records[0].key = Some(format!("{codec:?}").into());
    batch.records[0].headers = vec![("via".into(), Some("post".into())), ("none".into(), None)];
    batch.records[1].value = None;
    batch.compressed(codec)
}

fn event(producer: i64, sequence: i32) -> Batch {
    Batch::of(&[format!("event {sequence}")]).sequenced(producer, 0, sequence)
}

fn topic(driver: &mut Driver, name: &str) -> Topic {
    driver.wait_for_topic(&Topic::named(name))
}

fn group(broker: &Broker, name: &str) -> groups::fixture::Fixture {
    let mut driver = Driver::connect(&broker.address());
    let mut fixture = groups::fixture::Fixture {
        topic: topic(&mut driver, "orders"),
        driver,
        group: GroupId(text(name)),
        broker: None,
    };
    fixture.wait_for_coordinator();
    fixture
}

fn payments(broker: &Broker) -> transactions::fixture::Fixture {
    let topic = topic(&mut Driver::connect(&broker.address()), "payments");
    transactions::fixture::Fixture::around(&broker.address(), topic, "ledger")
}

#[test]
fn a_folder_of_format_1_opens_whole() {
    assert_opens_whole(1);
}

#[test]
fn a_folder_of_format_2_opens_whole() {
    assert_opens_whole(2);
}

fn assert_opens_whole(format: u32) {
    let folder = TempDir::new().unwrap();
    let mut tar = Command::new("tar");
    tar.arg("-xzf").arg(archive(format));
    tar.arg("-C").arg(folder.path());
    assert!(tar.status().unwrap().success());
    let mut broker = Broker::start_on(folder, &[SESSIONS, AUTHORIZER].concat());

    check_metadata(&broker);
    check_records(&mut Driver::connect(&broker.address()));
    check_idempotence(&mut Driver::connect(&broker.address()));
    check_groups(&broker);
    check_transactions(&broker);
    broker.terminate();
    let provoked = broker.count_in_log(&["WARN", "sent sequence 5"]);
    assert_eq!(broker.count_in_log(&["WARN"]), provoked);
    assert_eq!(broker.count_in_log(&["ERROR"]), 0);
    let verify = format!("log verify {}", broker.folder().display());
    Cli::offline().run(&verify).ok();

    broker.restart(&[
        "listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT",
        "sasl.enabled.mechanisms=SCRAM-SHA-256,SCRAM-SHA-512",
    ]);
    check_logins(&broker);
}

/// What has to do with `ann` is in the snapshot, and what has to do with `bo` in the log after it.
fn check_metadata(broker: &Broker) {
    let (cli, mut driver) = (
        Cli::at(&broker.address()),
        Driver::connect(&broker.address()),
    );
    let topics = cli.json("topic list");
    let names = json!(["events", "journaled", "orders", "payments", "prices"]);
    assert_eq!(column(&topics, "name"), names);
    assert_eq!(column(&topics, "partitions"), json!([1, 1, 2, 2, 1]));
    let (orders, prices) = (Topic::named("orders"), Topic::named("prices"));
    for (resource, key, value, source) in [
        (of(&orders), "segment.bytes", "100000", OF_TOPIC),
        (of(&orders), "max.message.bytes", "50000", OF_TOPIC),
        (of(&prices), "cleanup.policy", "compact", OF_TOPIC),
        (CLUSTER, "log.retention.ms", "-1", OF_CLUSTER),
    ] {
        let expected = Some((value.to_owned(), source));
        assert_eq!(driver.setting(resource, key), expected, "{key}");
    }

    let acls = cli.run("acl list").rows(0);
    let expected = [
        "User:ann allow read topic ord prefixed *",
        "User:bo deny read topic orders literal *",
    ];
    assert_eq!(acls.len(), 3, "{acls:?}");
    assert!(
        expected.iter().all(|it| acls.contains(&it.to_string())),
        "{acls:?}"
    );
    let quotas = driver.call(1, &DescribeClientQuotasRequest::default());
    let mut quotas = Vec::from_iter(quotas.entries.unwrap().iter().map(|entry| {
        let (user, rate) = (
            entry.entity[0].entity_name.as_ref().unwrap(),
            &entry.values[0],
        );
        format!("{user} {}={}", rate.key, rate.value)
    }));
    quotas.sort();
    let expected = [
        "ann producer_byte_rate=1000000",
        "bo consumer_byte_rate=2000000",
    ];
    assert_eq!(quotas, expected);
}

fn check_records(driver: &mut Driver) {
    let orders = topic(driver, "orders");
    assert_eq!(driver.watermarks(&orders, 0), (2, ORDERS));
    let expected = (2..ORDERS).map(|number| order(number).stored_at(number));
    assert!(driver.read_all(&orders, 0).into_iter().eq(expected));
    assert_eq!(driver.look_up(&orders, 0, FIRST_TIMESTAMP + 13).offset, 13);
    let expected = (0..)
        .zip(Codec::ALL)
        .map(|(at, codec)| parcel(codec).stored_at(2 * at));
    assert_eq!(driver.read_all(&orders, 1), Vec::from_iter(expected));
    assert_eq!(driver.produce(&orders, 0, &order(ORDERS)), Ok(ORDERS));
    assert_eq!(driver.end_of_epoch(4, &orders, -1, 0), (0, 0, ORDERS));

    let prices = topic(driver, "prices");
    assert_eq!(contents(&driver.read_all(&prices, 0)), PRICES);
    let journaled = topic(driver, "journaled");
    let expected = ["0:in the segment", "1:only in", "2:the journal"];
    assert_eq!(contents(&driver.read_all(&journaled, 0)), expected);
}

/// The checkpoint knows of the first two batches, and the third came after it.
fn check_idempotence(driver: &mut Driver) {
    let events = topic(driver, "events");
    let producer = driver.read_all(&events, 0)[0].producer_id;
    let gap = driver.produce(&events, 0, &event(producer, 5));
    assert_eq!(gap, Err(code::OUT_OF_ORDER_SEQUENCE_NUMBER));
    for sequence in 0..4 {
        let stored_at = driver.produce(&events, 0, &event(producer, sequence));
        assert_eq!(stored_at, Ok(sequence.into()));
    }
    assert_eq!(driver.watermarks(&events, 0), (0, 4));
    assert!(driver.new_producer_id() > producer);
}

/// Each group's member goes on without joining again.
fn check_groups(broker: &Broker) {
    let mut fixture = group(broker, "classic");
    assert_eq!(fixture.committed(), [(0, 7), (1, 3)]);
    let mut member = Classic::new(&fixture).instance("till");
    member.request.member_id = fixture.describe().members.remove(0).member_id;
    member.generation = 1;
    assert_eq!(member.heartbeat(), 0);
    assert_eq!(member.sync(&[]), Ok("alone".into()));

    let mut fixture = group(broker, "modern");
    assert_eq!(fixture.committed(), [(0, 11)]);
    let described = fixture.describe_consumers();
    assert_eq!(&*described.group_state, "Stable");
    let stored = &described.members[0];
    let mut owned = stored.assignment.topic_partitions[0].partitions.clone();
    owned.sort_unstable();
    assert_eq!(owned, [0, 1]);
    let mut member = Modern::new(&fixture).at_epoch(stored.member_epoch);
    member.request.member_id = stored.member_id.clone();
    assert!(member.epoch > 0);
    assert_eq!(member.heartbeat(&mut fixture), 0);
    assert_eq!(member.commit(&mut fixture, 1, 12), 0);
}

fn check_transactions(broker: &Broker) {
    let mut fixture = payments(broker);
    let log = ["paid", "COMMIT", "void", "ABORT", "pending", "later"];
    assert_eq!(fixture.log(0), log);
    assert_eq!(
        [fixture.visible(0), fixture.visible(1)],
        [["paid"], ["paid"]]
    );
    assert_eq!(fixture.offset(false), Ok(1));
    assert!(fixture.offset(true).is_err());

    let mut producer = fixture.stranger();
    for (name, state) in [
        ("committed", "CompleteCommit"),
        ("aborted", "CompleteAbort"),
        ("open", "Ongoing"),
    ] {
        producer.name = TransactionalId(text(name));
        let found = fixture.describe(&producer);
        assert_eq!(&*found.transaction_state, state);
        (producer.id, producer.epoch) = (found.producer_id.0, found.producer_epoch);
    }
    fixture.end(&mut producer, true);
    fixture.wait_until_stable(0);
    assert_eq!(fixture.visible(0), ["paid", "pending", "later"]);
    assert_eq!(fixture.stable_offset(), 3);
}

fn check_logins(broker: &Broker) {
    const DENIED: i16 = 29;
    let connect = |mechanism, user, password| {
        Connector::default().with_login(Login::new(mechanism, user, password))
    };
    let orders = Topic::named("orders");
    for mechanism in [Mechanism::ScramSha256, Mechanism::ScramSha512] {
        let mut ann = Driver::through(&connect(mechanism, "ann", "ann-secret"), &broker.address());
        ann.wait_for_topic(&orders);
        assert_eq!(ann.read_all(&orders, 1).len(), Codec::ALL.len());
        let mut bo = Driver::through(&connect(mechanism, "bo", "bo-secret"), &broker.address());
        assert_eq!(bo.describe(&orders).error_code, DENIED);
        assert!(
            connect(mechanism, "bo", "ann-secret")
                .connect(&broker.address())
                .is_err()
        );
    }
}
