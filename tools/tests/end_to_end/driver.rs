//! One connection to the broker under test, with the requests that most tests need.

use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{
    CreateTopicsRequest, DeleteTopicsRequest, FetchRequest, InitProducerIdRequest,
    ListOffsetsRequest, MetadataRequest, OffsetForLeaderEpochRequest, ProduceRequest, TopicName,
};
use kafka_protocol::protocol::{Request, StrBytes};
use penstock_client::{Client, Connector};
use uuid::Uuid;

use crate::batch::Batch;
use crate::broker::{Broker, eventually, wait_until};

pub const PRODUCE: i16 = 11;
/// The last version that names topics rather than giving their ids.
pub const FETCH: i16 = 12;
pub const LIST_OFFSETS: i16 = 7;

pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
pub const MAX_TIMESTAMP: i64 = -3;

/// A wait longer than the client's timeout: a fetch that sits it out fails its test.
pub const FOR_EVER_MS: i32 = 600_000;

/// Kafka's error codes.
pub mod code {
    pub const OFFSET_OUT_OF_RANGE: i16 = 1;
    pub const CORRUPT_MESSAGE: i16 = 2;
    pub const UNKNOWN_TOPIC_OR_PARTITION: i16 = 3;
    pub const NOT_LEADER_OR_FOLLOWER: i16 = 6;
    pub const REQUEST_TIMED_OUT: i16 = 7;
    pub const MESSAGE_TOO_LARGE: i16 = 10;
    pub const INVALID_TOPIC: i16 = 17;
    pub const RECORD_LIST_TOO_LARGE: i16 = 18;
    pub const NOT_ENOUGH_REPLICAS: i16 = 19;
    pub const NOT_ENOUGH_REPLICAS_AFTER_APPEND: i16 = 20;
    pub const INVALID_REQUIRED_ACKS: i16 = 21;
    pub const INVALID_TIMESTAMP: i16 = 32;
    pub const UNSUPPORTED_VERSION: i16 = 35;
    pub const TOPIC_ALREADY_EXISTS: i16 = 36;
    pub const INVALID_PARTITIONS: i16 = 37;
    pub const INVALID_REPLICATION_FACTOR: i16 = 38;
    pub const INVALID_REPLICA_ASSIGNMENT: i16 = 39;
    pub const INVALID_CONFIG: i16 = 40;
    pub const INVALID_REQUEST: i16 = 42;
    pub const OUT_OF_ORDER_SEQUENCE_NUMBER: i16 = 45;
    pub const INVALID_PRODUCER_EPOCH: i16 = 47;
    pub const KAFKA_STORAGE_ERROR: i16 = 56;
    pub const FETCH_SESSION_ID_NOT_FOUND: i16 = 70;
    pub const INVALID_FETCH_SESSION_EPOCH: i16 = 71;
    pub const FENCED_LEADER_EPOCH: i16 = 74;
    pub const UNKNOWN_LEADER_EPOCH: i16 = 75;
    pub const UNSUPPORTED_COMPRESSION_TYPE: i16 = 76;
    pub const INVALID_RECORD: i16 = 87;
    pub const UNKNOWN_TOPIC_ID: i16 = 100;
    pub const FETCH_SESSION_TOPIC_ID_ERROR: i16 = 106;
    pub const MISMATCHED_ENDPOINT_TYPE: i16 = 114;
    pub const UNSUPPORTED_ENDPOINT_TYPE: i16 = 115;
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: TopicName,
    pub id: Uuid,
}

impl Topic {
    /// A name and an id that no broker has seen.
    pub fn unknown() -> Topic {
        Topic::named(&format!("test-{}", Uuid::new_v4().simple()))
    }

    pub fn named(name: &str) -> Topic {
        Topic {
            name: TopicName(text(name)),
            id: Uuid::new_v4(),
        }
    }

    pub fn creatable(&self, partitions: i32, configs: &[(&str, &str)]) -> CreatableTopic {
        let configs = configs.iter().map(|(name, value)| {
            CreatableTopicConfig::default()
                .with_name(text(name))
                .with_value(Some(text(value)))
        });
        CreatableTopic::default()
            .with_name(self.name.clone())
            .with_num_partitions(partitions)
            .with_replication_factor(1)
            .with_configs(configs.collect())
    }

