use penstock_metadata::PartitionId;

use super::Request::{ConsumerHeartbeat as Beat, *};
use super::*;

/// Returns the member's epoch, and its assignment if one was sent.
#[track_caller]
fn send(
    fixture: &mut Fixture,
    request: ConsumerGroupHeartbeatRequest,
) -> (i32, Option<Vec<PartitionId>>) {
    let response = unwrap!(ConsumerHeartbeat, fixture.ask(1, Beat(request)));
    assert_eq!(response.error_code, 0, "{response:?}");
    (response.member_epoch, assigned(&response))
}

/// Leaves `a` at epoch 2 with all four partitions, told to keep two, and `b` waiting at epoch 3.
fn contend(fixture: &mut Fixture) -> (Vec<PartitionId>, Vec<PartitionId>) {
    let all = send(fixture, subscribe("a", &["t"])).1.unwrap();
    assert_eq!(send(fixture, subscribe("b", &["t"])), (3, Some(vec![])));
    let (epoch, kept) = send(fixture, beat("a", 2, &all));
    assert_eq!((epoch, kept.as_deref()), (2, Some(&all[..2])));
    (all, kept.unwrap())
}

fn pattern(id: &str, pattern: &str) -> ConsumerGroupHeartbeatRequest {
    subscribe(id, &[]).with_subscribed_topic_regex(Some(text(pattern)))
}

#[test]
fn a_partition_moves_only_once_its_owner_has_given_it_up() {
    let mut fixture = Fixture::new(&[]);
    let (all, kept) = contend(&mut fixture);
    fixture.fail_over();
    assert_eq!(send(&mut fixture, beat("a", 2, &all)), (2, None));
    assert_eq!(
        send(&mut fixture, beat("a", 2, []).with_topic_partitions(None)),
        (2, None)
    );
    assert_eq!(send(&mut fixture, beat("b", 3, [])), (3, None));
    assert_eq!(fixture.state().unwrap(), "Reconciling");
    assert_eq!(send(&mut fixture, beat("a", 2, &kept)), (3, None));
    assert_eq!(
        send(&mut fixture, beat("b", 3, [])),
        (3, Some(all[2..].to_vec()))
    );
    assert_eq!(fixture.state().unwrap(), "Stable");
}

#[test]
fn an_old_epoch_is_good_only_for_partitions_held_since() {
    let mut fixture = Fixture::new(&[]);
    let (all, kept) = contend(&mut fixture);
    send(&mut fixture, beat("a", 2, &kept));
    fixture.fail_over();
    fixture.refuses(1, Beat(beat("a", 2, &all)), Code::FencedMemberEpoch);
    fixture.refuses(1, Beat(beat("a", 4, &kept)), Code::FencedMemberEpoch);
    assert_eq!(send(&mut fixture, beat("a", 2, &kept)).0, 3);
    fixture.accepts(9, Commit(commit("a", 2, "t", 0, 1)));
    for (id, epoch, version, partition, code) in [
        ("a", 2, 9, 3, Code::StaleMemberEpoch),
        ("a", 1, 9, 0, Code::StaleMemberEpoch),
        ("a", 4, 9, 0, Code::StaleMemberEpoch),
        ("a", 3, 8, 0, Code::UnsupportedVersion),
        ("", -1, 9, 0, Code::UnknownMemberId),
    ] {
        fixture.refuses(version, Commit(commit(id, epoch, "t", partition, 2)), code);
    }
    let stale = fetch("t", &[0])
        .with_member_id(Some(text("a")))
        .with_member_epoch(2);
    fixture.refuses(9, FetchOffsets(stale), Code::StaleMemberEpoch);
}

#[test]
fn a_member_that_keeps_its_partitions_is_removed_at_its_rebalance_timeout() {
    let mut fixture = Fixture::new(&[]);
    let (all, _) = contend(&mut fixture);
    fixture.fail_over();
    fixture.wait(REBALANCE_MS - 1);
    send(&mut fixture, beat("a", 2, &all));
    fixture.wait(1);
    fixture.refuses(1, Beat(beat("a", 2, &all)), Code::UnknownMemberId);
    assert_eq!(send(&mut fixture, beat("b", 3, [])), (4, Some(all)));
    fixture.wait(45_000);
    assert_eq!(fixture.state().unwrap(), "Empty");
}

#[test]
fn a_static_member_comes_back_to_its_partitions_at_the_same_epoch() {
    let mut fixture = Fixture::new(&["group.consumer.max.size=1"]);
    let fixed = |request: ConsumerGroupHeartbeatRequest| request.with_instance_id(Some(text("i")));
    let first = send(&mut fixture, fixed(subscribe("a", &["t"])));
    fixture.refuses(
        1,
        Beat(fixed(subscribe("b", &["t"]))),
        Code::UnreleasedInstanceId,
    );
    fixture.refuses(1, Beat(subscribe("b", &["t"])), Code::GroupMaxSizeReached);
    assert_eq!(send(&mut fixture, fixed(beat("a", -2, []))), (-2, None));
    fixture.fail_over();
    assert_eq!(send(&mut fixture, fixed(subscribe("b", &["t"]))), first);
    fixture.refuses(1, Beat(fixed(beat("a", 2, []))), Code::FencedInstanceId);
    fixture.accepts(5, Leave(leave("", Some("i"))));
    assert_eq!(fixture.state().unwrap(), "Empty");
}

