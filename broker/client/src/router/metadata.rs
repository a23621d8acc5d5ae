//! The brokers, the topics, and where each partition is.

use std::collections::BTreeMap;
use std::fmt;

use kafka_protocol::ResponseError::LeaderNotAvailable;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{BrokerId, MetadataRequest, TopicName};
use kafka_protocol::protocol::StrBytes;
use serde::Serialize;

use super::error::{ErrorKind, RequestError, Result, check};

/// A live broker.
#[derive(Clone, Debug)]
pub struct Broker {
    /// The `HOST:PORT` that it advertises.
    pub address: String,
    /// Its `broker.rack`.
    pub rack: Option<String>,
}

/// The name of a partition, which displays as `orders-3`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct PartitionId {
    /// The topic's name.
    pub topic: String,
    /// The index in the topic.
    pub partition: i32,
}

impl PartitionId {
    /// Names a partition.
    pub fn new(topic: &str, partition: i32) -> PartitionId {
        let topic = topic.to_owned();
        PartitionId { topic, partition }
    }
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.partition)
    }
}

/// Where a partition is.
#[derive(Clone, Debug, Serialize)]
pub struct Partition {
    /// Its name.
    #[serde(flatten)]
    pub id: PartitionId,
    /// None while it is offline.
    pub leader: Option<i32>,
    /// Each change of leader raises it. -1 if the broker is too old to say.
    #[serde(skip)]
    pub leader_epoch: i32,
    /// The preferred leader is the first.
    pub replicas: Vec<i32>,
    /// The in-sync replicas.
    pub in_sync: Vec<i32>,
}

impl Partition {
    pub(super) fn led_by(&self) -> Result<i32> {
        let kind = ErrorKind::Refused(LeaderNotAvailable);
        (self.leader).ok_or_else(|| RequestError::new(kind, "it has no leader"))
    }
}

/// A topic and its partitions.
#[derive(Clone, Debug)]
pub struct Topic {
    /// Its name.
    pub name: String,
    /// Whether it is the cluster's own.
    pub is_internal: bool,
    /// In order, from 0.
    pub partitions: Vec<Partition>,
}

impl Topic {
    pub(super) fn read(name: &str, found: &MetadataResponseTopic) -> Result<Topic> {
        check(found.error_code, None).map_err(|cause| cause.context(format!("topic {name}")))?;
        let mut partitions = Vec::from_iter(found.partitions.iter().map(|found| Partition {
            id: PartitionId::new(name, found.partition_index),
            leader: Some(found.leader_id.0).filter(|leader| *leader >= 0),
            leader_epoch: found.leader_epoch,
            replicas: ids(&found.replica_nodes),
            in_sync: ids(&found.isr_nodes),
        }));
        partitions.sort_by_key(|partition| partition.id.partition);
        Ok(Topic {
            name: name.to_owned(),
            is_internal: found.is_internal,
            partitions,
        })
    }

    /// The fewest replicas that any of its partitions has.
    pub fn replicas(&self) -> usize {
        let counts = self.partitions.iter().map(|one| one.replicas.len());
        counts.min().unwrap_or(0)
    }

    /// The partition at `index`, or an error that says which there are.
    pub fn partition(&self, index: i32) -> Result<&Partition> {
        let found = usize::try_from(index).ok();
        found.and_then(|at| self.partitions.get(at)).ok_or_else(|| {
            let name = &self.name;
            let last = self.partitions.len().saturating_sub(1);
            let message =
                format!("topic {name} has partitions 0 to {last}, and no partition {index}");
            RequestError::new(ErrorKind::Other, message)
        })
    }

    /// The partitions at `indexes`, or all of them if there are none.
    pub fn select(&self, indexes: &[i32]) -> Result<Vec<PartitionId>> {
        if indexes.is_empty() {
            return Ok(self.partitions.iter().map(|one| one.id.clone()).collect());
        }
        let id = |&index| Ok(self.partition(index)?.id.clone());
        indexes.iter().map(id).collect()
    }
}

fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|id| id.0).collect()
}

/// Nests the entries of a request under their topics.
pub fn by_topic<'a, T>(
    entries: impl IntoIterator<Item = (&'a PartitionId, T)>,
) -> impl Iterator<Item = (TopicName, Vec<T>)> {
    let mut topics = Vec::<(&str, Vec<T>)>::new();
    let mut places = BTreeMap::new();
    for (id, entry) in entries {
        let place = *places.entry(&id.topic).or_insert_with(|| {
            topics.push((&id.topic, Vec::new()));
            topics.len() - 1
        });
        topics[place].1.push(entry);
    }
    (topics.into_iter()).map(|(name, entries)| (text(name), entries))
}

/// Text as requests carry it, such as a topic's name or a group's id.
pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

/// Asks for the named topics or for all, and creates none.
pub(crate) fn metadata_request(names: Option<&[String]>) -> MetadataRequest {
    let topic = |name: &String| MetadataRequestTopic::default().with_name(Some(text(name)));
    MetadataRequest::default()
        .with_topics(names.map(|names| names.iter().map(topic).collect()))
        .with_allow_auto_topic_creation(false)
}
