//! OffsetForLeaderEpoch, by which a consumer learns whether records that it has read are gone, as
//! they can be after a power cut under a lazy flush policy.

use std::rc::Rc;

use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use penstock_engine::{LeaderEpoch, Offset};
use penstock_metadata::acl::Operation;

use super::caller::Caller;
use super::codec::check_names;
use super::scatter;
use crate::connection::Closing;
use crate::env::Env;
use crate::failure::Failure;
use crate::partition::Replica;

/// What is asked of one partition.
struct EpochQuery {
    /// The leader epoch that the client takes to be the current one.
    current: i32,
    /// The epoch whose end offset is wanted.
    asked: LeaderEpoch,
}

pub(super) fn check(request: &OffsetForLeaderEpochRequest) -> Result<(), Closing> {
    check_names(request.topics.iter().map(|topic| &topic.topic))
}

pub(super) async fn handle<E: Env>(
    caller: &Caller<'_, E>,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let context = caller.context;
    let view = context.view();
    let all = request
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|asked| (&topic.topic, asked)));
    let queries = all.map(|(topic, asked)| {
        let place = caller
            .route(Operation::Describe, &view, topic)?
            .locate(asked.partition)?;
        Ok((
            place,
            EpochQuery {
                current: asked.current_leader_epoch,
                asked: LeaderEpoch(asked.leader_epoch),
            },
        ))
    });
    let mut answers = scatter::ask(context, queries, look_up).await.into_iter();

    let topics = request.topics.iter().map(|topic| {
        let partitions = topic
            .partitions
            .iter()
            .zip(&mut answers)
            .map(|(asked, answer)| {
                let entry = EpochEndOffset::default().with_partition(asked.partition);
                match answer {
                    Ok(Some((epoch, end))) => {
                        entry.with_leader_epoch(epoch.0).with_end_offset(end.0)
                    }
                    Ok(None) => entry,
                    Err(failure) => entry.with_error_code(failure.code()),
                }
            });
        OffsetForLeaderTopicResult::default()
            .with_topic(topic.topic.clone())
            .with_partitions(partitions.collect())
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

async fn look_up<E: Env>(
    partition: Rc<Replica<E>>,
    query: EpochQuery,
) -> Result<Option<(LeaderEpoch, Offset)>, Failure> {
    let EpochQuery { current, asked } = query;
    let log = partition.log(current).await?;
    Ok(match partition.leader_epoch() {
        ours if asked == ours => Some((ours, log.ends().log_end_offset)),
        ours if asked.0 < 0 || asked > ours => None,
        _ => Some(log.end_of_epoch(asked)),
    })
}
