//! Membership under the classic protocol.

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{GroupId, JoinGroupRequest, LeaveGroupRequest};

use super::code::*;
use super::fixture::{Fixture, MAX_SIZE, new_group};
use super::members::{Classic, protocol};
use crate::broker::wait_until;
use crate::driver::text;

#[test]
fn every_version_joins_syncs_heartbeats_and_leaves() {
    let mut fixture = Fixture::new(1);
    for version in 0..=9 {
        fixture.next_group();
        let mut member = Classic::new(&fixture);
        let mut joined = member.driver.call(version, &member.request);
        if version >= 4 {
            assert_eq!(
                (joined.error_code, joined.generation_id),
                (MEMBER_ID_REQUIRED, -1)
            );
            member.request.member_id = joined.member_id;
            joined = member.driver.call(version, &member.request);
        }
        let id = joined.member_id;
        assert_eq!(
            (joined.error_code, joined.generation_id, &joined.leader),
            (0, 1, &id)
        );
        assert!(id.starts_with("penstock-"), "{id:?}");
        assert_eq!(joined.protocol_name, Some(text("range")));
        assert_eq!(
            joined.protocol_type,
            (version >= 7).then(|| text("consumer"))
        );
        assert_eq!(
            joined.members[0].metadata,
            member.request.protocols[0].metadata
        );
        (member.request.member_id, member.generation) = (id.clone(), 1);

        let version = version.min(5);
        let names = ["consumer", "range"].map(|name| (version == 5).then(|| text(name)));
        let mut sync = member.sync_request(&[(&id, "share")]);
        [sync.protocol_type, sync.protocol_name] = names.clone();
        let synced = member.driver.call(version, &sync);
        assert_eq!((synced.error_code, synced.assignment), (0, "share".into()));
        assert_eq!([synced.protocol_type, synced.protocol_name], names);
        assert_eq!(
            fixture
                .driver
                .call(version.min(4), &member.heartbeat_request())
                .error_code,
            0
        );

        let leave = LeaveGroupRequest::default().with_group_id(fixture.group.clone());
        let leave = match version {
            ..3 => leave.with_member_id(id),
            _ => leave.with_members(vec![MemberIdentity::default().with_member_id(id)]),
        };
        for expected in [0, UNKNOWN_MEMBER_ID] {
            let left = fixture.driver.call(version, &leave);
            let codes = (
                left.error_code,
                left.members.first().map(|member| member.error_code),
            );
            assert_eq!(
                codes,
                if version < 3 {
                    (expected, None)
                } else {
                    (0, Some(expected))
                }
            );
        }
        assert_eq!(fixture.describe().group_state, text("Empty"));
    }
}

#[test]
fn a_rebalance_gathers_every_member_and_hands_out_the_leaders_assignment() {
    let mut fixture = Fixture::new(1);
    let (mut leader, mut follower) = (Classic::new(&fixture).settled(), Classic::new(&fixture));
    let joining = follower.start_join();
    fixture.wait_for("PreparingRebalance", 2);
    assert_eq!(leader.heartbeat(), REBALANCE_IN_PROGRESS);
    assert_eq!(leader.sync(&[]), Err(REBALANCE_IN_PROGRESS));
    assert_eq!(leader.commit(&mut fixture, 0, 1), 0);

    assert_eq!(leader.join().members.len(), 2);
    let joined = follower.finish_join(joining);
    assert_eq!(
        (joined.generation_id, joined.leader, joined.members.len()),
        (2, leader.id(), 0)
    );
    assert_eq!(fixture.describe().group_state, text("CompletingRebalance"));
    assert_eq!(leader.heartbeat(), 0);
    assert_eq!(leader.commit(&mut fixture, 0, 2), REBALANCE_IN_PROGRESS);

    let syncing = follower
        .driver
        .client
        .send(4, &follower.sync_request(&[]))
        .unwrap();
    assert_eq!(leader.sync(&[(&follower.id(), "all")]), Ok("".into()));
    assert_eq!(
        follower.driver.client.receive(syncing).unwrap().assignment,
        "all"
    );
    assert_eq!(fixture.committed(), [(0, 1)]);

    // A follower that asks again with nothing new disturbs nobody.
    assert_eq!(follower.join().generation_id, 2);
    assert_eq!(
        (leader.heartbeat(), follower.sync(&[])),
        (0, Ok("all".into()))
    );

    assert_eq!(leader.leave(), 0);
    assert_eq!(follower.heartbeat(), REBALANCE_IN_PROGRESS);
    let joined = follower.join();
    assert_eq!((joined.generation_id, joined.leader), (3, follower.id()));
}

