//! Membership under the broker-side protocol, `group.protocol=consumer`.

use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, GroupId};

use super::code::*;
use super::members::{Classic, Modern};
use super::scene::{MAX_SIZE, SHORT_SESSION, Scene, new_group};
use crate::broker::wait_until;
use crate::driver::{Topic, text};

#[test]
fn version_0_is_given_a_member_id_and_version_1_brings_its_own() {
    let mut scene = Scene::new(1);
    let request = Modern::new(&scene).request;
    let nameless = request.clone().with_member_id(text(""));
    let joined = scene.driver.call(0, &nameless);
    assert_eq!((joined.error_code, joined.heartbeat_interval_ms), (0, 100));
    assert!(!joined.member_id.unwrap().is_empty() && joined.member_epoch > 0);
    assert_eq!(scene.driver.call(1, &nameless).error_code, INVALID_REQUEST);
    assert_eq!(
        scene.driver.call(1, &request).member_id,
        Some(request.member_id)
    );
}

#[test]
fn a_partition_reaches_its_new_owner_only_once_the_old_one_has_let_go() {
    for assignor in ["uniform", "range"] {
        let mut scene = Scene::new(4);
        let [mut first, mut second] = [(); 2].map(|()| Modern::new(&scene));
        first.request.server_assignor = Some(text(assignor));
        let mut first = first.owning(&mut scene, 4);
        assert_eq!(first.send(&mut scene, None).assignment, None);
        let epoch = first.epoch;

        assert_eq!(second.heartbeat(&mut scene), 0);
        first.wait_for(&mut scene, 2);
        assert_eq!(first.send(&mut scene, Some(vec![0, 1, 2, 3])).error_code, 0);
        assert_eq!(second.heartbeat(&mut scene), 0);
        assert_eq!((first.epoch, second.assigned.len()), (epoch, 0));
        let group = scene.describe_consumers();
        assert_eq!(
            (group.group_state, group.assignor_name),
            (text("Reconciling"), text(assignor))
        );

        assert_eq!(first.acknowledge(&mut scene), 0);
        second.wait_for(&mut scene, 2);
        assert!(first.epoch > epoch && second.epoch == first.epoch);
        assert!(first.assigned.iter().all(|p| !second.assigned.contains(p)));
        assert_eq!(scene.describe_consumers().group_state, text("Stable"));

        assert_eq!(first.leave(&mut scene), 0);
        second.wait_for(&mut scene, 4);
        assert_eq!(second.leave(&mut scene), 0);
        assert_eq!(scene.describe_consumers().group_state, text("Empty"));
    }
}

#[test]
fn the_previous_epoch_holds_only_for_partitions_that_the_member_kept() {
    let mut scene = Scene::new(2);
    let mut member = Modern::new(&scene).owning(&mut scene, 2);
    assert_eq!(Modern::new(&scene).heartbeat(&mut scene), 0);
    member.wait_for(&mut scene, 1);
    let (kept, lost) = (member.assigned[0], 1 - member.assigned[0]);
    assert_eq!(member.commit(&mut scene, lost, 1), 0);
    let mut behind = member.clone();
    assert_eq!(member.acknowledge(&mut scene), 0);

    assert_eq!(behind.commit(&mut scene, lost, 2), STALE_MEMBER_EPOCH);
    assert_eq!(behind.commit(&mut scene, kept, 1), 0);
    assert_eq!(scene.committed(), [(0, 1), (1, 1)]);
    assert_eq!(
        behind.send(&mut scene, Some(vec![0, 1])).error_code,
        FENCED_MEMBER_EPOCH
    );
    assert_eq!(behind.heartbeat(&mut scene), FENCED_MEMBER_EPOCH);
    // As if the answer that raised the epoch had been lost.
    assert_eq!(
        (behind.acknowledge(&mut scene), behind.epoch),
        (0, member.epoch)
    );
}

#[test]
fn a_refused_heartbeat_changes_nothing() {
    let mut scene = Scene::new(1);
    let member = Modern::new(&scene).owning(&mut scene, 1);
    let before = scene.describe_consumers();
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
        let mut request = Modern::new(&scene).request;
        change(&mut request);
        let response = scene.driver.call(1, &request);
        assert_eq!(
            (response.error_code, response.assignment),
            (expected, None),
            "{request:?}"
        );
    }
    assert_eq!(
        member.at_epoch(member.epoch + 1).heartbeat(&mut scene),
        FENCED_MEMBER_EPOCH
    );
    assert_eq!(scene.describe_consumers(), before);
}

#[test]
fn a_full_group_takes_no_more_members() {
    let mut scene = Scene::new(1);
    let answers = Vec::from_iter((0..=MAX_SIZE).map(|_| Modern::new(&scene).heartbeat(&mut scene)));
    assert_eq!(
        answers,
        [&[0; MAX_SIZE][..], &[GROUP_MAX_SIZE_REACHED]].concat()
    );
    assert_eq!(scene.describe_consumers().members.len(), MAX_SIZE);
}

