//! The rules of live settings, reassignments and ordered elections, a command at a time.

use uuid::Uuid;

use super::elections::{Cluster, TOPIC, nodes};
use crate::*;

impl Cluster {
    /// With a fourth and a fifth broker, which have no replicas.
    fn with_spares() -> Cluster {
        let mut cluster = Cluster::new();
        (4..=5).for_each(|node| drop(cluster.register(node, |_| {})));
        cluster
    }

    fn run(&mut self, command: Command) -> Result<(), Refusal> {
        match self.apply(command) {
            Outcome::Topics(mut results) => results.remove(0),
            other => panic!("{other:?}"),
        }
    }

    pub(super) fn order(&mut self, order: Order) -> Result<(), Refusal> {
        let topic = TOPIC;
        let index = 0;
        self.run(Command::OrderPartitions(vec![(
            PartitionId { topic, index },
            order,
        )]))
    }

    pub(super) fn reassign(&mut self, target: &[i32]) {
        let target = nodes(target);
        let may_resize = true;
        let verifies = self.0.level >= FeatureLevel::VERIFIED_MOVES;
        self.order(Order::Reassign {
            target,
            may_resize,
            verifies,
        })
        .unwrap();
    }

    fn set(&mut self, resource: Resource, key: &str, value: &str) {
        let old = self.0.configs(resource).unwrap().clone();
        let mut new = old.clone();
        new.insert(key.into(), value.into());
        self.run(Command::AlterConfigs(vec![Alteration {
            resource,
            old,
            new,
        }]))
        .unwrap();
    }

    pub(super) fn says(&mut self, node: i32, change: Change) {
        self.apply(self.request(node, change));
    }

    /// The leader makes these the ISR.
    pub(super) fn sync(&mut self, members: &[i32]) {
        let members = members
            .iter()
            .map(|node| (NodeId(*node), self.epoch(*node)));
        self.says(
            self.partition().leader.unwrap().0,
            Change::Isr(members.collect()),
        );
    }

    /// Reports a log of this length, under a policy that syncs everything.
    pub(super) fn reports(&mut self, node: i32, length: i64) {
        let log = Some(LogEnd {
            epoch: (length > 0).then(Default::default),
            offset: penstock_engine::Offset(length),
        });
        let syncs_all = true;
        let allows_unclean = false;
        self.says(
            node,
            Change::Report(Report {
                log,
                syncs_all,
                allows_unclean,
                is_partial: false,
                may_return: false,
            }),
        );
    }

    /// Kills every broker, of which 1 and 2 stay eligible, and starts 1 and 3 again.
    fn crash(&mut self) {
        [3, 2, 1].into_iter().for_each(|node| self.fence(node));
        [1, 3]
            .into_iter()
            .for_each(|node| drop(self.register(node, |_| {})));
    }
}

#[test]
fn a_replica_counts_as_lazy_until_it_has_synced_under_its_new_policy() {
    let resources = [
        (Resource::Topic(TOPIC), "flush.messages"),
        (Resource::Broker(NodeId(1)), "log.flush.interval.ms"),
        (Resource::Cluster, "log.flush.interval.messages"),
    ];
    for (resource, key) in resources {
        for (has_synced, is_changed_again) in [(false, false), (true, false), (true, true)] {
            let mut cluster = Cluster::new();
            cluster.set(resource, key, "1");
            let news = cluster.request(1, Change::Synced);
            if is_changed_again {
                cluster.set(resource, key, "9");
                cluster.set(resource, key, "1");
            }
            if has_synced {
                cluster.apply(news);
            }
            cluster.crash();
            [1, 3].into_iter().for_each(|node| cluster.reports(node, 5));
            let is_proof = has_synced && !is_changed_again;
            assert_eq!(cluster.elected(), is_proof.then_some((1, false)), "{key}");
        }
    }
}

#[test]
fn a_policy_that_is_set_after_a_crash_proves_nothing_about_it() {
    let mut cluster = Cluster::new();
    cluster.crash();
    cluster.set(Resource::Topic(TOPIC), "flush.messages", "1");
    cluster.says(1, Change::Synced);
    [1, 3].into_iter().for_each(|node| cluster.reports(node, 5));
    assert_eq!(cluster.elected(), None);
}

#[test]
fn a_minimum_that_lets_records_commit_ends_eligibility_for_good() {
    let mut cluster = Cluster::new();
    cluster.sync(&[1]);
    assert_eq!(cluster.integrity(2), Some(LogIntegrity::Whole));
    let stale = cluster.request(1, Change::Withdraw(LogIntegrity::Whole));
    cluster.set(Resource::Cluster, "min.insync.replicas", "1");
    cluster.apply(stale);
    assert_eq!(
        (cluster.partition().min_isr, cluster.elected()),
        (1, Some((1, false)))
    );
    cluster.set(Resource::Topic(TOPIC), "min.insync.replicas", "7");
    assert_eq!(
        (cluster.partition().min_isr, cluster.integrity(2)),
        (3, None)
    );
}

