//! What each request needs. A request that is served and has no row here fails the test.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use penstock_protocol::ServedApi;

use super::*;
use crate::admin::calls::{self, quorum_request, reassignment};
use crate::batch::{Batch, TRANSACTIONAL};
use crate::driver::{LATEST, Topic};

/// A request, the ACLs that it needs, in the order in which they are checked, and its error code.
type Row = (
    ApiKey,
    &'static [&'static str],
    fn(&mut Driver, &Topic) -> i16,
);

/// Whether a request can be refused for lack of an ACL, and so must be in [`ROWS`]. There is no
/// wildcard arm, so a request that is newly served doesn't compile until it is named here.
fn needs_row(api: ServedApi) -> bool {
    match api {
        // These name no resource and need no ACL.
        ServedApi::ApiVersions
        | ServedApi::SaslHandshake
        | ServedApi::SaslAuthenticate
        | ServedApi::DescribeCluster => false,
        // These refuse nobody, and leave out what the caller may not see. `acls` tests that.
        ServedApi::ListGroups | ServedApi::ListTransactions => false,
        ServedApi::Produce
        | ServedApi::Fetch
        | ServedApi::ListOffsets
        | ServedApi::Metadata
        | ServedApi::CreateTopics
        | ServedApi::DeleteTopics
        | ServedApi::DeleteRecords
        | ServedApi::InitProducerId
        | ServedApi::AddPartitionsToTxn
        | ServedApi::AddOffsetsToTxn
        | ServedApi::EndTxn
        | ServedApi::TxnOffsetCommit
        | ServedApi::WriteTxnMarkers
        | ServedApi::DescribeProducers
        | ServedApi::DescribeTransactions
        | ServedApi::OffsetForLeaderEpoch
        | ServedApi::DescribeConfigs
        | ServedApi::AlterConfigs
        | ServedApi::IncrementalAlterConfigs
        | ServedApi::CreatePartitions
        | ServedApi::ElectLeaders
        | ServedApi::AlterPartitionReassignments
        | ServedApi::ListPartitionReassignments
        | ServedApi::DescribeLogDirs
        | ServedApi::DescribeQuorum
        | ServedApi::AddRaftVoter
        | ServedApi::RemoveRaftVoter
        | ServedApi::UnregisterBroker
        | ServedApi::FindCoordinator
        | ServedApi::JoinGroup
        | ServedApi::SyncGroup
        | ServedApi::Heartbeat
        | ServedApi::LeaveGroup
        | ServedApi::OffsetCommit
        | ServedApi::OffsetFetch
        | ServedApi::OffsetDelete
        | ServedApi::DescribeGroups
        | ServedApi::DeleteGroups
        | ServedApi::ConsumerGroupHeartbeat
        | ServedApi::ConsumerGroupDescribe
        | ServedApi::CreateAcls
        | ServedApi::DescribeAcls
        | ServedApi::DeleteAcls
        | ServedApi::DescribeUserScramCredentials
        | ServedApi::AlterUserScramCredentials
        | ServedApi::DescribeClientQuotas
        | ServedApi::AlterClientQuotas => true,
    }
}

/// A message with these fields set.
macro_rules! new {
    ($type:path { $($field:ident: $value:expr),* }) => {{
        let mut message = <$type>::default();
        $(message.$field = $value;)*
        message
    }};
}

fn name<T: From<StrBytes>>(name: &str) -> T {
    text(name).into()
}

