//! The requests that administer a cluster.

use kafka_protocol::messages::*;

use super::Source;

pub fn alter_configs(s: &mut Source) -> AlterConfigsRequest {
    use alter_configs_request::{AlterConfigsResource, AlterableConfig};
    message!(s, AlterConfigsRequest {
        resources: s.array(|s| message!(s, AlterConfigsResource {
            resource_type: s.any(),
            resource_name: s.text(),
            configs: s.array(|s| message!(s, AlterableConfig {
                name: s.text(),
                value: s.nullable(Source::text),
            })),
        })),
        validate_only[0..]: s.any(),
    })
}

pub fn incremental_alter_configs(s: &mut Source) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    message!(s, IncrementalAlterConfigsRequest {
        resources: s.array(|s| message!(s, AlterConfigsResource {
            resource_type: s.any(),
            resource_name: s.text(),
            configs: s.array(|s| message!(s, AlterableConfig {
                name: s.text(),
                config_operation: s.any(),
                value: s.nullable(Source::text),
            })),
        })),
        validate_only[0..]: s.any(),
    })
}

pub fn create_partitions(s: &mut Source) -> CreatePartitionsRequest {
    use create_partitions_request::{CreatePartitionsAssignment, CreatePartitionsTopic};
    let assignment = |s: &mut Source| {
        message!(
            s,
            CreatePartitionsAssignment {
                broker_ids: s.array(Source::broker)
            }
        )
    };
    message!(s, CreatePartitionsRequest {
        topics: s.array(|s| message!(s, CreatePartitionsTopic {
            name: s.text(),
            count: s.any(),
            assignments: s.nullable(|s| s.array(assignment)),
        })),
        timeout_ms: s.any(),
        validate_only[0..]: s.any(),
    })
}

pub fn elect_leaders(s: &mut Source) -> ElectLeadersRequest {
    use elect_leaders_request::TopicPartitions;
    message!(s, ElectLeadersRequest {
        election_type[1..]: s.any(),
        topic_partitions: s.nullable(|s| s.array(|s| message!(s, TopicPartitions {
            topic: s.text(),
            partitions: s.array(Source::any),
        }))),
        timeout_ms: s.any(),
    })
}

pub fn alter_reassignments(s: &mut Source) -> AlterPartitionReassignmentsRequest {
    use alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
    message!(s, AlterPartitionReassignmentsRequest {
        timeout_ms: s.any(),
        allow_replication_factor_change[1..]: s.any(),
        topics: s.array(|s| message!(s, ReassignableTopic {
            name: s.text(),
            partitions: s.array(|s| message!(s, ReassignablePartition {
                partition_index: s.any(),
                replicas: s.nullable(|s| s.array(Source::broker)),
            })),
        })),
    })
}

pub fn list_reassignments(s: &mut Source) -> ListPartitionReassignmentsRequest {
    use list_partition_reassignments_request::ListPartitionReassignmentsTopics;
    message!(s, ListPartitionReassignmentsRequest {
        timeout_ms[0..]: s.any(),
        topics: s.nullable(|s| s.array(|s| message!(s, ListPartitionReassignmentsTopics {
            name: s.text(),
            partition_indexes: s.array(Source::any),
        }))),
    })
}

pub fn describe_log_dirs(s: &mut Source) -> DescribeLogDirsRequest {
    use describe_log_dirs_request::DescribableLogDirTopic;
    message!(s, DescribeLogDirsRequest {
        topics[0..]: s.nullable(|s| s.array(|s| message!(s, DescribableLogDirTopic {
            topic: s.text(),
            partitions: s.array(Source::any),
        }))),
    })
}

pub fn describe_quorum(s: &mut Source) -> DescribeQuorumRequest {
    use describe_quorum_request::{PartitionData, TopicData};
    message!(s, DescribeQuorumRequest {
        topics[0..]: s.array(|s| message!(s, TopicData {
            topic_name: s.text(),
            partitions: s.array(|s| message!(s, PartitionData { partition_index: s.any() })),
        })),
    })
}

pub fn add_voter(s: &mut Source) -> AddRaftVoterRequest {
    message!(s, AddRaftVoterRequest {
        cluster_id: s.nullable(Source::text),
        timeout_ms: s.any(),
        voter_id: s.any(),
        voter_directory_id: s.uuid(),
        listeners[0..]: s.array(|s| message!(s, add_raft_voter_request::Listener {
            name: s.text(),
            host: s.text(),
            port: s.any(),
        })),
    })
}

pub fn remove_voter(s: &mut Source) -> RemoveRaftVoterRequest {
    message!(s, RemoveRaftVoterRequest {
        cluster_id: s.nullable(Source::text),
        voter_id: s.any(),
        voter_directory_id[0..]: s.uuid(),
    })
}

pub fn unregister_broker(s: &mut Source) -> UnregisterBrokerRequest {
    message!(
        s,
        UnregisterBrokerRequest {
            broker_id: s.broker()
        }
    )
}
