//! A blocking producer of transactions, with an epoch for each (`transaction.version=2`).
//!
//! It follows leaders and its coordinator as they move, and repeats a request until it is answered,
//! which sequences and epochs make safe. After a call fails, nothing says which of its records were
//! stored, so every later call is refused and part of a transaction is never committed.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, UNIX_EPOCH};

use bytes::{Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    ApiVersionsRequest, EndTxnRequest, InitProducerIdRequest, ProducerId, TransactionalId,
    TxnOffsetCommitRequest,
};
use kafka_protocol::records::{
    Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};

use crate::connection::Connector;
use crate::router::{
    self, ErrorKind, PartitionId, ProduceOptions, RequestError, Route, Router, check, milliseconds,
    text,
};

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
    Client(RequestError),
    /// The cluster keeps one epoch for many transactions.
    #[error("the cluster does not announce transaction.version=2")]
    Unsupported,
    /// An earlier call failed.
    #[error("the producer can't go on after an error")]
    Spent,
}

impl From<RequestError> for TransactionError {
    fn from(error: RequestError) -> TransactionError {
        match error.kind() {
            ErrorKind::Refused(code) => TransactionError::Refused(code),
            _ => TransactionError::Client(error),
        }
    }
}

/// The holder of a transactional id. A transaction begins with its first [`Transactor::send`].
#[derive(Debug)]
pub struct Transactor {
    id: TransactionalId,
    producer: ProducerIdAndEpoch,
    /// The next sequence of each partition in the open transaction.
    sequences: HashMap<PartitionId, i32>,
    has_offsets: bool,
    has_failed: bool,
    router: Router,
}

#[derive(Debug)]
struct ProducerIdAndEpoch {
    id: ProducerId,
    epoch: i16,
}

impl Transactor {
    /// Takes `id` over in the cluster at `bootstrap`, a comma-separated list of `HOST:PORT`. That
    /// fences its former holder, and aborts what that left open.
    ///
    /// `timeout` is how long a transaction may stay open, and how long a call goes on trying.
    pub fn init(bootstrap: &str, id: &str, timeout: Duration) -> Result<Self, TransactionError> {
        let mut router = Router::new(bootstrap, Connector::default()).with_timeout(timeout);
        let api = router.retry(|router| router.send(Route::Any, &versions_request()))?;
        let mut features = api.finalized_features.iter();
        if !features.any(|it| it.name == *"transaction.version" && it.max_version_level >= 2) {
            return Err(TransactionError::Unsupported);
        }
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(text(id)))
            .with_transaction_timeout_ms(milliseconds(timeout));
        let producer = router.retry(|router| {
            let answer = router.send(Route::Transaction(id), &request)?;
            check(answer.error_code, None).map(|()| ProducerIdAndEpoch {
                id: answer.producer_id,
                epoch: answer.producer_epoch,
            })
        })?;
        Ok(Transactor {
            id: text(id),
            producer,
            sequences: HashMap::new(),
            has_offsets: false,
            has_failed: false,
            router,
        })
    }

    /// Writes each value to its partition of `topic`, with one request to each leader, and waits
    /// until every in-sync replica has them.
    pub fn send(&mut self, topic: &str, records: &[(i32, Bytes)]) -> Result<(), TransactionError> {
        let mut unsent = self.batches(topic, records);
        let id = self.id.clone();
        let options = ProduceOptions {
            acks: -1,
            timeout: self.router.timeout(),
            transactional_id: Some(&id),
        };
        self.retry(|router| {
            let outcomes = router.produce(&unsent, options);
            unsent.retain(|id, _| outcomes[id].is_err());
            outcomes
                .into_values()
                .try_for_each(|outcome| outcome.map(drop))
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
        let partition = TxnOffsetCommitRequestPartition::default().with_partition_index(index);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(text(topic))
            .with_partitions(vec![partition.with_committed_offset(offset)]);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id.clone())
            .with_group_id(text(group))
            .with_producer_id(self.producer.id)
            .with_producer_epoch(self.producer.epoch)
            .with_topics(vec![topic]);
        self.has_offsets = true;
        self.retry(|router| {
            let answer = router.send(Route::Group(group), &request)?;
            let mut partitions = answer.topics.iter().flat_map(|topic| &topic.partitions);
            partitions.try_for_each(|partition| check(partition.error_code, None))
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
        self.producer = self.retry(|router| {
            let answer = router.send(Route::Transaction(&request.transactional_id), &request)?;
            check(answer.error_code, None).map(|()| ProducerIdAndEpoch {
                id: answer.producer_id,
                epoch: answer.producer_epoch,
            })
        })?;
        self.sequences.clear();
        self.has_offsets = false;
        Ok(())
    }

    /// Encodes one batch for each partition, and advances that partition's sequence number.
    fn batches(&mut self, topic: &str, records: &[(i32, Bytes)]) -> BTreeMap<PartitionId, Bytes> {
        let timestamp = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        let mut by_partition = BTreeMap::<_, Vec<Record>>::new();
        for (index, value) in records {
            let next = self
                .sequences
                .entry(PartitionId::new(topic, *index))
                .or_default();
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
            (PartitionId::new(topic, index), batch.freeze())
        };
        by_partition.into_iter().map(encode).collect()
    }

    /// As [`Router::retry`]. After a failure, every later call is refused.
    fn retry<T>(
        &mut self,
        attempt: impl FnMut(&mut Router) -> router::Result<T>,
    ) -> Result<T, TransactionError> {
        if self.has_failed {
            return Err(TransactionError::Spent);
        }
        let outcome = self.router.retry(attempt);
        self.has_failed = outcome.is_err();
        Ok(outcome?)
    }
}

fn versions_request() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name("penstock".into())
        .with_client_software_version(env!("CARGO_PKG_VERSION").into())
}
