//! What a start makes of a damaged journal.

use penstock_engine::disk::sim::Fault;
use penstock_engine::{Contents, Offset};

use super::{FOLDER, filled_file, journaled, open_logs, reopen, round};
use crate::damage::ranges;
use crate::fixture::*;

fn may_lack_records(fixture: &Fixture, name: &str) -> bool {
    match fixture.wait(fixture.store.inspect(name)).unwrap() {
        Contents::Log {
            may_lack_records, ..
        } => may_lack_records,
        other => panic!("{other:?}"),
    }
}

/// Starts again after damage to a journal whose three frames each have a record of the first log.
/// Its segment has kept only the record before those, and a second log is idle.
fn after_corruption(corruption: impl FnOnce(&mut [u8])) -> Fixture {
    let fixture = journaled(1, 8 << 20);
    let logs = open_logs(&fixture, 2);
    (0..3).for_each(|_| round(&fixture, &logs[..1], 300));
    fixture.drive.kill();
    fixture.edit(&segment(0), |bytes| bytes.truncate(200));
    fixture.edit(&filled_file(&fixture), |bytes| corruption(bytes));
    fixture.restart()
}

#[test]
fn a_changed_byte_costs_no_record() {
    for block in 0..=3 {
        for byte in [0, 9, 17, 21, 26, 40, 70, 200] {
            let fixture = after_corruption(|bytes| bytes[block * 4096 + byte] ^= 0x94);
            assert!(
                !may_lack_records(&fixture, NAME),
                "block {block}, byte {byte}"
            );
            assert_eq!(
                reopen(&fixture, NAME).unwrap().ends().log_end_offset,
                Offset(4)
            );
            assert_eq!(fixture.drive.names(FOLDER), [""; 0]);
        }
    }
}

#[test]
fn a_bad_last_frame_is_a_torn_write() {
    let fixture = after_corruption(|bytes| bytes[3 * 4096 + 200..][..8].fill(0xff));
    assert!(!may_lack_records(&fixture, NAME));
    assert_eq!(
        reopen(&fixture, NAME).unwrap().ends().log_end_offset,
        Offset(3)
    );
}

#[test]
fn sound_batches_are_salvaged_from_a_bad_frame_and_every_log_is_doubted_until_it_opens() {
    let zero_a_header: fn(&mut [u8]) = |bytes| bytes[2 * 4096..][..24].fill(0);
    let zero_the_label_too = |bytes: &mut [u8]| bytes[..4096 + 24].fill(0);
    for corruption in [zero_a_header, zero_the_label_too] {
        let fixture = after_corruption(corruption).cut_power();
        for (name, end) in [(NAME, 4), ("events-1", 0)] {
            assert!(may_lack_records(&fixture, name));
            assert_eq!(
                reopen(&fixture, name).unwrap().ends().log_end_offset,
                Offset(end)
            );
            assert!(!may_lack_records(&fixture, name));
        }
        let fixture = fixture.kill();
        assert!(!may_lack_records(&fixture, NAME));
        assert!(fixture.drive.names(FOLDER)[0].ends_with(".damaged"));
    }
}

#[test]
fn a_log_without_peers_loses_only_the_batches_of_the_bad_frames() {
    // Frame `n` has offset `n`.
    for lost in [&[1][..], &[2, 3], &[2, 5], &[1, 2, 6]] {
        let fixture = journaled(1, 8 << 20);
        let logs = open_logs(&fixture, 1);
        (0..7).for_each(|_| round(&fixture, &logs, 300));
        fixture.drive.kill();
        let whole = fixture.drive.contents(segment(0)).unwrap();
        fixture.edit(&segment(0), |bytes| bytes.truncate(200));
        fixture.edit(&filled_file(&fixture), |bytes| {
            (lost.iter()).for_each(|frame| bytes[frame * 4096..][..4096].fill(0));
        });
        let fixture = fixture.restart();
        fixture
            .wait(fixture.store.keep_journaled(NAME, TOPIC))
            .unwrap();

        let fixture = fixture.cut_power();
        let log = reopen(&fixture, NAME).unwrap();
        assert_eq!(log.ends().log_end_offset, Offset(8));
        let damaged = log
            .damage()
            .into_iter()
            .flat_map(|it| it.from.0..it.until.0);
        assert_eq!(Vec::from_iter(damaged.map(|offset| offset as usize)), lost);
        let kept = fixture.drive.contents(segment(0)).unwrap();
        for offset in (1..8).filter(|offset| !lost.contains(offset)) {
            let batch = offset * 300 - 100..offset * 300 + 200;
            assert_eq!(kept[batch.clone()], whole[batch]);
        }
    }
}

#[test]
fn a_fault_during_a_replay_never_hides_the_damage() {
    for step in 0..60 {
        let fixture = journaled(step, 8 << 20);
        let logs = open_logs(&fixture, 2);
        (0..3).for_each(|_| round(&fixture, &logs, 300));
        fixture.drive.kill();
        fixture.edit(&filled_file(&fixture), |bytes| bytes[4096..8192].fill(0));
        fixture
            .drive
            .fail_step(fixture.drive.counts().steps + step, Fault::Io);
        let fixture = fixture.restart();
        fixture.drive.forget_faults();
        let fixture = fixture.cut_power();
        assert!(may_lack_records(&fixture, NAME) && may_lack_records(&fixture, "events-1"));
    }
}

