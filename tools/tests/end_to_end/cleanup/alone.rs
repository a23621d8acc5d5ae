//! Cleaning on one broker.

use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::{EAGER, OFTEN, consume, contents, delete_records, keyed};
use crate::batch::{Batch, Codec, now_ms};
use crate::broker::{Broker, PATIENCE, wait_until};
use crate::driver::{Driver, FETCH, FOR_EVER_MS, Topic, code};

const POLICY_VIOLATION: i16 = 44;

#[test]
fn compaction_keeps_last_values_and_repeated_headers_in_every_codec() {
    let broker = Broker::start(&OFTEN);
    let mut driver = Driver::connect(&broker.address());
    let topic = driver.create(1, &EAGER);
    let headers = vec![(b"h".to_vec(), Some(b"1".to_vec())), (b"h".to_vec(), None)];
    let mut expected = Vec::new();
    for (number, codec) in Codec::ALL.into_iter().enumerate() {
        let own = format!("key{number}=kept");
        let mut batch = keyed(&["gone=1", &own, "gone=2"]).compressed(codec);
        batch.records[1].headers = headers.clone();
        let base = driver.produce(&topic, 0, &batch).unwrap();
        expected.push(format!("{}:{own}", base + 1));
        driver.produce(&topic, 0, &keyed(&["gone=3"])).unwrap();
    }
    assert_eq!(driver.produce(&topic, 0, &keyed(&["gone"])), Ok(24));

    wait_until("compaction", || {
        contents(&driver.read_all(&topic, 0)) == expected
    });
    let stored = driver.read_all(&topic, 0);
    let mut kept = stored.iter().flat_map(|batch| &batch.records);
    assert!(kept.all(|record| record.headers == headers));
    assert_eq!(consume(&driver.address, &topic), expected);
    assert_eq!(driver.watermarks(&topic, 0), (0, 25));
}

#[test]
fn a_compacted_topic_refuses_a_null_key() {
    let mut driver = Driver::start();
    for policy in ["compact", "compact,delete"] {
        let topic = driver.create(1, &[("cleanup.policy", policy)]);
        for codec in [Codec::Plain, Codec::Gzip] {
            let mut batch = keyed(&["a=1", "b=2"]).compressed(codec);
            batch.records[1].key = None;
            assert_eq!(driver.produce(&topic, 0, &batch), Err(code::INVALID_RECORD));
        }
        assert_eq!(driver.watermarks(&topic, 0), (0, 0));
    }
}

#[test]
fn retention_empties_an_idle_topic_unless_it_is_only_compacted() {
    let broker = Broker::start(&OFTEN);
    let mut driver = Driver::connect(&broker.address());
    let [kept, both] = ["compact", "compact,delete"].map(|policy| {
        let topic = driver.create(1, &[("cleanup.policy", policy), ("retention.ms", "1")]);
        driver.produce(&topic, 0, &keyed(&["a=1"])).unwrap();
        topic
    });
    wait_until("retention", || driver.watermarks(&both, 0) == (1, 1));
    assert_eq!(driver.watermarks(&kept, 0), (0, 1));
    let refused = delete_records(&mut driver, &kept, 1, FOR_EVER_MS);
    assert_eq!(refused, Err(POLICY_VIOLATION));
}

#[test]
fn records_stamped_long_ago_go_once_a_new_one_follows() {
    let broker = Broker::start(&OFTEN);
    let mut driver = Driver::connect(&broker.address());
    let hour = "3600000";
    let expiring = [("segment.ms", hour), ("retention.ms", hour)];
    let compacted = [
        ("cleanup.policy", "compact"),
        ("max.compaction.lag.ms", hour),
    ];
    for (settings, left) in [(expiring, &["3:b=2"][..]), (compacted, &["2:a=1", "3:b=2"])] {
        let topic = driver.create(1, &settings);
        let mut old = keyed(&["a=1"]);
        old.base_timestamp = now_ms() - 2 * 86_400_000;
        for batch in [&old, &old, &old, &keyed(&["b=2"])] {
            driver.produce(&topic, 0, batch).unwrap();
        }
        wait_until("the old records to go", || {
            consume(&driver.address, &topic) == left
        });
    }
}

