//! An unmodified librdkafka against the broker. Consumers are assigned their partitions.

use std::sync::Mutex;
use std::time::Duration;

use futures_executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, ConfigSource, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, Headers, OwnedHeaders, OwnedMessage};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, Timestamp, TopicPartitionList};

use crate::batch::{Batch, Codec, now_ms};
use crate::broker::{Broker, PATIENCE, eventually, wait_until};
use crate::driver::{Driver, Topic};

/// The offset or error of each record, in the order of their reports.
#[derive(Default)]
struct Deliveries(Mutex<Vec<Result<i64, KafkaError>>>);

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        let report = result
            .as_ref()
            .map(Message::offset)
            .map_err(|(error, _)| error.clone());
        self.0.lock().unwrap().push(report);
    }
}

fn config(driver: &Driver, settings: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &driver.address);
    for (key, value) in settings {
        config.set(*key, *value);
    }
    config
}

fn producer(driver: &Driver, settings: &[(&str, &str)]) -> BaseProducer<Deliveries> {
    config(driver, settings)
        .create_with_context(Deliveries::default())
        .unwrap()
}

fn deliveries(producer: &BaseProducer<Deliveries>) -> Vec<Result<i64, KafkaError>> {
    producer.flush(PATIENCE).unwrap();
    std::mem::take(&mut producer.context().0.lock().unwrap())
}

/// librdkafka wants a group id before it assigns, though it never joins or commits here.
fn consumer(driver: &Driver) -> BaseConsumer {
    let settings = [
        ("group.id", "unused"),
        ("enable.auto.commit", "false"),
        ("check.crcs", "true"),
        ("auto.offset.reset", "earliest"),
    ];
    config(driver, &settings).create().unwrap()
}

fn positions(topic: &Topic, partitions: i32, offset: Offset) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for partition in 0..partitions {
        list.add_partition_offset(&topic.name, partition, offset)
            .unwrap();
    }
    list
}

fn consume(driver: &Driver, from: &TopicPartitionList, count: usize) -> Vec<OwnedMessage> {
    let consumer = consumer(driver);
    consumer.assign(from).unwrap();
    let next = || Some(consumer.poll(Duration::from_millis(100))?.unwrap().detach());
    (0..count).map(|_| eventually("a record", next)).collect()
}

/// Sends numbered records to three partitions, checks that each comes back once and in order,
/// and gives the batches that the first partition stored.
fn round_trip(driver: &mut Driver, settings: &[(&str, &str)]) -> Vec<Batch> {
    const EACH: usize = 200;
    let value = |partition: i32, offset: usize| format!("{partition}/{offset:0200}");
    let topic = driver.create(3, &[]);
    let producer = producer(
        driver,
        &[settings, &[("batch.num.messages", "20")]].concat(),
    );
    for offset in 0..EACH {
        for partition in 0..3 {
            let value = value(partition, offset);
            producer
                .send(
                    BaseRecord::<(), _>::to(&topic.name)
                        .partition(partition)
                        .payload(&value),
                )
                .unwrap();
        }
    }
    let delivered: Result<Vec<_>, _> = deliveries(&producer).into_iter().collect();
    assert_eq!(delivered.unwrap().len(), 3 * EACH);

    let mut next = [0; 3];
    for message in consume(driver, &positions(&topic, 3, Offset::Beginning), 3 * EACH) {
        let offset = &mut next[message.partition() as usize];
        assert_eq!(message.offset(), *offset as i64);
        assert_eq!(
            message.payload(),
            Some(value(message.partition(), *offset).as_bytes())
        );
        *offset += 1;
    }
    assert_eq!(driver.watermarks(&topic, 0), (0, EACH as i64));
    driver.read_all(&topic, 0)
}

#[test]
fn records_come_back_in_order_at_every_ack_level() {
    let mut driver = Driver::start();
    for acks in ["0", "1", "all"] {
        round_trip(&mut driver, &[("acks", acks)]);
    }
}

/// librdkafka silently sends plain batches to a broker whose advertised versions it distrusts.
#[test]
fn gzip_snappy_and_zstd_are_really_used() {
    let mut driver = Driver::start();
    for (name, codec) in [
        ("gzip", Codec::Gzip),
        ("snappy", Codec::Snappy),
        ("zstd", Codec::Zstd),
    ] {
        let stored = round_trip(&mut driver, &[("compression.type", name)]);
        assert!(
            stored.iter().any(|batch| batch.codec == codec),
            "{name} was not used"
        );
    }
}

/// librdkafka takes FindCoordinator 0 as the sign that a broker knows lz4.
#[test]
fn lz4_is_used_when_asked_for() {
    let stored = round_trip(&mut Driver::start(), &[("compression.type", "lz4")]);
    assert!(stored.iter().any(|batch| batch.codec == Codec::Lz4));
}

