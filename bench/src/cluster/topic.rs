//! A topic that exists for one pass, and the brokers that lead its partitions.
//!
//! Its name is unique, and it is deleted only if this process asked for it and was not refused.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    BrokerId, CreateTopicsRequest, DeleteTopicsRequest, FetchRequest, ListOffsetsRequest,
    MetadataRequest, MetadataResponse, ProduceRequest, TopicName,
};
use kafka_protocol::protocol::StrBytes;
use penstock_client::{Client, Connector};

use crate::error::{Error, code_name};
use crate::workload::{KEEP_EVERYTHING, Workload};

pub(super) const ADMIN_TIMEOUT_MS: i32 = 30_000;
const DURABILITY_KEYS: [&str; 3] = ["flush.messages", "flush.ms", "min.insync.replicas"];

pub(crate) struct Topic {
    pub(crate) name: TopicName,
    pub(crate) leaders: Vec<Leader>,
    /// The settings that decide what an acknowledgement means, as the broker reported them.
    pub(crate) durability: BTreeMap<String, String>,
    pub(crate) connector: Connector,
    bootstrap: String,
    owned: bool,
}

pub(crate) struct Leader {
    pub(crate) address: String,
    pub(crate) connector: Connector,
    pub(crate) partitions: Vec<i32>,
    pub(crate) produce_version: i16,
    pub(crate) fetch_version: i16,
    client: Client,
}

impl Topic {
    pub(crate) const PREFIX: &str = "penstock-bench-";

    /// Chooses a name. Follow [`Topic::create`] with [`Topic::delete`], whatever it returns.
    pub(crate) fn new(bootstrap: &str) -> Topic {
        let name = format!("{}{}", Topic::PREFIX, uuid::Uuid::new_v4().simple());
        Topic {
            name: TopicName(StrBytes::from_string(name)),
            leaders: Vec::new(),
            durability: BTreeMap::new(),
            bootstrap: bootstrap.to_owned(),
            owned: false,
            connector: Connector::default(),
        }
    }

    /// Makes the topic and waits until every partition is served, with all its replicas in sync.
    pub(crate) fn create(&mut self, workload: &Workload, stop: &AtomicBool) -> Result<(), Error> {
        self.request_creation(workload)?;
        self.await_leaders(workload, stop)
    }

    /// Finds the topic again, once brokers that were restarted serve every partition.
    pub(crate) fn rejoin(
        &mut self,
        bootstrap: &str,
        workload: &Workload,
        stop: &AtomicBool,
    ) -> Result<(), Error> {
        self.bootstrap = bootstrap.to_owned();
        self.await_leaders(workload, stop)
    }

    fn await_leaders(&mut self, workload: &Workload, stop: &AtomicBool) -> Result<(), Error> {
        let deadline = Instant::now() + workload.timeout;
        let mut client = self.connector.connect(&self.bootstrap)?;
        loop {
            match self.find_leaders(&mut client, workload.partitions) {
                Err(Error::Broker(_)) if Instant::now() < deadline => {}
                outcome => return outcome,
            }
            if stop.load(Ordering::Relaxed) {
                return Err(Error::Interrupted);
            }
            thread::sleep(Duration::from_millis(10));
        }
    }

    fn request_creation(&mut self, workload: &Workload) -> Result<(), Error> {
        let topic = CreatableTopic::default()
            .with_name(self.name.clone())
            .with_num_partitions(workload.partitions as i32)
            .with_replication_factor(workload.replicas as i16)
            .with_configs(settings(workload));
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(ADMIN_TIMEOUT_MS);
        let mut client = self.controller()?;
        let version = client.negotiate::<CreateTopicsRequest>(2..=7)?;
        // Set first, since a request whose answer is lost may still have made the topic.
        self.owned = true;
        for result in client.call(version, &request)?.topics {
            if result.error_code != 0 {
                self.owned = result.error_code == ResponseError::RequestTimedOut.code();
                return Err(Error::Broker(format!(
                    "the broker refused to create the topic: {}: {}",
                    code_name(result.error_code),
                    result.error_message.as_deref().unwrap_or("no reason given")
                )));
            }
            self.durability = durability_of(result);
        }
        Ok(())
    }

    fn find_leaders(&mut self, client: &mut Client, partitions: u32) -> Result<(), Error> {
        let metadata = metadata(client, Some(&self.name))?;
        let mut led = BTreeMap::<String, Vec<i32>>::new();
        let mut found = Vec::new();
        for partition in metadata.topics.iter().flat_map(|topic| &topic.partitions) {
            if let Some(address) = address_of(&metadata, partition.leader_id)
                && partition.isr_nodes.len() >= partition.replica_nodes.len()
            {
                let index = partition.partition_index;
                led.entry(address).or_default().push(index);
                found.push(index);
            }
        }
        found.sort_unstable();
        if !found.iter().copied().eq(0..partitions as i32) {
            return Err(Error::Broker(format!(
                "{} of the topic's {partitions} partitions have a leader and every replica in sync",
                found.len()
            )));
        }
        self.leaders.clear();
        for (address, partitions) in led {
            let mut client = self.connector.connect(&address)?;
            self.leaders.push(Leader {
                // Later versions name topics by id, which older brokers don't have.
                produce_version: client.negotiate::<ProduceRequest>(3..=11)?,
                fetch_version: client.negotiate::<FetchRequest>(4..=12)?,
                address,
                connector: self.connector.clone(),
                partitions,
                client,
            });
        }
        // Metadata names a leader a moment before that leader knows of the partition.
        self.stored_records().map(drop)
    }

