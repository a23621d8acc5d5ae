//! The last few batches of each idempotent producer, to tell a retry from a new batch.
//!
//! The state changes when a batch gets its offsets, so it covers batches still in flight. It is
//! stored in the checkpoint and brought up to date from the segments after a crash, so it also
//! outlives the segments that retention deletes.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::Offset;
use crate::format::{Batch, Header};
use crate::transactions::Transactions;

/// Clients keep at most five batches in flight for a partition.
const REMEMBERED_BATCHES: usize = 5;

/// Clients choose their producer ids, so the number of ids needs a bound. At this many, the half
/// that has been idle longest expires early.
const MAX_PRODUCERS: usize = 100_000;

/// How long a client may go on retrying a batch by default: librdkafka's five minutes, where Java
/// has two. A producer that expired sooner could have its batch stored twice.
const RETRY_MS: i64 = 300_000;
/// How long to remember that no producer can expire, since finding that out visits them all.
const FULL_FOR_MS: i64 = 1000;

/// Where a batch is in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Appended {
    /// The offset of its first record.
    pub base_offset: Offset,
    /// The offset after its last record. The log holds the batch once it holds up to here.
    pub next_offset: Offset,
    /// Its newest timestamp.
    pub max_timestamp: i64,
}

impl Appended {
    pub(crate) fn of(header: &Header) -> Appended {
        Appended {
            base_offset: header.base_offset(),
            next_offset: header.next_offset(),
            max_timestamp: header.max_timestamp.get(),
        }
    }
}

/// Why a batch doesn't follow its producer's last.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields mean")]
pub enum ProducerError {
    /// The producer has since written with a newer epoch.
    #[error("producer {id} sent epoch {sent}, and is at epoch {current}")]
    StaleEpoch { id: i64, sent: i16, current: i16 },
    /// A batch is missing before this one, or this one is too old to recognise.
    #[error("producer {id} sent sequence {sent} where {expected} comes next")]
    OutOfOrder { id: i64, sent: i32, expected: i32 },
    /// A later coordinator has since ended one of the producer's transactions.
    #[error("a marker for producer {id} has coordinator epoch {sent}, and the last had {current}")]
    StaleCoordinator { id: i64, sent: i32, current: i32 },
    /// The batch isn't transactional.
    #[error("producer {id} wrote outside the transaction that it has open")]
    InTransaction { id: i64 },
    /// The producer is new, and no other has been idle for long enough to make room.
    #[error("the partition has {MAX_PRODUCERS} producer ids, and can't yet forget any for {id}")]
    TooMany { id: i64 },
}

/// What a log knows of one producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProducerState {
    /// Its id.
    pub id: i64,
    /// The epoch of its last batch or marker.
    pub epoch: i16,
    /// The sequence of its last record in that epoch, or −1.
    pub last_sequence: i32,
    /// The newest timestamp of its last batch.
    pub last_timestamp: i64,
    /// The newest coordinator epoch in its markers, or −1.
    pub coordinator_epoch: i32,
    /// The first offset of its open transaction.
    pub transaction_start: Option<Offset>,
    /// Where its last marker is.
    pub last_marker: Option<Offset>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    /// Where the producer's first known batch is, in any epoch.
    first_offset: Offset,
    last_append_ms: i64,
    /// Base sequences and places, oldest first. Never empty: where an epoch begins without a
    /// sequence, as at a marker, a batch of no records stands for it.
    batches: VecDeque<(i32, Appended)>,
    coordinator_epoch: i32,
    last_marker: Option<Offset>,
}

impl Producer {
    fn last(&self) -> &(i32, Appended) {
        self.batches.back().expect("a producer is known by a batch")
    }

    fn last_offset(&self) -> Offset {
        self.last().1.base_offset
    }

    fn check_epochs(&self, id: i64, sent: i16, batch: &Batch) -> Result<(), ProducerError> {
        if sent < self.epoch {
            let current = self.epoch;
            return Err(ProducerError::StaleEpoch { id, sent, current });
        }
        let current = self.coordinator_epoch;
        match batch.marker().map(|marker| marker.coordinator_epoch) {
            Some(sent) if (0..current).contains(&sent) => {
                Err(ProducerError::StaleCoordinator { id, sent, current })
            }
            _ => Ok(()),
        }
    }

