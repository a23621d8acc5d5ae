//! What recovery reads, what it cuts, and what it refuses to cut.

mod side_files;
mod tail;

use std::ops::Range;
use std::time::Duration;

use futures_util::future::join_all;
use penstock_engine::disk::Clock;
use penstock_engine::format::{Batch, BatchBuilder, Compression};
use penstock_engine::{Error, FlushPolicy, LogConfig, Offset, ReadLimit};

use crate::batches::patched;
use crate::fixture::*;
use crate::scrubbing::scrub;

/// The last byte of a batch's base offset, length, leader epoch, magic and checksum, the first of
/// its length, and a byte of its record.
pub const FLIPPED_BYTES: [usize; 7] = [7, 11, 15, 16, 20, 8, 100];

fn always() -> LogConfig {
    roomy(FlushPolicy::ALWAYS)
}

/// Leaves a closed log of batches with one record each.
pub fn write(fixture: &Fixture, config: &LogConfig, batches: usize, size: usize) {
    let log = fixture.open(config);
    fixture.fill(&log, batches, size);
    fixture.close(log);
}

#[track_caller]
pub fn assert_damaged<T>(outcome: Result<T, Error>, file: &str, at: u64) {
    match outcome.map(drop) {
        Err(Error::Damaged { path, position, .. }) => {
            assert_eq!((path.to_str().unwrap(), position), (file, at));
        }
        other => panic!("{other:?} isn't damage"),
    }
}

/// The offsets that a log knows to be damaged.
pub fn ranges(log: &Running) -> Vec<Range<i64>> {
    log.damage()
        .iter()
        .map(|it| it.from.0..it.until.0)
        .collect()
}

/// The offsets at which a consumer is refused. Each of the others must give only sound batches.
fn refused(fixture: &Fixture, log: &Running) -> Vec<i64> {
    let is_refused = |offset: &i64| {
        let read = fixture.wait(log.read(Offset(*offset), END, ReadLimit::WholeBatches(u32::MAX)));
        if matches!(read, Err(Error::Corrupt { .. })) {
            return true;
        }
        let slice = read.unwrap().unwrap();
        let (mut next, bytes) = (
            slice.base_offset,
            fixture.wait(bytes_of(fixture.store.disk(), &slice)),
        );
        let mut bytes = bytes.unwrap().into();
        while let Some(batch) = Batch::split(&mut bytes).unwrap() {
            assert_eq!((batch.base_offset(), batch.leader_epoch()), (next, EPOCH));
            next = batch.next_offset();
        }
        assert!(bytes.is_empty() && (slice.base_offset..next).contains(&Offset(*offset)));
        false
    };
    (log.ends().start.0..log.ends().held.0)
        .filter(is_refused)
        .collect()
}

#[test]
fn recovery_reads_only_what_may_be_unsynced() {
    each_fixture(2, |fixture| {
        let config = config(FlushPolicy::ALWAYS, 400_000);
        write(&fixture, &config, 190, 8000);
        let (log, read) = fixture.bytes_read(|| fixture.open(&config));
        assert!(read < 2000, "{read} bytes after a close");

        fixture.fill(&log, 1, 8000);
        let fixture = fixture.cut_power();
        let (log, read) = fixture.bytes_read(|| fixture.open(&config));
        assert!((8000..10_000).contains(&read), "{read} bytes after a crash");
        assert_eq!(log.ends().held, Offset(191));
    });
}

#[test]
fn any_flipped_bit_below_the_mark_costs_its_batch_alone_and_is_remembered() {
    // With no index file, and with one.
    for (batches, size) in [(5, 200), (40, 2000)] {
        for byte in 0..70 {
            let (fixture, _case) = (Fixture::new(1), Case(format!("byte {byte} of {size}")));
            write(&fixture, &always(), batches, size);
            fixture.edit(&segment(0), |bytes| {
                bytes[3 * size + byte] ^= 1 << (byte % 8)
            });
            let damaged = fixture.drive.contents(segment(0)).unwrap();
            let log = fixture.open(&always());
            fixture.fill(&log, 1, size);
            assert_eq!(refused(&fixture, &log), [3]);
            fixture.sleep(ms(1000));
            let fixture = fixture.cut_power();
            assert_eq!(ranges(&fixture.open(&always())), [3..4]);
            assert!(
                fixture
                    .drive
                    .contents(segment(0))
                    .unwrap()
                    .starts_with(&damaged)
            );
        }
    }
}

