//! Where partitions start and end, and which offset a time falls on.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{BrokerId, ListOffsetsRequest, ListOffsetsResponse};

use super::error::{RequestError, Result, check};
use super::leaders::{PerPartition, left_out};
use super::metadata::{PartitionId, by_topic};
use super::routing::Router;

/// The time that stands for a partition's first offset.
pub const EARLIEST: i64 = -2;
/// The time that stands for the offset after a partition's last.
pub const LATEST: i64 = -1;

/// Whether the records of open and aborted transactions count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Isolation {
    /// They do.
    Uncommitted = 0,
    /// They don't.
    Committed = 1,
}

/// The offsets that a partition has.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// The first.
    pub start: i64,
    /// The one after the last.
    pub end: i64,
}

impl Bounds {
    /// The offset itself, or the bound that it lies beyond.
    pub fn nearest(&self, offset: i64) -> i64 {
        offset.min(self.end).max(self.start)
    }
}

impl Router {
    /// The bounds of every one of the partitions. It retries.
    pub fn bounds(
        &mut self,
        ids: &[PartitionId],
        isolation: Isolation,
    ) -> Result<BTreeMap<PartitionId, Bounds>> {
        let starts = self.offsets(ids, EARLIEST, isolation)?;
        let ends = self.offsets(ids, LATEST, isolation)?.into_values();
        let both = starts.into_iter().zip(ends);
        Ok(both
            .map(|((id, start), end)| (id, Bounds { start, end }))
            .collect())
    }

    /// The offset at `time` in every one of the partitions, with −1 where no record is that late.
    /// It retries.
    pub fn offsets(
        &mut self,
        ids: &[PartitionId],
        time: i64,
        isolation: Isolation,
    ) -> Result<BTreeMap<PartitionId, i64>> {
        let answers = self.offsets_within(self.timeout(), ids, time, isolation);
        let certain = answers.into_iter().map(|(id, answer)| match answer {
            Ok(offset) => Ok((id, offset)),
            Err(cause) => Err(cause.context(format!("cannot read the offsets of {id}"))),
        });
        certain.collect()
    }

    /// For each of the partitions, its offset or why it gave none. It retries those that fail, for
    /// `timeout`.
    pub fn offsets_within(
        &mut self,
        timeout: Duration,
        ids: &[PartitionId],
        time: i64,
        isolation: Isolation,
    ) -> PerPartition<i64> {
        let mut answers =
            PerPartition::from_iter(ids.iter().map(|id| (id.clone(), Err(left_out()))));
        let mut wanted = Vec::from_iter(answers.keys().cloned());
        // The error that ends the retries is in `answers` too.
        let _ = self.retry_for(timeout, |router| {
            answers.extend(router.list_offsets(&wanted, time, isolation));
            wanted.retain(|id| answers[id].as_ref().is_err_and(RequestError::is_retriable));
            wanted.first().map_or(Ok(0), |id| answers[id].clone())
        });
        answers
    }

    fn list_offsets(
        &mut self,
        ids: &[PartitionId],
        time: i64,
        isolation: Isolation,
    ) -> PerPartition<i64> {
        let entries = ids.iter().map(|id| {
            let partition = ListOffsetsPartition::default().with_partition_index(id.partition);
            (id, partition.with_timestamp(time))
        });
        let build = |share| {
            let topics = by_topic(share).map(|(name, partitions)| {
                ListOffsetsTopic::default()
                    .with_name(name)
                    .with_partitions(partitions)
            });
            ListOffsetsRequest::default()
                .with_replica_id(BrokerId(-1))
                .with_isolation_level(isolation as i8)
                .with_topics(topics.collect())
        };
        let read = |response: ListOffsetsResponse| {
            let mut answers = PerPartition::new();
            for topic in response.topics {
                for found in topic.partitions {
                    let id = PartitionId::new(&topic.name, found.partition_index);
                    answers.insert(id, check(found.error_code, None).map(|()| found.offset));
                }
            }
            Ok(answers)
        };
        self.send_to_leaders(entries.collect(), build, read)
    }
}
