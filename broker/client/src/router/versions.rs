//! The requests that can be routed, and the versions in which their senders fill them in.
//!
//! Produce and Fetch stop before the versions that name topics by id.

use std::ops::RangeInclusive;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

/// A request that a [`Router`](crate::Router) can send.
pub trait Routable: Request<Response: Default> {
    /// The versions in which it means what its sender intends. The highest that the broker serves
    /// is used.
    fn versions(&self) -> RangeInclusive<i16>;

    /// If not, the router gives an empty response as soon as the request is written.
    fn has_response(&self) -> bool {
        true
    }
}

impl Routable for ProduceRequest {
    fn versions(&self) -> RangeInclusive<i16> {
        match self.transactional_id {
            // From version 12 on, the leader adds the partition to the transaction.
            Some(_) => 12..=12,
            None => 3..=11,
        }
    }

    fn has_response(&self) -> bool {
        self.acks != 0
    }
}

macro_rules! routable {
    ($($request:ty: $versions:expr,)*) => {
        $(impl Routable for $request {
            fn versions(&self) -> RangeInclusive<i16> {
                $versions
            }
        })*
    };
}

routable! {
    AlterPartitionReassignmentsRequest: 0..=0,
    AlterUserScramCredentialsRequest: 0..=0,
    ApiVersionsRequest: 3..=3,
    ConsumerGroupDescribeRequest: 0..=1,
    CreateAclsRequest: 1..=3,
    CreatePartitionsRequest: 0..=3,
    CreateTopicsRequest: 2..=7,
    DeleteAclsRequest: 1..=3,
    DeleteGroupsRequest: 0..=2,
    DeleteTopicsRequest: 1..=5,
    DescribeAclsRequest: 1..=3,
    DescribeClusterRequest: 2..=2,
    DescribeConfigsRequest: 1..=4,
    DescribeGroupsRequest: 0..=5,
    DescribeLogDirsRequest: 1..=4,
    DescribeQuorumRequest: 0..=2,
    DescribeUserScramCredentialsRequest: 0..=0,
    ElectLeadersRequest: 1..=2,
    EndTxnRequest: 5..=5,
    FetchRequest: 4..=12,
    FindCoordinatorRequest: 1..=3,
    HeartbeatRequest: 3..=3,
    IncrementalAlterConfigsRequest: 0..=1,
    InitProducerIdRequest: 0..=4,
    JoinGroupRequest: 5..=5,
    LeaveGroupRequest: 2..=2,
    ListGroupsRequest: 0..=5,
    ListOffsetsRequest: 1..=7,
    ListPartitionReassignmentsRequest: 0..=0,
    MetadataRequest: 4..=12,
    OffsetCommitRequest: 7..=7,
    OffsetFetchRequest: 5..=5,
    SyncGroupRequest: 3..=3,
    TxnOffsetCommitRequest: 5..=5,
}