#[rustfmt::skip]
const ROWS: &[Row] = &[
    (ApiKey::Produce, &["write topic t"], |d, t| d.produce(t, 0, &Batch::of(&["v"])).err().unwrap_or(0)),
    (ApiKey::Produce, &["write topic t", "write id x"], |d, t| {
        let mut batch = Batch::of(&["v"]).sequenced(1, 0, 0);
        batch.flags |= TRANSACTIONAL;
        d.produce_one(11, &t.produce(&[(0, batch.encode())]).with_transactional_id(Some(name("x")))).error_code
    }),
    (ApiKey::Fetch, &["read topic t"], |d, t| d.fetch_one(12, &t.fetch(&[(0, 0)])).error_code),
    (ApiKey::Fetch, &["read topic t"], |d, t| d.fetch_one(13, &t.fetch(&[(0, 0)])).error_code),
    (ApiKey::ListOffsets, &["describe topic t"], |d, t| d.look_up(t, 0, LATEST).error_code),
    (ApiKey::OffsetForLeaderEpoch, &["describe topic t"], |d, t| {
        use offset_for_leader_epoch_request::OffsetForLeaderTopic as Asked;
        let topics = vec![new!(Asked { topic: t.name.clone(), partitions: vec![Default::default()] })];
        d.call(4, &new!(OffsetForLeaderEpochRequest { topics: topics })).topics[0].partitions[0].error_code
    }),
    (ApiKey::Metadata, &["describe topic t"], |d, t| d.describe(t).error_code),
    (ApiKey::Metadata, &["describe topic t"], |d, t| {
        let asked = new!(metadata_request::MetadataRequestTopic { name: None, topic_id: t.id });
        d.call(12, &new!(MetadataRequest { topics: Some(vec![asked]) })).topics[0].error_code
    }),
    (ApiKey::Metadata, &["describe topic auto", "create topic auto"], |d, _| {
        d.call(12, &Topic::named("auto").metadata(12).with_allow_auto_topic_creation(true)).topics[0].error_code
    }),
    (ApiKey::CreateTopics, &["create topic new"], |d, _| d.try_create(7, Topic::named("new").creatable(1, &[])).error_code),
    (ApiKey::DeleteTopics, &["delete topic new"], |d, _| {
        d.call(5, &new!(DeleteTopicsRequest { topic_names: vec![name("new")] })).responses[0].error_code
    }),
    (ApiKey::DeleteRecords, &["delete topic t"], |d, t| {
        let asked = new!(delete_records_request::DeleteRecordsTopic { name: t.name.clone(), partitions: vec![Default::default()] });
        d.call(2, &new!(DeleteRecordsRequest { topics: vec![asked] })).topics[0].partitions[0].error_code
    }),
    (ApiKey::CreatePartitions, &["alter topic t"], |d, t| {
        let asked = new!(create_partitions_request::CreatePartitionsTopic { name: t.name.clone() });
        d.call(3, &new!(CreatePartitionsRequest { topics: vec![asked] })).results[0].error_code
    }),
    (ApiKey::DescribeConfigs, &["describe-configs topic t"], |d, _| describe_configs(d, 2, "t")),
    (ApiKey::DescribeConfigs, &["describe-configs cluster"], |d, _| describe_configs(d, 4, "1")),
    (ApiKey::IncrementalAlterConfigs, &["alter-configs topic t"], |d, t| d.edit(calls::of(t), &[])),
    (ApiKey::IncrementalAlterConfigs, &["alter-configs cluster"], |d, _| d.edit(calls::CLUSTER, &[])),
    (ApiKey::AlterConfigs, &["alter-configs topic t"], |d, _| {
        let asked = new!(alter_configs_request::AlterConfigsResource { resource_type: 2, resource_name: name("t") });
        d.call(2, &new!(AlterConfigsRequest { resources: vec![asked] })).responses[0].error_code
    }),

    (ApiKey::FindCoordinator, &["describe group g"], |d, _| d.call(3, &new!(FindCoordinatorRequest { key: name("g") })).error_code),
    (ApiKey::FindCoordinator, &["describe id x"], |d, _| {
        d.call(4, &new!(FindCoordinatorRequest { key_type: 1, coordinator_keys: vec![name("x")] })).coordinators[0].error_code
    }),
    (ApiKey::JoinGroup, &["read group g"], |d, _| d.call(9, &new!(JoinGroupRequest { group_id: name("g") })).error_code),
    (ApiKey::SyncGroup, &["read group g"], |d, _| d.call(5, &new!(SyncGroupRequest { group_id: name("g") })).error_code),
    (ApiKey::Heartbeat, &["read group g"], |d, _| d.call(4, &new!(HeartbeatRequest { group_id: name("g") })).error_code),
    (ApiKey::LeaveGroup, &["read group g"], |d, _| d.call(5, &new!(LeaveGroupRequest { group_id: name("g") })).error_code),
    (ApiKey::ConsumerGroupHeartbeat, &["read group g", "describe topic t"], |d, _| {
        d.call(1, &new!(ConsumerGroupHeartbeatRequest { group_id: name("g"), subscribed_topic_names: Some(vec![name("t")]) })).error_code
    }),
    (ApiKey::OffsetCommit, &["read group g", "read topic t"], |d, _| commit(d, "g", &["t"])[0]),
    (ApiKey::OffsetFetch, &["describe group g", "describe topic t"], |d, _| {
        let asked = new!(offset_fetch_request::OffsetFetchRequestTopic { name: name("t"), partition_indexes: vec![0] });
        d.call(1, &new!(OffsetFetchRequest { group_id: name("g"), topics: Some(vec![asked]) })).topics[0].partitions[0].error_code
    }),
    (ApiKey::OffsetDelete, &["delete group g", "read topic t"], |d, _| {
        let asked = new!(offset_delete_request::OffsetDeleteRequestTopic { name: name("t"), partitions: vec![Default::default()] });
        let response = d.call(0, &new!(OffsetDeleteRequest { group_id: name("g"), topics: vec![asked] }));
        response.topics.first().map_or(response.error_code, |topic| topic.partitions[0].error_code)
    }),
    (ApiKey::DescribeGroups, &["describe group g"], |d, _| d.call(5, &new!(DescribeGroupsRequest { groups: vec![name("g")] })).groups[0].error_code),
    (ApiKey::ConsumerGroupDescribe, &["describe group g"], |d, _| {
        d.call(1, &new!(ConsumerGroupDescribeRequest { group_ids: vec![name("g")] })).groups[0].error_code
    }),
    (ApiKey::DeleteGroups, &["delete group g"], |d, _| d.call(2, &new!(DeleteGroupsRequest { groups_names: vec![name("g")] })).results[0].error_code),

    (ApiKey::InitProducerId, &["idempotent-write cluster"], |d, _| d.call(4, &new!(InitProducerIdRequest { transactional_id: None })).error_code),
    (ApiKey::InitProducerId, &["write id x"], |d, _| d.call(4, &new!(InitProducerIdRequest { transactional_id: Some(name("x")) })).error_code),
    (ApiKey::AddPartitionsToTxn, &["write id x", "write topic t"], |d, _| {
        let asked = new!(add_partitions_to_txn_request::AddPartitionsToTxnTopic { name: name("t"), partitions: vec![0] });
        let request = new!(AddPartitionsToTxnRequest { v3_and_below_transactional_id: name("x"), v3_and_below_topics: vec![asked] });
        d.call(3, &request).results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
    }),
    (ApiKey::AddOffsetsToTxn, &["write id x", "read group g"], |d, _| {
        d.call(4, &new!(AddOffsetsToTxnRequest { transactional_id: name("x"), group_id: name("g") })).error_code
    }),
    (ApiKey::TxnOffsetCommit, &["write id x", "read group g", "read topic t"], |d, _| {
        let asked = new!(txn_offset_commit_request::TxnOffsetCommitRequestTopic { name: name("t"), partitions: vec![Default::default()] });
        let request = new!(TxnOffsetCommitRequest { transactional_id: name("x"), group_id: name("g"), topics: vec![asked] });
        d.call(4, &request).topics[0].partitions[0].error_code
    }),
    (ApiKey::EndTxn, &["write id x"], |d, _| d.call(4, &new!(EndTxnRequest { transactional_id: name("x") })).error_code),
    (ApiKey::WriteTxnMarkers, &["alter cluster"], |d, _| {
        use write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
        let topics = vec![new!(WritableTxnMarkerTopic { name: name("t"), partition_indexes: vec![0] })];
        let markers = vec![new!(WritableTxnMarker { topics: topics })];
        d.call(1, &new!(WriteTxnMarkersRequest { markers: markers })).markers[0].topics[0].partitions[0].error_code
    }),
    (ApiKey::DescribeProducers, &["read topic t"], |d, _| {
        let asked = new!(describe_producers_request::TopicRequest { name: name("t"), partition_indexes: vec![0] });
        d.call(0, &new!(DescribeProducersRequest { topics: vec![asked] })).topics[0].partitions[0].error_code
    }),
    (ApiKey::DescribeTransactions, &["describe id x"], |d, _| {
        d.call(0, &new!(DescribeTransactionsRequest { transactional_ids: vec![name("x")] })).transaction_states[0].error_code
    }),

    (ApiKey::ElectLeaders, &["alter cluster"], |d, _| d.call(2, &ElectLeadersRequest::default()).error_code),
    (ApiKey::ElectLeaders, &["alter cluster"], |d, t| {
        let asked = new!(elect_leaders_request::TopicPartitions { topic: t.name.clone(), partitions: vec![0] });
        d.call(0, &new!(ElectLeadersRequest { topic_partitions: Some(vec![asked]) })).replica_election_results[0].partition_result[0].error_code
    }),
    (ApiKey::AlterPartitionReassignments, &["alter cluster"], |d, t| d.call(1, &reassignment(t, 0, None)).responses[0].partitions[0].error_code),
    (ApiKey::ListPartitionReassignments, &["describe cluster"], |d, _| d.call(0, &ListPartitionReassignmentsRequest::default()).error_code),
    (ApiKey::DescribeLogDirs, &["describe cluster"], |d, _| d.call(4, &DescribeLogDirsRequest::default()).error_code),
    (ApiKey::DescribeQuorum, &["describe cluster"], |d, _| d.call(2, &quorum_request("__cluster_metadata")).error_code),
    (ApiKey::AddRaftVoter, &["alter cluster"], |d, _| d.call(0, &AddRaftVoterRequest::default()).error_code),
    (ApiKey::RemoveRaftVoter, &["alter cluster"], |d, _| d.call(0, &RemoveRaftVoterRequest::default()).error_code),
    (ApiKey::UnregisterBroker, &["alter cluster"], |d, _| d.unregister(9)),
    (ApiKey::CreateAcls, &["alter cluster"], |d, _| d.call(3, &new!(CreateAclsRequest { creations: vec![Default::default()] })).results[0].error_code),
    (ApiKey::DescribeAcls, &["describe cluster"], |d, _| d.call(3, &DescribeAclsRequest::default()).error_code),
    (ApiKey::DeleteAcls, &["alter cluster"], |d, _| d.call(3, &new!(DeleteAclsRequest { filters: vec![Default::default()] })).filter_results[0].error_code),
    (ApiKey::DescribeUserScramCredentials, &["describe cluster"], |d, _| d.call(0, &DescribeUserScramCredentialsRequest::default()).error_code),
    (ApiKey::AlterUserScramCredentials, &["alter cluster"], |d, _| {
        d.call(0, &new!(AlterUserScramCredentialsRequest { deletions: vec![Default::default()] })).results[0].error_code
    }),
    (ApiKey::DescribeClientQuotas, &["describe-configs cluster"], |d, _| d.call(1, &DescribeClientQuotasRequest::default()).error_code),
    (ApiKey::AlterClientQuotas, &["alter-configs cluster"], |d, _| {
        d.call(1, &new!(AlterClientQuotasRequest { entries: vec![Default::default()] })).entries[0].error_code
    }),
];

