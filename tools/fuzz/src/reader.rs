//! Reads a whole log in each of the ways that a broker does.

use std::ops::Range;

use penstock_engine::format::Batch;
use penstock_engine::{Error, Fetch, Offset, ReadLimit};

use crate::fixture::{END, Fixture, Running};

/// What a log has.
pub struct Read {
    pub offsets: Range<Offset>,
    pub batches: Vec<Batch>,
    /// The offsets that the log refused as damaged.
    pub refused: Vec<Range<Offset>>,
    /// Whether the batches are intact, and with the refused offsets leave no gap.
    pub is_whole: bool,
}

/// Gives `None` where the log refuses damaged bytes. It must run on all the same.
fn unless_damaged<T>(outcome: Result<T, Error>) -> Option<T> {
    match outcome {
        Err(Error::Corrupt { .. } | Error::Damaged { .. }) => None,
        other => Some(other.expect("a read failed, and not for damage")),
    }
}

/// A replica's read leaves checksums to its follower, so the log is asked to verify each segment.
pub fn read_verified(fixture: &Fixture, log: &Running) -> Read {
    let ends = log.ends();
    let mut read = Read {
        offsets: ends.stored..ends.log_end_offset,
        batches: Vec::new(),
        refused: Vec::new(),
        is_whole: false,
    };
    let mut from = ends.stored;
    while from < ends.log_end_offset {
        fixture.wait(log.verify(from, u32::MAX));
        let slice = fixture.wait(log.read_stored(from, END, ReadLimit::WholeBatches(u32::MAX)));
        if let Err(Error::Corrupt { until, .. }) = slice {
            assert!(from < until, "a refusal at {from} that ends at {until}");
            read.refused.push(from..until);
            from = until;
            continue;
        }
        let Some(slice) = unless_damaged(slice).flatten() else {
            return read;
        };
        let mut bytes = fixture.wait(slice.bytes(fixture.store.disk())).unwrap();
        assert!(!bytes.is_empty(), "an empty slice at {from}");
        while !bytes.is_empty() {
            match Batch::split(&mut bytes) {
                Ok(Some(batch)) if batch.base_offset() == from && batch.next_offset() > from => {
                    from = batch.next_offset();
                    read.batches.push(batch);
                }
                _ => return read,
            }
        }
    }
    read.is_whole = from == ends.log_end_offset;
    read
}

/// Uses the index, the producers and the transactions. Says whether batches were where they
/// belong, and whether only a log with damaged ranges refused anything.
pub fn look_up(fixture: &Fixture, log: &Running, read: &Read) -> bool {
    let (ends, has_damage, mut is_right) = (log.ends(), !read.refused.is_empty(), true);
    let limit = ReadLimit::AtLeastOneBatch(300);
    let offsets = read.batches.iter().rev().step_by(5).map(Batch::base_offset);
    for at in offsets.filter(|at| (ends.start..ends.log_end_offset).contains(at)) {
        is_right &= match unless_damaged(fixture.wait(log.read_committed(at, END, limit))) {
            Some(found) => found.is_some_and(|(slice, _)| slice.base_offset == at),
            None => has_damage,
        };
    }
    for range in read.refused.iter().filter(|it| it.start >= ends.start) {
        let fetch = Fetch {
            from: range.start,
            until: END,
            limit,
            is_committed: true,
        };
        unless_damaged(fixture.wait(log.fetch(fetch)));
        unless_damaged(fixture.wait(log.placeholder(range.start, END)));
    }
    is_right &= unless_damaged(fixture.wait(log.find_time(1010, END))).is_some() || has_damage;
    assert!(log.last_stable(ends.log_end_offset) <= ends.log_end_offset);
    log.producers();
    is_right
}
