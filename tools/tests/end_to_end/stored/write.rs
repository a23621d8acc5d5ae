//! Writes the archive of the current format. Raise [`FORMAT`], and with Debian's `faketime` run:
//!
//! ```sh
//! cargo test -p penstock --test end_to_end --no-run
//! faketime --exclude-monotonic -f +100y cargo test -p penstock --test end_to_end \
//!     stored::write -- --ignored
//! ```

use std::fs::{self, File};

use kafka_protocol::messages::AlterClientQuotasRequest;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};

use super::*;
use crate::batch::now_ms;
use crate::broker::wait_until;
use crate::cleanup::{delete_records, keyed};
use crate::lifecycle::segments;
use crate::transactions::producer::{Producer, Version};

const FORMAT: u32 = 2;
const YEAR_2100_MS: i64 = 4_102_444_800_000;
const SETTINGS: [&str; 5] = [
    "offsets.topic.num.partitions=2",
    "transaction.state.log.num.partitions=2",
    "group.initial.rebalance.delay.ms=0",
    "log.cleaner.backoff.ms=20",
    "log.flush.offset.checkpoint.interval.ms=3600000",
];

#[test]
#[ignore = "adds a file to the repository"]
fn the_archive_of_this_format() {
    assert!(now_ms() > YEAR_2100_MS, "run this under faketime");
    assert!(!archive(FORMAT).exists(), "an archive is never replaced");
    let mut broker = Broker::start(&[&SETTINGS[..], &SESSIONS, &AUTHORIZER].concat());
    write_metadata(&broker);
    let producer = write_records(&broker);
    write_transactions(&broker);

    // The stop puts all that into checkpoints. What follows is in none.
    broker.terminate();
    broker.restart(&[]);
    write_groups(&broker);
    let mut driver = Driver::connect(&broker.address());
    let (events, journaled) = (
        topic(&mut driver, "events"),
        topic(&mut driver, "journaled"),
    );
    driver.produce(&events, 0, &event(producer, 2)).unwrap();
    let segment = segments(&broker, &journaled, 0).remove(0);
    let synced = fs::metadata(&segment).unwrap().len();
    for value in ["only in", "the journal"] {
        driver.produce(&journaled, 0, &Batch::of(&[value])).unwrap();
    }
    broker.kill();
    // As a power cut does.
    let segment = File::options().write(true).open(segment).unwrap();
    segment.set_len(synced).unwrap();
    pack(broker.folder());
}

fn set_quota(driver: &mut Driver, user: &str, key: &str, rate: f64) {
    let entity = EntityData::default()
        .with_entity_type(text("user"))
        .with_entity_name(Some(text(user)));
    let entry = EntryData::default()
        .with_entity(vec![entity])
        .with_ops(vec![OpData::default().with_key(text(key)).with_value(rate)]);
    let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
    assert_eq!(driver.call(1, &request).entries[0].error_code, 0);
}

fn write_metadata(broker: &Broker) {
    let (cli, mut driver) = (
        Cli::at(&broker.address()),
        Driver::connect(&broker.address()),
    );
    let run = |line: &str| cli.run(line).ok();
    driver.set(CLUSTER, "log.retention.ms", "-1");
    run("topic create orders --partitions 2 --config segment.bytes=100000");
    run("topic create prices --config cleanup.policy=compact --config max.compaction.lag.ms=1");
    run("topic create payments");
    run("topic create gone");
    cli.feed("user set ann", "ann-secret").ok();
    run("acl allow ann read --topic ord --prefixed");
    while !broker.folder().join("quorum/snapshot").exists() {
        set_quota(&mut driver, "ann", "producer_byte_rate", 1e6);
    }

    run("topic create events");
    run("topic create journaled");
    run("topic alter payments --partitions 2 --yes");
    run("topic alter orders --config max.message.bytes=50000");
    run("topic delete gone --yes");
    cli.feed("user set bo", "bo-secret").ok();
    run("acl deny bo read --topic orders");
    set_quota(&mut driver, "bo", "consumer_byte_rate", 2e6);
}

/// Gives the id of the idempotent producer.
fn write_records(broker: &Broker) -> i64 {
    let mut driver = Driver::connect(&broker.address());
    let [orders, prices, events, journaled] =
        ["orders", "prices", "events", "journaled"].map(|name| topic(&mut driver, name));
    for number in 0..ORDERS {
        driver.produce(&orders, 0, &order(number)).unwrap();
    }
    assert_eq!(delete_records(&mut driver, &orders, 2, 60_000), Ok(2));
    for codec in Codec::ALL {
        driver.produce(&orders, 1, &parcel(codec)).unwrap();
    }
    for record in ["apple=1", "pear=1", "apple=2", "plum=1", "plum"] {
        driver.produce(&prices, 0, &keyed(&[record])).unwrap();
    }
    wait_until("compaction", || {
        contents(&driver.read_all(&prices, 0)) == PRICES
    });
    let first = Batch::of(&["in the segment"]);
    driver.produce(&journaled, 0, &first).unwrap();
    let producer = driver.new_producer_id();
    for sequence in 0..2 {
        driver
            .produce(&events, 0, &event(producer, sequence))
            .unwrap();
    }
    producer
}

fn write_transactions(broker: &Broker) {
    let mut fixture = payments(broker);
    let begin = |name, version, value, offset| -> Producer {
        let mut producer = fixture.stranger();
        (producer.name, producer.version) = (TransactionalId(text(name)), version);
        let mut producer = producer.successor();
        producer.write(0, value);
        producer.write(1, value);
        producer.write_offset(offset);
        producer
    };
    fixture.end(&mut begin("committed", Version::One, "paid", 1), true);
    fixture.end(&mut begin("aborted", Version::Two, "void", 2), false);
    begin("open", Version::One, "pending", 3);
    fixture.write_plain(0, "later");
}

fn write_groups(broker: &Broker) {
    let mut fixture = group(broker, "classic");
    let member = Classic::new(&fixture).instance("till").settled();
    for (partition, offset) in [(0, 5), (1, 3), (0, 7)] {
        assert_eq!(member.commit(&mut fixture, partition, offset), 0);
    }
    let mut fixture = group(broker, "modern");
    let member = Modern::new(&fixture).owning(&mut fixture, 2);
    assert_eq!(member.commit(&mut fixture, 0, 11), 0);
}

/// The archive says nothing of the machine or the user that wrote it.
fn pack(folder: &Path) {
    let system = rustix::system::uname();
    let host = system.nodename().to_str().unwrap();
    let mut grep = Command::new("grep");
    grep.args(["-rlwF", "-e", host, "-e"])
        .args([folder, folder]);
    assert_eq!(grep.status().unwrap().code(), Some(1));

    let mut tar = Command::new("tar");
    tar.args([
        "--owner=0",
        "--group=0",
        "--numeric-owner",
        "--mtime=@86400",
    ]);
    tar.args(["--sort=name", "-czf"]).arg(archive(FORMAT));
    assert!(
        tar.arg("-C")
            .arg(folder)
            .arg(".")
            .status()
            .unwrap()
            .success()
    );
}
