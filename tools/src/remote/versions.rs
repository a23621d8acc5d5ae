//! The requests that the command sends, and the versions in which it can fill them in.

use std::ops::RangeInclusive;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

pub trait Spoken: Request {
    const SPOKEN: RangeInclusive<i16>;
}

macro_rules! spoken {
    ($($request:ty: $versions:expr,)*) => {
        $(impl Spoken for $request {
            const SPOKEN: RangeInclusive<i16> = $versions;
        })*
    };
}

spoken! {
    AlterPartitionReassignmentsRequest: 0..=0,
    AlterUserScramCredentialsRequest: 0..=0,
    ConsumerGroupDescribeRequest: 0..=1,
    CreateAclsRequest: 1..=3,
    CreatePartitionsRequest: 0..=3,
    CreateTopicsRequest: 5..=7,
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
    FetchRequest: 4..=12,
    FindCoordinatorRequest: 1..=3,
    IncrementalAlterConfigsRequest: 0..=1,
    InitProducerIdRequest: 0..=4,
    ListGroupsRequest: 0..=5,
    ListOffsetsRequest: 2..=7,
    ListPartitionReassignmentsRequest: 0..=0,
    MetadataRequest: 4..=12,
    ProduceRequest: 3..=11,
}