    fn next_sequence(&self) -> i32 {
        let (sequence, place) = self.last();
        // Sequences wrap from `i32::MAX` to 0.
        sequence.wrapping_add((place.next_offset - place.base_offset) as i32) & i32::MAX
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Producers {
    by_id: BTreeMap<i64, Producer>,
    /// When [`Producers::check_room`] last found that none could expire.
    #[serde(skip)]
    full_at_ms: Cell<Option<i64>>,
}

impl FromIterator<(i64, Producer)> for Producers {
    fn from_iter<I: IntoIterator<Item = (i64, Producer)>>(all: I) -> Producers {
        Producers {
            by_id: all.into_iter().collect(),
            full_at_ms: Cell::default(),
        }
    }
}

impl Producers {
    pub fn is_sound(&self) -> bool {
        (self.by_id.values()).all(|it| (1..=REMEMBERED_BATCHES).contains(&it.batches.len()))
    }

    /// Returns the original's place if the batch is a retry, and `None` if it should be appended.
    pub fn check(
        &self,
        batch: &Batch,
        transactions: &Transactions,
    ) -> Result<Option<Appended>, ProducerError> {
        let Some((id, epoch)) = batch.producer() else {
            return Ok(None);
        };
        let known = self.by_id.get(&id);
        let sent = batch.base_sequence();
        if let Some(known) = known {
            known.check_epochs(id, epoch, batch)?;
        }
        let expected = match known {
            // Coordinators number neither their markers nor their offsets.
            _ if sent < 0 => return Ok(None),
            // The producer's state may have expired, or have gone with an earlier topic of this
            // name.
            None => sent,
            Some(known) if epoch == known.epoch => {
                let count = batch.next_offset() - batch.base_offset();
                let original = known.batches.iter().find(|(sequence, place)| {
                    *sequence == sent && place.next_offset - place.base_offset == count
                });
                if let Some((_, place)) = original {
                    return Ok(Some(*place));
                }
                known.next_sequence()
            }
            _ => 0,
        };
        if sent != expected {
            Err(ProducerError::OutOfOrder { id, sent, expected })
        } else if !batch.is_transactional() && transactions.start_of(id).is_some() {
            Err(ProducerError::InTransaction { id })
        } else {
            Ok(None)
        }
    }

    /// Refuses a new producer's batch if it would make one expire that may still be retrying.
    pub fn check_room(
        &self,
        batch: &Batch,
        now_ms: impl FnOnce() -> i64,
    ) -> Result<(), ProducerError> {
        let Some((id, _)) = batch.producer() else {
            return Ok(());
        };
        // A coordinator's batch has no sequence, and must not wait.
        if self.by_id.len() < MAX_PRODUCERS
            || self.by_id.contains_key(&id)
            || batch.base_sequence() < 0
        {
            return Ok(());
        }
        let now_ms = now_ms();
        let is_lately = |at: i64| (at..at + FULL_FOR_MS).contains(&now_ms);
        if !self.full_at_ms.get().is_some_and(is_lately) {
            let median = self.median_offset();
            let mut idler = self.by_id.values().filter(|it| it.last_offset() < median);
            if idler.all(|it| now_ms - it.last_append_ms >= RETRY_MS) {
                return Ok(());
            }
            self.full_at_ms.set(Some(now_ms));
        }
        Err(ProducerError::TooMany { id })
    }

    /// Remembers a batch that has its offsets.
    pub fn record(&mut self, batch: &Batch, now_ms: i64, transactions: &Transactions) {
        let Some((id, epoch)) = batch.producer() else {
            return;
        };
        // A coordinator's batch is never refused, so it goes beyond the cap rather than evict a
        // producer that may be retrying.
        let cap = MAX_PRODUCERS * if batch.base_sequence() < 0 { 2 } else { 1 };
        if self.by_id.len() >= cap && !self.by_id.contains_key(&id) {
            self.forget_idle_half(transactions);
        }
        let producer = self.by_id.entry(id).or_insert_with(|| Producer {
            epoch,
            first_offset: batch.base_offset(),
            last_append_ms: now_ms,
            batches: VecDeque::with_capacity(REMEMBERED_BATCHES),
            coordinator_epoch: -1,
            last_marker: None,
        });
        if producer.epoch != epoch {
            producer.batches.clear();
        }
        producer.epoch = epoch;
        producer.last_append_ms = now_ms;
        let mut place = Appended::of(&batch.header);
        if batch.base_sequence() >= 0 {
            if producer.batches.len() == REMEMBERED_BATCHES {
                producer.batches.pop_front();
            }
            producer.batches.push_back((batch.base_sequence(), place));
        } else if producer.batches.is_empty() {
            place.next_offset = place.base_offset;
            producer.batches.push_back((0, place));
        }
        if let Some(marker) = batch.marker() {
            producer.coordinator_epoch = producer.coordinator_epoch.max(marker.coordinator_epoch);
            producer.last_marker = Some(batch.base_offset());
        }
    }

    /// Whether the batch is one of a live producer's last few, or its last marker.
    pub fn remembers(&self, batch: &Batch) -> bool {
        let at = batch.base_offset();
        let known = batch.producer();
        known
            .and_then(|(id, _)| self.by_id.get(&id))
            .is_some_and(|it| {
                it.last_marker == Some(at) || it.batches.iter().any(|it| it.1.base_offset == at)
            })
    }

    pub fn ids(&self) -> impl Iterator<Item = i64> {
        self.by_id.keys().copied()
    }

    pub fn describe(&self, id: i64, transactions: &Transactions) -> Option<ProducerState> {
        let producer = self.by_id.get(&id)?;
        let (sequence, place) = producer.last();
        Some(ProducerState {
            id,
            epoch: producer.epoch,
            last_sequence: match producer.next_sequence() {
                0 if *sequence > 0 => i32::MAX,
                next => next - 1,
            },
            last_timestamp: place.max_timestamp,
            coordinator_epoch: producer.coordinator_epoch,
            transaction_start: transactions.start_of(id),
            last_marker: producer.last_marker,
        })
    }

    /// Forgets the producers that last appended before `idle_since_ms`, outside a transaction.
    pub fn expire(&mut self, idle_since_ms: i64, transactions: &Transactions) {
        self.by_id.retain(|id, producer| {
            producer.last_append_ms >= idle_since_ms || transactions.start_of(*id).is_some()
        });
    }

    /// Forgets the producers whose last known batch is before `offset`.
    pub fn forget_idle_before(&mut self, offset: Offset) {
        self.by_id.retain(|_, it| it.last_offset() >= offset);
    }

    /// Forgets every producer that wrote at or after `end`. Returns the offset from which the log
    /// must be replayed to learn again what those producers wrote before it.
    pub fn forget_from(&mut self, end: Offset) -> Offset {
        let mut replay_from = end;
        self.by_id.retain(|_, producer| {
            producer
                .batches
                .retain(|(_, place)| place.base_offset < end);
            producer.last_marker.take_if(|marker| *marker >= end);
            if producer.batches.is_empty() {
                replay_from = replay_from.min(producer.first_offset);
            }
            !producer.batches.is_empty()
        });
        replay_from
    }

    /// Each producer's state as if it were about to send its oldest remembered batch to a log that
    /// begins at `start`. That is all there is to go by once those batches are truncated and
    /// retention has deleted the earlier ones. Without it, an unknown producer could skip a batch,
    /// or repeat one.
    pub fn rewound(&self, start: Offset) -> Producers {
        // A batch of no records matches no retry, and no truncation reaches it.
        let before = start + -1;
        let nothing = Appended {
            base_offset: before,
            next_offset: before,
            max_timestamp: -1,
        };
        let rewind = |(id, producer): (&i64, &Producer)| {
            let batches = VecDeque::from([(producer.batches[0].0, nothing)]);
            (
                *id,
                Producer {
                    first_offset: before,
                    batches,
                    last_marker: None,
                    ..*producer
                },
            )
        };
        let all = self.by_id.iter().filter(|_| start > Offset(0));
        all.map(rewind).collect()
    }

    /// The producers that have a remembered batch or marker at `offsets`, as they stood after them.
    pub fn remembered_in(&self, offsets: &Range<Offset>) -> Producers {
        let is_there = |(_, producer): &(&i64, &Producer)| {
            let batches = producer.batches.iter().map(|(_, place)| place.base_offset);
            batches
                .chain(producer.last_marker)
                .any(|at| offsets.contains(&at))
        };
        let found = self.by_id.iter().filter(is_there);
        let mut found = Producers::from_iter(found.map(|(id, it)| (*id, it.clone())));
        found.forget_from(offsets.end);
        found
    }

    /// Replaces the state of each producer that `other` knows.
    pub fn overwrite(&mut self, other: Producers) {
        self.by_id.extend(other.by_id);
    }

    /// Adds the producers of `other` that aren't known here.
    pub fn fill_from(&mut self, other: Producers) {
        for (id, producer) in other.by_id {
            self.by_id.entry(id).or_insert(producer);
        }
    }

    /// The idler half of the producers have their last batches below this.
    fn median_offset(&self) -> Offset {
        let mut offsets = Vec::from_iter(self.by_id.values().map(Producer::last_offset));
        *offsets.select_nth_unstable(self.by_id.len() / 2).1
    }

    fn forget_idle_half(&mut self, transactions: &Transactions) {
        let median = self.median_offset();
        self.by_id.retain(|id, producer| {
            producer.last_offset() >= median || transactions.start_of(*id).is_some()
        });
        tracing::warn!("a partition has {MAX_PRODUCERS} producer ids: the idler half expires now");
    }
}
