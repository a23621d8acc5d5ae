//! Metadata, which also creates the topics that a client asks about if both sides allow it.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexSet;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse, TopicName};
use penstock_auth::Resource;
use penstock_metadata::acl::{Kind, Operation};
use penstock_metadata::{
    BrokerState, Image, Layout, NewTopic, NodeId, Refusal, Topic, check_topic_name, is_internal,
};
use uuid::Uuid;

use super::caller::Caller;
use super::codec::text;
use super::create_topics::{self, MAX_PARTITIONS_AT_ONCE};
use super::describe_cluster;
use super::find_coordinator::internal_topic;
use crate::connection::Connection;
use crate::env::Env;
use crate::failure::Failure;

const FIRST_TOPIC_ID_VERSION: i16 = 12;

#[derive(PartialEq, Eq, Hash)]
enum TopicRef {
    Name(TopicName),
    Id(Uuid),
}

pub(super) async fn handle<E: Env>(
    caller: &Caller<'_, E>,
    request: MetadataRequest,
) -> MetadataResponse {
    let version = caller.version;
    let context = caller.context;
    // Version 0 has no null list, so an empty one means all topics.
    let asked = request
        .topics
        .filter(|topics| version > 0 || !topics.is_empty())
        .map(|topics| {
            let key = |name, id: Uuid| match name {
                Some(name) if id.is_nil() => TopicRef::Name(name),
                _ => TopicRef::Id(id),
            };
            topics
                .into_iter()
                .map(|topic| key(topic.name, topic.topic_id))
                .collect::<IndexSet<_>>()
        });
    let mut refusals = HashMap::new();
    if request.allow_auto_topic_creation && context.config().auto_create_topics {
        refusals = create_missing(caller, asked.iter().flatten()).await;
    }

    let image = &context.view().image;
    let mut topics: Vec<_> = match asked {
        None => (image.topics())
            .filter(|topic| caller.sees(&topic.name))
            .map(|topic| describe(image, topic))
            .collect(),
        Some(asked) => asked
            .into_iter()
            .map(|asked| look_up(caller, image, asked, version, &refusals))
            .collect(),
    };
    if request.include_topic_authorized_operations {
        for topic in topics
            .iter_mut()
            .filter(|it| it.error_code != Failure::Denied(Kind::Topic).code())
        {
            let name = topic.name.as_ref().map_or("", |name| name.as_str());
            topic.topic_authorized_operations = caller.operations(Resource::topic(name));
        }
    }
    let brokers = describe_cluster::brokers(image, caller.connection.listener(), false)
        .into_iter()
        .map(|broker| {
            let entry = MetadataResponseBroker::default().with_node_id(broker.broker_id);
            entry
                .with_host(broker.host)
                .with_port(broker.port)
                .with_rack(broker.rack)
        });
    let mut response = MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(text(image.public_cluster_id())))
        .with_controller_id(describe_cluster::controller(context, image))
        .with_topics(topics);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = caller.operations(Resource::CLUSTER);
    }
    response
}

/// Creates the named topics that don't exist, and gives the reason for each that it couldn't.
async fn create_missing<E: Env>(
    caller: &Caller<'_, E>,
    asked: impl Iterator<Item = &TopicRef>,
) -> HashMap<String, Failure> {
    let context = caller.context;
    let config = context.config();
    let view = context.view();
    let partitions = config.num_partitions;
    let replication_factor = config.default_replication_factor;
    let names = asked.filter_map(|asked| match asked {
        TopicRef::Name(name) if view.route(name).is_err() && check_topic_name(name).is_ok() => {
            Some(name.to_string())
        }
        _ => None,
    });
    let mut denials = Vec::new();
    let is_allowed = |name: &String| {
        let allowed = caller.require_for_topic(Operation::Create, name);
        allowed
            .map_err(|failure| denials.push((name.clone(), failure)))
            .is_ok()
    };
    let names: Vec<String> = names
        .filter(|name| caller.sees(name))
        .filter(is_allowed)
        .take((MAX_PARTITIONS_AT_ONCE / partitions as usize).max(1))
        .collect();
    let topics = names.iter().map(|name| match name.as_str() {
        name if is_internal(name) => internal_topic(context, name),
        _ => NewTopic {
            id: context.env().random_uuid(),
            name: name.clone(),
            layout: Layout::Spread {
                partitions,
                replication_factor,
            },
            configs: BTreeMap::new(),
        },
    });
    let outcomes = create_topics::create(context, topics.collect()).await;
    names
        .into_iter()
        .zip(outcomes)
        .filter_map(|(name, outcome)| Some((name, outcome.err()?)))
        .chain(denials)
        .collect()
}

