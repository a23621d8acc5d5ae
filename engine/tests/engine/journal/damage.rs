//! What a start makes of a damaged journal.

use penstock_engine::disk::sim::Fault;
use penstock_engine::{Contents, Offset};

use super::{FOLDER, filled_file, journaled, open_logs, reopen, round};
use crate::damage::ranges;
use crate::rig::*;

fn may_lack_records(rig: &Rig, name: &str) -> bool {
    match rig.wait(rig.store.inspect(name)).unwrap() {
        Contents::Log {
            may_lack_records, ..
        } => may_lack_records,
        other => panic!("{other:?}"),
    }
}

/// Starts again after harm to a journal whose three frames each have a record of the first log. Its
/// segment has kept only the record before those, and a second log is idle.
fn after_harm(harm: impl FnOnce(&mut [u8])) -> Rig {
    let rig = journaled(1, 8 << 20);
    let logs = open_logs(&rig, 2);
    (0..3).for_each(|_| round(&rig, &logs[..1], 300));
    rig.drive.kill();
    rig.edit(&segment(0), |bytes| bytes.truncate(200));
    rig.edit(&filled_file(&rig), |bytes| harm(bytes));
    rig.restart()
}

#[test]
fn a_changed_byte_costs_no_record() {
    for block in 0..=3 {
        for byte in [0, 9, 17, 21, 26, 40, 70, 200] {
            let rig = after_harm(|bytes| bytes[block * 4096 + byte] ^= 0x94);
            assert!(!may_lack_records(&rig, NAME), "block {block}, byte {byte}");
            assert_eq!(reopen(&rig, NAME).unwrap().ends().log_end_offset, Offset(4));
            assert_eq!(rig.drive.names(FOLDER), [""; 0]);
        }
    }
}

#[test]
fn a_bad_last_frame_is_a_torn_write() {
    let rig = after_harm(|bytes| bytes[3 * 4096 + 200..][..8].fill(0xff));
    assert!(!may_lack_records(&rig, NAME));
    assert_eq!(reopen(&rig, NAME).unwrap().ends().log_end_offset, Offset(3));
}

#[test]
fn sound_batches_are_salvaged_from_a_bad_frame_and_every_log_is_doubted_until_it_opens() {
    let zero_a_header: fn(&mut [u8]) = |bytes| bytes[2 * 4096..][..24].fill(0);
    let zero_the_label_too = |bytes: &mut [u8]| bytes[..4096 + 24].fill(0);
    for harm in [zero_a_header, zero_the_label_too] {
        let rig = after_harm(harm).cut_power();
        for (name, end) in [(NAME, 4), ("events-1", 0)] {
            assert!(may_lack_records(&rig, name));
            assert_eq!(
                reopen(&rig, name).unwrap().ends().log_end_offset,
                Offset(end)
            );
            assert!(!may_lack_records(&rig, name));
        }
        let rig = rig.kill();
        assert!(!may_lack_records(&rig, NAME));
        assert!(rig.drive.names(FOLDER)[0].ends_with(".damaged"));
    }
}

#[test]
fn a_log_without_peers_loses_only_the_batches_of_the_bad_frames() {
    // Frame `n` has offset `n`.
    for lost in [&[1][..], &[2, 3], &[2, 5], &[1, 2, 6]] {
        let rig = journaled(1, 8 << 20);
        let logs = open_logs(&rig, 1);
        (0..7).for_each(|_| round(&rig, &logs, 300));
        rig.drive.kill();
        let whole = rig.drive.contents(segment(0)).unwrap();
        rig.edit(&segment(0), |bytes| bytes.truncate(200));
        rig.edit(&filled_file(&rig), |bytes| {
            (lost.iter()).for_each(|frame| bytes[frame * 4096..][..4096].fill(0));
        });
        let rig = rig.restart();
        rig.wait(rig.store.keep_journaled(NAME, TOPIC)).unwrap();

        let rig = rig.cut_power();
        let log = reopen(&rig, NAME).unwrap();
        assert_eq!(log.ends().log_end_offset, Offset(8));
        let damaged = log
            .damage()
            .into_iter()
            .flat_map(|it| it.from.0..it.until.0);
        assert_eq!(Vec::from_iter(damaged.map(|offset| offset as usize)), lost);
        let kept = rig.drive.contents(segment(0)).unwrap();
        for offset in (1..8).filter(|offset| !lost.contains(offset)) {
            let batch = offset * 300 - 100..offset * 300 + 200;
            assert_eq!(kept[batch.clone()], whole[batch]);
        }
    }
}

