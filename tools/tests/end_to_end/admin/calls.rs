//! An administrator's requests, each about one thing. Those that change it give the error code.

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::*;
use uuid::Uuid;

use crate::driver::{Driver, Topic, text};

pub const PREFERRED_LEADER_NOT_AVAILABLE: i16 = 80;
pub const ELECTION_NOT_NEEDED: i16 = 84;
pub const NO_REASSIGNMENT_IN_PROGRESS: i16 = 85;
pub const BROKER_ID_NOT_REGISTERED: i16 = 102;
pub const INCONSISTENT_CLUSTER_ID: i16 = 104;
pub const DUPLICATE_VOTER: i16 = 126;
pub const VOTER_NOT_FOUND: i16 = 127;

pub const SET: i8 = 0;
pub const DELETE: i8 = 1;
pub const APPEND: i8 = 2;
pub const SUBTRACT: i8 = 3;

pub const PREFERRED: i8 = 0;
pub const UNCLEAN: i8 = 1;

/// A resource's type and name.
pub type Resource<'a> = (i8, &'a str);
pub const CLUSTER: Resource<'_> = broker("");

pub const fn broker(id: &str) -> Resource<'_> {
    (4, id)
}

pub fn of(topic: &Topic) -> Resource<'_> {
    (2, &topic.name)
}

pub fn brokers(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

/// A request with these keys, operations and values.
pub fn edits(
    resource: Resource<'_>,
    edits: &[(&str, i8, Option<&str>)],
) -> IncrementalAlterConfigsRequest {
    let configs = edits.iter().map(|(key, operation, value)| {
        AlterableConfig::default()
            .with_name(text(key))
            .with_config_operation(*operation)
            .with_value(value.map(text))
    });
    let resource = AlterConfigsResource::default()
        .with_resource_type(resource.0)
        .with_resource_name(text(resource.1))
        .with_configs(configs.collect());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

/// With no replicas, it cancels.
pub fn reassignment(
    topic: &Topic,
    index: i32,
    replicas: Option<&[i32]>,
) -> AlterPartitionReassignmentsRequest {
    let partition = ReassignablePartition::default()
        .with_partition_index(index)
        .with_replicas(replicas.map(brokers));
    let topic = ReassignableTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(vec![partition]);
    AlterPartitionReassignmentsRequest::default().with_topics(vec![topic])
}

pub fn quorum_request(topic: &str) -> DescribeQuorumRequest {
    let topic = describe_quorum_request::TopicData::default()
        .with_topic_name(TopicName(text(topic)))
        .with_partitions(vec![Default::default()]);
    DescribeQuorumRequest::default().with_topics(vec![topic])
}

impl Driver {
    pub fn edit(&mut self, resource: Resource<'_>, asked: &[(&str, i8, Option<&str>)]) -> i16 {
        let answer = self.call(1, &edits(resource, asked)).responses.remove(0);
        println!("{:?}", answer.error_message);
        answer.error_code
    }

    #[track_caller]
    pub fn set(&mut self, resource: Resource<'_>, key: &str, value: &str) {
        assert_eq!(self.edit(resource, &[(key, SET, Some(value))]), 0);
    }

    #[track_caller]
    pub fn unset(&mut self, resource: Resource<'_>, key: &str) {
        assert_eq!(self.edit(resource, &[(key, DELETE, None)]), 0);
    }

    /// A setting's value and source.
    pub fn setting(&mut self, resource: Resource<'_>, key: &str) -> Option<(String, i8)> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(resource.0)
            .with_resource_name(text(resource.1))
            .with_configuration_keys(Some(vec![text(key)]));
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let found = self.call(4, &request).results.remove(0).configs.pop()?;
        Some((found.value?.to_string(), found.config_source))
    }

    pub fn elect(&mut self, kind: i8, topic: &Topic, index: i32) -> i16 {
        let asked = TopicPartitions::default()
            .with_topic(topic.name.clone())
            .with_partitions(vec![index]);
        let request = ElectLeadersRequest::default()
            .with_election_type(kind)
            .with_topic_partitions(Some(vec![asked]));
        self.call(2, &request).replica_election_results[0].partition_result[0].error_code
    }

    pub fn reassign(&mut self, topic: &Topic, index: i32, replicas: Option<&[i32]>) -> i16 {
        let response = self.call(1, &reassignment(topic, index, replicas));
        let answer = &response.responses[0].partitions[0];
        println!("{index} to {replicas:?}: {:?}", answer.error_message);
        answer.error_code
    }

    /// The replicas, those being added and those being removed, of each ongoing reassignment.
    pub fn reassignments(&mut self) -> Vec<[Vec<BrokerId>; 3]> {
        let response = self.call(
            0,
            &ListPartitionReassignmentsRequest::default().with_topics(None),
        );
        assert_eq!(response.error_code, 0);
        let partitions = response.topics.into_iter().flat_map(|it| it.partitions);
        Vec::from_iter(partitions.map(|it| [it.replicas, it.adding_replicas, it.removing_replicas]))
    }

    pub fn quorum(&mut self) -> describe_quorum_response::PartitionData {
        let mut response = self.call(2, &quorum_request("__cluster_metadata"));
        assert_eq!(response.error_code, 0);
        response.topics.remove(0).partitions.remove(0)
    }

    /// The ids of the voters, and of the observers.
    pub fn members(&mut self) -> [Vec<i32>; 2] {
        let quorum = self.quorum();
        [quorum.current_voters, quorum.observers]
            .map(|all| all.iter().map(|it| it.replica_id.0).collect())
    }

    pub fn directory_id(&mut self, node: i32) -> Uuid {
        let quorum = self.quorum();
        let mut all = quorum.current_voters.iter().chain(&quorum.observers);
        all.find(|it| it.replica_id == node)
            .unwrap()
            .replica_directory_id
    }

    pub fn add_voter(&mut self, node: i32, directory_id: Uuid) -> i16 {
        let request = AddRaftVoterRequest::default()
            .with_cluster_id(None)
            .with_voter_id(node)
            .with_voter_directory_id(directory_id);
        self.call(0, &request).error_code
    }

    pub fn remove_voter(&mut self, node: i32, directory_id: Uuid) -> i16 {
        let request = RemoveRaftVoterRequest::default()
            .with_cluster_id(None)
            .with_voter_id(node)
            .with_voter_directory_id(directory_id);
        self.call(0, &request).error_code
    }

    pub fn unregister(&mut self, node: i32) -> i16 {
        let request = UnregisterBrokerRequest::default().with_broker_id(BrokerId(node));
        self.call(0, &request).error_code
    }
}
