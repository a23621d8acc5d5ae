//! The calls that replication makes: copying, the committed offset, checking, and starting again.

use bytes::Bytes;
use penstock_engine::disk::sim::Fault;
use penstock_engine::format::{Batch, BatchBuilder, Compression};
use penstock_engine::{AppendError, FlushPolicy, LeaderEpoch, LogConfig, Offset, ReadLimit};

use crate::fixture::{
    Case, END, EPOCH, FOLDER, Fixture, NAME, TOPIC, config, each_fixture, each_seed, parse, roomy,
    segment, sized, stored,
};

/// Four batches of 250 bytes fill a segment.
fn small() -> LogConfig {
    config(FlushPolicy::ALWAYS, 1000)
}

fn idempotent(producer: i64, sequence: i32) -> Batch {
    let mut builder = BatchBuilder::new(Compression::None);
    parse(
        builder
            .producer(producer, 0, sequence)
            .push(0, None, None)
            .finish(),
    )
}

#[test]
fn a_copy_keeps_its_place_and_must_follow_the_last() {
    each_fixture(3, |fixture| {
        let (log, batch) = (fixture.open(&small()), sized(1500));
        let copy = |offset, epoch| {
            log.append_copy(parse(batch.clone()).placed(Offset(offset), LeaderEpoch(epoch)))
        };
        assert_eq!(copy(1, 1), Err(AppendError::Misplaced));
        assert_eq!((copy(0, 1), copy(1, 2)), (Ok(()), Ok(())));
        for (offset, epoch) in [(1, 2), (3, 2), (2, 1)] {
            assert_eq!(copy(offset, epoch), Err(AppendError::Misplaced));
        }
        fixture.hold(&log);
        log.abandon();
        assert_eq!(copy(2, 2), Err(AppendError::Stopped));

        let fixture = fixture.cut_power();
        let log = fixture.open(&small());
        let expected = [0, 1].map(|at| stored(&batch, Offset(at), LeaderEpoch(at as i32 + 1)));
        assert_eq!(fixture.read_log(&log), expected.concat());
        assert_eq!(
            log.end_of_epoch(LeaderEpoch(1)),
            (LeaderEpoch(1), Offset(1))
        );
    });
}

#[test]
fn a_copy_is_spared_the_rules_for_producers_and_a_retry_of_it_is_known() {
    let fixture = Fixture::new(1);
    let log = fixture.open(&small());
    log.append_copy(idempotent(7, 40).placed(Offset(0), EPOCH))
        .unwrap();
    log.append_copy(idempotent(7, 90).placed(Offset(1), EPOCH))
        .unwrap();
    assert_eq!(
        log.append(idempotent(7, 90), EPOCH).unwrap().base_offset,
        Offset(1)
    );
    assert_eq!(log.ends().log_end_offset, Offset(2));
}

#[test]
fn the_committed_offset_is_kept_and_never_passes_what_is_held() {
    let fixture = Fixture::new(1);
    let log = fixture.open(&small());
    fixture.fill(&log, 6, 250);
    fixture.close(log);

    // Nothing else has changed, so only the offset calls for this checkpoint.
    let log = fixture.open(&small());
    log.note_committed(Offset(5));
    fixture.close(log);
    let fixture = fixture.cut_power();
    let log = fixture.open(&small());
    assert_eq!(log.committed(), Offset(5));

    log.put(sized(250));
    log.note_committed(END);
    assert_eq!(log.committed(), Offset(6));
    fixture.close(log);
    fixture.truncate(3);
    assert_eq!(fixture.open(&small()).committed(), Offset(3));
}

#[test]
fn verifying_finds_damage_within_its_range() {
    // In the sixth batch: its offset, its length, its leader epoch, and its records.
    for byte in [7, 10, 15, 200] {
        let (fixture, _case) = (Fixture::new(1), Case(format!("byte {byte}")));
        let log = fixture.open(&roomy(FlushPolicy::ALWAYS));
        fixture.fill(&log, 8, 250);
        fixture.wait(log.verify(Offset(0), u32::MAX));
        fixture.edit(&segment(0), |bytes| bytes[1250 + byte] ^= 1);
        for (from, bytes) in [(0, 900), (6, u32::MAX), (8, u32::MAX), (99, u32::MAX)] {
            fixture.wait(log.verify(Offset(from), bytes));
            assert_eq!(log.damage(), []);
        }
        fixture.wait(log.verify(Offset(3), 600));
        assert_eq!(crate::damage::ranges(&log), [5..6]);
    }
}

#[test]
fn whole_batches_end_on_a_boundary_and_give_at_least_one() {
    for index_interval_bytes in [1, 600, 4096] {
        let (fixture, mut config) = (Fixture::new(1), roomy(FlushPolicy::ALWAYS));
        config.index_interval_bytes = index_interval_bytes;
        let log = fixture.open(&config);
        fixture.fill(&log, 8, 250);
        for (from, limit) in
            (0..8).flat_map(|from| [0, 249, 250, 251, 700, 9000].map(|limit| (from, limit)))
        {
            let read = log.read(Offset(from), END, ReadLimit::WholeBatches(limit));
            let slice = fixture.wait(read).unwrap().unwrap();
            let batches = slice.next_offset - slice.base_offset;
            assert_eq!(
                (slice.base_offset, slice.position),
                (Offset(from), from as u64 * 250)
            );
            assert_eq!(i64::from(slice.length), batches * 250);
            assert!(batches == 1 || (batches > 1 && slice.length <= limit));
            assert_eq!(slice.reaches_end, slice.next_offset == Offset(8));
        }
    }
}