#[test]
fn a_pattern_matches_whole_names_and_follows_the_topics() {
    let mut fixture = Fixture::new(&[]);
    fixture.create("xlog1", 1);
    fixture.create("log1x", 1);
    assert_eq!(
        send(&mut fixture, pattern("a", r"log\d|\pL"))
            .1
            .unwrap()
            .len(),
        4
    );
    fixture.create("log2", 3);
    let (epoch, owned) = send(&mut fixture, beat("a", 2, []));
    let owned = owned.unwrap();
    assert_eq!((epoch, owned.len()), (3, 7));
    fixture.create("other", 1);
    assert_eq!(send(&mut fixture, beat("a", 3, &owned)), (3, None));
    fixture.delete("t");
    assert_eq!(send(&mut fixture, beat("a", 3, &owned)).1.unwrap().len(), 3);
}

#[test]
fn bad_and_oversized_heartbeats_change_nothing() {
    let mut fixture = Fixture::new(&["group.member.metadata.max.bytes=6000"]);
    for bad in ["(", "a)(b", "((a{99}){99}){99}", &"a".repeat(5000)] {
        fixture.refuses(1, Beat(pattern("a", bad)), Code::InvalidRegularExpression);
    }
    let many: Vec<String> = (0..400).map(|number| number.to_string()).collect();
    for bad in [
        subscribe("", &["t"]),
        subscribe(&"m".repeat(40_000), &["t"]),
        subscribe("a", &["t"]).with_rebalance_timeout_ms(-1),
        subscribe("a", &["t"]).with_topic_partitions(None),
        subscribe("a", &many.iter().map(String::as_str).collect::<Vec<_>>()),
        beat("a", -2, []),
        beat("a", -3, []),
    ] {
        fixture.refuses(1, Beat(bad), Code::InvalidRequest);
    }
    let odd = subscribe("a", &["t"]).with_server_assignor(Some(text("odd")));
    fixture.refuses(1, Beat(odd), Code::UnsupportedAssignor);
    fixture.refuses(1, Beat(beat("a", 1, [])), Code::GroupIdNotFound);
    for name in &many[..100] {
        send(&mut fixture, pattern(name, name));
    }
    fixture.refuses(1, Beat(pattern("a", "new")), Code::InvalidRequest);
}

#[test]
fn only_an_empty_group_switches_protocol_and_it_keeps_its_offsets() {
    let mut fixture = Fixture::new(&[]);
    let id = classic::alone(&mut fixture, join(""));
    fixture.accepts(9, Commit(commit(&id, 1, "t", 0, 7)));
    fixture.refuses(1, Beat(subscribe("a", &["t"])), Code::GroupIdNotFound);
    fixture.accepts(2, Leave(leave(&id, None)));
    fixture.refuses(1, Beat(pattern("a", "(")), Code::InvalidRegularExpression);
    send(&mut fixture, subscribe("a", &["t"]));
    fixture.fail_over();
    assert_eq!(fixture.offset("t"), 7);
    fixture.refuses(3, Join(join("")), Code::InconsistentGroupProtocol);
    send(&mut fixture, beat("a", -1, []));
    classic::alone(&mut fixture, join(""));
    fixture.fail_over();
    assert_eq!(
        (fixture.offset("t"), fixture.state().unwrap()),
        (7, "Stable".into())
    );
}

#[test]
fn two_hundred_members_share_a_thousand_partitions_in_few_records() {
    for assignor in ["uniform", "range"] {
        let mut fixture = Fixture::new(&["group.consumer.assignment.interval.ms=1000"]);
        fixture.create("big", 1000);
        let mut members = Vec::new();
        for id in (0..200).map(|number| format!("m{number}")) {
            let request = subscribe(&id, &["big"]).with_server_assignor(Some(text(assignor)));
            let (epoch, owned) = send(&mut fixture, request);
            members.push((id, epoch, owned.unwrap()));
        }
        assert_eq!(fixture.state().unwrap(), "Assigning");
        for _ in 0..3 {
            fixture.wait(1000);
            for (id, epoch, owned) in &mut members {
                let (next, assignment) = send(&mut fixture, beat(id, *epoch, &*owned));
                *epoch = next;
                *owned = assignment.unwrap_or(owned.clone());
            }
        }
        assert_eq!(fixture.state().unwrap(), "Stable");
        assert!(members.iter().all(|(_, _, owned)| owned.len() == 5));
        assert!(fixture.log.len() < 200 * 7, "{}", fixture.log.len());
    }
}
