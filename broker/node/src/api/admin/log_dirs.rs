//! DescribeLogDirs: the replicas on this broker, and the room on its disks.

use std::collections::HashSet;
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse, TopicName};
use penstock_auth::Resource;
use penstock_metadata::acl::Operation;
use penstock_protocol::{DiskFault, Unreadable};

use crate::api::caller::Caller;
use crate::api::codec::text;
use crate::api::scatter;
use crate::env::Env;
use crate::failure::Failure;
use crate::partition::Replica;

pub(in crate::api) async fn describe<E: Env>(
    caller: &Caller<'_, E>,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    let context = caller.context;
    if let Err(denial) = caller.require(Operation::Describe, Resource::CLUSTER) {
        return DescribeLogDirsResponse::default().with_error_code(denial.code());
    }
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
    let found = scatter::ask(
        context,
        replicas.iter().map(|(_, place)| Ok((*place, ()))),
        describe_replica,
    )
    .await;

    let log_dirs = &context.node.log_dirs;
    let names_faults = request.unknown_tagged_fields.contains_key(&DiskFault::TAG);
    let mut open = vec![Vec::new(); log_dirs.present.len()];
    for ((name, (_, id)), found) in replicas.iter().zip(found) {
        if let Ok(found) = found {
            let mut entry = DescribeLogDirsPartition::default()
                .with_partition_index(id.index)
                .with_partition_size(found.bytes);
            if let Some(field) = found.unreadable.to_field().filter(|_| names_faults) {
                entry.unknown_tagged_fields.insert(Unreadable::TAG, field);
            }
            open[found.log_dir].push((*name, entry));
        }
    }
    let mut results = Vec::new();
    for ((folder, disk), open) in log_dirs.present.iter().zip(&log_dirs.disks).zip(open) {
        let topics = open.chunk_by(|one, next| one.0 == next.0).map(|replicas| {
            DescribeLogDirsTopic::default()
                .with_name(TopicName(text(replicas[0].0)))
                .with_partitions(replicas.iter().map(|(_, entry)| entry.clone()).collect())
        });
        let fault = disk.fault();
        let mut result = match fault {
            Some(DiskFault::Failed | DiskFault::Hung) => failed(folder),
            _ => room(context.env(), folder)
                .await
                .with_topics(topics.collect()),
        };
        if let Some(fault) = fault.filter(|_| names_faults) {
            let field = Bytes::from(vec![fault.to_byte()]);
            result.unknown_tagged_fields.insert(DiskFault::TAG, field);
        }
        results.push(result);
    }
    results.extend(log_dirs.missing.iter().map(|folder| failed(folder)));
    DescribeLogDirsResponse::default().with_results(results)
}

async fn room(env: &impl Env, folder: &Path) -> DescribeLogDirsResult {
    let Ok(space) = env.disk_space(folder).await else {
        return failed(folder);
    };
    let bytes = |bytes: u64| i64::try_from(bytes).unwrap_or(i64::MAX);
    DescribeLogDirsResult::default()
        .with_log_dir(text(&folder.to_string_lossy()))
        .with_total_bytes(bytes(space.total_bytes))
        .with_usable_bytes(bytes(space.usable_bytes))
}

fn failed(folder: &Path) -> DescribeLogDirsResult {
    DescribeLogDirsResult::default()
        .with_log_dir(text(&folder.to_string_lossy()))
        .with_error_code(Failure::Storage.code())
}

struct ReplicaDescription {
    /// The data folder that it is in.
    log_dir: usize,
    bytes: i64,
    unreadable: Unreadable,
}

async fn describe_replica<E: Env>(
    partition: Rc<Replica<E>>,
    (): (),
) -> Result<ReplicaDescription, Failure> {
    // A replica that was created a moment ago is expected in the list.
    while partition.await_opening().await {}
    let (log_dir, log) = (partition.log_dir().zip(partition.open_log())).ok_or(Failure::Storage)?;
    Ok(ReplicaDescription {
        log_dir,
        bytes: log.size_bytes() as i64,
        unreadable: partition.unreadable(),
    })
}
