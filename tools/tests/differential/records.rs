//! Writing, reading, finding and deleting records.

use kafka_protocol::messages::delete_records_request::*;
use kafka_protocol::messages::fetch_request::*;
use kafka_protocol::messages::list_offsets_request::*;
use kafka_protocol::messages::offset_for_leader_epoch_request::*;
use kafka_protocol::messages::produce_request::*;
use kafka_protocol::messages::{ApiKey, InitProducerIdRequest, TopicName};
use serde_json::json;
use uuid::Uuid;

use crate::batch::{Batch, CONTROL, Codec, LOG_APPEND_TIME, now_ms, old_message};
use crate::draw::Draw;
use crate::pair::Pair;
use crate::site::CLOSED;
use crate::socket::{Socket, frame};

const FIRST_PRODUCE_VERSION: i16 = 3;

struct Log {
    topics: [Uuid; 2],
    began_ms: i64,
    producer: i64,
    epoch: i16,
    sequence: i32,
    has_deleted: bool,
    /// A fetch session's id and next epoch.
    session: (i32, i32),
}

pub fn run(pair: &mut Pair<'_>) {
    pair.steps(120, begin, step);
}

fn begin(pair: &mut Pair<'_>) -> Log {
    let settings = [
        ("cleanup.policy", "compact"),
        ("max.message.bytes", "200"),
        ("message.timestamp.before.max.ms", "3600000"),
        ("retention.ms", "-1"),
    ];
    let setting = settings[pair.below(settings.len())];
    let topics = pair.create_topics(&[setting]);
    let init = pair.ask(|_| InitProducerIdRequest::default().with_transactional_id(None));
    Log {
        topics,
        began_ms: now_ms(),
        producer: init.map_or(-1, |reply| reply.producer_id.0),
        epoch: 0,
        sequence: 0,
        has_deleted: false,
        session: (0, 0),
    }
}

fn step(pair: &mut Pair<'_>, log: &mut Log) {
    match pair.below(16) {
        0..5 => match pair.next_version(ApiKey::Produce as i16) {
            version @ ..FIRST_PRODUCE_VERSION => produce_too_early(pair, version),
            version => _ = pair.ask_at(version, |d| produce(d, log)),
        },
        5..7 => produce_in_sequence(pair, log),
        7..10 => _ = pair.ask(|d| fetch(d, log.topics)),
        10 => fetch_in_session(pair, log),
        11..14 => {
            let recent = log.began_ms + pair.below(120) as i64;
            pair.ask(|d| {
                let timestamp = d.pick(&[-1, -2, -3, 0, recent, recent]);
                if timestamp == -3 && log.has_deleted {
                    d.note("newest after a deletion");
                }
                list_offsets(d, timestamp)
            });
        }
        14 => _ = pair.ask(end_of_epoch),
        _ => {
            let topics = pair
                .ask(delete_records)
                .into_iter()
                .flat_map(|it| it.topics);
            log.has_deleted |= topics
                .flat_map(|it| it.partitions)
                .any(|it| it.low_watermark > 0);
        }
    }
}

fn batch(d: &Draw<'_>, began_ms: i64) -> Batch {
    let times = (0..=d.below(3)).map(|_| began_ms + d.below(100) as i64);
    let mut batch = Batch::stamped(&Vec::from_iter(times));
    for record in &mut batch.records {
        record.key = d.mostly(Some(b"key".to_vec()), &[None]);
        record.value = d.mostly(record.value.take(), &[None, Some(vec![b'x'; 300])]);
        record.headers = Vec::from_iter(d.maybe((b"header".to_vec(), d.maybe(vec![1]))));
    }
    batch.compressed(d.pick(&[Codec::Plain, d.pick(&Codec::ALL)]))
}

/// Null records are left out, since Kafka never answers those.
fn spoiled(d: &Draw<'_>, mut batch: Batch) -> Vec<u8> {
    let mut bytes = batch.encode();
    #[rustfmt::skip]
    let flaw = d.pick(&[
        "checksum", "cut", "twice", "empty", "old format", "count", "no records", "control",
        "future", "past", "base offset", "offset deltas", "undecodable", "log append time",
    ]);
    d.note(flaw);
    match flaw {
        "checksum" => *bytes.last_mut().unwrap() ^= 1,
        "cut" => bytes.truncate(bytes.len() - 1),
        "twice" => bytes = bytes.repeat(2),
        "empty" => bytes.clear(),
        "old format" => bytes = old_message(d.pick(&[0, 1])),
        "undecodable" => {
            bytes = batch
                .compressed(Codec::Gzip)
                .encode_around(b"this is no gzip")
        }
        _ => {
            let shift = |batch: &mut Batch, days: i64| {
                batch.base_timestamp += days * 86_400_000;
                batch.max_timestamp += days * 86_400_000;
            };
            match flaw {
                "count" => batch.count += 1,
                "no records" => batch = Batch::of(&[""; 0]),
                "control" => batch.flags |= CONTROL,
                "future" => shift(&mut batch, 1),
                "past" => shift(&mut batch, -1),
                "base offset" => batch.base_offset = 5,
                "offset deltas" => batch.records[0].offset_delta = 7,
                _ => batch.flags |= LOG_APPEND_TIME,
            }
            bytes = batch.encode();
        }
    }
    bytes
}

