//! Telling a retry from a new batch.

use std::time::Duration;

use penstock_engine::format::{Batch, BatchBuilder, Compression, Marker};
use penstock_engine::{AppendError, FlushPolicy, LogConfig, Offset, ProducerError};

use crate::fixture::*;

fn always() -> LogConfig {
    config(FlushPolicy::ALWAYS, 300)
}

/// Sends a batch, and gives its base offset.
fn send(
    log: &Running,
    id: i64,
    epoch: i16,
    sequence: i32,
    count: i32,
) -> Result<i64, ProducerError> {
    let mut builder = BatchBuilder::new(Compression::None);
    builder.producer(id, epoch, sequence);
    for _ in 0..count {
        builder.push(0, None, None);
    }
    match log.append(parse(builder.finish()), EPOCH) {
        Ok(place) => Ok(place.base_offset.0),
        Err(AppendError::Producer(error)) => Err(error),
        Err(other) => panic!("{other}"),
    }
}

fn out_of_order(sent: i32, expected: i32) -> Result<i64, ProducerError> {
    Err(ProducerError::OutOfOrder {
        id: 1,
        sent,
        expected,
    })
}

#[test]
fn the_last_five_batches_are_recognised_while_still_in_flight() {
    let fixture = Fixture::new(0);
    let log = fixture.open(&always());
    for sequence in (0..12).step_by(2).chain((2..12).step_by(2)) {
        assert_eq!(send(&log, 1, 0, sequence, 2), Ok(sequence.into()));
    }
    assert_eq!(
        (log.ends().written, log.ends().log_end_offset),
        (Offset(0), Offset(12))
    );
    assert_eq!(send(&log, 1, 0, 0, 2), out_of_order(0, 12));
    assert_eq!(send(&log, 1, 0, 10, 1), out_of_order(10, 12));
    assert_eq!(send(&log, 1, 0, 13, 1), out_of_order(13, 12));
}

#[test]
fn an_unknown_producer_may_start_anywhere_even_on_an_untouched_log() {
    let fixture = Fixture::new(0);
    let log = fixture.open(&always());
    assert_eq!(send(&log, 2, 0, 5, 1), Ok(0));
    assert_eq!(send(&log, -1, -1, -1, 1), Ok(1));
    assert_eq!(send(&log, 1, 0, 5, 1), Ok(2));
}

#[test]
fn sequences_wrap_to_zero() {
    let fixture = Fixture::new(0);
    let log = fixture.open(&always());
    log.put(sized(200));
    assert_eq!(send(&log, 1, 0, i32::MAX - 1, 3), Ok(1));
    assert_eq!(send(&log, 1, 0, 0, 1), out_of_order(0, 1));
    assert_eq!(send(&log, 1, 0, 1, 1), Ok(4));
    assert_eq!(send(&log, 1, 0, i32::MAX - 1, 3), Ok(1));
    assert_eq!(send(&log, 2, 0, i32::MAX, 1), Ok(5));
    assert_eq!(send(&log, 2, 0, 0, 1), Ok(6));
}

#[test]
fn a_new_epoch_starts_at_zero_and_fences_the_old() {
    let fixture = Fixture::new(0);
    let log = fixture.open(&always());
    assert_eq!(send(&log, 1, 0, 0, 1), Ok(0));
    assert_eq!(send(&log, 1, 1, 1, 1), out_of_order(1, 0));
    assert_eq!(send(&log, 1, 1, 0, 1), Ok(1));
    assert_eq!(send(&log, 1, 1, 0, 1), Ok(1));
    let stale = ProducerError::StaleEpoch {
        id: 1,
        sent: 0,
        current: 1,
    };
    assert_eq!(send(&log, 1, 0, 0, 1), Err(stale));
}

#[test]
fn only_idle_producers_expire() {
    let fixture = Fixture::new(0);
    let log = fixture.open(&always());
    assert_eq!(send(&log, 2, 0, 0, 1), Ok(0));
    fixture.sleep(ms(600));
    assert_eq!(send(&log, 1, 0, 0, 1), Ok(1));
    fixture.sleep(ms(600));
    log.expire_producers(ms(1000));
    assert_eq!(send(&log, 1, 0, 7, 1), out_of_order(7, 1));
    assert_eq!(send(&log, 2, 0, 7, 1), Ok(2));
}

#[test]
fn a_producer_outlives_retention_and_a_power_cut() {
    each_fixture(10, |fixture| {
        let mut config = always();
        config.retention_bytes = Some(0);
        let log = fixture.open(&config);
        assert_eq!(send(&log, 1, 0, 0, 2), Ok(0));
        fixture.hold(&log);
        log.apply_retention(END);
        fixture.until(|| fixture.drive.contents(segment(0)).is_none());
        assert_eq!(send(&log, 1, 0, 0, 2), Ok(0));
        assert_eq!(send(&fixture.cut_power().open(&config), 1, 0, 0, 2), Ok(0));
    });
}

#[test]
fn producers_go_back_with_a_truncation() {
    each_fixture(3, |fixture| {
        let log = fixture.open(&always());
        assert_eq!(send(&log, 2, 0, 0, 1), Ok(0));
        for sequence in 0..12 {
            assert_eq!(send(&log, 1, 0, sequence, 1), Ok((sequence + 1).into()));
        }
        assert_eq!(send(&log, 2, 1, 0, 1), Ok(13));
        fixture.close(log);

        // All five batches that were remembered go, and so does the newer epoch.
        fixture.truncate(6);
        let log = fixture.open(&always());
        assert_eq!(send(&log, 1, 0, 4, 1), Ok(5));
        assert_eq!(send(&log, 1, 0, 11, 1), out_of_order(11, 5));
        assert_eq!(send(&log, 2, 0, 0, 1), Ok(0));
        assert_eq!(send(&log, 2, 1, 0, 1), Ok(6));
        assert_eq!(send(&log, 1, 0, 5, 1), Ok(7));
    });
}

#[test]
fn at_the_cap_the_idler_half_of_the_producers_is_forgotten_once_it_can_retry_no_more() {
    let fixture = Fixture::new(0);
    let log = fixture.open(&roomy(FlushPolicy::NEVER));
    for id in 0..100_000 {
        assert_eq!(send(&log, id, 0, 0, 1), Ok(id));
    }
    // The abort of a producer that was refused.
    let abort = Marker {
        commit: false,
        coordinator_epoch: 0,
    };
    log.append(Batch::from_marker(200_000, 0, abort, 0), EPOCH)
        .unwrap();
    for _ in 0..2 {
        let too_many = ProducerError::TooMany { id: 100_000 };
        assert_eq!(send(&log, 100_000, 0, 0, 1), Err(too_many));
        assert_eq!(send(&log, 0, 0, 0, 1), Ok(0));
        fixture.sleep(Duration::from_secs(151));
    }
    assert_eq!(send(&log, 100_000, 0, 0, 1), Ok(100_001));
    assert_eq!(send(&log, 50_000, 0, 0, 1), Ok(50_000));
    assert_eq!(send(&log, 49_999, 0, 0, 1), Ok(100_002));
}
