//! Adding and removing voters, and unregistering brokers.

use kafka_protocol::messages::{DescribeClusterRequest, RemoveRaftVoterRequest};
use uuid::Uuid;

use super::calls::*;
use crate::broker::wait_until;
use crate::cluster::PATIENT;
use crate::cluster::nodes::{ALL, Cluster, others};
use crate::driver::{Driver, code, text};

#[test]
fn a_removed_leader_observes_across_a_restart_until_it_is_added_again() {
    let mut cluster = Cluster::start(&[PATIENT]);
    let mut driver = cluster.driver(1);
    let leader = driver.quorum().leader_id.0;
    let (directory, rest) = (driver.directory_id(leader), others(leader).to_vec());
    assert_eq!(driver.add_voter(leader, directory), DUPLICATE_VOTER);
    assert_eq!(driver.remove_voter(leader, Uuid::new_v4()), VOTER_NOT_FOUND);
    assert_eq!(driver.add_voter(9, Uuid::new_v4()), code::INVALID_REQUEST);
    let elsewhere = RemoveRaftVoterRequest::default()
        .with_cluster_id(Some(text("another")))
        .with_voter_id(leader)
        .with_voter_directory_id(directory);
    assert_eq!(
        driver.call(0, &elsewhere).error_code,
        INCONSISTENT_CLUSTER_ID
    );

    assert_eq!(driver.remove_voter(leader, directory), 0);
    assert_eq!(driver.members(), [rest.clone(), vec![leader]]);
    cluster.create(&[&ALL], &[]);
    cluster.terminate(leader);
    cluster.restart(&[leader]);
    let mut driver = cluster.driver(leader);
    assert_eq!(driver.members(), [rest.clone(), vec![leader]]);

    assert_eq!(driver.add_voter(leader, directory), 0);
    assert_eq!(driver.members(), [ALL.to_vec(), Vec::new()]);
    cluster.kill(&rest[..1]);
    cluster.create(&[&[leader]], &[]);
}

#[test]
fn a_removal_that_would_leave_no_running_majority_is_refused() {
    let mut cluster = Cluster::start(&[PATIENT]);
    let leader = cluster.quorum_leader();
    let ([gone, kept], mut driver) = (others(leader), cluster.driver(leader));
    let directories = [gone, kept].map(|id| driver.directory_id(id));
    cluster.kill(&[gone]);
    assert_eq!(
        driver.remove_voter(kept, directories[1]),
        code::INVALID_REQUEST
    );
    assert_eq!(driver.remove_voter(gone, directories[0]), 0);
    assert_eq!(driver.remove_voter(kept, directories[1]), 0);
    let own = driver.directory_id(leader);
    assert_eq!(driver.remove_voter(leader, own), code::INVALID_REQUEST);
    cluster.kill(&[kept]);
    cluster.create(&[&[leader]], &[]);
}

#[test]
fn a_broker_is_unregistered_only_when_it_has_stopped_and_holds_nothing() {
    let mut cluster = Cluster::start(&[PATIENT]);
    let (fourth, mut driver) = (cluster.join(&[PATIENT]), cluster.driver(1));
    let registered = |driver: &mut Driver| {
        let request = DescribeClusterRequest::default().with_include_fenced_brokers(true);
        driver.call(2, &request).brokers.len()
    };
    assert_eq!(driver.members(), [ALL.to_vec(), vec![fourth]]);
    wait_until("its heartbeat", || {
        driver.quorum().observers[0].last_caught_up_timestamp > 0
    });
    assert_eq!(driver.unregister(fourth), code::INVALID_REQUEST);
    let topic = cluster.create(&[&[fourth, 1]], &[]);
    cluster.terminate(fourth);
    assert_eq!(driver.unregister(fourth), code::INVALID_REQUEST);

    assert_eq!(driver.reassign(&topic, 0, Some(&[1, 2])), 0);
    cluster.wait_for(&topic, "the move", |all| all[0].replicas == [1, 2]);
    assert_eq!((driver.unregister(fourth), registered(&mut driver)), (0, 3));
    assert_eq!(
        driver.reassign(&topic, 0, Some(&[fourth])),
        code::INVALID_REPLICA_ASSIGNMENT
    );
    cluster.restart(&[fourth]);
    assert_eq!(registered(&mut driver), 4);
}
