//! What a node makes of its folders after a deletion or a journal's replay has failed.

use std::rc::Rc;

use penstock_engine::Offset;
use penstock_engine::disk::sim::{Fault, Operation};
use penstock_metadata::{Command, Layout, NewTopic, NodeId, Order, PartitionId};
use uuid::Uuid;

use super::{ONE, THREE, TWO, play};
use crate::cluster::Cluster;
use crate::ms;
use crate::plan::Plan;
use crate::producer::{ACKS_ALL, Producer};

/// The topic that is deleted and created again. No ledger follows it.
const AGAIN: &str = "again";
const OLD: Uuid = Uuid::from_u128(100);
const NEW: Uuid = Uuid::from_u128(101);

fn two_topics_in_two_folders(plan: &mut Plan) {
    plan.folders = 2;
    plan.topics.push(plan.topics[0].clone());
    // A replay would meet the faults that are meant for the deletion.
    plan.config.journal_bytes = 0;
}

fn third_node_with_two_empty_folders(plan: &mut Plan) {
    plan.folders = 2;
    plan.topics[0].replicas = vec![ONE, TWO];
}

async fn move_to(cluster: &Rc<Cluster>, topic: usize, replicas: &[NodeId]) {
    let order = Order::Reassign {
        target: replicas.to_vec(),
        may_resize: true,
        verifies: true,
    };
    assert!(cluster.order(topic, order));
    let is_moved = || cluster.committed(topic).replicas == replicas;
    cluster.until("the replicas have changed", is_moved).await;
}

/// Leaves the third node one replica, in its second data folder, and returns that topic. A replica
/// that the node places anew would go to the first.
async fn keep_only_second_folder(cluster: &Rc<Cluster>, batches: usize) -> usize {
    let topic = usize::from(cluster.data_folder(0, THREE).unwrap() == "/d0/");
    assert_eq!(cluster.data_folder(topic, THREE).unwrap(), "/d1/");
    let mut producer = Producer::new(cluster, topic, 1, ACKS_ALL);
    producer.write(batches).await;
    move_to(cluster, 1 - topic, &[ONE, TWO]).await;
    let is_deleted = || cluster.node(THREE).drive.names("/d0/").is_empty();
    cluster.until("the other is deleted", is_deleted).await;
    topic
}

async fn start_third(cluster: &Rc<Cluster>) {
    cluster.start(THREE);
    let serves = || cluster.serving(THREE).is_some();
    cluster.until("the node serves", serves).await;
}

/// Gives the third node its replica again, and cuts its power once it has tried to open that.
async fn move_back_and_cut_power(cluster: &Rc<Cluster>, topic: usize) {
    move_to(cluster, topic, &[ONE, TWO, THREE]).await;
    cluster.sleep(ms(1000)).await;
    cluster.cut_power(THREE);
    let name = format!("{}-0", cluster.plan.name(topic));
    let mut roots = cluster.plan.data_folders();
    roots.retain(|root| cluster.node(THREE).drive.names(root).contains(&name));
    assert_eq!(roots.len(), 1, "{name} is in {roots:?}");
}

#[test]
fn a_removed_replica_that_a_start_fails_to_delete_is_not_begun_again_elsewhere() {
    for is_readable in [true, false] {
        play(two_topics_in_two_folders, async move |cluster, _| {
            let topic = keep_only_second_folder(cluster, 5).await;
            let folder = cluster.folder(topic, THREE).unwrap();
            cluster.take_down(THREE).await;
            move_to(cluster, topic, &[ONE, TWO]).await;
            let drive = &cluster.node(THREE).drive;
            match is_readable {
                true => drive.fail_next(Operation::Rename, Fault::Io),
                false => drive.spoil(format!("{folder}/identity"), 0),
            }
            start_third(cluster).await;
            assert_eq!(cluster.folder(topic, THREE), Some(folder));
            move_back_and_cut_power(cluster, topic).await;
        });
    }
}

#[test]
fn a_power_cut_does_not_bring_back_a_replica_that_was_deleted_on_a_full_disk() {
    // A power cut keeps an unsynced deletion half the time, so several runs are needed.
    for batches in 1..=8 {
        play(two_topics_in_two_folders, async move |cluster, _| {
            let topic = keep_only_second_folder(cluster, batches).await;
            (cluster.node(THREE).drive).fail_next(Operation::Rename, Fault::NoSpace);
            move_to(cluster, topic, &[ONE, TWO]).await;
            let is_deleted = || cluster.folder(topic, THREE).is_none();
            cluster.until("the replica is deleted", is_deleted).await;
            move_back_and_cut_power(cluster, topic).await;
        });
    }
}

#[test]
fn a_log_whose_deletion_failed_is_kept_aside_while_its_successor_starts_empty() {
    play(
        |_| {},
        async |cluster, producer| {
            producer.write(5).await;
            cluster.sleep(ms(1000)).await;
            (cluster.node(THREE).drive).fail_next(Operation::Rename, Fault::Io);
            move_to(cluster, 0, &[ONE, TWO]).await;
            cluster.sleep(ms(1000)).await;
            assert!(!cluster.segments(0, THREE).is_empty());

            cluster.cut(ONE, THREE, ms(3000), true);
            move_to(cluster, 0, &[ONE, TWO, THREE]).await;
            let is_open = || cluster.ends(THREE).is_some();
            cluster.until("the replica is open", is_open).await;
            assert_eq!(cluster.ends(THREE).unwrap().log_end_offset, Offset(0));
            assert!(!cluster.earlier_batches(0, THREE).is_empty());
        },
    );
}

