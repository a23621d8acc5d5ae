//! The journal's replay after a power cut. Besides what `Harmed::recover` checks, after decay:
//!
//! - Only damage to its frames lets a journal keep a log closed, and the error then says so.
//! - With no other harm than to bytes outside the frames, every acknowledged record is there.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use penstock_engine::Error;
use penstock_fuzz::checksums::{self, LABEL_BYTES};
use penstock_fuzz::fixture::{NAME, ms};
use penstock_fuzz::folder::{Folder, Harmed};
use penstock_fuzz::workload::{self, Written};

static FOLDERS: LazyLock<[Folder; 4]> = LazyLock::new(|| {
    [
        write(1, 4, 10, false),
        // Both files fill, so that frames of an earlier lap lie behind the last.
        write(2, 11, 10, false),
        // Frames of more than a block.
        write(3, 3, 3000, false),
        write(4, 4, 10, true),
    ]
});

/// Two logs that lost power after these rounds. A truncation half-way voids one's entries.
fn write(seed: u64, rounds: usize, value_bytes: usize, truncates: bool) -> Folder {
    let (fixture, config) = (
        workload::fixture(seed, 48 << 10),
        workload::log_config(7000),
    );
    let mut written = vec![Written::named(NAME), Written::named("events-1")];
    let open = |it: &Written| fixture.try_open(&it.name, &config).unwrap();
    let mut logs: Vec<_> = written.iter().map(open).collect();
    for round in 0..=rounds {
        for (written, log) in written.iter_mut().zip(&logs) {
            written.append(log, value_bytes);
        }
        logs.iter().for_each(|log| fixture.hold(log));
        // The first append has the journal made.
        fixture.sleep(ms(100));
        if truncates && round == rounds / 2 {
            fixture.close(logs.remove(0));
            fixture.truncate(written[0].batches[1].base_offset().0);
            written[0].batches.truncate(1);
            logs.insert(0, open(&written[0]));
        }
    }
    fixture.drive.cut_power();
    let folder = Folder::of(&fixture, written, config);
    let has_frames = |(path, bytes): (&String, &Vec<u8>)| {
        path.ends_with(".jnl") && !checksums::frames(bytes).is_empty()
    };
    assert!(folder.files.iter().any(has_frames));
    folder
}

fuzz_target!(init: penstock_fuzz::sow(Folder::seeds(&*FOLDERS)), |input: &[u8]| check(input));

fn has_intact_frames(harmed: &Harmed) -> bool {
    let is_intact = |(path, original): (&String, &Vec<u8>)| {
        let mut ranges = std::iter::once(0..LABEL_BYTES).chain(checksums::frames(original));
        let now = harmed.files.get(path);
        now.is_some_and(|now| ranges.all(|range| now.get(range.clone()) == original.get(range)))
    };
    (harmed.original.files.iter())
        .filter(|(path, _)| path.ends_with(".jnl"))
        .all(is_intact)
}

fn check(input: &[u8]) {
    let Some(harmed) = Folder::harm(&*FOLDERS, input) else {
        return;
    };
    let outcomes = harmed.recover();
    if harmed.is_forged {
        return;
    }
    let has_intact_frames = has_intact_frames(&harmed);
    for (outcome, written) in outcomes.into_iter().zip(&harmed.original.logs) {
        if harmed.has_intact(&written.name) {
            if !has_intact_frames && matches!(outcome, Err(Error::JournalDamaged { .. })) {
                continue;
            }
            let batches = outcome.unwrap().batches;
            assert!(!has_intact_frames || batches.len() == written.batches.len());
        }
    }
}
