//! ListOffsets. Every answer is at or below the high watermark, and for a client that reads only
//! committed records, at or below the last stable offset.

use std::rc::Rc;

use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use penstock_auth::Resource;
use penstock_engine::{LeaderEpoch, Offset};
use penstock_metadata::acl::Operation;

use super::caller::Caller;
use super::codec::check_names;
use super::duplicates::repeated;
use super::scatter;
use crate::connection::Closing;
use crate::env::Env;
use crate::failure::Failure;
use crate::partition::Replica;

const READ_COMMITTED: i8 = 1;
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const FIRST_LEADER_EPOCH_VERSION: i16 = 4;
const FIRST_UNSETTLED_VERSION: i16 = 5;
const FIRST_MAX_TIMESTAMP_VERSION: i16 = 7;

/// What is asked of one partition.
struct OffsetQuery {
    leader_epoch: i32,
    timestamp: i64,
    /// Whether to stop at the last stable offset.
    committed: bool,
}

/// An offset, its timestamp or −1, and its epoch.
type Answer = Option<(Offset, i64, LeaderEpoch)>;

pub(super) fn check(request: &ListOffsetsRequest) -> Result<(), Closing> {
    check_names(request.topics.iter().map(|topic| &topic.name))
}

pub(super) async fn handle<E: Env>(
    caller: &Caller<'_, E>,
    request: ListOffsetsRequest,
) -> ListOffsetsResponse {
    let version = caller.version;
    let context = caller.context;
    let view = context.view();
    let all = || {
        request
            .topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(|asked| (&topic.name, asked)))
    };
    let twice = repeated(all().map(|(topic, asked)| (topic, asked.partition_index)));
    let lowest = if version >= FIRST_MAX_TIMESTAMP_VERSION {
        MAX_TIMESTAMP
    } else {
        EARLIEST
    };
    let committed = request.isolation_level == READ_COMMITTED;
    let queries = all().map(|(topic, asked)| {
        caller.require(Operation::Describe, Resource::topic(topic))?;
        if twice.contains(&(topic, asked.partition_index)) {
            return Err(Failure::InvalidRequest(
                "the partition is given more than once".into(),
            ));
        } else if asked.timestamp < lowest {
            return Err(Failure::Unsupported("this version has no such timestamp"));
        }
        Ok((
            view.route(topic)?.locate(asked.partition_index)?,
            OffsetQuery {
                leader_epoch: asked.current_leader_epoch,
                timestamp: asked.timestamp,
                committed,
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
                let entry = ListOffsetsPartitionResponse::default()
                    .with_partition_index(asked.partition_index);
                match answer {
                    Ok(Some((offset, timestamp, epoch))) => {
                        let epoch = if version >= FIRST_LEADER_EPOCH_VERSION {
                            epoch.0
                        } else {
                            -1
                        };
                        entry
                            .with_offset(offset.0)
                            .with_timestamp(timestamp)
                            .with_leader_epoch(epoch)
                    }
                    Ok(None) => entry,
                    Err(Failure::Unsettled) if version < FIRST_UNSETTLED_VERSION => {
                        entry.with_error_code(Failure::NoLeader.code())
                    }
                    Err(failure) => entry.with_error_code(failure.code()),
                }
            });
        ListOffsetsTopicResponse::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

async fn look_up<E: Env>(partition: Rc<Replica<E>>, query: OffsetQuery) -> Result<Answer, Failure> {
    let OffsetQuery {
        leader_epoch,
        timestamp,
        committed,
    } = query;
    let log = partition.log(leader_epoch).await?;
    let high_watermark = partition.high_watermark();
    let epoch = partition.leader_epoch();
    let end = if committed {
        log.last_stable(high_watermark)
    } else {
        high_watermark
    };
    // A new leader's high watermark may be behind one that a client has been given.
    let is_unsettled = partition.is_unsettled();
    let found = match timestamp {
        LATEST | MAX_TIMESTAMP if is_unsettled => return Err(Failure::Unsettled),
        LATEST => return Ok(Some((end, -1, epoch))),
        EARLIEST => {
            let start = log.ends().start;
            let first = log
                .epoch_at(start)
                .filter(|_| start < log.ends().log_end_offset);
            return Ok(Some((start, -1, first.unwrap_or(epoch))));
        }
        MAX_TIMESTAMP => partition.unless_hung(log.find_newest(end)).await?,
        _ => partition.unless_hung(log.find_time(timestamp, end)).await?,
    };
    let found = found.map_err(|error| partition.read_failure(error))?;
    if found.is_none() && is_unsettled {
        return Err(Failure::Unsettled);
    }
    Ok(found.map(|found| (found.offset, found.timestamp, found.leader_epoch)))
}
