//! The produce and fetch requests that simulated clients send, each about one partition.

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, ProduceRequest, TopicName};
use penstock_engine::{LeaderEpoch, Offset};
use penstock_node::partition::Acks;

/// The last version of Fetch that identifies topics by name.
pub(super) const FETCH_VERSION: i16 = 12;
/// The first version of Produce that adds its partition to the transaction.
pub(super) const PRODUCE_VERSION: i16 = 12;

pub(super) fn produce(topic: String, acks: Acks, batch: Bytes) -> ProduceRequest {
    let partition = PartitionProduceData::default().with_records(Some(batch));
    let topic = TopicProduceData::default()
        .with_name(TopicName(topic.into()))
        .with_partition_data(vec![partition]);
    let request = ProduceRequest::default().with_topic_data(vec![topic]);
    match acks {
        Acks::Leader => request.with_acks(1),
        Acks::All { timeout } => request
            .with_acks(-1)
            .with_timeout_ms(timeout.as_millis() as i32),
    }
}

pub(super) fn fetch(
    topic: String,
    epoch: LeaderEpoch,
    from: Offset,
    max_bytes: i32,
) -> FetchRequest {
    let partition = FetchPartition::default()
        .with_current_leader_epoch(epoch.0)
        .with_fetch_offset(from.0)
        .with_partition_max_bytes(max_bytes);
    let topic = FetchTopic::default()
        .with_topic(TopicName(topic.into()))
        .with_partitions(vec![partition]);
    FetchRequest::default()
        .with_min_bytes(1)
        .with_topics(vec![topic])
}
