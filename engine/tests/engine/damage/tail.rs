//! Faults beyond the checkpoint after a crash: which are damage, and which are cut as torn writes.

use penstock_engine::{FlushPolicy, Offset};

use super::{always, refused, write};
use crate::rig::*;

/// A killed process's log of six batches. Nothing shows that the last four were ever synced.
fn with_unsynced_tail() -> Rig {
    let rig = Rig::new(1);
    write(&rig, &always(), 2, 200);
    rig.fill(&rig.open(&roomy(FlushPolicy::NEVER)), 4, 200);
    rig.kill()
}

/// The contents of the files that keep the sound batches of torn tails.
fn cut_files(rig: &Rig) -> Vec<Vec<u8>> {
    let names = rig.drive.names(FOLDER).into_iter();
    let cut = names.filter(|name| name.ends_with(".cut"));
    let contents = cut.map(|name| rig.drive.contents(format!("{FOLDER}/{name}")));
    contents.flatten().collect()
}

#[test]
fn the_log_is_cut_at_the_first_batch_that_may_be_torn_and_later_ones_are_kept_beside_it() {
    // A batch's base offset, length, leader epoch and magic, and the end of its sector.
    for bytes_lost in [7..8, 11..12, 15..16, 16..17, 100..424] {
        let (rig, _case) = (with_unsynced_tail(), Case(format!("bytes {bytes_lost:?}")));
        rig.edit(&segment(0), |bytes| {
            bytes[600..][bytes_lost.clone()].fill(0)
        });
        let before = rig.drive.contents(segment(0)).unwrap();
        assert_eq!(rig.open(&always()).ends().held, Offset(3));
        let rig = rig.cut_power();
        assert_eq!(rig.drive.contents(segment(0)).unwrap().len(), 600);
        match bytes_lost.len() {
            1 => assert!(cut_files(&rig)[0].ends_with(&before[800..])),
            _ => assert_eq!(cut_files(&rig), [[0; 0]; 0]),
        }
    }
}

#[test]
fn a_cut_tail_is_kept_until_the_log_starts_after_it() {
    let rig = with_unsynced_tail();
    rig.edit(&segment(0), |bytes| bytes[400..512].fill(0));
    for (start, files) in [(2, 1), (3, 0)] {
        let log = rig.open(&always());
        rig.fill(&log, 1, 200);
        log.delete_before(Offset(start));
        rig.close(log);
        rig.close(rig.open(&always()));
        assert_eq!(cut_files(&rig).len(), files);
    }
}

#[test]
fn a_changed_byte_costs_only_its_batch_above_the_mark_or_without_one() {
    // In each field of a middle batch's header and in its record, and in the last batch.
    let middle = [0, 7, 8, 11, 12, 15, 16, 20, 23, 26, 100].map(|byte| (3, byte));
    for (offset, byte) in middle
        .into_iter()
        .chain([7, 10, 16, 100].map(|byte| (4, byte)))
    {
        for has_checkpoint in [true, false] {
            let _case = Case(format!("byte {byte} of {offset}"));
            let rig = with_unsynced_tail();
            rig.edit(&segment(0), |bytes| {
                bytes.truncate(1000);
                bytes[offset * 200 + byte] ^= 0xc5;
            });
            if !has_checkpoint {
                rig.lose_checkpoint();
            }
            let log = rig.open(&always());
            assert_eq!(
                (log.ends().held, refused(&rig, &log)),
                (Offset(5), vec![offset as i64])
            );
        }
    }
}

#[test]
fn an_epoch_that_goes_back_above_the_mark_is_a_bad_batch() {
    let rig = with_unsynced_tail();
    rig.edit(&segment(0), |bytes| bytes[1000 + 15] -= 1);
    assert_eq!(rig.open(&always()).ends().held, Offset(5));
}
