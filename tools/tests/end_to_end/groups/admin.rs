//! Finding, listing, describing and deleting groups and their offsets.

use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest,
    FindCoordinatorRequest, ListGroupsRequest, OffsetDeleteRequest,
};

use super::code::*;
use super::fixture::{Fixture, new_group};
use super::members::{Classic, Modern};
use crate::driver::{Topic, text};

#[test]
fn every_version_finds_the_coordinator() {
    let mut fixture = Fixture::new(1);
    for version in 0..=3 {
        let request = FindCoordinatorRequest::default().with_key(fixture.group.0.clone());
        let found = fixture.driver.call(version, &request);
        assert_eq!((found.error_code, found.node_id.0), (0, 1));
        assert_eq!(
            format!("{}:{}", found.host, found.port),
            fixture.driver.address
        );
    }
    let keys = vec![text("one"), text(""), text("two")];
    let request = FindCoordinatorRequest::default().with_coordinator_keys(keys.clone());
    for (key_type, code, node) in [(0, 0, 1), (9, INVALID_REQUEST, -1)] {
        let found = fixture
            .driver
            .call(4, &request.clone().with_key_type(key_type))
            .coordinators;
        let found = found
            .iter()
            .map(|one| (&one.key, one.error_code, one.node_id.0));
        assert_eq!(
            Vec::from_iter(found),
            Vec::from_iter(keys.iter().map(|key| (key, code, node)))
        );
    }
}

#[test]
fn every_version_describes_a_classic_group_and_calls_an_unknown_one_dead() {
    let mut fixture = Fixture::new(1);
    let member = Classic::new(&fixture).instance("one").settled();
    let request =
        DescribeGroupsRequest::default().with_groups(vec![fixture.group.clone(), new_group()]);
    for version in 0..=6 {
        let groups = fixture.driver.call(version, &request).groups;
        let find = |id| {
            groups
                .iter()
                .find(|group| group.group_id == request.groups[id])
                .unwrap()
        };
        let (known, unknown) = (find(0), find(1));
        let names = [
            &known.group_state,
            &known.protocol_type,
            &known.protocol_data,
        ];
        assert_eq!(
            (known.error_code, names.map(|name| name.as_str())),
            (0, ["Stable", "consumer", "range"])
        );
        assert_eq!(known.authorized_operations, i32::MIN);
        let one = &known.members[0];
        assert_eq!(
            (&one.member_id, &*one.client_id, &*one.client_host),
            (&member.id(), "penstock", "/127.0.0.1")
        );
        assert_eq!(one.group_instance_id, (version >= 4).then(|| text("one")));
        assert_eq!(one.member_metadata, member.request.protocols[0].metadata);
        assert_eq!(one.member_assignment, "alone");
        let expected = if version == 6 { GROUP_ID_NOT_FOUND } else { 0 };
        assert_eq!(
            (unknown.error_code, &*unknown.group_state),
            (expected, "Dead")
        );
    }
}

#[test]
fn every_version_describes_a_consumer_group() {
    let mut fixture = Fixture::new(2);
    assert_eq!(fixture.describe_consumers().error_code, GROUP_ID_NOT_FOUND);
    let mut member = Modern::new(&fixture).instance("one");
    member.request.rack_id = Some(text("rack"));
    let member = member.owning(&mut fixture, 2);
    let request =
        ConsumerGroupDescribeRequest::default().with_group_ids(vec![fixture.group.clone()]);
    for version in 0..=1 {
        let group = fixture.driver.call(version, &request).groups.remove(0);
        assert_eq!(
            (group.error_code, &*group.group_state, &*group.assignor_name),
            (0, "Stable", "uniform")
        );
        let one = &group.members[0];
        assert_eq!(
            [group.group_epoch, group.assignment_epoch, one.member_epoch],
            [member.epoch; 3]
        );
        assert_eq!(
            (&one.member_id, &*one.client_id, &*one.client_host),
            (&member.id(), "penstock", "/127.0.0.1")
        );
        assert_eq!(
            (one.instance_id.as_deref(), one.rack_id.as_deref()),
            (Some("one"), Some("rack"))
        );
        assert_eq!(one.member_type, if version == 1 { 1 } else { -1 });
        assert_eq!(one.subscribed_topic_names, [fixture.topic.name.clone()]);
        assert_eq!(one.assignment, one.target_assignment);
        let owned = &one.assignment.topic_partitions[0];
        assert_eq!(
            (owned.topic_id, &owned.topic_name, owned.partitions.len()),
            (fixture.topic.id, &fixture.topic.name, 2)
        );
    }
}