#[test]
fn a_damaged_entry_that_still_names_its_offsets_keeps_them_from_being_given_out_again() {
    let fixture = journaled(1, 8 << 20);
    let logs = open_logs(&fixture, 2);
    round(&fixture, &logs[..1], 300);
    round(&fixture, &logs[1..], 300);
    fixture.drive.kill();
    fixture.edit(&segment(0), |bytes| bytes.truncate(200));
    fixture.edit(&filled_file(&fixture), |bytes| {
        bytes[4096 + 200..][..8].fill(7)
    });
    let log = reopen_alone(&fixture.restart());
    assert_eq!(
        (log.ends().log_end_offset, ranges(&log)),
        (Offset(2), vec![1..2])
    );
}

#[test]
fn the_batches_of_an_entry_are_salvaged_on_both_sides_of_a_blank_sector() {
    let fixture = journaled(1, 8 << 20);
    let logs = open_logs(&fixture, 2);
    fixture.fill(&logs[0], 8, 300);
    round(&fixture, &logs[1..], 300);
    fixture.drive.kill();
    fixture.edit(&segment(0), |bytes| bytes.truncate(200));
    fixture.edit(&filled_file(&fixture), |bytes| {
        bytes[4096 + 512..][..512].fill(0)
    });
    let log = reopen_alone(&fixture.restart());
    assert_eq!(
        (log.ends().log_end_offset, ranges(&log)),
        (Offset(9), vec![2..5])
    );
}

#[test]
fn an_unreadable_block_costs_at_most_its_own_entries() {
    // Block 0 is the label, block `n` has offset `n`, and block 9 is unused.
    for (block, end, lost) in [(0, 4, 0), (2, 4, 1), (3, 3, 0), (9, 4, 0)] {
        let (fixture, _case) = (journaled(1, 8 << 20), Case(format!("block {block}")));
        let logs = open_logs(&fixture, 1);
        (0..3).for_each(|_| round(&fixture, &logs, 300));
        fixture.drive.kill();
        fixture.edit(&segment(0), |bytes| bytes.truncate(200));
        fixture
            .drive
            .spoil(filled_file(&fixture), block * 4096 + 100);
        let fixture = fixture.restart();
        assert_eq!(may_lack_records(&fixture, NAME), [2, 3].contains(&block));
        let log = reopen_alone(&fixture);
        assert_eq!(
            (log.ends().log_end_offset.0, ranges(&log).len()),
            (end, lost)
        );
    }
}

#[test]
fn entries_after_a_fault_in_a_segment_show_that_it_is_damage() {
    let fixture = journaled(1, 8 << 20);
    let logs = open_logs(&fixture, 2);
    (0..3).for_each(|_| round(&fixture, &logs, 300));
    fixture.drive.kill();
    fixture.lose_hints();
    // The one record that was synced in place.
    fixture.edit(&segment(0), |bytes| bytes[..200].fill(0));
    let fixture = fixture.restart();
    assert!(may_lack_records(&fixture, NAME) && !may_lack_records(&fixture, "events-1"));
    let log = reopen_alone(&fixture);
    assert_eq!(
        (log.ends().log_end_offset, ranges(&log)),
        (Offset(4), vec![0..1])
    );
}

#[test]
fn a_bad_last_frame_gives_its_sound_entries_but_none_that_mixes_two_fillings() {
    // With the larger size, a sector ends within the start of the second entry.
    for (size, expected) in [(200, 1), (415, 0)] {
        let fixture = journaled(1, 8 << 20);
        let logs = open_logs(&fixture, 3);
        fixture.drive.configure(|disk| disk.delay = ms(1)..=ms(1));
        fixture.drive.configure(|disk| disk.short_chance = 0.0);
        round(&fixture, &logs, size);
        // The first log has a frame to itself, and the others share the next.
        assert_eq!(fixture.store.counters().journal_writes, 2);
        fixture.drive.kill();
        let names = ["events-1", "events-2"];
        for name in names {
            fixture.edit(&segment(0).replace(NAME, name), Vec::clear);
        }
        fixture.edit(&filled_file(&fixture), |bytes| {
            bytes[8192 + 150..][..8].fill(7)
        });
        let fixture = fixture.restart();
        assert!(!may_lack_records(&fixture, NAME));
        let ends = names.map(|name| reopen(&fixture, name).unwrap().ends().log_end_offset.0);
        assert_eq!(ends.iter().sum::<i64>(), expected);
    }
}

/// Opens the first log as an only replica does.
fn reopen_alone(fixture: &Fixture) -> Running {
    fixture
        .wait(fixture.store.keep_journaled(NAME, TOPIC))
        .unwrap();
    reopen(fixture, NAME).unwrap()
}
