use penstock_metadata::PartitionId;

use super::Request::{ConsumerHeartbeat as Beat, *};
use super::*;

/// Returns the member's epoch, and its assignment if one was sent.
#[track_caller]
fn send(rig: &mut Rig, request: ConsumerGroupHeartbeatRequest) -> (i32, Option<Vec<PartitionId>>) {
    let response = unwrap!(ConsumerHeartbeat, rig.ask(1, Beat(request)));
    assert_eq!(response.error_code, 0, "{response:?}");
    (response.member_epoch, assigned(&response))
}

/// Leaves `a` at epoch 2 with all four partitions, told to keep two, and `b` waiting at epoch 3.
fn contend(rig: &mut Rig) -> (Vec<PartitionId>, Vec<PartitionId>) {
    let all = send(rig, subscribe("a", &["t"])).1.unwrap();
    assert_eq!(send(rig, subscribe("b", &["t"])), (3, Some(vec![])));
    let (epoch, kept) = send(rig, beat("a", 2, &all));
    assert_eq!((epoch, kept.as_deref()), (2, Some(&all[..2])));
    (all, kept.unwrap())
}

fn pattern(id: &str, pattern: &str) -> ConsumerGroupHeartbeatRequest {
    subscribe(id, &[]).with_subscribed_topic_regex(Some(text(pattern)))
}

#[test]
fn a_partition_moves_only_once_its_owner_has_given_it_up() {
    let mut rig = Rig::new(&[]);
    let (all, kept) = contend(&mut rig);
    rig.fail_over();
    assert_eq!(send(&mut rig, beat("a", 2, &all)), (2, None));
    assert_eq!(
        send(&mut rig, beat("a", 2, []).with_topic_partitions(None)),
        (2, None)
    );
    assert_eq!(send(&mut rig, beat("b", 3, [])), (3, None));
    assert_eq!(rig.state().unwrap(), "Reconciling");
    assert_eq!(send(&mut rig, beat("a", 2, &kept)), (3, None));
    assert_eq!(
        send(&mut rig, beat("b", 3, [])),
        (3, Some(all[2..].to_vec()))
    );
    assert_eq!(rig.state().unwrap(), "Stable");
}

#[test]
fn an_old_epoch_is_good_only_for_partitions_held_since() {
    let mut rig = Rig::new(&[]);
    let (all, kept) = contend(&mut rig);
    send(&mut rig, beat("a", 2, &kept));
    rig.fail_over();
    rig.refuses(1, Beat(beat("a", 2, &all)), Code::FencedMemberEpoch);
    rig.refuses(1, Beat(beat("a", 4, &kept)), Code::FencedMemberEpoch);
    assert_eq!(send(&mut rig, beat("a", 2, &kept)).0, 3);
    rig.accepts(9, Commit(commit("a", 2, "t", 0, 1)));
    for (id, epoch, version, partition, code) in [
        ("a", 2, 9, 3, Code::StaleMemberEpoch),
        ("a", 1, 9, 0, Code::StaleMemberEpoch),
        ("a", 4, 9, 0, Code::StaleMemberEpoch),
        ("a", 3, 8, 0, Code::UnsupportedVersion),
        ("", -1, 9, 0, Code::UnknownMemberId),
    ] {
        rig.refuses(version, Commit(commit(id, epoch, "t", partition, 2)), code);
    }
    let stale = fetch("t", &[0])
        .with_member_id(Some(text("a")))
        .with_member_epoch(2);
    rig.refuses(9, FetchOffsets(stale), Code::StaleMemberEpoch);
}

#[test]
fn a_member_that_keeps_its_partitions_is_removed_at_its_rebalance_timeout() {
    let mut rig = Rig::new(&[]);
    let (all, _) = contend(&mut rig);
    rig.fail_over();
    rig.wait(REBALANCE_MS - 1);
    send(&mut rig, beat("a", 2, &all));
    rig.wait(1);
    rig.refuses(1, Beat(beat("a", 2, &all)), Code::UnknownMemberId);
    assert_eq!(send(&mut rig, beat("b", 3, [])), (4, Some(all)));
    rig.wait(45_000);
    assert_eq!(rig.state().unwrap(), "Empty");
}

