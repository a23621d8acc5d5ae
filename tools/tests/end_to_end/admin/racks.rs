//! Fetching from a follower in the consumer's rack.

use std::fs;
use std::time::Duration;

use kafka_protocol::messages::FetchRequest;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::batch::Batch;
use crate::broker::{eventually, wait_until};
use crate::cluster::PATIENT;
use crate::cluster::nodes::{ALL, Cluster, Role};
use crate::driver::{Driver, FETCH, FOR_EVER_MS, Topic, batches, code, text};

const BY_RACK: &str =
    "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector";

/// Node 1 is in rack `a`, 2 in `b` and 3 in `c`.
fn three_racks() -> Cluster {
    let settings =
        ["broker.rack=a", "broker.rack=b", "broker.rack=c"].map(|rack| [PATIENT, BY_RACK, rack]);
    Cluster::of(
        &settings
            .each_ref()
            .map(|settings| (Role::Both, &settings[..])),
    )
}

fn from(rack: &str, topic: &Topic, offset: i64) -> FetchRequest {
    topic.fetch(&[(0, offset)]).with_rack_id(text(rack))
}

/// The error code, the replica that is named instead, and the number of batches.
fn fetch(driver: &mut Driver, request: &FetchRequest) -> (i16, i32, usize) {
    let answer = driver.fetch_one(FETCH, request);
    (
        answer.error_code,
        answer.preferred_read_replica.0,
        batches(&answer).len(),
    )
}

#[test]
fn a_leader_names_a_follower_in_sync_which_shows_only_what_is_committed() {
    let mut cluster = three_racks();
    let topic = cluster.create(&[&ALL], &[]);
    let (mut leader, mut follower) = (cluster.leader(&topic, 0), cluster.driver(2));
    assert_eq!(leader.produce(&topic, 0, &Batch::of(&["first"])), Ok(0));
    for rack in ["", "a", "elsewhere"] {
        assert_eq!(fetch(&mut leader, &from(rack, &topic, 0)), (0, -1, 1));
    }
    let beyond = from("b", &topic, 9);
    assert_eq!(
        fetch(&mut leader, &beyond),
        (code::OFFSET_OUT_OF_RANGE, -1, 0)
    );
    assert_eq!(
        fetch(&mut follower, &beyond).0,
        code::NOT_LEADER_OR_FOLLOWER
    );
    assert_eq!(
        fetch(&mut follower, &from("", &topic, 0)).0,
        code::NOT_LEADER_OR_FOLLOWER
    );

    let waiting = |offset| from("b", &topic, offset).with_max_wait_ms(FOR_EVER_MS);
    assert_eq!(fetch(&mut leader, &waiting(0)), (0, 2, 0));
    assert_eq!(fetch(&mut follower, &waiting(0)), (0, -1, 1));
    assert_eq!(
        fetch(&mut leader, &waiting(0)),
        (0, -1, 1),
        "it came back empty-handed"
    );
    assert_eq!(fetch(&mut leader, &waiting(1)), (0, 2, 0));

    cluster.pause(3);
    let size = |cluster: &Cluster| {
        fs::metadata(&cluster.segments(2, &topic, 0)[0])
            .unwrap()
            .len()
    };
    let (before, second) = (size(&cluster), Batch::of(&["second"]).encode());
    let request = topic.produce(&[(0, second)]).with_acks(1);
    assert_eq!(leader.produce_one(9, &request).error_code, 0);
    wait_until("the follower to have it", || size(&cluster) > before);
    assert_eq!(fetch(&mut follower, &from("b", &topic, 1)), (0, -1, 0));
    let pending = follower.client.send(FETCH, &waiting(1)).unwrap();
    cluster.resume(3);
    let woken = follower.client.receive(pending).unwrap();
    let woken = &woken.responses[0].partitions[0];
    assert_eq!((woken.error_code, batches(woken).len()), (0, 1));

    cluster.terminate(2);
    cluster.wait_for(&topic, "a smaller ISR", |all| all[0].isr == [1, 3]);
    assert_eq!(fetch(&mut leader, &waiting(0)), (0, -1, 2));
}

#[test]
fn librdkafka_reads_from_its_own_rack_and_goes_on_when_that_fails() {
    let mut cluster = three_racks();
    let topic = cluster.create(&[&ALL], &[]);
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", cluster.bootstrap())
        .set("group.id", "unused")
        .set("enable.auto.commit", "false")
        .set("client.rack", "c")
        .set("topic.metadata.refresh.interval.ms", "500")
        .create()
        .unwrap();
    let mut assignment = TopicPartitionList::new();
    assignment
        .add_partition_offset(&topic.name, 0, Offset::Offset(0))
        .unwrap();
    let next = || {
        eventually("a record", || {
            Some(consumer.poll(Duration::from_millis(50))?.ok()?.offset())
        })
    };

    // Only the follower's copy is spoilt, in a way that shows who served it.
    let mut leader = cluster.leader(&topic, 0);
    assert_eq!(leader.produce(&topic, 0, &Batch::of(&["leader"])), Ok(0));
    let segment = &cluster.segments(3, &topic, 0)[0];
    let mut bytes = fs::read(segment).unwrap();
    let at = bytes.windows(6).position(|it| it == b"leader").unwrap();
    bytes[at..at + 6].copy_from_slice(b"nearby");
    fs::write(segment, bytes).unwrap();
    consumer.assign(&assignment).unwrap();
    let first = eventually("a record", || {
        consumer.poll(Duration::from_millis(50))?.ok()
    });
    assert_eq!(first.payload(), Some(&b"nearby"[..]));

    cluster.kill(&[3]);
    assert_eq!(leader.produce(&topic, 0, &Batch::of(&["more"])), Ok(1));
    assert_eq!(next(), 1);
}
