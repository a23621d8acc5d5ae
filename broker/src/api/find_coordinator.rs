//! FindCoordinator, for groups. The first one creates `__consumer_offsets`.

use std::collections::BTreeMap;

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::{create_topics, text};
use crate::config::Config;
use crate::connection::Connection;
use crate::context::Context;
use crate::failure::Failure;
use crate::group::{OFFSETS_TOPIC, partition_for};
use crate::metadata::{Endpoint, Image, Layout, NewTopic, NodeId, Refusal};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const FIRST_BATCHED_VERSION: i16 = 4;

pub(super) async fn handle(
    context: &Context,
    connection: &Connection,
    version: i16,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    if request.key_type == GROUP && context.view().image.topic(OFFSETS_TOPIC).is_none() {
        match create_topics::create(context, vec![offsets_topic(context.config())])
            .await
            .remove(0)
        {
            Ok(()) => warn_if_fragile(context),
            Err(Failure::Refused(Refusal::TopicExists(_))) => {}
            Err(failure) => {
                context.complain(format_args!("can't create {OFFSETS_TOPIC}: {failure}"))
            }
        }
    }
    let image = &context.view().image;
    let find = |key: StrBytes| {
        let found = match request.key_type {
            GROUP => leader(image, &key, &connection.listener).ok_or(Failure::NoCoordinator),
            TRANSACTION => Err(Failure::Transactional),
            other => Err(Failure::InvalidRequest(format!(
                "key type {other} is not supported"
            ))),
        };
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

fn warn_if_fragile(context: &Context) {
    let (config, view) = (context.config(), context.view());
    let replicas = view
        .image
        .topic(OFFSETS_TOPIC)
        .map(|topic| topic.partitions[0].replicas.len());
    if let Some(replicas @ ..3) =
        replicas.filter(|_| !config.is_lone && config.groups.offsets_replication_factor.is_none())
    {
        tracing::warn!(
            "{OFFSETS_TOPIC} was created with {replicas} replica(s), as no more brokers have registered; \
             offsets.topic.replication.factor makes it wait for more"
        );
    }
}

/// Nothing compacts this topic, so nothing may be deleted from it either.
pub(super) fn offsets_topic(config: &Config) -> NewTopic {
    let groups = &config.groups;
    let segment_bytes = groups.offsets_segment_bytes.to_string();
    let configs = [
        ("flush.messages", "1"),
        ("retention.bytes", "-1"),
        ("retention.ms", "-1"),
        ("segment.bytes", &segment_bytes),
    ];
    NewTopic {
        id: Uuid::new_v4(),
        name: OFFSETS_TOPIC.into(),
        layout: Layout::Spread {
            partitions: groups.offsets_partitions,
            replication_factor: groups.offsets_replication_factor,
        },
        configs: BTreeMap::from(configs.map(|(key, value)| (key.to_owned(), value.to_owned()))),
    }
}

fn leader<'a>(image: &'a Image, group: &str, listener: &str) -> Option<(NodeId, &'a Endpoint)> {
    let partitions = &image.topic(OFFSETS_TOPIC)?.partitions;
    let node = partitions[partition_for(group, partitions.len()) as usize].leader?;
    Some((node, image.brokers.get(&node)?.endpoint(listener)?))
}
