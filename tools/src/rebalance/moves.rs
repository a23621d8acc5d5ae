//! Starts, watches and cancels moves. The cluster carries them out, with or without a watcher.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{ElectionNotNeeded, NoReassignmentInProgress};
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, BrokerId, ElectLeadersRequest};
use penstock_client::{ErrorKind, Partition, PartitionId, RequestError, Router, by_topic, check};

use super::plan::Move;
use crate::error::{Error, Kind, Result};
use crate::replicas;
use crate::terminal::{count, interruption, list, size, tell, warn};

const POLL: Duration = Duration::from_millis(250);
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

/// The moves that are under way.
pub fn running(router: &mut Router) -> Result<Vec<Move>> {
    let moving = router.retry(replicas::moving)?.into_iter();
    Ok(Vec::from_iter(moving.map(|(id, moving)| Move {
        id,
        from: moving.source(),
        to: moving.target(),
    })))
}

pub fn start(router: &mut Router, moves: &[Move]) -> Result {
    reassign(router, moves, |one| {
        Some(one.to.iter().copied().map(BrokerId).collect())
    })
}

pub fn cancel(router: &mut Router, moves: &[Move]) -> Result {
    reassign(router, moves, |_| None)
}

fn reassign(
    router: &mut Router,
    moves: &[Move],
    target: fn(&Move) -> Option<Vec<BrokerId>>,
) -> Result {
    // Kafka bounds what one request may change.
    for moves in moves.chunks(1000) {
        let partitions = moves.iter().map(|one| {
            let partition = ReassignablePartition::default().with_partition_index(one.id.partition);
            (&one.id, partition.with_replicas(target(one)))
        });
        let topics = by_topic(partitions).map(|(name, partitions)| {
            ReassignableTopic::default()
                .with_name(name)
                .with_partitions(partitions)
        });
        let request = AlterPartitionReassignmentsRequest::default()
            .with_timeout_ms(router.change_timeout_ms())
            .with_topics(topics.collect());
        let response = router.change(&request)?;
        check(response.error_code, response.error_message.as_ref())?;
        for topic in response.responses {
            for result in topic.partitions {
                match check(result.error_code, result.error_message.as_ref()) {
                    Err(cause) if !cause.is(NoReassignmentInProgress) => {
                        return Err(cause
                            .context(PartitionId::new(&topic.name, result.partition_index))
                            .into());
                    }
                    _ => {}
                }
            }
        }
    }
    Ok(())
}

/// Reports progress until none of the moves is under way.
pub fn watch(router: &mut Router, moves: &[Move]) -> Result {
    let interrupted = interruption()?;
    let mut reported = None::<(usize, Instant)>;
    while !interrupted.load(Relaxed) {
        let moving = router.retry(replicas::moving)?;
        let left = Vec::from_iter(moves.iter().filter(|one| moving.contains_key(&one.id)));
        if left.is_empty() {
            return Ok(());
        }
        if reported
            .is_none_or(|(before, at)| before != left.len() || at.elapsed() >= PROGRESS_EVERY)
        {
            let (done, all) = (moves.len() - left.len(), count(moves.len(), "partition"));
            tell(format!(
                "Moved {done} of {all}{}.",
                remaining(router, &left)
            ));
            reported = Some((left.len(), Instant::now()));
        }
        thread::sleep(POLL);
    }
    Err(Error::of(Kind::Interrupted, "no longer watching"))
}

/// What the moves are waiting for.
fn remaining(router: &mut Router, moves: &[&Move]) -> String {
    let _ = router.refresh_brokers();
    let mut down = Vec::from_iter(moves.iter().flat_map(|one| one.added()));
    down.retain(|id| !router.brokers().contains_key(id));
    if let Some(broker) = down.first() {
        return format!("; waiting for broker {broker}, which is down");
    }
    let disks = replicas::disks(router);
    let held = |broker: i32, id| disks.get(&broker)?.as_ref().ok()?.sizes.get(id).copied();
    let mut bytes = 0;
    for one in moves {
        let whole = one
            .from
            .iter()
            .filter_map(|&broker| held(broker, &one.id))
            .max();
        let lacks = |broker| {
            whole
                .unwrap_or(0)
                .saturating_sub(held(broker, &one.id).unwrap_or(0))
        };
        bytes += one.added().map(lacks).sum::<u64>();
    }
    if bytes == 0 {
        String::new()
    } else {
        format!("; {} left to copy", size(bytes))
    }
}

/// Fails unless the replicas are where the moves were to put them.
pub fn confirm(router: &mut Router, moves: &[Move]) -> Result {
    // A broker's metadata may trail the quorum's.
    router.retry_for(Duration::from_secs(5), |router| {
        let now = router.partitions()?;
        for one in moves {
            let found = now.binary_search_by(|partition| partition.id.cmp(&one.id));
            if let Some(found) = found
                .ok()
                .map(|at| &now[at].replicas)
                .filter(|at| **at != one.to)
            {
                let (id, found, wanted) = (&one.id, list(found), list(&one.to));
                let cause =
                    format!("{id} is on {found}, not {wanted}: its move was cancelled or replaced, or ended by an unclean election");
                return Err(RequestError::new(ErrorKind::Stale, cause));
            }
        }
        Ok(())
    })?;
    Ok(())
}

/// Warns of each partition that has unreadable offsets on all of the brokers that `replicas` gives.
pub fn warn_of_damage(router: &mut Router, moves: &[Move], replicas: impl Fn(&Move) -> &[i32]) {
    let disks = replicas::disks(router);
    for one in moves {
        let unreadable = |broker: &i32| {
            let found = disks.get(broker)?.as_ref().ok()?.unreadable.get(&one.id)?;
            Some(found.damaged + found.lost)
        };
        if let Some(offsets) = replicas(one).iter().map(unreadable).min().flatten() {
            warn(format!(
                "{} has {} that no replica can read; consumers pass over such offsets once all \
                 its replicas have been moved",
                one.id,
                count(offsets as usize, "offset")
            ));
        }
    }
}

/// Whether the preferred replica could lead, and doesn't.
pub fn is_misled(partition: &Partition) -> bool {
    let preferred = partition.replicas.first().copied();
    partition.leader != preferred && preferred.is_some_and(|id| partition.in_sync.contains(&id))
}

/// Hands the partitions to their preferred leaders, and says how many changed hands.
pub fn elect(router: &mut Router, ids: &[PartitionId]) -> Result<usize> {
    let mut elected = 0;
    for ids in ids.chunks(1000) {
        let topics = by_topic(ids.iter().map(|id| (id, id.partition))).map(|(name, indexes)| {
            TopicPartitions::default()
                .with_topic(name)
                .with_partitions(indexes)
        });
        let request = ElectLeadersRequest::default()
            .with_topic_partitions(Some(topics.collect()))
            .with_timeout_ms(router.change_timeout_ms());
        let response = router.change(&request)?;
        check(response.error_code, None)?;
        for topic in response.replica_election_results {
            for result in topic.partition_result {
                let id = PartitionId::new(&topic.topic, result.partition_id);
                match check(result.error_code, result.error_message.as_ref()) {
                    Ok(()) => elected += 1,
                    Err(cause) if cause.is(ElectionNotNeeded) => {}
                    Err(cause) => warn(cause.context(format!("{id} keeps its leader"))),
                }
            }
        }
    }
    Ok(elected)
}
