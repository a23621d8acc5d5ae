//! Idempotent batches that were refused for a reason that passes, and that their producers will
//! therefore send again.
//!
//! A producer has up to five batches in flight, so those behind a refused one still arrive. They
//! must not be stored ahead of it, and must not get OUT_OF_ORDER_SEQUENCE_NUMBER either: librdkafka
//! answers that with a new epoch, in which it sends every unacknowledged batch of every partition
//! again, and so doubles those that were stored. They get an error that is simply retried.

use bytes::Buf;
use penstock_engine::format::Batch;
use rustc_hash::FxHashMap;

/// Clients can send any producer id, so the number of refusals needs a bound.
const MAX_REFUSALS: usize = 10_000;
/// Where a batch's header has its producer id, which the epoch and the base sequence follow.
const PRODUCER_AT: usize = 43;

/// A batch's place among those of its producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub producer_id: i64,
    epoch: i16,
    base: i32,
}

impl Sequence {
    pub fn of(batch: &Batch) -> Option<Sequence> {
        Sequence::peek(batch.parts().0)
    }

    /// Reads the sequence from the start of a batch that nothing has checked yet.
    pub fn peek(batch: &[u8]) -> Option<Sequence> {
        let mut fields = batch.get(PRODUCER_AT..)?;
        let sequence = Sequence {
            producer_id: fields.try_get_i64().ok()?,
            epoch: fields.try_get_i16().ok()?,
            base: fields.try_get_i32().ok()?,
        };
        (sequence.producer_id >= 0 && sequence.base >= 0).then_some(sequence)
    }

    /// Sequences wrap from `i32::MAX` to 0, so the shorter way round counts.
    fn is_after(self, other: Sequence) -> bool {
        let distance = self.base.wrapping_sub(other.base) & i32::MAX;
        self.epoch == other.epoch && (1..1 << 30).contains(&distance)
    }
}

struct Refusal {
    earliest: Sequence,
    /// The last batch that was turned away because of it, since a batch was last refused.
    last_turned_away: Option<Sequence>,
    is_old: bool,
}

/// The earliest refused batch under each key. In a partition, the key is the producer id.
#[derive(Default)]
pub struct Refusals(FxHashMap<i64, Refusal>);

impl Refusals {
    pub fn note(&mut self, key: i64, refused: Sequence) {
        while self.0.len() >= MAX_REFUSALS {
            self.age();
        }
        let known = self.0.get(&key).map(|refusal| refusal.earliest);
        let stays = |known: &Sequence| refused.is_after(*known) || refused.epoch < known.epoch;
        let refusal = Refusal {
            earliest: known.filter(stays).unwrap_or(refused),
            last_turned_away: None,
            is_old: false,
        };
        self.0.insert(key, refusal);
    }

    pub fn take(&mut self, key: i64) -> Option<Sequence> {
        Some(self.0.remove(&key)?.earliest)
    }

    /// Forgets the refusals that were already there at the last call.
    pub fn age(&mut self) {
        (self.0).retain(|_, refusal| !std::mem::replace(&mut refusal.is_old, true));
        self.0.shrink_to_fit();
    }

    /// Whether a batch has to wait for an earlier one that was refused.
    pub(super) fn must_follow_refused(&mut self, sent: Sequence) -> bool {
        let refusal = self.0.get_mut(&sent.producer_id);
        let Some(refusal) = refusal.filter(|refusal| sent.is_after(refusal.earliest)) else {
            return false;
        };
        // Producers retry in order. One that comes round again without the refused batch has given
        // that up, or has had it stored by another leader.
        let previous = refusal.last_turned_away.replace(sent);
        let is_awaited = previous.is_none_or(|previous| sent.is_after(previous));
        if !is_awaited {
            self.0.remove(&sent.producer_id);
        }
        is_awaited
    }

    pub(super) fn note_stored(&mut self, stored: Sequence) {
        let refusal = self.0.get(&stored.producer_id);
        if refusal.is_some_and(|refusal| !refusal.earliest.is_after(stored)) {
            self.0.remove(&stored.producer_id);
        }
    }
}

#[cfg(test)]
mod tests {
    use penstock_engine::format::{BatchBuilder, Compression};

    use super::*;

    fn at(base: i32) -> Sequence {
        Sequence {
            producer_id: 7,
            epoch: 3,
            base,
        }
    }

    fn after_refusing(base: i32) -> Refusals {
        let mut refusals = Refusals::default();
        refusals.note(7, at(base));
        refusals
    }

    #[test]
    fn a_sequence_is_read_from_a_whole_header_and_from_no_shorter_one() {
        let mut builder = BatchBuilder::new(Compression::None);
        let bytes = builder.producer(7, 3, 99).push(0, None, None).finish();
        for length in 0..=bytes.len() {
            let expected = (length >= 57).then_some(at(99));
            assert_eq!(Sequence::peek(&bytes[..length]), expected);
        }
        let mut plain = BatchBuilder::new(Compression::None);
        assert_eq!(Sequence::peek(&plain.push(0, None, None).finish()), None);
    }

    #[test]
    fn only_later_batches_of_the_same_epoch_are_turned_away_even_across_a_wrap() {
        let mut refusals = after_refusing(i32::MAX);
        assert!(!refusals.must_follow_refused(at(i32::MAX - 1)));
        assert!(!refusals.must_follow_refused(at(i32::MAX)));
        assert!(!refusals.must_follow_refused(Sequence { epoch: 4, ..at(0) }));
        assert!(refusals.must_follow_refused(at(0)) && refusals.must_follow_refused(at(1)));
    }

    #[test]
    fn a_batch_that_returns_without_the_refused_one_is_not_turned_away_again() {
        let mut refusals = after_refusing(5);
        assert!(refusals.must_follow_refused(at(6)));
        refusals.note(7, at(5));
        assert!(refusals.must_follow_refused(at(6)));
        assert!(!refusals.must_follow_refused(at(6)));
    }

    #[test]
    fn storing_an_earlier_batch_leaves_the_refusal_standing() {
        let mut refusals = after_refusing(5);
        refusals.note_stored(at(4));
        assert!(refusals.must_follow_refused(at(6)));
        refusals.note_stored(at(5));
        assert!(!refusals.must_follow_refused(at(7)));
    }

    #[test]
    fn refusals_are_bounded_in_number_and_age() {
        let mut refusals = Refusals::default();
        (0..3 * MAX_REFUSALS as i64).for_each(|key| refusals.note(key, at(0)));
        assert!(refusals.0.len() <= MAX_REFUSALS);
        refusals.age();
        assert!(!refusals.0.is_empty());
        refusals.age();
        assert!(refusals.0.is_empty());
    }
}