#[test]
fn a_replica_that_is_removed_and_added_while_its_node_is_down_starts_empty() {
    play(
        |_| {},
        async |cluster, producer| {
            producer.write(5).await;
            cluster.sleep(ms(1000)).await;
            cluster.take_down(THREE).await;
            move_to(cluster, 0, &[ONE, TWO]).await;
            move_to(cluster, 0, &[ONE, TWO, THREE]).await;

            cluster.cut(ONE, THREE, ms(3000), true);
            cluster.start(THREE);
            let is_open = || cluster.ends(THREE).is_some();
            cluster.until("the replica is open", is_open).await;
            assert_eq!(cluster.ends(THREE).unwrap().log_end_offset, Offset(0));
            assert!(!cluster.earlier_batches(0, THREE).is_empty());
        },
    );
}

fn is_open(cluster: &Cluster, topic: Uuid) -> bool {
    let id = PartitionId { topic, index: 0 };
    let replica = cluster.serving(THREE).and_then(|serving| {
        let mut shards = serving.shards().iter();
        shards.find_map(|shard| shard.partitions.get(id).ok())
    });
    replica.is_some_and(|it| it.open_log().is_some())
}

async fn create(cluster: &Rc<Cluster>, id: Uuid) {
    let topic = NewTopic {
        id,
        layout: Layout::Assigned(vec![(0, vec![THREE])]),
        ..cluster.plan.topics[0].new_topic(0, AGAIN.into())
    };
    cluster.commit(&Command::CreateTopics {
        topics: vec![topic],
        max_partitions: usize::MAX,
    });
    let opened = cluster.until("the topic is open", || is_open(cluster, id));
    opened.await;
}

/// Takes the third node down with a topic in its second data folder. The first has what an
/// interrupted deletion left of an earlier topic of that name: one segment, with these bytes.
async fn create_again_beside_remains(cluster: &Rc<Cluster>, segment: Vec<u8>) {
    let drive = &cluster.node(THREE).drive;
    create(cluster, OLD).await;
    drive.fail_next(Operation::Rename, Fault::Io);
    cluster.commit(&Command::DeleteTopics(vec![OLD]));
    cluster.sleep(ms(1000)).await;
    create(cluster, NEW).await;
    assert!(drive.names("/d1/").contains(&format!("{AGAIN}-0")));
    cluster.take_down(THREE).await;
    let remains = format!("/d0/{AGAIN}-0");
    for name in drive.names(&remains) {
        drive.delete(format!("{remains}/{name}"));
    }
    drive.overwrite(format!("{remains}/{:020}.log", 0), segment);
}

#[test]
fn the_remains_of_a_deleted_topic_neither_hide_nor_replace_its_successor() {
    for has_records in [true, false] {
        play(
            third_node_with_two_empty_folders,
            async move |cluster, producer| {
                producer.write(1).await;
                cluster.sleep(ms(1000)).await;
                let records = (cluster.node(ONE).drive).contents(&cluster.segments(0, ONE)[0].path);
                let segment = records.filter(|_| has_records).unwrap_or_default();
                create_again_beside_remains(cluster, segment).await;

                cluster.node(THREE).missing_folder.set(Some(1));
                start_third(cluster).await;
                cluster.sleep(ms(1000)).await;
                assert!(!is_open(cluster, NEW), "the remains are served");

                cluster.take_down(THREE).await;
                cluster.node(THREE).missing_folder.set(None);
                cluster.start(THREE);
                let opened = cluster.until("the successor is open", || is_open(cluster, NEW));
                opened.await;
                let names = cluster.node(THREE).drive.names("/d0/");
                assert!(names.iter().any(|name| name.ends_with(".stray")));
            },
        );
    }
}

#[test]
fn records_that_a_full_disk_keeps_in_the_journal_are_not_taken_for_lost() {
    play(
        |plan| {
            plan.topics[0].min_isr = 1;
            plan.topics[0].segment_bytes = 1 << 20;
            plan.config.checkpoint_interval = ms(100);
        },
        async |cluster, producer| {
            let drive = &cluster.node(ONE).drive;
            let folder = cluster.folder(0, ONE).unwrap();
            let segment = cluster.segments(0, ONE).remove(0).path;
            producer.write(1).await;
            cluster.sleep(ms(3000)).await;
            let checkpoint = format!("{folder}/checkpoint");
            let files = [&segment, &checkpoint, &format!("{checkpoint}.copy")];
            let older = files.map(|path| (path, drive.contents(path).unwrap()));
            producer.write(3).await;
            cluster.sleep(ms(3000)).await;
            for node in [TWO, THREE, ONE] {
                cluster.take_down(node).await;
            }

            // As after a kill during write-behind: a hint covers batches that only the journal has.
            let newer = drive.contents(&checkpoint).unwrap();
            drive.overwrite(format!("{folder}/hint.0"), newer);
            for (path, bytes) in older {
                assert_ne!(drive.contents(path).unwrap(), bytes);
                drive.overwrite(path, bytes);
            }
            drive.configure(|disk| disk.capacity_bytes = 0);
            cluster.start(ONE);
            cluster.sleep(ms(3000)).await;
            assert_eq!(cluster.ends(ONE), None);
            cluster.clear_disk_faults(ONE);
            let leads = || cluster.leader() == Some(ONE);
            cluster.until("the last in sync leads again", leads).await;
            assert!(!cluster.committed(0).may_have_lost);
        },
    );
}