#[test]
fn another_protocol_type_keeps_its_metadata_opaque_and_picks_a_protocol_that_all_have() {
    let mut fixture = Fixture::new(1);
    let [mut first, mut second] = [(); 2].map(|()| Classic::new(&fixture));
    first.request.protocol_type = text("connect");
    first.request.protocols = vec![protocol("new", "1"), protocol("old", vec![0xff; 3])];
    second.request.protocol_type = text("connect");
    second.request.protocols = vec![protocol("other", "2"), protocol("old", "")];
    let mut first = first.settled();
    assert_eq!(fixture.describe().protocol_data, text("new"));
    first.admit(&mut fixture, &mut second);

    let mut group = fixture.describe();
    assert_eq!(
        (group.protocol_type, group.protocol_data),
        (text("connect"), text("old"))
    );
    group
        .members
        .sort_by_key(|member| member.member_assignment.clone());
    let metadata = Vec::from_iter(group.members.iter().map(|m| &m.member_metadata[..]));
    assert_eq!(metadata, [&[0xff; 3][..], &[]]);
}

#[test]
fn a_refused_request_changes_nothing() {
    let mut fixture = Fixture::new(1);
    let mut member = Classic::new(&fixture).settled();
    let before = fixture.describe();
    type Change = fn(&mut JoinGroupRequest);
    let joins: [(Change, i16); 8] = [
        (|r| r.group_id = GroupId::default(), INVALID_GROUP_ID),
        (|r| r.session_timeout_ms = 499, INVALID_SESSION_TIMEOUT),
        (
            |r| r.session_timeout_ms = 1_800_001,
            INVALID_SESSION_TIMEOUT,
        ),
        (|r| r.member_id = text("stranger"), UNKNOWN_MEMBER_ID),
        (|r| r.group_id = new_group(), UNKNOWN_MEMBER_ID),
        (
            |r| r.protocol_type = text("connect"),
            INCONSISTENT_GROUP_PROTOCOL,
        ),
        (
            |r| r.protocols[0].name = text("other"),
            INCONSISTENT_GROUP_PROTOCOL,
        ),
        (|r| r.protocols.clear(), INCONSISTENT_GROUP_PROTOCOL),
    ];
    for (change, expected) in joins {
        let mut request = member.request.clone();
        change(&mut request);
        for version in [0, 9] {
            let response = fixture.driver.call(version, &request);
            assert_eq!(
                (response.error_code, response.generation_id),
                (expected, -1),
                "{request:?}"
            );
        }
    }
    let (group, id) = (fixture.group.clone(), member.id());
    for (group, id, generation, expected) in [
        (&group, &id, 0, ILLEGAL_GENERATION),
        (&group, &id, 2, ILLEGAL_GENERATION),
        (&group, &text("stranger"), 1, UNKNOWN_MEMBER_ID),
        (&new_group(), &id, 1, UNKNOWN_MEMBER_ID),
        (&GroupId::default(), &id, 1, INVALID_GROUP_ID),
    ] {
        let mut other = Classic::new(&fixture);
        other.request.group_id = group.clone();
        (other.request.member_id, other.generation) = (id.clone(), generation);
        assert_eq!(other.heartbeat(), expected);
        assert_eq!(other.sync(&[(id, "stolen")]), Err(expected));
    }
    for name in [None, Some(text("other"))] {
        let sync = member
            .sync_request(&[])
            .with_protocol_type(Some(text("consumer")));
        let response = fixture.driver.call(5, &sync.with_protocol_name(name));
        assert_eq!(response.error_code, INCONSISTENT_GROUP_PROTOCOL);
    }
    assert_eq!((fixture.describe(), member.heartbeat()), (before, 0));
}

#[test]
fn a_full_group_takes_no_more_members() {
    let mut fixture = Fixture::new(1);
    let mut first = Classic::new(&fixture).settled();
    let mut others = Vec::from_iter((1..MAX_SIZE).map(|_| Classic::new(&fixture)));
    let joining = Vec::from_iter(others.iter_mut().map(Classic::start_join));
    fixture.wait_for("PreparingRebalance", MAX_SIZE);
    assert_eq!(first.join().members.len(), MAX_SIZE);
    for (other, pending) in others.iter_mut().zip(joining) {
        other.finish_join(pending);
    }
    let (before, request) = (fixture.describe(), Classic::new(&fixture).request);
    for version in [3, 9] {
        assert_eq!(
            fixture.driver.call(version, &request).error_code,
            GROUP_MAX_SIZE_REACHED
        );
    }
    assert_eq!(fixture.describe(), before);
}

#[test]
fn a_silent_member_is_dropped_after_its_session_and_a_heartbeating_one_is_not() {
    let mut fixture = Fixture::new(1);
    let [mut lively, mut silent] = [(); 2].map(|()| Classic::new(&fixture));
    (
        lively.request.session_timeout_ms,
        silent.request.session_timeout_ms,
    ) = (2000, 2500);
    let mut lively = lively.settled();
    lively.admit(&mut fixture, &mut silent);
    wait_until("a rebalance", || lively.heartbeat() != 0);
    assert_eq!(lively.join().members.len(), 1);
    assert_eq!(silent.heartbeat(), UNKNOWN_MEMBER_ID);
}

