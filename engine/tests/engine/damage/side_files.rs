//! Indexes and checkpoints that are damaged, missing or stale are rebuilt from the segments.

use penstock_engine::disk::sim::{Fault, Operation};
use penstock_engine::{FlushPolicy, Offset, ReadLimit};

use super::{always, write};
use crate::fixture::*;

const INDEX: &str = "/events-0/00000000000000000000.idx";

/// Checks that reads from many offsets start at the right batch, in a log of equal batches.
fn assert_indexed(fixture: &Fixture, log: &Running, per_segment: i64, size: u64) {
    for offset in (0..log.ends().held.0).step_by(7) {
        let slice = fixture.wait(log.read(Offset(offset), END, ReadLimit::AtLeastOneBatch(1)));
        assert_eq!(
            slice.unwrap().unwrap().position,
            (offset % per_segment) as u64 * size
        );
    }
}

#[test]
fn side_files_that_are_damaged_or_missing_are_rebuilt() {
    let corruptions: [fn(&Fixture, &str); 4] = [
        |fixture, path| fixture.drive.delete(path),
        |fixture, path| fixture.edit(path, Vec::clear),
        |fixture, path| fixture.edit(path, |bytes| bytes.truncate(40)),
        |fixture, path| fixture.edit(path, |bytes| *bytes.iter_mut().nth_back(6).unwrap() ^= 2),
    ];
    let config = config(FlushPolicy::ALWAYS, 100_000);
    for path in [CHECKPOINT, INDEX, "/events-0/00000000000000000050.idx"] {
        for (number, corruption) in corruptions.iter().enumerate() {
            each_fixture(1, |fixture| {
                let _case = Case(format!("harm {number} to {path}"));
                write(&fixture, &config, 90, 2000);
                let intact = fixture.drive.contents(path);
                corruption(&fixture, path);
                let log = fixture.open(&config);
                assert_eq!(
                    (log.ends().held, log.epoch_at(Offset(89))),
                    (Offset(90), Some(EPOCH))
                );
                assert_indexed(&fixture, &log, 50, 2000);
                fixture.close(log);

                assert!(path == CHECKPOINT || fixture.drive.contents(path) == intact);
                assert!(fixture.bytes_read(|| fixture.open(&config)).1 < 1000);
            });
        }
    }
}

#[test]
fn an_index_that_cannot_be_read_is_rebuilt() {
    each_fixture(1, |fixture| {
        let config = config(FlushPolicy::ALWAYS, 100_000);
        write(&fixture, &config, 60, 2000);
        let log = fixture.open(&config);
        fixture.drive.fail_next(Operation::Read, Fault::Io);
        assert_indexed(&fixture, &log, 50, 2000);
    });
}

#[test]
fn an_index_that_is_ahead_of_its_segment_is_not_trusted() {
    each_fixture(1, |fixture| {
        write(&fixture, &always(), 100, 3000);
        let ahead = fixture.drive.contents(INDEX).unwrap();
        fixture.truncate(0);
        write(&fixture, &always(), 100, 1700);
        fixture.drive.overwrite(INDEX, ahead);
        assert_indexed(&fixture, &fixture.open(&always()), 100, 1700);
    });
}
