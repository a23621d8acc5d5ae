//! A blocking producer of transactions, with an epoch for each (`transaction.version=2`).
//!
//! It follows leaders and its coordinator as they move, and repeats a request until it is answered,
//! which sequences and epochs make safe. After a call fails, nothing says which of its records were
//! stored, so every later call is refused and part of a transaction is never committed.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use bytes::{Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    ApiVersionsRequest, EndTxnRequest, FindCoordinatorRequest, InitProducerIdRequest,
    MetadataRequest, ProduceRequest, ProducerId, TopicName, TransactionalId,
    TxnOffsetCommitRequest,
};
use kafka_protocol::protocol::{Request, StrBytes};
use kafka_protocol::records::{
    Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};

use crate::connection::{Client, address};
use crate::error::ClientError;

const FIRST_BACKOFF: Duration = Duration::from_millis(1);
const MAX_BACKOFF: Duration = Duration::from_millis(100);
const TRANSACTION_KEY: i8 = 1;

/// Why a call on a [`Transactor`] failed. A new transactor with the same id ends the transaction
/// that was left open.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TransactionError {
    /// An error code that is final, or that outlasted the timeout.
    #[error("the broker refused: {0}")]
    Refused(ResponseError),
    /// No broker could be reached within the timeout, or one broke the protocol.
    #[error(transparent)]
    Client(#[from] ClientError),
    /// The cluster keeps one epoch for many transactions.
    #[error("the cluster does not announce transaction.version=2")]
    Unsupported,
    /// An earlier call failed.
    #[error("the producer can't go on after an error")]
    Spent,
}

impl TransactionError {
    fn is_retriable(&self) -> bool {
        match self {
            Self::Refused(ResponseError::ConcurrentTransactions) => true,
            Self::Refused(error) => error.is_retriable(),
            Self::Client(error) => !matches!(error, ClientError::Frame(_)),
            Self::Unsupported | Self::Spent => false,
        }
    }
}

fn check(code: i16) -> Result<(), TransactionError> {
    ResponseError::try_from_code(code).map_or(Ok(()), |error| Err(TransactionError::Refused(error)))
}

/// The holder of a transactional id. A transaction begins with its first [`Transactor::send`].
#[derive(Debug)]
pub struct Transactor {
    id: TransactionalId,
    timeout: Duration,
    producer: ProducerIdAndEpoch,
    /// The next sequence of each partition in the open transaction.
    sequences: HashMap<(TopicName, i32), i32>,
    has_offsets: bool,
    has_failed: bool,
    routes: Routes,
}

#[derive(Debug)]
struct ProducerIdAndEpoch {
    id: ProducerId,
    epoch: i16,
}

/// The cached addresses of leaders and of the coordinator, and the connections to them. All but
/// `brokers` is forgotten before each retry.
#[derive(Debug, Default)]
struct Routes {
    /// The addresses of the known brokers, which are asked in turn. There is always one.
    brokers: VecDeque<String>,
    connections: HashMap<String, Client>,
    coordinator: Option<String>,
    leaders: HashMap<(TopicName, i32), String>,
}

