//! A lone node becomes a cluster and is then retired, while clients write and commit.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{
    FindCoordinatorRequest, GroupId, OffsetCommitRequest, OffsetFetchRequest,
};
use penstock_client::Client;

use super::calls::of;
use crate::broker::wait_until;
use crate::cluster::PATIENT;
use crate::cluster::nodes::{Cluster, Role};
use crate::cluster::writer::Writer;
use crate::driver::{Topic, text};

/// Commits rising offsets for a group, and before each checks that the last hasn't been lost.
struct Committer {
    acknowledged: Arc<AtomicI64>,
    bootstrap: Arc<Mutex<String>>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Committer {
    fn start(address: String, topic: Topic) -> Committer {
        let (acknowledged, bootstrap) =
            (Arc::new(AtomicI64::new(-1)), Arc::new(Mutex::new(address)));
        let stop = Arc::new(AtomicBool::new(false));
        let (last, address, stopping) = (acknowledged.clone(), bootstrap.clone(), stop.clone());
        let thread = thread::spawn(move || {
            while !stopping.load(Relaxed) {
                let address = address.lock().unwrap().clone();
                commit_once(&address, &topic, &last);
                thread::sleep(Duration::from_millis(10));
            }
        });
        Committer {
            acknowledged,
            bootstrap,
            stop,
            thread: Some(thread),
        }
    }

    #[track_caller]
    fn wait_for_progress(&self) {
        let goal = self.acknowledged.load(Relaxed) + 2;
        wait_until("more commits", || {
            assert!(
                !self.thread.as_ref().unwrap().is_finished(),
                "a commit was lost"
            );
            self.acknowledged.load(Relaxed) >= goal
        });
    }
}

impl Drop for Committer {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Gives up at the first error, as any step may meet a move.
fn commit_once(bootstrap: &str, topic: &Topic, acknowledged: &AtomicI64) -> Option<()> {
    let group = GroupId(text("growing"));
    let find = FindCoordinatorRequest::default().with_key(group.0.clone());
    let found = Client::connect(bootstrap).ok()?.call(3, &find).ok();
    let found = found.filter(|found| found.error_code == 0)?;
    let mut client = Client::connect(&format!("{}:{}", found.host, found.port)).ok()?;

    let asked = OffsetFetchRequestTopic::default()
        .with_name(topic.name.clone())
        .with_partition_indexes(vec![0]);
    let fetch = OffsetFetchRequest::default()
        .with_group_id(group.clone())
        .with_topics(Some(vec![asked]));
    let fetched = client
        .call(7, &fetch)
        .ok()
        .filter(|it| it.error_code == 0)?;
    let (offset, last) = (
        fetched.topics[0].partitions[0].committed_offset,
        acknowledged.load(Relaxed),
    );
    assert!((last..=last + 1).contains(&offset), "{offset} after {last}");

    let partition = OffsetCommitRequestPartition::default().with_committed_offset(last + 1);
    let asked = OffsetCommitRequestTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(vec![partition]);
    let commit = OffsetCommitRequest::default()
        .with_group_id(group)
        .with_topics(vec![asked]);
    let answer = client.call(8, &commit).ok()?;
    (answer.topics[0].partitions[0].error_code == 0).then(|| acknowledged.store(last + 1, Relaxed))
}

#[test]
fn under_load_a_lone_node_grows_to_three_voters_gains_a_fourth_broker_and_is_drained() {
    let mut cluster = Cluster::of(&[(Role::Lone, &[PATIENT, "offsets.topic.num.partitions=4"])]);
    let topic = cluster.create(&[&[1], &[1], &[1]], &[("segment.bytes", "65536")]);
    let writer = Writer::on(&cluster, topic.clone());
    let committer = Committer::start(cluster[1].address(), topic.clone());
    let go_on = || (writer.wait_for_progress(), committer.wait_for_progress());
    go_on();

    let voter = cluster.voter_address(1);
    let listeners = format!(
        "listeners=PLAINTEXT://{},CONTROLLER://{voter}",
        cluster[1].address()
    );
    cluster.terminate(1);
    cluster.restart_with(&[1], &[&listeners]);
    let seed = format!("controller.quorum.bootstrap.servers={voter}");
    let joining = [
        PATIENT,
        "controller.quorum.voters",
        &seed,
        "controller.quorum.auto.join.enable=false",
    ];
    for _ in 2..=3 {
        cluster.join_as(Role::Both, &joining[..3]);
        go_on();
    }
    let mut driver = cluster.driver(2);
    *committer.bootstrap.lock().unwrap() = cluster[2].address();
    for (index, replicas) in (0..).zip([[1, 2, 3], [2, 3, 1], [3, 1, 2]]) {
        assert_eq!(driver.reassign(&topic, index, Some(&replicas)), 0);
    }
    wait_until("the copying", || driver.reassignments().is_empty());
    let offsets = Topic::named("__consumer_offsets");
    for topic in [&topic, &offsets] {
        assert!(
            cluster
                .wait_until_in_sync(topic)
                .iter()
                .all(|it| it.isr == [1, 2, 3])
        );
        assert_eq!(
            driver.setting(of(topic), "min.insync.replicas").unwrap().0,
            "2"
        );
    }
    go_on();

    let fourth = cluster.join_as(Role::Both, &joining);
    assert_eq!(driver.members(), [vec![1, 2, 3], vec![fourth]]);
    for topic in [&topic, &offsets] {
        for (index, partition) in (0..).zip(cluster.wait_until_in_sync(topic)) {
            let replicas = partition
                .replicas
                .iter()
                .map(|id| if *id == 1 { fourth } else { *id });
            assert_eq!(
                driver.reassign(topic, index, Some(&Vec::from_iter(replicas))),
                0
            );
        }
    }
    wait_until("the draining", || driver.reassignments().is_empty());
    let directories = [fourth, 1].map(|id| driver.directory_id(id));
    assert_eq!(driver.add_voter(fourth, directories[0]), 0);
    assert_eq!(driver.remove_voter(1, directories[1]), 0);
    go_on();
    wait_until("its folders to go", || {
        ![&topic, &offsets]
            .iter()
            .any(|it| cluster[1].partition_folder(&it.name, 0).exists())
    });
    cluster.terminate(1);
    assert_eq!(driver.unregister(1), 0);
    assert_eq!(driver.members()[0], [2, 3, fourth]);

    // What is left still survives the loss of a node.
    cluster.kill(&[3]);
    go_on();
    cluster.restart(&[3]);
    committer.wait_for_progress();
    writer.verify(&cluster);
    assert_eq!(cluster.count_in_logs(&["unclean"]), 0);
}
