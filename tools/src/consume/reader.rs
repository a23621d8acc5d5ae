//! Fetches partitions from their leaders, and hands over each record once and in order.
//!
//! A partition in trouble holds no other up, and fails the read only once it has been in trouble
//! for `--timeout`. Its place moves only past what was handed over.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::Instant;

use kafka_protocol::ResponseError::OffsetOutOfRange;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use penstock_engine::format::{Batch, Record, Scratch};

use crate::error::{Error, Result, check};
use crate::record::MAX_DECOMPRESSED_BYTES;
use crate::remote::{BACKOFF, Isolation, PartitionId, Remote, by_topic};
use crate::terminal::warn;

const NO_END: i64 = i64::MAX;
const WAIT_MS: i32 = 200;
const PARTITION_BYTES: i32 = 1 << 20;
const RESPONSE_BYTES: i32 = 16 << 20;

/// Takes a record, and says whether it wants another.
type Sink<'a> = dyn FnMut(&PartitionId, Record) -> Result<bool> + 'a;

struct Place {
    next: i64,
    /// The offset to stop at.
    end: i64,
    leader: Option<i32>,
    failing_since: Option<Instant>,
}

pub struct Reader {
    isolation: Isolation,
    places: BTreeMap<PartitionId, Place>,
    scratch: Scratch,
    /// While records come, an idle broker must not make the round wait.
    is_flowing: bool,
    rounds: usize,
}

impl Reader {
    pub fn new(isolation: Isolation) -> Reader {
        Reader {
            isolation,
            places: BTreeMap::new(),
            scratch: Scratch::with_limit(MAX_DECOMPRESSED_BYTES),
            is_flowing: true,
            rounds: 0,
        }
    }

    pub fn add(&mut self, id: PartitionId, next: i64, end: Option<i64>) {
        let place = Place {
            next,
            end: end.unwrap_or(NO_END),
            leader: None,
            failing_since: None,
        };
        self.places.insert(id, place);
    }

    /// The offset of each partition's next record.
    pub fn places(&self) -> BTreeMap<PartitionId, i64> {
        let places = self.places.iter();
        places.map(|(id, place)| (id.clone(), place.next)).collect()
    }

    pub fn is_at_end(&self) -> bool {
        self.places.values().all(|place| place.next >= place.end)
    }

    /// Fetches once from each leader.
    pub fn poll(&mut self, remote: &mut Remote, sink: &mut Sink) -> Result {
        let mut failures = self.find_leaders(remote);
        let requests = self.requests();
        if requests.is_empty() {
            thread::sleep(BACKOFF);
        }
        self.is_flowing = false;
        for (leader, response) in remote.ask_each(&requests) {
            match response.and_then(|all| check(all.error_code, None).map(|()| all.responses)) {
                Err(cause) => {
                    let led = self
                        .places
                        .iter()
                        .filter(|(_, place)| place.leader == Some(leader));
                    failures.extend(led.map(|(id, _)| (id.clone(), cause.clone())));
                }
                Ok(topics) => {
                    for topic in topics {
                        for data in topic.partitions {
                            let id = PartitionId::new(&topic.topic, data.partition_index);
                            if let Err(cause) = check(data.error_code, None) {
                                failures.push((id, cause));
                            } else if !self.take(&id, data, sink)? {
                                return Ok(());
                            }
                        }
                    }
                }
            }
        }
        if !failures.is_empty() && !self.is_flowing {
            thread::sleep(BACKOFF);
        }
        (failures.into_iter()).try_for_each(|(id, cause)| self.fail(remote, &id, cause))
    }

    fn find_leaders(&mut self, remote: &mut Remote) -> Vec<(PartitionId, Error)> {
        let is_lost = |place: &Place| place.leader.is_none() && place.next < place.end;
        let lost = self.places.iter().filter(|(_, place)| is_lost(place));
        let lost = Vec::from_iter(lost.map(|(id, _)| id.clone()));
        if lost.is_empty() {
            return Vec::new();
        }
        remote.turn_to_next();
        let leaders = remote.leaders(lost.iter());
        let mut failures = Vec::new();
        for id in lost {
            match leaders
                .as_ref()
                .map_err(Error::clone)
                .and_then(|all| all[&id].clone())
            {
                Ok(leader) => drop(
                    self.places
                        .entry(id)
                        .and_modify(|at| at.leader = Some(leader)),
                ),
                Err(cause) => failures.push((id, cause)),
            }
        }
        failures
    }

