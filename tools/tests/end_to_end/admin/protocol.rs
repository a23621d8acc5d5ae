//! What one broker answers, at every version. These also run against Kafka.

use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::*;

use super::calls::*;
use crate::batch::Batch;
use crate::broker::wait_until;
use crate::driver::{Driver, Topic, code, text};

const SET_ON_TOPIC: i8 = 1;
const DEFAULT: i8 = 5;

fn node_id(driver: &mut Driver) -> i32 {
    driver.call(12, &MetadataRequest::default()).brokers[0]
        .node_id
        .0
}

/// Kafka applies a change a moment after answering.
#[track_caller]
fn expect(driver: &mut Driver, topic: &Topic, key: &str, value: &str, source: i8) {
    wait_until(&format!("{key}={value}"), || {
        driver.setting(of(topic), key) == Some((value.to_owned(), source))
    });
}

#[test]
fn an_incremental_change_touches_only_the_keys_that_it_names() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[("retention.ms", "70000"), ("segment.ms", "80000")]);
    for version in 0..=1 {
        let size = format!("500{version}");
        let asked = [
            ("max.message.bytes", SET, Some(&*size)),
            ("segment.ms", DELETE, None),
        ];
        let answer = driver
            .call(version, &edits(of(&topic), &asked))
            .responses
            .remove(0);
        assert_eq!(
            (
                answer.error_code,
                answer.resource_type,
                &*answer.resource_name
            ),
            (0, 2, &**topic.name)
        );
        expect(
            &mut driver,
            &topic,
            "max.message.bytes",
            &size,
            SET_ON_TOPIC,
        );
    }
    expect(&mut driver, &topic, "retention.ms", "70000", SET_ON_TOPIC);
    expect(&mut driver, &topic, "segment.ms", "604800000", DEFAULT);
    wait_until("the new limit to hold", || {
        driver.produce(&topic, 0, &Batch::sized(6000)) == Err(code::MESSAGE_TOO_LARGE)
    });

    let list = "leader.replication.throttled.replicas";
    for (operation, items, outcome) in [
        (APPEND, "0:1,0:2", "0:1,0:2"),
        (APPEND, "0:2,0:3", "0:1,0:2,0:3"),
        (SUBTRACT, "0:2,0:9", "0:1,0:3"),
    ] {
        assert_eq!(
            driver.edit(of(&topic), &[(list, operation, Some(items))]),
            0
        );
        expect(&mut driver, &topic, list, outcome, SET_ON_TOPIC);
    }
}

#[test]
fn alter_configs_replaces_all_of_a_topics_settings() {
    let mut driver = Driver::start();
    for version in 0..=2 {
        let topic = driver.create(1, &[("retention.ms", "70000")]);
        let config = alter_configs_request::AlterableConfig::default()
            .with_name(text("segment.ms"))
            .with_value(Some(text("80000")));
        let resource = alter_configs_request::AlterConfigsResource::default()
            .with_resource_type(2)
            .with_resource_name(topic.name.0.clone())
            .with_configs(vec![config]);
        let request = AlterConfigsRequest::default().with_resources(vec![resource]);
        assert_eq!(driver.call(version, &request).responses[0].error_code, 0);
        expect(&mut driver, &topic, "segment.ms", "80000", SET_ON_TOPIC);
        expect(&mut driver, &topic, "retention.ms", "604800000", DEFAULT);
    }
}

#[test]
fn a_change_that_is_bad_or_only_validated_changes_nothing() {
    let mut driver = Driver::start();
    let (topic, unknown) = (driver.create(1, &[]), Topic::unknown());
    let good = ("segment.ms", SET, Some("80000"));
    let throttled = "leader.replication.throttled.replicas";
    let cases = [
        (("retention.ms", SET, Some("soon")), code::INVALID_CONFIG),
        (("colour", SET, Some("red")), code::INVALID_CONFIG),
        (("retention.ms", APPEND, Some("1")), code::INVALID_CONFIG),
        ((throttled, SET, Some("0-1")), code::INVALID_CONFIG),
        (("retention.ms", SET, None), code::INVALID_REQUEST),
        (good, code::INVALID_REQUEST),
    ];
    let codes = cases.map(|(bad, _)| driver.edit(of(&topic), &[good, bad]));
    assert_eq!(codes, cases.map(|(_, code)| code));
    assert_eq!(
        driver.edit(of(&unknown), &[good]),
        code::UNKNOWN_TOPIC_OR_PARTITION
    );

    let too_long = [0, 1].map(|half| {
        let items = Vec::from_iter((1000..4000).map(|id| format!("{half}:{id}"))).join(",");
        driver.edit(of(&topic), &[(throttled, APPEND, Some(&items))])
    });
    assert_eq!(too_long, [0, code::INVALID_CONFIG]);

    let mut request = edits(of(&topic), &[good]).with_validate_only(true);
    assert_eq!(driver.call(1, &request).responses[0].error_code, 0);
    request.validate_only = false;
    request.resources.push(request.resources[0].clone());
    assert_eq!(
        driver.call(1, &request).responses[0].error_code,
        code::INVALID_REQUEST
    );

    driver.set(of(&topic), "retention.ms", "70000");
    expect(&mut driver, &topic, "retention.ms", "70000", SET_ON_TOPIC);
    expect(&mut driver, &topic, "segment.ms", "604800000", DEFAULT);
}

