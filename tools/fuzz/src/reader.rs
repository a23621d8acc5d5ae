//! Reads a whole log in each of the ways that a broker does. Both functions give `None` if the log
//! finds itself damaged and stops.

use penstock_engine::format::Batch;
use penstock_engine::{Error, ReadLimit};

use crate::rig::{END, Rig, Running};

#[derive(Default)]
pub struct Read {
    pub batches: Vec<Batch>,
    /// Whether they are intact, and reach from the log's start to its end without a gap.
    pub is_whole: bool,
}

fn unless_stopped<T>(log: &Running, outcome: Result<T, Error>) -> Option<T> {
    match outcome {
        Err(Error::Stopped) if !log.is_open() => None,
        other => Some(other.expect("a read failed, and the log runs on")),
    }
}

/// A fetch leaves checksums to the consumer, so the log is asked to verify each segment first.
pub fn read_verified(rig: &Rig, log: &Running) -> Option<Read> {
    let (ends, mut read) = (log.ends(), Read::default());
    let mut from = ends.stored;
    while from < ends.assigned {
        rig.wait(log.verify(from, u32::MAX));
        let slice = log.read_stored(from, END, ReadLimit::WholeBatches(u32::MAX));
        let Some(slice) = unless_stopped(log, rig.wait(slice))? else {
            return Some(read);
        };
        let mut bytes = rig.wait(slice.bytes(rig.store.disk())).unwrap();
        assert!(!bytes.is_empty(), "an empty slice at {from}");
        while !bytes.is_empty() {
            match Batch::split(&mut bytes) {
                Ok(Some(batch)) if batch.base_offset() == from && batch.next_offset() > from => {
                    from = batch.next_offset();
                    read.batches.push(batch);
                }
                _ => return Some(read),
            }
        }
    }
    read.is_whole = from == ends.assigned;
    Some(read)
}

/// Uses the index, the producers and the transactions. Says whether batches were where they belong.
pub fn look_up(rig: &Rig, log: &Running, batches: &[Batch]) -> Option<bool> {
    let (ends, mut is_right) = (log.ends(), true);
    let offsets = batches.iter().rev().step_by(5).map(Batch::base_offset);
    for at in offsets.filter(|at| (ends.start..ends.assigned).contains(at)) {
        let found = log.read_committed(at, END, ReadLimit::AtLeastOneBatch(300));
        let found = unless_stopped(log, rig.wait(found))?;
        is_right &= found.is_some_and(|(slice, _)| slice.base_offset == at);
    }
    unless_stopped(log, rig.wait(log.find_time(1010, END)))?;
    assert!(log.last_stable(ends.assigned) <= ends.assigned);
    log.producers();
    Some(is_right)
}
