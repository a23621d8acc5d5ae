//! What a log was given and what it promised, to judge what it has after a crash.

use std::time::Duration;

use bytes::Bytes;
use penstock_engine::disk::sim::SimDisk;
use penstock_engine::format::{BatchBuilder, Compression};
use penstock_engine::{Appended, Ends, FlushPolicy, LeaderEpoch, Log, Offset};

use crate::fixture::{ms, parse, stored};

/// A round of syncs covers at most five files and a folder, which take a millisecond each.
const LONGEST_SYNC: Duration = ms(6);

pub struct Entry {
    pub producer: i64,
    next_sequence: i32,
    pub sent: Bytes,
    pub place: Appended,
    epoch: LeaderEpoch,
}

#[derive(Default)]
pub struct History {
    /// Every batch that the log may have, and those that retention took.
    pub entries: Vec<Entry>,
    pub epoch: LeaderEpoch,
    /// When the held end moved, and where to.
    pub holds: Vec<(Duration, Offset)>,
    /// The records below this must survive a kill.
    survives_kill: Offset,
    /// The records below this must survive anything.
    survives_power_cut: Offset,
    /// How far retention has been seen to go.
    start: Offset,
    was_truncated: bool,
    batches_made: i64,
}

impl History {
    pub fn end(&self) -> Offset {
        self.entries
            .last()
            .map_or(Offset(0), |last| last.place.next_offset)
    }

    /// Appends the producer's next batch. After a loss, that has a lost batch's sequence and count.
    pub fn append(&mut self, log: &Log<SimDisk>, producer: i64, record_bytes: usize) {
        let last = self.entries.iter().rfind(|it| it.producer == producer);
        let sequence = last.map_or(0, |last| last.next_sequence);
        let (count, value) = (
            1 + sequence % 3,
            vec![self.batches_made as u8; record_bytes],
        );
        self.batches_made += 1;
        let mut builder = BatchBuilder::new(Compression::None);
        builder.producer(producer, 0, sequence);
        for _ in 0..count {
            builder.push(self.batches_made, None, Some(&value));
        }
        let sent = builder.finish();
        match log.append(parse(sent.clone()), self.epoch) {
            Ok(place) => {
                assert_eq!(
                    place.base_offset,
                    self.end(),
                    "a new batch was taken for a retry"
                );
                let (next_sequence, epoch) = (sequence + count, self.epoch);
                self.entries.push(Entry {
                    producer,
                    next_sequence,
                    sent,
                    place,
                    epoch,
                });
            }
            Err(error) => assert!(is_refusal(&error), "{error}"),
        }
    }

    /// Notes what the policy promises of a log that stopped at `now`.
    pub fn stopped(&mut self, ends: Ends, policy: FlushPolicy, now: Duration) {
        let by_count = policy.messages.map(|most| ends.held + (1 - most as i64));
        let by_time = policy.interval.and_then(|interval| {
            let is_old = |at| interval.is_zero() || at + interval + 2 * LONGEST_SYNC <= now;
            Some(self.holds.iter().rfind(|(at, _)| is_old(*at))?.1)
        });
        let promised = by_count.max(by_time).unwrap_or_default();
        self.survives_power_cut = ends.synced.max(promised);
        self.survives_kill = ends.held;
        self.start = ends.start;
    }

    /// Notes a power cut or a failed sync.
    pub fn lose_cache(&mut self) {
        self.survives_kill = self.survives_power_cut;
    }

    /// Notes that a truncation at the start of this entry may happen from now on.
    pub fn begin_truncation(&mut self, entry: usize) {
        let cut = self.entries[entry].place.base_offset;
        self.survives_kill = self.survives_kill.min(cut);
        self.survives_power_cut = self.survives_power_cut.min(cut);
        self.was_truncated = true;
    }

    /// Checks a log that was just opened. From now on it must have exactly this much.
    pub fn recovered(&mut self, log: &Log<SimDisk>) {
        let (ends, owed) = (log.ends(), self.survives_kill.max(self.survives_power_cut));
        assert!(
            ends.log_end_offset >= owed,
            "records below {owed} were lost: {ends:?}"
        );
        assert!(ends.start <= self.start, "old records were lost: {ends:?}");
        assert_eq!(
            [ends.synced, ends.held, ends.written],
            [ends.log_end_offset; 3]
        );
        self.entries
            .retain(|it| it.place.next_offset <= ends.log_end_offset);
        assert_eq!(
            ends.log_end_offset,
            self.end(),
            "records came back, or from nowhere"
        );
        self.holds.clear();

        for entry in self
            .entries
            .iter()
            .filter(|it| it.place.base_offset >= ends.start)
        {
            assert_eq!(log.epoch_at(entry.place.base_offset), Some(entry.epoch));
        }
        // A client has at most five batches in flight, so it never retries one that is further
        // than that from a batch that was truncated.
        let remembered = if self.was_truncated { 1 } else { 5 };
        for (index, entry) in self.entries.iter().enumerate() {
            let own = self.entries[index..]
                .iter()
                .filter(|it| it.producer == entry.producer);
            if own.count() <= remembered {
                let retried = log.append(parse(entry.sent.clone()), self.epoch);
                assert_eq!(retried, Ok(entry.place), "a retry wasn't recognised");
            }
        }
    }

    pub fn bytes_from(&self, start: Offset) -> Vec<u8> {
        let kept = self
            .entries
            .iter()
            .filter(|it| it.place.base_offset >= start);
        let batches = kept.map(|it| stored(&it.sent, it.place.base_offset, it.epoch));
        batches.collect::<Vec<_>>().concat()
    }
}

fn is_refusal(error: &penstock_engine::AppendError) -> bool {
    use penstock_engine::AppendError::{DiskFull, Stopped};
    matches!(error, DiskFull | Stopped)
}
