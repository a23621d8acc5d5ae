//! What a scrub finds, and what it doesn't take for damage.

use penstock_engine::disk::sim::{Fault, Operation};
use penstock_engine::{Error, FlushPolicy, Offset};

use crate::damage::{FLIPPED_BYTES, ranges, write};
use crate::rig::*;

/// Scrubs to the end of a pass in small steps, and counts the bytes.
pub async fn scrub(log: &Running) -> Result<u64, Error> {
    let mut bytes = u64::from(log.scrub(1500).await?);
    while log.scrub_progress().is_under_way() {
        bytes += u64::from(log.scrub(1500).await?);
    }
    assert_eq!(
        log.scrub_progress().next,
        log.ends().written,
        "the scrub ended early"
    );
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
fn a_flipped_bit_is_found_and_the_scrub_and_the_log_go_on() {
    let config = config(FlushPolicy::ALWAYS, 100_000);
    for byte in FLIPPED_BYTES {
        for (base, position) in [(0, 0), (0, 99_000), (200, 41_000)] {
            each_rig(1, |rig| {
                let _case = Case(format!("byte {byte} after {position} of segment {base}"));
                write(&rig, &config, 290, 1000);
                rig.edit(&segment(base), |bytes| bytes[position + byte] ^= 4);
                let log = rig.open(&config);
                rig.wait(scrub(&log)).unwrap();
                let offset = base + position as i64 / 1000;
                assert_eq!(ranges(&log), [offset..offset + 1]);
                rig.fill(&log, 1, 1000);
            });
        }
    }
}

#[test]
fn a_read_that_fails_once_is_no_damage_and_one_that_keeps_failing_is() {
    for (failures, expected) in [(1, vec![]), (3, vec![0..1])] {
        let rig = Rig::new(1);
        let log = rig.open(&roomy(FlushPolicy::ALWAYS));
        rig.fill(&log, 3, 1000);
        for _ in 0..failures {
            rig.drive.fail_next(Operation::Read, Fault::Io);
        }
        rig.wait(scrub(&log)).unwrap();
        assert_eq!(ranges(&log), expected);
    }
}

#[test]
fn a_pass_goes_on_after_a_restart_where_it_stopped() {
    let (rig, config) = (Rig::new(1), config(FlushPolicy::ALWAYS, 5000));
    write(&rig, &config, 23, 1000);
    let log = rig.open(&config);
    assert_eq!(rig.wait(log.scrub(2500)).unwrap(), 3000);
    rig.close(log);
    let log = rig.open(&config);
    assert_eq!(log.scrub_progress().finished_ms, 0);
    assert_eq!(rig.wait(scrub(&log)).unwrap(), 20_000);
    let finished_ms = log.scrub_progress().finished_ms;
    rig.close(log);
    assert!(finished_ms > 0);
    assert_eq!(rig.open(&config).scrub_progress().finished_ms, finished_ms);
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