#[test]
fn a_fault_during_a_replay_never_hides_the_damage() {
    for step in 0..60 {
        let rig = journaled(step, 8 << 20);
        let logs = open_logs(&rig, 2);
        (0..3).for_each(|_| round(&rig, &logs, 300));
        rig.drive.kill();
        rig.edit(&filled_file(&rig), |bytes| bytes[4096..8192].fill(0));
        rig.drive
            .fail_step(rig.drive.counts().steps + step, Fault::Io);
        let rig = rig.restart();
        rig.drive.forget_faults();
        let rig = rig.cut_power();
        assert!(may_lack_records(&rig, NAME) && may_lack_records(&rig, "events-1"));
    }
}

#[test]
fn a_damaged_entry_that_still_names_its_offsets_keeps_them_from_being_given_out_again() {
    let rig = journaled(1, 8 << 20);
    let logs = open_logs(&rig, 2);
    round(&rig, &logs[..1], 300);
    round(&rig, &logs[1..], 300);
    rig.drive.kill();
    rig.edit(&segment(0), |bytes| bytes.truncate(200));
    rig.edit(&filled_file(&rig), |bytes| bytes[4096 + 200..][..8].fill(7));
    let log = reopen_alone(&rig.restart());
    assert_eq!(
        (log.ends().log_end_offset, ranges(&log)),
        (Offset(2), vec![1..2])
    );
}

#[test]
fn the_batches_of_an_entry_are_salvaged_on_both_sides_of_a_blank_sector() {
    let rig = journaled(1, 8 << 20);
    let logs = open_logs(&rig, 2);
    rig.fill(&logs[0], 8, 300);
    round(&rig, &logs[1..], 300);
    rig.drive.kill();
    rig.edit(&segment(0), |bytes| bytes.truncate(200));
    rig.edit(&filled_file(&rig), |bytes| {
        bytes[4096 + 512..][..512].fill(0)
    });
    let log = reopen_alone(&rig.restart());
    assert_eq!(
        (log.ends().log_end_offset, ranges(&log)),
        (Offset(9), vec![2..5])
    );
}

#[test]
fn an_unreadable_block_costs_at_most_its_own_entries() {
    // Block 0 is the label, block `n` has offset `n`, and block 9 is unused.
    for (block, end, lost) in [(0, 4, 0), (2, 4, 1), (3, 3, 0), (9, 4, 0)] {
        let (rig, _case) = (journaled(1, 8 << 20), Case(format!("block {block}")));
        let logs = open_logs(&rig, 1);
        (0..3).for_each(|_| round(&rig, &logs, 300));
        rig.drive.kill();
        rig.edit(&segment(0), |bytes| bytes.truncate(200));
        rig.drive.spoil(filled_file(&rig), block * 4096 + 100);
        let rig = rig.restart();
        assert_eq!(may_lack_records(&rig, NAME), [2, 3].contains(&block));
        let log = reopen_alone(&rig);
        assert_eq!(
            (log.ends().log_end_offset.0, ranges(&log).len()),
            (end, lost)
        );
    }
}

#[test]
fn entries_after_a_fault_in_a_segment_show_that_it_is_damage() {
    let rig = journaled(1, 8 << 20);
    let logs = open_logs(&rig, 2);
    (0..3).for_each(|_| round(&rig, &logs, 300));
    rig.drive.kill();
    rig.lose_hints();
    // The one record that was synced in place.
    rig.edit(&segment(0), |bytes| bytes[..200].fill(0));
    let rig = rig.restart();
    assert!(may_lack_records(&rig, NAME) && !may_lack_records(&rig, "events-1"));
    let log = reopen_alone(&rig);
    assert_eq!(
        (log.ends().log_end_offset, ranges(&log)),
        (Offset(4), vec![0..1])
    );
}

#[test]
fn a_bad_last_frame_gives_its_sound_entries_but_none_that_mixes_two_fillings() {
    // With the larger size, a sector ends within the start of the second entry.
    for (size, expected) in [(200, 1), (415, 0)] {
        let rig = journaled(1, 8 << 20);
        let logs = open_logs(&rig, 3);
        rig.drive.configure(|disk| disk.delay = ms(1)..=ms(1));
        rig.drive.configure(|disk| disk.short_chance = 0.0);
        round(&rig, &logs, size);
        // The first log has a frame to itself, and the others share the next.
        assert_eq!(rig.store.counters().journal_writes, 2);
        rig.drive.kill();
        let names = ["events-1", "events-2"];
        for name in names {
            rig.edit(&segment(0).replace(NAME, name), Vec::clear);
        }
        rig.edit(&filled_file(&rig), |bytes| bytes[8192 + 150..][..8].fill(7));
        let rig = rig.restart();
        assert!(!may_lack_records(&rig, NAME));
        let ends = names.map(|name| reopen(&rig, name).unwrap().ends().log_end_offset.0);
        assert_eq!(ends.iter().sum::<i64>(), expected);
    }
}

/// Opens the first log as an only replica does.
fn reopen_alone(rig: &Rig) -> Running {
    rig.wait(rig.store.keep_journaled(NAME, TOPIC)).unwrap();
    reopen(rig, NAME).unwrap()
}
