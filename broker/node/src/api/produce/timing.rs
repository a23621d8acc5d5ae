//! Splits the time of a produce into its stages.
//!
//! The batches of one request pass through the stages side by side, so the request takes the split
//! of the batch that was answered last, which is the one that its reply waited for.

use std::time::Duration;

use penstock_protocol::ProduceStages;

use crate::partition::AcknowledgedBatch;

/// How long one batch spent in each stage on its partition's shard.
#[derive(Clone, Copy)]
pub(super) struct BatchTiming {
    write: Duration,
    sync: Duration,
    replication: Duration,
    /// When the partition gave its answer.
    answered: Duration,
}

impl BatchTiming {
    pub(super) fn ending_at(now: Duration, stored: &AcknowledgedBatch) -> BatchTiming {
        BatchTiming {
            write: stored.waits.write,
            sync: stored.waits.sync,
            replication: stored.waits.replication,
            answered: now,
        }
    }

    /// The stages' ends are rounded, and not their lengths, so that those add up to the whole.
    pub(super) fn stages(self, started: Duration, ready: Duration) -> ProduceStages {
        let replicated = self.answered.saturating_sub(started);
        let synced = replicated.saturating_sub(self.replication);
        let written = synced.saturating_sub(self.sync);
        let appended = written.saturating_sub(self.write);
        let replied = ready.saturating_sub(started);
        let mut passed = 0;
        ProduceStages([appended, written, synced, replicated, replied].map(|end| {
            let end = end.as_micros() as u64;
            end.saturating_sub(std::mem::replace(&mut passed, end))
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stages_add_up_to_the_whole_whatever_is_rounded_away() {
        let started = Duration::from_secs(7);
        let ns = Duration::from_nanos;
        let timing = BatchTiming {
            write: ns(20_900),
            sync: ns(300_900),
            replication: ns(4_000_900),
            answered: started + ns(4_324_600),
        };
        let stages = timing.stages(started, started + ns(4_375_500));
        assert_eq!(stages, ProduceStages([1, 21, 301, 4001, 51]));
        assert_eq!(stages.total(), 4375);
    }
}
