use super::Request::*;
use super::*;

fn joined(fixture: &mut Fixture, token: Token) -> JoinGroupResponse {
    unwrap!(Join, fixture.answer(token))
}

/// Makes a stable group of one, at generation 1.
pub fn alone(fixture: &mut Fixture, request: JoinGroupRequest) -> String {
    let id = unwrap!(Join, fixture.ask(3, Join(request)))
        .member_id
        .to_string();
    fixture.accepts(3, Sync(sync(&id, 1, &[&id])));
    id
}

/// Brings a leader and a follower to generation 2, before either has synced.
fn pair(fixture: &mut Fixture) -> (String, String) {
    let leader = alone(fixture, join(""));
    let second = fixture.send(3, Join(join("")));
    fixture.accepts(9, Join(join(&leader)));
    (leader, joined(fixture, second).member_id.to_string())
}

fn instance(name: &str) -> JoinGroupRequest {
    join("").with_group_instance_id(Some(text(name)))
}

#[test]
fn a_follower_gets_its_assignment_once_the_leaders_is_stored() {
    let mut fixture = Fixture::new(&[]);
    let (leader, follower) = pair(&mut fixture);
    let parked = fixture.send(3, Sync(sync(&follower, 2, &[])));
    fixture.refuses(
        9,
        Commit(commit(&leader, 2, "t", 0, 1)),
        Code::RebalanceInProgress,
    );
    fixture.refuses(3, Sync(sync(&leader, 1, &[])), Code::IllegalGeneration);
    fixture.refuses(
        5,
        Sync(sync(&leader, 2, &[])),
        Code::InconsistentGroupProtocol,
    );
    assert!(fixture.waiting.contains_key(&parked));
    fixture.accepts(3, Sync(sync(&leader, 2, &[&leader, &follower])));
    assert_eq!(unwrap!(Sync, fixture.answer(parked)).assignment, follower);

    fixture.fail_over();
    fixture.accepts(4, Heartbeat(heartbeat(&follower, 2)));
    let described = unwrap!(Describe, fixture.ask(5, Describe(group())));
    assert_eq!(
        (&*described.group_state, &*described.protocol_data),
        ("Stable", "range")
    );
    assert_eq!(described.members.len(), 2);
    assert!(
        described
            .members
            .iter()
            .all(|one| one.member_assignment == *one.member_id)
    );
}

#[test]
fn the_initial_delay_is_extended_while_members_arrive() {
    let mut fixture = Fixture::new(&["group.initial.rebalance.delay.ms=3000"]);
    let first = fixture.send(3, Join(join("")));
    fixture.wait(2999);
    let second = fixture.send(3, Join(join("")));
    fixture.wait(3000);
    assert!(fixture.answers.is_empty());
    fixture.wait(1);
    assert_eq!(joined(&mut fixture, first).members.len(), 2);
    assert_eq!(joined(&mut fixture, second).members.len(), 0);
}

#[test]
fn a_pending_member_holds_a_rebalance_until_its_session_ends() {
    let mut fixture = Fixture::new(&["group.max.pending.members=1"]);
    let leader = alone(&mut fixture, join(""));
    assert_eq!(
        error(&fixture.ask(4, Join(join("")))),
        Some(Code::MemberIdRequired)
    );
    fixture.refuses(4, Join(join("")), Code::GroupMaxSizeReached);
    let parked = fixture.send(9, Join(join(&leader)));
    fixture.wait(SESSION_MS - 1);
    assert!(fixture.answers.is_empty());
    fixture.wait(1);
    assert_eq!(joined(&mut fixture, parked).generation_id, 2);
}

#[test]
fn a_member_that_beats_but_doesnt_join_is_removed_at_the_rebalance_timeout() {
    let mut fixture = Fixture::new(&[]);
    let stuck = alone(&mut fixture, join(""));
    let parked = fixture.send(3, Join(join("")));
    for _ in 0..6 {
        let answer = fixture.ask(4, Heartbeat(heartbeat(&stuck, 1)));
        assert_eq!(error(&answer), Some(Code::RebalanceInProgress));
        fixture.accepts(9, Commit(commit(&stuck, 1, "t", 0, 1)));
        fixture.wait(REBALANCE_MS / 6);
    }
    assert_eq!(joined(&mut fixture, parked).members.len(), 1);
    fixture.refuses(
        9,
        Commit(commit(&stuck, 1, "t", 0, 2)),
        Code::UnknownMemberId,
    );
}

