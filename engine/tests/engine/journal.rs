//! The journal: what it saves, and what a replay may and may not bring back.
//! `crashes` has it under every mishap at every step.

mod damage;

use penstock_engine::disk::sim::{Fault, Operation};
use penstock_engine::{Error, FlushPolicy, Offset};

use crate::rig::*;

const FOLDER: &str = "/journal";

fn journaled(seed: u64, bytes: u64) -> Rig {
    Rig::with(seed, |config| config.journal_bytes = bytes)
}

/// Opens logs that sync everything. The first has one record, which has had the journal made.
fn open_logs(rig: &Rig, count: usize) -> Vec<Running> {
    let open = |at| rig.try_open(&format!("events-{at}"), &roomy(FlushPolicy::ALWAYS));
    let logs: Vec<_> = (0..count).map(|at| open(at).unwrap()).collect();
    rig.fill(&logs[0], 1, 200);
    rig.sleep(ms(100));
    assert_eq!(rig.drive.names(FOLDER).len(), 2);
    logs
}

fn round(rig: &Rig, logs: &[Running], size: usize) {
    logs.iter().for_each(|log| _ = log.put(sized(size)));
    logs.iter().for_each(|log| rig.hold(log));
}

fn reopen(rig: &Rig, name: &str) -> Result<Running, Error> {
    rig.try_open(name, &roomy(FlushPolicy::ALWAYS))
}

/// The journal file that has frames.
fn filled_file(rig: &Rig) -> String {
    let paths = rig.drive.names(FOLDER).into_iter();
    let paths = paths.map(|name| format!("{FOLDER}/{name}"));
    let size = |path: &String| rig.drive.contents(path).unwrap().len();
    paths.max_by_key(size).unwrap()
}

#[test]
fn many_logs_share_a_write_and_survive_a_power_cut() {
    each_seed(20, |seed| {
        let rig = journaled(seed, 8 << 20);
        let logs = open_logs(&rig, 64);
        let before = rig.store.counters();
        (0..5).for_each(|_| round(&rig, &logs, 300));
        let after = rig.store.counters();
        assert_eq!(after.syncs, before.syncs);
        assert!((5..=25).contains(&after.journal_writes), "{after:?}");
        let measured = rig.store.journal_syncs();
        assert_eq!(measured.micros.count(), after.journal_writes);
        assert!(measured.bytes.sum() >= 5 * 64 * 300);

        let contents: Vec<_> = logs.iter().map(|log| rig.read_log(log)).collect();
        let rig = rig.cut_power();
        assert_eq!(rig.drive.names(FOLDER), [""; 0]);
        // The replay is durable before its journal goes.
        let rig = rig.cut_power();
        for (at, expected) in contents.iter().enumerate() {
            let log = reopen(&rig, &format!("events-{at}")).unwrap();
            assert!(rig.read_log(&log) == *expected, "log {at}");
        }
    });
}

#[test]
fn an_idle_or_unsynced_store_makes_no_journal() {
    let rig = journaled(1, 8 << 20);
    rig.fill(&rig.open(&roomy(FlushPolicy::NEVER)), 10, 200);
    rig.sleep(ms(100));
    assert!(!rig.drive.names("/").contains(&"journal".to_owned()));
}

#[test]
fn large_appends_skip_it_and_small_ones_after_them_wait_for_their_sync() {
    each_seed(200, |seed| {
        let rig = journaled(seed, 8 << 20);
        let log = open_logs(&rig, 1).remove(0);
        let before = rig.store.counters();
        rig.fill(&log, 20, 8000);
        // So does the commit that follows a large one.
        rig.fill(&log, 1, 200);
        assert_eq!(rig.store.counters().journal_writes, before.journal_writes);

        // One commit is under way while a large write and then a small one complete.
        rig.drive
            .configure(|disk| disk.sync_delay = ms(50)..=ms(50));
        for (batches, size) in [(1, 200), (20, 8000), (1, 200)] {
            (0..batches).for_each(|_| _ = log.put(sized(size)));
            rig.until(|| log.ends().written == log.ends().log_end_offset);
        }
        rig.hold(&log);
        rig.fill(&log, 1, 200);
        assert!(rig.store.counters().journal_writes > before.journal_writes);
        let rig = rig.cut_power();
        assert_eq!(
            reopen(&rig, NAME).unwrap().ends().log_end_offset,
            Offset(45)
        );
    });
}

