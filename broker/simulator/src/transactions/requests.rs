//! The requests of a transactional producer, at the versions that a new and an old client send.

use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, EndTxnRequest, GroupId, InitProducerIdRequest, OffsetFetchRequest,
    ProducerId, TopicName, TransactionalId, TxnOffsetCommitRequest,
};
use penstock_coordinator::state_machine::Producer;

use super::fixture::{OFFSETS, STATES};
use super::link::Request;
use crate::plan::Plan;
use crate::producer::ACKS_ALL;
use crate::requests::{self, PRODUCE_VERSION};

/// The position is kept as an offset of this topic.
const INPUT: &str = "t2";
pub(super) const NO_PRODUCER: Producer = Producer { id: -1, epoch: -1 };

/// The identity that a producer puts in its requests.
#[derive(Clone, Copy)]
pub(super) struct Sender {
    /// Both its transactional id and its group.
    pub id: &'static str,
    /// Whether it speaks transaction version 2.
    pub is_new: bool,
    pub producer: Producer,
}

impl Sender {
    /// Takes a new epoch, as the successor of `self.producer` if it has one.
    pub fn init(self, timeout_ms: i32) -> Rc<Request<Producer>> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.transactional_id()))
            .with_transaction_timeout_ms(timeout_ms)
            .with_producer_id(ProducerId(self.producer.id))
            .with_producer_epoch(self.producer.epoch);
        Request::new(STATES, true, 5, request, |response| {
            check(response.error_code)?;
            Ok(Producer {
                id: response.producer_id.0,
                epoch: response.producer_epoch,
            })
        })
    }

    /// Fetches the input's committed position, once no transaction may change it.
    pub fn position(self) -> Rc<Request<i64>> {
        let topic = OffsetFetchRequestTopics::default()
            .with_name(TopicName(INPUT.into()))
            .with_partition_indexes(vec![0]);
        let group = OffsetFetchRequestGroup::default()
            .with_group_id(GroupId(self.id.into()))
            .with_topics(Some(vec![topic]));
        let request = OffsetFetchRequest::default()
            .with_groups(vec![group])
            .with_require_stable(true);
        Request::new(OFFSETS, false, 9, request, |response| {
            check(response.groups[0].error_code)?;
            let partition = &response.groups[0].topics[0].partitions[0];
            check(partition.error_code)?;
            Ok(partition.committed_offset.max(0))
        })
    }

    pub fn add_partitions(self, plan: &Plan, topics: &[usize]) -> Rc<Request<()>> {
        let topics = topics.iter().map(|topic| {
            AddPartitionsToTxnTopic::default()
                .with_name(TopicName(plan.name(*topic).into()))
                .with_partitions(vec![0])
        });
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.transactional_id())
            .with_v3_and_below_producer_id(ProducerId(self.producer.id))
            .with_v3_and_below_producer_epoch(self.producer.epoch)
            .with_v3_and_below_topics(topics.collect());
        Request::new(STATES, true, 3, request, |response| {
            let topic = &response.results_by_topic_v3_and_below[0];
            check(topic.results_by_partition[0].partition_error_code)
        })
    }

    pub fn produce(self, plan: &Plan, topic: usize, batch: Bytes) -> Rc<Request<()>> {
        let request = requests::produce(plan.name(topic), ACKS_ALL, batch)
            .with_transactional_id(Some(self.transactional_id()));
        Request::new(
            topic,
            true,
            self.version(PRODUCE_VERSION),
            request,
            |response| check(response.responses[0].partition_responses[0].error_code),
        )
    }

    pub fn commit_position(self, position: i64) -> Rc<Request<()>> {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(position);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(TopicName(INPUT.into()))
            .with_partitions(vec![partition]);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.transactional_id())
            .with_group_id(GroupId(self.id.into()))
            .with_producer_id(ProducerId(self.producer.id))
            .with_producer_epoch(self.producer.epoch)
            .with_topics(vec![topic]);
        Request::new(OFFSETS, self.is_new, self.version(5), request, |response| {
            check(response.topics[0].partitions[0].error_code)
        })
    }

    /// Ends the transaction, and returns the id and epoch for the next.
    pub fn end(self, commit: bool) -> Rc<Request<Producer>> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.transactional_id())
            .with_producer_id(ProducerId(self.producer.id))
            .with_producer_epoch(self.producer.epoch)
            .with_committed(commit);
        Request::new(
            STATES,
            self.is_new,
            self.version(5),
            request,
            move |response| {
                check(response.error_code)?;
                let next = Producer {
                    id: response.producer_id.0,
                    epoch: response.producer_epoch,
                };
                Ok(if self.is_new { next } else { self.producer })
            },
        )
    }

    fn transactional_id(self) -> TransactionalId {
        TransactionalId(self.id.into())
    }

    /// A request's first version with transaction version 2, or for an old client the one before.
    fn version(self, first_new: i16) -> i16 {
        first_new - i16::from(!self.is_new)
    }
}

fn check(code: i16) -> Result<(), i16> {
    if code == 0 { Ok(()) } else { Err(code) }
}
