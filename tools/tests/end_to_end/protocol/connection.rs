//! Version negotiation, framing and the order of replies.

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, MetadataRequest, ProduceRequest};

use crate::batch::Batch;
use crate::driver::{Driver, FETCH, FOR_EVER_MS, PRODUCE, Topic, batches, code, text};
use crate::socket::{Socket, frame, raw_frame, resized};

fn api_versions(software_name: &str) -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name(text(software_name))
        .with_client_software_version(text("1.0"))
}

#[test]
fn every_version_of_api_versions_advertises_the_ranges_that_clients_need() {
    let needed = [
        (ApiKey::Produce, 0, 11),
        (ApiKey::Fetch, 4, 13),
        (ApiKey::ListOffsets, 1, 7),
        (ApiKey::Metadata, 0, 12),
        (ApiKey::OffsetForLeaderEpoch, 2, 4),
        (ApiKey::ApiVersions, 0, 4),
        (ApiKey::CreateTopics, 2, 7),
        (ApiKey::DeleteTopics, 1, 6),
        (ApiKey::DeleteRecords, 0, 2),
        (ApiKey::InitProducerId, 0, 4),
        (ApiKey::DescribeConfigs, 1, 4),
        (ApiKey::DescribeCluster, 0, 2),
        (ApiKey::AlterConfigs, 0, 2),
        (ApiKey::IncrementalAlterConfigs, 0, 1),
        (ApiKey::CreatePartitions, 0, 3),
        (ApiKey::ElectLeaders, 0, 2),
        (ApiKey::AlterPartitionReassignments, 0, 1),
        (ApiKey::ListPartitionReassignments, 0, 0),
        (ApiKey::DescribeLogDirs, 1, 4),
        (ApiKey::DescribeQuorum, 0, 2),
        (ApiKey::AddRaftVoter, 0, 0),
        (ApiKey::RemoveRaftVoter, 0, 0),
        (ApiKey::UnregisterBroker, 0, 0),
        (ApiKey::FindCoordinator, 0, 4),
        (ApiKey::JoinGroup, 0, 9),
        (ApiKey::SyncGroup, 0, 5),
        (ApiKey::Heartbeat, 0, 4),
        (ApiKey::LeaveGroup, 0, 5),
        (ApiKey::OffsetCommit, 2, 9),
        (ApiKey::OffsetFetch, 1, 9),
        (ApiKey::OffsetDelete, 0, 0),
        (ApiKey::DescribeGroups, 0, 6),
        (ApiKey::ListGroups, 0, 5),
        (ApiKey::DeleteGroups, 0, 2),
        (ApiKey::ConsumerGroupHeartbeat, 0, 1),
        (ApiKey::ConsumerGroupDescribe, 0, 1),
        (ApiKey::SaslHandshake, 0, 1),
        (ApiKey::SaslAuthenticate, 0, 2),
        (ApiKey::CreateAcls, 1, 3),
        (ApiKey::DescribeAcls, 1, 3),
        (ApiKey::DeleteAcls, 1, 3),
        (ApiKey::DescribeUserScramCredentials, 0, 0),
        (ApiKey::AlterUserScramCredentials, 0, 0),
        (ApiKey::DescribeClientQuotas, 0, 1),
        (ApiKey::AlterClientQuotas, 0, 1),
    ];
    let mut driver = Driver::start();
    for version in 0..=4 {
        let response = driver.call(version, &api_versions("test"));
        assert_eq!(response.error_code, 0);
        for (api, lowest, highest) in needed {
            let range = response
                .api_keys
                .iter()
                .find(|range| range.api_key == api as i16)
                .unwrap();
            assert!(
                range.min_version == lowest && range.max_version >= highest,
                "{api:?}: {range:?}"
            );
        }
    }
}

#[test]
fn api_versions_from_the_future_gets_error_35_in_the_oldest_layout() {
    let driver = Driver::start();
    let mut socket = Socket::connect(&driver.address);
    let response = socket
        .send(&raw_frame(ApiKey::ApiVersions as i16, 99, &[0, 1, 1, 0]))
        .receive::<ApiVersionsRequest>(0);
    assert_eq!(response.error_code, code::UNSUPPORTED_VERSION);
    let own = response
        .api_keys
        .iter()
        .find(|range| range.api_key == ApiKey::ApiVersions as i16)
        .unwrap();
    assert!(own.min_version == 0 && own.max_version >= 4, "{own:?}");

    let retry = socket
        .send(&frame(3, &api_versions("test")))
        .receive::<ApiVersionsRequest>(3);
    assert_eq!(retry.error_code, 0);
}

