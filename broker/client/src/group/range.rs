//! Range assignment, and the subscriptions and assignments that consumers pass through a group.
//!
//! Every version of those starts as version 0 does, so only that much is read. Other members wrote
//! the bytes and nothing has checked them, so no memory is allocated from a count that they claim.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, Bytes};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use kafka_protocol::protocol::Encodable;

use super::error::GroupError;
use crate::router::{ErrorKind, RequestError, text};

/// Member ids by topic.
type Subscribers<'a> = BTreeMap<String, BTreeSet<&'a str>>;

pub(super) fn encode_subscription(topics: &[&str]) -> Result<Bytes, GroupError> {
    let topics = topics.iter().map(|&topic| text(topic));
    encode(&ConsumerProtocolSubscription::default().with_topics(topics.collect()))
}

/// A member whose subscription is malformed subscribes to nothing, and so holds nobody up.
pub(super) fn subscribers(members: &[JoinGroupResponseMember]) -> Subscribers<'_> {
    let mut subscribers = Subscribers::new();
    for member in members {
        let topics = member
            .metadata
            .get(2..)
            .and_then(|mut rest| array(&mut rest, string));
        for topic in topics.unwrap_or_default() {
            subscribers
                .entry(topic)
                .or_default()
                .insert(&member.member_id);
        }
    }
    subscribers
}

/// Cuts each topic into one run for each subscriber. The first ids get the longer runs.
pub(super) fn assign<'a>(
    members: &[JoinGroupResponseMember],
    subscribers: &Subscribers,
    partition_counts: impl Iterator<Item = (&'a str, usize)>,
) -> Result<Vec<SyncGroupRequestAssignment>, GroupError> {
    let mut shares = BTreeMap::<&str, Vec<TopicPartition>>::new();
    for (topic, count) in partition_counts {
        let Some(ids) = subscribers.get(topic) else {
            continue;
        };
        let mut partitions = 0..;
        for (position, id) in ids.iter().enumerate().take(count) {
            let length = count / ids.len() + usize::from(position < count % ids.len());
            let run = partitions.by_ref().take(length).collect();
            shares.entry(id).or_default().push(
                TopicPartition::default()
                    .with_topic(text(topic))
                    .with_partitions(run),
            );
        }
    }
    let assignment = |member: &JoinGroupResponseMember| {
        let share = shares.remove(member.member_id.as_str()).unwrap_or_default();
        let share = ConsumerProtocolAssignment::default().with_assigned_partitions(share);
        Ok(SyncGroupRequestAssignment::default()
            .with_member_id(member.member_id.clone())
            .with_assignment(encode(&share)?))
    };
    members.iter().map(assignment).collect()
}

/// A consumer's partitions by topic, or `None` if the bytes are not an assignment.
///
/// A member that the leader left out gets no bytes, which decode as an empty assignment.
pub fn decode_assignment(bytes: &[u8]) -> Option<BTreeMap<String, Vec<i32>>> {
    if bytes.is_empty() {
        return Some(BTreeMap::new());
    }
    let topics = array(&mut bytes.get(2..)?, |rest| {
        Some((string(rest)?, array(rest, |rest| rest.try_get_i32().ok())?))
    })?;
    let mut share = BTreeMap::<_, Vec<_>>::new();
    for (topic, partitions) in topics.into_iter().filter(|topic| !topic.1.is_empty()) {
        share.entry(topic).or_default().extend(partitions);
    }
    Some(share)
}

fn encode(message: &impl Encodable) -> Result<Bytes, GroupError> {
    let mut bytes = 0i16.to_be_bytes().to_vec();
    message
        .encode(&mut bytes, 0)
        .map_err(|cause| RequestError::new(ErrorKind::Other, cause))?;
    Ok(bytes.into())
}

fn array<T>(rest: &mut &[u8], element: impl Fn(&mut &[u8]) -> Option<T>) -> Option<Vec<T>> {
    let mut elements = Vec::new();
    for _ in 0..rest.try_get_i32().ok()? {
        elements.push(element(rest)?);
    }
    Some(elements)
}

fn string(rest: &mut &[u8]) -> Option<String> {
    let length = usize::try_from(rest.try_get_i16().ok()?).ok()?;
    String::from_utf8(rest.split_off(..length)?.to_vec()).ok()
}
