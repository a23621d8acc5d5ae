//! A batch whose damaged header claims more offsets than it has ends no read and no truncation.

use penstock_engine::{Error, FlushPolicy, LogConfig, Offset, ReadLimit};

use crate::damage::{ranges, write};
use crate::fixture::*;

fn small() -> LogConfig {
    config(FlushPolicy::ALWAYS, 1000)
}

/// Has the 200-byte batch at offset 1 claim 256 more offsets.
fn inflate(fixture: &Fixture) {
    fixture.edit(&segment(0), |bytes| bytes[200 + 25] ^= 1);
}

#[test]
fn a_truncation_keeps_the_sound_batches_after_a_header_that_claims_too_much() {
    let fixture = Fixture::new(1);
    write(&fixture, &small(), 7, 200);
    inflate(&fixture);
    fixture.truncate(4);
    let log = fixture.open(&small());
    assert_eq!(log.ends().log_end_offset, Offset(4));
    assert_eq!(ranges(&log), [1..2]);
}

#[test]
fn a_read_does_not_wait_at_a_header_that_claims_to_pass_its_end() {
    let fixture = Fixture::new(1);
    write(&fixture, &small(), 7, 200);
    let log = fixture.open(&small());
    fixture.read_log(&log);
    inflate(&fixture);
    let read = fixture.wait(log.read(Offset(1), Offset(4), ReadLimit::Strict(1000)));
    assert!(matches!(read, Err(Error::Corrupt { .. })));
}
