//! The rules for replicas that have no folder, a command at a time.

use super::elections::Cluster;
use crate::*;

impl Cluster {
    /// Every replica has made its folder, and only these are left.
    fn with_folders_on(replicas: &[i32]) -> Cluster {
        let mut cluster = Cluster::new();
        (1..=3).for_each(|node| cluster.says(node, Change::Present));
        cluster.reassign(replicas);
        (replicas.iter()).for_each(|node| cluster.says(*node, Change::Mending(false)));
        cluster
    }

    fn absence(&self, node: i32) -> Option<Absence> {
        self.partition().absence(NodeId(node))
    }

    fn restart_without_folder(&mut self, node: i32) {
        self.register(node, |_| {});
        self.says(node, Change::Lost);
        let report = Report {
            log: None,
            syncs_all: true,
            allows_unclean: true,
            is_partial: false,
            may_return: false,
        };
        self.says(node, Change::Report(report));
    }
}

#[test]
fn a_replica_is_new_until_it_has_a_folder_unless_its_broker_never_says() {
    let mut cluster = Cluster::with_folders_on(&[1, 2, 3]);
    cluster.register(4, |_| {});
    cluster.register(5, |new| new.flush = None);
    cluster.reassign(&[1, 4, 5]);
    let absences = [1, 4, 5].map(|node| cluster.absence(node));
    assert_eq!(absences, [None, Some(Absence::New), None]);
    assert_eq!(Cluster::new().absence(1), Some(Absence::New));
}

#[test]
fn a_lost_only_replica_leads_again_when_it_is_back_or_given_up() {
    for is_back in [true, false] {
        let mut cluster = Cluster::with_folders_on(&[1]);
        for _ in 0..2 {
            cluster.restart_without_folder(1);
            assert_eq!(cluster.elected(), None);
        }
        if is_back {
            cluster.register(1, |_| {});
            cluster.says(1, Change::Present);
        } else {
            cluster.order(Order::ElectUnclean).unwrap();
            assert_eq!(cluster.absence(1), Some(Absence::New));
        }
        assert_eq!(cluster.elected(), Some((1, !is_back)));
    }
}

#[test]
fn moving_a_lost_only_replica_doesnt_give_it_up() {
    let mut cluster = Cluster::with_folders_on(&[1]);
    cluster.restart_without_folder(1);
    cluster.reassign(&[2]);
    cluster.restart_without_folder(1);
    cluster.reports(2, 0);
    assert_eq!(cluster.elected(), None);
}

#[test]
fn replicas_that_are_lost_one_by_one_dont_vouch_for_one_another() {
    let mut cluster = Cluster::with_folders_on(&[1, 2, 3]);
    for node in [1, 2] {
        cluster.restart_without_folder(node);
        assert_eq!(cluster.absence(node), Some(Absence::New));
        cluster.says(node, Change::Present);
    }
    cluster.restart_without_folder(3);
    [1, 2].into_iter().for_each(|node| cluster.reports(node, 0));
    assert_eq!(cluster.elected(), None);
    cluster.order(Order::ElectUnclean).unwrap();
    assert_eq!(cluster.elected(), Some((1, true)));
}

#[test]
fn an_eligible_replica_shows_that_a_lost_one_had_no_records() {
    let mut cluster = Cluster::with_folders_on(&[1, 2, 3]);
    cluster.apply(Command::Recover);
    (1..=2).for_each(|node| cluster.restart_without_folder(node));
    cluster.register(3, |_| {});
    cluster.reports(3, 0);
    assert_eq!(cluster.elected(), Some((3, true)));
}
