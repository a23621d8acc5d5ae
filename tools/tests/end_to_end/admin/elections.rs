//! Elections that an operator orders.

use kafka_protocol::messages::ElectLeadersRequest;

use super::calls::*;
use crate::batch::Batch;
use crate::broker::wait_until;
use crate::cluster::PATIENT;
use crate::cluster::nodes::Cluster;
use crate::cluster::writer::Writer;

#[test]
fn a_preferred_election_returns_leadership_under_load_once_the_replica_is_in_sync() {
    let mut cluster = Cluster::start(&[PATIENT]);
    let writer = Writer::start(&cluster);
    let (topic, mut driver) = (writer.topic.clone(), cluster.driver(2));
    cluster.terminate(1);
    assert_eq!(
        driver.elect(PREFERRED, &topic, 0),
        PREFERRED_LEADER_NOT_AVAILABLE
    );
    cluster.restart(&[1]);
    assert_ne!(cluster.wait_until_in_sync(&topic)[0].leader, 1);

    let all = driver.call(
        2,
        &ElectLeadersRequest::default().with_topic_partitions(None),
    );
    let [elected] = &all.replica_election_results[0].partition_result[..] else {
        panic!("{all:?}");
    };
    assert_eq!((elected.partition_id, elected.error_code), (0, 0));
    assert_eq!(driver.describe(&topic).partitions[0].leader_id, 1);
    writer.verify(&cluster);
}

#[test]
fn a_partition_that_waits_for_a_lost_replica_is_freed_by_an_order_or_by_the_setting() {
    let mut cluster = Cluster::start(&[PATIENT]);
    let lost = cluster.join(&[PATIENT]);
    let topics = [(); 2].map(|()| cluster.create(&[&[lost, 3]], &[]));
    let produce = |cluster: &Cluster, value| {
        for topic in &topics {
            assert!(
                cluster
                    .leader(topic, 0)
                    .produce(topic, 0, &Batch::of(&[value]))
                    .is_ok()
            );
        }
    };
    produce(&cluster, "kept");
    cluster.terminate(3);
    produce(&cluster, "lost");
    cluster.kill(&[lost]);
    cluster.restart(&[3]);
    for topic in &topics {
        cluster.wait_for(topic, "no leader", |all| all[0].leader == -1);
    }

    let mut driver = cluster.driver(1);
    wait_until("the election", || driver.elect(UNCLEAN, &topics[0], 0) == 0);
    driver.set(of(&topics[1]), "unclean.leader.election.enable", "true");
    for topic in &topics {
        assert_eq!(cluster.values(topic, 0), ["kept"]);
        cluster[3].wait_for_log(&["unclean election", &topic.name]);
    }
}
