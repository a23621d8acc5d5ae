//! Offsets that are committed inside transactions.

use kafka_protocol::messages::DescribeGroupsRequest;
use penstock_client::Group;

use super::code::*;
use super::fixture::for_each_version;
use super::producer::Version;
use crate::driver::text;

#[test]
fn an_offset_is_unstable_until_its_transaction_ends_and_counts_only_if_that_commits() {
    for_each_version(|fixture| {
        let mut producer = fixture.producer();
        for (before, offset, commit, after) in [
            (-1, 3, false, -1),
            (-1, 5, true, 5),
            (5, 7, false, 5),
            (5, 9, true, 9),
        ] {
            producer.write_offset(offset);
            assert_eq!(fixture.offset(true), Err(UNSTABLE_OFFSET_COMMIT));
            assert_eq!(fixture.offset(false), Ok(before));
            // The first stable answer is the outcome, even if the marker is still on its way.
            assert_eq!(producer.end(commit), 0);
            assert_eq!(fixture.stable_offset(), after);
        }
    });
}

#[test]
fn a_commit_is_fenced_by_its_member_and_generation() {
    for_each_version(|fixture| {
        let mut group = Group::new(&fixture.driver.address, &fixture.group);
        group.join(&[fixture.topic.name.as_str()]).unwrap();
        let describe = DescribeGroupsRequest::default().with_groups(vec![fixture.group.clone()]);
        let described = fixture.driver.call(5, &describe).groups.remove(0);
        let member = described.members[0].member_id.as_str();

        let mut producer = fixture.producer();
        if fixture.version == Version::One {
            assert_eq!(producer.add_offsets(), 0);
        }
        let commit_as = |member: &str, generation| {
            let request = producer.offset_request(5).with_member_id(text(member));
            producer.send_offset(&request.with_generation_id(generation))
        };
        assert_eq!(commit_as("another", 1), UNKNOWN_MEMBER_ID);
        assert_eq!(commit_as(member, 0), ILLEGAL_GENERATION);
        assert_eq!(fixture.offset(true), Ok(-1));
        assert_eq!(commit_as(member, 1), 0);
        assert_eq!(producer.commit(), 0);
        assert_eq!(fixture.stable_offset(), 5);
    });
}
