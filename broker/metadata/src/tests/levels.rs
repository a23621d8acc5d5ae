//! The rules of feature levels, a command at a time.

use uuid::Uuid;

use super::elections::Cluster;
use crate::*;

const CONTROLLER: u128 = 9;

impl Cluster {
    /// A broker's directory id is its node id.
    fn offer(&mut self, directory: u128, max: u16) {
        self.apply(Command::OfferLevels {
            directory_id: Uuid::from_u128(directory),
            levels: LevelRange::up_to(Some(max)),
        });
    }

    /// Gives the level that the cluster has afterwards.
    fn raise(&mut self, level: u16) -> u16 {
        self.apply(Command::RaiseLevel {
            level: FeatureLevel(level),
            controllers: [Uuid::from_u128(CONTROLLER)].into(),
        });
        self.0.level.0
    }

    /// The three brokers and the controller have offered level 2, but for `silent`.
    fn offered_by_all_but(silent: u128) -> Cluster {
        let mut cluster = Cluster::at(FeatureLevel::FIRST);
        for directory in [1, 2, 3, CONTROLLER] {
            if directory != silent {
                cluster.offer(directory, 2);
            }
        }
        cluster
    }
}

#[test]
fn the_level_waits_for_a_fenced_broker_and_for_a_controller() {
    for last in [3, CONTROLLER] {
        let mut cluster = Cluster::offered_by_all_but(last);
        cluster.fence(3);
        assert_eq!(cluster.raise(2), 1);
        cluster.offer(last, 1);
        assert_eq!(cluster.raise(2), 1);
        cluster.offer(last, 2);
        assert_eq!(cluster.raise(3), 1);
        assert_eq!(cluster.raise(2), 2);
        assert_eq!(cluster.raise(1), 2);
    }
}

#[test]
fn an_offer_can_be_lowered_until_the_level_has_risen() {
    let mut cluster = Cluster::offered_by_all_but(0);
    cluster.offer(1, 1);
    assert_eq!(cluster.raise(2), 1);
    cluster.offer(1, 2);
    assert_eq!(cluster.raise(2), 2);
    cluster.offer(1, 1);
    assert_eq!(cluster.raise(1), 2);
}

#[test]
fn a_broker_that_is_unregistered_no_longer_holds_the_level() {
    let mut cluster = Cluster::offered_by_all_but(0);
    cluster.offer(4, 1);
    cluster.register(4, |_| {});
    cluster.fence(4);
    assert_eq!(cluster.raise(2), 1);
    cluster.apply(Command::UnregisterBroker(NodeId(4)));
    assert_eq!(cluster.raise(2), 2);
    // The folder may still be a voter's.
    assert!(cluster.0.offers.contains_key(&Uuid::from_u128(4)));
}

#[test]
fn another_folder_with_a_brokers_id_counts_only_once_it_has_registered() {
    let mut cluster = Cluster::offered_by_all_but(3);
    cluster.offer(3, 1);
    cluster.offer(30, 2);
    assert_eq!(cluster.raise(2), 1);
    cluster.fence(3);
    cluster.register(3, |new| new.directory_id = Uuid::from_u128(30));
    assert_eq!(cluster.raise(2), 2);
    assert!(!cluster.0.offers.contains_key(&Uuid::from_u128(3)));
}

#[test]
fn a_broker_that_the_level_overtook_after_its_offer_is_not_registered() {
    let mut cluster = Cluster::offered_by_all_but(0);
    cluster.offer(4, 1);
    assert_eq!(cluster.raise(2), 2);
    assert_eq!(cluster.register(4, |_| {}), Outcome::NotRegistered);
    cluster.offer(4, 2);
    assert_ne!(cluster.register(4, |_| {}), Outcome::NotRegistered);
}

#[test]
fn a_command_needs_the_highest_level_of_its_parts() {
    let id = PartitionId {
        topic: Uuid::nil(),
        index: 0,
    };
    let reassign = |verifies| {
        (
            id,
            Order::Reassign {
                target: Vec::new(),
                may_resize: true,
                verifies,
            },
        )
    };
    let command = Command::OrderPartitions(vec![reassign(false)]);
    assert_eq!(command.required_level(), FeatureLevel::FIRST);
    let command = Command::OrderPartitions(vec![reassign(false), reassign(true)]);
    assert_eq!(command.required_level(), FeatureLevel::VERIFIED_MOVES);
}

#[test]
fn a_reassignment_lists_no_replica_as_mending_at_the_first_level() {
    for level in [FeatureLevel::FIRST, FeatureLevel::VERIFIED_MOVES] {
        let mut cluster = Cluster::at(level);
        cluster.reassign(&[1, 2]);
        let waits = level == FeatureLevel::VERIFIED_MOVES;
        let stored = serde_json::to_string(&cluster.0).unwrap();
        assert_eq!(stored.contains("\"mending\""), waits);
        assert_eq!(cluster.partition().reassignment.is_some(), waits);
    }
}

#[test]
fn a_damaged_replica_keeps_its_peers_at_every_level() {
    let mut cluster = Cluster::at(FeatureLevel::FIRST);
    let command = cluster.request(1, Change::Mending(true));
    assert_eq!(command.required_level(), FeatureLevel::FIRST);
    cluster.apply(command);
    cluster.reassign(&[1, 2]);
    assert_eq!(cluster.partition().replicas.len(), 3);
}
