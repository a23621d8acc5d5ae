//! Requests about the cluster, its quorum and its replicas, and those that open a connection.
//!
//! Each broker is alone and has no SASL, so no leader moves and no login succeeds.

use kafka_protocol::messages::alter_partition_reassignments_request::*;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;
use kafka_protocol::messages::*;
use uuid::Uuid;

use crate::draw::Draw;
use crate::driver::text;
use crate::pair::Pair;
use crate::topics::replicas;

pub fn run(pair: &mut Pair<'_>) {
    pair.steps(60, |pair| _ = pair.create_topics(&[]), step);
}

fn step(pair: &mut Pair<'_>, (): &mut ()) {
    match pair.below(16) {
        0 => _ = pair.ask(api_versions),
        1 => _ = pair.ask(describe_cluster),
        2..4 => _ = pair.ask(find_coordinator),
        4..6 => _ = pair.ask(elect_leaders),
        6..8 => _ = pair.ask(reassign),
        8 => _ = pair.ask(list_reassignments),
        9 => _ = pair.ask(describe_log_dirs),
        10 => _ = pair.ask(describe_quorum),
        11 => _ = pair.ask(add_voter),
        12 => _ = pair.ask(remove_voter),
        13 => {
            _ = pair
                .ask(|d| UnregisterBrokerRequest::default().with_broker_id(d.pick(&[7, -1]).into()))
        }
        14 => {
            _ = pair.ask(|d| SaslHandshakeRequest::default().with_mechanism(d.word(&["PLAIN", ""])))
        }
        _ => _ = pair.ask(|_| SaslAuthenticateRequest::default().with_auth_bytes("\0a\0b".into())),
    }
}

fn api_versions(d: &Draw<'_>) -> ApiVersionsRequest {
    let word = || d.since(3, text(d.mostly("a-1.b", &["", "a b", "-a", "a."])));
    new!(ApiVersionsRequest {
        client_software_name: word(),
        client_software_version: word(),
    })
}

fn describe_cluster(d: &Draw<'_>) -> DescribeClusterRequest {
    new!(DescribeClusterRequest {
        include_cluster_authorized_operations: d.flip(),
        endpoint_type: d.since_or(1, d.pick(&[1, 1, 1, 2, 0, 9]), 1),
        include_fenced_brokers: d.since(2, d.flip()),
    })
}

fn find_coordinator(d: &Draw<'_>) -> FindCoordinatorRequest {
    new!(FindCoordinatorRequest {
        key: d.until(3, d.group().0),
        key_type: d.since(1, d.mostly(d.pick(&[0, 1]), &[2, 9, -1])),
        coordinator_keys: d.since(4, d.some(|| d.group().0)),
    })
}

fn elect_leaders(d: &Draw<'_>) -> ElectLeadersRequest {
    let topics = d.topics(|name| {
        TopicPartitions::default()
            .with_topic(name)
            .with_partitions(d.indexes())
    });
    new!(ElectLeadersRequest {
        election_type: d.since(1, d.mostly(d.pick(&[0, 1]), &[9])),
        topic_partitions: d.mostly(Some(topics), &[None]),
    })
}

fn reassign(d: &Draw<'_>) -> AlterPartitionReassignmentsRequest {
    new!(AlterPartitionReassignmentsRequest {
        allow_replication_factor_change: d.since_or(1, d.flip(), true),
        topics: d.topics(|name| new!(ReassignableTopic {
            name: name,
            partitions: d.partitions(|index| new!(ReassignablePartition {
                partition_index: index,
                replicas: d.mostly(Some(replicas(d)), &[None]),
            })),
        })),
    })
}

fn list_reassignments(d: &Draw<'_>) -> ListPartitionReassignmentsRequest {
    ListPartitionReassignmentsRequest::default().with_topics(d.maybe(d.topics(|name| {
        new!(ListPartitionReassignmentsTopics {
            name: name,
            partition_indexes: d.indexes(),
        })
    })))
}

fn describe_log_dirs(d: &Draw<'_>) -> DescribeLogDirsRequest {
    let topic = |name| {
        DescribableLogDirTopic::default()
            .with_topic(name)
            .with_partitions(d.indexes())
    };
    DescribeLogDirsRequest::default().with_topics(d.mostly(Some(d.topics(topic)), &[None]))
}

fn describe_quorum(d: &Draw<'_>) -> DescribeQuorumRequest {
    let name = || d.mostly(text("__cluster_metadata"), &[d.name("a")]);
    DescribeQuorumRequest::default().with_topics(d.each(name, |name| {
        new!(describe_quorum_request::TopicData {
            topic_name: name.into(),
            partitions: vec![new!(describe_quorum_request::PartitionData {
                partition_index: d.mostly(0, &[1, -1]),
            })],
        })
    }))
}

fn add_voter(d: &Draw<'_>) -> AddRaftVoterRequest {
    new!(AddRaftVoterRequest {
        cluster_id: d.maybe(text("another")),
        timeout_ms: 60_000,
        voter_id: d.pick(&[1, 7, -1]),
        voter_directory_id: d.mostly(Uuid::max(), &[Uuid::nil()]),
        // Neither calls it: Kafka's voters are fixed, and Penstock ignores it.
        listeners: vec![new!(add_raft_voter_request::Listener {
            name: text("CONTROLLER"),
            host: text("127.0.0.1"),
            port: 0,
        })],
    })
}

fn remove_voter(d: &Draw<'_>) -> RemoveRaftVoterRequest {
    new!(RemoveRaftVoterRequest {
        cluster_id: d.maybe(text("another")),
        voter_id: d.pick(&[1, 7, -1]),
        voter_directory_id: d.mostly(Uuid::max(), &[Uuid::nil()]),
    })
}
