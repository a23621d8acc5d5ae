//! Creating, growing, configuring, describing and deleting topics.

use kafka_protocol::messages::create_partitions_request::*;
use kafka_protocol::messages::create_topics_request::*;
use kafka_protocol::messages::delete_topics_request::*;
use kafka_protocol::messages::describe_configs_request::*;
use kafka_protocol::messages::metadata_request::*;
use kafka_protocol::messages::{
    AlterConfigsRequest, BrokerId, IncrementalAlterConfigsRequest, alter_configs_request as whole,
    incremental_alter_configs_request as incremental,
};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use crate::draw::Draw;
use crate::driver::text;
use crate::pair::Pair;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

/// Each key, with good values and then a bad one.
const TOPIC_SETTINGS: [(&str, [&str; 3]); 9] = [
    ("cleanup.policy", ["compact", "delete", "shred"]),
    ("compression.type", ["zstd", "producer", "zip"]),
    ("max.message.bytes", ["0", " 4096", "-1"]),
    (
        "message.timestamp.type",
        ["LogAppendTime", "CreateTime", "createtime"],
    ),
    ("min.cleanable.dirty.ratio", ["0.25", "1", "1.5"]),
    ("min.insync.replicas", ["1", "2", "0"]),
    ("retention.ms", ["-1", "86400000", "soon"]),
    ("segment.bytes", ["1048576", "2097152", "100"]),
    ("unclean.leader.election.enable", ["true", "FALSE", "yes"]),
];
const BROKER_SETTINGS: [(&str, [&str; 3]); 4] = [
    ("log.cleanup.policy", ["compact", "delete", "shred"]),
    ("log.retention.ms", ["-1", "86400000", "soon"]),
    ("message.max.bytes", ["1000000", "4096", "-1"]),
    ("auto.create.topics.enable", ["true", "false", "yes"]),
];

pub fn run(pair: &mut Pair<'_>) {
    pair.steps(60, |pair| pair.create_topics(&[]), step);
}

fn step(pair: &mut Pair<'_>, ids: &mut [Uuid; 2]) {
    match pair.below(16) {
        0..3 => _ = pair.ask(create),
        3 => _ = pair.ask(|d| delete(d, ids[1])),
        4..6 => _ = pair.ask(grow),
        6..8 => _ = pair.ask(replace_configs),
        8..10 => _ = pair.ask(edit_configs),
        10..12 => _ = pair.ask(describe_configs),
        _ => _ = pair.ask(|d| metadata(d, ids[1])),
    }
}

pub fn replicas(d: &Draw<'_>) -> Vec<BrokerId> {
    let ids = d.mostly::<&[i32]>(&[1], &[&[], &[2], &[1, 1], &[-1]]);
    ids.iter().map(|id| BrokerId(*id)).collect()
}

fn setting(d: &Draw<'_>, kind: i8) -> (StrBytes, Option<StrBytes>) {
    let (key, [one, other, bad]) = match kind {
        BROKER => d.pick(&BROKER_SETTINGS),
        _ => d.pick(&TOPIC_SETTINGS),
    };
    let value = d.mostly(Some(d.pick(&[one, other])), &[Some(bad), Some(bad), None]);
    let key = if d.one_in(30) { "no.such.key" } else { key };
    (text(key), value.map(text))
}

fn create(d: &Draw<'_>) -> CreateTopicsRequest {
    let topic = || {
        let long = "x".repeat(250);
        let name = d.mostly(
            d.pick(&["b", "c", "d", "e", "f.g", "f_g"]),
            &["not valid", &long],
        );
        let topic = new!(CreatableTopic {
            name: d
                .mostly(d.name(name), &[d.name(name), d.word(&["", ".", ".."])])
                .into(),
            num_partitions: d.pick(&[1, 2, -1]),
            replication_factor: d.pick(&[1, -1]),
        });
        match d.below(8) {
            0 => topic.with_num_partitions(d.pick(&[0, -2])),
            1 => topic.with_replication_factor(d.pick(&[0, 2, -2])),
            2 | 3 => {
                let indexes = d.mostly::<&[i32]>(&[0, 1], &[&[1], &[0, 0], &[-1]]).iter();
                let assignments = indexes.map(|index| {
                    new!(CreatableReplicaAssignment {
                        partition_index: *index,
                        broker_ids: replicas(d),
                    })
                });
                (topic.with_assignments(assignments.collect()))
                    .with_num_partitions(d.mostly(-1, &[2]))
                    .with_replication_factor(d.mostly(-1, &[1]))
            }
            _ => topic.with_configs(d.some(|| {
                let (name, value) = setting(d, TOPIC);
                CreatableTopicConfig::default()
                    .with_name(name)
                    .with_value(value)
            })),
        }
    };
    new!(CreateTopicsRequest {
        topics: d.some(topic),
        timeout_ms: 60_000,
        validate_only: d.one_in(3),
    })
}