#[test]
fn a_change_to_settings_that_have_changed_since_is_refused() {
    let mut cluster = Cluster::new();
    cluster.set(Resource::Cluster, "log.retention.ms", "1");
    let resource = Resource::Cluster;
    let old = Configs::new();
    let new = Configs::new();
    let late = Command::AlterConfigs(vec![Alteration { resource, old, new }]);
    assert_eq!(cluster.run(late), Err(Refusal::Overtaken));
    assert_eq!(cluster.0.cluster_configs.len(), 1);
}

#[test]
fn old_replicas_go_only_when_the_new_are_in_sync_and_one_of_them_leads() {
    let mut cluster = Cluster::with_spares();
    cluster.reassign(&[4, 5, 3]);
    assert_eq!(cluster.partition().replicas, nodes(&[4, 5, 3, 1, 2]));
    cluster.sync(&[1, 2, 3, 4]);
    assert_eq!(cluster.partition().successor, None);
    cluster.sync(&[1, 2, 3, 4, 5]);
    assert_eq!(cluster.partition().successor, Some(NodeId(4)));
    assert_eq!(cluster.partition().replicas.len(), 5);

    cluster.says(1, Change::HandOver(NodeId(4)));
    let done = cluster.partition();
    assert_eq!(
        (&done.replicas, &done.isr),
        (&nodes(&[4, 5, 3]), &nodes(&[4, 5, 3]))
    );
    assert_eq!(
        (done.leader, done.successor, &done.reassignment),
        (Some(NodeId(4)), None, &None)
    );
    assert!(done.former.iter().eq(&nodes(&[1, 2])));
}

#[test]
fn a_reassignment_waits_for_the_minimum_and_a_shrinking_one_for_all_that_stay() {
    for (target, short) in [(&[1, 2][..], &[1, 3][..]), (&[4, 2, 3], &[1, 4])] {
        let mut cluster = Cluster::with_spares();
        cluster.sync(&[1]);
        cluster.reassign(target);
        (1..=2).for_each(|node| cluster.says(node, Change::Mending(false)));
        cluster.sync(short);
        cluster.fence(1);
        assert!(cluster.partition().reassignment.is_some(), "{target:?}");
    }
}

#[test]
fn growing_raises_the_minimum_only_at_the_end_and_removing_starts_an_epoch() {
    let mut cluster = Cluster::with_spares();
    cluster.reassign(&[1]);
    cluster.says(1, Change::Mending(false));
    let alone = cluster.partition();
    assert_eq!(
        (alone.min_isr, alone.leader_epoch.0, alone.isr.len()),
        (1, 1, 1)
    );
    cluster.reassign(&[1, 2, 4]);
    cluster.register(5, |_| {});
    assert_eq!(cluster.partition().min_isr, 1);
    cluster.sync(&[1, 2, 4]);
    let grown = cluster.partition();
    assert_eq!((grown.min_isr, grown.leader_epoch.0), (2, 1));
    assert!(grown.former.iter().eq(&nodes(&[3])));
}

#[test]
fn cancelling_restores_the_original_replicas_unless_too_few_are_in_sync() {
    let mut cluster = Cluster::with_spares();
    assert_eq!(
        cluster.order(Order::CancelReassignment),
        Err(Refusal::NoReassignment)
    );
    cluster.reassign(&[3, 2, 4]);
    cluster.reassign(&[5, 4, 3]);
    cluster.sync(&[1, 4]);
    let refusal = cluster.order(Order::CancelReassignment);
    assert!(matches!(refusal, Err(Refusal::InvalidAssignment(_))));
    cluster.sync(&[1, 2, 4]);
    cluster.says(1, Change::HandOver(NodeId(4)));
    cluster.order(Order::CancelReassignment).unwrap();
    let back = cluster.partition();
    assert_eq!(
        (&back.replicas, &back.isr),
        (&nodes(&[1, 2, 3]), &nodes(&[1, 2]))
    );
    assert_eq!(cluster.elected(), Some((1, false)));
}

#[test]
fn an_ordered_unclean_election_hears_every_running_replica_and_reports_loss() {
    let mut cluster = Cluster::new();
    assert_eq!(
        cluster.order(Order::ElectUnclean),
        Err(Refusal::ElectionNotNeeded)
    );
    cluster.crash();
    cluster.fence(1);
    cluster.register(1, |disk| disk.directory_id = Uuid::max());
    cluster.reports(1, 0);
    assert_eq!(
        cluster.order(Order::ElectUnclean),
        Err(Refusal::NoCandidate)
    );
    cluster.reports(3, 5);
    assert_eq!(cluster.elected(), None);
    cluster.order(Order::ElectUnclean).unwrap();
    assert_eq!(cluster.elected(), Some((3, true)));
}