    /// An `acks=all` produce of these bytes to these partitions.
    pub fn produce(&self, partitions: &[(i32, Vec<u8>)]) -> ProduceRequest {
        let partitions = partitions.iter().map(|(index, records)| {
            PartitionProduceData::default()
                .with_index(*index)
                .with_records(Some(records.clone().into()))
        });
        let topic = TopicProduceData::default()
            .with_name(self.name.clone())
            .with_partition_data(partitions.collect());
        ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(60_000)
            .with_topic_data(vec![topic])
    }

    /// A fetch from these partitions and offsets that does not wait and has no fetch session.
    pub fn fetch(&self, positions: &[(i32, i64)]) -> FetchRequest {
        let partitions = positions.iter().map(|&(partition, offset)| {
            FetchPartition::default()
                .with_partition(partition)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(1 << 20)
        });
        let topic = FetchTopic::default()
            .with_topic(self.name.clone())
            .with_topic_id(self.id)
            .with_partitions(partitions.collect());
        FetchRequest::default()
            .with_min_bytes(1)
            .with_max_bytes(50 << 20)
            .with_topics(vec![topic])
    }

    pub fn list_offsets(&self, partition: i32, timestamp: i64) -> ListOffsetsRequest {
        let partition = ListOffsetsPartition::default()
            .with_partition_index(partition)
            .with_timestamp(timestamp);
        let topic = ListOffsetsTopic::default()
            .with_name(self.name.clone())
            .with_partitions(vec![partition]);
        ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_topics(vec![topic])
    }

    /// A request for this topic's metadata which, from version 4, does not create it.
    pub fn metadata(&self, version: i16) -> MetadataRequest {
        let topic = MetadataRequestTopic::default().with_name(Some(self.name.clone()));
        MetadataRequest::default()
            .with_topics(Some(vec![topic]))
            .with_allow_auto_topic_creation(version < 4)
    }
}

pub fn batches(partition: &PartitionData) -> Vec<Batch> {
    Batch::decode_all(
        partition
            .records
            .as_ref()
            .expect("records must never be null"),
    )
}

pub struct Driver {
    pub client: Client,
    pub address: String,
    _own_broker: Option<Broker>,
}

impl Driver {
    /// Connects to `PENSTOCK_TEST_BOOTSTRAP`, or else to a new broker with default settings.
    pub fn start() -> Driver {
        if let Ok(address) = std::env::var("PENSTOCK_TEST_BOOTSTRAP") {
            return Driver::connect(&address);
        }
        let broker = Broker::start(&[]);
        let driver = Driver::connect(&broker.address());
        Driver {
            _own_broker: Some(broker),
            ..driver
        }
    }

    pub fn connect(address: &str) -> Driver {
        Driver::through(&Connector::default(), address)
    }

    #[track_caller]
    pub fn through(connector: &Connector, address: &str) -> Driver {
        Driver {
            client: connector.connect(address).unwrap(),
            address: address.to_owned(),
            _own_broker: None,
        }
    }