    /// How many records consumers can see. The topic is new, so offsets count from zero.
    pub(crate) fn stored_records(&mut self) -> Result<u64, Error> {
        Ok(self.end_offsets()?.iter().sum::<i64>() as u64)
    }

    /// Each partition's high watermark.
    pub(crate) fn end_offsets(&mut self) -> Result<Vec<i64>, Error> {
        const LATEST: i64 = -1;
        let mut ends = vec![0; self.leaders.iter().map(|it| it.partitions.len()).sum()];
        for leader in &mut self.leaders {
            let partitions = leader.partitions.iter().map(|&index| {
                ListOffsetsPartition::default()
                    .with_partition_index(index)
                    .with_timestamp(LATEST)
            });
            let topic = ListOffsetsTopic::default()
                .with_name(self.name.clone())
                .with_partitions(partitions.collect());
            let request = ListOffsetsRequest::default()
                .with_replica_id(BrokerId(-1))
                .with_topics(vec![topic]);
            let version = leader.client.negotiate::<ListOffsetsRequest>(1..=7)?;
            let response = leader.client.call(version, &request)?;
            for partition in response.topics.iter().flat_map(|topic| &topic.partitions) {
                if partition.error_code != 0 {
                    return Err(Error::Broker(format!(
                        "the broker at {} does not serve partition {}: {}",
                        leader.address,
                        partition.partition_index,
                        code_name(partition.error_code)
                    )));
                }
                if let Some(end) = ends.get_mut(partition.partition_index as usize) {
                    *end = partition.offset.max(0);
                }
            }
        }
        Ok(ends)
    }

    pub(crate) fn delete(&self) -> Result<(), Error> {
        if !self.owned {
            return Ok(());
        }
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![self.name.clone()])
            .with_timeout_ms(ADMIN_TIMEOUT_MS);
        let mut client = self.controller()?;
        let version = client.negotiate::<DeleteTopicsRequest>(1..=5)?;
        let gone = [0, ResponseError::UnknownTopicOrPartition.code()];
        let results = client.call(version, &request)?.responses;
        match results.iter().find(|r| !gone.contains(&r.error_code)) {
            Some(refusal) => Err(Error::Broker(code_name(refusal.error_code))),
            None => Ok(()),
        }
    }

    /// Brokers that use ZooKeeper create and delete topics only at the controller.
    pub(super) fn controller(&self) -> Result<Client, Error> {
        let mut client = self.connector.connect(&self.bootstrap)?;
        let metadata = metadata(&mut client, None)?;
        match address_of(&metadata, metadata.controller_id) {
            Some(address) if address != self.bootstrap => Ok(self.connector.connect(&address)?),
            _ => Ok(client),
        }
    }
}

pub(super) fn durability_of(result: CreatableTopicResult) -> BTreeMap<String, String> {
    (result.configs.into_iter().flatten())
        .filter(|config| DURABILITY_KEYS.contains(&config.name.as_str()))
        .filter_map(|config| Some((config.name.to_string(), config.value?.to_string())))
        .collect()
}

/// Everything that would make two brokers do different work is set, whatever their defaults.
fn settings(workload: &Workload) -> Vec<CreatableTopicConfig> {
    let batch_limit = workload.batch_bytes().max(1 << 20).to_string();
    let mut settings = BTreeMap::from([
        ("compression.type", "producer"),
        ("max.message.bytes", &batch_limit),
        ("message.timestamp.type", "CreateTime"),
        ("segment.bytes", "1073741824"),
    ]);
    settings.extend(KEEP_EVERYTHING);
    settings.extend((workload.topic_config.iter()).map(|(key, value)| (&**key, &**value)));
    let text = |text: &str| StrBytes::from_string(text.to_owned());
    let config = |(key, value)| {
        CreatableTopicConfig::default()
            .with_name(text(key))
            .with_value(Some(text(value)))
    };
    settings.into_iter().map(config).collect()
}

/// Whether the broker at `address` answers, and knows of this many brokers.
pub(super) fn is_serving(address: &str, brokers: usize) -> bool {
    let ask = || metadata(&mut Client::connect(address)?, None);
    ask().is_ok_and(|answer| answer.brokers.len() >= brokers)
}

/// Whether a broker answers within `timeout`. Penstock binds its port early in a start, and a
/// request then waits until it accepts connections.
pub(super) fn is_answering(address: &str, timeout: Duration) -> bool {
    let connector = Connector::default().with_timeout(timeout);
    let ask = || metadata(&mut connector.connect(address)?, None);
    ask().is_ok()
}

pub(super) fn metadata(
    client: &mut Client,
    topic: Option<&TopicName>,
) -> Result<MetadataResponse, Error> {
    let topic = topic.map(|name| MetadataRequestTopic::default().with_name(Some(name.clone())));
    let request = MetadataRequest::default()
        .with_topics(Some(topic.into_iter().collect()))
        .with_allow_auto_topic_creation(false);
    let version = client.negotiate::<MetadataRequest>(4..=12)?;
    Ok(client.call(version, &request)?)
}

fn address_of(metadata: &MetadataResponse, node: BrokerId) -> Option<String> {
    let broker = metadata.brokers.iter().find(|b| b.node_id == node)?;
    let (host, port) = (broker.host.as_str(), broker.port);
    Some(if host.contains(':') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    })
}
