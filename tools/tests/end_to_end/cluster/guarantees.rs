//! What an acknowledgement waits for, and who may lead.

use kafka_protocol::messages::FetchRequest;

use super::PATIENT;
use super::nodes::{Cluster, others};
use crate::batch::Batch;
use crate::driver::{Driver, FETCH, FOR_EVER_MS, PRODUCE, Topic, batches, code};

/// The error code and offset for one record in partition 0.
fn produce(driver: &mut Driver, topic: &Topic, value: &str, acks: i16) -> (i16, i64) {
    let request = topic.produce(&[(0, Batch::of(&[value]).encode())]);
    let answer = driver.produce_one(PRODUCE, &request.with_acks(acks));
    (answer.error_code, answer.base_offset)
}

#[test]
fn acks_all_and_consumers_wait_for_a_paused_follower_and_acks_1_does_not() {
    let mut cluster = Cluster::start(&[PATIENT, "replica.lag.time.max.ms=600000"]);
    let topic = cluster.create(&[&[1, 2, 3]], &[]);
    let mut leader = cluster.leader(&topic, 0);
    assert_eq!(produce(&mut leader, &topic, "before", -1), (0, 0));
    cluster.pause(3);

    assert_eq!(produce(&mut leader, &topic, "one", 1), (0, 1));
    let all = |value| topic.produce(&[(0, Batch::of(&[value]).encode())]);
    let answer = leader.produce_one(PRODUCE, &all("impatient").with_timeout_ms(500));
    assert_eq!(answer.error_code, code::REQUEST_TIMED_OUT);
    assert_eq!(cluster.values(&topic, 0), ["before"]);

    let waiting = leader.client.send(PRODUCE, &all("patient")).unwrap();
    let mut consumer = cluster.driver(1);
    let fetch = topic.fetch(&[(0, 1)]).with_max_wait_ms(FOR_EVER_MS);
    let polling = consumer.client.send::<FetchRequest>(FETCH, &fetch).unwrap();
    cluster.resume(3);
    let response = leader.client.receive(waiting).unwrap();
    let answer = &response.responses[0].partition_responses[0];
    assert_eq!((answer.error_code, answer.base_offset), (0, 3));
    let response = consumer.client.receive(polling).unwrap();
    assert_eq!(
        batches(&response.responses[0].partitions[0])[0].base_offset,
        1
    );
    assert_eq!(
        cluster.values(&topic, 0),
        ["before", "one", "impatient", "patient"]
    );
}

#[test]
fn a_lagging_follower_leaves_the_isr_and_writes_need_the_minimum_until_it_is_back() {
    let mut cluster = Cluster::start(&[PATIENT, "replica.lag.time.max.ms=2000"]);
    let laggard = others(cluster.quorum_leader())[0];
    let [first, second] = others(laggard);
    let replicas: &[&[i32]] = &[&[first, second, laggard]];
    let lenient = cluster.create(replicas, &[]);
    let strict = cluster.create(replicas, &[("min.insync.replicas", "3")]);
    let (mut leader, mut other) = (cluster.leader(&strict, 0), cluster.driver(first));
    assert_eq!(produce(&mut leader, &strict, "before", -1), (0, 0));
    cluster.pause(laggard);

    let request = lenient.produce(&[(0, Batch::of(&["v"]).encode())]);
    let waiting = other.client.send(PRODUCE, &request).unwrap();
    let appended = produce(&mut leader, &strict, "appended", -1);
    assert_eq!(appended, (code::NOT_ENOUGH_REPLICAS_AFTER_APPEND, -1));
    let refused = produce(&mut leader, &strict, "refused", -1);
    assert_eq!(refused, (code::NOT_ENOUGH_REPLICAS, -1));
    assert_eq!(produce(&mut leader, &strict, "one", 1), (0, 2));
    assert_eq!(cluster.values(&strict, 0), ["before"]);
    let response = other.client.receive(waiting).unwrap();
    assert_eq!(response.responses[0].partition_responses[0].error_code, 0);
    for topic in [&strict, &lenient] {
        cluster.wait_for(topic, "a smaller ISR", |all| all[0].isr == [first, second]);
    }

    cluster.resume(laggard);
    cluster.wait_until_in_sync(&strict);
    assert_eq!(produce(&mut leader, &strict, "after", -1), (0, 3));
    assert_eq!(
        cluster.values(&strict, 0),
        ["before", "appended", "one", "after"]
    );
    cluster.wait_until_identical(&strict);
    cluster.wait_until_identical(&lenient);
    assert_eq!(cluster.count_in_logs(&["is fenced"]), 0);
}