#[test]
fn an_idempotent_producer_numbers_its_batches() {
    for batch in round_trip(&mut Driver::start(), &[("enable.idempotence", "true")]) {
        assert!(batch.producer_id >= 0);
        assert_eq!(i64::from(batch.base_sequence), batch.base_offset);
    }
}

#[test]
fn records_come_back_on_epoll() {
    let broker = Broker::start(&["io.backend=epoll"]);
    let mut driver = Driver::connect(&broker.address());
    round_trip(&mut driver, &[("acks", "0")]);
    round_trip(
        &mut driver,
        &[("enable.idempotence", "true"), ("compression.type", "zstd")],
    );
}

#[test]
fn large_records_survive_a_crash_on_epoll() {
    let mut broker = Broker::start(&["io.backend=epoll"]);
    let mut driver = Driver::connect(&broker.address());
    let topic = driver.create(1, &[]);
    let values: Vec<_> = (0..8).map(|byte| vec![byte; 900_000]).collect();
    let producer = producer(&driver, &[]);
    for value in &values {
        producer
            .send(BaseRecord::<(), _>::to(&topic.name).payload(value))
            .unwrap();
    }
    assert_eq!(deliveries(&producer), (0..8).map(Ok).collect::<Vec<_>>());
    broker.kill();
    broker.restart(&[]);
    let messages = consume(&driver, &positions(&topic, 1, Offset::Beginning), 8);
    assert!(
        messages
            .iter()
            .map(|message| message.payload().unwrap())
            .eq(&values)
    );
}

#[test]
fn keys_timestamps_nulls_and_repeated_headers_are_kept() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    let headers = [("trace", Some("a")), ("trace", Some("b")), ("empty", None)];
    let owned = headers
        .iter()
        .fold(OwnedHeaders::new(), |all, &(key, value)| {
            all.insert(Header { key, value })
        });
    let (producer, stamp) = (producer(&driver, &[]), now_ms() - 1234);
    producer
        .send(
            BaseRecord::<_, ()>::to(&topic.name)
                .key("key")
                .timestamp(stamp)
                .headers(owned),
        )
        .unwrap();
    assert_eq!(deliveries(&producer), [Ok(0)]);

    let message = consume(&driver, &positions(&topic, 1, Offset::Beginning), 1).remove(0);
    assert_eq!(
        (message.key(), message.payload()),
        (Some(&b"key"[..]), None)
    );
    assert_eq!(message.timestamp(), Timestamp::CreateTime(stamp));
    let received = message
        .headers()
        .unwrap()
        .iter()
        .map(|header| (header.key, header.value));
    assert!(received.eq(headers.map(|(key, value)| (key, value.map(str::as_bytes)))));
}

#[test]
fn a_producer_creates_the_topic_that_it_first_writes_to() {
    let mut driver = Driver::start();
    let topic = Topic::unknown();
    let producer = producer(&driver, &[]);
    producer
        .send(BaseRecord::<(), _>::to(&topic.name).payload("first"))
        .unwrap();
    assert_eq!(deliveries(&producer), [Ok(0)]);
    assert_eq!(driver.watermarks(&topic, 0), (0, 1));
}

#[test]
fn a_refused_record_is_reported_to_its_producer() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[("max.message.bytes", "1000")]);
    let producer = producer(&driver, &[]);
    producer
        .send(BaseRecord::<(), _>::to(&topic.name).payload(&[0; 2000]))
        .unwrap();
    assert_eq!(
        deliveries(&producer),
        [Err(KafkaError::MessageProduction(
            RDKafkaErrorCode::MessageSizeTooLarge
        ))]
    );
}

#[test]
fn offsets_are_found_by_time_by_watermark_and_from_the_tail() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[("retention.ms", "-1")]);
    let consumer = consumer(&driver);
    let watermarks = || consumer.fetch_watermarks(&topic.name, 0, PATIENCE).unwrap();
    assert_eq!(watermarks(), (0, 0));
    driver
        .produce(
            &topic,
            0,
            &Batch::stamped(&[1000, 2000, 3000]).compressed(Codec::SnappyXerial),
        )
        .unwrap();
    assert_eq!(watermarks(), (0, 3));

    for (time, offset) in [(1500, Offset::Offset(1)), (3001, Offset::End)] {
        let found = consumer
            .offsets_for_times(positions(&topic, 1, Offset::Offset(time)), PATIENCE)
            .unwrap();
        assert_eq!(found.elements()[0].offset(), offset);
    }
    let out_of_range = Offset::Offset(99);
    for (start, first) in [(Offset::OffsetTail(1), 2), (out_of_range, 0)] {
        assert_eq!(
            consume(&driver, &positions(&topic, 1, start), 1)[0].offset(),
            first
        );
    }
}