fn describe_configs(driver: &mut Driver, kind: i8, resource: &str) -> i16 {
    use describe_configs_request::DescribeConfigsResource;
    let asked = new!(DescribeConfigsResource {
        resource_type: kind,
        resource_name: name(resource)
    });
    driver
        .call(
            4,
            &new!(DescribeConfigsRequest {
                resources: vec![asked]
            }),
        )
        .results[0]
        .error_code
}

/// Commits an offset in each topic, and gives their error codes in the same order.
pub fn commit(driver: &mut Driver, group: &str, topics: &[&str]) -> Vec<i16> {
    use offset_commit_request::OffsetCommitRequestTopic as Asked;
    let asked = topics.iter().map(|topic| {
        new!(Asked {
            name: name(topic),
            partitions: vec![Default::default()]
        })
    });
    let request = new!(OffsetCommitRequest {
        group_id: name(group),
        topics: asked.collect()
    });
    let answers = driver.call(9, &request).topics;
    let code = |topic: &&str| {
        answers
            .iter()
            .find(|it| it.name.as_str() == *topic)
            .unwrap()
            .partitions[0]
            .error_code
    };
    topics.iter().map(code).collect()
}

/// Has the coordinators' topics made and loaded.
pub fn wake_coordinators(root: &mut Driver) {
    for key_type in [0, 1] {
        root.call(3, &new!(FindCoordinatorRequest { key_type: key_type }));
    }
    crate::broker::wait_until("the coordinators to load", || {
        root.call(4, &ListGroupsRequest::default()).error_code == 0
            && root.call(0, &ListTransactionsRequest::default()).error_code == 0
    });
}

