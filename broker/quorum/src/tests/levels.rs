//! The cluster's feature level: when it rises, what it holds back, and whom it refuses.

use penstock_metadata::{FeatureLevel, Order, PartitionId, Registration};

use super::cluster::*;
use super::*;
use crate::{AdminRequest, Recovery};

const CAP: &str = "feature.level.max=1";
const REFUSAL: &str = "the cluster is at feature level 2, and this node offers levels 1 to 1";

impl Cluster {
    /// A node's start includes any rise that its offer allows.
    fn restart_uncapped(&mut self, id: i32) -> FeatureLevel {
        self.extra.clear();
        self.nodes.remove(&id);
        self.start(&[id]);
        self.nodes[&id].image().level
    }

    fn await_newest_level(&self) {
        eventually("every node has the newest level", || {
            (self.nodes.values()).all(|node| node.image().level == FeatureLevel::NEWEST)
        });
    }
}

fn verified_move() -> Command {
    let id = PartitionId {
        topic: Uuid::nil(),
        index: 0,
    };
    let order = Order::Reassign {
        target: vec![NODE],
        may_resize: true,
        verifies: true,
    };
    Command::OrderPartitions(vec![(id, order)])
}

#[test]
fn a_lone_node_logs_a_command_only_at_its_level_and_cannot_go_back() {
    let folder = tempfile::tempdir().unwrap();
    let capped = settings(folder.path(), &[CAP.into()]);
    let node = Node::try_start_with(&capped).unwrap();
    let before = node.image().version;
    let answers = node.submit_all([verified_move(), Command::AllocateProducerIds]);
    let refusal = answers[0].as_ref().unwrap_err().to_string();
    assert!(refusal.contains("needs feature level 2"), "{refusal}");
    assert_eq!(answers[1].as_ref().unwrap().1, before + 1);
    drop(node);

    let node = Node::start(folder.path());
    assert_eq!(node.image().level, FeatureLevel::NEWEST);
    assert!(matches!(node.run(verified_move()), Outcome::Topics(_)));
    let log = node.dir.metadata_log();
    drop(node);

    let stored = std::fs::read(&log).unwrap();
    let recovery = Recovery::plan(&capped).unwrap_err().to_string();
    assert!(recovery.contains(REFUSAL), "{recovery}");
    assert_start_refused(capped, REFUSAL);
    assert!(std::fs::read(&log).unwrap() == stored);
}

#[test]
fn the_level_waits_for_a_voter_that_is_no_broker_and_for_a_broker_that_is_down() {
    for [first, last] in [[3, 4], [4, 3]] {
        let mut cluster = Cluster::new(&[CAP]);
        cluster.start(&[1, 2, 3, 4]);
        let broker = &cluster.nodes[&4];
        broker.run_with_retries(Command::RegisterBroker(Registration {
            directory_id: broker.dir.directory_id(),
            ..Registration::after(&broker.image(), NodeId(4))
        }));
        for id in [1, 2] {
            assert_eq!(cluster.restart_uncapped(id), FeatureLevel::FIRST);
        }
        cluster.kill(last);
        assert_eq!(cluster.restart_uncapped(first), FeatureLevel::FIRST);
        assert_eq!(cluster.restart_uncapped(last), FeatureLevel::NEWEST);
        cluster.await_newest_level();
    }
}

#[test]
fn the_level_rises_once_the_voter_that_held_it_is_removed() {
    let mut cluster = Cluster::new(&[]);
    let capped = begin(cluster.config_with(3, &[CAP.into()]));
    cluster.start(&[1, 2]);
    cluster.finish(capped);
    let id = cluster.status(3).id;
    assert_eq!(cluster.nodes[&3].image().level, FeatureLevel::FIRST);
    cluster.kill(3);
    eventually("the voter is removed", || {
        let (done, answer) = mpsc::channel();
        let handle = cluster.nodes[&1].controller.handle();
        handle.consult(AdminRequest::RemoveVoter(id), move |result| {
            done.send(matches!(result, Ok(Ok(_)))).unwrap();
        });
        answer.recv_timeout(DEADLINE).unwrap()
    });
    cluster.await_newest_level();
}

#[test]
fn a_node_that_cannot_follow_is_refused_and_stores_nothing_of_the_level() {
    let mut cluster = Cluster::new(&[CAP]);
    cluster.start(&[1, 2, 3]);
    cluster.restart_uncapped(3);
    cluster.restart_uncapped(1);
    // Node 3 has offered the level, but is away when it rises, so its files don't show that.
    let log = cluster.nodes[&3].dir.metadata_log();
    cluster.kill(3);
    assert_eq!(cluster.restart_uncapped(2), FeatureLevel::NEWEST);
    cluster.await_newest_level();

    for id in [3, 4] {
        assert_start_refused(cluster.config_with(id, &[CAP.into()]), REFUSAL);
    }
    let stored = std::fs::read(log).unwrap();
    assert!(!String::from_utf8_lossy(&stored).contains("RaiseLevel"));
    assert_eq!(cluster.restart_uncapped(3), FeatureLevel::NEWEST);
}
