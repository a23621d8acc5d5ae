//! Recovery of segments, checkpoints and indexes. Besides what `Harmed::recover` checks, after decay:
//!
//! - Intact segments give every record, whatever became of the other files.
//! - Nothing that an intact checkpoint covers is cut, and the start moves only past deleted files.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use penstock_engine::Offset;
use penstock_fuzz::folder::Folder;
use penstock_fuzz::rig::NAME;
use penstock_fuzz::workload::{self, Written};

static FOLDERS: LazyLock<[Folder; 4]> = LazyLock::new(|| {
    [
        write(500, &[10; 8], 0),
        write(500, &[10; 7], 9),
        write(1 << 20, &[10; 3], 4),
        // Only a segment over 64 KiB has an index file.
        write(
            67_000,
            &[66_000, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10],
            3,
        ),
    ]
});

/// A log that was closed after batches of these sizes, and killed after `tail` more.
fn write(segment_bytes: u32, sizes: &[usize], tail: usize) -> Folder {
    let (rig, config) = (workload::rig(1, 0), workload::log_config(segment_bytes));
    let (mut written, log) = (Written::named(NAME), rig.open(&config));
    sizes.iter().for_each(|size| written.append(&log, *size));
    rig.hold(&log);
    rig.close(log);
    written.covered = sizes.len();
    let log = rig.open(&config);
    (0..tail).for_each(|_| written.append(&log, 10));
    rig.hold(&log);
    rig.drive.kill();
    Folder::of(&rig, vec![written], config)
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
    if harmed.has_intact(".log") {
        assert_eq!(outcome.unwrap().1.len(), written.batches.len());
    } else if let Ok((start, batches)) = outcome {
        let is_below = |path: &String| *path < penstock_fuzz::rig::segment(start.0);
        assert!(!(harmed.files.keys()).any(|path| path.ends_with(".log") && is_below(path)));
        if harmed.has_intact("checkpoint") {
            let end: Offset = batches.last().map_or(start, |last| last.next_offset());
            assert!(end >= written.batches[written.covered - 1].next_offset());
        }
    }
}
