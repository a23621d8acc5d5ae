//! DescribeProducers and WriteTxnMarkers, with which an operator finds and aborts a transaction
//! that hangs. Coordinators send their markers by another way, so a client may only abort.

use std::collections::HashSet;
use std::rc::Rc;

use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{
    DescribeProducersRequest, DescribeProducersResponse, ProducerId, WriteTxnMarkersRequest,
    WriteTxnMarkersResponse,
};
use penstock_auth::Resource;
use penstock_coordinator::state_machine::Producer;
use penstock_metadata::acl::Operation;
use penstock_metadata::check_topic_name;

use crate::api::caller::Caller;
use crate::api::scatter;
use crate::context::Context;
use crate::env::Env;
use crate::failure::Failure;
use crate::partition::Replica;

/// Any replica answers. A partition that is named twice is answered once.
pub(in crate::api) async fn describe<E: Env>(
    caller: &Caller<'_, E>,
    mut request: DescribeProducersRequest,
) -> DescribeProducersResponse {
    let context = caller.context;
    let view = context.view();
    let mut seen = HashSet::new();
    for topic in &mut request.topics {
        // An unknown name may be long, so it isn't hashed for each partition.
        if let Ok(route) = view.route(&topic.name)
            && caller.may(Operation::Read, Resource::topic(&topic.name))
        {
            let id = route.topic.id;
            (topic.partition_indexes).retain(|index| seen.insert((id, *index)));
        }
    }
    let queries = request.topics.iter().flat_map(|topic| {
        let named = check_topic_name(&topic.name).map_err(Failure::from);
        let route = named.and_then(|()| caller.route(Operation::Read, &view, &topic.name));
        let indexes = topic.partition_indexes.iter();
        indexes.map(move |index| Ok((route.clone()?.locate(*index)?, ())))
    });
    let mut answers = scatter::ask(context, queries, producers_of)
        .await
        .into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let answered = topic.partition_indexes.into_iter().zip(&mut answers);
        let partitions = answered.map(|(index, answer)| {
            let entry = PartitionResponse::default().with_partition_index(index);
            match answer {
                Ok(producers) => entry
                    .with_error_message(None)
                    .with_active_producers(producers),
                Err(failure) => entry
                    .with_error_code(failure.code())
                    .with_error_message(failure.message()),
            }
        });
        TopicResponse::default()
            .with_name(topic.name)
            .with_partitions(partitions.collect())
    });
    DescribeProducersResponse::default().with_topics(topics.collect())
}

async fn producers_of<E: Env>(
    partition: Rc<Replica<E>>,
    (): (),
) -> Result<Vec<ProducerState>, Failure> {
    let log = match partition.open_log() {
        Some(log) => log,
        None => partition.log(-1).await?,
    };
    let states = log.producers().into_iter().map(|known| {
        ProducerState::default()
            .with_producer_id(ProducerId(known.id))
            .with_producer_epoch(known.epoch.into())
            .with_last_sequence(known.last_sequence)
            .with_last_timestamp(known.last_timestamp)
            .with_coordinator_epoch(known.coordinator_epoch)
            .with_current_txn_start_offset(known.transaction_start.map_or(-1, |start| start.0))
    });
    Ok(states.collect())
}

pub(in crate::api) async fn abort<E: Env>(
    caller: &Caller<'_, E>,
    request: WriteTxnMarkersRequest,
) -> WriteTxnMarkersResponse {
    let context = caller.context;
    let allowed = match caller.may(Operation::ClusterAction, Resource::CLUSTER) {
        true => Ok(()),
        false => caller.require(Operation::Alter, Resource::CLUSTER),
    };
    let mut response = WriteTxnMarkersResponse::default();
    for marker in &request.markers {
        let mut result = WritableTxnMarkerResult::default().with_producer_id(marker.producer_id);
        for topic in &marker.topics {
            let mut entry = WritableTxnMarkerTopicResult::default().with_name(topic.name.clone());
            for &index in &topic.partition_indexes {
                let outcome = match allowed.clone() {
                    Ok(()) => abort_in(context, marker, &topic.name, index).await,
                    Err(denial) => Err(denial),
                };
                let code = outcome.unwrap_or_else(|failure| failure.code());
                let one = WritableTxnMarkerPartitionResult::default().with_partition_index(index);
                entry.partitions.push(one.with_error_code(code));
            }
            result.topics.push(entry);
        }
        response.markers.push(result);
    }
    response
}

async fn abort_in<E: Env>(
    context: &Context<E>,
    marker: &WritableTxnMarker,
    topic: &str,
    index: i32,
) -> Result<i16, Failure> {
    if marker.transaction_result {
        return Err(Failure::InvalidRequest("only a coordinator commits".into()));
    } else if topic.len() > penstock_metadata::MAX_NAME_LENGTH {
        return Err(Failure::UnknownPartition);
    }
    let (shard, id) = context.view().route(topic)?.locate(index)?;
    let producer = Producer {
        id: marker.producer_id.0,
        epoch: marker.producer_epoch,
    };
    // A log that is opening is waited for, as it is by any other request.
    let opened = context.call(shard, async move |owner| {
        if let Ok(replica) = owner.partitions.get(id) {
            while replica.await_opening().await {}
        }
    });
    opened.await;
    let (reply_handle, code) = context.shard_sender.reply_channel();
    let coordinator_epoch = marker.coordinator_epoch;
    context.shard_sender.send(shard, move |owner| {
        let replier = owner.clone();
        let respond = Box::new(move |code| replier.shard_sender.answer(reply_handle, code));
        owner
            .coordinators
            .abort(&owner.partitions, id, producer, coordinator_epoch, respond);
    });
    let code = code.await;
    if code == 0 {
        let Producer { id, epoch } = producer;
        context.warn_rate_limited(format_args!(
            "a client aborted the transaction of producer {id}, epoch {epoch}, in {topic}-{index}"
        ));
    }
    Ok(code)
}
