//! Fetches partitions from their leaders, and hands over each record once and in order.
//!
//! A partition in trouble holds no other up, and fails the read only once it has been in trouble
//! for `--timeout`. Its place moves only past what was handed over.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::OffsetOutOfRange;
use kafka_protocol::messages::fetch_response::PartitionData;
use penstock_client::{FetchOptions, Isolation, PartitionId, RequestError, Router};
use penstock_engine::format::{Batch, Record, Scratch};

use crate::error::{Error, Result};
use crate::record::MAX_DECOMPRESSED_BYTES;
use crate::terminal::warn;

const NO_END: i64 = i64::MAX;
const MAX_WAIT: Duration = Duration::from_millis(200);
const BACKOFF: Duration = Duration::from_millis(100);

/// Takes a record, and says whether it wants another.
type Sink<'a> = dyn FnMut(&PartitionId, Record) -> Result<bool> + 'a;

struct Place {
    next: i64,
    /// The offset to stop at.
    end: i64,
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
    pub fn poll(&mut self, router: &mut Router, sink: &mut Sink) -> Result {
        let unfinished = self.places.iter().filter(|(_, at)| at.next < at.end);
        let mut offsets = Vec::from_iter(unfinished.map(|(id, at)| (id, at.next)));
        if offsets.is_empty() {
            thread::sleep(BACKOFF);
            return Ok(());
        }
        // Each comes first in turn, since only the first is sure of room in the response.
        self.rounds += 1;
        let first = self.rounds % offsets.len();
        offsets.rotate_left(first);
        let options = FetchOptions {
            isolation: self.isolation,
            max_wait: if self.is_flowing {
                Duration::ZERO
            } else {
                MAX_WAIT
            },
        };
        self.is_flowing = false;
        let mut failures = Vec::new();
        for (id, outcome) in router.fetch(offsets, options) {
            match outcome {
                Ok(data) => {
                    if !self.take(&id, data, sink)? {
                        return Ok(());
                    }
                }
                Err(cause) => failures.push((id, cause)),
            }
        }
        if !failures.is_empty() && !self.is_flowing {
            thread::sleep(BACKOFF);
        }
        (failures.into_iter()).try_for_each(|(id, cause)| self.fail(router, &id, cause))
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

    fn fail(&mut self, router: &mut Router, id: &PartitionId, cause: RequestError) -> Result {
        let Some(place) = self.places.get_mut(id) else {
            return Ok(());
        };
        if cause.is(OffsetOutOfRange) {
            let bounds = router.bounds(std::slice::from_ref(id), self.isolation)?[id];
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
        } else if !cause.is_retriable() {
            return Err(cause.context(format!("cannot read {id}")).into());
        }
        if place
            .failing_since
            .get_or_insert_with(Instant::now)
            .elapsed()
            >= router.timeout()
        {
            return Err(cause.context(format!("cannot read {id}")).into());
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