#[test]
fn a_read_gives_no_bad_batch_that_another_reader_finds_meanwhile() {
    each_fixture(5, |fixture| {
        let config = config(FlushPolicy::ALWAYS, 1000);
        write(&fixture, &config, 6, 200);
        let log = fixture.open(&config);
        fixture.read_log(&log);
        fixture.edit(&segment(0), |bytes| bytes[700] ^= 1);
        let read_after = async |micros| {
            let clock = fixture.executor.clock();
            clock.sleep(Duration::from_micros(micros)).await;
            let read = log.read(Offset(1), END, ReadLimit::Strict(1000)).await;
            read.unwrap().unwrap().length
        };
        let lengths = fixture.wait(join_all((0..5000).step_by(50).map(read_after)));
        assert_eq!(lengths, [400; 100]);
    });
}

#[test]
fn batches_inside_a_record_are_not_taken_for_the_log_going_on() {
    let fixture = Fixture::new(1);
    let inner = [1, 2]
        .map(|base| stored(&sized(200), Offset(base), EPOCH))
        .concat();
    let log = fixture.open(&always());
    log.put(
        BatchBuilder::new(Compression::None)
            .push(0, None, Some(&inner))
            .finish(),
    );
    fixture.fill(&log, 3, 200);
    fixture.close(log);
    let outer_bytes = fixture.drive.contents(segment(0)).unwrap().len() - 600;
    fixture.edit(&segment(0), |bytes| bytes[..61].fill(0));
    let log = fixture.open(&always());
    assert_eq!(refused(&fixture, &log), [0]);
    let slice = fixture.wait(log.read(Offset(1), END, ReadLimit::Strict(200)));
    assert_eq!(slice.unwrap().unwrap().position, outer_bytes as u64);
}

#[test]
fn a_segment_that_ends_at_another_offset_than_its_checkpoint_says_is_damaged() {
    // Gives the second batch a last offset delta of 5, and a checksum to match.
    let stretch = |bytes: &mut Vec<u8>| {
        let batch = patched(&bytes[200..], 23, &5i32.to_be_bytes());
        bytes[200..].copy_from_slice(&batch);
    };
    for base in [0, 2] {
        let (fixture, config) = (Fixture::new(1), config(FlushPolicy::ALWAYS, 400));
        write(&fixture, &config, 4, 200);
        fixture.edit(&segment(base), stretch);
        assert_eq!(refused(&fixture, &fixture.open(&config)), [base, base + 1]);
    }
}

#[test]
fn a_rolled_segment_that_is_short_or_missing_costs_only_the_batches_that_are_gone() {
    let config = config(FlushPolicy::ALWAYS, 400);
    let cases = [
        (0, None, &[0, 1][..]),
        (2, None, &[2, 3]),
        (2, Some(399), &[3]),
        (2, Some(200), &[3]),
        (2, Some(401), &[]),
    ];
    for (base, size, expected) in cases {
        let (fixture, _case) = (
            Fixture::new(1),
            Case(format!("segment {base} of {size:?} bytes")),
        );
        write(&fixture, &config, 6, 200);
        match size {
            Some(size) => fixture.edit(&segment(base), |bytes| bytes.resize(size, 0)),
            None => fixture.drive.delete(segment(base)),
        }
        let log = fixture.open(&config);
        assert_eq!(Vec::from_iter(ranges(&log).into_iter().flatten()), expected);
        assert_eq!(
            (log.cleanup().start, &refused(&fixture, &log)[..]),
            (Offset(0), expected)
        );
    }
}

