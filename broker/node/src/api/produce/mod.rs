//! Produce. Batches are validated on the connection's shard, and appended on their partitions'.

mod bad_records;
#[cfg(test)]
mod tests;
mod timing;

use std::cell::{Cell, RefCell};
use std::hash::BuildHasher;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use penstock_config::TopicConfig;
use penstock_coordinator::state_machine::Producer;
use penstock_coordinator::transaction::MAX_ID_BYTES;
use penstock_engine::format::{Batch, BatchError, Compression, Rules};
use penstock_metadata::acl::Operation;
use penstock_metadata::is_internal;
use penstock_protocol::{Head, ProduceStages};
use rustc_hash::FxBuildHasher;

use self::bad_records::BadRecords;
use self::timing::BatchTiming;
use super::caller::Caller;
use super::codec::encode;
use super::transactions::coordinator::refusal_code;
use crate::connection::{Closing, Connection, MemoryPermit, Reply, Slot};
use crate::context::{Context, RequestKind};
use crate::coordinator::ClaimedTransaction;
use crate::env::Env;
use crate::failure::Failure;
use crate::mailbox::ReplyHandle;
use crate::partition::{Acknowledge, Acks, Sequence, Stored};
use crate::view::Route;

const FIRST_ZSTD_VERSION: i16 = 7;
/// The first version that knows TRANSACTION_ABORTABLE.
const FIRST_ABORTABLE_VERSION: i16 = 11;
/// The first version in which a produce adds its partition to the transaction.
const FIRST_ADDING_VERSION: i16 = 12;

/// What the connection knew about a produce before it was handled.
pub(super) struct Arrival {
    pub head: Head,
    /// The throttle time for the reply.
    pub throttle_ms: i32,
    /// When the request was taken up, if requests are being timed.
    pub started: Option<Duration>,
}

/// Where a batch's result goes in the response.
#[derive(Clone, Copy)]
struct ResponseIndex {
    topic: usize,
    partition: usize,
}

/// Starts the appends. The reply follows when the last of them is held.
pub(super) async fn handle<E: Env>(
    context: &Rc<Context<E>>,
    connection: &Rc<E::Connection>,
    principal: &str,
    arrival: Arrival,
    request: ProduceRequest,
    memory_permit: MemoryPermit,
) {
    let Arrival {
        head,
        throttle_ms,
        started,
    } = arrival;
    let caller = Caller::new(context, &**connection, principal, head.version);
    let asks_for_stages = (request.unknown_tagged_fields).contains_key(&ProduceStages::TAG);
    let pending = Rc::new(Pending {
        context: context.clone(),
        connection: connection.clone(),
        slot: Some(connection.replies().reserve()),
        head,
        started: started.or_else(|| asks_for_stages.then(|| context.env().now())),
        asks_for_stages,
        last_timing: Cell::default(),
        has_failure: Cell::default(),
        acks: request.acks,
        transactional_id: (request.transactional_id)
            .filter(|id| id.len() <= MAX_ID_BYTES && caller.require_transaction(id).is_ok())
            .map(|id| id.as_str().into()),
        timeout: Duration::from_millis(request.timeout_ms.max(0) as u64),
        response: RefCell::new(ProduceResponse::default().with_throttle_time_ms(throttle_ms)),
        bad_records: BadRecords::default(),
        _memory_permit: memory_permit,
    });
    let view = context.view();
    for (topic_at, topic) in request.topic_data.into_iter().enumerate() {
        let route = caller.route(Operation::Write, &view, &topic.name);
        pending.add_topic(&topic);
        for (partition_at, data) in topic.partition_data.into_iter().enumerate() {
            let at = ResponseIndex {
                topic: topic_at,
                partition: partition_at,
            };
            let records = data.records.unwrap_or_default();
            let since = context.env().now();
            let sent = Sequence::peek(&records);
            if let Err(failure) = route
                .clone()
                .and_then(|route| start_append(&pending, at, route, data.index, records))
            {
                if let Some(sent) = sent.filter(|_| failure.is_retriable()) {
                    let key = refusal_key(&topic.name, data.index, sent);
                    context.refusals.borrow_mut().note(key, sent);
                }
                pending.fail(at, &failure);
            }
            connection.yield_after(context.env().now() - since).await;
        }
    }
}

/// Validates one partition's batch, and sends it to the shard that owns the partition.
fn start_append<E: Env>(
    pending: &Rc<Pending<E>>,
    at: ResponseIndex,
    route: &Route,
    index: i32,
    records: Bytes,
) -> Result<(), Failure> {
    let context = &pending.context;
    if is_internal(&route.topic.name) {
        return Err(Failure::InternalTopic);
    }
    let (owner, id) = route.locate(index)?;
    let config = route.config.as_ref().map_err(|_| Failure::Storage)?;
    let batch = only_batch(records, pending.head.version, config)?;
    let acks = match pending.acks {
        0 | 1 => Acks::Leader,
        -1 => Acks::All {
            timeout: pending.timeout,
        },
        other => return Err(Failure::InvalidAcks(other)),
    };

    let batch = validate(batch, config, pending, at)?;
    let claim = (batch.is_transactional().then(|| pending.claim(&batch))).transpose()?;

    let key = Sequence::of(&batch).map(|sent| refusal_key(&route.topic.name, index, sent));
    if let Some(refused) = key.and_then(|key| context.refusals.borrow_mut().take(key)) {
        context.shard_sender.send(owner, move |owner| {
            if let Ok(partition) = owner.partitions.get(id) {
                partition.note_refusal(refused);
            }
        });
    }

    let waiting = pending.clone();
    let stamped = config.log_append_time;
    let reply_handle = context.shard_sender.reply_handle(move |answer: Answer| {
        waiting.last_timing.set(answer.timing);
        match answer.outcome {
            Ok(stored) => waiting.succeed(at, &stored, stamped),
            Err(failure) => waiting.fail(at, &failure),
        }
    });
    let is_timed = pending.started.is_some();
    match claim {
        None => context.shard_sender.send(owner, move |owner| {
            let acknowledge = acknowledge_to(owner, reply_handle, is_timed);
            match owner.partitions.get(id) {
                Ok(partition) => partition.append(batch, acks, acknowledge),
                Err(failure) => acknowledge(Err(failure)),
            }
        }),
        Some(claim) => context.shard_sender.send(owner, move |owner| {
            let acknowledge = acknowledge_to(owner, reply_handle, is_timed);
            (owner.coordinators).append(&owner.partitions, id, claim, batch, acks, acknowledge);
        }),
    }
    Ok(())
}

