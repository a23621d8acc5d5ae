//! What a scrub finds, and what it doesn't take for damage.

use penstock_engine::disk::sim::{Fault, Operation};
use penstock_engine::{Error, FlushPolicy, Offset};

use crate::damage::{FLIPPED_BYTES, ranges, write};
use crate::fixture::*;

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
    each_fixture(2, |fixture| {
        let log = fixture.open(&config(FlushPolicy::ALWAYS, 5000));
        assert_eq!(fixture.wait(scrub(&log)).unwrap(), 0);
        fixture.fill(&log, 23, 1000);
        assert_eq!(fixture.wait(scrub(&log)).unwrap(), 23_000);
    });
}

#[test]
fn a_flipped_bit_is_found_and_the_scrub_and_the_log_go_on() {
    let config = config(FlushPolicy::ALWAYS, 100_000);
    for byte in FLIPPED_BYTES {
        for (base, position) in [(0, 0), (0, 99_000), (200, 41_000)] {
            each_fixture(1, |fixture| {
                let _case = Case(format!("byte {byte} after {position} of segment {base}"));
                write(&fixture, &config, 290, 1000);
                fixture.edit(&segment(base), |bytes| bytes[position + byte] ^= 4);
                let log = fixture.open(&config);
                fixture.wait(scrub(&log)).unwrap();
                let offset = base + position as i64 / 1000;
                assert_eq!(ranges(&log), [offset..offset + 1]);
                fixture.fill(&log, 1, 1000);
            });
        }
    }
}

#[test]
fn a_read_that_fails_once_is_no_damage_and_one_that_keeps_failing_is() {
    for (failures, expected) in [(1, vec![]), (3, vec![0..1])] {
        let fixture = Fixture::new(1);
        let log = fixture.open(&roomy(FlushPolicy::ALWAYS));
        fixture.fill(&log, 3, 1000);
        for _ in 0..failures {
            fixture.drive.fail_next(Operation::Read, Fault::Io);
        }
        fixture.wait(scrub(&log)).unwrap();
        assert_eq!(ranges(&log), expected);
    }
}

#[test]
fn a_pass_goes_on_after_a_restart_where_it_stopped() {
    let (fixture, config) = (Fixture::new(1), config(FlushPolicy::ALWAYS, 5000));
    write(&fixture, &config, 23, 1000);
    let log = fixture.open(&config);
    assert_eq!(fixture.wait(log.scrub(2500)).unwrap(), 3000);
    fixture.close(log);
    let log = fixture.open(&config);
    assert_eq!(log.scrub_progress().finished_ms, 0);
    assert_eq!(fixture.wait(scrub(&log)).unwrap(), 20_000);
    let finished_ms = log.scrub_progress().finished_ms;
    fixture.close(log);
    assert!(finished_ms > 0);
    assert_eq!(
        fixture.open(&config).scrub_progress().finished_ms,
        finished_ms
    );
}

#[test]
fn only_a_rolled_and_synced_segment_leaves_the_cache() {
    let config = config(FlushPolicy::ALWAYS, 5000);
    for (batches, is_dropped) in [(5, false), (6, true)] {
        each_fixture(1, |fixture| {
            write(&fixture, &config, batches, 1000);
            let log = fixture.open(&config);
            fixture.drive.fail_next(Operation::DropCache, Fault::Io);
            let outcome = fixture.wait(scrub(&log));
            assert_eq!(matches!(outcome, Err(Error::Io { .. })), is_dropped);
        });
    }
}

#[test]
fn segments_that_retention_takes_meanwhile_are_passed_over() {
    each_fixture(40, |fixture| {
        let mut config = config(FlushPolicy::ALWAYS, 5000);
        config.retention_bytes = Some(5000);
        let log = fixture.open(&config);
        fixture.fill(&log, 60, 1000);
        log.apply_retention(END);
        fixture.wait(scrub(&log)).unwrap();
        fixture.until(|| log.ends().stored == Offset(55));
        assert_eq!(fixture.wait(scrub(&log)).unwrap(), 5000);
    });
}