#[test]
fn a_topics_codec_replaces_the_producers() {
    let mut driver = Driver::start();
    let codecs = [
        ("uncompressed", Codec::Plain),
        ("gzip", Codec::Gzip),
        ("snappy", Codec::Snappy),
        ("lz4", Codec::Lz4),
        ("zstd", Codec::Zstd),
    ];
    for (name, codec) in codecs {
        let configs = [("compression.type", name), ("max.message.bytes", "5000")];
        let topic = driver.create(1, &configs);
        for sent in [Codec::Plain, Codec::Gzip] {
            let batch = keyed(&["a=1", "b"]).compressed(sent);
            driver.produce(&topic, 0, &batch).unwrap();
        }
        let stored = driver.read_all(&topic, 0);
        assert!(stored.iter().all(|batch| batch.codec == codec), "{name}");
        let expected = ["0:a=1", "1:b", "2:a=1", "3:b"];
        assert_eq!(consume(&driver.address, &topic), expected);

        let outcome = driver.produce(&topic, 0, &Batch::sized(9000).compressed(Codec::Gzip));
        let too_large = (codec == Codec::Plain).then_some(code::MESSAGE_TOO_LARGE);
        assert_eq!(outcome.err(), too_large);
    }
}

#[test]
fn deleted_records_stay_deleted_after_a_crash() {
    let mut broker = Broker::start(&[]);
    let mut driver = Driver::connect(&broker.address());
    let topic = driver.create(1, &[]);
    let batch = keyed(&["a=0", "a=1", "a=2"]);
    driver.produce(&topic, 0, &batch).unwrap();
    let mut delete = |topic, before| delete_records(&mut driver, topic, before, FOR_EVER_MS);
    let (unknown, outside) = (Topic::unknown(), Err(code::OFFSET_OUT_OF_RANGE));
    assert_eq!([4, -2].map(|before| delete(&topic, before)), [outside; 2]);
    assert_eq!(delete(&unknown, 0), Err(code::UNKNOWN_TOPIC_OR_PARTITION));
    assert_eq!([2, 1].map(|before| delete(&topic, before)), [Ok(2); 2]);

    broker.kill();
    broker.restart(&[]);
    let mut driver = Driver::connect(&broker.address());
    driver.wait_for_topic(&topic);
    assert_eq!(driver.watermarks(&topic, 0), (2, 3));
    let answer = driver.fetch_one(FETCH, &topic.fetch(&[(0, 1)]));
    assert_eq!(answer.error_code, code::OFFSET_OUT_OF_RANGE);
    assert_eq!(consume(&driver.address, &topic), ["2:a=2"]);
    assert_eq!(delete_records(&mut driver, &topic, -1, FOR_EVER_MS), Ok(3));
}

#[test]
fn aborted_records_go_and_the_transaction_log_stays_small() {
    let own = [
        "transaction.state.log.num.partitions=1",
        "transaction.state.log.segment.bytes=1024",
    ];
    let mut broker = Broker::start(&[OFTEN, own].concat());
    let mut driver = Driver::connect(&broker.address());
    let topic = driver.create(1, &EAGER);
    let transact = |address: &str, outcomes: &[bool]| {
        let producer: BaseProducer = ClientConfig::new()
            .set("bootstrap.servers", address)
            .set("transactional.id", "one")
            .set("retry.backoff.ms", "5")
            .create()
            .unwrap();
        producer.init_transactions(PATIENCE).unwrap();
        for commits in outcomes {
            producer.begin_transaction().unwrap();
            let value = commits.to_string();
            let record = BaseRecord::to(&topic.name).key("k").payload(&value);
            producer.send(record).unwrap();
            producer.flush(PATIENCE).unwrap();
            match commits {
                true => producer.commit_transaction(PATIENCE).unwrap(),
                false => producer.abort_transaction(PATIENCE).unwrap(),
            }
        }
    };
    transact(&driver.address, &[true, false].repeat(8));
    wait_until("aborted records to go", || {
        let mut stored = driver.read_all(&topic, 0);
        stored.retain(|batch| batch.flags & crate::batch::CONTROL == 0);
        contents(&stored) == ["28:k=true"]
    });
    assert_eq!(consume(&driver.address, &topic), ["28:k=true"]);
    let states = Topic::named("__transaction_state");
    wait_until("old states to go", || {
        contents(&driver.read_all(&states, 0)).len() < 24
    });

    broker.kill();
    broker.restart(&[]);
    transact(&broker.address(), &[true]);
    wait_until("the last commit to show", || {
        consume(&broker.address(), &topic).last().unwrap() == "32:k=true"
    });
}