fn look_up<E: Env>(
    caller: &Caller<'_, E>,
    image: &Image,
    asked: TopicRef,
    version: i16,
    refusals: &HashMap<String, Failure>,
) -> MetadataResponseTopic {
    let failed =
        |failure: Failure| MetadataResponseTopic::default().with_error_code(failure.code());
    let is_hidden = |name: &str| {
        caller
            .require(Operation::Describe, Resource::topic(name))
            .is_err()
    };
    match asked {
        TopicRef::Name(name) if is_hidden(&name) => {
            failed(Failure::Denied(Kind::Topic)).with_name(Some(name))
        }
        TopicRef::Id(_) if version < FIRST_TOPIC_ID_VERSION => failed(Failure::InvalidRequest(
            "topic ids need Metadata version 12".into(),
        )),
        TopicRef::Id(id) => match image.topic_by_id(id) {
            Some(topic) if is_hidden(&topic.name) => failed(Failure::Denied(Kind::Topic))
                .with_name(None)
                .with_topic_id(id),
            Some(topic) => describe(image, topic),
            None => failed(Failure::UnknownTopicId)
                .with_name(None)
                .with_topic_id(id),
        },
        TopicRef::Name(name) => match image.topic(&name) {
            Some(topic) => describe(image, topic),
            None => {
                let failure = match (check_topic_name(&name), refusals.get(name.as_str())) {
                    (Err(refusal), _) => refusal.into(),
                    (
                        _,
                        Some(
                            Failure::Refused(Refusal::TopicExists(_))
                            | Failure::Controller(_)
                            | Failure::TimedOut,
                        )
                        | None,
                    ) => Failure::UnknownPartition,
                    (_, Some(failure)) => failure.clone(),
                };
                failed(failure).with_name(Some(name))
            }
        },
    }
}

fn describe(image: &Image, topic: &Topic) -> MetadataResponseTopic {
    let ids = |nodes: &[NodeId]| nodes.iter().map(|node| BrokerId(node.0)).collect();
    let partitions = (0..).zip(&topic.partitions).map(|(index, partition)| {
        let is_fenced = |node: &&NodeId| {
            image
                .brokers
                .get(node)
                .is_none_or(|broker| broker.state == BrokerState::Fenced)
        };
        let offline = partition
            .replicas
            .iter()
            .filter(is_fenced)
            .map(|node| BrokerId(node.0));
        MetadataResponsePartition::default()
            .with_error_code(partition.leader.map_or(Failure::NoLeader.code(), |_| 0))
            .with_offline_replicas(offline.collect())
            .with_partition_index(index)
            .with_leader_id(BrokerId(partition.leader.map_or(-1, |leader| leader.0)))
            .with_leader_epoch(partition.leader_epoch.0)
            .with_replica_nodes(ids(&partition.replicas))
            .with_isr_nodes(ids(&partition.isr))
    });
    MetadataResponseTopic::default()
        .with_name(Some(TopicName(text(&topic.name))))
        .with_topic_id(topic.id)
        .with_is_internal(is_internal(&topic.name))
        .with_partitions(partitions.collect())
}
