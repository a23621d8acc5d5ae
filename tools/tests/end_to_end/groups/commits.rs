//! Committing and fetching offsets.

use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, TopicName};

use super::code::*;
use super::fixture::Fixture;
use super::members::{Classic, Modern};
use crate::broker::wait_until;
use crate::driver::{Topic, text};

/// One partition's offset, leader epoch and metadata, which must come without an error.
#[track_caller]
fn fetch(
    fixture: &mut Fixture,
    version: i16,
    name: &TopicName,
    partition: i32,
) -> (i64, i32, String) {
    let request = OffsetFetchRequest::default();
    if version < 8 {
        let topic = OffsetFetchRequestTopic::default()
            .with_name(name.clone())
            .with_partition_indexes(vec![partition]);
        let request = request
            .with_group_id(fixture.group.clone())
            .with_topics(Some(vec![topic]));
        let response = fixture.driver.call(version, &request);
        let found = &response.topics[0].partitions[0];
        assert_eq!(
            (response.error_code, found.error_code, found.partition_index),
            (0, 0, partition)
        );
        return (
            found.committed_offset,
            found.committed_leader_epoch,
            found.metadata.as_ref().unwrap().to_string(),
        );
    }
    let topic = OffsetFetchRequestTopics::default()
        .with_name(name.clone())
        .with_partition_indexes(vec![partition]);
    let group = OffsetFetchRequestGroup::default()
        .with_group_id(fixture.group.clone())
        .with_topics(Some(vec![topic]));
    let group = &fixture
        .driver
        .call(version, &request.with_groups(vec![group]))
        .groups[0];
    let found = &group.topics[0].partitions[0];
    assert_eq!(
        (group.error_code, found.error_code, found.partition_index),
        (0, 0, partition)
    );
    (
        found.committed_offset,
        found.committed_leader_epoch,
        found.metadata.as_ref().unwrap().to_string(),
    )
}

#[test]
fn every_version_of_fetch_reads_what_every_version_of_commit_wrote() {
    let mut fixture = Fixture::new(1);
    let name = fixture.topic.name.clone();
    for written in 2..=9 {
        // Each is lower than the last: a commit may go back.
        let (offset, metadata) = (100 - i64::from(written), format!("é{written}"));
        let epoch = if written >= 6 { 7 } else { -1 };
        let mut request = fixture.commit_request(&[(0, offset)]);
        request.topics[0].partitions[0].committed_metadata = Some(text(&metadata));
        request.topics[0].partitions[0].committed_leader_epoch = epoch;
        assert_eq!(fixture.send_commit(written, &request), [0]);
        for read in 1..=9 {
            let expected = (offset, if read >= 5 { epoch } else { -1 }, metadata.clone());
            assert_eq!(fetch(&mut fixture, read, &name, 0), expected);
        }
    }
    let mut request = fixture.commit_request(&[(0, 1)]);
    request.topics[0].partitions[0].committed_metadata = None;
    assert_eq!(fixture.send_commit(9, &request), [0]);
    assert_eq!(fetch(&mut fixture, 9, &name, 0), (1, -1, String::new()));
}

#[test]
fn an_unknown_group_topic_or_partition_has_offset_minus_one_and_no_error() {
    let mut fixture = Fixture::new(2);
    let (known, unknown) = (fixture.topic.name.clone(), Topic::unknown().name);
    for state in ["Dead", "Empty"] {
        for version in 1..=9 {
            for (name, partition) in [(&known, 1), (&known, 9), (&unknown, 0)] {
                assert_eq!(
                    fetch(&mut fixture, version, name, partition),
                    (-1, -1, String::new())
                );
            }
        }
        assert_eq!(fixture.describe().group_state, text(state));
        assert_eq!(fixture.commit(0, 1), 0);
    }
}

#[test]
fn no_topic_list_fetches_everything_and_one_request_serves_several_groups() {
    let mut fixture = Fixture::new(1);
    let groups = [10, 11, 12, 13, 14].map(|offset| {
        assert_eq!(fixture.commit(0, offset), 0);
        (fixture.next_group(), offset)
    });
    for version in 2..=7 {
        let request = OffsetFetchRequest::default().with_group_id(groups[0].0.clone());
        let topics = fixture
            .driver
            .call(version, &request.with_topics(None))
            .topics;
        assert_eq!(
            (&topics[0].name, topics[0].partitions[0].committed_offset),
            (&fixture.topic.name, 10)
        );
    }
    let asked = groups.iter().map(|(id, _)| {
        OffsetFetchRequestGroup::default()
            .with_group_id(id.clone())
            .with_topics(None)
    });
    let request = OffsetFetchRequest::default().with_groups(asked.collect());
    let answers = fixture.driver.call(8, &request).groups.into_iter();
    let answers = answers.map(|group| {
        (
            group.group_id,
            group.topics[0].partitions[0].committed_offset,
        )
    });
    assert_eq!(Vec::from_iter(answers), groups);
}

