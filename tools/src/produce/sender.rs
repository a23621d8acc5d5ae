//! Gathers records into a batch for each partition, and sends those to their leaders.
//!
//! A round of batches is acknowledged before the next is sent, so order holds through retries.
//! With `acks=all` the batches are an idempotent producer's, so a retry stores nothing twice.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

use kafka_protocol::ResponseError::DuplicateSequenceNumber;
use kafka_protocol::messages::InitProducerIdRequest;
use penstock_client::{PartitionId, ProduceOptions, RequestError, Route, Router, Topic, check};
use penstock_engine::format::{BatchBuilder, Compression};
use serde::Serialize;

use super::partitioner::partition_of;
use crate::error::Result;
use crate::position::milliseconds;
use crate::record::{Data, Line};

const BATCH_BYTES: usize = 256 * 1024;
const ROUND_BYTES: usize = 4 * 1024 * 1024;
// The most that the format adds to each.
const BATCH_OVERHEAD: usize = 128;
const RECORD_OVERHEAD: usize = 36;
const HEADER_OVERHEAD: usize = 10;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Acks {
    /// Nobody; failures go unnoticed
    #[value(name = "0")]
    None = 0,
    /// The leader; a retry may store a record twice
    #[value(name = "1")]
    Leader = 1,
    /// Every in-sync replica
    #[value(alias = "-1")]
    All = -1,
}

/// What one partition has stored.
#[derive(Serialize)]
pub struct Receipt {
    partition: i32,
    records: u64,
    last_offset: Option<i64>,
}

struct Gathered {
    builder: BatchBuilder,
    records: u64,
    bytes: usize,
}

pub struct Sender {
    router: Router,
    topic: Topic,
    acks: Acks,
    compression: Compression,
    /// The id and epoch of an idempotent producer.
    producer: Option<(i64, i16)>,
    batch_bytes: usize,
    gathered: BTreeMap<i32, Gathered>,
    gathered_bytes: usize,
    /// Where this round's records without a key go.
    sticky: usize,
    pub receipts: BTreeMap<i32, Receipt>,
}

impl Sender {
    pub fn new(
        mut router: Router,
        topic: Topic,
        acks: Acks,
        compression: Compression,
    ) -> Result<Sender> {
        // A producer may lack the right to read the topic's limit.
        let settings = router.topic_settings([&topic.name], &["max.message.bytes"]);
        let limit = settings
            .ok()
            .and_then(|all| all[&topic.name].number("max.message.bytes"));
        let producer = (acks == Acks::All).then(|| producer_id(&mut router));
        let mut sender = Sender {
            producer: producer.transpose()?,
            batch_bytes: limit.map_or(BATCH_BYTES, |limit| BATCH_BYTES.min(limit as usize)),
            gathered: BTreeMap::new(),
            gathered_bytes: 0,
            sticky: RandomState::new().hash_one(0) as usize % topic.partitions.len().max(1),
            receipts: BTreeMap::new(),
            router,
            topic,
            acks,
            compression,
        };
        sender.move_sticky();
        Ok(sender)
    }

    /// Fails if the record names a partition that the topic lacks.
    pub fn check(&self, record: &Line) -> Result {
        self.topic.partition(record.partition.unwrap_or(0))?;
        Ok(())
    }

    /// Whether the round must be sent before this record is added.
    pub fn is_full_for(&self, record: &Line) -> bool {
        let batch = self.gathered.get(&self.partition_for(record));
        self.gathered_bytes >= ROUND_BYTES
            || batch.is_some_and(|batch| batch.bytes + stored_size(record) > self.batch_bytes)
    }

    pub fn push(&mut self, record: &Line) {
        let batch = self.gathered.entry(self.partition_for(record));
        let batch = batch.or_insert_with(|| Gathered {
            builder: BatchBuilder::new(self.compression),
            records: 0,
            bytes: BATCH_OVERHEAD,
        });
        let timestamp = (record.timestamp).unwrap_or_else(|| milliseconds(SystemTime::now()));
        let headers = record.headers.iter();
        let headers = Vec::from_iter(headers.map(|header| (&*header.key.0, bytes(&header.value))));
        let (key, value) = (bytes(&record.key), bytes(&record.value));
        batch
            .builder
            .push_with_headers(timestamp, key, value, &headers);
        batch.records += 1;
        batch.bytes += stored_size(record);
        self.gathered_bytes += stored_size(record);
    }

