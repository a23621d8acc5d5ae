use super::Request::*;
use super::*;

const MINUTE_MS: u64 = 60_000;
const SHORT_RETENTION: [&str; 2] = [
    "offsets.retention.minutes=1",
    "offsets.retention.check.interval.ms=1000",
];

fn outsider(topic: &str, offset: i64) -> Request {
    Commit(commit("", -1, topic, 0, offset))
}

fn annotated(metadata: &str) -> OffsetCommitRequest {
    let mut request = commit("", -1, "t", 0, 5);
    request.topics[0].partitions[0].committed_metadata = Some(text(metadata));
    request
}

#[test]
fn a_commit_is_read_back_after_a_failover_and_sent_once() {
    let mut fixture = Fixture::new(&[]);
    let mut request = annotated("note");
    request.topics[0].partitions[0].committed_leader_epoch = 3;
    fixture.accepts(9, Commit(request));
    fixture.fail_over();
    let fetched = unwrap!(
        FetchOffsets,
        fixture.ask(9, FetchOffsets(fetch("t", &[0, 9, 0])))
    );
    let found = fetched.topics[0].partitions.iter();
    let found = found.map(|p| {
        (
            p.committed_offset,
            p.committed_leader_epoch,
            p.metadata.as_deref(),
        )
    });
    assert_eq!(
        found.collect::<Vec<_>>(),
        [(5, 3, Some("note")), (-1, -1, Some(""))]
    );
}

#[test]
fn bad_commits_make_no_group() {
    let mut fixture = Fixture::new(&[]);
    fixture.refuses(9, outsider("none", 1), Code::UnknownTopicOrPartition);
    fixture.refuses(
        9,
        Commit(commit("m", 1, "t", -1, 1)),
        Code::UnknownTopicOrPartition,
    );
    fixture.refuses(
        8,
        Commit(commit("m", 1, "t", 0, 1)),
        Code::IllegalGeneration,
    );
    fixture.refuses(9, Commit(commit("m", 1, "t", 0, 1)), Code::GroupIdNotFound);
    fixture.refuses(
        9,
        Commit(annotated(&"x".repeat(4097))),
        Code::OffsetMetadataTooLarge,
    );
    let mut flood = annotated(&"x".repeat(4096));
    flood.topics = vec![flood.topics[0].clone(); 3000];
    fixture.refuses(9, Commit(flood), Code::InvalidCommitOffsetSize);
}

#[test]
fn offsets_and_groups_are_deleted_only_when_unused() {
    let mut fixture = Fixture::new(&[]);
    fixture.create("u", 1);
    fixture.refuses(0, DeleteOffsets(delete_offset("t")), Code::GroupIdNotFound);
    fixture.accepts(9, outsider("t", 1));
    fixture.accepts(9, outsider("u", 1));
    let id = classic::alone(&mut fixture, join(""));
    fixture.refuses(
        0,
        DeleteOffsets(delete_offset("t")),
        Code::GroupSubscribedToTopic,
    );
    fixture.refuses(2, Delete(group()), Code::NonEmptyGroup);
    fixture.accepts(0, DeleteOffsets(delete_offset("u")));
    fixture.accepts(5, Leave(leave(&id, None)));
    fixture.fail_over();
    assert_eq!((fixture.offset("t"), fixture.offset("u")), (1, -1));
    fixture.accepts(2, Delete(group()));
    fixture.fail_over();
    assert_eq!((fixture.offset("t"), fixture.state()), (-1, None));
}

#[test]
fn a_subscribed_offset_expires_only_after_its_group_has_been_empty_for_the_retention() {
    let mut fixture = Fixture::new(&SHORT_RETENTION);
    fixture.create("u", 1);
    fixture.accepts(9, outsider("t", 1));
    fixture.accepts(9, outsider("u", 1));
    let id = classic::alone(&mut fixture, join("").with_session_timeout_ms(600_000));
    fixture.wait(2 * MINUTE_MS);
    fixture.accepts(5, Leave(leave(&id, None)));
    fixture.fail_over();
    fixture.wait(MINUTE_MS - 1);
    assert_eq!((fixture.offset("t"), fixture.offset("u")), (1, -1));
    fixture.wait(1);
    fixture.fail_over();
    assert_eq!(fixture.state(), None);
}

#[test]
fn an_old_commits_own_retention_is_kept() {
    let mut fixture = Fixture::new(&SHORT_RETENTION);
    fixture.accepts(
        2,
        Commit(annotated("").with_retention_time_ms(2 * MINUTE_MS as i64)),
    );
    fixture.fail_over();
    fixture.wait(2 * MINUTE_MS - 1);
    assert_eq!(fixture.offset("t"), 5);
    fixture.wait(1);
    assert_eq!(fixture.offset("t"), -1);
}

#[test]
fn offsets_go_with_a_deleted_topic_but_not_with_one_that_is_unheard_of() {
    let mut fixture = Fixture::new(&[]);
    let behind = fixture.image.clone();
    fixture.create("u", 1);
    fixture.accepts(9, outsider("u", 1));
    let current = std::mem::replace(&mut fixture.image, behind);
    fixture.fail_over();
    assert_eq!(fixture.offset("u"), 1);
    fixture.image = current;
    fixture.delete("u");
    fixture.create("u", 1);
    fixture.fail_over();
    assert_eq!(fixture.offset("u"), -1);
}
