//! Membership under the broker-side protocol, `group.protocol=consumer`.

use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, GroupId};

use super::code::*;
use super::fixture::{Fixture, MAX_SIZE, SHORT_SESSION, new_group};
use super::members::{Classic, Modern};
use crate::broker::wait_until;
use crate::driver::{Topic, text};

#[test]
fn version_0_is_given_a_member_id_and_version_1_brings_its_own() {
    let mut fixture = Fixture::new(1);
    let request = Modern::new(&fixture).request;
    let nameless = request.clone().with_member_id(text(""));
    let joined = fixture.driver.call(0, &nameless);
    assert_eq!((joined.error_code, joined.heartbeat_interval_ms), (0, 100));
    assert!(!joined.member_id.unwrap().is_empty() && joined.member_epoch > 0);
    assert_eq!(
        fixture.driver.call(1, &nameless).error_code,
        INVALID_REQUEST
    );
    assert_eq!(
        fixture.driver.call(1, &request).member_id,
        Some(request.member_id)
    );
}

#[test]
fn a_partition_reaches_its_new_owner_only_once_the_old_one_has_let_go() {
    for assignor in ["uniform", "range"] {
        let mut fixture = Fixture::new(4);
        let [mut first, mut second] = [(); 2].map(|()| Modern::new(&fixture));
        first.request.server_assignor = Some(text(assignor));
        let mut first = first.owning(&mut fixture, 4);
        assert_eq!(first.send(&mut fixture, None).assignment, None);
        let epoch = first.epoch;

        assert_eq!(second.heartbeat(&mut fixture), 0);
        first.wait_for(&mut fixture, 2);
        assert_eq!(
            first.send(&mut fixture, Some(vec![0, 1, 2, 3])).error_code,
            0
        );
        assert_eq!(second.heartbeat(&mut fixture), 0);
        assert_eq!((first.epoch, second.assigned.len()), (epoch, 0));
        let group = fixture.describe_consumers();
        assert_eq!(
            (group.group_state, group.assignor_name),
            (text("Reconciling"), text(assignor))
        );

        assert_eq!(first.acknowledge(&mut fixture), 0);
        second.wait_for(&mut fixture, 2);
        assert!(first.epoch > epoch && second.epoch == first.epoch);
        assert!(first.assigned.iter().all(|p| !second.assigned.contains(p)));
        assert_eq!(fixture.describe_consumers().group_state, text("Stable"));

        assert_eq!(first.leave(&mut fixture), 0);
        second.wait_for(&mut fixture, 4);
        assert_eq!(second.leave(&mut fixture), 0);
        assert_eq!(fixture.describe_consumers().group_state, text("Empty"));
    }
}

#[test]
fn the_previous_epoch_holds_only_for_partitions_that_the_member_kept() {
    let mut fixture = Fixture::new(2);
    let mut member = Modern::new(&fixture).owning(&mut fixture, 2);
    assert_eq!(Modern::new(&fixture).heartbeat(&mut fixture), 0);
    member.wait_for(&mut fixture, 1);
    let (kept, lost) = (member.assigned[0], 1 - member.assigned[0]);
    assert_eq!(member.commit(&mut fixture, lost, 1), 0);
    let mut behind = member.clone();
    assert_eq!(member.acknowledge(&mut fixture), 0);

    assert_eq!(behind.commit(&mut fixture, lost, 2), STALE_MEMBER_EPOCH);
    assert_eq!(behind.commit(&mut fixture, kept, 1), 0);
    assert_eq!(fixture.committed(), [(0, 1), (1, 1)]);
    assert_eq!(
        behind.send(&mut fixture, Some(vec![0, 1])).error_code,
        FENCED_MEMBER_EPOCH
    );
    assert_eq!(behind.heartbeat(&mut fixture), FENCED_MEMBER_EPOCH);
    // As if the answer that raised the epoch had been lost.
    assert_eq!(
        (behind.acknowledge(&mut fixture), behind.epoch),
        (0, member.epoch)
    );
}

#[test]
fn a_refused_heartbeat_changes_nothing() {
    let mut fixture = Fixture::new(1);
    let member = Modern::new(&fixture).owning(&mut fixture, 1);
    let before = fixture.describe_consumers();
    type Change = fn(&mut ConsumerGroupHeartbeatRequest);
    let cases: [(Change, i16); 13] = [
        (|r| r.group_id = GroupId::default(), INVALID_REQUEST),
        (|r| r.rebalance_timeout_ms = -1, INVALID_REQUEST),
        (|r| r.topic_partitions = None, INVALID_REQUEST),
        (|r| r.subscribed_topic_names = None, INVALID_REQUEST),
        (|r| r.instance_id = Some(text("")), INVALID_REQUEST),
        (|r| r.rack_id = Some(text("")), INVALID_REQUEST),
        (|r| r.member_epoch = -2, INVALID_REQUEST),
        (|r| r.member_epoch = -3, INVALID_REQUEST),
        (
            |r| r.server_assignor = Some(text("other")),
            UNSUPPORTED_ASSIGNOR,
        ),
        (
            |r| r.subscribed_topic_regex = Some(text("(")),
            INVALID_REGULAR_EXPRESSION,
        ),
        (|r| r.member_epoch = 1, UNKNOWN_MEMBER_ID),
        (|r| r.member_epoch = -1, UNKNOWN_MEMBER_ID),
        (
            |r| (r.group_id, r.member_epoch) = (new_group(), 1),
            GROUP_ID_NOT_FOUND,
        ),
    ];
    for (change, expected) in cases {
        let mut request = Modern::new(&fixture).request;
        change(&mut request);
        let response = fixture.driver.call(1, &request);
        assert_eq!(
            (response.error_code, response.assignment),
            (expected, None),
            "{request:?}"
        );
    }
    assert_eq!(
        member.at_epoch(member.epoch + 1).heartbeat(&mut fixture),
        FENCED_MEMBER_EPOCH
    );
    assert_eq!(fixture.describe_consumers(), before);
}

