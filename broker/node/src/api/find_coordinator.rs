//! FindCoordinator. The first one of each kind creates that coordinator's topic.

use std::collections::BTreeMap;

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;
use penstock_auth::Resource;
use penstock_coordinator::group::OFFSETS_TOPIC;
use penstock_coordinator::state_machine::partition_for;
use penstock_coordinator::transaction::TRANSACTIONS_TOPIC;
use penstock_metadata::acl::{Kind, Operation};
use penstock_metadata::{Endpoint, Image, Layout, NewTopic, NodeId, PartitionId, Refusal};

use super::caller::Caller;
use super::codec::text;
use super::create_topics;
use crate::connection::Connection;
use crate::context::Context;
use crate::env::Env;
use crate::failure::Failure;
use crate::mailbox::ShardId;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const FIRST_BATCHED_VERSION: i16 = 4;

pub(super) async fn handle<E: Env>(
    caller: &Caller<'_, E>,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let version = caller.version;
    let context = caller.context;
    let topic = match request.key_type {
        GROUP => Ok(OFFSETS_TOPIC),
        TRANSACTION => Ok(TRANSACTIONS_TOPIC),
        other => Err(Failure::InvalidRequest(format!(
            "key type {other} is not supported"
        ))),
    };
    let kind = if request.key_type == GROUP {
        Kind::Group
    } else {
        Kind::TransactionalId
    };
    let keys = match version >= FIRST_BATCHED_VERSION {
        true => &request.coordinator_keys[..],
        false => std::slice::from_ref(&request.key),
    };
    if let Ok(topic) = topic
        && keys
            .iter()
            .any(|key| caller.may(Operation::Describe, Resource(kind, key)))
    {
        ensure_topic(context, topic).await;
    }
    let image = &context.view().image;
    let find = |key: StrBytes| {
        let found = topic.clone().and_then(|topic| {
            caller.require(Operation::Describe, Resource(kind, &key))?;
            leader(image, topic, &key, caller.connection.listener()).ok_or(Failure::NoCoordinator)
        });
        let entry = Coordinator::default()
            .with_key(key)
            .with_error_message(None);
        match found {
            Ok((node, at)) => entry
                .with_node_id(BrokerId(node.0))
                .with_host(text(&at.host))
                .with_port(at.port.into()),
            Err(failure) => {
                let nowhere = entry.with_node_id(BrokerId(-1)).with_port(-1);
                nowhere
                    .with_error_code(failure.code())
                    .with_error_message(failure.message())
            }
        }
    };

    let response = FindCoordinatorResponse::default();
    if version >= FIRST_BATCHED_VERSION {
        return response
            .with_coordinators(request.coordinator_keys.into_iter().map(find).collect());
    }
    let Coordinator {
        node_id,
        host,
        port,
        error_code,
        error_message,
        ..
    } = find(request.key);
    let response = response
        .with_node_id(node_id)
        .with_host(host)
        .with_port(port);
    response
        .with_error_code(error_code)
        .with_error_message(error_message)
}

/// Where on this broker the coordinator of a group or a transactional id would be.
pub(super) fn locate<E: Env>(
    context: &Context<E>,
    topic: &str,
    key: &str,
) -> Result<(ShardId, PartitionId), Failure> {
    let view = context.view();
    let route = view.route(topic);
    let place = route.and_then(|route| route.locate(partition_for(key, route.owners.len())));
    place.map_err(|_| Failure::NotCoordinator)
}

/// Creates a coordinator's topic if it is missing.
pub(super) async fn ensure_topic<E: Env>(context: &Context<E>, name: &str) {
    if context.view().image.topic(name).is_some() {
        return;
    }
    let topic = internal_topic(context, name);
    match create_topics::create(context, vec![topic]).await.remove(0) {
        Ok(()) => warn_if_few_replicas(context, name),
        Err(Failure::Refused(Refusal::TopicExists(_))) => {}
        Err(failure) => context.warn_rate_limited(format_args!("can't create {name}: {failure}")),
    }
}

fn warn_if_few_replicas<E: Env>(context: &Context<E>, name: &str) {
    let config = context.config();
    let view = context.view();
    let (key, given) = match name {
        OFFSETS_TOPIC => ("offsets.topic", config.groups.offsets_replication_factor),
        _ => (
            "transaction.state.log",
            config.transactions.replication_factor,
        ),
    };
    let replicas = view
        .image
        .topic(name)
        .map(|topic| topic.partitions[0].replicas.len());
    if let Some(replicas @ ..3) = replicas.filter(|_| !config.is_lone && given.is_none()) {
        tracing::warn!(
            topic = %name,
            "{name} was created with {replicas} replica(s), as no more brokers have registered; \
             {key}.replication.factor makes it wait for more"
        );
    }
}

pub(super) fn internal_topic<E: Env>(context: &Context<E>, name: &str) -> NewTopic {
    let config = context.config();
    let groups = &config.groups;
    let transactions = &config.transactions;
    let (partitions, replication_factor, segment_bytes, min_isr) = match name {
        OFFSETS_TOPIC => (
            groups.offsets_partitions,
            groups.offsets_replication_factor,
            groups.offsets_segment_bytes,
            None,
        ),
        _ => (
            transactions.partitions,
            transactions.replication_factor,
            transactions.segment_bytes,
            Some(transactions.min_isr.to_string()),
        ),
    };
    let segment_bytes = segment_bytes.to_string();
    let configs = [
        ("cleanup.policy", "compact"),
        ("compression.type", "producer"),
        ("flush.messages", "1"),
        ("segment.bytes", &segment_bytes),
    ];
    let mut configs =
        BTreeMap::from(configs.map(|(key, value)| (key.to_owned(), value.to_owned())));
    configs.extend(min_isr.map(|count| ("min.insync.replicas".to_owned(), count)));
    NewTopic {
        id: context.env().random_uuid(),
        name: name.into(),
        layout: Layout::Spread {
            partitions,
            replication_factor,
        },
        configs,
    }
}

fn leader<'a>(
    image: &'a Image,
    topic: &str,
    key: &str,
    listener: &str,
) -> Option<(NodeId, &'a Endpoint)> {
    let partitions = &image.topic(topic)?.partitions;
    let node = partitions[partition_for(key, partitions.len()) as usize].leader?;
    Some((node, image.brokers.get(&node)?.endpoint(listener)?))
}