#[test]
fn a_broker_refuses_what_it_cannot_change_live() {
    let mut driver = Driver::start();
    let id = node_id(&mut driver).to_string();
    let cases = [
        (broker(&id), "node.id", "7", code::INVALID_REQUEST),
        (
            CLUSTER,
            "auto.create.topics.enable",
            "false",
            code::INVALID_REQUEST,
        ),
        (
            broker("4242"),
            "log.retention.ms",
            "7",
            code::INVALID_REQUEST,
        ),
        (
            broker("first"),
            "log.retention.ms",
            "7",
            code::INVALID_REQUEST,
        ),
        (
            broker(&id),
            "min.insync.replicas",
            "1",
            code::INVALID_CONFIG,
        ),
        (CLUSTER, "log.retention.ms", "soon", code::INVALID_REQUEST),
    ];
    let codes = cases.map(|(whose, key, value, _)| driver.edit(whose, &[(key, SET, Some(value))]));
    assert_eq!(codes, cases.map(|case| case.3));
}

fn more(topic: &Topic, count: i32, replicas: Option<&[&[i32]]>) -> CreatePartitionsRequest {
    let list = |ids: &&[i32]| CreatePartitionsAssignment::default().with_broker_ids(brokers(ids));
    let topic = CreatePartitionsTopic::default()
        .with_name(topic.name.clone())
        .with_count(count)
        .with_assignments(replicas.map(|lists| lists.iter().map(list).collect()));
    CreatePartitionsRequest::default()
        .with_topics(vec![topic])
        .with_timeout_ms(60_000)
}

#[test]
fn new_partitions_serve_and_old_ones_keep_their_records() {
    let mut driver = Driver::start();
    let (topic, id) = (driver.create(1, &[]), node_id(&mut driver));
    assert_eq!(driver.produce(&topic, 0, &Batch::of(&["old"])), Ok(0));
    for version in 0..=3 {
        let (index, given): (i32, &[&[i32]]) = (i32::from(version) + 1, &[&[id]]);
        let request = more(&topic, index + 1, Some(given).filter(|_| version % 2 == 0));
        assert_eq!(driver.call(version, &request).results[0].error_code, 0);
        wait_until("the partition to serve", || {
            driver.produce(&topic, index, &Batch::of(&["new"])) == Ok(0)
        });
    }
    assert_eq!(driver.watermarks(&topic, 0), (0, 1));

    let cases = [
        (more(&topic, 9, None).with_validate_only(true), 0),
        (more(&topic, 5, None), code::INVALID_PARTITIONS),
        (more(&topic, -1, None), code::INVALID_PARTITIONS),
        (
            more(&topic, 7, Some(&[&[id]])),
            code::INVALID_REPLICA_ASSIGNMENT,
        ),
        (
            more(&topic, 6, Some(&[&[4242]])),
            code::INVALID_REPLICA_ASSIGNMENT,
        ),
        (
            more(&topic, 6, Some(&[&[id, id]])),
            code::INVALID_REPLICA_ASSIGNMENT,
        ),
        (
            more(&Topic::unknown(), 2, None),
            code::UNKNOWN_TOPIC_OR_PARTITION,
        ),
    ];
    let codes = cases
        .each_ref()
        .map(|(request, _)| driver.call(3, request).results[0].error_code);
    assert_eq!(codes, cases.map(|(_, code)| code));
    assert_eq!(driver.describe(&topic).partitions.len(), 5);
}