impl Transactor {
    /// Takes `id` over in the cluster at `bootstrap`, a comma-separated list of `HOST:PORT`. That
    /// fences its former holder, and aborts what that left open.
    ///
    /// `timeout` is how long a transaction may stay open, and how long a call goes on trying.
    pub fn init(bootstrap: &str, id: &str, timeout: Duration) -> Result<Self, TransactionError> {
        let brokers = bootstrap.split(',').map(|one| one.trim().to_owned());
        let mut new = Transactor {
            id: TransactionalId(StrBytes::from_string(id.to_owned())),
            timeout,
            producer: ProducerIdAndEpoch {
                id: ProducerId(-1),
                epoch: -1,
            },
            sequences: HashMap::new(),
            has_offsets: false,
            has_failed: false,
            routes: Routes {
                brokers: brokers.collect(),
                ..Routes::default()
            },
        };
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(new.id.clone()))
            .with_transaction_timeout_ms(new.timeout_ms());
        new.producer = new.retry(|routes, id| {
            let api = routes.call_any(3, &versions_request())?;
            let mut features = api.finalized_features.iter();
            if !features.any(|it| it.name == *"transaction.version" && it.max_version_level >= 2) {
                return Err(TransactionError::Unsupported);
            }
            let answer = routes.coordinator(id)?.call(4, &request)?;
            check(answer.error_code).map(|()| ProducerIdAndEpoch {
                id: answer.producer_id,
                epoch: answer.producer_epoch,
            })
        })?;
        Ok(new)
    }

    /// Writes each value to its partition of `topic`, with one request to each leader, and waits
    /// until every in-sync replica has them.
    pub fn send(&mut self, topic: &str, records: &[(i32, Bytes)]) -> Result<(), TransactionError> {
        let topic = TopicName(StrBytes::from_string(topic.to_owned()));
        let mut unsent = self.batches(&topic, records);
        let template = ProduceRequest::default()
            .with_transactional_id(Some(self.id.clone()))
            .with_acks(-1)
            .with_timeout_ms(self.timeout_ms());
        self.retry(|routes, _| {
            let mut by_leader = BTreeMap::<_, Vec<_>>::new();
            for (&index, batch) in &unsent {
                let data = PartitionProduceData::default().with_index(index);
                let leader = by_leader.entry(routes.leader(&topic, index)?).or_default();
                leader.push(data.with_records(Some(batch.clone())));
            }
            let mut awaited = Vec::new();
            for (leader, partitions) in by_leader {
                let data = TopicProduceData::default().with_name(topic.clone());
                let data = vec![data.with_partition_data(partitions)];
                let request = template.clone().with_topic_data(data);
                awaited.push((routes.connect(&leader)?.send(12, &request)?, leader));
            }
            for (pending, leader) in awaited {
                let topics = routes.connect(&leader)?.receive(pending)?.responses;
                for answer in topics.iter().flat_map(|topic| &topic.partition_responses) {
                    check(answer.error_code)?;
                    unsent.remove(&answer.index);
                }
            }
            // A partition that the answer leaves out is sent again.
            (unsent.is_empty().then_some(()))
                .ok_or(TransactionError::Refused(ResponseError::RequestTimedOut))
        })
    }

    /// Commits a group's offset in partition `index` of `topic`, as part of the transaction. It
    /// does so from outside the group, so only the transactional id fences it.
    pub fn send_offset(
        &mut self,
        group: &str,
        topic: &str,
        index: i32,
        offset: i64,
    ) -> Result<(), TransactionError> {
        let text = |text: &str| StrBytes::from_string(text.to_owned());
        let partition = TxnOffsetCommitRequestPartition::default().with_partition_index(index);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(text(topic).into())
            .with_partitions(vec![partition.with_committed_offset(offset)]);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id.clone())
            .with_group_id(text(group).into())
            .with_producer_id(self.producer.id)
            .with_producer_epoch(self.producer.epoch)
            .with_topics(vec![topic]);
        self.has_offsets = true;
        self.retry(|routes, _| {
            let found =
                routes.call_any(2, &FindCoordinatorRequest::default().with_key(text(group)))?;
            check(found.error_code)?;
            let answer = routes
                .connect(&address(&found.host, found.port))?
                .call(5, &request)?;
            let mut partitions = answer.topics.iter().flat_map(|topic| &topic.partitions);
            partitions.try_for_each(|partition| check(partition.error_code))
        })
    }

    /// Returns once the transaction is sure to take effect. Consumers see it a moment later.
    pub fn commit(&mut self) -> Result<(), TransactionError> {
        self.end(true)
    }

    /// Returns once the transaction is sure not to take effect.
    pub fn abort(&mut self) -> Result<(), TransactionError> {
        self.end(false)
    }

    fn end(&mut self, commit: bool) -> Result<(), TransactionError> {
        if self.sequences.is_empty() && !self.has_offsets && !self.has_failed {
            return Ok(());
        }
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer.id)
            .with_producer_epoch(self.producer.epoch)
            .with_committed(commit);
        self.producer = self.retry(|routes, id| {
            let answer = routes.coordinator(id)?.call(5, &request)?;
            check(answer.error_code).map(|()| ProducerIdAndEpoch {
                id: answer.producer_id,
                epoch: answer.producer_epoch,
            })
        })?;
        self.sequences.clear();
        self.has_offsets = false;
        Ok(())
    }

    /// Encodes one batch for each partition, and advances that partition's sequence number.
    fn batches(&mut self, topic: &TopicName, records: &[(i32, Bytes)]) -> BTreeMap<i32, Bytes> {
        let timestamp = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        let mut by_partition = BTreeMap::<_, Vec<Record>>::new();
        for (index, value) in records {
            let next = self.sequences.entry((topic.clone(), *index)).or_default();
            let batch = by_partition.entry(*index).or_default();
            batch.push(Record {
                transactional: true,
                control: false,
                delete_horizon: false,
                partition_leader_epoch: -1,
                producer_id: self.producer.id.0,
                producer_epoch: self.producer.epoch,
                timestamp_type: TimestampType::Creation,
                offset: batch.len() as i64,
                sequence: *next,
                timestamp,
                key: None,
                value: Some(value.clone()),
                headers: Default::default(),
            });
            *next += 1;
        }
        let options = RecordEncodeOptions {
            version: 2,
            compression: Compression::None,
        };
        let encode = |(index, records): (i32, Vec<Record>)| {
            let mut batch = BytesMut::new();
            RecordBatchEncoder::encode(&mut batch, &records, &options)
                .expect("a batch is under 2 GiB");
            (index, batch.freeze())
        };
        by_partition.into_iter().map(encode).collect()
    }

    fn timeout_ms(&self) -> i32 {
        self.timeout.as_millis().try_into().unwrap_or(i32::MAX)
    }

    /// Repeats `attempt`, with backoff, while its error is retriable and the timeout has not
    /// passed. After a failure, every later call is refused.
    fn retry<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Routes, &TransactionalId) -> Result<T, TransactionError>,
    ) -> Result<T, TransactionError> {
        if self.has_failed {
            return Err(TransactionError::Spent);
        }
        let began = Instant::now();
        let mut backoff = FIRST_BACKOFF;
        loop {
            match attempt(&mut self.routes, &self.id) {
                Err(error) if error.is_retriable() && began.elapsed() < self.timeout => {
                    self.routes.forget();
                    thread::sleep(backoff);
                    backoff = MAX_BACKOFF.min(backoff * 2);
                }
                outcome => {
                    self.has_failed = outcome.is_err();
                    return outcome;
                }
            }
        }
    }
}

