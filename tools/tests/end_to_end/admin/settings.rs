//! What live settings do, and where they apply.

use std::thread;

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::{CreatePartitionsRequest, MetadataRequest};

use super::calls::*;
use crate::batch::Batch;
use crate::broker::{Broker, wait_until};
use crate::cluster::PATIENT;
use crate::cluster::nodes::{ALL, Cluster};
use crate::driver::{Driver, Topic, code};
use crate::image::Image;

const LAZY: &str = "9223372036854775807";

#[test]
fn a_topic_comes_before_its_broker_the_cluster_and_the_start_and_all_outlast_a_restart() {
    let mut node = Broker::start(&["message.max.bytes=1000"]);
    let mut driver = Driver::connect(&node.address());
    let topic = driver.create(1, &[]);
    let check = |driver: &mut Driver, limit: usize, source: i8| {
        let found = driver.setting(of(&topic), "max.message.bytes");
        assert_eq!(found, Some((limit.to_string(), source)));
        assert!(
            driver
                .produce(&topic, 0, &Batch::sized(limit - 200))
                .is_ok()
        );
        assert_eq!(
            driver.produce(&topic, 0, &Batch::sized(limit)),
            Err(code::MESSAGE_TOO_LARGE)
        );
    };
    let layers = [
        (CLUSTER, "message.max.bytes", 2000, 3),
        (broker("1"), "message.max.bytes", 3000, 2),
        (of(&topic), "max.message.bytes", 4000, 1),
    ];
    for (whose, key, limit, source) in layers {
        driver.set(whose, key, &limit.to_string());
        check(&mut driver, limit, source);
    }
    node.kill();
    node.restart(&[]);
    let mut driver = Driver::connect(&node.address());
    for (whose, key, limit, source) in layers.into_iter().rev() {
        assert_eq!(
            driver.setting(whose, key),
            Some((limit.to_string(), source))
        );
        check(&mut driver, limit, source);
        driver.unset(whose, key);
    }
    check(&mut driver, 1000, 4);
    assert_eq!(driver.setting(CLUSTER, "message.max.bytes"), None);
}

#[test]
fn concurrent_changes_to_one_topic_all_take_effect() {
    let mut driver = Driver::start();
    let (topic, address) = (&driver.create(1, &[]), &driver.address.clone());
    let list = "follower.replication.throttled.replicas";
    thread::scope(|scope| {
        for writer in 0..4 {
            scope.spawn(move || {
                let mut driver = Driver::connect(address);
                for item in (0..5).map(|number| format!("{writer}:{number}")) {
                    assert_eq!(driver.edit(of(topic), &[(list, APPEND, Some(&item))]), 0);
                }
            });
        }
    });
    let (items, _) = driver.setting(of(topic), list).unwrap();
    assert_eq!(items.split(',').count(), 20);
}

#[test]
fn an_internal_topic_gains_no_partitions_and_no_topic_gains_billions() {
    let node = Broker::start(&["offsets.topic.num.partitions=2"]);
    let mut driver = Driver::connect(&node.address());
    let offsets = Topic::named("__consumer_offsets");
    let create: MetadataRequest = offsets.metadata(12).with_allow_auto_topic_creation(true);
    assert_eq!(driver.call(12, &create).topics[0].partitions.len(), 2);
    const POLICY_VIOLATION: i16 = 44;
    let topics = [(offsets, 3), (driver.create(1, &[]), i32::MAX)].map(|(topic, count)| {
        let asked = CreatePartitionsTopic::default().with_name(topic.name);
        asked.with_count(count).with_assignments(None)
    });
    let response = driver.call(
        3,
        &CreatePartitionsRequest::default().with_topics(topics.into()),
    );
    let codes = Vec::from_iter(response.results.iter().map(|it| it.error_code));
    assert_eq!(codes, [code::INVALID_REQUEST, POLICY_VIOLATION]);
}

#[test]
fn a_stricter_flush_policy_saves_the_backlog_and_what_follows_from_a_power_cut() {
    let Some(mut image) = Image::mount_or_skip() else {
        return;
    };
    let mut node = Broker::start_in(&image.root(), &["log.dir.reserved.bytes=1048576"]);
    let mut driver = Driver::connect(&node.address());
    let topic = driver.create(1, &[("flush.messages", LAZY)]);
    let batch = Batch::sized(10_000);
    assert_eq!(driver.produce(&topic, 0, &batch), Ok(0));
    driver.unset(of(&topic), "flush.messages");
    assert_eq!(driver.watermarks(&topic, 0), (0, 1), "nothing is un-held");
    assert_eq!(driver.produce(&topic, 0, &batch), Ok(1));
    driver.set(CLUSTER, "log.flush.interval.messages", LAZY);
    assert_eq!(driver.produce(&topic, 0, &batch), Ok(2));

    node.kill();
    image.cut_power();
    node.restart(&[]);
    let mut driver = Driver::connect(&node.address());
    driver.wait_for_topic(&topic);
    assert_eq!(driver.watermarks(&topic, 0), (0, 2));
    drop(node);
}

#[test]
fn every_replica_follows_a_change_and_the_minimum_isr_moves_with_it() {
    let mut cluster = Cluster::start(&[PATIENT]);
    let topic = cluster.create(&[&ALL], &[]);
    cluster.driver(2).set(of(&topic), "segment.bytes", "1024");
    for id in ALL {
        wait_until("every broker to know", || {
            cluster.driver(id).setting(of(&topic), "segment.bytes") == Some(("1024".into(), 1))
        });
    }
    let (mut leader, batch) = (cluster.leader(&topic, 0), Batch::sized(700));
    (0..3).for_each(|offset| assert_eq!(leader.produce(&topic, 0, &batch), Ok(offset)));
    assert_eq!(ALL.map(|id| cluster.segments(id, &topic, 0).len()), [3; 3]);

    cluster.terminate(3);
    assert_eq!(leader.produce(&topic, 0, &batch), Ok(3));
    leader.set(CLUSTER, "min.insync.replicas", "3");
    assert_eq!(
        leader.produce(&topic, 0, &batch),
        Err(code::NOT_ENOUGH_REPLICAS)
    );
    leader.set(of(&topic), "min.insync.replicas", "2");
    assert_eq!(leader.produce(&topic, 0, &batch), Ok(4));
}
