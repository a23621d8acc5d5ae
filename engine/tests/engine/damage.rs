//! What recovery reads, what it cuts, what it refuses to cut, and what it rebuilds.

mod tail;

use std::ops::Range;
use std::time::Duration;

use futures_util::future::join_all;
use penstock_engine::disk::Clock;
use penstock_engine::disk::sim::{Fault, Operation};
use penstock_engine::format::{Batch, BatchBuilder, Compression};
use penstock_engine::{Error, FlushPolicy, LogConfig, Offset, ReadLimit};

use crate::batches::patched;
use crate::rig::*;
use crate::scrubbing::scrub;

const INDEX: &str = "/events-0/00000000000000000000.idx";

/// The last byte of a batch's base offset, length, leader epoch, magic and checksum, the first of
/// its length, and a byte of its record.
pub const FLIPPED_BYTES: [usize; 7] = [7, 11, 15, 16, 20, 8, 100];

fn always() -> LogConfig {
    roomy(FlushPolicy::ALWAYS)
}

/// Leaves a closed log of batches with one record each.
pub fn write(rig: &Rig, config: &LogConfig, batches: usize, size: usize) {
    let log = rig.open(config);
    rig.fill(&log, batches, size);
    rig.close(log);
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
fn refused(rig: &Rig, log: &Running) -> Vec<i64> {
    let is_refused = |offset: &i64| {
        let read = rig.wait(log.read(Offset(*offset), END, ReadLimit::WholeBatches(u32::MAX)));
        if matches!(read, Err(Error::Corrupt { .. })) {
            return true;
        }
        let slice = read.unwrap().unwrap();
        let (mut next, bytes) = (
            slice.base_offset,
            rig.wait(bytes_of(rig.store.disk(), &slice)),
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

/// Checks that reads from many offsets start at the right batch, in a log of equal batches.
fn assert_indexed(rig: &Rig, log: &Running, per_segment: i64, size: u64) {
    for offset in (0..log.ends().held.0).step_by(7) {
        let slice = rig.wait(log.read(Offset(offset), END, ReadLimit::AtLeastOneBatch(1)));
        assert_eq!(
            slice.unwrap().unwrap().position,
            (offset % per_segment) as u64 * size
        );
    }
}

#[test]
fn recovery_reads_only_what_may_be_unsynced() {
    each_rig(2, |rig| {
        let config = config(FlushPolicy::ALWAYS, 400_000);
        write(&rig, &config, 190, 8000);
        let (log, read) = rig.bytes_read(|| rig.open(&config));
        assert!(read < 2000, "{read} bytes after a close");

        rig.fill(&log, 1, 8000);
        let rig = rig.cut_power();
        let (log, read) = rig.bytes_read(|| rig.open(&config));
        assert!((8000..10_000).contains(&read), "{read} bytes after a crash");
        assert_eq!(log.ends().held, Offset(191));
    });
}

#[test]
fn any_flipped_bit_below_the_mark_costs_its_batch_alone_and_is_remembered() {
    // With no index file, and with one.
    for (batches, size) in [(5, 200), (40, 2000)] {
        for byte in 0..70 {
            let (rig, _case) = (Rig::new(1), Case(format!("byte {byte} of {size}")));
            write(&rig, &always(), batches, size);
            rig.edit(&segment(0), |bytes| {
                bytes[3 * size + byte] ^= 1 << (byte % 8)
            });
            let damaged = rig.drive.contents(segment(0)).unwrap();
            let log = rig.open(&always());
            rig.fill(&log, 1, size);
            assert_eq!(refused(&rig, &log), [3]);
            rig.sleep(ms(1000));
            let rig = rig.cut_power();
            assert_eq!(ranges(&rig.open(&always())), [3..4]);
            assert!(
                rig.drive
                    .contents(segment(0))
                    .unwrap()
                    .starts_with(&damaged)
            );
        }
    }
}

#[test]
fn a_read_gives_no_bad_batch_that_another_reader_finds_meanwhile() {
    each_rig(5, |rig| {
        let config = config(FlushPolicy::ALWAYS, 1000);
        write(&rig, &config, 6, 200);
        let log = rig.open(&config);
        rig.read_log(&log);
        rig.edit(&segment(0), |bytes| bytes[700] ^= 1);
        let read_after = async |micros| {
            let clock = rig.executor.clock();
            clock.sleep(Duration::from_micros(micros)).await;
            let read = log.read(Offset(1), END, ReadLimit::Strict(1000)).await;
            read.unwrap().unwrap().length
        };
        let lengths = rig.wait(join_all((0..5000).step_by(50).map(read_after)));
        assert_eq!(lengths, [400; 100]);
    });
}

#[test]
fn batches_inside_a_record_are_not_taken_for_the_log_going_on() {
    let rig = Rig::new(1);
    let inner = [1, 2]
        .map(|base| stored(&sized(200), Offset(base), EPOCH))
        .concat();
    let log = rig.open(&always());
    log.put(
        BatchBuilder::new(Compression::None)
            .push(0, None, Some(&inner))
            .finish(),
    );
    rig.fill(&log, 3, 200);
    rig.close(log);
    let outer_bytes = rig.drive.contents(segment(0)).unwrap().len() - 600;
    rig.edit(&segment(0), |bytes| bytes[..61].fill(0));
    let log = rig.open(&always());
    assert_eq!(refused(&rig, &log), [0]);
    let slice = rig.wait(log.read(Offset(1), END, ReadLimit::Strict(200)));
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
        let (rig, config) = (Rig::new(1), config(FlushPolicy::ALWAYS, 400));
        write(&rig, &config, 4, 200);
        rig.edit(&segment(base), stretch);
        assert_eq!(refused(&rig, &rig.open(&config)), [base, base + 1]);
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
        let (rig, _case) = (
            Rig::new(1),
            Case(format!("segment {base} of {size:?} bytes")),
        );
        write(&rig, &config, 6, 200);
        match size {
            Some(size) => rig.edit(&segment(base), |bytes| bytes.resize(size, 0)),
            None => rig.drive.delete(segment(base)),
        }
        let log = rig.open(&config);
        assert_eq!(Vec::from_iter(ranges(&log).into_iter().flatten()), expected);
        assert_eq!(
            (log.cleanup().start, &refused(&rig, &log)[..]),
            (Offset(0), expected)
        );
    }
}

#[test]
fn a_segment_that_goes_while_the_log_is_open_is_damage() {
    let (rig, config) = (Rig::new(1), config(FlushPolicy::ALWAYS, 400));
    write(&rig, &config, 6, 200);
    let log = rig.open(&config);
    rig.drive.delete(segment(2));
    assert_eq!(refused(&rig, &log), [2, 3]);
}

#[test]
fn an_active_segment_that_is_short_or_missing_opens_only_once_it_is_salvaged() {
    let config = config(FlushPolicy::ALWAYS, 800);
    for (size, expected) in [(Some(200), &[5][..]), (None, &[4, 5])] {
        let rig = Rig::new(1);
        write(&rig, &config, 6, 200);
        match size {
            Some(size) => rig.edit(&segment(4), |bytes| bytes.truncate(size)),
            None => rig.drive.delete(segment(4)),
        }
        assert_damaged(
            rig.try_open(NAME, &config),
            &segment(4),
            size.unwrap_or(0) as u64,
        );
        assert!(rig.wait(rig.store.salvage(NAME, TOPIC)).unwrap());
        rig.fill(&rig.open(&config), 1, 200);
        let rig = rig.cut_power();
        let log = rig.open(&config);
        assert_eq!(
            (log.ends().held, &refused(&rig, &log)[..]),
            (Offset(7), expected)
        );
    }
}

#[test]
fn a_truncation_keeps_every_offset_below_it_whatever_is_damaged() {
    let config = config(FlushPolicy::ALWAYS, 800);
    for end in 0..10 {
        let (rig, _case) = (Rig::new(1), Case(format!("at {end}")));
        write(&rig, &config, 10, 200);
        rig.edit(&segment(0), |bytes| bytes[300] ^= 1);
        rig.drive.delete(segment(4));
        rig.truncate(end);
        let log = rig.open(&config);
        rig.fill(&log, 2, 200);
        rig.wait(scrub(&log)).unwrap();
        let expected = Vec::from_iter([1, 4, 5, 6, 7].into_iter().filter(|offset| *offset < end));
        assert_eq!(
            (log.ends().held.0, refused(&rig, &log)),
            (end + 2, expected)
        );
    }
}

#[test]
fn a_power_cut_at_any_step_of_retention_leaves_no_damage() {
    for step in 0..60 {
        let (rig, mut config) = (Rig::new(step), config(FlushPolicy::ALWAYS, 400));
        write(&rig, &config, 10, 200);
        config.retention_bytes = Some(400);
        let (log, first) = (rig.open(&config), rig.drive.counts().steps);
        log.apply_retention(END);
        rig.until(|| rig.drive.counts().steps >= first + step || log.ends().stored == Offset(8));
        let rig = rig.cut_power();
        assert_eq!(refused(&rig, &rig.open(&config)), [0; 0], "step {step}");
    }
}

#[test]
fn a_look_up_by_time_never_passes_over_a_damaged_record() {
    let rig = Rig::new(1);
    let log = rig.open(&always());
    for timestamp in [10, 20, 30] {
        log.put(
            BatchBuilder::new(Compression::None)
                .push(timestamp, None, None)
                .finish(),
        );
    }
    rig.hold(&log);
    // The second batch's newest timestamp becomes 4.
    rig.edit(&segment(0), |bytes| bytes[68 + 42] ^= 16);
    assert!(matches!(
        rig.wait(log.find_time(15, END)),
        Err(Error::Corrupt { .. })
    ));
    assert_eq!(
        rig.wait(log.find_time(5, END)).unwrap().unwrap().offset,
        Offset(0)
    );
}

#[test]
fn sound_batches_between_two_bad_headers_are_kept() {
    let harms: [fn(&mut [u8]); 4] = [
        |header| header.fill(0),
        |header| header[7] ^= 0xff,
        |header| header[10] ^= 0xff,
        |header| header[26] ^= 0xff,
    ];
    for (first, second) in (0..4).flat_map(|first| (0..4).map(move |second| (first, second))) {
        let (rig, _case) = (Rig::new(1), Case(format!("harms {first} and {second}")));
        write(&rig, &always(), 8, 200);
        rig.edit(&segment(0), |bytes| {
            harms[first](&mut bytes[200..261]);
            harms[second](&mut bytes[1000..1061]);
        });
        assert_eq!(refused(&rig, &rig.open(&always())), [1, 5]);
    }
}

#[test]
fn a_scrub_notices_a_segment_that_was_removed_while_it_was_open() {
    let (rig, config) = (Rig::new(1), config(FlushPolicy::ALWAYS, 600));
    write(&rig, &config, 8, 200);
    let log = rig.open(&config);
    assert!(refused(&rig, &log).is_empty());
    rig.drive.delete(segment(0));
    rig.wait(log.scrub(1)).unwrap();
    assert_eq!(refused(&rig, &log), [0, 1, 2]);
}

#[test]
fn a_log_that_reopens_without_a_crash_takes_nothing_that_it_wrote_for_torn() {
    for (truncates, flush) in [(false, FlushPolicy::ALWAYS), (true, FlushPolicy::NEVER)] {
        let rig = Rig::new(1);
        let log = rig.open(&config(flush, 1 << 20));
        rig.fill(&log, 8, 200);
        log.abandon();
        rig.outcome(log).unwrap();
        rig.edit(&segment(0), |bytes| bytes[400..600].fill(0));
        if truncates {
            rig.truncate(7);
        }
        let log = rig.open(&always());
        assert_eq!(log.ends().held, Offset(8 - i64::from(truncates)));
        assert_eq!(refused(&rig, &log), [2]);
    }
}

#[test]
fn either_copy_of_the_checkpoint_bounds_damage_and_restores_the_other() {
    for lost in [CHECKPOINT, CHECKPOINT_COPY] {
        let (rig, config) = (Rig::new(1), config(FlushPolicy::ALWAYS, 600));
        write(&rig, &config, 8, 200);
        rig.drive.delete(lost);
        rig.drive.delete(segment(0));
        rig.edit(&segment(3), |bytes| bytes[200..400].fill(0));
        let log = rig.open(&config);
        assert_eq!((log.ends().start, log.ends().held), (Offset(0), Offset(8)));
        assert_eq!(refused(&rig, &log), [0, 1, 2, 4]);
        rig.close(log);
        let [original, copy] = [CHECKPOINT, CHECKPOINT_COPY].map(|it| rig.drive.contents(it));
        assert!(original.is_some() && original == copy);
    }
}

#[test]
fn without_a_checkpoint_only_an_incomplete_last_batch_is_cut() {
    each_rig(1, |rig| {
        write(&rig, &always(), 5, 200);
        rig.lose_checkpoint();
        rig.edit(&segment(0), |bytes| bytes[300..302].fill(b'y'));
        assert_damaged(rig.try_open(NAME, &always()), &segment(0), 200);

        rig.edit(&segment(0), |bytes| {
            bytes[300..302].fill(b'x');
            bytes.truncate(950);
        });
        assert_eq!(rig.open(&always()).ends().held, Offset(4));
    });
}

#[test]
fn side_files_that_are_damaged_or_missing_are_rebuilt() {
    let harms: [fn(&Rig, &str); 4] = [
        |rig, path| rig.drive.delete(path),
        |rig, path| rig.edit(path, Vec::clear),
        |rig, path| rig.edit(path, |bytes| bytes.truncate(40)),
        |rig, path| rig.edit(path, |bytes| *bytes.iter_mut().nth_back(6).unwrap() ^= 2),
    ];
    let config = config(FlushPolicy::ALWAYS, 100_000);
    for path in [CHECKPOINT, INDEX, "/events-0/00000000000000000050.idx"] {
        for (number, harm) in harms.iter().enumerate() {
            each_rig(1, |rig| {
                let _case = Case(format!("harm {number} to {path}"));
                write(&rig, &config, 90, 2000);
                let intact = rig.drive.contents(path);
                harm(&rig, path);
                let log = rig.open(&config);
                assert_eq!(
                    (log.ends().held, log.epoch_at(Offset(89))),
                    (Offset(90), Some(EPOCH))
                );
                assert_indexed(&rig, &log, 50, 2000);
                rig.close(log);

                assert!(path == CHECKPOINT || rig.drive.contents(path) == intact);
                assert!(rig.bytes_read(|| rig.open(&config)).1 < 1000);
            });
        }
    }
}

#[test]
fn an_index_that_cannot_be_read_is_rebuilt() {
    each_rig(1, |rig| {
        let config = config(FlushPolicy::ALWAYS, 100_000);
        write(&rig, &config, 60, 2000);
        let log = rig.open(&config);
        rig.drive.fail_next(Operation::Read, Fault::Io);
        assert_indexed(&rig, &log, 50, 2000);
    });
}

#[test]
fn an_index_that_is_ahead_of_its_segment_is_not_trusted() {
    each_rig(1, |rig| {
        write(&rig, &always(), 100, 3000);
        let ahead = rig.drive.contents(INDEX).unwrap();
        rig.truncate(0);
        write(&rig, &always(), 100, 1700);
        rig.drive.overwrite(INDEX, ahead);
        assert_indexed(&rig, &rig.open(&always()), 100, 1700);
    });
}

#[test]
fn what_a_crash_left_over_is_cleared_away() {
    each_rig(1, |rig| {
        write(&rig, &always(), 1, 200);
        let names = rig.drive.names(FOLDER);
        for name in ["checkpoint.tmp", "00000000000000000077.idx"] {
            rig.drive.overwrite(format!("{FOLDER}/{name}"), vec![1]);
        }
        rig.open(&always());
        assert_eq!(rig.drive.names(FOLDER), names);
    });
}