#[test]
fn only_an_internal_topic_of_the_default_size_grows_and_only_to_three() {
    let mut cluster = Cluster(Image::default());
    cluster.register(1, |_| {});
    let sizes = [
        ("__consumer_offsets", None),
        ("__transaction_state", Some(1)),
        ("other", None),
    ];
    for (name, replication_factor) in sizes {
        let topics = vec![NewTopic {
            id: Uuid::new_v4(),
            name: name.into(),
            layout: Layout::Spread {
                partitions: 3,
                replication_factor,
            },
            configs: Configs::new(),
        }];
        let max_partitions = 9;
        cluster
            .run(Command::CreateTopics {
                topics,
                max_partitions,
            })
            .unwrap();
    }
    (2..=4).for_each(|node| drop(cluster.register(node, |_| {})));
    let targets = |name| {
        let partitions = cluster.0.topic(name).unwrap().partitions.iter();
        Vec::from_iter(partitions.map(|partition| partition.target().to_vec()))
    };
    assert_eq!(
        targets("__consumer_offsets"),
        [[1, 2, 3], [2, 3, 1], [3, 1, 2]].map(|ids| nodes(&ids))
    );
    for name in ["__transaction_state", "other"] {
        assert_eq!(targets(name), [[NodeId(1)]; 3]);
    }
}

#[test]
fn a_snapshot_keeps_live_settings_and_reassignments() {
    let mut cluster = Cluster::with_spares();
    cluster.set(Resource::Cluster, "log.flush.interval.ms", "1");
    cluster.set(Resource::Broker(NodeId(2)), "log.retention.ms", "2");
    cluster.reassign(&[1, 2]);
    cluster.reassign(&[4, 2]);
    cluster.sync(&[1, 2, 4]);
    let directory_id = Uuid::max();
    let is_dismissed = true;
    cluster.apply(Command::SetDismissed {
        directory_id,
        is_dismissed,
    });
    let stored = serde_json::to_string(&cluster.0).unwrap();
    assert_eq!(serde_json::from_str::<Image>(&stored).unwrap(), cluster.0);
}

#[test]
fn an_election_that_may_lose_records_ends_a_move_with_every_replica_kept() {
    let mut cluster = Cluster::with_spares();
    cluster.reassign(&[4]);
    [3, 2, 1].into_iter().for_each(|node| cluster.fence(node));
    cluster.reports(4, 5);
    cluster.order(Order::ElectUnclean).unwrap();
    let ended = cluster.partition();
    assert_eq!(cluster.elected(), Some((4, true)));
    assert_eq!(ended.replicas, nodes(&[4, 1, 2, 3]));
    assert!(ended.reassignment.is_none() && ended.former.is_empty());
}

#[test]
fn such_an_election_in_the_log_of_the_first_release_finishes_the_move_as_it_did_then() {
    let mut cluster = Cluster::with_spares();
    cluster.register(4, |new| new.flush = None);
    cluster.reassign(&[4]);
    [3, 2, 1].into_iter().for_each(|node| cluster.fence(node));
    cluster.reports(4, 5);
    cluster.order(Order::ElectUnclean).unwrap();
    assert_eq!(cluster.partition().replicas, nodes(&[4]));
}

#[test]
fn no_replica_is_removed_while_one_that_stays_is_mending() {
    let mut cluster = Cluster::with_spares();
    cluster.says(2, Change::Mending(true));
    cluster.reassign(&[1, 2, 4]);
    cluster.sync(&[1, 2, 3, 4]);
    let refusal = cluster.order(Order::CancelReassignment);
    assert!(matches!(refusal, Err(Refusal::InvalidAssignment(_))));
    assert_eq!(cluster.partition().replicas.len(), 4);
    cluster.says(2, Change::Mending(false));
    assert_eq!(cluster.partition().replicas, nodes(&[1, 2, 4]));
}

#[test]
fn a_reassignment_that_only_removes_waits_for_the_replicas_that_stay_unless_they_never_say() {
    let mut cluster = Cluster::new();
    let stale = cluster.request(1, Change::Mending(false));
    cluster.reassign(&[1]);
    cluster.apply(stale);
    assert_eq!(cluster.partition().replicas.len(), 3);

    let mut cluster = Cluster::new();
    cluster.register(2, |new| new.flush = None);
    cluster.sync(&[1, 2, 3]);
    cluster.reassign(&[2]);
    assert_eq!(cluster.partition().successor, Some(NodeId(2)));
}
