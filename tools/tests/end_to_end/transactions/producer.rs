//! A transactional producer that sends only what a test tells it to.
//!
//! A copy goes on from the state that it was made in, as a delayed request does.

use std::collections::BTreeMap;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, GroupId,
    InitProducerIdRequest, ProduceRequest, ProducerId, TransactionalId, TxnOffsetCommitRequest,
};
use kafka_protocol::protocol::Request;

use super::code::*;
use crate::batch::{Batch, TRANSACTIONAL};
use crate::broker::eventually;
use crate::driver::{Driver, FOR_EVER_MS, Topic};

/// The `transaction.version` that a client speaks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    One,
    Two,
}

impl Version {
    pub fn either<T>(self, one: T, two: T) -> T {
        if self == Version::One { one } else { two }
    }
}

#[derive(Clone)]
pub struct Producer {
    pub version: Version,
    pub name: TransactionalId,
    pub id: i64,
    pub epoch: i16,
    pub timeout_ms: i32,
    pub(super) sequences: BTreeMap<i32, i32>,
    pub(super) address: String,
    pub(super) topic: Topic,
    pub(super) group: GroupId,
}

/// Repeats a request for as long as its answer says to.
#[track_caller]
pub fn settle<R: Request>(
    address: &str,
    (version, request): (i16, &R),
    code: impl Fn(&R::Response) -> i16,
) -> R::Response {
    const PASSING: [i16; 6] = [
        COORDINATOR_LOAD_IN_PROGRESS,
        COORDINATOR_NOT_AVAILABLE,
        NOT_COORDINATOR,
        CONCURRENT_TRANSACTIONS,
        NOT_ENOUGH_REPLICAS,
        NOT_LEADER_OR_FOLLOWER,
    ];
    let mut driver = Driver::connect(address);
    eventually("a final answer", || {
        Some(driver.call(version, request)).filter(|answer| !PASSING.contains(&code(answer)))
    })
}

impl Producer {
    fn code_of<R: Request>(&self, asked: (i16, &R), code: fn(&R::Response) -> i16) -> i16 {
        code(&settle(&self.address, asked, code))
    }

    /// InitProducerId, naming the id and epoch that it has, if any.
    pub fn init(&mut self) -> i16 {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.name.clone()))
            .with_transaction_timeout_ms(self.timeout_ms)
            .with_producer_id(ProducerId(self.id))
            .with_producer_epoch(self.epoch);
        let answer = settle(&self.address, (4, &request), |it| it.error_code);
        if answer.error_code == 0 {
            (self.id, self.epoch) = (answer.producer_id.0, answer.producer_epoch);
            self.sequences.clear();
        }
        answer.error_code
    }

    /// A new producer that has taken this one's transactional id over.
    pub fn successor(&self) -> Producer {
        let mut next = self.clone();
        (next.id, next.epoch, next.timeout_ms) = (-1, -1, FOR_EVER_MS);
        assert_eq!(next.init(), 0);
        next
    }

    /// AddPartitionsToTxn. The error codes are in order of partition.
    pub fn add(&self, version: i16, partitions: &[i32]) -> Vec<i16> {
        let topic = AddPartitionsToTxnTopic::default()
            .with_name(self.topic.name.clone())
            .with_partitions(partitions.to_vec());
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.name.clone())
            .with_v3_and_below_producer_id(ProducerId(self.id))
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic]);
        let mut answer = settle(&self.address, (version, &request), |it| {
            it.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
        });
        let results = &mut answer.results_by_topic_v3_and_below[0].results_by_partition;
        results.sort_by_key(|one| one.partition_index);
        Vec::from_iter(results.iter().map(|one| one.partition_error_code))
    }

    pub fn batch(&self, partition: i32, value: &str) -> Batch {
        let sequence = self.sequences.get(&partition).copied().unwrap_or(0);
        Batch {
            flags: TRANSACTIONAL,
            ..Batch::of(&[value]).sequenced(self.id, self.epoch, sequence)
        }
    }

    pub fn produce_request(&self, partition: i32, batch: &Batch) -> ProduceRequest {
        let request = self.topic.produce(&[(partition, batch.encode())]);
        request.with_transactional_id(Some(self.name.clone()))
    }

    pub fn send(&self, version: i16, request: &ProduceRequest) -> i16 {
        self.code_of((version, request), |it| {
            it.responses[0].partition_responses[0].error_code
        })
    }

    /// A Produce and nothing else.
    pub fn produce(&mut self, partition: i32, value: &str) -> i16 {
        let request = self.produce_request(partition, &self.batch(partition, value));
        let code = self.send(self.version.either(11, 12), &request);
        *self.sequences.entry(partition).or_default() += i32::from(code == 0);
        code
    }

    /// Writes as a client of its version does.
    pub fn try_write(&mut self, partition: i32, value: &str) -> i16 {
        if self.version == Version::One {
            assert_eq!(self.add(3, &[partition]), [0]);
        }
        self.produce(partition, value)
    }

    #[track_caller]
    pub fn write(&mut self, partition: i32, value: &str) {
        assert_eq!(self.try_write(partition, value), 0);
    }

    pub fn add_offsets(&self) -> i16 {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(ProducerId(self.id))
            .with_producer_epoch(self.epoch)
            .with_group_id(self.group.clone());
        self.code_of((3, &request), |it| it.error_code)
    }

    /// A commit for partition 0, from outside the group.
    pub fn offset_request(&self, offset: i64) -> TxnOffsetCommitRequest {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(self.topic.name.clone())
            .with_partitions(vec![partition]);
        TxnOffsetCommitRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(ProducerId(self.id))
            .with_producer_epoch(self.epoch)
            .with_group_id(self.group.clone())
            .with_topics(vec![topic])
    }

    /// A TxnOffsetCommit and nothing else.
    pub fn send_offset(&self, request: &TxnOffsetCommitRequest) -> i16 {
        self.code_of((self.version.either(3, 5), request), |it| {
            it.topics[0].partitions[0].error_code
        })
    }

    /// Commits an offset as a client of its version does.
    #[track_caller]
    pub fn write_offset(&self, offset: i64) {
        if self.version == Version::One {
            assert_eq!(self.add_offsets(), 0);
        }
        assert_eq!(self.send_offset(&self.offset_request(offset)), 0);
    }

    pub fn commit(&mut self) -> i16 {
        self.end(true)
    }

    pub fn abort(&mut self) -> i16 {
        self.end(false)
    }

    pub fn end(&mut self, commit: bool) -> i16 {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(ProducerId(self.id))
            .with_producer_epoch(self.epoch)
            .with_committed(commit);
        let asked = (self.version.either(3, 5), &request);
        let answer = settle(&self.address, asked, |it| it.error_code);
        if answer.error_code == 0 && self.version == Version::Two {
            (self.id, self.epoch) = (answer.producer_id.0, answer.producer_epoch);
            self.sequences.clear();
        }
        answer.error_code
    }
}