#[test]
fn a_segment_that_goes_while_the_log_is_open_is_damage() {
    let (fixture, config) = (Fixture::new(1), config(FlushPolicy::ALWAYS, 400));
    write(&fixture, &config, 6, 200);
    let log = fixture.open(&config);
    fixture.drive.delete(segment(2));
    assert_eq!(refused(&fixture, &log), [2, 3]);
}

#[test]
fn an_active_segment_that_is_short_or_missing_opens_only_once_it_is_salvaged() {
    let config = config(FlushPolicy::ALWAYS, 800);
    for (size, expected) in [(Some(200), &[5][..]), (None, &[4, 5])] {
        let fixture = Fixture::new(1);
        write(&fixture, &config, 6, 200);
        match size {
            Some(size) => fixture.edit(&segment(4), |bytes| bytes.truncate(size)),
            None => fixture.drive.delete(segment(4)),
        }
        assert_damaged(
            fixture.try_open(NAME, &config),
            &segment(4),
            size.unwrap_or(0) as u64,
        );
        assert!(fixture.wait(fixture.store.salvage(NAME, TOPIC)).unwrap());
        fixture.fill(&fixture.open(&config), 1, 200);
        let fixture = fixture.cut_power();
        let log = fixture.open(&config);
        assert_eq!(
            (log.ends().held, &refused(&fixture, &log)[..]),
            (Offset(7), expected)
        );
    }
}

#[test]
fn a_truncation_keeps_every_offset_below_it_whatever_is_damaged() {
    let config = config(FlushPolicy::ALWAYS, 800);
    for end in 0..10 {
        let (fixture, _case) = (Fixture::new(1), Case(format!("at {end}")));
        write(&fixture, &config, 10, 200);
        fixture.edit(&segment(0), |bytes| bytes[300] ^= 1);
        fixture.drive.delete(segment(4));
        fixture.truncate(end);
        let log = fixture.open(&config);
        fixture.fill(&log, 2, 200);
        fixture.wait(scrub(&log)).unwrap();
        let expected = Vec::from_iter([1, 4, 5, 6, 7].into_iter().filter(|offset| *offset < end));
        assert_eq!(
            (log.ends().held.0, refused(&fixture, &log)),
            (end + 2, expected)
        );
    }
}

#[test]
fn a_power_cut_at_any_step_of_retention_leaves_no_damage() {
    for step in 0..60 {
        let (fixture, mut config) = (Fixture::new(step), config(FlushPolicy::ALWAYS, 400));
        write(&fixture, &config, 10, 200);
        config.retention_bytes = Some(400);
        let (log, first) = (fixture.open(&config), fixture.drive.counts().steps);
        log.apply_retention(END);
        fixture.until(|| {
            fixture.drive.counts().steps >= first + step || log.ends().stored == Offset(8)
        });
        let fixture = fixture.cut_power();
        assert_eq!(
            refused(&fixture, &fixture.open(&config)),
            [0; 0],
            "step {step}"
        );
    }
}

#[test]
fn a_look_up_by_time_never_passes_over_a_damaged_record() {
    let fixture = Fixture::new(1);
    let log = fixture.open(&always());
    for timestamp in [10, 20, 30] {
        log.put(
            BatchBuilder::new(Compression::None)
                .push(timestamp, None, None)
                .finish(),
        );
    }
    fixture.hold(&log);
    // The second batch's newest timestamp becomes 4.
    fixture.edit(&segment(0), |bytes| bytes[68 + 42] ^= 16);
    assert!(matches!(
        fixture.wait(log.find_time(15, END)),
        Err(Error::Corrupt { .. })
    ));
    assert_eq!(
        fixture.wait(log.find_time(5, END)).unwrap().unwrap().offset,
        Offset(0)
    );
}

