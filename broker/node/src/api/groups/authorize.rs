//! Applies ACLs around a coordinator, which knows nothing of them.

use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetDeleteResponse};
use penstock_auth::Resource;
use penstock_coordinator::group::{Request, Response, failed_topics};
use penstock_metadata::acl::{Kind, Operation};

use crate::api::caller::Caller;
use crate::env::Env;
use crate::failure::Failure;

const DENIED: Failure = Failure::Denied(Kind::Topic);

/// Refuses a request as a whole, or takes the topics that the caller may not use out of it, and
/// gives the answer for those.
pub(in crate::api) fn request<E: Env>(
    caller: &Caller<'_, E>,
    version: i16,
    request: &mut Request,
) -> Result<Option<Response>, Failure> {
    use Operation::{Delete, Describe, Read};
    let operation = match request {
        Request::Join(_) | Request::Sync(_) | Request::Heartbeat(_) | Request::Leave(_) => Read,
        Request::ConsumerHeartbeat(_) | Request::Commit(_) | Request::CommitInTransaction(..) => {
            Read
        }
        Request::FetchOffsets(_) | Request::FetchStable(_) => Describe,
        Request::Describe(_) | Request::DescribeConsumer(_) => Describe,
        Request::Delete(_) | Request::DeleteOffsets(_) => Delete,
        Request::List(_) | Request::Mark(..) => unreachable!("it is about no one group"),
    };
    let group = Resource::group(request.group_id().unwrap_or_default());
    if let Err(denial) = caller.require(operation, group) {
        if let Request::Join(join) = request {
            // The answer repeats the id, and Kafka's denial has none.
            join.member_id = Default::default();
        }
        return Err(denial);
    }

    let lacks = |operation, name: &str| caller.require(operation, Resource::topic(name)).is_err();
    Ok(match request {
        Request::ConsumerHeartbeat(beat) => {
            let mut names = beat.subscribed_topic_names.iter().flatten();
            return if names.any(|name| lacks(Describe, name)) {
                Err(DENIED)
            } else {
                Ok(None)
            };
        }
        Request::Commit(commit) | Request::CommitInTransaction(commit, _) => {
            let topics = commit.topics.extract_if(.., |it| lacks(Read, &it.name));
            let denied = OffsetCommitRequest::default().with_topics(topics.collect());
            Some(Request::Commit(denied).failure(version, DENIED.code()))
        }
        Request::FetchOffsets(fetch) | Request::FetchStable(fetch) => {
            let topics = fetch.topics.iter_mut().flat_map(|topics| {
                Vec::from_iter(topics.extract_if(.., |it| lacks(Describe, &it.name)))
            });
            Some(Response::FetchOffsets(failed_topics(
                &Vec::from_iter(topics),
                DENIED.code(),
            )))
        }
        Request::DeleteOffsets(deletion) => {
            let topics = deletion
                .topics
                .extract_if(.., |it| lacks(Read, &it.name))
                .map(|topic| {
                    let failed =
                        OffsetDeleteResponsePartition::default().with_error_code(DENIED.code());
                    let indexes = topic.partitions.iter().map(|it| it.partition_index);
                    let partitions =
                        indexes.map(|index| failed.clone().with_partition_index(index));
                    (OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()))
                        .with_name(topic.name)
                });
            Some(Response::DeleteOffsets(
                OffsetDeleteResponse::default().with_topics(topics.collect()),
            ))
        }
        _ => None,
    })
}

/// Takes out what the caller may not see, and puts in the answer for what was `withheld`.
pub(in crate::api) fn response<E: Env>(
    caller: &Caller<'_, E>,
    mut response: Response,
    withheld: Option<Response>,
) -> Response {
    match (&mut response, withheld) {
        (Response::Commit(all), Some(Response::Commit(rest))) => all.topics.extend(rest.topics),
        (Response::DeleteOffsets(all), Some(Response::DeleteOffsets(rest)))
            if all.error_code == 0 =>
        {
            all.topics.extend(rest.topics)
        }
        (Response::FetchOffsets(all), Some(Response::FetchOffsets(rest)))
            if all.error_code == 0 =>
        {
            all.topics.retain(|it| caller.sees(&it.name));
            all.topics.extend(rest.topics);
        }
        // The coordinator matches a regular expression against all topics, so an assignment may
        // have some that the caller may not see.
        (Response::ConsumerHeartbeat(beat), _) => {
            let image = &caller.context.view().image;
            if let Some(assignment) = &mut beat.assignment {
                let is_seen = |id| image.topic_by_id(id).is_none_or(|it| caller.sees(&it.name));
                assignment
                    .topic_partitions
                    .retain(|it| is_seen(it.topic_id));
            }
        }
        (Response::DescribeConsumer(group), _) => {
            let mut named = group
                .members
                .iter()
                .flat_map(|it| &it.subscribed_topic_names);
            if !named.all(|name| caller.sees(name)) {
                return Request::DescribeConsumer(group.group_id.clone()).failure(0, DENIED.code());
            }
            for member in &mut group.members {
                for assignment in [&mut member.assignment, &mut member.target_assignment] {
                    assignment
                        .topic_partitions
                        .retain(|it| caller.sees(&it.topic_name));
                }
            }
        }
        _ => {}
    }
    response
}
