//! Which code handles each request that the guard lets through.
//!
//! [`handling`] has no wildcard arm, so a new row in the table of `broker/protocol/src/layout.rs`
//! doesn't compile until it has a handler here. Each handler checks the ACLs through its
//! [`Caller`], since only the handler knows which resources the request names.

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use penstock_coordinator::group::Request;
use penstock_protocol::{Head, ServedApi};

use super::caller::Caller;
use super::codec::{decode, encode};
use super::groups::client::GroupClient;
use super::{
    access, admin, create_topics, delete_records, delete_topics, describe_cluster,
    describe_configs, find_coordinator, groups, init_producer_id, list_offsets, metadata,
    offset_for_leader_epoch, transactions,
};
use crate::connection::{Closing, MemoryPermit, Reply};
use crate::env::Env;

/// How a connection treats a request. Only `Login` and `ApiVersions` are served before a login,
/// and only `Produce` and `Fetch` count against quotas.
pub(super) enum Handling<E: Env> {
    /// A step of a SASL exchange.
    Login,
    ApiVersions,
    /// Pipelined: the next request is read before this one is answered.
    Produce,
    /// Handled in order, with the connection's fetch session.
    Fetch,
    /// Handled once the replies before it are ready, and answered before the next is read.
    InOrder(Handler<E>),
}

pub(super) type Handler<E> =
    for<'a> fn(Incoming<'a, E>) -> LocalBoxFuture<'a, Result<Reply<<E as Env>::File>, Closing>>;

/// A request from a connection that has logged in, with its body not yet decoded.
pub(super) struct Incoming<'a, E: Env> {
    pub caller: &'a Caller<'a, E>,
    pub head: &'a Head,
    pub client_id: String,
    pub body: Bytes,
    pub memory_permit: &'a MemoryPermit,
}

/// Serves a request by an `async fn(&Caller, Request) -> Response`. If a `$check` is given, a
/// request that fails it closes the connection.
macro_rules! in_order {
    ($handler:path $(, $check:path)?) => {
        Handling::InOrder(|incoming| {
            Box::pin(async move {
                let request = decode(incoming.head, incoming.body)?;
                $($check(&request)?;)?
                let response = $handler(incoming.caller, request).await;
                Ok(encode(incoming.head, &response))
            })
        })
    };
}

/// Serves a request by an `async fn(&GroupClient, Request) -> Response`.
macro_rules! for_groups {
    ($handler:path) => {
        Handling::InOrder(|incoming| {
            Box::pin(async move {
                let client = GroupClient::new(incoming.caller, incoming.client_id);
                let request = decode(incoming.head, incoming.body)?;
                let response = $handler(&client, request).await;
                Ok(encode(incoming.head, &response))
            })
        })
    };
}

/// Passes a request to its group's coordinator, as this variant of [`Request`].
macro_rules! forward {
    ($variant:path) => {
        Handling::InOrder(|incoming| {
            Box::pin(async move {
                let client = GroupClient::new(incoming.caller, incoming.client_id);
                let request = $variant(decode(incoming.head, incoming.body)?);
                groups::forward::handle(&client, incoming.head, request, incoming.memory_permit)
                    .await
            })
        })
    };
}

pub(super) fn handling<E: Env>(api: ServedApi) -> Handling<E> {
    match api {
        ServedApi::Produce => Handling::Produce,
        ServedApi::Fetch => Handling::Fetch,
        ServedApi::ApiVersions => Handling::ApiVersions,
        ServedApi::SaslHandshake | ServedApi::SaslAuthenticate => Handling::Login,

        ServedApi::ListOffsets => in_order!(list_offsets::handle, list_offsets::check),
        ServedApi::OffsetForLeaderEpoch => in_order!(
            offset_for_leader_epoch::handle,
            offset_for_leader_epoch::check
        ),
        ServedApi::Metadata => in_order!(metadata::handle),
        ServedApi::CreateTopics => in_order!(create_topics::handle),
        ServedApi::DeleteTopics => in_order!(delete_topics::handle),
        ServedApi::DeleteRecords => in_order!(delete_records::handle),
        ServedApi::DescribeConfigs => in_order!(describe_configs::handle),
        ServedApi::DescribeCluster => in_order!(describe_cluster::handle),
        ServedApi::FindCoordinator => in_order!(find_coordinator::handle),
        ServedApi::InitProducerId => in_order!(init_producer_id::handle),

        ServedApi::JoinGroup => forward!(Request::Join),
        ServedApi::SyncGroup => forward!(Request::Sync),
        ServedApi::Heartbeat => forward!(Request::Heartbeat),
        ServedApi::LeaveGroup => forward!(Request::Leave),
        ServedApi::ConsumerGroupHeartbeat => forward!(Request::ConsumerHeartbeat),
        ServedApi::OffsetCommit => forward!(Request::Commit),
        ServedApi::OffsetDelete => forward!(Request::DeleteOffsets),
        ServedApi::OffsetFetch => for_groups!(groups::offset_fetch::handle),
        ServedApi::DescribeGroups => for_groups!(groups::admin::describe),
        ServedApi::ConsumerGroupDescribe => for_groups!(groups::admin::describe_consumers),
        ServedApi::DeleteGroups => for_groups!(groups::admin::delete),
        ServedApi::ListGroups => for_groups!(groups::admin::list),

        ServedApi::AddPartitionsToTxn => in_order!(transactions::lifecycle::add_partitions),
        ServedApi::AddOffsetsToTxn => in_order!(transactions::lifecycle::add_offsets),
        ServedApi::EndTxn => in_order!(transactions::lifecycle::end),
        ServedApi::TxnOffsetCommit => in_order!(transactions::offsets::commit),
        ServedApi::WriteTxnMarkers => in_order!(transactions::producers::abort),
        ServedApi::DescribeProducers => in_order!(transactions::producers::describe),
        ServedApi::DescribeTransactions => in_order!(transactions::admin::describe),
        ServedApi::ListTransactions => in_order!(transactions::admin::list),

        ServedApi::CreateAcls => in_order!(access::acls::create),
        ServedApi::DescribeAcls => in_order!(access::acls::describe),
        ServedApi::DeleteAcls => in_order!(access::acls::delete),
        ServedApi::DescribeUserScramCredentials => in_order!(access::users::describe),
        ServedApi::AlterUserScramCredentials => in_order!(access::users::alter),
        ServedApi::DescribeClientQuotas => in_order!(access::quotas::describe),
        ServedApi::AlterClientQuotas => in_order!(access::quotas::alter),

        ServedApi::AlterConfigs => in_order!(admin::configs::replace),
        ServedApi::IncrementalAlterConfigs => in_order!(admin::configs::edit),
        ServedApi::CreatePartitions => in_order!(admin::partitions::create),
        ServedApi::ElectLeaders => in_order!(admin::elect_leaders::handle),
        ServedApi::AlterPartitionReassignments => in_order!(admin::reassignments::alter),
        ServedApi::ListPartitionReassignments => in_order!(admin::reassignments::list),
        ServedApi::DescribeLogDirs => in_order!(admin::log_dirs::describe),
        ServedApi::DescribeQuorum => in_order!(admin::quorum::describe),
        ServedApi::AddRaftVoter => in_order!(admin::quorum::add_voter),
        ServedApi::RemoveRaftVoter => in_order!(admin::quorum::remove_voter),
        ServedApi::UnregisterBroker => in_order!(admin::quorum::unregister_broker),
    }
}
