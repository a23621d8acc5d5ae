//! DeleteRecords. It is answered once the new log start offset is durable on the whole ISR.

use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use penstock_engine::Offset;
use penstock_metadata::acl::Operation;
use penstock_metadata::is_internal;

use super::caller::Caller;
use super::scatter;
use crate::env::Env;
use crate::failure::Failure;
use crate::partition::Deletion;
use crate::partition::Replica;

const HIGH_WATERMARK: i64 = -1;

/// A deletion that has begun, and how long to wait for it.
struct PendingDeletion {
    deletion: Deletion,
    deadline: Duration,
}

pub(super) async fn handle<E: Env>(
    caller: &Caller<'_, E>,
    request: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    let context = caller.context;
    let deadline = context.env().now() + Duration::from_millis(request.timeout_ms.max(0) as u64);
    let view = context.view();
    let mut places = Vec::new();
    for topic in &request.topics {
        let route = caller.route(Operation::Delete, &view, &topic.name);
        places.extend(topic.partitions.iter().map(|asked| {
            let route = route.clone()?;
            let place = route.locate(asked.partition_index)?;
            if is_internal(&topic.name) {
                return Err(Failure::InternalTopic);
            } else if route.config.as_ref().is_ok_and(|it| it.only_compacts) {
                return Err(Failure::OnlyCompacted);
            }
            let before = (asked.offset != HIGH_WATERMARK).then_some(Offset(asked.offset));
            Ok((place, before))
        }));
    }
    // All deletions begin before any is waited for, so that their writes overlap.
    let begun = scatter::ask(context, places.iter().cloned(), begin).await;
    let waits = (places.into_iter().zip(begun)).map(|(place, deletion)| {
        Ok((
            place?.0,
            PendingDeletion {
                deletion: deletion?,
                deadline,
            },
        ))
    });
    let mut answers = scatter::ask(context, waits, finish).await.into_iter();

    let topics = request.topics.iter().map(|topic| {
        let answered = topic.partitions.iter().zip(&mut answers);
        let partitions = answered.map(|(asked, answer)| {
            DeleteRecordsPartitionResult::default()
                .with_partition_index(asked.partition_index)
                .with_low_watermark(answer.as_ref().map_or(-1, |start| start.0))
                .with_error_code(answer.map_or_else(|failure| failure.code(), |_| 0))
        });
        DeleteRecordsTopicResult::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}

async fn begin<E: Env>(
    partition: Rc<Replica<E>>,
    before: Option<Offset>,
) -> Result<Deletion, Failure> {
    partition.begin_deletion(before).await
}

async fn finish<E: Env>(
    partition: Rc<Replica<E>>,
    pending: PendingDeletion,
) -> Result<Offset, Failure> {
    let PendingDeletion { deletion, deadline } = pending;
    let timeout = deadline.saturating_sub(partition.now());
    partition.await_deletion(deletion, timeout).await
}