#[test]
fn it_stays_within_its_size_and_idle_logs_are_synced_before_their_entries_go() {
    each_seed(20, |seed| {
        let rig = journaled(seed, 64 << 10);
        let logs = open_logs(&rig, 3);
        round(&rig, &logs, 300);
        (0..100).for_each(|_| round(&rig, &logs[..1], 300));
        assert!(rig.store.counters().journal_writes > 80);
        for name in rig.drive.names(FOLDER) {
            let bytes = rig.drive.contents(format!("{FOLDER}/{name}")).unwrap();
            assert!(bytes.len() <= 32 << 10);
        }
        let rig = rig.cut_power();
        for (name, end) in [("events-0", 102), ("events-1", 1), ("events-2", 1)] {
            assert_eq!(
                reopen(&rig, name).unwrap().ends().log_end_offset,
                Offset(end)
            );
        }
    });
}

#[test]
fn a_replay_revives_neither_a_truncated_tail_nor_a_deleted_log() {
    let rig = journaled(1, 8 << 20);
    let mut logs = open_logs(&rig, 2);
    (0..5).for_each(|_| round(&rig, &logs, 300));
    for log in logs.drain(..) {
        log.abandon();
        rig.outcome(log).unwrap();
    }
    rig.truncate(2);
    rig.wait(rig.store.purge("events-1")).unwrap();
    let same_name = reopen(&rig, "events-1").unwrap();
    assert_eq!(same_name.ends().log_end_offset, Offset(0));

    let rig = rig.cut_power();
    assert_eq!(reopen(&rig, NAME).unwrap().ends().log_end_offset, Offset(2));
    assert_eq!(
        reopen(&rig, "events-1").unwrap().ends().log_end_offset,
        Offset(0)
    );
}

#[test]
fn records_whose_segment_failed_to_sync_are_kept_for_the_next_start() {
    each_seed(20, |seed| {
        let rig = journaled(seed, 64 << 10);
        let mut logs = open_logs(&rig, 2);
        round(&rig, &logs, 300);
        let (failing, contents) = (logs.remove(0), rig.read_log(&logs[0]));
        let expected = rig.read_log(&failing);
        rig.drive.fail_next(Operation::Sync, Fault::Io);
        failing.close();
        assert!(matches!(rig.outcome(failing), Err(Error::Sync { .. })));
        assert!(matches!(reopen(&rig, NAME), Err(Error::Journal { .. })));

        // The other log goes on, through files that take the kept one's place.
        for _ in 0..100 {
            round(&rig, &logs, 300);
            rig.sleep(ms(30));
        }
        assert!(rig.store.counters().journal_writes > 50);
        assert_eq!(rig.drive.names(FOLDER).len(), 3);
        rig.wait(rig.store.close_journal());
        assert_eq!(rig.drive.names(FOLDER).len(), 1);

        let rig = rig.cut_power();
        assert!(rig.read_log(&reopen(&rig, NAME).unwrap()) == expected);
        let other = rig.read_log(&reopen(&rig, "events-1").unwrap());
        assert!(other.starts_with(&contents) && other.len() == 101 * 300);
    });
}

#[test]
fn a_replay_that_fails_is_finished_before_its_log_opens() {
    each_seed(20, |seed| {
        let rig = journaled(seed, 8 << 20);
        let logs = open_logs(&rig, 1);
        (0..5).for_each(|_| round(&rig, &logs, 300));
        rig.drive.cut_power();
        rig.drive.fail_next(Operation::Write, Fault::NoSpace);
        let rig = rig.restart();
        assert_eq!(rig.drive.names(FOLDER).len(), 1);
        assert_eq!(reopen(&rig, NAME).unwrap().ends().log_end_offset, Offset(6));
    });
}

#[test]
fn a_file_has_the_bytes_of_version_1() {
    let rig = journaled(1, 8 << 20);
    let logs = open_logs(&rig, 1);
    round(&rig, &logs, 150);
    let file = rig.drive.contents(filled_file(&rig)).unwrap();
    let (label, nonce) = (&file[..24], &file[8..24]);
    assert_eq!(&label[..8], b"PSJL\0\0\0\x01");
    assert_eq!(file[24..28], crc32c::crc32c(label).to_be_bytes());

    let entry = [
        b"\x08events-0\x10",
        &rig.drive.contents(CHECKPOINT).unwrap()[26..42], // the incarnation
        b"\x00\xc8\x01\x96\x01",                          // segment 0, at byte 200, 150 bytes
        &stored(&sized(150), Offset(1), EPOCH),
    ]
    .concat();
    let (size, checksum) = (entry.len() as u32, crc32c::crc32c(&entry));
    let mut frame = [nonce, &size.to_be_bytes(), &checksum.to_be_bytes(), &entry].concat();
    frame.resize((256 << 10) - 4096, 0);
    assert!(file[4096..] == frame);
}

