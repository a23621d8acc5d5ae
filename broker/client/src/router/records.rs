//! Produces and fetches record batches, which stay bytes.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, FetchResponse, ProduceRequest, ProduceResponse};

use super::error::check;
use super::leaders::{PerPartition, left_out};
use super::metadata::{PartitionId, by_topic, text};
use super::offsets::Isolation;
use super::routing::{Router, milliseconds};

const PARTITION_BYTES: i32 = 1 << 20;
const RESPONSE_BYTES: i32 = 16 << 20;

/// How [`Router::produce`] writes.
#[derive(Clone, Copy, Debug)]
pub struct ProduceOptions<'a> {
    /// 0, 1, or −1 for all in-sync replicas.
    pub acks: i16,
    /// How long a leader may wait for its replicas.
    pub timeout: Duration,
    /// That of the batches' producer, if they are transactional.
    pub transactional_id: Option<&'a str>,
}

/// How [`Router::fetch`] reads.
#[derive(Clone, Copy, Debug)]
pub struct FetchOptions {
    /// Whether to read past open transactions.
    pub isolation: Isolation,
    /// How long a leader that has no record may wait for one.
    pub max_wait: Duration,
}

impl Router {
    /// Sends each batch to its leader, and gives its base offset unless `acks` is 0.
    pub fn produce(
        &mut self,
        batches: &BTreeMap<PartitionId, Bytes>,
        options: ProduceOptions,
    ) -> PerPartition<Option<i64>> {
        let entries = batches.iter().map(|(id, batch)| {
            let data = PartitionProduceData::default().with_index(id.partition);
            (id, data.with_records(Some(batch.clone())))
        });
        let build = |share| {
            let topics = by_topic(share).map(|(name, partitions)| {
                TopicProduceData::default()
                    .with_name(name)
                    .with_partition_data(partitions)
            });
            ProduceRequest::default()
                .with_transactional_id(options.transactional_id.map(text))
                .with_acks(options.acks)
                .with_timeout_ms(milliseconds(options.timeout))
                .with_topic_data(topics.collect())
        };
        let read = |response: ProduceResponse| {
            let mut answers = PerPartition::new();
            for topic in response.responses {
                for answer in topic.partition_responses {
                    let stored = check(answer.error_code, answer.error_message.as_ref());
                    let id = PartitionId::new(&topic.name, answer.index);
                    answers.insert(id, stored.map(|()| Some(answer.base_offset)));
                }
            }
            Ok(answers)
        };
        let mut outcomes = self.send_to_leaders(entries.collect(), build, read);
        for id in batches.keys() {
            let unanswered = || match options.acks {
                0 => Ok(None),
                _ => Err(left_out()),
            };
            outcomes.entry(id.clone()).or_insert_with(unanswered);
        }
        outcomes
    }

    /// Reads each partition from its offset. Only each leader's first partition is sure of room in
    /// the response, and a leader that throttles may leave partitions out.
    pub fn fetch<'a>(
        &mut self,
        offsets: impl IntoIterator<Item = (&'a PartitionId, i64)>,
        options: FetchOptions,
    ) -> PerPartition<PartitionData> {
        let entries = offsets.into_iter().map(|(id, offset)| {
            let partition = FetchPartition::default()
                .with_partition(id.partition)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(PARTITION_BYTES);
            (id, partition)
        });
        let build = |share| {
            let topics = by_topic(share).map(|(name, partitions)| {
                FetchTopic::default()
                    .with_topic(name)
                    .with_partitions(partitions)
            });
            FetchRequest::default()
                .with_max_wait_ms(milliseconds(options.max_wait))
                .with_min_bytes(1)
                .with_max_bytes(RESPONSE_BYTES)
                .with_isolation_level(options.isolation as i8)
                .with_topics(topics.collect())
        };
        let read = |response: FetchResponse| {
            check(response.error_code, None)?;
            let mut answers = PerPartition::new();
            for topic in response.responses {
                for data in topic.partitions {
                    let id = PartitionId::new(&topic.topic, data.partition_index);
                    answers.insert(id, check(data.error_code, None).map(|()| data));
                }
            }
            Ok(answers)
        };
        self.send_to_leaders(entries.collect(), build, read)
    }
}