#[test]
fn a_full_group_takes_no_more_members() {
    let mut fixture = Fixture::new(1);
    let answers =
        Vec::from_iter((0..=MAX_SIZE).map(|_| Modern::new(&fixture).heartbeat(&mut fixture)));
    assert_eq!(
        answers,
        [&[0; MAX_SIZE][..], &[GROUP_MAX_SIZE_REACHED]].concat()
    );
    assert_eq!(fixture.describe_consumers().members.len(), MAX_SIZE);
}

#[test]
fn a_silent_member_loses_its_partitions_after_its_session() {
    let mut fixture = Fixture::with(2, &[SHORT_SESSION]);
    let mut lively = Modern::new(&fixture);
    lively.request.subscribed_topic_names = Some(Vec::new());
    assert_eq!(lively.heartbeat(&mut fixture), 0);
    let mut silent = Modern::new(&fixture).owning(&mut fixture, 2);
    wait_until("the silent member to go", || {
        assert_eq!(lively.heartbeat(&mut fixture), 0);
        fixture.describe_consumers().members.len() == 1
    });
    assert_eq!(silent.heartbeat(&mut fixture), UNKNOWN_MEMBER_ID);
    Modern::new(&fixture).owning(&mut fixture, 2);
}

#[test]
fn a_member_that_does_not_let_go_is_dropped_after_its_rebalance_timeout() {
    let mut fixture = Fixture::new(2);
    let [mut stubborn, mut other] = [(); 2].map(|()| Modern::new(&fixture));
    stubborn.request.rebalance_timeout_ms = 300;
    let mut stubborn = stubborn.owning(&mut fixture, 2);
    wait_until("the stubborn member to go", || {
        assert_eq!(other.heartbeat(&mut fixture), 0);
        stubborn.heartbeat(&mut fixture) == UNKNOWN_MEMBER_ID
    });
    other.wait_for(&mut fixture, 2);
}

#[test]
fn a_static_member_keeps_its_partitions_while_it_is_away() {
    let mut fixture = Fixture::new(2);
    let [former, mut returned] = [(); 2].map(|()| Modern::new(&fixture).instance("one"));
    let mut former = former.owning(&mut fixture, 2);
    assert_eq!(returned.heartbeat(&mut fixture), UNRELEASED_INSTANCE_ID);
    let away = former.at_epoch(-2).send(&mut fixture, None);
    assert_eq!((away.error_code, away.member_epoch), (0, -2));
    assert_eq!(fixture.describe_consumers().members[0].member_epoch, -2);

    assert_eq!(returned.heartbeat(&mut fixture), 0);
    assert_eq!(
        (returned.epoch, &returned.assigned),
        (former.epoch, &former.assigned)
    );
    assert_eq!(former.heartbeat(&mut fixture), FENCED_INSTANCE_ID);
    assert_eq!(former.commit(&mut fixture, 0, 1), UNKNOWN_MEMBER_ID);
}

#[test]
fn a_regular_expression_matches_whole_names_and_follows_topics_as_they_come_and_go() {
    let mut fixture = Fixture::new(1);
    let name = fixture.topic.name.to_string();
    let create = |fixture: &mut Fixture, name: String, partitions| {
        let topic = Topic::named(&name);
        assert_eq!(
            fixture
                .driver
                .try_create(7, topic.creatable(partitions, &[]))
                .error_code,
            0
        );
        fixture.driver.wait_for_topic(&topic)
    };
    create(&mut fixture, format!("x{name}"), 4);
    create(&mut fixture, format!("{name}-1x"), 4);
    let mut member = Modern::new(&fixture);
    member.request.subscribed_topic_names = None;
    member.request.subscribed_topic_regex = Some(text(&format!(r"{name}(-\d)?")));
    let mut member = member.owning(&mut fixture, 1);
    let later = create(&mut fixture, format!("{name}-1"), 2);
    member.wait_for(&mut fixture, 3);
    fixture.driver.delete(&later);
    member.wait_for(&mut fixture, 1);
}

#[test]
fn an_empty_group_switches_protocol_and_keeps_its_offsets() {
    let mut fixture = Fixture::new(2);
    let mut classic = Classic::new(&fixture).settled();
    assert_eq!(
        (classic.commit(&mut fixture, 0, 5), classic.leave()),
        (0, 0)
    );

    let modern = Modern::new(&fixture).owning(&mut fixture, 2);
    assert_eq!(fixture.describe().group_state, text("Dead"));
    assert_eq!(
        (
            modern.commit(&mut fixture, 1, 6),
            modern.leave(&mut fixture)
        ),
        (0, 0)
    );

    Classic::new(&fixture).settled();
    assert_eq!(fixture.describe_consumers().error_code, GROUP_ID_NOT_FOUND);
    assert_eq!(fixture.committed(), [(0, 5), (1, 6)]);
}

#[test]
fn a_live_group_of_another_protocol_type_is_not_taken_over() {
    let mut fixture = Fixture::new(1);
    let mut worker = Classic::new(&fixture);
    worker.request.protocol_type = text("connect");
    let mut worker = worker.settled();
    assert_eq!(
        Modern::new(&fixture).heartbeat(&mut fixture),
        GROUP_ID_NOT_FOUND
    );
    assert_eq!(worker.heartbeat(), 0);
}
