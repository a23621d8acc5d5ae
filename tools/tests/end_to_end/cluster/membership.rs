//! Roles, joining, placement, and requests that any node takes.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{CreateTopicsRequest, DescribeConfigsRequest, MetadataRequest};

use super::PATIENT;
use super::nodes::{ALL, Cluster, Role, others};
use super::writer::Writer;
use crate::batch::Batch;
use crate::broker::wait_until;
use crate::driver::{Driver, Topic, code};

fn setting(driver: &mut Driver, topic: &Topic, key: &str) -> String {
    const TOPIC: i8 = 2;
    let resource = DescribeConfigsResource::default()
        .with_resource_type(TOPIC)
        .with_resource_name(topic.name.0.clone())
        .with_configuration_keys(None);
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
    let configs = driver.call(4, &request).results.remove(0).configs;
    let config = configs.into_iter().find(|config| &*config.name == key);
    config.unwrap().value.unwrap().to_string()
}

fn brokers(driver: &mut Driver) -> BTreeSet<(i32, String)> {
    let known = driver.call(12, &MetadataRequest::default()).brokers;
    BTreeSet::from_iter(
        known
            .iter()
            .map(|b| (b.node_id.0, format!("{}:{}", b.host, b.port))),
    )
}

#[test]
fn any_node_answers_metadata_and_takes_admin_requests() {
    let cluster = Cluster::start(&[PATIENT]);
    let everyone = BTreeSet::from(ALL.map(|id| (id, cluster[id].address())));
    let (mut cluster_ids, mut producer_ids) = (BTreeSet::new(), BTreeSet::new());
    for id in ALL {
        let (mut driver, mut next) = (cluster.driver(id), cluster.driver(id % 3 + 1));
        assert_eq!(brokers(&mut driver), everyone);
        let metadata = driver.call(12, &MetadataRequest::default());
        assert!(ALL.contains(&metadata.controller_id));
        cluster_ids.insert(metadata.cluster_id.unwrap());
        producer_ids.insert(driver.new_producer_id());

        let creatable = Topic::unknown().creatable(3, &[("retention.ms", "123456")]);
        let topic = cluster.create_through(id, creatable.with_replication_factor(-1));
        let partitions = cluster.wait_until_in_sync(&topic);
        assert!(partitions.iter().all(|one| one.isr == ALL));
        assert_eq!(
            BTreeSet::from_iter(partitions.iter().map(|one| one.leader)),
            ALL.into()
        );
        assert_eq!(setting(&mut next, &topic, "retention.ms"), "123456");
        assert_eq!(setting(&mut next, &topic, "min.insync.replicas"), "2");
        let again = next.try_create(7, topic.creatable(1, &[]));
        assert_eq!(again.error_code, code::TOPIC_ALREADY_EXISTS);
        let too_many = Topic::unknown()
            .creatable(1, &[])
            .with_replication_factor(4);
        assert_eq!(
            driver.try_create(7, too_many).error_code,
            code::INVALID_REPLICATION_FACTOR
        );

        next.delete(&topic);
        driver.wait_until_gone(&topic);
        wait_until("every replica's folder to go", || {
            !ALL.iter()
                .any(|&id| cluster[id].partition_folder(&topic.name, 0).exists())
        });
    }
    assert_eq!((cluster_ids.len(), producer_ids.len()), (1, 3));
}

