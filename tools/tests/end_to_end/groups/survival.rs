//! What a restart keeps, and what time takes away. Only Penstock is tested.

use std::fs;

use bytes::Bytes;

use super::code::*;
use super::members::{Classic, Modern};
use super::scene::{SHORT_SESSION, Scene};
use super::stored::OFFSETS_TOPIC;
use crate::batch::Batch;
use crate::broker::{Broker, wait_until};
use crate::driver::text;

const FREQUENT_EXPIRY: &str = "offsets.retention.check.interval.ms=100";

#[test]
fn a_classic_group_goes_on_after_a_kill() {
    let mut scene = Scene::on_penstock(2, &[]);
    let (mut leader, mut follower) = (
        Classic::new(&scene).settled(),
        Classic::new(&scene).instance("one"),
    );
    leader.admit(&mut scene, &mut follower);
    assert_eq!(
        (
            leader.commit(&mut scene, 0, 5),
            follower.commit(&mut scene, 1, 6)
        ),
        (0, 0)
    );
    let members = |scene: &mut Scene| {
        let mut members = scene.describe().members;
        members.sort_by_key(|member| member.member_id.clone());
        members
    };
    let before = members(&mut scene);

    scene.restart(&[], Broker::kill);
    (leader.driver, follower.driver) = (scene.connect(), scene.connect());
    assert_eq!(
        (members(&mut scene), scene.committed()),
        (before, vec![(0, 5), (1, 6)])
    );
    assert_eq!(
        (leader.heartbeat(), follower.sync(&[])),
        (0, Ok("second".into()))
    );
    assert_eq!(scene.commit_as(&leader.id(), 1, 0, 9), ILLEGAL_GENERATION);
    assert_eq!(leader.commit(&mut scene, 0, 7), 0);
}

#[test]
fn a_consumer_group_goes_on_after_a_kill_in_the_middle_of_a_handover() {
    let mut scene = Scene::on_penstock(2, &[]);
    let (mut first, mut second) = (
        Modern::new(&scene).owning(&mut scene, 2),
        Modern::new(&scene),
    );
    assert_eq!(
        (first.commit(&mut scene, 0, 5), second.heartbeat(&mut scene)),
        (0, 0)
    );
    first.wait_for(&mut scene, 1);

    scene.restart(&[], Broker::kill);
    assert_eq!(scene.committed(), [(0, 5)]);
    assert_eq!(
        (second.heartbeat(&mut scene), second.assigned.len()),
        (0, 0)
    );
    assert_eq!(first.acknowledge(&mut scene), 0);
    second.wait_for(&mut scene, 1);
    assert_ne!(first.assigned, second.assigned);
}

#[test]
fn a_deleted_group_stays_deleted_and_members_that_never_return_are_dropped() {
    let mut scene = Scene::on_penstock(1, &[SHORT_SESSION]);
    assert_eq!((scene.commit(0, 5), scene.delete_group()), (0, 0));
    let deleted = scene.next_group();
    let mut member = Classic::new(&scene);
    member.request.session_timeout_ms = 3000;
    member.settled();
    let classic = scene.next_group();
    Modern::new(&scene).owning(&mut scene, 1);

    scene.restart(&[], Broker::kill);
    wait_until("an empty group", || {
        scene.describe_consumers().group_state == *"Empty"
    });
    scene.group = classic;
    scene.wait_for("Empty", 0);
    scene.group = deleted;
    assert_eq!(
        (scene.describe().group_state, scene.committed()),
        (text("Dead"), vec![])
    );
}

/// Moves the time in each commit record of a stopped broker back by as many hours as its offset.
fn backdate_commits(broker: &Broker) {
    let path = broker
        .partition_folder(OFFSETS_TOPIC, 0)
        .join(format!("{:020}.log", 0));
    let mut batches = Batch::decode_all(&Bytes::from(fs::read(&path).unwrap()));
    for record in batches.iter_mut().flat_map(|batch| &mut batch.records) {
        if let (Some([0, 1, ..]), Some(value)) = (record.key.as_deref(), &mut record.value) {
            // The version, offset, leader epoch and empty metadata come before the time.
            let start = if value[1] >= 4 { 15 } else { 16 };
            let [hours, time] =
                [2, start].map(|at| i64::from_be_bytes(*value[at..].first_chunk().unwrap()));
            value[start..start + 8].copy_from_slice(&(time - hours * 3_600_000).to_be_bytes());
        }
    }
    fs::write(path, Vec::from_iter(batches.iter().flat_map(Batch::encode))).unwrap();
}

#[test]
fn offsets_expire_unless_a_member_subscribes_to_their_topic() {
    let settings = [
        "offsets.topic.num.partitions=1",
        "offsets.retention.minutes=120",
    ];
    let mut scene = Scene::on_penstock(2, &settings);
    assert_eq!(Classic::new(&scene).settled().commit(&mut scene, 0, 3), 0);
    let classic = scene.next_group();
    assert_eq!(
        Modern::new(&scene)
            .owning(&mut scene, 2)
            .commit(&mut scene, 0, 3),
        0
    );
    let modern = scene.next_group();
    assert_eq!(scene.commit(0, 3), 0);
    let abandoned = scene.next_group();
    assert_eq!((scene.commit(0, 1), scene.commit(1, 3)), (0, 0));

    scene.restart(&[FREQUENT_EXPIRY], |broker| {
        broker.terminate();
        backdate_commits(broker);
    });
    wait_until("the older offset to expire", || {
        scene.committed() == [(0, 1)]
    });
    scene.group = abandoned;
    scene.wait_for("Dead", 0);
    for live in [classic, modern] {
        scene.group = live;
        assert_eq!(scene.committed(), [(0, 3)]);
    }
}

#[test]
fn an_old_client_chooses_how_long_its_offset_is_kept() {
    let mut scene = Scene::on_penstock(2, &[FREQUENT_EXPIRY]);
    assert_eq!(scene.commit(0, 5), 0);
    let brief = scene.commit_request(&[(1, 6)]).with_retention_time_ms(1);
    assert_eq!(scene.send_commit(4, &brief), [0]);
    wait_until("the offset to expire", || scene.committed() == [(0, 5)]);
}
