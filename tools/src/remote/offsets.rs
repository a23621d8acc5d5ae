//! Where partitions start and end, and which offset a time falls on.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{BrokerId, ListOffsetsRequest};

use super::{PartitionId, Remote, by_topic};
use crate::error::{Error, Result, check};

pub const EARLIEST: i64 = -2;
pub const LATEST: i64 = -1;

/// Whether the records of open and aborted transactions count.
#[derive(Clone, Copy, PartialEq)]
pub enum Isolation {
    Uncommitted = 0,
    Committed = 1,
}

/// The first offset of a partition, and the one after its last.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub start: i64,
    pub end: i64,
}

impl Bounds {
    pub fn nearest(&self, offset: i64) -> i64 {
        offset.min(self.end).max(self.start)
    }
}

type Answers = BTreeMap<PartitionId, Result<i64>>;

impl Remote {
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
    pub fn offsets(
        &mut self,
        ids: &[PartitionId],
        time: i64,
        isolation: Isolation,
    ) -> Result<BTreeMap<PartitionId, i64>> {
        let answers = self.offsets_within(self.timeout, ids, time, isolation);
        let certain = |(id, answer): (PartitionId, Result<i64>)| match answer {
            Ok(offset) => Ok((id, offset)),
            Err(cause) => Err(cause.context(format!("cannot read the offsets of {id}"))),
        };
        answers.into_iter().map(certain).collect()
    }

    /// For each of the partitions, its offset or why it gave none in time.
    pub fn offsets_within(
        &mut self,
        patience: Duration,
        ids: &[PartitionId],
        time: i64,
        isolation: Isolation,
    ) -> Answers {
        let mut answers = Answers::new();
        let mut wanted = BTreeSet::from_iter(ids);
        let outcome = self.retry_for(patience, |remote| {
            answers.extend(remote.list_offsets(&wanted, time, isolation)?);
            let passing = |id: &PartitionId| answers.get(id)?.clone().err().filter(Error::may_pass);
            wanted.retain(|id| passing(id).is_some());
            wanted
                .first()
                .and_then(|id| passing(id))
                .map_or(Ok(()), Err)
        });
        let missing = outcome
            .err()
            .unwrap_or_else(|| Error::new("its leader said nothing of it"));
        let answer = |id: &PartitionId| {
            answers
                .get(id)
                .cloned()
                .unwrap_or_else(|| Err(missing.clone()))
        };
        ids.iter().map(|id| (id.clone(), answer(id))).collect()
    }

    fn list_offsets(
        &mut self,
        ids: &BTreeSet<&PartitionId>,
        time: i64,
        isolation: Isolation,
    ) -> Result<Answers> {
        let mut answers = Answers::new();
        let mut shares = BTreeMap::<i32, Vec<PartitionId>>::new();
        for (id, leader) in self.leaders(ids.iter().copied())? {
            match leader {
                Ok(leader) => shares.entry(leader).or_default().push(id),
                Err(cause) => drop(answers.insert(id, Err(cause))),
            }
        }
        let requests = shares
            .iter()
            .map(|(&leader, ids)| (leader, request(ids, time, isolation)));
        for (leader, response) in self.ask_each(&requests.collect()) {
            match response {
                Err(cause) => {
                    let failed = |id: &PartitionId| (id.clone(), Err(cause.clone()));
                    answers.extend(shares[&leader].iter().map(failed));
                }
                Ok(response) => {
                    for topic in response.topics {
                        answers.extend(topic.partitions.iter().map(|found| {
                            let id = PartitionId::new(&topic.name, found.partition_index);
                            (id, check(found.error_code, None).map(|()| found.offset))
                        }));
                    }
                }
            }
        }
        Ok(answers)
    }
}

fn request(ids: &[PartitionId], time: i64, isolation: Isolation) -> ListOffsetsRequest {
    let partitions = ids.iter().map(|id| {
        let partition = ListOffsetsPartition::default().with_partition_index(id.partition);
        (id, partition.with_timestamp(time))
    });
    let topics = by_topic(partitions).map(|(name, partitions)| {
        ListOffsetsTopic::default()
            .with_name(name)
            .with_partitions(partitions)
    });
    ListOffsetsRequest::default()
        .with_replica_id(BrokerId(-1))
        .with_isolation_level(isolation as i8)
        .with_topics(topics.collect())
}