#[test]
fn a_leader_that_beats_but_never_syncs_is_removed() {
    let mut fixture = Fixture::new(&[]);
    let (leader, follower) = pair(&mut fixture);
    let parked = fixture.send(3, Sync(sync(&follower, 2, &[])));
    for _ in 0..6 {
        fixture.accepts(4, Heartbeat(heartbeat(&leader, 2)));
        fixture.wait(REBALANCE_MS / 6);
    }
    assert_eq!(
        error(&fixture.answer(parked)),
        Some(Code::RebalanceInProgress)
    );
    assert_eq!(
        *unwrap!(Join, fixture.ask(9, Join(join(&follower)))).leader,
        follower
    );
}

#[test]
fn a_silent_member_is_removed_and_the_empty_group_stored() {
    let mut fixture = Fixture::new(&[]);
    alone(&mut fixture, join(""));
    fixture.wait(SESSION_MS - 1);
    assert_eq!(fixture.state().unwrap(), "Stable");
    fixture.wait(1);
    fixture.fail_over();
    assert_eq!(fixture.state().unwrap(), "Empty");
    assert_eq!(
        unwrap!(Join, fixture.ask(3, Join(join("")))).generation_id,
        3
    );
}

#[test]
fn a_static_member_returns_without_a_rebalance_and_fences_its_old_self() {
    let mut fixture = Fixture::new(&["group.max.size=1"]);
    let old = alone(&mut fixture, instance("i"));
    let back = unwrap!(Join, fixture.ask(8, Join(instance("i"))));
    assert_eq!(
        (back.generation_id, &*back.leader, back.members.len()),
        (1, &*old, 0)
    );
    let back = unwrap!(Join, fixture.ask(9, Join(instance("i"))));
    assert!(back.skip_assignment && back.leader == back.member_id);

    fixture.fail_over();
    assert_eq!(
        unwrap!(Sync, fixture.ask(3, Sync(sync(&back.member_id, 1, &[])))).assignment,
        old
    );
    let zombie = heartbeat(&old, 1).with_group_instance_id(Some(text("i")));
    fixture.refuses(4, Heartbeat(zombie), Code::FencedInstanceId);
    fixture.refuses(5, Leave(leave("", Some("j"))), Code::UnknownMemberId);
    fixture.accepts(5, Leave(leave("", Some("i"))));
    assert_eq!(fixture.state().unwrap(), "Empty");
}

#[test]
fn an_absent_static_member_is_in_the_next_generation_until_syncs_are_due() {
    let mut fixture = Fixture::new(&[]);
    let patient = |request: JoinGroupRequest| request.with_session_timeout_ms(600_000);
    alone(&mut fixture, patient(instance("i")));
    let parked = fixture.send(3, Join(patient(join(""))));
    fixture.wait(REBALANCE_MS);
    let answer = joined(&mut fixture, parked);
    assert_eq!(answer.members.len(), 2);
    fixture.accepts(3, Sync(sync(&answer.member_id, 2, &[])));
    fixture.wait(REBALANCE_MS);
    assert_eq!(
        unwrap!(Join, fixture.ask(9, Join(join(&answer.member_id))))
            .members
            .len(),
        1
    );
}

#[test]
fn listings_are_filtered_and_an_unknown_group_is_dead() {
    let mut fixture = Fixture::new(&[]);
    let dead = unwrap!(Describe, fixture.ask(5, Describe(group())));
    assert_eq!((dead.error_code, &*dead.group_state), (0, "Dead"));
    fixture.refuses(6, Describe(group()), Code::GroupIdNotFound);
    alone(&mut fixture, join(""));
    fixture.refuses(1, DescribeConsumer(group()), Code::GroupIdNotFound);
    for (state, kind, count) in [
        ("stable", "CLASSIC", 1),
        ("Empty", "classic", 0),
        ("Stable", "consumer", 0),
    ] {
        let request = ListGroupsRequest::default()
            .with_states_filter(vec![text(state)])
            .with_types_filter(vec![text(kind)]);
        assert_eq!(
            unwrap!(List, fixture.ask(5, List(request))).groups.len(),
            count
        );
    }
}