#[test]
fn needless_and_impossible_elections_and_reassignments_are_refused() {
    let mut driver = Driver::start();
    let (topic, id) = (driver.create(1, &[]), node_id(&mut driver));
    let unknown = Topic::unknown();
    assert_eq!(driver.elect(PREFERRED, &topic, 0), ELECTION_NOT_NEEDED);
    assert_eq!(driver.elect(UNCLEAN, &topic, 0), ELECTION_NOT_NEEDED);
    for (topic, index) in [(&topic, 1), (&topic, -1), (&unknown, 0)] {
        assert_eq!(
            driver.elect(PREFERRED, topic, index),
            code::UNKNOWN_TOPIC_OR_PARTITION
        );
        assert_eq!(
            driver.reassign(topic, index, Some(&[id])),
            code::UNKNOWN_TOPIC_OR_PARTITION
        );
    }
    for version in 0..=2 {
        let all = driver.call(
            version,
            &ElectLeadersRequest::default().with_topic_partitions(None),
        );
        let mut topics = all.replica_election_results.iter();
        assert!(all.error_code == 0 && topics.all(|it| it.partition_result.is_empty()));
    }

    for replicas in [&[][..], &[id, id], &[id, 4242], &[-1]] {
        assert_eq!(
            driver.reassign(&topic, 0, Some(replicas)),
            code::INVALID_REPLICA_ASSIGNMENT
        );
    }
    assert_eq!(
        driver.reassign(&topic, 0, None),
        NO_REASSIGNMENT_IN_PROGRESS
    );
    let same = driver.call(0, &reassignment(&topic, 0, Some(&[id])));
    assert_eq!(same.responses[0].partitions[0].error_code, 0);
    assert!(driver.reassignments().is_empty());
    assert_eq!(driver.unregister(4242), BROKER_ID_NOT_REGISTERED);
}

#[test]
fn log_dirs_give_the_size_of_each_replica_that_is_asked_about() {
    let mut driver = Driver::start();
    let (topic, batch) = (driver.create(3, &[]), Batch::sized(5000));
    assert_eq!(driver.produce(&topic, 1, &batch), Ok(0));
    let asked = DescribableLogDirTopic::default()
        .with_topic(topic.name.clone())
        .with_partitions(vec![1, 2, 2, 7]);
    let size = batch.encode().len() as i64;
    let cases = [
        (Some(vec![asked]), &[(1, size), (2, 0)][..]),
        (None, &[(0, 0), (1, size), (2, 0)]),
        (Some(Vec::new()), &[]),
    ];
    for version in 1..=4 {
        for (topics, expected) in &cases {
            let request = DescribeLogDirsRequest::default().with_topics(topics.clone());
            let folder = driver.call(version, &request).results.remove(0);
            assert!(folder.error_code == 0 && folder.log_dir.starts_with('/'));
            assert_eq!(folder.total_bytes > folder.usable_bytes, version == 4);
            let own = folder.topics.iter().filter(|it| it.name == topic.name);
            let replicas = own.flat_map(|it| &it.partitions);
            let mut sizes =
                Vec::from_iter(replicas.map(|it| (it.partition_index, it.partition_size)));
            sizes.sort_unstable();
            assert_eq!(sizes, *expected);
        }
    }
}

#[test]
fn a_single_node_describes_itself_as_the_quorums_only_voter() {
    let mut driver = Driver::start();
    let id = node_id(&mut driver);
    for version in 0..=2 {
        let response = driver.call(version, &quorum_request("__cluster_metadata"));
        let quorum = &response.topics[0].partitions[0];
        let [voter] = &quorum.current_voters[..] else {
            panic!("{response:?}");
        };
        assert_eq!(
            (quorum.error_code, quorum.leader_id.0, voter.replica_id.0),
            (0, id, id)
        );
        assert!(quorum.high_watermark > 0 && voter.log_end_offset >= quorum.high_watermark);
        assert_eq!(voter.last_caught_up_timestamp > 0, version > 0);
        assert_eq!(response.nodes.len(), usize::from(version == 2));
    }
    let other = driver.call(2, &quorum_request("other"));
    let within = other.topics.first().map(|it| it.partitions[0].error_code);
    assert_eq!(
        (other.error_code, within),
        (0, Some(code::UNKNOWN_TOPIC_OR_PARTITION))
    );
}
