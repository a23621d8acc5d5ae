//! The brokers, the topics, and where each partition is.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use kafka_protocol::ResponseError::{LeaderNotAvailable, UnknownTopicOrPartition};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{BrokerId, MetadataRequest, TopicName};
use penstock_client::address;
use serde::Serialize;

use super::{Remote, text};
use crate::error::{Error, Kind, Result, check};

#[derive(Clone)]
pub struct Broker {
    pub address: String,
    pub rack: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct PartitionId {
    pub topic: String,
    pub partition: i32,
}

impl PartitionId {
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

#[derive(Clone, Serialize)]
pub struct Partition {
    #[serde(flatten)]
    pub id: PartitionId,
    pub leader: Option<i32>,
    /// The preferred leader is the first.
    pub replicas: Vec<i32>,
    pub in_sync: Vec<i32>,
}

impl Partition {
    pub fn led_by(&self) -> Result<i32> {
        (self.leader)
            .ok_or_else(|| Error::of(Kind::Refused(LeaderNotAvailable), "it has no leader"))
    }
}

pub struct Topic {
    pub name: String,
    pub is_internal: bool,
    /// In order, from 0.
    pub partitions: Vec<Partition>,
}

impl Topic {
    fn read(found: MetadataResponseTopic) -> Result<Topic> {
        let name = found.name.unwrap_or_default().to_string();
        if found.error_code == UnknownTopicOrPartition.code() {
            return Err(Error::new(format!("topic {name} doesn't exist")));
        }
        check(found.error_code, None).map_err(|cause| cause.context(format!("topic {name}")))?;
        let mut partitions = Vec::from_iter(found.partitions.iter().map(|found| Partition {
            id: PartitionId::new(&name, found.partition_index),
            leader: Some(found.leader_id.0).filter(|leader| *leader >= 0),
            replicas: ids(&found.replica_nodes),
            in_sync: ids(&found.isr_nodes),
        }));
        partitions.sort_by_key(|partition| partition.id.partition);
        Ok(Topic {
            name,
            is_internal: found.is_internal,
            partitions,
        })
    }

    /// The fewest replicas that any of its partitions has.
    pub fn replicas(&self) -> usize {
        let counts = self.partitions.iter().map(|one| one.replicas.len());
        counts.min().unwrap_or(0)
    }

    pub fn partition(&self, index: i32) -> Result<&Partition> {
        let found = usize::try_from(index).ok();
        found.and_then(|at| self.partitions.get(at)).ok_or_else(|| {
            let (name, last) = (&self.name, self.partitions.len().saturating_sub(1));
            Error::new(format!(
                "topic {name} has partitions 0 to {last}, and no partition {index}"
            ))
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

pub(super) fn ids(brokers: &[BrokerId]) -> Vec<i32> {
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

fn request(names: Option<&[String]>) -> MetadataRequest {
    let topic = |name: &String| MetadataRequestTopic::default().with_name(Some(text(name)));
    MetadataRequest::default()
        .with_topics(names.map(|names| names.iter().map(topic).collect()))
        .with_allow_auto_topic_creation(false)
}

impl Remote {
    /// The named topics, or all of them if none is named, in order of name.
    pub fn topics(&mut self, names: &[String]) -> Result<Vec<Topic>> {
        self.retry(|remote| {
            let found = remote.look_up(Some(names).filter(|names| !names.is_empty()))?;
            found.into_iter().collect()
        })
    }

    /// Every partition of the cluster, in order.
    pub fn partitions(&mut self) -> Result<Vec<Partition>> {
        let topics = self.topics(&[])?.into_iter();
        Ok(topics.flat_map(|topic| topic.partitions).collect())
    }

    pub fn topic(&mut self, name: &str) -> Result<Topic> {
        let found = self.topics(&[name.to_owned()])?.pop();
        found.ok_or_else(|| Error::new(format!("the broker said nothing of topic {name}")))
    }

    /// Asks once which brokers are live.
    pub fn refresh_brokers(&mut self) -> Result {
        self.look_up(Some(&[])).map(drop)
    }

    /// Asks once, for the named topics or for all, and takes note of the brokers.
    fn look_up(&mut self, names: Option<&[String]>) -> Result<Vec<Result<Topic>>> {
        let mut found = self.ask_any(&request(names))?;
        self.brokers.clear();
        for broker in found.brokers {
            let address = address(&broker.host, broker.port);
            if !self.addresses.contains(&address) {
                self.addresses.push_back(address.clone());
            }
            let rack = broker.rack.map(|rack| rack.to_string());
            (self.brokers).insert(broker.node_id.0, Broker { address, rack });
        }
        self.controller = found.controller_id.0;
        self.cluster_id = found.cluster_id.map(|id| id.to_string());
        found.topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(found.topics.into_iter().map(Topic::read).collect())
    }

    /// Asks once who leads each partition.
    pub fn leaders<'a>(
        &mut self,
        ids: impl Iterator<Item = &'a PartitionId> + Clone,
    ) -> Result<BTreeMap<PartitionId, Result<i32>>> {
        let mut names = Vec::from_iter(ids.clone().map(|id| id.topic.clone()));
        names.sort();
        names.dedup();
        let topics = self.look_up(Some(&names))?.into_iter().flatten();
        let all = topics.flat_map(|topic| topic.partitions);
        let mut all = BTreeMap::from_iter(all.map(|one| (one.id.clone(), one.led_by())));
        // This broker may not have heard of a new topic yet, so that is worth another try.
        let unknown = || {
            Err(Error::of(
                Kind::Refused(UnknownTopicOrPartition),
                "it doesn't exist",
            ))
        };
        let leader = |id: &PartitionId| (id.clone(), all.remove(id).unwrap_or_else(unknown));
        Ok(ids.map(leader).collect())
    }

    /// Waits a little for every broker to show `partitions` for a topic, with 0 for no topic, so
    /// that the next command of a script finds what this one did.
    pub fn await_partitions(&mut self, name: &str, partitions: usize) {
        let request = request(Some(&[name.to_owned()]));
        let _ = self.retry_for(Duration::from_secs(5), |remote| {
            let requests = remote.brokers.keys().map(|&id| (id, request.clone()));
            let answers = remote.ask_each(&requests.collect()).into_values().flatten();
            let mut topics = answers.flat_map(|answer| answer.topics);
            match topics.all(|topic| topic.partitions.len() == partitions) {
                true => Ok(()),
                false => Err(Error::of(Kind::Stale, "a broker is behind")),
            }
        });
    }
}