fn versions_request() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name("penstock".into())
        .with_client_software_version(env!("CARGO_PKG_VERSION").into())
}

impl Routes {
    fn forget(&mut self) {
        self.brokers.rotate_left(1);
        self.connections.clear();
        self.coordinator = None;
        self.leaders.clear();
    }

    fn connect(&mut self, address: &str) -> Result<&mut Client, ClientError> {
        if !self.connections.contains_key(address) {
            (self.connections).insert(address.to_owned(), Client::connect(address)?);
        }
        Ok(self.connections.get_mut(address).expect("just made"))
    }

    fn call_any<R: Request>(&mut self, version: i16, it: &R) -> Result<R::Response, ClientError> {
        let broker = self.brokers[0].clone();
        self.connect(&broker)?.call(version, it)
    }

    fn coordinator(&mut self, id: &TransactionalId) -> Result<&mut Client, TransactionError> {
        let at = match self.coordinator.clone() {
            Some(at) => at,
            None => {
                let request = FindCoordinatorRequest::default().with_key_type(TRANSACTION_KEY);
                let found = self.call_any(2, &request.with_key(id.0.clone()))?;
                check(found.error_code)?;
                (self.coordinator.insert(address(&found.host, found.port))).clone()
            }
        };
        Ok(self.connect(&at)?)
    }

    fn leader(&mut self, topic: &TopicName, index: i32) -> Result<String, TransactionError> {
        let key = (topic.clone(), index);
        if !self.leaders.contains_key(&key) {
            let named = MetadataRequestTopic::default().with_name(Some(topic.clone()));
            let request = MetadataRequest::default()
                .with_topics(Some(vec![named]))
                .with_allow_auto_topic_creation(false);
            let found = self.call_any(4, &request)?;
            (found.topics.iter()).try_for_each(|topic| check(topic.error_code))?;
            for broker in &found.brokers {
                let at = address(&broker.host, broker.port);
                let partitions = found.topics.iter().flat_map(|topic| &topic.partitions);
                for led in partitions.filter(|it| it.leader_id == broker.node_id) {
                    (self.leaders).insert((topic.clone(), led.partition_index), at.clone());
                }
                if !self.brokers.contains(&at) {
                    self.brokers.push_back(at);
                }
            }
        }
        (self.leaders.get(&key).cloned())
            .ok_or(TransactionError::Refused(ResponseError::LeaderNotAvailable))
    }
}
