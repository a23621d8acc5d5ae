//! Compaction, DeleteRecords, retention and recompression.

mod alone;
mod copies;
mod empty_batches;
mod replicas;

use std::time::Duration;

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::batch::Batch;
use crate::broker::wait_until;
use crate::driver::{Driver, Topic};

const OFTEN: [&str; 2] = [
    "log.cleaner.backoff.ms=20",
    "log.retention.check.interval.ms=20",
];
/// Compacts everything at once, and keeps no tombstone longer than it must.
const EAGER: [(&str, &str); 3] = [
    ("cleanup.policy", "compact"),
    ("max.compaction.lag.ms", "1"),
    ("delete.retention.ms", "0"),
];

/// A batch of records written as `key=value`, or as `key` for a tombstone.
pub fn keyed(records: &[&str]) -> Batch {
    let mut batch = Batch::of(records);
    for (record, text) in batch.records.iter_mut().zip(records) {
        let mut parts = text.split('=').map(|part| part.as_bytes().to_vec());
        (record.key, record.value) = (parts.next(), parts.next());
    }
    batch
}

fn show(offset: i64, key: Option<&[u8]>, value: Option<&[u8]>) -> String {
    let parts = key.into_iter().chain(value).map(String::from_utf8_lossy);
    format!("{offset}:{}", Vec::from_iter(parts).join("="))
}

/// The records as `offset:key=value`.
pub fn contents(batches: &[Batch]) -> Vec<String> {
    let records = batches.iter().flat_map(|batch| {
        batch.records.iter().map(|it| {
            let offset = batch.base_offset + it.offset_delta;
            show(offset, it.key.as_deref(), it.value.as_deref())
        })
    });
    records.collect()
}

/// What librdkafka makes of a topic's first partition.
fn consume(address: &str, topic: &Topic) -> Vec<String> {
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", address)
        .set("group.id", "unused")
        .set("enable.auto.commit", "false")
        .set("enable.partition.eof", "true")
        .set("check.crcs", "true")
        .create()
        .unwrap();
    let mut start = TopicPartitionList::new();
    let added = start.add_partition_offset(&topic.name, 0, Offset::Beginning);
    added.and_then(|()| consumer.assign(&start)).unwrap();
    let mut found = Vec::new();
    wait_until("the end of the partition", || {
        while let Some(polled) = consumer.poll(Duration::from_millis(100)) {
            match polled {
                Ok(it) => found.push(show(it.offset(), it.key(), it.payload())),
                Err(KafkaError::PartitionEOF(_)) => return true,
                Err(error) => panic!("{error}"),
            }
        }
        false
    });
    found
}

/// The first partition's new start, or the error code.
pub fn delete_records(
    driver: &mut Driver,
    topic: &Topic,
    before: i64,
    ms: i32,
) -> Result<i64, i16> {
    let asked = DeleteRecordsTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(vec![DeleteRecordsPartition::default().with_offset(before)]);
    let request = DeleteRecordsRequest::default().with_topics(vec![asked]);
    let response = driver.call(2, &request.with_timeout_ms(ms));
    match &response.topics[0].partitions[0] {
        answer if answer.error_code == 0 => Ok(answer.low_watermark),
        answer => Err(answer.error_code),
    }
}