fn delete(d: &Draw<'_>, id: Uuid) -> DeleteTopicsRequest {
    let name = || {
        d.name_or_other(d.pick(&["b", "c", "d", "not valid"]))
            .into()
    };
    let topic = || {
        let (id, nil) = (d.topic_id(id), Uuid::nil());
        let usual = d.pick(&[(Some(name()), nil), (None, id)]);
        let (name, id) = d.mostly(
            usual,
            &[(None, nil), (None, Uuid::max()), (Some(name()), id)],
        );
        DeleteTopicState::default()
            .with_name(name)
            .with_topic_id(id)
    };
    new!(DeleteTopicsRequest {
        topic_names: d.until(5, d.some(name)),
        topics: d.since(6, d.some(topic)),
        timeout_ms: 60_000,
    })
}

fn grow(d: &Draw<'_>) -> CreatePartitionsRequest {
    let assignment = || CreatePartitionsAssignment::default().with_broker_ids(replicas(d));
    new!(CreatePartitionsRequest {
        topics: d.some(|| new!(CreatePartitionsTopic {
            name: d.topic(),
            count: d.mostly(d.pick(&[3, 4]), &[2, 1, 0, -1]),
            assignments: d.maybe(d.some(assignment)),
        })),
        timeout_ms: 60_000,
        validate_only: d.flip(),
    })
}

fn resource(d: &Draw<'_>, with_brokers: bool) -> (i8, StrBytes) {
    match d.below(16) {
        0 => {
            d.note("unknown type");
            (d.pick(&[0, 1]), d.name("a"))
        }
        1..6 if with_brokers => (BROKER, text(d.mostly(d.pick(&["1", ""]), &["7", "one"]))),
        _ => (TOPIC, d.topic().0),
    }
}

// A broker's settings are only validated, since other sequences run on it meanwhile.
fn replace_configs(d: &Draw<'_>) -> AlterConfigsRequest {
    let validate_only = d.flip();
    // Kafka may never answer if a resource is named twice.
    let resources = d.each(
        || resource(d, validate_only),
        |(kind, name)| {
            new!(whole::AlterConfigsResource {
                resource_type: kind,
                resource_name: name,
                configs: d.some(|| {
                    let (name, value) = setting(d, kind);
                    whole::AlterableConfig::default()
                        .with_name(name)
                        .with_value(value)
                }),
            })
        },
    );
    AlterConfigsRequest::default()
        .with_resources(resources)
        .with_validate_only(validate_only)
}

/// No operation is unknown, since Kafka's controller resigns over one.
fn edit_configs(d: &Draw<'_>) -> IncrementalAlterConfigsRequest {
    let validate_only = d.flip();
    let resources = d.each(
        || resource(d, validate_only),
        |(kind, name)| {
            new!(incremental::AlterConfigsResource {
                resource_type: kind,
                resource_name: name,
                configs: d.some(|| {
                    let (name, value) = setting(d, kind);
                    let usual = d.below(if name.ends_with("policy") { 4 } else { 2 }) as i8;
                    new!(incremental::AlterableConfig {
                        name: name,
                        value: value,
                        config_operation: d.mostly(usual, &[0, 2, 3, 1]),
                    })
                }),
            })
        },
    );
    let request = IncrementalAlterConfigsRequest::default().with_resources(resources);
    request.with_validate_only(validate_only)
}

fn describe_configs(d: &Draw<'_>) -> DescribeConfigsRequest {
    let entry = |(kind, name)| {
        let mut keys = d.some(|| setting(d, kind).0);
        keys.push(setting(d, kind).0);
        new!(DescribeConfigsResource {
            resource_type: kind,
            resource_name: name,
            configuration_keys: Some(keys).filter(|_| kind == BROKER || d.flip()),
        })
    };
    new!(DescribeConfigsRequest {
        resources: d.each(|| resource(d, true), entry),
        include_synonyms: d.flip(),
        include_documentation: d.since(3, d.flip()),
    })
}

fn metadata(d: &Draw<'_>, id: Uuid) -> MetadataRequest {
    let by_id = d.version >= 10 && d.one_in(4);
    if by_id && d.version < 12 {
        d.note("ids too early");
    }
    let topic = || match by_id {
        true => new!(MetadataRequestTopic {
            name: None,
            topic_id: d.mostly(d.topic_id(id), &[Uuid::max()]),
        }),
        false => MetadataRequestTopic::default().with_name(Some(d.topic())),
    };
    new!(MetadataRequest {
        topics: Some(d.some(topic)).filter(|_| d.version == 0 || !d.one_in(8)),
        allow_auto_topic_creation: d.since_or(4, d.one_in(4), true),
        include_cluster_authorized_operations: d.until(10, d.since(8, d.flip())),
        include_topic_authorized_operations: d.since(8, d.flip()),
    })
}
