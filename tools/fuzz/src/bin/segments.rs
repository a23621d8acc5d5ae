//! Recovery of segments, checkpoints and indexes. Besides what `Harmed::recover` checks, after decay:
//!
//! - Intact segments give every record, whatever became of the other files.
//! - A log with an intact checkpoint keeps its start and all that the checkpoint covers, and stays
//!   closed only if its active segment is short or gone.
//! - Without one, the start moves only past deleted files.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use penstock_engine::Offset;
use penstock_engine::format::Batch;
use penstock_fuzz::checksums;
use penstock_fuzz::fixture::{NAME, segment};
use penstock_fuzz::folder::{Folder, Harmed};
use penstock_fuzz::workload::{self, Written};

static FOLDERS: LazyLock<[Folder; 5]> = LazyLock::new(|| {
    [
        write(500, &[10; 8], 0),
        write(500, &[10; 7], 9),
        write(1 << 20, &[10; 3], 4),
        // A segment over 64 KiB has an index file, with transactions or without.
        write(
            67_000,
            &[66_000, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10],
            3,
        ),
        write_damaged(),
    ]
});

/// A log that was closed after batches of these sizes, and killed after `tail` more.
fn write(segment_bytes: u32, sizes: &[usize], tail: usize) -> Folder {
    let (fixture, config) = (workload::fixture(1, 0), workload::log_config(segment_bytes));
    let (mut written, log) = (Written::named(NAME), fixture.open(&config));
    sizes.iter().for_each(|size| written.append(&log, *size));
    fixture.hold(&log);
    fixture.close(log);
    written.covered = sizes.len();
    let log = fixture.open(&config);
    (0..tail).for_each(|_| written.append(&log, 10));
    fixture.hold(&log);
    fixture.drive.kill();
    Folder::of(&fixture, vec![written], config)
}

/// A closed log whose checkpoint has two damaged ranges, one of them a marker, and half a scrub.
fn write_damaged() -> Folder {
    let (fixture, config) = (workload::fixture(1, 0), workload::log_config(700));
    let (mut written, log) = (Written::named(NAME), fixture.open(&config));
    (0..12).for_each(|_| written.append(&log, 10));
    fixture.hold(&log);
    fixture.edit(&segment(0), |bytes| {
        let batches = checksums::batches(bytes);
        bytes[batches[1].end - 2] ^= 1;
        bytes[batches[3].end - 2] ^= 1;
    });
    fixture.wait(log.scrub(u32::MAX)).unwrap();
    assert_eq!(log.damage().len(), 2);
    fixture.close(log);
    (written.covered, written.is_damaged) = (12, true);
    Folder::of(&fixture, vec![written], config)
}

/// Whether the segment that the checkpoint ends in still has all that was synced.
fn has_covered_end(harmed: &Harmed, written: &Written) -> bool {
    let covered = &written.batches[..written.covered];
    let is_first = |it: &&Batch| (harmed.original.files).contains_key(&segment(it.base_offset().0));
    let base = covered.iter().rfind(is_first).unwrap().base_offset();
    let in_it = covered.iter().filter(|it| it.base_offset() >= base);
    let file = harmed.files.get(&segment(base.0));
    file.is_some_and(|bytes| bytes.len() >= in_it.map(Batch::size).sum())
}

fuzz_target!(init: penstock_fuzz::sow(Folder::seeds(&*FOLDERS)), |input: &[u8]| check(input));

fn check(input: &[u8]) {
    let Some(harmed) = Folder::harm(&*FOLDERS, input) else {
        return;
    };
    let (outcome, written) = (harmed.recover().remove(0), &harmed.original.logs[0]);
    if harmed.is_forged {
        return;
    }
    let has_checkpoint = harmed.has_intact("checkpoint");
    if harmed.has_intact(".log") && !written.is_damaged {
        assert_eq!(outcome.unwrap().batches.len(), written.batches.len());
    } else if has_checkpoint && has_covered_end(&harmed, written) {
        let offsets = outcome.unwrap().offsets;
        assert_eq!(offsets.start, Offset(0));
        assert!(offsets.end >= written.batches[written.covered - 1].next_offset());
    } else if let Ok(read) = outcome {
        assert!(!has_checkpoint, "a log that has lost its end is open");
        let is_below = |path: &String| *path < segment(read.offsets.start.0);
        assert!(!(harmed.files.keys()).any(|path| path.ends_with(".log") && is_below(path)));
    }
}