#[test]
fn sound_batches_between_two_bad_headers_are_kept() {
    let corruptions: [fn(&mut [u8]); 4] = [
        |header| header.fill(0),
        |header| header[7] ^= 0xff,
        |header| header[10] ^= 0xff,
        |header| header[26] ^= 0xff,
    ];
    for (first, second) in (0..4).flat_map(|first| (0..4).map(move |second| (first, second))) {
        let (fixture, _case) = (Fixture::new(1), Case(format!("harms {first} and {second}")));
        write(&fixture, &always(), 8, 200);
        fixture.edit(&segment(0), |bytes| {
            corruptions[first](&mut bytes[200..261]);
            corruptions[second](&mut bytes[1000..1061]);
        });
        assert_eq!(refused(&fixture, &fixture.open(&always())), [1, 5]);
    }
}

#[test]
fn a_scrub_notices_a_segment_that_was_removed_while_it_was_open() {
    let (fixture, config) = (Fixture::new(1), config(FlushPolicy::ALWAYS, 600));
    write(&fixture, &config, 8, 200);
    let log = fixture.open(&config);
    assert!(refused(&fixture, &log).is_empty());
    fixture.drive.delete(segment(0));
    fixture.wait(log.scrub(1)).unwrap();
    assert_eq!(refused(&fixture, &log), [0, 1, 2]);
}

#[test]
fn a_log_that_reopens_without_a_crash_takes_nothing_that_it_wrote_for_torn() {
    for (truncates, flush) in [(false, FlushPolicy::ALWAYS), (true, FlushPolicy::NEVER)] {
        let fixture = Fixture::new(1);
        let log = fixture.open(&config(flush, 1 << 20));
        fixture.fill(&log, 8, 200);
        log.abandon();
        fixture.outcome(log).unwrap();
        fixture.edit(&segment(0), |bytes| bytes[400..600].fill(0));
        if truncates {
            fixture.truncate(7);
        }
        let log = fixture.open(&always());
        assert_eq!(log.ends().held, Offset(8 - i64::from(truncates)));
        assert_eq!(refused(&fixture, &log), [2]);
    }
}

#[test]
fn either_copy_of_the_checkpoint_bounds_damage_and_restores_the_other() {
    for lost in [CHECKPOINT, CHECKPOINT_COPY] {
        let (fixture, config) = (Fixture::new(1), config(FlushPolicy::ALWAYS, 600));
        write(&fixture, &config, 8, 200);
        fixture.drive.delete(lost);
        fixture.drive.delete(segment(0));
        fixture.edit(&segment(3), |bytes| bytes[200..400].fill(0));
        let log = fixture.open(&config);
        assert_eq!((log.ends().start, log.ends().held), (Offset(0), Offset(8)));
        assert_eq!(refused(&fixture, &log), [0, 1, 2, 4]);
        fixture.close(log);
        let [original, copy] = [CHECKPOINT, CHECKPOINT_COPY].map(|it| fixture.drive.contents(it));
        assert!(original.is_some() && original == copy);
    }
}

#[test]
fn without_a_checkpoint_only_an_incomplete_last_batch_is_cut() {
    each_fixture(1, |fixture| {
        write(&fixture, &always(), 5, 200);
        fixture.lose_checkpoint();
        fixture.edit(&segment(0), |bytes| bytes[300..302].fill(b'y'));
        assert_damaged(fixture.try_open(NAME, &always()), &segment(0), 200);

        fixture.edit(&segment(0), |bytes| {
            bytes[300..302].fill(b'x');
            bytes.truncate(950);
        });
        assert_eq!(fixture.open(&always()).ends().held, Offset(4));
    });
}

#[test]
fn what_a_crash_left_over_is_cleared_away() {
    each_fixture(1, |fixture| {
        write(&fixture, &always(), 1, 200);
        let names = fixture.drive.names(FOLDER);
        for name in ["checkpoint.tmp", "00000000000000000077.idx"] {
            fixture.drive.overwrite(format!("{FOLDER}/{name}"), vec![1]);
        }
        fixture.open(&always());
        assert_eq!(fixture.drive.names(FOLDER), names);
    });
}