/// A log of the offsets from 8 to 18, in three segments.
fn with_old_log(seed: u64) -> Fixture {
    let fixture = Fixture::new(seed);
    fixture
        .wait(fixture.store.reset(NAME, TOPIC, Offset(8), &[]))
        .unwrap();
    let log = fixture.open(&small());
    fixture.fill(&log, 10, 250);
    fixture.close(log);
    fixture
}

/// The state of a leader on which producer 7 wrote at offset 0, and producer 8 at offset 1.
fn producers_before(start: i64) -> Bytes {
    let fixture = Fixture::new(1);
    let log = fixture.open(&small());
    for producer in [7, 8] {
        log.append(idempotent(producer, 0), EPOCH).unwrap();
    }
    log.producers_before(Offset(start))
}

#[test]
fn a_reset_log_knows_only_the_producers_that_it_is_given() {
    let fixture = with_old_log(1);
    fixture
        .wait(
            fixture
                .store
                .reset(NAME, TOPIC, Offset(1), &producers_before(1)),
        )
        .unwrap();
    let fixture = fixture.cut_power();
    let log = fixture.open(&small());
    assert_eq!((log.epoch_at(END), log.committed()), (None, Offset(0)));
    assert_eq!(
        log.append(idempotent(7, 0), EPOCH).unwrap().base_offset,
        Offset(0)
    );
    assert_eq!(log.ends().log_end_offset, Offset(1));
    log.append(idempotent(8, 0), EPOCH).unwrap();
    assert_eq!(log.ends().log_end_offset, Offset(2));
}

#[test]
fn a_producer_keeps_its_place_when_retention_has_its_old_batches_and_the_rest_are_cut() {
    for is_reset in [false, true] {
        let (fixture, mut config) = (Fixture::new(1), small());
        config.retention_bytes = Some(0);
        let log = fixture.open(&config);
        log.append(idempotent(7, 0), EPOCH).unwrap();
        fixture.hold(&log);
        log.apply_retention(END);
        fixture.until(|| log.ends().stored == Offset(1));
        for sequence in 1..=5 {
            log.append(idempotent(7, sequence), EPOCH).unwrap();
        }
        let producers = log.producers_before(Offset(1));
        fixture.close(log);
        if is_reset {
            fixture
                .wait(fixture.store.reset(NAME, TOPIC, Offset(1), &producers))
                .unwrap();
        } else {
            fixture.truncate(1);
        }

        let log = fixture.open(&config);
        for sequence in [0, 2, 5] {
            assert!(matches!(
                log.append(idempotent(7, sequence), EPOCH),
                Err(AppendError::Producer(_))
            ));
        }
        assert_eq!(
            log.append(idempotent(7, 1), EPOCH).unwrap().next_offset,
            Offset(2)
        );
    }
}

#[test]
fn a_reset_that_is_cut_short_at_any_step_leaves_the_new_log_or_all_below_its_start() {
    // Below the old log, at its start, inside a segment, at a segment, at its end, and beyond.
    each_seed(2, |seed| {
        for start in [0, 8, 10, 12, 18, 30] {
            for failure in ["power cut", "kill, then power cut", "error"] {
                let steps =
                    (1..).take_while(|step| is_cut_short(seed, Offset(start), failure, *step));
                assert!(steps.count() > 10);
            }
        }
    });
    // The next process cuts the old log as a tail, on the word of a checkpoint that isn't synced.
    each_seed(12, |seed| {
        let is_cut_short =
            |step: &u64| is_cut_short(seed, Offset(0), "kill, then power cut", *step);
        assert!((1..).take_while(is_cut_short).count() > 10);
    });
}

fn is_cut_short(seed: u64, start: Offset, failure: &str, step: u64) -> bool {
    let _case = Case(format!("a reset to {start}, and at step {step}: {failure}"));
    let mut fixture = with_old_log(seed * 1000 + step);
    let (store, last) = (fixture.store.clone(), fixture.drive.counts().steps + step);
    if failure == "error" {
        fixture.drive.fail_step(last, Fault::Io);
    }
    let reset = fixture
        .executor
        .spawn(async move { store.reset(NAME, TOPIC, start, &[]).await });
    fixture.until(|| {
        reset.is_finished() || (failure != "error" && fixture.drive.counts().steps >= last)
    });
    let was_struck = fixture.drive.counts().steps >= last;
    let is_done = reset.is_finished() && fixture.wait(reset).is_ok();
    fixture.drive.forget_faults();
    if failure == "kill, then power cut" {
        fixture = fixture.kill();
        let (store, last) = (
            fixture.store.clone(),
            fixture.drive.counts().steps + step % 12,
        );
        let open = fixture
            .executor
            .spawn(async move { store.open(NAME, TOPIC, EPOCH, small()).await });
        fixture.until(|| open.is_finished() || fixture.drive.counts().steps >= last);
    }

    let fixture = fixture.cut_power();
    let log = fixture.open(&small());
    let (first, end) = (log.ends().start, log.ends().log_end_offset);
    if (first, end) != (start, start) {
        assert!(
            !is_done && first == Offset(8) && end >= start.min(Offset(18)),
            "{first} to {end}"
        );
    }
    fixture.fill(&log, 9, 250);
    fixture.close(log);
    let log = fixture.open(&small());
    let expected = (first.0..end.0 + 9).flat_map(|at| stored(&sized(250), Offset(at), EPOCH));
    assert!(fixture.read_log(&log).into_iter().eq(expected));
    assert_eq!(
        format!("{FOLDER}/{}", fixture.drive.names(FOLDER)[0]),
        segment(first.0)
    );
    was_struck
}
