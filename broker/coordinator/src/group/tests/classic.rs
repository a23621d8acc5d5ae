use super::Request::*;
use super::*;

fn joined(rig: &mut Rig, token: Token) -> JoinGroupResponse {
    unwrap!(Join, rig.answer(token))
}

/// Makes a stable group of one, at generation 1.
pub fn alone(rig: &mut Rig, request: JoinGroupRequest) -> String {
    let id = unwrap!(Join, rig.ask(3, Join(request)))
        .member_id
        .to_string();
    rig.accepts(3, Sync(sync(&id, 1, &[&id])));
    id
}

/// Brings a leader and a follower to generation 2, before either has synced.
fn pair(rig: &mut Rig) -> (String, String) {
    let leader = alone(rig, join(""));
    let second = rig.send(3, Join(join("")));
    rig.accepts(9, Join(join(&leader)));
    (leader, joined(rig, second).member_id.to_string())
}

fn instance(name: &str) -> JoinGroupRequest {
    join("").with_group_instance_id(Some(text(name)))
}

#[test]
fn a_follower_gets_its_assignment_once_the_leaders_is_stored() {
    let mut rig = Rig::new(&[]);
    let (leader, follower) = pair(&mut rig);
    let parked = rig.send(3, Sync(sync(&follower, 2, &[])));
    rig.refuses(
        9,
        Commit(commit(&leader, 2, "t", 0, 1)),
        Code::RebalanceInProgress,
    );
    rig.refuses(3, Sync(sync(&leader, 1, &[])), Code::IllegalGeneration);
    rig.refuses(
        5,
        Sync(sync(&leader, 2, &[])),
        Code::InconsistentGroupProtocol,
    );
    assert!(rig.waiting.contains_key(&parked));
    rig.accepts(3, Sync(sync(&leader, 2, &[&leader, &follower])));
    assert_eq!(unwrap!(Sync, rig.answer(parked)).assignment, follower);

    rig.fail_over();
    rig.accepts(4, Heartbeat(heartbeat(&follower, 2)));
    let described = unwrap!(Describe, rig.ask(5, Describe(group())));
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
    let mut rig = Rig::new(&["group.initial.rebalance.delay.ms=3000"]);
    let first = rig.send(3, Join(join("")));
    rig.wait(2999);
    let second = rig.send(3, Join(join("")));
    rig.wait(3000);
    assert!(rig.answers.is_empty());
    rig.wait(1);
    assert_eq!(joined(&mut rig, first).members.len(), 2);
    assert_eq!(joined(&mut rig, second).members.len(), 0);
}

#[test]
fn a_pending_member_holds_a_rebalance_until_its_session_ends() {
    let mut rig = Rig::new(&["group.max.pending.members=1"]);
    let leader = alone(&mut rig, join(""));
    assert_eq!(
        error(&rig.ask(4, Join(join("")))),
        Some(Code::MemberIdRequired)
    );
    rig.refuses(4, Join(join("")), Code::GroupMaxSizeReached);
    let parked = rig.send(9, Join(join(&leader)));
    rig.wait(SESSION_MS - 1);
    assert!(rig.answers.is_empty());
    rig.wait(1);
    assert_eq!(joined(&mut rig, parked).generation_id, 2);
}

#[test]
fn a_member_that_beats_but_doesnt_join_is_removed_at_the_rebalance_timeout() {
    let mut rig = Rig::new(&[]);
    let stuck = alone(&mut rig, join(""));
    let parked = rig.send(3, Join(join("")));
    for _ in 0..6 {
        let answer = rig.ask(4, Heartbeat(heartbeat(&stuck, 1)));
        assert_eq!(error(&answer), Some(Code::RebalanceInProgress));
        rig.accepts(9, Commit(commit(&stuck, 1, "t", 0, 1)));
        rig.wait(REBALANCE_MS / 6);
    }
    assert_eq!(joined(&mut rig, parked).members.len(), 1);
    rig.refuses(
        9,
        Commit(commit(&stuck, 1, "t", 0, 2)),
        Code::UnknownMemberId,
    );
}

#[test]
fn a_leader_that_beats_but_never_syncs_is_removed() {
    let mut rig = Rig::new(&[]);
    let (leader, follower) = pair(&mut rig);
    let parked = rig.send(3, Sync(sync(&follower, 2, &[])));
    for _ in 0..6 {
        rig.accepts(4, Heartbeat(heartbeat(&leader, 2)));
        rig.wait(REBALANCE_MS / 6);
    }
    assert_eq!(error(&rig.answer(parked)), Some(Code::RebalanceInProgress));
    assert_eq!(
        *unwrap!(Join, rig.ask(9, Join(join(&follower)))).leader,
        follower
    );
}

#[test]
fn a_silent_member_is_removed_and_the_empty_group_stored() {
    let mut rig = Rig::new(&[]);
    alone(&mut rig, join(""));
    rig.wait(SESSION_MS - 1);
    assert_eq!(rig.state().unwrap(), "Stable");
    rig.wait(1);
    rig.fail_over();
    assert_eq!(rig.state().unwrap(), "Empty");
    assert_eq!(unwrap!(Join, rig.ask(3, Join(join("")))).generation_id, 3);
}

