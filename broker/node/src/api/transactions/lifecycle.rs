//! AddPartitionsToTxn, AddOffsetsToTxn and EndTxn, with which a producer runs a transaction.

use std::sync::Arc;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest,
    AddPartitionsToTxnResponse, EndTxnRequest, EndTxnResponse, ProducerId,
};
use penstock_coordinator::group::OFFSETS_TOPIC;
use penstock_coordinator::state_machine::{Producer, partition_for};
use penstock_coordinator::transaction::{Action, LAST_EPOCH, TRANSACTIONS_TOPIC};
use penstock_metadata::acl::Operation;

use super::coordinator::act;
use crate::api::caller::Caller;
use crate::api::find_coordinator::ensure_topic;
use crate::api::producer_ids::next_producer_id;
use crate::env::Env;
use crate::failure::Failure;
use crate::view::Route;

/// The first version of each of the three requests that knows PRODUCER_FENCED.
const FIRST_FENCED_VERSION: i16 = 2;
/// The first version of EndTxn that bumps the producer's epoch.
const FIRST_BUMPING_VERSION: i16 = 5;

pub(in crate::api) async fn add_partitions<E: Env>(
    caller: &Caller<'_, E>,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let version = caller.version;
    let context = caller.context;
    let view = context.view();
    let topics = request.v3_and_below_topics;
    let allowed = caller.require_transaction(&request.v3_and_below_transactional_id);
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
        let route = route(&topic.name);
        let indexes = topic.partitions.iter();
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
            let id = request.v3_and_below_transactional_id.as_str();
            let outcome = act(context, id, action, version >= FIRST_FENCED_VERSION).await;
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

pub(in crate::api) async fn add_offsets<E: Env>(
    caller: &Caller<'_, E>,
    request: AddOffsetsToTxnRequest,
) -> AddOffsetsToTxnResponse {
    let version = caller.version;
    let context = caller.context;
    let outcome = async {
        let allowed =
            caller.require_transactional_commit(&request.transactional_id, &request.group_id);
        allowed.map_err(|failure| failure.code())?;
        // A producer looks for the group's coordinator only after this.
        ensure_topic(context, OFFSETS_TOPIC).await;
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
        let id = request.transactional_id.as_str();
        act(context, id, action, version >= FIRST_FENCED_VERSION).await
    };
    AddOffsetsToTxnResponse::default().with_error_code(outcome.await.err().unwrap_or(0))
}

pub(in crate::api) async fn end<E: Env>(
    caller: &Caller<'_, E>,
    request: EndTxnRequest,
) -> EndTxnResponse {
    let version = caller.version;
    let context = caller.context;
    let bumps = version >= FIRST_BUMPING_VERSION;
    let epoch = request.producer_epoch;
    let outcome = async {
        caller
            .require_transaction(&request.transactional_id)
            .map_err(|failure| failure.code())?;
        let spare_id = match epoch {
            LAST_EPOCH if bumps => Some(next_producer_id(context).await.map_err(|it| it.code())?),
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
        let id = request.transactional_id.as_str();
        act(context, id, action, version >= FIRST_FENCED_VERSION).await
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
