//! The requests of transactions. This takes each to its coordinator's or its partitions' shards.

mod admin;
mod offsets;
mod producers;

use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest,
    AddPartitionsToTxnResponse, ApiKey, EndTxnRequest, EndTxnResponse, ProducerId,
};
use penstock_auth::Resource;
use penstock_coordinator::group::OFFSETS_TOPIC;
use penstock_coordinator::state_machine::{Producer, partition_for};
use penstock_coordinator::transaction::{
    Action, LAST_EPOCH, Request, Response, TRANSACTIONS_TOPIC,
};
use penstock_metadata::PartitionId;
use penstock_metadata::acl::Operation;
use penstock_protocol::Head;

use super::find_coordinator::{ensure, locate};
use super::init_producer_id::next_id;
use super::{decode, encode};
use crate::api::Caller;
use crate::connection::{Closing, Reply};
use crate::context::Context;
use crate::failure::Failure;
use crate::mailbox::ShardId;
use crate::view::Route;

/// Of AddPartitionsToTxn, AddOffsetsToTxn and EndTxn.
const FIRST_FENCED_VERSION: i16 = 2;
const FIRST_BUMPING_VERSION: i16 = 5;

pub(super) fn serves(api: ApiKey) -> bool {
    use ApiKey::*;
    matches!(
        api,
        AddPartitionsToTxn
            | AddOffsetsToTxn
            | EndTxn
            | TxnOffsetCommit
            | WriteTxnMarkers
            | DescribeProducers
            | DescribeTransactions
            | ListTransactions
    )
}

pub(super) async fn handle(
    caller: &Caller<'_>,
    head: &Head,
    body: Bytes,
) -> Result<Reply, Closing> {
    let version = head.version;
    Ok(match head.api {
        ApiKey::AddPartitionsToTxn => encode(
            head,
            &add_partitions(caller, version, decode(head, body)?).await,
        ),
        ApiKey::AddOffsetsToTxn => encode(
            head,
            &add_offsets(caller, version, decode(head, body)?).await,
        ),
        ApiKey::EndTxn => encode(head, &end(caller, version, decode(head, body)?).await),
        ApiKey::TxnOffsetCommit => encode(
            head,
            &offsets::commit(caller, version, decode(head, body)?).await,
        ),
        ApiKey::WriteTxnMarkers => {
            encode(head, &producers::abort(caller, decode(head, body)?).await)
        }
        ApiKey::DescribeProducers => encode(
            head,
            &producers::describe(caller, decode(head, body)?).await,
        ),
        ApiKey::DescribeTransactions => {
            encode(head, &admin::describe(caller, decode(head, body)?).await)
        }
        ApiKey::ListTransactions => encode(head, &admin::list(caller, decode(head, body)?).await),
        other => unreachable!("{other:?} is no request of transactions"),
    })
}

/// Gives what the producer goes on as, or an error code that its version knows.
pub(super) async fn act(
    context: &Context,
    (id, action): (&str, Action),
    knows_fenced: bool,
) -> Result<Producer, i16> {
    match ask(context, id, Request::Act(id.into(), action)).await {
        Response::Done { producer, .. } => Ok(producer),
        Response::Failed(code) if code == Code::ProducerFenced.code() && !knows_fenced => {
            Err(Code::InvalidProducerEpoch.code())
        }
        Response::Failed(code) => Err(code),
        _ => mismatched(),
    }
}

/// The code of a refused write, for a client that may not know that it can abort and go on.
pub(super) fn refusal_code(code: i16, knows_abortable: bool) -> i16 {
    if code == Code::TransactionAbortable.code() && !knows_abortable {
        Code::InvalidTxnState.code()
    } else {
        code
    }
}