#[test]
fn a_new_leader_knows_the_old_ones_duplicates_and_where_its_epoch_ended() {
    let mut cluster = Cluster::start(&[PATIENT]);
    let topic = cluster.create(&[&[1, 2, 3]], &[]);
    let mut old = cluster.leader(&topic, 0);
    let producer = old.new_producer_id();
    let batch = |sequence| Batch::of(&["a", "b"]).sequenced(producer, 0, sequence);
    let refusal = Err(code::NOT_LEADER_OR_FOLLOWER);
    assert_eq!(cluster.driver(2).produce(&topic, 0, &batch(0)), refusal);
    assert_eq!(old.produce(&topic, 0, &batch(0)), Ok(0));
    assert_eq!(old.produce(&topic, 0, &batch(2)), Ok(2));
    cluster.kill(&[1]);

    let mut new = cluster.leader(&topic, 0);
    assert_eq!(new.watermarks(&topic, 0), (0, 4));
    assert_eq!(new.produce(&topic, 0, &batch(2)), Ok(2));
    let gap = Err(code::OUT_OF_ORDER_SEQUENCE_NUMBER);
    assert_eq!(new.produce(&topic, 0, &batch(6)), gap);
    assert_eq!(new.produce(&topic, 0, &batch(4)), Ok(4));
    let epoch = new.describe(&topic).partitions[0].leader_epoch;
    assert_eq!(new.end_of_epoch(4, &topic, epoch, 0), (0, 0, 4));
    assert_eq!(
        new.end_of_epoch(4, &topic, 0, 0).0,
        code::FENCED_LEADER_EPOCH
    );
}

#[test]
fn a_replica_that_lacks_records_leads_only_where_unclean_election_is_on() {
    let mut cluster = Cluster::start(&[PATIENT]);
    let safe = cluster.create(&[&[1, 2]], &[]);
    let risky = cluster.create(&[&[1, 2]], &[("unclean.leader.election.enable", "true")]);
    let mut leader = cluster.driver(1);
    for topic in [&safe, &risky] {
        assert_eq!(produce(&mut leader, topic, "on both", -1), (0, 0));
    }
    cluster.kill(&[2]);
    for topic in [&safe, &risky] {
        assert_eq!(produce(&mut leader, topic, "on one", -1), (0, 1));
    }
    cluster.kill(&[1]);
    cluster.restart(&[2]);

    assert_eq!(
        produce(&mut cluster.leader(&risky, 0), &risky, "instead", -1),
        (0, 1)
    );
    cluster[2].wait_for_log(&["ERROR", "unclean election", &risky.name]);
    cluster.wait_for(&safe, "no leader", |all| all[0].leader == -1);
    let refused = produce(&mut cluster.driver(2), &safe, "refused", 1);
    assert_eq!(refused, (code::NOT_LEADER_OR_FOLLOWER, -1));

    cluster.restart(&[1]);
    cluster[1].wait_for_log(&["truncating", &risky.name]);
    for (topic, second) in [(&safe, "on one"), (&risky, "instead")] {
        cluster.wait_until_identical(topic);
        assert_eq!(cluster.values(topic, 0), ["on both", second]);
    }
    assert_eq!(cluster.count_in_logs(&["unclean election", &safe.name]), 0);
}
