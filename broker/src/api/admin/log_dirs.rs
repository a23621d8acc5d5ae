//! DescribeLogDirs: the replicas on this broker, and the room on its disk.

use std::collections::HashSet;
use std::rc::Rc;

use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse, TopicName};

use crate::api::{Partition, scatter, text};
use crate::context::Context;
use crate::failure::Failure;

pub(super) async fn describe(
    context: &Context,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    let view = context.view();
    let asked = request.topics.as_ref().map(|topics| {
        let each = topics
            .iter()
            .filter_map(|it| Some((view.image.topic(&it.topic)?.id, it)));
        HashSet::<_>::from_iter(
            each.flat_map(|(id, it)| it.partitions.iter().map(move |index| (id, *index))),
        )
    });
    let mut replicas = Vec::new();
    for route in view
        .image
        .topics()
        .filter_map(|topic| view.route_by_id(topic.id).ok())
    {
        let is_asked =
            |index: &i32| (asked.as_ref()).is_none_or(|it| it.contains(&(route.topic.id, *index)));
        let located = (0..route.owners.len() as i32)
            .filter(is_asked)
            .filter_map(|index| route.locate(index).ok());
        replicas.extend(located.map(|place| (&route.topic.name, place)));
    }
    let sizes = scatter::ask(
        context,
        replicas.iter().map(|(_, place)| Ok((*place, ()))),
        size,
    )
    .await;

    let open = replicas
        .iter()
        .zip(sizes)
        .filter_map(|((name, (_, id)), size)| {
            let entry = DescribeLogDirsPartition::default().with_partition_index(id.index);
            Some((*name, entry.with_partition_size(size.ok()?)))
        });
    let open = Vec::from_iter(open);
    let topics = open.chunk_by(|one, next| one.0 == next.0).map(|replicas| {
        DescribeLogDirsTopic::default()
            .with_name(TopicName(text(replicas[0].0)))
            .with_partitions(replicas.iter().map(|(_, entry)| entry.clone()).collect())
    });

    let folder = &context.config().log_dir;
    let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.clone());
    let mut result = DescribeLogDirsResult::default()
        .with_log_dir(text(&folder.to_string_lossy()))
        .with_topics(topics.collect());
    match compio::runtime::spawn_blocking(move || rustix::fs::statvfs(folder)).await {
        Ok(Ok(disk)) => {
            let bytes = |blocks: u64| {
                i64::try_from(blocks.saturating_mul(disk.f_frsize)).unwrap_or(i64::MAX)
            };
            (result.total_bytes, result.usable_bytes) =
                (bytes(disk.f_blocks), bytes(disk.f_bavail));
        }
        _ => result.error_code = Failure::Storage.code(),
    }
    DescribeLogDirsResponse::default().with_results(vec![result])
}

async fn size(partition: Rc<Partition>, (): ()) -> Result<i64, Failure> {
    let log = partition.open_log().ok_or(Failure::Storage)?;
    Ok(log.size_bytes() as i64)
}
