//! The rules of registration, in-sync sets and elections, a command at a time.

use std::collections::BTreeMap;

use penstock_engine::{LeaderEpoch, Offset};
use uuid::Uuid;

use crate::*;

pub(super) const TOPIC: Uuid = Uuid::from_u128(1);

/// Three brokers, and a partition on all of them with a minimum ISR of 2.
pub(super) struct Cluster(pub Image);

impl Cluster {
    pub fn new() -> Cluster {
        Cluster::at(FeatureLevel::NEWEST)
    }

    pub fn at(level: FeatureLevel) -> Cluster {
        let mut cluster = Cluster(Image::default());
        cluster.0.level = level;
        (1..=3).for_each(|node| drop(cluster.register(node, |_| {})));
        let layout = Layout::Assigned(vec![(0, nodes(&[1, 2, 3]))]);
        let topics = vec![NewTopic {
            id: TOPIC,
            name: "t".into(),
            layout,
            configs: BTreeMap::new(),
        }];
        cluster.apply(Command::CreateTopics {
            topics,
            max_partitions: 1,
        });
        cluster
    }

    /// Nodes 1 and 2 are eligible, and all have restarted after a crash.
    fn after_outage() -> Cluster {
        let mut cluster = Cluster::new();
        [3, 2, 1].into_iter().for_each(|node| cluster.fence(node));
        (1..=3).for_each(|node| drop(cluster.register(node, |_| {})));
        cluster
    }

    pub fn apply(&mut self, command: Command) -> Outcome {
        self.0.apply(self.0.version + 1, &command)
    }

    pub fn partition(&self) -> &Partition {
        &self.0.topic_by_id(TOPIC).unwrap().partitions[0]
    }

    pub fn epoch(&self, node: i32) -> i64 {
        self.0.brokers[&NodeId(node)].epoch
    }

    pub fn integrity(&self, node: i32) -> Option<LogIntegrity> {
        self.partition().eligible.get(&NodeId(node)).copied()
    }

    pub fn elected(&self) -> Option<(i32, bool)> {
        Some((self.partition().leader?.0, self.partition().may_have_lost))
    }

    pub fn register(&mut self, node: i32, change: impl FnOnce(&mut Registration)) -> Outcome {
        let mut registration = Registration::after(&self.0, NodeId(node));
        change(&mut registration);
        self.apply(Command::RegisterBroker(registration))
    }

    pub fn fence(&mut self, node: i32) {
        self.apply(Command::Fence {
            node: NodeId(node),
            epoch: self.epoch(node),
        });
    }

    pub fn request(&self, node: i32, change: Change) -> Command {
        let partition_epoch = self.partition().partition_epoch;
        let changes = vec![PartitionChange {
            topic: TOPIC,
            index: 0,
            partition_epoch,
            change,
        }];
        Command::ChangePartitions {
            node: NodeId(node),
            epoch: self.epoch(node),
            changes,
        }
    }

    fn ask(&mut self, node: i32, change: Change) {
        self.apply(self.request(node, change));
    }

    fn isr(&self, members: &[i32]) -> Change {
        Change::Isr(
            members
                .iter()
                .map(|node| (NodeId(*node), self.epoch(*node)))
                .collect(),
        )
    }

    fn report(&mut self, node: i32, epoch: i32, offset: i64, syncs_all: bool) {
        let log = Some(LogEnd {
            epoch: Some(LeaderEpoch(epoch)),
            offset: Offset(offset),
        });
        self.ask(
            node,
            Change::Report(Report {
                log,
                syncs_all,
                allows_unclean: false,
                is_partial: false,
                may_return: false,
            }),
        );
    }
}