#[test]
fn a_broker_that_does_not_vote_joins_and_replicas_spread_over_racks() {
    let (east, west) = ([PATIENT, "broker.rack=east"], [PATIENT, "broker.rack=west"]);
    let mut cluster = Cluster::of(&[&east[..], &east, &west].map(|rack| (Role::Both, rack)));
    let earlier = cluster.create(&[&ALL], &[]);
    // It is told of one voter only, and not of the leader.
    let seed = cluster.voter_address(others(cluster.quorum_leader())[0]);
    let seed = format!("controller.quorum.bootstrap.servers={seed}");
    let joiner = cluster.join(&[west[0], west[1], "controller.quorum.voters", &seed]);
    cluster.wait_until_in_sync(&earlier);
    let known = cluster
        .driver(joiner)
        .call(12, &MetadataRequest::default())
        .brokers;
    let racks = Vec::from_iter(known.iter().map(|broker| broker.rack.as_deref().unwrap()));
    assert_eq!(racks, ["east", "east", "west", "west"]);

    let creatable = Topic::unknown()
        .creatable(8, &[])
        .with_replication_factor(2);
    let topic = cluster.create_through(joiner, creatable);
    let partitions = cluster.wait_until_in_sync(&topic);
    for (index, partition) in (0..).zip(&partitions) {
        assert!(matches!(partition.isr[..], [1 | 2, 3 | 4]), "{partition:?}");
        let mut leader = cluster.leader(&topic, index);
        assert_eq!(leader.produce(&topic, index, &Batch::of(&["v"])), Ok(0));
    }
    for id in 1..=4 {
        assert_eq!(partitions.iter().filter(|one| one.leader == id).count(), 2);
    }
    cluster.wait_until_identical(&topic);

    cluster.kill(&[joiner]);
    (0..8).for_each(|index| assert_eq!(cluster.values(&topic, index), ["v"]));
}

#[test]
fn controller_only_nodes_hold_no_data_and_partitions_serve_while_they_are_down() {
    let (controller, broker) = (
        (Role::Controller, &[PATIENT][..]),
        (Role::Broker, &[PATIENT][..]),
    );
    let mut cluster = Cluster::of(&[controller, controller, controller, broker, broker]);
    let both = BTreeSet::from([4, 5].map(|id| (id, cluster[id].address())));
    assert_eq!(brokers(&mut cluster.driver(4)), both);
    let three = Topic::unknown()
        .creatable(1, &[])
        .with_replication_factor(3);
    let refusal = cluster.driver(5).try_create(7, three);
    assert_eq!(refusal.error_code, code::INVALID_REPLICATION_FACTOR);
    let topic = cluster.create(&[&[4, 5]], &[("min.insync.replicas", "2")]);

    cluster.kill(&ALL);
    let mut leader = cluster.leader(&topic, 0);
    assert_eq!(leader.produce(&topic, 0, &Batch::of(&["no quorum"])), Ok(0));
    assert_eq!(cluster.values(&topic, 0), ["no quorum"]);
    cluster.wait_until_identical(&topic);

    cluster.restart(&ALL);
    cluster.create(&[&[5, 4]], &[]);
    cluster.kill(&[4]);
    assert_eq!(cluster.values(&topic, 0), ["no quorum"]);
    cluster.terminate(1);
}

#[test]
fn the_last_voter_serves_its_partitions_long_after_its_session_has_run_out() {
    let mut cluster = Cluster::of(&[
        (Role::Both, &["broker.session.timeout.ms=1000"]),
        (Role::Controller, &["broker.session.timeout.ms=1000"]),
        (Role::Controller, &["broker.session.timeout.ms=1000"]),
    ]);
    let topic = cluster.create(&[&[1]], &[]);
    cluster.kill(&[2, 3]);
    // The wait for this refusal outlasts the session.
    let request = CreateTopicsRequest::default()
        .with_topics(vec![Topic::unknown().creatable(1, &[])])
        .with_timeout_ms(2000);
    let mut driver = cluster.driver(1);
    assert_eq!(
        driver.call(7, &request).topics[0].error_code,
        code::REQUEST_TIMED_OUT
    );
    assert_eq!(driver.produce(&topic, 0, &Batch::of(&["v"])), Ok(0));
    assert_eq!(cluster.values(&topic, 0), ["v"]);
}

#[test]
fn nodes_with_different_shards_and_back_ends_replicate_to_one_another() {
    let mut cluster = Cluster::of(&[
        (Role::Both, &["num.shards=1"]),
        (Role::Both, &["num.shards=2", "io.backend=epoll"]),
        (
            Role::Both,
            &["num.shards=3", "replica.zero.copy.min.bytes=0"],
        ),
    ]);
    assert_eq!(cluster[2].count_in_log(&["I/O back end: epoll"]), 1);
    let writer = Writer::start(&cluster);
    cluster.terminate(1);
    writer.wait_for_progress();
    cluster.restart(&[1]);
    writer.verify(&cluster);
}