#[test]
fn a_static_member_returns_without_a_rebalance_and_fences_its_old_self() {
    let mut rig = Rig::new(&["group.max.size=1"]);
    let old = alone(&mut rig, instance("i"));
    let back = unwrap!(Join, rig.ask(8, Join(instance("i"))));
    assert_eq!(
        (back.generation_id, &*back.leader, back.members.len()),
        (1, &*old, 0)
    );
    let back = unwrap!(Join, rig.ask(9, Join(instance("i"))));
    assert!(back.skip_assignment && back.leader == back.member_id);

    rig.fail_over();
    assert_eq!(
        unwrap!(Sync, rig.ask(3, Sync(sync(&back.member_id, 1, &[])))).assignment,
        old
    );
    let zombie = heartbeat(&old, 1).with_group_instance_id(Some(text("i")));
    rig.refuses(4, Heartbeat(zombie), Code::FencedInstanceId);
    rig.refuses(5, Leave(leave("", Some("j"))), Code::UnknownMemberId);
    rig.accepts(5, Leave(leave("", Some("i"))));
    assert_eq!(rig.state().unwrap(), "Empty");
}

#[test]
fn an_absent_static_member_is_in_the_next_generation_until_syncs_are_due() {
    let mut rig = Rig::new(&[]);
    let patient = |request: JoinGroupRequest| request.with_session_timeout_ms(600_000);
    alone(&mut rig, patient(instance("i")));
    let parked = rig.send(3, Join(patient(join(""))));
    rig.wait(REBALANCE_MS);
    let answer = joined(&mut rig, parked);
    assert_eq!(answer.members.len(), 2);
    rig.accepts(3, Sync(sync(&answer.member_id, 2, &[])));
    rig.wait(REBALANCE_MS);
    assert_eq!(
        unwrap!(Join, rig.ask(9, Join(join(&answer.member_id))))
            .members
            .len(),
        1
    );
}

#[test]
fn listings_are_filtered_and_an_unknown_group_is_dead() {
    let mut rig = Rig::new(&[]);
    let dead = unwrap!(Describe, rig.ask(5, Describe(group())));
    assert_eq!((dead.error_code, &*dead.group_state), (0, "Dead"));
    rig.refuses(6, Describe(group()), Code::GroupIdNotFound);
    alone(&mut rig, join(""));
    rig.refuses(1, DescribeConsumer(group()), Code::GroupIdNotFound);
    for (state, kind, count) in [
        ("stable", "CLASSIC", 1),
        ("Empty", "classic", 0),
        ("Stable", "consumer", 0),
    ] {
        let request = ListGroupsRequest::default()
            .with_states_filter(vec![text(state)])
            .with_types_filter(vec![text(kind)]);
        assert_eq!(unwrap!(List, rig.ask(5, List(request))).groups.len(), count);
    }
}

#[test]
fn the_protocol_is_the_favourite_of_those_that_all_support() {
    let mut rig = Rig::new(&["group.initial.rebalance.delay.ms=1"]);
    let wishes: [&[&str]; 3] = [&["z", "b", "a"], &["z", "a", "a", "b"], &["a", "b"]];
    let tokens = wishes.map(|names| rig.send(3, Join(join("").with_protocols(protocols(names)))));
    let odd = join("").with_protocols(protocols(&["z"]));
    rig.refuses(3, Join(odd), Code::InconsistentGroupProtocol);
    rig.wait(2);
    assert_eq!(joined(&mut rig, tokens[0]).protocol_name, Some(text("a")));
}

#[test]
fn bad_and_oversized_joins_change_nothing() {
    let mut rig = Rig::new(&[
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
    rig.refuses(9, named(""), Code::InvalidGroupId);
    rig.refuses(9, named(&"g".repeat(40_000)), Code::InvalidGroupId);
    rig.refuses(9, Join(join("stranger")), Code::UnknownMemberId);
    rig.refuses(
        9,
        Join(join("").with_session_timeout_ms(5999)),
        Code::InvalidSessionTimeout,
    );
    rig.refuses(
        9,
        Join(join("").with_protocols(vec![])),
        Code::InconsistentGroupProtocol,
    );
    rig.refuses(9, Join(instance(&"i".repeat(40_000))), Code::InvalidRequest);
    rig.refuses(3, sized(101), Code::MessageTooLarge);
    let leader = alone(&mut rig, join(""));
    rig.refuses(3, sized(90), Code::MessageTooLarge);
    rig.refuses(3, named("h"), Code::PolicyViolation);
    rig.send(3, Join(join("")));
    rig.refuses(3, Join(join("")), Code::GroupMaxSizeReached);
    rig.accepts(9, Join(join(&leader)));
    rig.refuses(
        3,
        Sync(sync(&leader, 2, &[&"x".repeat(111)])),
        Code::MessageTooLarge,
    );
}

#[test]
fn two_hundred_members_settle_in_one_generation_and_two_records() {
    let mut rig = Rig::new(&["group.initial.rebalance.delay.ms=3000"]);
    let tokens: Vec<Token> = (0..200).map(|_| rig.send(3, Join(join("")))).collect();
    rig.wait(6000);
    for token in tokens.into_iter().rev() {
        let id = joined(&mut rig, token).member_id;
        rig.send(3, Sync(sync(&id, 1, &[])));
    }
    assert_eq!((rig.waiting.len(), rig.log.len()), (0, 2));
    assert_eq!(rig.state().unwrap(), "Stable");
}

#[test]
fn nothing_that_is_kept_shares_a_requests_buffer() {
    let mut rig = Rig::new(&[]);
    let buffer = bytes::Bytes::from(b"g".to_vec());
    let shared = || kafka_protocol::protocol::StrBytes::from_utf8(buffer.clone()).unwrap();
    let mut request = join("")
        .with_group_id(GroupId(shared()))
        .with_protocol_type(shared());
    request.protocols[0].metadata = buffer.clone();
    let id = unwrap!(Join, rig.ask(3, Join(request))).member_id;
    let mut request = sync(&id, 1, &[&id]);
    request.assignments[0].assignment = buffer.clone();
    rig.accepts(3, Sync(request));
    assert!(buffer.is_unique());
}