/// The key under which a producer's refused batch is remembered. It uses the topic's name, since
/// the batch may have been refused because this broker doesn't know the topic's id yet.
fn refusal_key(topic: &str, index: i32, sent: Sequence) -> i64 {
    let key = FxBuildHasher.hash_one((topic, index, sent.producer_id));
    key.cast_signed()
}

/// What the partition's shard sends back about a batch.
struct Answer {
    outcome: Result<Stored, Failure>,
    timing: Option<BatchTiming>,
}

/// The callback by which a partition's shard sends a batch's outcome to the connection's shard.
fn acknowledge_to<E: Env>(
    owner: &Rc<Context<E>>,
    reply_handle: ReplyHandle<Answer>,
    is_timed: bool,
) -> Acknowledge {
    let owner = owner.clone();
    Box::new(move |outcome| {
        let timing = (outcome.as_ref().ok().filter(|_| is_timed))
            .map(|stored| BatchTiming::ending_at(owner.env().now(), stored));
        owner
            .shard_sender
            .answer(reply_handle, Answer { outcome, timing });
    })
}

/// The one batch that a request has for a partition.
fn only_batch(mut records: Bytes, version: i16, config: &TopicConfig) -> Result<Batch, Failure> {
    let not_one = BatchError::Invalid("a partition's records must be exactly one whole batch");
    if records.len() > config.max_message_bytes {
        return Err(Failure::BatchTooLarge {
            size: records.len(),
            limit: config.max_message_bytes,
        });
    }
    let batch = Batch::split(&mut records)?
        .filter(|_| records.is_empty())
        .ok_or(not_one)?;
    if batch.compression()? == Compression::Zstd && version < FIRST_ZSTD_VERSION {
        Err(Failure::ZstdTooEarly)
    } else {
        Ok(batch)
    }
}

/// Checks a batch's records, and gives it as the topic stores it.
fn validate<E: Env>(
    mut batch: Batch,
    config: &TopicConfig,
    pending: &Pending<E>,
    at: ResponseIndex,
) -> Result<Batch, Failure> {
    let rules = rules(config, pending.context.env().unix_ms());
    let scratch = &mut *pending.context.scratch.borrow_mut();
    let needs_keys = config.compaction.is_some();
    let validated = match needs_keys {
        true => batch.validate_keyed(&rules, scratch),
        false => batch.validate(&rules, scratch),
    };
    if let Err(BatchError::Timestamp { .. } | BatchError::NullKey { .. }) = validated {
        let topic = &mut pending.response.borrow_mut().responses[at.topic];
        topic.partition_responses[at.partition].record_errors =
            (pending.bad_records).name(&batch, &rules, needs_keys, scratch);
    }
    validated?;
    if let Some(compression) = config.compression {
        batch = batch.recompressed(compression, scratch)?;
    }
    let size = batch.size();
    let limit = config.max_message_bytes;
    if size > limit {
        return Err(Failure::BatchTooLarge { size, limit });
    }
    Ok(batch)
}

fn rules(config: &TopicConfig, now_ms: i64) -> Rules {
    if config.log_append_time {
        return Rules::LogAppendTime(now_ms);
    }
    let earliest = now_ms.saturating_sub(config.timestamp_before_max_ms);
    Rules::CreateTime(earliest..=now_ms.saturating_add(config.timestamp_after_max_ms))
}

/// A request whose appends are under way. Each append has a reference to it, and the reply is
/// made when the last reference is dropped.
struct Pending<E: Env> {
    context: Rc<Context<E>>,
    connection: Rc<E::Connection>,
    slot: Option<Slot<E::File>>,
    head: Head,
    started: Option<Duration>,
    asks_for_stages: bool,
    last_timing: Cell<Option<BatchTiming>>,
    has_failure: Cell<bool>,
    acks: i16,
    transactional_id: Option<Arc<str>>,
    timeout: Duration,
    response: RefCell<ProduceResponse>,
    bad_records: BadRecords,
    _memory_permit: MemoryPermit,
}

impl<E: Env> Pending<E> {
    fn claim(&self, batch: &Batch) -> Result<ClaimedTransaction, Failure> {
        let nameless = BatchError::Invalid("a transactional batch needs a producer id");
        let (id, epoch) = batch.producer().ok_or(nameless)?;
        Ok(ClaimedTransaction {
            transactional_id: (self.transactional_id.clone()).ok_or(Failure::Transactional)?,
            producer: Producer { id, epoch },
            adds: self.head.version >= FIRST_ADDING_VERSION,
        })
    }

    fn add_topic(&self, topic: &kafka_protocol::messages::produce_request::TopicProduceData) {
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

    fn succeed(&self, at: ResponseIndex, stored: &Stored, stamped: bool) {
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

    fn fail(&self, at: ResponseIndex, failure: &Failure) {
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
        let peer = self.connection.peer();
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
