//! `penstock produce`.

use std::collections::BTreeMap;

use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::json;

use super::run::{Cli, numbers};
use crate::batch::{Codec, Record};
use crate::broker::{PATIENCE, wait_until};
use crate::cluster::nodes::Cluster;
use crate::driver::{Driver, Topic};

fn records(driver: &mut Driver, topic: &Topic, partition: i32) -> Vec<Record> {
    let batches = driver.read_all(topic, partition).into_iter();
    batches.flat_map(|batch| batch.records).collect()
}

fn values(driver: &mut Driver, topic: &Topic) -> Vec<Option<Vec<u8>>> {
    records(driver, topic, 0)
        .into_iter()
        .map(|record| record.value)
        .collect()
}

fn some(text: &str) -> Option<Vec<u8>> {
    Some(text.into())
}

/// librdkafka's `murmur2` partitioner is its copy of Java's.
#[test]
fn keys_land_where_javas_partitioner_puts_them() {
    const PARTITIONS: i32 = 7;
    let mut driver = Driver::start();
    let [ours, theirs] = [(); 2].map(|()| driver.create(PARTITIONS, &[]));
    // Every length of tail, with bytes on both sides of the sign bit.
    let key =
        |n: usize| Vec::from_iter((0..n % 23).map(|at| ((n * 37 + at * 101) % 190 + 65) as u8));
    let keys = Vec::from_iter((0..300).map(key));

    let lines = Vec::from_iter(keys.iter().map(|key| [key, &b"::v\n"[..]].concat()));
    let line = format!("produce {} --key-separator ::", *ours.name);
    Cli::at(&driver.address).feed(&line, lines.concat()).ok();
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", &driver.address)
        .set("partitioner", "murmur2");
    let producer: BaseProducer = config.create().unwrap();
    for key in &keys {
        producer
            .send(BaseRecord::to(&theirs.name).key(key).payload("v"))
            .unwrap();
    }
    producer.flush(PATIENCE).unwrap();

    let [ours, theirs] = [ours, theirs].map(|topic| {
        BTreeMap::from_iter((0..PARTITIONS).map(|partition| {
            let records = records(&mut driver, &topic, partition).into_iter();
            let mut keys = Vec::from_iter(records.map(|record| record.key.unwrap()));
            keys.sort();
            (partition, keys)
        }))
    });
    assert_eq!(ours, theirs);
    assert_eq!(ours.values().map(Vec::len).sum::<usize>(), keys.len());
}

#[test]
fn lines_become_records_with_the_given_key_headers_and_time() {
    let mut driver = Driver::start();
    let (cli, topic) = (
        Cli::at(&driver.address),
        driver.create(2, &[("retention.ms", "-1")]),
    );
    let name = topic.name.as_str();
    let line = format!(
        "produce {name} -p 0 -k id -H a=1 -H a=2 --timestamp 2020-01-01 --null-if-empty --json"
    );
    let receipt = json!({"partition": 0, "records": 4, "last_offset": 3});
    assert_eq!(
        cli.feed(&line, b"one\r\n\n\xff\x00\nlast").json(0),
        json!({"topic": name, "records": 4, "partitions": [receipt]})
    );
    assert_eq!(
        values(&mut driver, &topic),
        [some("one"), None, Some(vec![255, 0]), some("last")]
    );
    let batch = driver.read_all(&topic, 0).remove(0);
    assert_eq!(
        (batch.base_timestamp, &batch.records[0].key),
        (1_577_836_800_000, &some("id"))
    );
    assert_eq!(
        batch.records[0].headers,
        [(b"a".into(), some("1")), (b"a".into(), some("2"))]
    );
    cli.run(&format!("produce {name} -p 2"))
        .fails("partitions 0 to 1, and no partition 2");
}