#[test]
fn a_member_that_heartbeats_but_does_not_rejoin_is_dropped_after_the_rebalance_timeout() {
    let mut fixture = Fixture::new(1);
    let [mut slow, mut keen] = [(); 2].map(|()| Classic::new(&fixture));
    (
        slow.request.rebalance_timeout_ms,
        keen.request.rebalance_timeout_ms,
    ) = (1500, 1500);
    let mut slow = slow.settled();
    let joining = keen.start_join();
    wait_until("the slow member to go", || {
        slow.heartbeat() == UNKNOWN_MEMBER_ID
    });
    let joined = keen.finish_join(joining);
    assert_eq!((joined.leader, joined.members.len()), (keen.id(), 1));

    // The same deadline holds for a leader that never sends its assignment.
    wait_until("the leader to go", || keen.heartbeat() == UNKNOWN_MEMBER_ID);
    fixture.wait_for("Empty", 0);
}

#[test]
fn a_member_id_that_is_never_used_holds_a_rebalance_only_for_its_session() {
    let mut fixture = Fixture::new(1);
    let mut member = Classic::new(&fixture).settled();
    let request = Classic::new(&fixture).request.with_session_timeout_ms(500);
    let promised = fixture.driver.call(9, &request).member_id;
    assert_eq!(member.heartbeat(), 0);
    assert_eq!(member.join().members.len(), 1);
    let late = fixture.driver.call(9, &request.with_member_id(promised));
    assert_eq!(late.error_code, UNKNOWN_MEMBER_ID);
}

#[test]
fn the_initial_delay_gathers_members_until_the_rebalance_timeout() {
    let mut fixture = Fixture::on_penstock(1, &["group.initial.rebalance.delay.ms=1500"]);
    let [mut first, mut second] = [(); 2].map(|()| Classic::new(&fixture));
    (
        first.request.rebalance_timeout_ms,
        second.request.rebalance_timeout_ms,
    ) = (2000, 2000);
    let joining = first.start_join();
    fixture.wait_for("PreparingRebalance", 1);
    assert_eq!(second.join().generation_id, 1);
    assert_eq!(first.finish_join(joining).generation_id, 1);
}

#[test]
fn a_static_member_returns_without_a_rebalance_and_fences_its_former_self() {
    let mut fixture = Fixture::new(1);
    let mut leader = Classic::new(&fixture).instance("leader").settled();
    let mut former = Classic::new(&fixture).instance("follower");
    leader.admit(&mut fixture, &mut former);

    let mut returned = Classic::new(&fixture).instance("follower");
    assert_eq!(returned.join().generation_id, 2);
    assert_eq!(
        (returned.sync(&[]), leader.heartbeat()),
        (Ok("second".into()), 0)
    );
    let before = fixture.describe();
    let answers = [
        former.heartbeat(),
        former.sync(&[]).unwrap_err(),
        former.commit(&mut fixture, 0, 1),
        fixture.driver.call(9, &former.request).error_code,
        former.leave(),
    ];
    assert_eq!(answers, [FENCED_INSTANCE_ID; 5]);
    assert_eq!((fixture.describe(), fixture.committed()), (before, vec![]));

    // A leader that returns must not assign: it is told so, or else told that another leads.
    let mut leader = Classic::new(&fixture).instance("leader");
    let joined = leader.join();
    assert_eq!(
        (joined.skip_assignment, joined.leader, joined.members.len()),
        (true, leader.id(), 2)
    );
    let joined = fixture
        .driver
        .call(8, &Classic::new(&fixture).instance("leader").request);
    assert_eq!(
        (joined.generation_id, joined.leader, joined.members.len()),
        (2, leader.id(), 0)
    );
    assert_eq!(returned.heartbeat(), 0);

    assert_eq!(
        Classic::new(&fixture).instance("nobody").leave(),
        UNKNOWN_MEMBER_ID
    );
    assert_eq!(Classic::new(&fixture).instance("leader").leave(), 0);
    assert_eq!(returned.heartbeat(), REBALANCE_IN_PROGRESS);
}

#[test]
fn a_rebalancing_group_shows_its_last_assignments_until_a_generation_is_abandoned() {
    let mut fixture = Fixture::new(1);
    let mut member = Classic::new(&fixture).settled();
    for (metadata, shown) in [("second", "alone"), ("third", "")] {
        member.request.protocols = vec![protocol("range", metadata)];
        member.join();
        assert_eq!(fixture.describe().members[0].member_assignment, shown);
    }
}

#[test]
fn a_sync_without_its_protocol_is_refused_before_its_group_id_is_looked_at() {
    let fixture = Fixture::new(1);
    let mut member = Classic::new(&fixture);
    let request = member.sync_request(&[]).with_group_id(GroupId::default());
    let answer = member.driver.call(5, &request);
    assert_eq!(answer.error_code, INCONSISTENT_GROUP_PROTOCOL);
}