#[test]
fn the_admin_client_creates_describes_and_deletes_a_topic() {
    let mut driver = Driver::start();
    let admin: AdminClient<DefaultClientContext> = config(&driver, &[]).create().unwrap();
    let options = AdminOptions::new().operation_timeout(Some(PATIENCE));
    let topic = Topic::unknown();
    let name = topic.name.as_str();
    let new = NewTopic::new(name, 4, TopicReplication::Fixed(1)).set("retention.ms", "3600000");
    let create = || {
        block_on(admin.create_topics([&new], &options))
            .unwrap()
            .remove(0)
            .map_err(|(_, code)| code)
    };
    assert_eq!(create().as_deref(), Ok(name));
    assert_eq!(create(), Err(RDKafkaErrorCode::TopicAlreadyExists));
    driver.wait_for_topic(&topic);

    let partitions = || {
        let metadata = admin.inner().fetch_metadata(None, PATIENCE).unwrap();
        metadata
            .topics()
            .iter()
            .find(|found| found.name() == name)
            .map(|found| found.partitions().len())
    };
    assert_eq!(partitions(), Some(4));
    let described = block_on(admin.describe_configs([&ResourceSpecifier::Topic(name)], &options));
    let described = described.unwrap().remove(0).unwrap();
    let retention = described.get("retention.ms").unwrap();
    assert_eq!(
        (retention.value.as_deref(), &retention.source),
        (Some("3600000"), &ConfigSource::DynamicTopic)
    );

    assert_eq!(
        block_on(admin.delete_topics(&[name], &options)).unwrap(),
        [Ok(name.to_owned())]
    );
    wait_until("the topic to go", || partitions().is_none());
}

#[test]
fn only_a_committed_transaction_shows_its_records_and_offsets() {
    let mut driver = Driver::start();
    let topic = driver.create(2, &[]);
    let producer = producer(&driver, &[("transactional.id", &topic.name)]);
    let group: BaseConsumer = config(&driver, &[("group.id", &topic.name)])
        .create()
        .unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    for (value, offset, commits) in [("no", 1, false), ("yes", 2, true), ("no", 3, false)] {
        producer.begin_transaction().unwrap();
        for partition in 0..2 {
            let record = BaseRecord::<(), _>::to(&topic.name).partition(partition);
            producer.send(record.payload(value)).unwrap();
        }
        assert!(deliveries(&producer).iter().all(Result::is_ok));
        let (offsets, member) = (
            positions(&topic, 2, Offset::Offset(offset)),
            group.group_metadata().unwrap(),
        );
        producer
            .send_offsets_to_transaction(&offsets, &member, PATIENCE)
            .unwrap();
        if commits {
            producer.commit_transaction(PATIENCE).unwrap();
        } else {
            producer.abort_transaction(PATIENCE).unwrap();
        }
    }
    for message in consume(&driver, &positions(&topic, 2, Offset::Beginning), 2) {
        assert_eq!(
            (message.offset(), message.payload()),
            (2, Some(&b"yes"[..]))
        );
    }
    let committed = group.committed_offsets(positions(&topic, 2, Offset::Invalid), PATIENCE);
    assert_eq!(committed.unwrap(), positions(&topic, 2, Offset::Offset(2)));
}

#[test]
fn a_producer_goes_on_when_its_topic_is_deleted_and_created_again() {
    let idempotent = ("enable.idempotence", "true");
    for setting in [idempotent, ("transactional.id", "recreated")] {
        let mut driver = Driver::start();
        let topic = driver.create(1, &[]);
        let producer = producer(&driver, &[setting]);
        let is_transactional = setting != idempotent;
        if is_transactional {
            producer.init_transactions(PATIENCE).unwrap();
        }
        let send = || {
            if is_transactional {
                producer.begin_transaction().unwrap();
            }
            let record = BaseRecord::<(), _>::to(&topic.name).payload("v");
            producer.send(record).unwrap();
            let delivered = deliveries(&producer);
            if is_transactional {
                producer.commit_transaction(PATIENCE).unwrap();
            }
            delivered
        };
        assert_eq!(send(), [Ok(0)]);
        wait_until("the transaction's marker", || {
            driver.watermarks(&topic, 0).1 == 1 + i64::from(is_transactional)
        });
        driver.delete(&topic);
        assert_eq!(driver.try_create(7, topic.creatable(1, &[])).error_code, 0);
        driver.wait_for_topic(&topic);
        assert_eq!(send(), [Ok(0)]);
    }
}