pub fn produce_one(topic: TopicName, index: i32, records: Vec<u8>) -> ProduceRequest {
    let partition = PartitionProduceData::default().with_index(index);
    new!(ProduceRequest {
        acks: -1,
        timeout_ms: 60_000,
        topic_data: vec![new!(TopicProduceData {
            name: topic,
            partition_data: vec![partition.with_records(Some(records.into()))],
        })],
    })
}

/// A request has one kind of fault, since which of two is reported is no promise.
fn produce(d: &Draw<'_>, log: &Log) -> ProduceRequest {
    let plain = || batch(d, log.began_ms).compressed(Codec::Plain);
    let topic = d.name("a").into();
    match d.below(20) {
        0..5 => produce_one(topic, 0, spoiled(d, plain())),
        5 => produce_one(topic, 0, plain().encode()).with_acks(d.pick(&[2, -2])),
        6 => produce_one(d.word(&["__consumer_offsets"]).into(), 0, plain().encode()),
        7..12 => {
            let records = batch(d, log.began_ms).encode();
            produce_one(topic, d.pick(&[0, 1]), records)
        }
        _ => new!(ProduceRequest {
            acks: d.pick(&[1, -1]),
            timeout_ms: 60_000,
            topic_data: d.topics(|name| new!(TopicProduceData {
                name: name,
                partition_data: d.partitions(|index| new!(PartitionProduceData {
                    index: index,
                    records: Some(plain().encode().into()),
                })),
            })),
        }),
    }
}

/// These versions are advertised and not served. No encoder has them, so a later one is relabelled.
fn produce_too_early(pair: &mut Pair<'_>, version: i16) {
    let request = produce_one(pair.name("a").into(), 0, old_message(1));
    let mut bytes = frame(FIRST_PRODUCE_VERSION, &request);
    let (version_at, transactional_id_at) = (6, 18);
    bytes.splice(version_at..version_at + 2, version.to_be_bytes());
    bytes.drain(transactional_id_at..transactional_id_at + 2);
    let bytes = crate::socket::resized(bytes);
    let replies = pair.sites.each_ref().map(|site| {
        let reply = Socket::connect(&site.driver.address)
            .send(&bytes)
            .next_frame();
        json!({ "connection": reply.map_or(CLOSED.into(), |it| format!("{it:?}")) })
    });
    pair.compare(ApiKey::Produce, version, &format!("{request:?}"), replies);
}

fn produce_in_sequence(pair: &mut Pair<'_>, log: &mut Log) {
    let (now, next) = (log.epoch, log.sequence);
    let others = [
        (now, next - 1),
        (now, next - 6),
        (now, next + 1),
        (now + 1, 0),
        (now + 1, 1),
        (now - 1, next),
    ];
    let (epoch, sequence) = *others.get(pair.below(14)).unwrap_or(&(now, next));
    let version = pair
        .next_version(ApiKey::Produce as i16)
        .max(FIRST_PRODUCE_VERSION);
    let reply = pair.ask_at(version, |d| {
        d.note(&format!(
            "epoch {epoch} and sequence {sequence} after {now} and {next}"
        ));
        let batch = Batch::stamped(&[log.began_ms]);
        let batch = batch.sequenced(d.producer(log.producer).0, epoch.max(0), sequence);
        produce_one(d.name("a").into(), 1, batch.encode())
    });
    let is_stored = reply.is_some_and(|it| it.responses[0].partition_responses[0].error_code == 0);
    if is_stored && (epoch, sequence) >= (now, next) {
        (log.epoch, log.sequence) = (epoch, sequence + 1);
    }
}

fn fetch_topic(
    d: &Draw<'_>,
    name: TopicName,
    id: Uuid,
    partitions: Vec<FetchPartition>,
) -> FetchTopic {
    new!(FetchTopic {
        topic: d.until(12, name),
        topic_id: d.since(13, d.topic_id(id)),
        partitions: partitions,
    })
}

