//! Our own transactional producer.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use penstock_client::{TransactionError, Transactor};

use super::fixture::{Fixture, READ_COMMITTED, SETTINGS, TRANSACTION_KEY, coordinator, visible};
use crate::broker::{PATIENCE, eventually};
use crate::cluster::nodes::Cluster;
use crate::driver::FETCH;

fn to_both(value: &'static str) -> [(i32, Bytes); 2] {
    [0, 1].map(|partition| (partition, Bytes::from(value)))
}

#[test]
fn it_commits_and_aborts_until_it_is_fenced() {
    let mut fixture = Fixture::new();
    let (address, topic) = (
        fixture.driver.address.clone(),
        fixture.topic.name.to_string(),
    );
    let mut producer = Transactor::init(&address, &topic, PATIENCE).unwrap();
    producer.commit().unwrap();
    producer.send(&topic, &to_both("aborted")).unwrap();
    producer.abort().unwrap();
    producer.send(&topic, &to_both("first")).unwrap();
    producer.send(&topic, &to_both("second")).unwrap();
    producer.commit().unwrap();
    producer.send(&topic, &to_both("fenced")).unwrap();

    Transactor::init(&address, &topic, PATIENCE).unwrap();
    assert!(matches!(
        producer.commit(),
        Err(TransactionError::Refused(ResponseError::ProducerFenced))
    ));
    for partition in [0, 1] {
        fixture.wait_until_stable(partition);
        assert_eq!(fixture.visible(partition), ["first", "second"]);
    }
}

#[test]
fn it_will_not_commit_the_rest_of_a_transaction_that_lost_a_record() {
    let fixture = Fixture::new();
    let topic = fixture.topic.name.as_str();
    let mut producer = Transactor::init(&fixture.driver.address, topic, PATIENCE).unwrap();
    let records = [(0, Bytes::from("small")), (1, vec![0; 2 << 20].into())];
    assert!(matches!(
        producer.send(topic, &records),
        Err(TransactionError::Refused(ResponseError::MessageTooLarge))
    ));
    assert!(matches!(producer.commit(), Err(TransactionError::Spent)));
}

#[test]
fn its_transaction_outlives_the_coordinator_and_a_leader() {
    let mut cluster = Cluster::start(&SETTINGS);
    let topic = cluster.create(&[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]], &[]);
    let to_all = |value: &'static str| [0, 1, 2].map(|index| (index, Bytes::from(value)));
    let doomed = coordinator(&cluster[1].address(), TRANSACTION_KEY, "id");
    // It is told only of the node that will die.
    let mut producer = Transactor::init(&cluster[doomed].address(), "id", PATIENCE).unwrap();
    producer.send(&topic.name, &to_all("before")).unwrap();
    cluster.kill(&[doomed]);
    producer.send(&topic.name, &to_all("after")).unwrap();
    producer.commit().unwrap();
    for partition in 0..3 {
        let request = (topic.fetch(&[(partition, 0)])).with_isolation_level(READ_COMMITTED);
        let values = eventually("the marker", || {
            let answer = cluster.leader(&topic, partition).fetch_one(FETCH, &request);
            (answer.last_stable_offset > 0).then(|| visible(&answer))
        });
        assert_eq!(values, ["before", "after"]);
    }
}