    fn partition_for(&self, record: &Line) -> i32 {
        record.partition.unwrap_or_else(|| match &record.key {
            Some(key) => partition_of(&key.0, self.topic.partitions.len()) as i32,
            None => self.sticky as i32,
        })
    }

    /// On to the next partition that has a leader, if any has.
    fn move_sticky(&mut self) {
        let partitions = &self.topic.partitions;
        let mut later = (1..=partitions.len()).map(|step| (self.sticky + step) % partitions.len());
        if let Some(next) = later.find(|&index| partitions[index].leader.is_some()) {
            self.sticky = next;
        }
    }

    /// Sends what has been gathered, and waits until it is acknowledged. False if nothing had.
    pub fn flush(&mut self) -> Result<bool> {
        if self.gathered.is_empty() {
            return Ok(false);
        }
        let mut unsent = BTreeMap::new();
        let mut counts = BTreeMap::new();
        for (partition, mut batch) in std::mem::take(&mut self.gathered) {
            if let Some((id, epoch)) = self.producer {
                let sent = self
                    .receipts
                    .get(&partition)
                    .map_or(0, |receipt| receipt.records);
                batch.builder.producer(id, epoch, (sent % (1 << 31)) as i32);
            }
            let id = PartitionId::new(&self.topic.name, partition);
            unsent.insert(id, batch.builder.finish());
            counts.insert(partition, batch.records);
        }
        self.gathered_bytes = 0;
        let options = ProduceOptions {
            acks: self.acks as i16,
            timeout: self.router.broker_timeout(),
            transactional_id: None,
        };
        let mut is_retry = false;
        self.router.retry(|router| {
            // This ends the retries if the topic was deleted, and shows which partitions are led.
            if std::mem::replace(&mut is_retry, true) {
                self.topic = router.topic(&self.topic.name)?;
            }
            let mut failure = None::<RequestError>;
            for (id, outcome) in router.produce(&unsent, options) {
                let base_offset = match outcome {
                    Ok(base_offset) => base_offset,
                    Err(cause) if cause.is(DuplicateSequenceNumber) => None,
                    Err(cause) => {
                        if failure.as_ref().is_none_or(RequestError::is_retriable) {
                            failure = Some(cause.context(format!("cannot write to {id}")));
                        }
                        continue;
                    }
                };
                let records = counts[&id.partition];
                let before = self.receipts.get(&id.partition);
                let receipt = Receipt {
                    partition: id.partition,
                    records: records + before.map_or(0, |before| before.records),
                    last_offset: base_offset.map(|base| base + records as i64 - 1),
                };
                self.receipts.insert(id.partition, receipt);
                unsent.remove(&id);
            }
            failure.map_or(Ok(()), Err)
        })?;
        self.move_sticky();
        Ok(true)
    }
}

fn producer_id(router: &mut Router) -> Result<(i64, i16)> {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let id = router.retry(|router| {
        let response = router.send(Route::Any, &request)?;
        check(response.error_code, None)?;
        Ok((response.producer_id.0, response.producer_epoch))
    });
    Ok(id.map_err(|cause| cause.context("cannot get a producer id"))?)
}

fn bytes<'a>(data: &'a Option<Data>) -> Option<&'a [u8]> {
    data.as_ref().map(|data| &*data.0)
}

fn stored_size(record: &Line) -> usize {
    let length = |data| bytes(data).map_or(0, <[u8]>::len);
    let headers = record.headers.iter();
    let headers =
        headers.map(|header| HEADER_OVERHEAD + header.key.0.len() + length(&header.value));
    RECORD_OVERHEAD + length(&record.key) + length(&record.value) + headers.sum::<usize>()
}