pub(super) fn nodes(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

#[test]
fn a_repeated_registration_changes_nothing_and_a_delayed_one_is_refused() {
    let mut cluster = Cluster::new();
    let first = Command::RegisterBroker(Registration::after(&cluster.0, NodeId(1)));
    let outcome = cluster.apply(first.clone());
    let partition = cluster.partition().clone();
    assert_eq!(
        (partition.leader, partition.leader_epoch),
        (Some(NodeId(2)), LeaderEpoch(1))
    );
    assert_eq!(
        (cluster.apply(first.clone()), cluster.partition()),
        (outcome, &partition)
    );

    cluster.register(1, |_| {});
    assert_eq!(cluster.apply(first), Outcome::NotRegistered);
}

#[test]
fn another_folder_takes_a_node_id_only_once_its_holder_is_fenced() {
    let mut cluster = Cluster::new();
    let elsewhere = |new: &mut Registration| new.directory_id = Uuid::max();
    assert_eq!(cluster.register(1, elsewhere), Outcome::NotRegistered);
    cluster.fence(1);
    assert!(matches!(
        cluster.register(1, elsewhere),
        Outcome::Registered { .. }
    ));
}

#[test]
fn trust_follows_how_a_broker_stopped_and_never_rises() {
    let mut cluster = Cluster::new();
    [3, 2].into_iter().for_each(|node| cluster.fence(node));
    assert_eq!(
        (cluster.integrity(3), cluster.integrity(2)),
        (None, Some(LogIntegrity::Whole))
    );
    let clean = |new: &mut Registration| new.clean_epoch = new.previous_epoch;
    let first = cluster.epoch(2);
    cluster.register(2, clean);
    assert_eq!(cluster.integrity(2), Some(LogIntegrity::Whole));
    cluster.register(2, |new| new.clean_epoch = Some(first));
    cluster.register(2, clean);
    assert_eq!(cluster.integrity(2), Some(LogIntegrity::IfSynced));
    cluster.fence(2);
    cluster.register(2, |new| new.directory_id = Uuid::max());
    assert_eq!(cluster.integrity(2), Some(LogIntegrity::Suspect));
}

#[test]
fn only_the_leader_changes_the_isr_and_a_refused_request_is_spent() {
    let mut cluster = Cluster::new();
    cluster.ask(2, cluster.isr(&[2, 3]));
    assert_eq!(cluster.partition().isr, nodes(&[1, 2, 3]));

    cluster.fence(3);
    let growth = cluster.request(1, cluster.isr(&[1, 2, 3]));
    cluster.apply(growth.clone());
    cluster.apply(Command::Unfence {
        node: NodeId(3),
        epoch: cluster.epoch(3),
    });
    cluster.apply(growth);
    assert_eq!(cluster.partition().isr, nodes(&[1, 2]));
    cluster.ask(1, cluster.isr(&[1, 2, 3]));
    assert_eq!(cluster.partition().isr, nodes(&[1, 2, 3]));
}

#[test]
fn proof_about_an_earlier_incarnation_admits_nobody() {
    let mut cluster = Cluster::new();
    cluster.ask(1, cluster.isr(&[1, 2]));
    let growth = cluster.request(1, cluster.isr(&[1, 2, 3]));
    cluster.register(3, |_| {});
    cluster.apply(growth);
    assert_eq!(cluster.partition().isr, nodes(&[1, 2]));
}

#[test]
fn eligibility_ends_when_the_minimum_is_regained() {
    let mut cluster = Cluster::new();
    cluster.ask(1, cluster.isr(&[1, 2]));
    cluster.ask(1, cluster.isr(&[1]));
    assert_eq!(cluster.integrity(2), Some(LogIntegrity::Whole));
    cluster.ask(1, cluster.isr(&[1, 3]));
    assert_eq!(cluster.integrity(2), None);
}

#[test]
fn a_safe_election_hears_every_reachable_eligible_replica_and_no_other() {
    let mut cluster = Cluster::after_outage();
    cluster.report(3, 9, 99, true);
    cluster.report(1, 0, 10, true);
    assert_eq!(cluster.elected(), None);
    cluster.report(2, 0, 11, true);
    assert_eq!(cluster.elected(), Some((2, false)));
    assert_eq!(cluster.integrity(1), Some(LogIntegrity::IfSynced));
}

#[test]
fn without_proof_the_highest_epoch_and_offset_of_all_wins() {
    let mut cluster = Cluster::after_outage();
    cluster.report(1, 1, 50, false);
    cluster.report(2, 2, 10, false);
    assert_eq!(cluster.elected(), None);
    cluster.report(3, 2, 11, false);
    assert_eq!(cluster.elected(), Some((3, true)));
}

#[test]
fn a_rebuilt_quorum_believes_no_isr_and_uses_no_epoch_again() {
    let mut cluster = Cluster::new();
    cluster.apply(Command::Recover);
    for node in 1..=3 {
        assert_eq!(cluster.elected(), None);
        cluster.register(node, |new| new.clean_epoch = new.previous_epoch);
        cluster.report(node, 5, [0, 20, 30, 0][node as usize], true);
    }
    assert_eq!(cluster.elected(), Some((2, true)));
    assert!(cluster.partition().leader_epoch > LeaderEpoch(1000));
}

#[test]
fn without_proof_a_suspect_replica_is_waited_for_while_its_log_may_return() {
    let mut cluster = Cluster::after_outage();
    cluster.ask(1, Change::Withdraw(LogIntegrity::Suspect));
    cluster.report(2, 1, 10, false);
    cluster.report(3, 1, 10, false);
    for may_return in [true, false] {
        let report = Report {
            log: None,
            syncs_all: true,
            allows_unclean: false,
            is_partial: false,
            may_return,
        };
        cluster.ask(1, Change::Report(report));
        assert_eq!(cluster.elected(), (!may_return).then_some((2, true)));
    }
}