pub fn fetch(d: &Draw<'_>, ids: [Uuid; 2]) -> FetchRequest {
    let which = || d.mostly(d.pick(&[0, 0, 1]), &[2]);
    let topics = d.each(which, |which| {
        let partitions = d.partitions(|index| {
            new!(FetchPartition {
                partition: index,
                current_leader_epoch: d.since_or(9, d.mostly(d.pick(&[-1, 0]), &[1, -2]), -1),
                fetch_offset: d.mostly(d.pick(&[0, 0, 1, 3]), &[-1, 1000]),
                last_fetched_epoch: d.since_or(12, if d.one_in(30) { 1 } else { -1 }, -1),
                partition_max_bytes: d.mostly(1 << 20, &[0, 1, 250]),
            })
        });
        let name = match which {
            2 => d.name_or_other("not valid"),
            _ => d.name(["a", "b"][which]),
        };
        fetch_topic(
            d,
            name.into(),
            *ids.get(which).unwrap_or(&Uuid::max()),
            partitions,
        )
    });
    new!(FetchRequest {
        max_bytes: d.mostly(1 << 20, &[0, 1]),
        min_bytes: d.pick(&[0, 1]),
        isolation_level: d.pick(&[0, 1]),
        topics: topics,
    })
}

fn fetch_in_session(pair: &mut Pair<'_>, log: &mut Log) {
    let version = [7, 11, 12, 12, 12, 13][pair.below(6)];
    let (id, next) = log.session;
    let (id, epoch) = match pair.below(8) {
        0 if id != 0 => (id, next + 1),
        1 => (id, -1),
        2 => (77, 1),
        _ => (id, next),
    };
    let reply = pair.ask_at(version, |d| {
        let partition = new!(FetchPartition {
            partition: d.pick(&[0, 1]),
            fetch_offset: d.pick(&[0, 1, 2]),
            partition_max_bytes: 1 << 20,
        });
        let topic = fetch_topic(d, d.name("a").into(), log.topics[0], vec![partition]);
        let forgotten = new!(ForgottenTopic {
            topic: topic.topic.clone(),
            topic_id: topic.topic_id,
            partitions: vec![1 - topic.partitions[0].partition],
        });
        new!(FetchRequest {
            session_id: d.own("session", id.to_string()).parse().unwrap(),
            session_epoch: epoch,
            topics: vec![topic],
            forgotten_topics_data: Vec::from_iter(d.maybe(forgotten).filter(|_| epoch > 0)),
        })
    });
    log.session = match reply {
        Some(reply) if reply.session_id != 0 => (reply.session_id, epoch + 1),
        // Closed, so that the next is not a second one on this connection.
        _ => {
            let close = |d: &Draw<'_>| d.own("session", log.session.0.to_string()).parse().unwrap();
            pair.ask_at(12, |d| FetchRequest::default().with_session_id(close(d)));
            (0, 0)
        }
    };
}

pub fn list_offsets(d: &Draw<'_>, timestamp: i64) -> ListOffsetsRequest {
    new!(ListOffsetsRequest {
        replica_id: (-1).into(),
        isolation_level: d.since(2, d.pick(&[0, 1])),
        topics: d.topics(|name| new!(ListOffsetsTopic {
            name: name,
            partitions: d.partitions(|index| new!(ListOffsetsPartition {
                partition_index: index,
                current_leader_epoch: d.since_or(4, d.mostly(d.pick(&[-1, 0]), &[1, -2]), -1),
                timestamp: d.mostly(timestamp, &[-4, -9, i64::MAX]),
            })),
        })),
    })
}

fn end_of_epoch(d: &Draw<'_>) -> OffsetForLeaderEpochRequest {
    let topic = || d.name(d.mostly("a", &["b", "unknown", "not valid"]));
    new!(OffsetForLeaderEpochRequest {
        replica_id: d.since_or(3, -1, -2).into(),
        topics: d.each(topic, |name| new!(OffsetForLeaderTopic {
            topic: name.into(),
            partitions: d.partitions(|index| new!(OffsetForLeaderPartition {
                partition: index,
                current_leader_epoch: d.mostly(d.pick(&[-1, 0]), &[1, -2]),
                leader_epoch: d.pick(&[0, 0, 1, -1, -2]),
            })),
        })),
    })
}

fn delete_records(d: &Draw<'_>) -> DeleteRecordsRequest {
    new!(DeleteRecordsRequest {
        timeout_ms: 60_000,
        topics: d.topics(|name| new!(DeleteRecordsTopic {
            name: name,
            partitions: d.partitions(|index| new!(DeleteRecordsPartition {
                partition_index: index,
                offset: d.pick(&[0, 1, 1, 2, -1, -2, 1000]),
            })),
        })),
    })
}
