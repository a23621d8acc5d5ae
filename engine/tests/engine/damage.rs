//! What recovery reads, what it cuts, what it refuses to cut, and what it rebuilds.

use penstock_engine::disk::sim::{Fault, Operation};
use penstock_engine::{Error, FlushPolicy, LogConfig, Offset, ReadLimit};

use crate::batches::patched;
use crate::rig::*;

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
fn above_the_mark_the_log_is_cut_at_the_first_bad_batch() {
    for byte in FLIPPED_BYTES {
        each_rig(1, |rig| {
            let _case = Case(format!("byte {byte}"));
            write(&rig, &always(), 2, 200);
            rig.fill(&rig.open(&always()), 4, 200);
            let rig = rig.kill();
            rig.edit(&segment(0), |bytes| bytes[600 + byte] ^= 4);
            assert_eq!(rig.open(&always()).ends().held, Offset(3));
            assert_eq!(rig.drive.contents(segment(0)).unwrap().len(), 600);
        });
    }
}

#[test]
fn an_epoch_that_goes_back_above_the_mark_is_a_bad_batch() {
    each_rig(1, |rig| {
        rig.fill(&rig.open(&always()), 4, 200);
        let rig = rig.kill();
        rig.edit(&segment(0), |bytes| bytes[400 + 15] -= 1);
        assert_eq!(rig.open(&always()).ends().held, Offset(2));
    });
}

#[test]
fn below_the_mark_damage_is_named_and_nothing_is_cut_while_other_logs_serve() {
    for byte in FLIPPED_BYTES {
        each_rig(1, |rig| {
            let _case = Case(format!("byte {byte}"));
            write(&rig, &always(), 5, 200);
            rig.edit(&segment(0), |bytes| bytes[400 + byte] ^= 4);
            let damaged = rig.drive.contents(segment(0));
            assert_damaged(rig.try_open(NAME, &always()), &segment(0), 400);
            assert_eq!(rig.drive.contents(segment(0)), damaged);
            rig.fill(&rig.try_open("events-1", &always()).unwrap(), 1, 200);
        });
    }
}

#[test]
fn a_segment_that_ends_at_another_offset_than_its_checkpoint_says_is_damaged() {
    // Gives the second batch a last offset delta of 5, and a checksum to match.
    let stretch = |bytes: &mut Vec<u8>| {
        let batch = patched(&bytes[200..], 23, &5i32.to_be_bytes());
        bytes[200..].copy_from_slice(&batch);
    };
    each_rig(1, |rig| {
        let config = config(FlushPolicy::ALWAYS, 400);
        write(&rig, &config, 4, 200);
        rig.edit(&segment(0), stretch);
        let log = rig.open(&config);
        let read = rig.wait(log.read(Offset(1), END, ReadLimit::Strict(1000)));
        assert!(matches!(read, Err(Error::Stopped)));
        assert_damaged(rig.outcome(log), &segment(0), 400);

        rig.edit(&segment(2), stretch);
        assert_damaged(rig.try_open(NAME, &config), &segment(2), 400);
    });
}

#[test]
fn damage_that_a_look_up_meets_stops_the_log() {
    // The checksum leaves these out, so a consumer couldn't tell.
    for byte in [7, 8, 15] {
        each_rig(1, |rig| {
            write(&rig, &always(), 100, 1000);
            rig.edit(&segment(0), |bytes| bytes[6000 + byte] ^= 4);
            let log = rig.open(&always());
            let read = rig.wait(log.read(Offset(7), END, ReadLimit::Strict(1000)));
            assert!(matches!(read, Err(Error::Stopped)), "byte {byte}");
            assert_damaged(rig.outcome(log), &segment(0), 6000);
        });
    }
}

#[test]
fn a_synced_segment_that_is_short_long_or_missing_is_damage() {
    let config = config(FlushPolicy::ALWAYS, 400);
    let cases = [
        (4, Some(200), 200),
        (2, Some(399), 399),
        (2, Some(401), 400),
        (2, None, 0),
        (4, None, 0),
    ];
    for (base, size, position) in cases {
        each_rig(1, |rig| {
            write(&rig, &config, 6, 200);
            match size {
                Some(size) => rig.edit(&segment(base), |bytes| bytes.resize(size, 0)),
                None => rig.drive.delete(segment(base)),
            }
            assert_damaged(rig.try_open(NAME, &config), &segment(base), position);
        });
    }
}

#[test]
fn without_a_checkpoint_only_an_incomplete_last_batch_is_cut() {
    each_rig(1, |rig| {
        write(&rig, &always(), 5, 200);
        rig.drive.delete(CHECKPOINT);
        rig.edit(&segment(0), |bytes| bytes[300] ^= 1);
        assert_damaged(rig.try_open(NAME, &always()), &segment(0), 200);

        rig.edit(&segment(0), |bytes| {
            bytes[300] ^= 1;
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