#[test]
fn a_bad_partition_is_refused_alone() {
    let mut fixture = Fixture::new(2);
    let mut request = fixture.commit_request(&[(0, 5), (1, 5), (2, 5)]);
    for (partition, bytes) in request.topics[0].partitions.iter_mut().zip([4096, 4097]) {
        partition.committed_metadata = Some(text(&"m".repeat(bytes)));
    }
    assert_eq!(
        fixture.send_commit(9, &request),
        [0, OFFSET_METADATA_TOO_LARGE, UNKNOWN_TOPIC_OR_PARTITION]
    );
    request.topics[0].name = Topic::unknown().name;
    assert_eq!(
        fixture.send_commit(9, &request),
        [UNKNOWN_TOPIC_OR_PARTITION; 3]
    );
    assert_eq!(fixture.committed(), [(0, 5)]);
}

#[test]
fn a_classic_group_takes_commits_only_from_its_current_generation() {
    let mut fixture = Fixture::new(1);
    let to_no_group = fixture
        .commit_request(&[(0, 9)])
        .with_generation_id_or_member_epoch(1);
    assert_eq!(fixture.send_commit(8, &to_no_group), [ILLEGAL_GENERATION]);
    assert_eq!(fixture.send_commit(9, &to_no_group), [GROUP_ID_NOT_FOUND]);

    let mut member = Classic::new(&fixture).settled();
    assert_eq!(member.commit(&mut fixture, 0, 1), 0);
    for generation in [-1, 0, 2] {
        assert_eq!(
            fixture.commit_as(&member.id(), generation, 0, 9),
            ILLEGAL_GENERATION
        );
    }
    assert_eq!(fixture.commit_as("stranger", 1, 0, 9), UNKNOWN_MEMBER_ID);
    assert_eq!(fixture.commit(0, 9), UNKNOWN_MEMBER_ID);
    assert_eq!(member.leave(), 0);
    assert_eq!(member.commit(&mut fixture, 0, 9), UNKNOWN_MEMBER_ID);
    assert_eq!(fixture.committed(), [(0, 1)]);
    assert_eq!(
        (fixture.commit(0, 2), fixture.committed()),
        (0, vec![(0, 2)])
    );
}

#[test]
fn a_consumer_group_takes_commits_only_from_its_members() {
    let mut fixture = Fixture::new(1);
    let member = Modern::new(&fixture).owning(&mut fixture, 1);
    let (id, epoch) = (member.id(), member.epoch);
    assert_eq!(member.commit(&mut fixture, 0, 1), 0);
    for (id, epoch, expected) in [
        (&*id, epoch + 1, STALE_MEMBER_EPOCH),
        (&*id, epoch - 1, STALE_MEMBER_EPOCH),
        ("stranger", epoch, UNKNOWN_MEMBER_ID),
    ] {
        assert_eq!(fixture.commit_as(id, epoch, 0, 9), expected);
        assert_eq!(fixture.committed_as(Some(id), epoch), Err(expected));
    }
    assert_eq!(fixture.commit(0, 9), UNKNOWN_MEMBER_ID);
    let old = fixture.commit_request(&[(0, 9)]).with_member_id(id.clone());
    assert_eq!(
        fixture.send_commit(8, &old.with_generation_id_or_member_epoch(epoch)),
        [UNSUPPORTED_VERSION]
    );
    assert_eq!(fixture.committed_as(Some(&id), epoch), Ok(vec![(0, 1)]));
    assert_eq!((member.leave(&mut fixture), fixture.commit(0, 2)), (0, 0));
}

#[test]
fn pipelined_commits_take_effect_in_order() {
    let mut fixture = Fixture::new(1);
    let requests = Vec::from_iter((0..50).map(|offset| fixture.commit_request(&[(0, offset)])));
    let client = &mut fixture.driver.client;
    for pending in Vec::from_iter(requests.iter().map(|r| client.send(9, r).unwrap())) {
        assert_eq!(
            client.receive(pending).unwrap().topics[0].partitions[0].error_code,
            0
        );
    }
    assert_eq!(fixture.committed(), [(0, 49)]);
}

#[test]
fn offsets_go_with_their_topic() {
    let mut fixture = Fixture::new(1);
    assert_eq!(fixture.commit(0, 5), 0);
    fixture.driver.delete(&fixture.topic);
    wait_until("the offset to go", || fixture.committed().is_empty());
}