    fn requests(&mut self) -> BTreeMap<i32, FetchRequest> {
        let mut shares = BTreeMap::<i32, Vec<_>>::new();
        for (id, place) in self
            .places
            .iter()
            .filter(|(_, place)| place.next < place.end)
        {
            let partition = FetchPartition::default()
                .with_partition(id.partition)
                .with_fetch_offset(place.next)
                .with_partition_max_bytes(PARTITION_BYTES);
            if let Some(leader) = place.leader {
                shares.entry(leader).or_default().push((id, partition));
            }
        }
        self.rounds += 1;
        let requests = shares.into_iter().map(|(leader, mut share)| {
            // Each comes first in turn, since only the first is sure of room in the response.
            let first = self.rounds % share.len();
            share.rotate_left(first);
            let topics = by_topic(share).map(|(name, partitions)| {
                FetchTopic::default()
                    .with_topic(name)
                    .with_partitions(partitions)
            });
            let request = FetchRequest::default()
                .with_max_wait_ms(if self.is_flowing { 0 } else { WAIT_MS })
                .with_min_bytes(1)
                .with_max_bytes(RESPONSE_BYTES)
                .with_isolation_level(self.isolation as i8)
                .with_topics(topics.collect());
            (leader, request)
        });
        requests.collect()
    }

    /// Hands over one partition's records. False once the sink has had enough.
    fn take(&mut self, id: &PartitionId, data: PartitionData, sink: &mut Sink) -> Result<bool> {
        let Some(place) = self.places.get_mut(id) else {
            return Ok(true);
        };
        place.failing_since = None;
        let mut aborted = Aborted::new(&data);
        let mut bytes = data.records.unwrap_or_default();
        let damaged = |offset: i64, cause| {
            Error::new(cause).context(format!("cannot read {id} at offset {offset}"))
        };
        while let Some(batch) = Batch::split(&mut bytes).map_err(|e| damaged(place.next, e))? {
            self.is_flowing = true;
            let mut wants_more = Ok(true);
            if !aborted.hides(&batch) {
                let visited = batch.for_each_record(&mut self.scratch, |record| {
                    let offset = record.offset.0;
                    if matches!(wants_more, Ok(true)) && (place.next..place.end).contains(&offset) {
                        wants_more = sink(id, record);
                        place.next = offset + 1;
                    }
                });
                visited.map_err(|cause| damaged(place.next, cause))?;
            }
            if !wants_more? {
                return Ok(false);
            }
            // Compaction may have taken the batch's last records.
            place.next = place.next.max(batch.next_offset().0.min(place.end));
        }
        Ok(true)
    }

    fn fail(&mut self, remote: &mut Remote, id: &PartitionId, cause: Error) -> Result {
        let Some(place) = self.places.get_mut(id) else {
            return Ok(());
        };
        place.leader = None;
        if cause.is(OffsetOutOfRange) {
            let bounds = remote.bounds(std::slice::from_ref(id), self.isolation)?[id];
            let (old, new) = (place.next, bounds.nearest(place.next));
            if new != old {
                warn(format!(
                    "{id} no longer has offset {old}; going on from {new}"
                ));
                place.next = new;
                if place.end != NO_END {
                    place.end = place.end.min(bounds.end);
                }
                return Ok(());
            }
        } else if !cause.may_pass() {
            return Err(cause.context(format!("cannot read {id}")));
        }
        if place
            .failing_since
            .get_or_insert_with(Instant::now)
            .elapsed()
            >= remote.timeout
        {
            return Err(cause.context(format!("cannot read {id}")));
        }
        Ok(())
    }
}

/// Follows the aborted transactions through the batches of one response.
struct Aborted {
    /// The first offset and producer of those still to come, the soonest last.
    ahead: Vec<(i64, i64)>,
    open: BTreeSet<i64>,
}

impl Aborted {
    fn new(data: &PartitionData) -> Aborted {
        let all = data.aborted_transactions.iter().flatten();
        let mut ahead = Vec::from_iter(all.map(|one| (one.first_offset, one.producer_id.0)));
        ahead.sort_by(|a, b| b.cmp(a));
        let open = BTreeSet::new();
        Aborted { ahead, open }
    }

    /// Whether the batch is a marker, or part of an aborted transaction.
    fn hides(&mut self, batch: &Batch) -> bool {
        while let Some((_, producer)) = self.ahead.pop_if(|next| next.0 < batch.next_offset().0) {
            self.open.insert(producer);
        }
        let producer = batch.producer().map_or(-1, |(id, _)| id);
        if batch.is_control() {
            self.open.remove(&producer);
            return true;
        }
        batch.is_transactional() && self.open.contains(&producer)
    }
}