#[test]
fn every_codec_and_ack_level_stores_the_input_in_batches_that_the_topic_allows() {
    let mut driver = Driver::start();
    let (cli, input) = (Cli::at(&driver.address), numbers(0..500));
    for (codec, stored, acks) in [
        ("none", Codec::Plain, "all"),
        ("gzip", Codec::Gzip, "1"),
        ("snappy", Codec::Snappy, "0"),
        ("lz4", Codec::Lz4, "-1"),
        ("zstd", Codec::Zstd, "all"),
    ] {
        let topic = driver.create(1, &[("max.message.bytes", "2000")]);
        let name = topic.name.as_str();
        cli.feed(
            &format!("produce {name} --compression {codec} --acks {acks}"),
            &input,
        )
        .ok();
        wait_until("the records", || driver.watermarks(&topic, 0).1 == 500);
        assert!(
            driver
                .read_all(&topic, 0)
                .iter()
                .all(|batch| batch.codec == stored)
        );
        assert_eq!(cli.run(&format!("consume {name} --until-end")).ok(), input);
    }
}

#[test]
fn a_failure_says_how_much_of_the_input_was_sent() {
    let mut driver = Driver::start();
    let cli = Cli::at(&driver.address);
    let huge = format!("1\n{}\n3\n", "x".repeat(3000));
    for (options, input, cause) in [
        (
            "-s =",
            "k=1\nno key\nk=3\n",
            "line 2: no \"=\" ends a key; 1 record sent before that",
        ),
        (
            "--input json",
            "{\"value\":\"1\"}\n{\"key\":\"k\"}\n",
            "line 2: missing field `value`",
        ),
        (
            "--input json",
            "{\"value\":\"1\"}\n{\"vlaue\":\"\"}\n",
            "line 2: unknown field `vlaue`",
        ),
        (
            "--input json",
            "{\"value\":\"1\"}\n{\"value\":{\"base64\":\"?\"}}",
            "line 2: bad base64",
        ),
        (
            "--input json",
            "{\"value\":\"1\"}\n{\"value\":\"\",\"partition\":1}",
            "no partition 1",
        ),
        (
            "--acks all",
            &huge,
            "(error 10); 1 record sent, and the next 1 may",
        ),
    ] {
        let topic = driver.create(1, &[("max.message.bytes", "2000")]);
        cli.feed(&format!("produce {} {options}", *topic.name), input)
            .fails(cause);
        assert_eq!(values(&mut driver, &topic), [some("1")]);
    }
}

#[test]
fn a_line_is_sent_while_the_input_stays_open_and_ctrl_c_sends_no_half_line() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    let mut producer = Cli::at(&driver.address).start(&format!("produce {}", *topic.name));
    producer.write("whole\nha");
    wait_until("the record", || driver.watermarks(&topic, 0).1 == 1);
    producer.interrupt().says(130, "1 record sent");
    assert_eq!(values(&mut driver, &topic), [some("whole")]);
}

#[test]
fn a_leader_that_dies_costs_producer_and_consumer_no_record_and_doubles_none() {
    let mut cluster = Cluster::start(&[]);
    let topic = cluster.create(&[&[1, 2, 3]], &[]);
    let (cli, name) = (Cli::at(&cluster[1].address()), topic.name.as_str());
    let consumer = cli.start(&format!("consume {name} --from earliest --count 300"));
    let mut producer = cli.start(&format!("produce {name}"));
    producer.write(numbers(0..100));
    consumer.wait_for_lines(100);

    // The batch reaches the next leader, and its acknowledgement never comes.
    cluster.pause(3);
    let size = |cluster: &Cluster| cluster.segments(2, &topic, 0)[0].metadata().unwrap().len();
    let before = size(&cluster);
    producer.write(numbers(100..200));
    wait_until("the batch to reach a follower", || size(&cluster) > before);
    cluster.kill(&[1]);
    cluster.resume(3);

    producer.write(numbers(200..300));
    assert_eq!(
        producer.finish().ok(),
        format!("Sent 300 records to {name}.\n")
    );
    assert_eq!(consumer.finish().ok(), numbers(0..300));
    assert_eq!(cluster.values(&topic, 0).len(), 300);
}
