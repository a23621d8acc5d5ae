//! What a scrub finds, and what it doesn't take for damage.

use penstock_engine::disk::sim::{Fault, Operation};
use penstock_engine::{Error, FlushPolicy, Offset};

use crate::damage::{FLIPPED_BYTES, assert_damaged, write};
use crate::rig::*;

/// Scrubs to the end in small steps, and counts the bytes.
async fn scrub(log: &Running) -> Result<u64, Error> {
    let (mut from, mut bytes) = (Offset(0), 0);
    while let Some(step) = log.scrub(from, 1500).await? {
        assert!(step.next_offset > from && step.bytes <= 2500);
        (from, bytes) = (step.next_offset, bytes + u64::from(step.bytes));
    }
    assert_eq!(from, log.ends().written, "the scrub ended early");
    Ok(bytes)
}

#[test]
fn every_byte_of_a_sound_log_is_checked_once() {
    each_rig(2, |rig| {
        let log = rig.open(&config(FlushPolicy::ALWAYS, 5000));
        assert_eq!(rig.wait(scrub(&log)).unwrap(), 0);
        rig.fill(&log, 23, 1000);
        assert_eq!(rig.wait(scrub(&log)).unwrap(), 23_000);
    });
}

#[test]
fn a_flipped_bit_is_named_and_stops_the_log_only_once_it_is_condemned() {
    let config = config(FlushPolicy::ALWAYS, 100_000);
    for byte in FLIPPED_BYTES {
        for (base, position) in [(0, 0), (0, 99_000), (200, 41_000)] {
            each_rig(1, |rig| {
                let _case = Case(format!("byte {byte} after {position} of segment {base}"));
                write(&rig, &config, 290, 1000);
                rig.edit(&segment(base), |bytes| bytes[position + byte] ^= 4);
                let log = rig.open(&config);
                let damage = rig.wait(scrub(&log)).unwrap_err();
                rig.fill(&log, 1, 1000);
                log.condemn(damage);
                assert_damaged(rig.outcome(log), &segment(base), position as u64);
            });
        }
    }
}

#[test]
fn an_unreadable_sector_is_damage() {
    each_rig(1, |rig| {
        let log = rig.open(&roomy(FlushPolicy::ALWAYS));
        rig.fill(&log, 3, 1000);
        rig.drive.fail_next(Operation::Read, Fault::Io);
        assert_damaged(rig.wait(scrub(&log)), &segment(0), 0);
    });
}

#[test]
fn only_a_rolled_and_synced_segment_leaves_the_cache() {
    let config = config(FlushPolicy::ALWAYS, 5000);
    for (batches, is_dropped) in [(5, false), (6, true)] {
        each_rig(1, |rig| {
            write(&rig, &config, batches, 1000);
            let log = rig.open(&config);
            rig.drive.fail_next(Operation::DropCache, Fault::Io);
            let outcome = rig.wait(scrub(&log));
            assert_eq!(matches!(outcome, Err(Error::Io { .. })), is_dropped);
        });
    }
}

#[test]
fn segments_that_retention_takes_meanwhile_are_passed_over() {
    each_rig(40, |rig| {
        let mut config = config(FlushPolicy::ALWAYS, 5000);
        config.retention_bytes = Some(5000);
        let log = rig.open(&config);
        rig.fill(&log, 60, 1000);
        log.apply_retention(END);
        rig.wait(scrub(&log)).unwrap();
        rig.until(|| log.ends().stored == Offset(55));
        assert_eq!(rig.wait(scrub(&log)).unwrap(), 5000);
    });
}