#[test]
fn an_ill_formed_software_name_is_an_invalid_request() {
    let mut driver = Driver::start();
    for name in ["", "two words", "-dash"] {
        assert_eq!(
            driver.call(3, &api_versions(name)).error_code,
            code::INVALID_REQUEST,
            "{name:?}"
        );
    }
}

#[test]
fn what_is_not_served_closes_the_connection() {
    let driver = Driver::start();
    let empty_produce = [0, 1, 0, 0, 0, 0, 0, 0, 0, 0];
    for unserved in [
        raw_frame(9999, 0, &[]),
        raw_frame(ApiKey::Metadata as i16, 99, &[0, 0, 0, 0, 0]),
        raw_frame(ApiKey::Produce as i16, 2, &empty_produce),
    ] {
        Socket::connect(&driver.address)
            .send(&unserved)
            .assert_closed();
    }
}

#[test]
fn bytes_after_the_body_are_ignored() {
    let driver = Driver::start();
    let mut socket = Socket::connect(&driver.address);
    for version in [4, 12] {
        let padded = resized([frame(version, &MetadataRequest::default()), vec![1, 2, 3]].concat());
        assert_eq!(
            socket
                .send(&padded)
                .receive::<MetadataRequest>(version)
                .brokers
                .len(),
            1
        );
    }
}

#[test]
fn a_request_may_arrive_a_byte_at_a_time() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    let batch = Batch::of(&["slowly"]);
    let mut socket = Socket::connect(&driver.address);
    for byte in frame(PRODUCE, &topic.produce(&[(0, batch.encode())])) {
        socket.send(&[byte]);
    }
    socket.receive::<ProduceRequest>(PRODUCE);
    assert_eq!(driver.read_all(&topic, 0), [batch.stored_at(0)]);
}

#[test]
fn replies_keep_request_order_behind_a_waiting_fetch() {
    let mut driver = Driver::start();
    let (quiet, busy) = (driver.create(1, &[]), driver.create(4, &[]));
    let fetch = driver
        .client
        .send(FETCH, &quiet.fetch(&[(0, 0)]).with_max_wait_ms(300))
        .unwrap();
    let produces: Vec<_> = (0..40)
        .map(|n| {
            driver
                .client
                .send(
                    PRODUCE,
                    &busy.produce(&[(n % 4, Batch::of(&["v"]).encode())]),
                )
                .unwrap()
        })
        .collect();
    let metadata = driver.client.send(12, &busy.metadata(12)).unwrap();

    assert_eq!(
        batches(&driver.client.receive(fetch).unwrap().responses[0].partitions[0]),
        []
    );
    for (n, pending) in (0..).zip(produces) {
        let answer = &driver.client.receive(pending).unwrap().responses[0].partition_responses[0];
        assert_eq!(
            (answer.index, answer.error_code, answer.base_offset),
            (n % 4, 0, i64::from(n / 4))
        );
    }
    assert_eq!(
        driver.client.receive(metadata).unwrap().topics[0]
            .partitions
            .len(),
        4
    );
}

#[test]
fn acks_0_is_stored_and_gets_no_reply() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    let batch = Batch::of(&["unanswered"]);
    driver
        .client
        .send(PRODUCE, &topic.produce(&[(0, batch.encode())]).with_acks(0))
        .unwrap();
    let answer = driver.fetch_one(FETCH, &topic.fetch(&[(0, 0)]).with_max_wait_ms(FOR_EVER_MS));
    assert_eq!(batches(&answer), [batch.stored_at(0)]);
}

#[test]
fn a_failed_acks_0_produce_closes_the_connection() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    let good = Batch::of(&["v"]).encode();
    let mut corrupt = good.clone();
    *corrupt.last_mut().unwrap() ^= 1;
    let id = driver.new_producer_id();
    driver
        .produce(&topic, 0, &Batch::of(&["v"]).sequenced(id, 0, 0))
        .unwrap();
    let out_of_sequence = Batch::of(&["v"]).sequenced(id, 0, 5).encode();
    for request in [
        Topic::unknown().produce(&[(0, good)]),
        topic.produce(&[(0, corrupt)]),
        topic.produce(&[(0, out_of_sequence)]),
    ] {
        Socket::connect(&driver.address)
            .send(&frame(PRODUCE, &request.with_acks(0)))
            .assert_closed();
    }
    assert_eq!(driver.watermarks(&topic, 0), (0, 1));
}
