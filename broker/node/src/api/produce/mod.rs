//! Produce. Sends each batch from the connection's shard to its partition's, once it is validated.

mod bad_records;
mod pending;
#[cfg(test)]
mod tests;
mod timing;
mod validate;

use std::cell::{Cell, RefCell};
use std::hash::BuildHasher;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use penstock_coordinator::transaction::MAX_ID_BYTES;
use penstock_metadata::acl::Operation;
use penstock_metadata::is_internal;
use penstock_protocol::{Head, ProduceStages};
use rustc_hash::FxBuildHasher;

use self::bad_records::BadRecords;
use self::pending::{Pending, ResponseIndex};
use self::timing::BatchTiming;
use self::validate::{only_batch, validate};
use super::caller::Caller;
use crate::connection::{Connection, MemoryPermit};
use crate::context::Context;
use crate::env::Env;
use crate::failure::Failure;
use crate::mailbox::ReplyHandle;
use crate::partition::{Acknowledge, AcknowledgedBatch, Acks, Sequence};
use crate::view::Route;

/// What the connection knew about a produce before it was handled.
pub(super) struct Arrival {
    pub head: Head,
    /// The throttle time for the reply.
    pub throttle_ms: i32,
    /// When the request was taken up, if requests are being timed.
    pub started: Option<Duration>,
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
            connection
                .yield_after(context.env().now().saturating_sub(since))
                .await;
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
    outcome: Result<AcknowledgedBatch, Failure>,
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