#[test]
fn the_good_frames_of_a_damaged_file_are_replayed() {
    let rig = journaled(1, 8 << 20);
    let logs = open_logs(&rig, 2);
    round(&rig, &logs[..1], 300);
    (0..20).for_each(|_| round(&rig, &logs[1..], 300));
    rig.drive.cut_power();
    rig.edit(&filled_file(&rig), |bytes| bytes[4096..8192].fill(0));
    let log = reopen(&rig.restart(), "events-1").unwrap();
    assert_eq!(log.ends().log_end_offset, Offset(20));
}

#[test]
fn without_a_checkpoint_the_identity_says_which_entries_to_replay() {
    let rig = journaled(1, 8 << 20);
    let mut logs = open_logs(&rig, 1);
    (0..5).for_each(|_| round(&rig, &logs, 300));
    rig.close(logs.remove(0));
    rig.truncate(2);
    let logs = [reopen(&rig, NAME).unwrap()];
    round(&rig, &logs, 150);
    let expected = rig.read_log(&logs[0]);
    rig.drive.kill();
    rig.lose_checkpoint();
    rig.edit(&segment(0), |bytes| bytes.truncate(500));
    let rig = rig.restart();
    assert!(rig.read_log(&reopen(&rig, NAME).unwrap()) == expected);
}

#[test]
fn journals_that_could_not_be_listed_are_not_written_over() {
    each_seed(5, |seed| {
        let rig = journaled(seed, 8 << 20);
        let logs = open_logs(&rig, 1);
        (0..20).for_each(|_| round(&rig, &logs, 300));
        rig.drive.cut_power();
        rig.drive.fail_next(Operation::List, Fault::Io);
        let rig = rig.restart();
        for name in [NAME, "new-0"] {
            assert!(matches!(reopen(&rig, name), Err(Error::Journal { .. })));
        }
        assert_eq!(
            reopen(&rig.kill(), NAME).unwrap().ends().log_end_offset,
            Offset(21)
        );
    });
}

#[test]
fn without_side_files_a_log_opens_only_if_it_has_all_that_the_journal_does() {
    for loses_records in [false, true] {
        let rig = journaled(1, 8 << 20);
        let logs = open_logs(&rig, 1);
        (0..5).for_each(|_| round(&rig, &logs, 300));
        rig.drive.kill();
        rig.edit(CHECKPOINT, |bytes| bytes[10] ^= 1);
        rig.drive.delete(CHECKPOINT_COPY);
        rig.drive.delete("/events-0/identity");
        if loses_records {
            rig.edit(&segment(0), |bytes| bytes.truncate(500));
        }
        match reopen(&rig.restart(), NAME) {
            Ok(log) => assert!(!loses_records && log.ends().log_end_offset == Offset(6)),
            Err(error) => assert!(loses_records && matches!(error, Error::Damaged { .. })),
        }
    }
}

#[test]
fn a_file_that_outlives_its_replay_never_overwrites_what_follows_a_cut() {
    let rig = journaled(1, 8 << 20);
    let logs = open_logs(&rig, 1);
    (0..5).for_each(|_| round(&rig, &logs, 300));
    rig.drive.kill();
    let path = filled_file(&rig);
    let journal = rig.drive.contents(&path).unwrap();
    // The one record that was synced in place, above the checkpoint.
    rig.lose_hints();
    rig.edit(&segment(0), |bytes| bytes[150..160].fill(0));
    let rig = rig.restart();
    let log = reopen(&rig, NAME).unwrap();
    assert_eq!(log.ends().log_end_offset, Offset(0));
    // The checkpoint that follows a recovery must not cover the new records.
    rig.sleep(ms(100));
    rig.fill(&log, 20, 8000);
    let expected = rig.read_log(&log);
    rig.drive.kill();
    rig.drive.overwrite(&path, journal);
    let rig = rig.restart();
    assert!(rig.read_log(&reopen(&rig, NAME).unwrap()) == expected);
}