    #[track_caller]
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.client.call(version, request).unwrap()
    }

    pub fn try_create(&mut self, version: i16, topic: CreatableTopic) -> CreatableTopicResult {
        let result = self
            .call(
                version,
                &CreateTopicsRequest::default().with_topics(vec![topic]),
            )
            .topics
            .remove(0);
        if result.error_code != 0 {
            println!(
                "CreateTopics: {} {:?}",
                result.error_code, result.error_message
            );
        }
        result
    }

    /// Creates a uniquely named topic and waits until it serves.
    pub fn create(&mut self, partitions: i32, configs: &[(&str, &str)]) -> Topic {
        let topic = Topic::unknown();
        assert_eq!(
            self.try_create(7, topic.creatable(partitions, configs))
                .error_code,
            0
        );
        self.wait_for_topic(&topic)
    }

    /// Waits until every partition serves, and gives the topic with its real id.
    pub fn wait_for_topic(&mut self, topic: &Topic) -> Topic {
        let found = eventually("the topic to appear", || {
            Some(self.describe(topic)).filter(|found| found.error_code == 0)
        });
        for partition in 0..found.partitions.len() as i32 {
            wait_until("the partition to serve", || {
                self.look_up(topic, partition, LATEST).error_code == 0
            });
        }
        Topic {
            id: found.topic_id,
            ..topic.clone()
        }
    }

    /// Deletes a topic and waits until it has left the metadata.
    pub fn delete(&mut self, topic: &Topic) {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![topic.name.clone()])
            .with_timeout_ms(60_000);
        assert_eq!(self.call(5, &request).responses[0].error_code, 0);
        self.wait_until_gone(topic);
    }

    pub fn wait_until_gone(&mut self, topic: &Topic) {
        wait_until("the topic to go", || {
            self.describe(topic).error_code == code::UNKNOWN_TOPIC_OR_PARTITION
        });
    }

    pub fn describe(&mut self, topic: &Topic) -> MetadataResponseTopic {
        self.call(12, &topic.metadata(12)).topics.remove(0)
    }

    /// The answer for the first partition of a produce.
    #[track_caller]
    pub fn produce_one(
        &mut self,
        version: i16,
        request: &ProduceRequest,
    ) -> PartitionProduceResponse {
        let answer = self
            .call(version, request)
            .responses
            .remove(0)
            .partition_responses
            .remove(0);
        if answer.error_code != 0 {
            println!("Produce: {answer:?}");
        }
        answer
    }

    /// The batch's base offset, or the error code.
    #[track_caller]
    pub fn produce(&mut self, topic: &Topic, partition: i32, batch: &Batch) -> Result<i64, i16> {
        self.produce_bytes(topic, partition, batch.encode())
    }

    #[track_caller]
    pub fn produce_bytes(
        &mut self,
        topic: &Topic,
        partition: i32,
        records: Vec<u8>,
    ) -> Result<i64, i16> {
        let answer = self.produce_one(PRODUCE, &topic.produce(&[(partition, records)]));
        if answer.error_code == 0 {
            return Ok(answer.base_offset);
        }
        assert_eq!(answer.base_offset, -1);
        Err(answer.error_code)
    }

    /// The answer for the first partition of a fetch.
    #[track_caller]
    pub fn fetch_one(&mut self, version: i16, request: &FetchRequest) -> PartitionData {
        let mut response = self.call(version, request);
        assert_eq!(response.error_code, 0);
        response.responses.remove(0).partitions.remove(0)
    }

    /// Every batch from the log's start to its end.
    #[track_caller]
    pub fn read_all(&mut self, topic: &Topic, partition: i32) -> Vec<Batch> {
        let (mut offset, end) = self.watermarks(topic, partition);
        let mut all = Vec::new();
        while offset < end {
            let answer = self.fetch_one(FETCH, &topic.fetch(&[(partition, offset)]));
            assert_eq!(answer.error_code, 0);
            let fetched = batches(&answer);
            let last = fetched.last().expect("no batch below the high watermark");
            offset = last.base_offset + i64::from(last.last_offset_delta) + 1;
            all.extend(fetched);
        }
        all
    }

    pub fn list_one(
        &mut self,
        version: i16,
        request: &ListOffsetsRequest,
    ) -> ListOffsetsPartitionResponse {
        self.call(version, request)
            .topics
            .remove(0)
            .partitions
            .remove(0)
    }

    pub fn look_up(
        &mut self,
        topic: &Topic,
        partition: i32,
        timestamp: i64,
    ) -> ListOffsetsPartitionResponse {
        self.list_one(LIST_OFFSETS, &topic.list_offsets(partition, timestamp))
    }

    #[track_caller]
    pub fn watermarks(&mut self, topic: &Topic, partition: i32) -> (i64, i64) {
        let [low, high] =
            [EARLIEST, LATEST].map(|sentinel| self.look_up(topic, partition, sentinel));
        assert_eq!((low.error_code, high.error_code), (0, 0));
        (low.offset, high.offset)
    }

    /// The error code, leader epoch and end offset for `epoch` in partition 0.
    pub fn end_of_epoch(
        &mut self,
        version: i16,
        topic: &Topic,
        current: i32,
        epoch: i32,
    ) -> (i16, i32, i64) {
        let partition = OffsetForLeaderPartition::default()
            .with_current_leader_epoch(current)
            .with_leader_epoch(epoch);
        let topic = OffsetForLeaderTopic::default()
            .with_topic(topic.name.clone())
            .with_partitions(vec![partition]);
        let request = OffsetForLeaderEpochRequest::default()
            .with_replica_id((-1).into())
            .with_topics(vec![topic]);
        let answer = &self.call(version, &request).topics[0].partitions[0];
        (answer.error_code, answer.leader_epoch, answer.end_offset)
    }

    pub fn new_producer_id(&mut self) -> i64 {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        // A broker that is fetching a block of ids answers with a retriable error.
        eventually("a producer id", || {
            let response = self.call(4, &request);
            (response.error_code == 0).then_some(response.producer_id.0)
        })
    }
}