async fn add_partitions(
    caller: &Caller<'_>,
    version: i16,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let context = caller.context;
    let (view, topics) = (context.view(), request.v3_and_below_topics);
    let allowed = require_id(caller, &request.v3_and_below_transactional_id);
    let route = |name: &str| {
        allowed
            .clone()
            .and_then(|()| caller.route(Operation::Write, &view, name))
    };
    let find = |route: Result<&Route, Failure>, index: i32| -> Result<(Arc<str>, i32), Failure> {
        let topic = &route?.topic;
        if !(0..topic.partitions.len() as i32).contains(&index) {
            Err(Failure::UnknownPartition)
        } else if &*topic.name == TRANSACTIONS_TOPIC {
            Err(Failure::InternalTopic)
        } else {
            Ok((topic.name.clone(), index))
        }
    };
    let named = topics.iter().flat_map(|topic| {
        let (route, indexes) = (route(&topic.name), topic.partitions.iter());
        indexes.map(move |index| find(route.clone(), *index))
    });
    let code = match allowed.clone().and(named.collect()) {
        Err(_) => Code::OperationNotAttempted.code(),
        Ok(partitions) => {
            let producer = Producer {
                id: request.v3_and_below_producer_id.0,
                epoch: request.v3_and_below_producer_epoch,
            };
            let action = Action::Add {
                producer,
                partitions,
            };
            let asked = (request.v3_and_below_transactional_id.as_str(), action);
            let outcome = act(context, asked, version >= FIRST_FENCED_VERSION).await;
            outcome.err().unwrap_or(0)
        }
    };
    let results = topics.iter().map(|topic| {
        let route = route(&topic.name);
        let partitions = topic.partitions.iter().map(|&index| {
            let own = find(route.clone(), index).err();
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(index)
                .with_partition_error_code(own.map_or(code, |failure| failure.code()))
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions.collect())
    });
    AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results.collect())
}

async fn add_offsets(
    caller: &Caller<'_>,
    version: i16,
    request: AddOffsetsToTxnRequest,
) -> AddOffsetsToTxnResponse {
    let context = caller.context;
    let outcome = async {
        let allowed = require_ids(caller, &request.transactional_id, &request.group_id);
        allowed.map_err(|failure| failure.code())?;
        // A producer looks for the group's coordinator only after this.
        ensure(context, OFFSETS_TOPIC).await;
        let view = context.view();
        let offsets = view.image.topic(OFFSETS_TOPIC);
        let offsets = offsets.ok_or(Failure::NoCoordinator.code())?;
        let index = partition_for(&request.group_id, offsets.partitions.len());
        let action = Action::Add {
            producer: Producer {
                id: request.producer_id.0,
                epoch: request.producer_epoch,
            },
            partitions: vec![(offsets.name.clone(), index)],
        };
        let asked = (request.transactional_id.as_str(), action);
        act(context, asked, version >= FIRST_FENCED_VERSION).await
    };
    AddOffsetsToTxnResponse::default().with_error_code(outcome.await.err().unwrap_or(0))
}

async fn end(caller: &Caller<'_>, version: i16, request: EndTxnRequest) -> EndTxnResponse {
    let context = caller.context;
    let (bumps, epoch) = (version >= FIRST_BUMPING_VERSION, request.producer_epoch);
    let outcome = async {
        require_id(caller, &request.transactional_id).map_err(|failure| failure.code())?;
        let spare_id = match epoch {
            LAST_EPOCH if bumps => Some(next_id(context).await.map_err(|it| it.code())?),
            _ => None,
        };
        let action = Action::End {
            producer: Producer {
                id: request.producer_id.0,
                epoch,
            },
            commit: request.committed,
            bumps,
            spare_id,
        };
        let asked = (request.transactional_id.as_str(), action);
        act(context, asked, version >= FIRST_FENCED_VERSION).await
    };
    let response = EndTxnResponse::default();
    match outcome.await {
        Ok(next) if bumps => response
            .with_producer_id(ProducerId(next.id))
            .with_producer_epoch(next.epoch),
        Ok(_) => response,
        Err(code) => response.with_error_code(code),
    }
}

fn require_id(caller: &Caller<'_>, id: &str) -> Result<(), Failure> {
    caller.require(Operation::Write, Resource::transactional_id(id))
}

/// For a transaction that commits a group's offsets.
fn require_ids(caller: &Caller<'_>, id: &str, group: &str) -> Result<(), Failure> {
    require_id(caller, id)?;
    caller.require(Operation::Read, Resource::group(group))
}

async fn ask(context: &Context, id: &str, request: Request) -> Response {
    match locate(context, TRANSACTIONS_TOPIC, id) {
        Ok(place) => ask_at(context, place, request).await,
        Err(failure) => Response::Failed(failure.code()),
    }
}

async fn ask_at(
    context: &Context,
    (shard, id): (ShardId, PartitionId),
    request: Request,
) -> Response {
    let (reply_handle, response) = context.shard_sender.expect();
    context.shard_sender.send(shard, move |owner| {
        let replier = owner.clone();
        let respond = Box::new(move |response| replier.shard_sender.answer(reply_handle, response));
        owner.coordinators.transactions.submit(id, request, respond);
    });
    response.await
}

fn mismatched() -> ! {
    unreachable!("a coordinator answers a request with its own kind of response")
}