#[test]
fn every_request_that_is_served_has_a_rule() {
    for (api, _) in penstock_protocol::served() {
        let has_row = ROWS.iter().any(|row| row.0 == api);
        let served = ServedApi::from_key(api).unwrap();
        assert!(has_row || !needs_row(served), "{api:?} has no rule");
    }
}

#[test]
fn each_request_is_refused_until_its_caller_has_each_acl_that_it_needs() {
    let users = String::from_iter((0..ROWS.len()).map(|row| format!(" user_u{row}=u{row}-secret")));
    let jaas = format!("sasl.jaas.config=PlainLoginModule required user_root=root-secret{users};");
    let broker = guarded(&[&jaas]);
    let (mut root, topic) = (driver(&broker, "root"), Topic::named("t"));
    assert_eq!(root.try_create(7, topic.creatable(1, &[])).error_code, 0);
    let topic = root.wait_for_topic(&topic);
    wake_coordinators(&mut root);

    let denials = [
        ("topic", TOPIC_DENIED),
        ("group", GROUP_DENIED),
        ("cluster", CLUSTER_DENIED),
        ("id", ID_DENIED),
    ];
    for (row, (api, needs, send)) in ROWS.iter().enumerate() {
        let mut user = driver(&broker, &format!("u{row}"));
        for need in *needs {
            let denial = denials
                .iter()
                .find(|it| need.split(' ').nth(1) == Some(it.0));
            assert_eq!(
                send(&mut user, &topic),
                denial.unwrap().1,
                "{api:?} without {need}"
            );
            let need = need.replace(" cluster", " cluster kafka-cluster");
            grant(&mut root, &[&format!("u{row} {need}")]);
        }
        let code = send(&mut user, &topic);
        assert!(denials.iter().all(|it| it.1 != code), "{api:?} gave {code}");
    }
    assert_eq!(root.watermarks(&topic, 0), (0, 1));
}
