//! Gathers records into a batch for each partition, and sends those to their leaders.
//!
//! A round of batches is acknowledged before the next is sent, so order holds through retries.
//! With `acks=all` the batches are an idempotent producer's, so a retry stores nothing twice.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

use bytes::Bytes;
use kafka_protocol::ResponseError::DuplicateSequenceNumber;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};
use penstock_engine::format::{BatchBuilder, Compression};
use serde::Serialize;

use super::Acks;
use super::partitioner::partition_of;
use crate::error::{Error, Result, check};
use crate::position::milliseconds;
use crate::record::{Data, Line};
use crate::remote::{Remote, Topic, text};

const BATCH_BYTES: usize = 256 * 1024;
const ROUND_BYTES: usize = 4 * 1024 * 1024;
// The most that the format adds to each.
const BATCH_OVERHEAD: usize = 128;
const RECORD_OVERHEAD: usize = 36;
const HEADER_OVERHEAD: usize = 10;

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

/// Batches by partition, each with its number of records.
type Round = BTreeMap<i32, (Bytes, u64)>;

pub struct Sender {
    remote: Remote,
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
        mut remote: Remote,
        topic: Topic,
        acks: Acks,
        compression: Compression,
    ) -> Result<Sender> {
        // A producer may lack the right to read the topic's limit.
        let settings = remote.topic_settings([&topic.name], &["max.message.bytes"]);
        let limit = settings
            .ok()
            .and_then(|all| all[&topic.name].number("max.message.bytes"));
        let producer = (acks == Acks::All).then(|| producer_id(&mut remote));
        let mut sender = Sender {
            producer: producer.transpose()?,
            batch_bytes: limit.map_or(BATCH_BYTES, |limit| BATCH_BYTES.min(limit as usize)),
            gathered: BTreeMap::new(),
            gathered_bytes: 0,
            sticky: RandomState::new().hash_one(0) as usize % topic.partitions.len().max(1),
            receipts: BTreeMap::new(),
            remote,
            topic,
            acks,
            compression,
        };
        sender.move_sticky();
        Ok(sender)
    }

    /// Fails if the record names a partition that the topic lacks.
    pub fn check(&self, record: &Line) -> Result {
        self.topic
            .partition(record.partition.unwrap_or(0))
            .map(drop)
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
        let mut round = Round::new();
        for (partition, mut batch) in std::mem::take(&mut self.gathered) {
            if let Some((id, epoch)) = self.producer {
                let sent = self
                    .receipts
                    .get(&partition)
                    .map_or(0, |receipt| receipt.records);
                batch.builder.producer(id, epoch, (sent % (1 << 31)) as i32);
            }
            round.insert(partition, (batch.builder.finish(), batch.records));
        }
        self.gathered_bytes = 0;
        let mut is_retry = false;
        self.remote.retry(|remote| {
            if std::mem::replace(&mut is_retry, true) {
                self.topic = remote.topic(&self.topic.name)?;
            }
            let mut failure = None::<Error>;
            for (partition, outcome) in send(remote, &self.topic, self.acks, &round) {
                match outcome {
                    Ok(offset) => acknowledge(&mut round, &mut self.receipts, partition, offset),
                    Err(cause) if failure.as_ref().is_none_or(Error::may_pass) => {
                        let name = &self.topic.name;
                        failure =
                            Some(cause.context(format!("cannot write to {name}-{partition}")));
                    }
                    Err(_) => {}
                }
            }
            match failure {
                None if round.is_empty() => Ok(()),
                None => Err(Error::new("the broker's answer leaves a partition out")),
                Some(failure) => Err(failure),
            }
        })?;
        self.move_sticky();
        Ok(true)
    }
}

fn acknowledge(
    round: &mut Round,
    receipts: &mut BTreeMap<i32, Receipt>,
    partition: i32,
    base_offset: Option<i64>,
) {
    if let Some((_, records)) = round.remove(&partition) {
        let receipt = Receipt {
            partition,
            records: records + receipts.get(&partition).map_or(0, |before| before.records),
            last_offset: base_offset.map(|base| base + records as i64 - 1),
        };
        receipts.insert(partition, receipt);
    }
}

/// Sends each batch once, and gives its base offset if the broker tells it.
fn send(
    remote: &mut Remote,
    topic: &Topic,
    acks: Acks,
    round: &Round,
) -> Vec<(i32, Result<Option<i64>>)> {
    let mut outcomes = Vec::new();
    let empty = ProduceRequest::default()
        .with_acks(acks as i16)
        .with_timeout_ms(remote.answer_timeout_ms())
        .with_topic_data(vec![
            TopicProduceData::default().with_name(text(&topic.name)),
        ]);
    let mut requests = BTreeMap::new();
    for (&index, (batch, _)) in round {
        match topic
            .partition(index)
            .and_then(|partition| partition.led_by())
        {
            Ok(leader) => {
                let request = requests.entry(leader).or_insert_with(|| empty.clone());
                let data = PartitionProduceData::default().with_index(index);
                (request.topic_data[0].partition_data).push(data.with_records(Some(batch.clone())));
            }
            Err(cause) => outcomes.push((index, Err(cause))),
        }
    }
    let to_all = |leader: i32, outcome: Result<Option<i64>>| {
        let sent = requests[&leader].topic_data[0].partition_data.iter();
        sent.map(move |data| (data.index, outcome.clone()))
    };
    if acks == Acks::None {
        for (&leader, request) in &requests {
            outcomes.extend(to_all(leader, remote.post(leader, request).map(|()| None)));
        }
        return outcomes;
    }
    for (leader, response) in remote.ask_each(&requests) {
        let topics = match response {
            Ok(response) => response.responses,
            Err(cause) => {
                outcomes.extend(to_all(leader, Err(cause)));
                continue;
            }
        };
        for answer in topics.iter().flat_map(|topic| &topic.partition_responses) {
            let outcome = match check(answer.error_code, answer.error_message.as_ref()) {
                Err(error) if error.is(DuplicateSequenceNumber) => Ok(None),
                outcome => outcome.map(|()| Some(answer.base_offset)),
            };
            outcomes.push((answer.index, outcome));
        }
    }
    outcomes
}

fn producer_id(remote: &mut Remote) -> Result<(i64, i16)> {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let id = remote.retry(|remote| {
        let response = remote.ask_any(&request)?;
        check(response.error_code, None)?;
        Ok((response.producer_id.0, response.producer_epoch))
    });
    id.map_err(|cause| cause.context("cannot get a producer id"))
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