#[test]
fn a_static_member_comes_back_to_its_partitions_at_the_same_epoch() {
    let mut rig = Rig::new(&["group.consumer.max.size=1"]);
    let fixed = |request: ConsumerGroupHeartbeatRequest| request.with_instance_id(Some(text("i")));
    let first = send(&mut rig, fixed(subscribe("a", &["t"])));
    rig.refuses(
        1,
        Beat(fixed(subscribe("b", &["t"]))),
        Code::UnreleasedInstanceId,
    );
    rig.refuses(1, Beat(subscribe("b", &["t"])), Code::GroupMaxSizeReached);
    assert_eq!(send(&mut rig, fixed(beat("a", -2, []))), (-2, None));
    rig.fail_over();
    assert_eq!(send(&mut rig, fixed(subscribe("b", &["t"]))), first);
    rig.refuses(1, Beat(fixed(beat("a", 2, []))), Code::FencedInstanceId);
    rig.accepts(5, Leave(leave("", Some("i"))));
    assert_eq!(rig.state().unwrap(), "Empty");
}

#[test]
fn a_pattern_matches_whole_names_and_follows_the_topics() {
    let mut rig = Rig::new(&[]);
    rig.create("xlog1", 1);
    rig.create("log1x", 1);
    assert_eq!(
        send(&mut rig, pattern("a", r"log\d|\pL")).1.unwrap().len(),
        4
    );
    rig.create("log2", 3);
    let (epoch, owned) = send(&mut rig, beat("a", 2, []));
    let owned = owned.unwrap();
    assert_eq!((epoch, owned.len()), (3, 7));
    rig.create("other", 1);
    assert_eq!(send(&mut rig, beat("a", 3, &owned)), (3, None));
    rig.delete("t");
    assert_eq!(send(&mut rig, beat("a", 3, &owned)).1.unwrap().len(), 3);
}

#[test]
fn bad_and_oversized_heartbeats_change_nothing() {
    let mut rig = Rig::new(&["group.member.metadata.max.bytes=6000"]);
    for bad in ["(", "a)(b", "((a{99}){99}){99}", &"a".repeat(5000)] {
        rig.refuses(1, Beat(pattern("a", bad)), Code::InvalidRegularExpression);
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
        rig.refuses(1, Beat(bad), Code::InvalidRequest);
    }
    let odd = subscribe("a", &["t"]).with_server_assignor(Some(text("odd")));
    rig.refuses(1, Beat(odd), Code::UnsupportedAssignor);
    rig.refuses(1, Beat(beat("a", 1, [])), Code::GroupIdNotFound);
    for name in &many[..100] {
        send(&mut rig, pattern(name, name));
    }
    rig.refuses(1, Beat(pattern("a", "new")), Code::InvalidRequest);
}

#[test]
fn only_an_empty_group_switches_protocol_and_it_keeps_its_offsets() {
    let mut rig = Rig::new(&[]);
    let id = classic::alone(&mut rig, join(""));
    rig.accepts(9, Commit(commit(&id, 1, "t", 0, 7)));
    rig.refuses(1, Beat(subscribe("a", &["t"])), Code::GroupIdNotFound);
    rig.accepts(2, Leave(leave(&id, None)));
    rig.refuses(1, Beat(pattern("a", "(")), Code::InvalidRegularExpression);
    send(&mut rig, subscribe("a", &["t"]));
    rig.fail_over();
    assert_eq!(rig.offset("t"), 7);
    rig.refuses(3, Join(join("")), Code::InconsistentGroupProtocol);
    send(&mut rig, beat("a", -1, []));
    classic::alone(&mut rig, join(""));
    rig.fail_over();
    assert_eq!(
        (rig.offset("t"), rig.state().unwrap()),
        (7, "Stable".into())
    );
}

#[test]
fn two_hundred_members_share_a_thousand_partitions_in_few_records() {
    for assignor in ["uniform", "range"] {
        let mut rig = Rig::new(&["group.consumer.assignment.interval.ms=1000"]);
        rig.create("big", 1000);
        let mut members = Vec::new();
        for id in (0..200).map(|number| format!("m{number}")) {
            let request = subscribe(&id, &["big"]).with_server_assignor(Some(text(assignor)));
            let (epoch, owned) = send(&mut rig, request);
            members.push((id, epoch, owned.unwrap()));
        }
        assert_eq!(rig.state().unwrap(), "Assigning");
        for _ in 0..3 {
            rig.wait(1000);
            for (id, epoch, owned) in &mut members {
                let (next, assignment) = send(&mut rig, beat(id, *epoch, &*owned));
                (*epoch, *owned) = (next, assignment.unwrap_or(owned.clone()));
            }
        }
        assert_eq!(rig.state().unwrap(), "Stable");
        assert!(members.iter().all(|(_, _, owned)| owned.len() == 5));
        assert!(rig.log.len() < 200 * 7, "{}", rig.log.len());
    }
}