#[test]
fn the_protocol_is_the_favourite_of_those_that_all_support() {
    let mut fixture = Fixture::new(&["group.initial.rebalance.delay.ms=1"]);
    let wishes: [&[&str]; 3] = [&["z", "b", "a"], &["z", "a", "a", "b"], &["a", "b"]];
    let tokens =
        wishes.map(|names| fixture.send(3, Join(join("").with_protocols(protocols(names)))));
    let odd = join("").with_protocols(protocols(&["z"]));
    fixture.refuses(3, Join(odd), Code::InconsistentGroupProtocol);
    fixture.wait(2);
    assert_eq!(
        joined(&mut fixture, tokens[0]).protocol_name,
        Some(text("a"))
    );
}

#[test]
fn bad_and_oversized_joins_change_nothing() {
    let mut fixture = Fixture::new(&[
        "group.max.size=2",
        "group.member.metadata.max.bytes=100",
        "group.metadata.max.bytes=110",
        "group.coordinator.max.groups=1",
    ]);
    let named = |id: &str| Join(join("").with_group_id(GroupId(text(id))));
    let sized = |bytes| {
        let mut request = join("");
        request.protocols[0].metadata = vec![0; bytes].into();
        Join(request)
    };
    fixture.refuses(9, named(""), Code::InvalidGroupId);
    fixture.refuses(9, named(&"g".repeat(40_000)), Code::InvalidGroupId);
    fixture.refuses(9, Join(join("stranger")), Code::UnknownMemberId);
    fixture.refuses(
        9,
        Join(join("").with_session_timeout_ms(5999)),
        Code::InvalidSessionTimeout,
    );
    fixture.refuses(
        9,
        Join(join("").with_protocols(vec![])),
        Code::InconsistentGroupProtocol,
    );
    fixture.refuses(9, Join(instance(&"i".repeat(40_000))), Code::InvalidRequest);
    fixture.refuses(3, sized(101), Code::MessageTooLarge);
    let leader = alone(&mut fixture, join(""));
    fixture.refuses(3, sized(90), Code::MessageTooLarge);
    fixture.refuses(3, named("h"), Code::PolicyViolation);
    fixture.send(3, Join(join("")));
    fixture.refuses(3, Join(join("")), Code::GroupMaxSizeReached);
    fixture.accepts(9, Join(join(&leader)));
    fixture.refuses(
        3,
        Sync(sync(&leader, 2, &[&"x".repeat(111)])),
        Code::MessageTooLarge,
    );
}

#[test]
fn two_hundred_members_settle_in_one_generation_and_two_records() {
    let mut fixture = Fixture::new(&["group.initial.rebalance.delay.ms=3000"]);
    let tokens: Vec<Token> = (0..200).map(|_| fixture.send(3, Join(join("")))).collect();
    fixture.wait(6000);
    for token in tokens.into_iter().rev() {
        let id = joined(&mut fixture, token).member_id;
        fixture.send(3, Sync(sync(&id, 1, &[])));
    }
    assert_eq!((fixture.waiting.len(), fixture.log.len()), (0, 2));
    assert_eq!(fixture.state().unwrap(), "Stable");
}

#[test]
fn nothing_that_is_kept_shares_a_requests_buffer() {
    let mut fixture = Fixture::new(&[]);
    let buffer = bytes::Bytes::from(b"g".to_vec());
    let shared = || kafka_protocol::protocol::StrBytes::from_utf8(buffer.clone()).unwrap();
    let mut request = join("")
        .with_group_id(GroupId(shared()))
        .with_protocol_type(shared());
    request.protocols[0].metadata = buffer.clone();
    let id = unwrap!(Join, fixture.ask(3, Join(request))).member_id;
    let mut request = sync(&id, 1, &[&id]);
    request.assignments[0].assignment = buffer.clone();
    fixture.accepts(3, Sync(request));
    assert!(buffer.is_unique());
}
