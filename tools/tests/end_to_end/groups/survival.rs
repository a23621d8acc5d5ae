//! What a restart keeps, and what time takes away. Only Penstock is tested.

use std::fs;

use bytes::Bytes;

use super::code::*;
use super::fixture::{Fixture, SHORT_SESSION};
use super::members::{Classic, Modern};
use super::stored::OFFSETS_TOPIC;
use crate::batch::Batch;
use crate::broker::{Broker, wait_until};
use crate::driver::text;

const FREQUENT_EXPIRY: &str = "offsets.retention.check.interval.ms=100";

#[test]
fn a_classic_group_goes_on_after_a_kill() {
    let mut fixture = Fixture::on_penstock(2, &[]);
    let (mut leader, mut follower) = (
        Classic::new(&fixture).settled(),
        Classic::new(&fixture).instance("one"),
    );
    leader.admit(&mut fixture, &mut follower);
    assert_eq!(
        (
            leader.commit(&mut fixture, 0, 5),
            follower.commit(&mut fixture, 1, 6)
        ),
        (0, 0)
    );
    let members = |fixture: &mut Fixture| {
        let mut members = fixture.describe().members;
        members.sort_by_key(|member| member.member_id.clone());
        members
    };
    let before = members(&mut fixture);

    fixture.restart(&[], Broker::kill);
    (leader.driver, follower.driver) = (fixture.connect(), fixture.connect());
    assert_eq!(
        (members(&mut fixture), fixture.committed()),
        (before, vec![(0, 5), (1, 6)])
    );
    assert_eq!(
        (leader.heartbeat(), follower.sync(&[])),
        (0, Ok("second".into()))
    );
    assert_eq!(fixture.commit_as(&leader.id(), 1, 0, 9), ILLEGAL_GENERATION);
    assert_eq!(leader.commit(&mut fixture, 0, 7), 0);
}

#[test]
fn a_consumer_group_goes_on_after_a_kill_in_the_middle_of_a_handover() {
    let mut fixture = Fixture::on_penstock(2, &[]);
    let (mut first, mut second) = (
        Modern::new(&fixture).owning(&mut fixture, 2),
        Modern::new(&fixture),
    );
    assert_eq!(
        (
            first.commit(&mut fixture, 0, 5),
            second.heartbeat(&mut fixture)
        ),
        (0, 0)
    );
    first.wait_for(&mut fixture, 1);

    fixture.restart(&[], Broker::kill);
    assert_eq!(fixture.committed(), [(0, 5)]);
    assert_eq!(
        (second.heartbeat(&mut fixture), second.assigned.len()),
        (0, 0)
    );
    assert_eq!(first.acknowledge(&mut fixture), 0);
    second.wait_for(&mut fixture, 1);
    assert_ne!(first.assigned, second.assigned);
}

#[test]
fn a_deleted_group_stays_deleted_and_members_that_never_return_are_dropped() {
    let mut fixture = Fixture::on_penstock(1, &[SHORT_SESSION]);
    assert_eq!((fixture.commit(0, 5), fixture.delete_group()), (0, 0));
    let deleted = fixture.next_group();
    let mut member = Classic::new(&fixture);
    member.request.session_timeout_ms = 3000;
    member.settled();
    let classic = fixture.next_group();
    Modern::new(&fixture).owning(&mut fixture, 1);

    fixture.restart(&[], Broker::kill);
    wait_until("an empty group", || {
        fixture.describe_consumers().group_state == *"Empty"
    });
    fixture.group = classic;
    fixture.wait_for("Empty", 0);
    fixture.group = deleted;
    assert_eq!(
        (fixture.describe().group_state, fixture.committed()),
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
    let mut fixture = Fixture::on_penstock(2, &settings);
    assert_eq!(
        Classic::new(&fixture).settled().commit(&mut fixture, 0, 3),
        0
    );
    let classic = fixture.next_group();
    assert_eq!(
        Modern::new(&fixture)
            .owning(&mut fixture, 2)
            .commit(&mut fixture, 0, 3),
        0
    );
    let modern = fixture.next_group();
    assert_eq!(fixture.commit(0, 3), 0);
    let abandoned = fixture.next_group();
    assert_eq!((fixture.commit(0, 1), fixture.commit(1, 3)), (0, 0));

    fixture.restart(&[FREQUENT_EXPIRY], |broker| {
        broker.terminate();
        backdate_commits(broker);
    });
    wait_until("the older offset to expire", || {
        fixture.committed() == [(0, 1)]
    });
    fixture.group = abandoned;
    fixture.wait_for("Dead", 0);
    for live in [classic, modern] {
        fixture.group = live;
        assert_eq!(fixture.committed(), [(0, 3)]);
    }
}

#[test]
fn an_old_client_chooses_how_long_its_offset_is_kept() {
    let mut fixture = Fixture::on_penstock(2, &[FREQUENT_EXPIRY]);
    assert_eq!(fixture.commit(0, 5), 0);
    let brief = fixture.commit_request(&[(1, 6)]).with_retention_time_ms(1);
    assert_eq!(fixture.send_commit(4, &brief), [0]);
    wait_until("the offset to expire", || fixture.committed() == [(0, 5)]);
}
