//! The last few batches of each idempotent producer, to tell a retry from a new batch.
//!
//! The state changes when a batch gets its offsets, so it covers batches still in flight. It is
//! stored in the checkpoint and brought up to date from the segments after a crash, so it also
//! outlives the segments that retention deletes.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::Offset;
use crate::format::Header;
use crate::side_file::SideFile;

/// Clients keep at most five batches in flight for a partition.
const REMEMBERED_BATCHES: usize = 5;

/// Producer ids are the client's word, so their number needs a bound. At this many, the half that
/// has been idle longest expires early.
const MAX_PRODUCERS: usize = 100_000;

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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    /// Where the producer's first known batch is, in any epoch.
    first_offset: Offset,
    last_append_ms: i64,
    /// Base sequences and places, oldest first. Never empty.
    batches: VecDeque<(i32, Appended)>,
}

impl Producer {
    fn last(&self) -> &(i32, Appended) {
        self.batches.back().expect("a producer is known by a batch")
    }

    fn next_sequence(&self) -> i32 {
        let (sequence, place) = self.last();
        // Sequences wrap from `i32::MAX` to 0.
        sequence.wrapping_add((place.next_offset - place.base_offset) as i32) & i32::MAX
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Producers(BTreeMap<i64, Producer>);

impl SideFile for Producers {
    const KIND: [u8; 4] = *b"PSPR";
    const VERSION: u32 = 1;
}

impl Producers {
    /// Gives the original's place if the batch is a retry, and `None` if it should be appended.
    pub fn check(
        &self,
        header: &Header,
        log_end: Offset,
    ) -> Result<Option<Appended>, ProducerError> {
        let id = header.producer_id.get();
        let (epoch, sent) = (header.producer_epoch.get(), header.base_sequence.get());
        let expected = match self.0.get(&id) {
            _ if id < 0 => return Ok(None),
            // The producer's state may have expired, unless nothing was ever written.
            None if log_end > Offset(0) => return Ok(None),
            None => 0,
            Some(known) if epoch < known.epoch => {
                return Err(ProducerError::StaleEpoch {
                    id,
                    sent: epoch,
                    current: known.epoch,
                });
            }
            Some(known) if epoch > known.epoch => 0,
            Some(known) => {
                let count = header.next_offset() - header.base_offset();
                let original = known.batches.iter().find(|(sequence, place)| {
                    *sequence == sent && place.next_offset - place.base_offset == count
                });
                if let Some((_, place)) = original {
                    return Ok(Some(*place));
                }
                known.next_sequence()
            }
        };
        if sent == expected {
            Ok(None)
        } else {
            Err(ProducerError::OutOfOrder { id, sent, expected })
        }
    }

    /// Remembers a batch that has its offsets.
    pub fn record(&mut self, header: &Header, now_ms: i64) {
        let (id, epoch) = (header.producer_id.get(), header.producer_epoch.get());
        if id < 0 {
            return;
        }
        if self.0.len() >= MAX_PRODUCERS && !self.0.contains_key(&id) {
            self.forget_idle_half();
        }
        let producer = self.0.entry(id).or_insert_with(|| Producer {
            epoch,
            first_offset: header.base_offset(),
            last_append_ms: now_ms,
            batches: VecDeque::with_capacity(REMEMBERED_BATCHES),
        });
        if producer.epoch != epoch {
            producer.batches.clear();
        } else if producer.batches.len() == REMEMBERED_BATCHES {
            producer.batches.pop_front();
        }
        producer.epoch = epoch;
        producer.last_append_ms = now_ms;
        producer
            .batches
            .push_back((header.base_sequence.get(), Appended::of(header)));
    }

    /// Forgets the producers that last appended before `idle_since_ms`.
    pub fn expire(&mut self, idle_since_ms: i64) {
        self.0
            .retain(|_, producer| producer.last_append_ms >= idle_since_ms);
    }

    /// Forgets every producer that wrote at or after `end`. Gives the offset from which the log
    /// must be replayed to learn again what those producers wrote before it.
    pub fn forget_from(&mut self, end: Offset) -> Offset {
        let mut replay_from = end;
        self.0.retain(|_, producer| {
            producer
                .batches
                .retain(|(_, place)| place.base_offset < end);
            if producer.batches.is_empty() {
                replay_from = replay_from.min(producer.first_offset);
            }
            !producer.batches.is_empty()
        });
        replay_from
    }

    /// Each producer as one that is about to send its oldest remembered batch to a log that begins
    /// at `start`. That is all there is to go by once those batches are cut off and retention has
    /// the earlier ones. An unknown producer could skip a batch, or repeat one.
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
                    ..*producer
                },
            )
        };
        Producers(
            self.0
                .iter()
                .filter(|_| start > Offset(0))
                .map(rewind)
                .collect(),
        )
    }

    /// Adds the producers of `other` that aren't known here.
    pub fn fill_from(&mut self, other: Producers) {
        for (id, producer) in other.0 {
            self.0.entry(id).or_insert(producer);
        }
    }

    fn forget_idle_half(&mut self) {
        let last_offset = |producer: &Producer| producer.last().1.base_offset;
        let mut offsets: Vec<Offset> = self.0.values().map(last_offset).collect();
        let median = *offsets.select_nth_unstable(self.0.len() / 2).1;
        self.0.retain(|_, producer| last_offset(producer) >= median);
        tracing::warn!("a partition has {MAX_PRODUCERS} producer ids: the idler half expires now");
    }
}
