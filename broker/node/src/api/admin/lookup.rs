//! Turns the names and numbers in an administrator's request into the metadata's types.

use kafka_protocol::messages::{BrokerId, TopicName};
use penstock_metadata::{Image, NodeId, PartitionId, Topic};

use crate::failure::Failure;

pub(super) fn topic<'a>(image: &'a Image, name: &str) -> Result<&'a Topic, Failure> {
    image
        .topic(name)
        .map(|topic| &**topic)
        .ok_or(Failure::UnknownPartition)
}

pub(super) fn partition_id(
    image: &Image,
    name: &TopicName,
    index: i32,
) -> Result<PartitionId, Failure> {
    let topic = topic(image, name)?.id;
    Ok(PartitionId { topic, index })
}

pub(super) fn nodes(ids: &[BrokerId]) -> Vec<NodeId> {
    ids.iter().map(|id| NodeId(id.0)).collect()
}