#[test]
fn every_version_lists_groups_and_the_filters_ignore_case() {
    let mut fixture = Fixture::new(1);
    Classic::new(&fixture).settled();
    let classic = fixture.next_group();
    Modern::new(&fixture).owning(&mut fixture, 1);
    let modern = fixture.next_group();
    assert_eq!(fixture.commit(0, 1), 0);
    let ids = [classic, modern, fixture.group.clone()];
    let mut list = |version, states: &[&str], types: &[&str]| {
        let request = ListGroupsRequest::default()
            .with_states_filter(states.iter().map(|state| text(state)).collect())
            .with_types_filter(types.iter().map(|kind| text(kind)).collect());
        let response = fixture.driver.call(version, &request);
        assert_eq!(response.error_code, 0);
        let ours = ids
            .iter()
            .flat_map(|id| response.groups.iter().filter(move |g| g.group_id == *id));
        Vec::from_iter(
            ours.map(|g| format!("{}/{}/{}", g.protocol_type, g.group_state, g.group_type)),
        )
    };
    for version in 0..=3 {
        assert_eq!(list(version, &[], &[]), ["consumer//", "consumer//", "//"]);
    }
    assert_eq!(list(4, &["STABLE"], &[]), ["consumer/Stable/"; 2]);
    assert_eq!(
        list(5, &[], &[]),
        [
            "consumer/Stable/classic",
            "consumer/Stable/consumer",
            "/Empty/classic"
        ]
    );
    assert_eq!(
        list(5, &["stable", "other"], &["Classic"]),
        ["consumer/Stable/classic"]
    );
    assert!(list(5, &[], &["other"]).is_empty());
}

#[test]
fn every_version_deletes_an_empty_group_with_its_offsets() {
    let mut fixture = Fixture::new(1);
    let request = DeleteGroupsRequest::default().with_groups_names(vec![fixture.group.clone()]);
    for version in 0..=2 {
        assert_eq!(fixture.commit(0, 1), 0);
        for expected in [0, GROUP_ID_NOT_FOUND] {
            let result = fixture.driver.call(version, &request).results.remove(0);
            assert_eq!(
                (&result.group_id, result.error_code),
                (&fixture.group, expected)
            );
        }
        assert_eq!(
            (fixture.describe().group_state, fixture.committed()),
            (text("Dead"), vec![])
        );
    }
}

/// The error of the request, or else of its one partition.
fn delete_offset(fixture: &mut Fixture, topic: &Topic, partition: i32) -> Result<i16, i16> {
    let partition = OffsetDeleteRequestPartition::default().with_partition_index(partition);
    let topic = OffsetDeleteRequestTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(vec![partition]);
    let request = OffsetDeleteRequest::default()
        .with_group_id(fixture.group.clone())
        .with_topics(vec![topic]);
    let response = fixture.driver.call(0, &request);
    match response.error_code {
        0 => Ok(response.topics[0].partitions[0].error_code),
        code => Err(code),
    }
}

#[test]
fn a_live_group_and_the_offsets_of_its_topics_are_not_deleted() {
    let mut fixture = Fixture::new(1);
    let (used, unused) = (fixture.topic.clone(), fixture.driver.create(2, &[]));
    for is_classic in [true, false] {
        assert_eq!(
            delete_offset(&mut fixture, &used, 0),
            Err(GROUP_ID_NOT_FOUND)
        );
        let mut request = fixture.commit_request(&[(1, 6)]);
        request.topics[0].name = unused.name.clone();
        assert_eq!(
            (fixture.commit(0, 5), fixture.send_commit(9, &request)),
            (0, vec![0])
        );
        let classic = is_classic.then(|| Classic::new(&fixture).settled());
        let modern = (!is_classic).then(|| Modern::new(&fixture).owning(&mut fixture, 1));

        assert_eq!(fixture.delete_group(), NON_EMPTY_GROUP);
        assert_eq!(
            delete_offset(&mut fixture, &used, 0),
            Ok(GROUP_SUBSCRIBED_TO_TOPIC)
        );
        assert_eq!(
            delete_offset(&mut fixture, &unused, 9),
            Ok(UNKNOWN_TOPIC_OR_PARTITION)
        );
        assert_eq!(delete_offset(&mut fixture, &unused, 1), Ok(0));
        assert_eq!(fixture.committed(), [(0, 5)]);

        let left = classic.map(|mut member| member.leave());
        assert_eq!(
            left.or(modern.map(|member| member.leave(&mut fixture))),
            Some(0)
        );
        assert_eq!(delete_offset(&mut fixture, &used, 0), Ok(0));
        assert_eq!(fixture.committed(), []);
        fixture.next_group();
    }
    let mut worker = Classic::new(&fixture);
    worker.request.protocol_type = text("connect");
    worker.settled();
    assert_eq!(
        delete_offset(&mut fixture, &unused, 0),
        Err(NON_EMPTY_GROUP)
    );
}
