//! Offsets that are committed in transactions.

use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use penstock_engine::format::Marker;

use super::Request::*;
use super::*;
use crate::state_machine::Producer;

pub fn within(id: i64, request: OffsetCommitRequest) -> Request {
    CommitInTransaction(request, Producer { id, epoch: 0 })
}

pub fn mark(id: i64, commit: bool) -> Request {
    let coordinator_epoch = 0;
    Mark(
        Producer { id, epoch: 0 },
        Marker {
            commit,
            coordinator_epoch,
        },
    )
}

fn offset(offset: i64) -> OffsetCommitRequest {
    commit("", -1, "t", 0, offset)
}

/// Each partition's index, offset and error code.
fn stable(fixture: &mut Fixture, request: OffsetFetchRequestGroup) -> Vec<(i32, i64, i16)> {
    let fetched = unwrap!(FetchOffsets, fixture.ask(9, FetchStable(request)));
    let all = fetched.topics.iter().flat_map(|topic| &topic.partitions);
    all.map(|one| (one.partition_index, one.committed_offset, one.error_code))
        .collect()
}

#[test]
fn an_offset_takes_effect_with_its_marker_and_a_stable_fetch_waits_for_that() {
    let unstable = (0, -1, Code::UnstableOffsetCommit.code());
    for (commits, outcome) in [(true, 5), (false, -1)] {
        let mut fixture = Fixture::new(&[]);
        fixture.accepts(9, Commit(commit("", -1, "t", 1, 3)));
        fixture.accepts(3, within(1, offset(5)));
        fixture.accepts(0, mark(2, true));
        for _ in 0..2 {
            assert_eq!(fixture.offset("t"), -1);
            assert_eq!(
                stable(&mut fixture, fetch("t", &[0, 1])),
                [unstable, (1, 3, 0)]
            );
            assert_eq!(
                stable(&mut fixture, fetch("", &[]).with_topics(None)),
                [(1, 3, 0), unstable]
            );
            fixture.fail_over();
        }
        fixture.accepts(0, mark(1, commits));
        for _ in 0..2 {
            assert_eq!(stable(&mut fixture, fetch("t", &[0])), [(0, outcome, 0)]);
            fixture.fail_over();
        }
    }
}

#[test]
fn the_last_record_that_takes_effect_wins() {
    let both = || [within(1, offset(1)), within(2, offset(2))];
    for (written, markers, outcome) in [
        (both(), [mark(2, true), mark(1, true)], 2),
        (both(), [mark(1, true), mark(2, true)], 2),
        (both(), [mark(2, false), mark(1, true)], 1),
        (
            [within(1, offset(1)), Commit(offset(2))],
            [mark(1, true), mark(1, true)],
            2,
        ),
        (
            [within(1, offset(1)), Delete(group())],
            [mark(1, true), mark(1, true)],
            -1,
        ),
    ] {
        let mut fixture = Fixture::new(&[]);
        written
            .into_iter()
            .chain(markers)
            .for_each(|request| fixture.accepts(2, request));
        assert_eq!(fixture.offset("t"), outcome);
        fixture.fail_over();
        assert_eq!(fixture.offset("t"), outcome);
    }
}

#[test]
fn a_transaction_that_names_a_member_is_fenced_with_it() {
    let mut fixture = Fixture::new(&[]);
    let by = |member, epoch| within(1, commit(member, epoch, "t", 0, 1));
    fixture.refuses(3, by("a", 1), Code::IllegalGeneration);
    let joined = unwrap!(
        ConsumerHeartbeat,
        fixture.ask(1, ConsumerHeartbeat(subscribe("a", &["t"])))
    );
    fixture.refuses(3, by("b", joined.member_epoch), Code::UnknownMemberId);
    fixture.refuses(3, by("a", joined.member_epoch - 1), Code::IllegalGeneration);
    fixture.accepts(3, by("a", joined.member_epoch));
    fixture.accepts(2, by("", -1));
}

#[test]
fn a_group_in_a_transaction_does_not_expire() {
    let mut fixture = Fixture::new(&["offsets.retention.minutes=1"]);
    fixture.accepts(9, Commit(offset(1)));
    fixture.accepts(3, within(1, offset(2)));
    fixture.wait(700_000);
    assert_eq!(fixture.offset("t"), 1);
    fixture.accepts(0, mark(1, true));
    assert_eq!(fixture.offset("t"), 2);
}
