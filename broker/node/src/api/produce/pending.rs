//! Gathers the outcomes of a produce's batches, and replies when it has the last.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::ProduceResponse;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use penstock_coordinator::state_machine::Producer;
use penstock_engine::format::{Batch, BatchError};
use penstock_protocol::{Head, ProduceStages};

use super::bad_records::BadRecords;
use super::timing::BatchTiming;
use crate::api::codec::encode;
use crate::api::transactions::coordinator::refusal_code;
use crate::connection::{Closing, Connection, MemoryPermit, Reply, Slot};
use crate::context::{Context, RequestKind};
use crate::coordinator::ClaimedTransaction;
use crate::env::Env;
use crate::failure::Failure;
use crate::partition::AcknowledgedBatch;

/// The first version that knows TRANSACTION_ABORTABLE.
const FIRST_ABORTABLE_VERSION: i16 = 11;
/// The first version in which a produce adds its partition to the transaction.
const FIRST_ADDING_VERSION: i16 = 12;

/// Where a batch's result goes in the response.
#[derive(Clone, Copy)]
pub(super) struct ResponseIndex {
    pub topic: usize,
    pub partition: usize,
}

/// A request whose appends are under way. Each append has a reference to it, and the reply is
/// made when the last reference is dropped.
pub(super) struct Pending<E: Env> {
    pub context: Rc<Context<E>>,
    pub connection: Rc<E::Connection>,
    pub slot: Option<Slot<E::File>>,
    pub head: Head,
    pub started: Option<Duration>,
    pub asks_for_stages: bool,
    pub last_timing: Cell<Option<BatchTiming>>,
    pub has_failure: Cell<bool>,
    pub acks: i16,
    pub transactional_id: Option<Arc<str>>,
    pub timeout: Duration,
    pub response: RefCell<ProduceResponse>,
    pub bad_records: BadRecords,
    pub _memory_permit: MemoryPermit,
}

impl<E: Env> Pending<E> {
    pub fn claim(&self, batch: &Batch) -> Result<ClaimedTransaction, Failure> {
        let nameless = BatchError::Invalid("a transactional batch needs a producer id");
        let (id, epoch) = batch.producer().ok_or(nameless)?;
        Ok(ClaimedTransaction {
            transactional_id: (self.transactional_id.clone()).ok_or(Failure::Transactional)?,
            producer: Producer { id, epoch },
            adds: self.head.version >= FIRST_ADDING_VERSION,
        })
    }

    pub fn add_topic(&self, topic: &kafka_protocol::messages::produce_request::TopicProduceData) {
        let blank = |index| {
            PartitionProduceResponse::default()
                .with_index(index)
                .with_base_offset(-1)
        };
        let partitions = topic
            .partition_data
            .iter()
            .map(|data| blank(data.index))
            .collect();
        let topic = TopicProduceResponse::default().with_name(topic.name.clone());
        self.response
            .borrow_mut()
            .responses
            .push(topic.with_partition_responses(partitions));
    }

    pub fn succeed(&self, at: ResponseIndex, stored: &AcknowledgedBatch, stamped: bool) {
        let entry =
            &mut self.response.borrow_mut().responses[at.topic].partition_responses[at.partition];
        entry.base_offset = stored.place.base_offset.0;
        entry.log_start_offset = stored.log_start.0;
        entry.log_append_time_ms = if stamped {
            stored.place.max_timestamp
        } else {
            -1
        };
    }

    pub fn fail(&self, at: ResponseIndex, failure: &Failure) {
        let topic = &mut self.response.borrow_mut().responses[at.topic];
        let entry = &mut topic.partition_responses[at.partition];
        entry.error_code =
            refusal_code(failure.code(), self.head.version >= FIRST_ABORTABLE_VERSION);
        entry.error_message = failure.message();
        self.has_failure.set(true);
        self.context.usage.refused(entry.error_code);
        // A denial has been logged already.
        if failure.is_routine() || matches!(failure, Failure::Denied(_)) {
            return;
        }
        let peer = self.connection.client_address();
        let name = topic.name.as_str();
        let index = entry.index;
        self.context.warn_rate_limited(format_args!(
            "refused a batch from {peer} for {name:.249?} partition {index}: {failure}"
        ));
    }

    /// `None` unless the request is timed, and all its batches were stored.
    fn stages(&self) -> Option<ProduceStages> {
        let timing = self.last_timing.get().filter(|_| !self.has_failure.get())?;
        Some(timing.stages(self.started?, self.context.env().now()))
    }

    fn reply(&self) -> Reply<E::File> {
        let response = self.response.borrow();
        if self.acks != 0 {
            return encode(&self.head, &*response);
        }
        // Closing is the only way to tell a producer with acks=0 of a failure.
        let mut partitions = response
            .responses
            .iter()
            .flat_map(|topic| &topic.partition_responses);
        match partitions.find_map(|partition| partition.error_message.as_ref()) {
            Some(cause) => Reply::Close(Closing::BadRequest(format!(
                "a produce with acks=0 failed: {cause}"
            ))),
            None => Reply::None,
        }
    }
}

impl<E: Env> Drop for Pending<E> {
    fn drop(&mut self) {
        let Some(slot) = self.slot.take() else { return };
        let stages = self.stages();
        let kind = RequestKind::produce(self.acks);
        if let Some(stages) = stages.filter(|_| self.asks_for_stages) {
            let fields = &mut self.response.get_mut().unknown_tagged_fields;
            fields.insert(ProduceStages::TAG, stages.to_field());
        }
        slot.fill(self.reply());
        match stages {
            Some(stages) => self.context.usage.finish_in_stages(kind, stages),
            None => self
                .context
                .usage
                .finish(self.context.env(), kind, self.started),
        }
    }
}