#[test]
fn a_silent_member_loses_its_partitions_after_its_session() {
    let mut scene = Scene::with(2, &[SHORT_SESSION]);
    let mut lively = Modern::new(&scene);
    lively.request.subscribed_topic_names = Some(Vec::new());
    assert_eq!(lively.heartbeat(&mut scene), 0);
    let mut silent = Modern::new(&scene).owning(&mut scene, 2);
    wait_until("the silent member to go", || {
        assert_eq!(lively.heartbeat(&mut scene), 0);
        scene.describe_consumers().members.len() == 1
    });
    assert_eq!(silent.heartbeat(&mut scene), UNKNOWN_MEMBER_ID);
    Modern::new(&scene).owning(&mut scene, 2);
}

#[test]
fn a_member_that_does_not_let_go_is_dropped_after_its_rebalance_timeout() {
    let mut scene = Scene::new(2);
    let [mut stubborn, mut other] = [(); 2].map(|()| Modern::new(&scene));
    stubborn.request.rebalance_timeout_ms = 300;
    let mut stubborn = stubborn.owning(&mut scene, 2);
    wait_until("the stubborn member to go", || {
        assert_eq!(other.heartbeat(&mut scene), 0);
        stubborn.heartbeat(&mut scene) == UNKNOWN_MEMBER_ID
    });
    other.wait_for(&mut scene, 2);
}

#[test]
fn a_static_member_keeps_its_partitions_while_it_is_away() {
    let mut scene = Scene::new(2);
    let [former, mut returned] = [(); 2].map(|()| Modern::new(&scene).instance("one"));
    let mut former = former.owning(&mut scene, 2);
    assert_eq!(returned.heartbeat(&mut scene), UNRELEASED_INSTANCE_ID);
    let away = former.at_epoch(-2).send(&mut scene, None);
    assert_eq!((away.error_code, away.member_epoch), (0, -2));
    assert_eq!(scene.describe_consumers().members[0].member_epoch, -2);

    assert_eq!(returned.heartbeat(&mut scene), 0);
    assert_eq!(
        (returned.epoch, &returned.assigned),
        (former.epoch, &former.assigned)
    );
    assert_eq!(former.heartbeat(&mut scene), FENCED_INSTANCE_ID);
    assert_eq!(former.commit(&mut scene, 0, 1), UNKNOWN_MEMBER_ID);
}

#[test]
fn a_regular_expression_matches_whole_names_and_follows_topics_as_they_come_and_go() {
    let mut scene = Scene::new(1);
    let name = scene.topic.name.to_string();
    let create = |scene: &mut Scene, name: String, partitions| {
        let topic = Topic::named(&name);
        assert_eq!(
            scene
                .driver
                .try_create(7, topic.creatable(partitions, &[]))
                .error_code,
            0
        );
        scene.driver.wait_for_topic(&topic)
    };
    create(&mut scene, format!("x{name}"), 4);
    create(&mut scene, format!("{name}-1x"), 4);
    let mut member = Modern::new(&scene);
    member.request.subscribed_topic_names = None;
    member.request.subscribed_topic_regex = Some(text(&format!(r"{name}(-\d)?")));
    let mut member = member.owning(&mut scene, 1);
    let later = create(&mut scene, format!("{name}-1"), 2);
    member.wait_for(&mut scene, 3);
    scene.driver.delete(&later);
    member.wait_for(&mut scene, 1);
}

#[test]
fn an_empty_group_switches_protocol_and_keeps_its_offsets() {
    let mut scene = Scene::new(2);
    let mut classic = Classic::new(&scene).settled();
    assert_eq!((classic.commit(&mut scene, 0, 5), classic.leave()), (0, 0));

    let modern = Modern::new(&scene).owning(&mut scene, 2);
    assert_eq!(scene.describe().group_state, text("Dead"));
    assert_eq!(
        (modern.commit(&mut scene, 1, 6), modern.leave(&mut scene)),
        (0, 0)
    );

    Classic::new(&scene).settled();
    assert_eq!(scene.describe_consumers().error_code, GROUP_ID_NOT_FOUND);
    assert_eq!(scene.committed(), [(0, 5), (1, 6)]);
}

#[test]
fn a_live_group_of_another_protocol_type_is_not_taken_over() {
    let mut scene = Scene::new(1);
    let mut worker = Classic::new(&scene);
    worker.request.protocol_type = text("connect");
    let mut worker = worker.settled();
    assert_eq!(
        Modern::new(&scene).heartbeat(&mut scene),
        GROUP_ID_NOT_FOUND
    );
    assert_eq!(worker.heartbeat(), 0);
}
