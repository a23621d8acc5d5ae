//! What a history comes to.

use crate::{Place, RecordId};

/// The outcome of [`History::check`](crate::History::check).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// How many records were acknowledged.
    pub acknowledged: usize,
    /// How many of those are gone from their offsets, and were allowed to go.
    pub forfeited: usize,
    /// All that wasn't allowed.
    pub violations: Vec<Violation>,
}

impl Verdict {
    /// How many acknowledged records are gone, and weren't allowed to go.
    pub fn lost(&self) -> usize {
        self.count(|violation| {
            matches!(
                violation,
                Violation::Lost { .. } | Violation::Missing { .. }
            )
        })
    }

    /// How many copies of records there are, besides the first of each.
    pub fn duplicated(&self) -> usize {
        self.count(|violation| matches!(violation, Violation::Doubled { .. }))
    }

    /// How many records come after one that their producer sent later.
    pub fn reordered(&self) -> usize {
        self.count(|violation| matches!(violation, Violation::Reordered { .. }))
    }

    fn count(&self, is_counted: impl Fn(&&Violation) -> bool) -> usize {
        self.violations.iter().filter(is_counted).count()
    }
}

/// A broken promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields mean")]
pub enum Violation {
    #[error("{record} was acknowledged at {place}, and isn't there")]
    Lost { record: RecordId, place: Place },
    #[error("{record} was taken for delivered, and isn't there")]
    Missing { record: RecordId },
    #[error("{record} was read at {place}, and isn't there")]
    Retracted { record: RecordId, place: Place },
    #[error("offset {offset} has had both {one} and {other}")]
    TwoValues {
        offset: i64,
        one: RecordId,
        other: RecordId,
    },
    #[error("{record} is at offset {first}, and again at {second}")]
    Doubled {
        record: RecordId,
        first: i64,
        second: i64,
    },
    #[error("{record} is at offset {offset}, after {overtaker}, which was sent later")]
    Reordered {
        record: RecordId,
        offset: i64,
        overtaker: RecordId,
    },
    #[error("{record} is at offset {offset}, and was never sent")]
    Invented { record: RecordId, offset: i64 },
    #[error("the high watermark went back from {from} to {to}")]
    WentBack { from: i64, to: Place },
}
