//! DescribeQuorum, AddRaftVoter, RemoveRaftVoter and UnregisterBroker.

use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{
    AddRaftVoterRequest, AddRaftVoterResponse, BrokerId, DescribeQuorumRequest,
    DescribeQuorumResponse, RemoveRaftVoterRequest, RemoveRaftVoterResponse, TopicName,
    UnregisterBrokerRequest, UnregisterBrokerResponse,
};
use kafka_protocol::protocol::StrBytes;
use penstock_auth::Resource;
use penstock_metadata::acl::Operation;
use penstock_metadata::{Command, NodeId};
use penstock_quorum::{AdminRequest, Member, QuorumState, VoterId};
use uuid::Uuid;

use crate::api::caller::Caller;
use crate::api::codec::{error_fields, text};
use crate::api::commit::commit_valid;
use crate::env::Env;
use crate::failure::Failure;

/// The name under which Kafka describes the quorum's log, as its partition 0.
const METADATA_TOPIC: &str = "__cluster_metadata";
const FIRST_DIRECTORY_VERSION: i16 = 2;

pub(in crate::api) async fn describe<E: Env>(
    caller: &Caller<'_, E>,
    request: DescribeQuorumRequest,
) -> DescribeQuorumResponse {
    let version = caller.version;
    let context = caller.context;
    if let Err(denial) = caller.require(Operation::Describe, Resource::CLUSTER) {
        let response = DescribeQuorumResponse::default().with_error_code(denial.code());
        return response.with_error_message(denial.message());
    }
    let asked = request.topics.iter().flat_map(|topic| {
        (topic.partitions.iter()).map(|it| (topic.topic_name.as_str(), it.partition_index))
    });
    if !asked.eq([(METADATA_TOPIC, 0)]) {
        return unknown(request);
    }
    let state = context.consult(AdminRequest::Describe).await;
    let (code, message) = error_fields(&state);
    let response = DescribeQuorumResponse::default()
        .with_error_code(code)
        .with_error_message(message);
    let Ok(state) = state else {
        return response;
    };

    let has_directories = version >= FIRST_DIRECTORY_VERSION;
    let now_ms = context.env().unix_ms();
    let replica = |member: &Member| {
        let heard_ms = member.silence.map(|ago| now_ms - ago.as_millis() as i64);
        let caught_up_ms = heard_ms.filter(|_| member.version >= Some(state.version));
        ReplicaState::default()
            .with_replica_id(BrokerId(member.node.0))
            .with_replica_directory_id(if has_directories {
                member.directory_id
            } else {
                Uuid::nil()
            })
            .with_log_end_offset(member.version.map_or(-1, |last| last as i64 + 1))
            .with_last_fetch_timestamp(heard_ms.unwrap_or(-1))
            .with_last_caught_up_timestamp(caught_up_ms.unwrap_or(-1))
    };
    let partition = PartitionData::default()
        .with_error_message(None)
        .with_leader_id(BrokerId(state.leader.0))
        .with_leader_epoch(i32::try_from(state.term).unwrap_or(i32::MAX))
        .with_high_watermark(state.version as i64 + 1)
        .with_current_voters(state.voters.iter().map(replica).collect())
        .with_observers(state.observers.iter().map(replica).collect());
    let topic = TopicData::default()
        .with_topic_name(TopicName(text(METADATA_TOPIC)))
        .with_partitions(vec![partition]);

    let listener = context.config().quorum.listener.as_ref();
    let name = listener.map_or("CONTROLLER", |listener| &listener.name);
    let nodes = state
        .voters
        .iter()
        .filter(|_| has_directories)
        .map(|voter| {
            let listeners = voter.address.iter().map(|address| {
                Listener::default()
                    .with_name(text(name))
                    .with_host(text(&address.host))
                    .with_port(address.port)
            });
            Node::default()
                .with_node_id(BrokerId(voter.node.0))
                .with_listeners(listeners.collect())
        });
    response
        .with_topics(vec![topic])
        .with_nodes(nodes.collect())
}

fn unknown(request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            PartitionData::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(Failure::UnknownPartition.code())
        });
        TopicData::default()
            .with_partitions(partitions.collect())
            .with_topic_name(topic.topic_name)
    });
    DescribeQuorumResponse::default().with_topics(topics.collect())
}

/// The request's listeners aren't needed: a controller says where it is when it joins.
pub(in crate::api) async fn add_voter<E: Env>(
    caller: &Caller<'_, E>,
    request: AddRaftVoterRequest,
) -> AddRaftVoterResponse {
    let context = caller.context;
    let node = NodeId(request.voter_id);
    let added = async {
        let state = quorum_of(caller, request.cluster_id, node, request.voter_directory_id).await?;
        if state.voters.iter().any(|voter| voter.node == node) {
            return Err(Failure::DuplicateVoter(node));
        }
        context
            .consult(AdminRequest::AddVoter(VoterId {
                node,
                directory: request.voter_directory_id,
            }))
            .await
    };
    let (code, message) = error_fields(&added.await);
    AddRaftVoterResponse::default()
        .with_error_code(code)
        .with_error_message(message)
}

pub(in crate::api) async fn remove_voter<E: Env>(
    caller: &Caller<'_, E>,
    request: RemoveRaftVoterRequest,
) -> RemoveRaftVoterResponse {
    let context = caller.context;
    let node = NodeId(request.voter_id);
    let directory_id = request.voter_directory_id;
    let removed = async {
        let state = quorum_of(caller, request.cluster_id, node, directory_id).await?;
        let is_meant = |voter: &Member| (voter.node, voter.directory_id) == (node, directory_id);
        if !state.voters.iter().any(is_meant) {
            return Err(Failure::VoterNotFound(node));
        }
        context
            .consult(AdminRequest::RemoveVoter(VoterId {
                node,
                directory: directory_id,
            }))
            .await
    };
    let (code, message) = error_fields(&removed.await);
    RemoveRaftVoterResponse::default()
        .with_error_code(code)
        .with_error_message(message)
}

pub(in crate::api) async fn unregister_broker<E: Env>(
    caller: &Caller<'_, E>,
    request: UnregisterBrokerRequest,
) -> UnregisterBrokerResponse {
    let context = caller.context;
    let allowed = caller.require(Operation::Alter, Resource::CLUSTER);
    let node = vec![allowed.map(|()| NodeId(request.broker_id.0))];
    let outcomes = commit_valid(context, node, |node| Command::UnregisterBroker(node[0])).await;
    let (code, message) = error_fields(&outcomes[0]);
    UnregisterBrokerResponse::default()
        .with_error_code(code)
        .with_error_message(message)
}

/// Checks a request to add or remove a voter, and gives the quorum's state.
async fn quorum_of<E: Env>(
    caller: &Caller<'_, E>,
    cluster_id: Option<StrBytes>,
    voter: NodeId,
    directory_id: Uuid,
) -> Result<QuorumState, Failure> {
    let context = caller.context;
    caller.require(Operation::Alter, Resource::CLUSTER)?;
    let ours = context.view().image.public_cluster_id().to_owned();
    match cluster_id {
        Some(theirs) if *theirs != *ours => Err(Failure::OtherCluster(ours)),
        _ if voter.0 < 0 || directory_id.is_nil() => Err(Failure::InvalidRequest(
            "A voter needs a node id and a directory id.".into(),
        )),
        _ => context.consult(AdminRequest::Describe).await,
    }
}
