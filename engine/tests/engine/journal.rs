//! The journal: what it saves, and what a replay may and may not bring back.
//! `crashes` has it under every kind of failure at every step.

mod damage;

use penstock_engine::disk::sim::{Fault, Operation};
use penstock_engine::{Error, FlushPolicy, Offset};

use crate::fixture::*;

const FOLDER: &str = "/journal";

fn journaled(seed: u64, bytes: u64) -> Fixture {
    Fixture::with(seed, |config| config.journal_bytes = bytes)
}

/// Opens logs that sync everything. The first has one record, which has had the journal made.
fn open_logs(fixture: &Fixture, count: usize) -> Vec<Running> {
    let open = |at| fixture.try_open(&format!("events-{at}"), &roomy(FlushPolicy::ALWAYS));
    let logs: Vec<_> = (0..count).map(|at| open(at).unwrap()).collect();
    fixture.fill(&logs[0], 1, 200);
    fixture.sleep(ms(100));
    assert_eq!(fixture.drive.names(FOLDER).len(), 2);
    logs
}

fn round(fixture: &Fixture, logs: &[Running], size: usize) {
    logs.iter().for_each(|log| _ = log.put(sized(size)));
    logs.iter().for_each(|log| fixture.hold(log));
}

fn reopen(fixture: &Fixture, name: &str) -> Result<Running, Error> {
    fixture.try_open(name, &roomy(FlushPolicy::ALWAYS))
}

/// The journal file that has frames.
fn filled_file(fixture: &Fixture) -> String {
    let paths = fixture.drive.names(FOLDER).into_iter();
    let paths = paths.map(|name| format!("{FOLDER}/{name}"));
    let size = |path: &String| fixture.drive.contents(path).unwrap().len();
    paths.max_by_key(size).unwrap()
}

#[test]
fn many_logs_share_a_write_and_survive_a_power_cut() {
    each_seed(20, |seed| {
        let fixture = journaled(seed, 8 << 20);
        let logs = open_logs(&fixture, 64);
        let before = fixture.store.counters();
        (0..5).for_each(|_| round(&fixture, &logs, 300));
        let after = fixture.store.counters();
        assert_eq!(after.syncs, before.syncs);
        assert!((5..=25).contains(&after.journal_writes), "{after:?}");
        let measured = fixture.store.journal_syncs();
        assert_eq!(measured.micros.count(), after.journal_writes);
        assert!(measured.bytes.sum() >= 5 * 64 * 300);

        let contents: Vec<_> = logs.iter().map(|log| fixture.read_log(log)).collect();
        let fixture = fixture.cut_power();
        assert_eq!(fixture.drive.names(FOLDER), [""; 0]);
        // The replay is durable before its journal goes.
        let fixture = fixture.cut_power();
        for (at, expected) in contents.iter().enumerate() {
            let log = reopen(&fixture, &format!("events-{at}")).unwrap();
            assert!(fixture.read_log(&log) == *expected, "log {at}");
        }
    });
}

#[test]
fn an_idle_or_unsynced_store_makes_no_journal() {
    let fixture = journaled(1, 8 << 20);
    fixture.fill(&fixture.open(&roomy(FlushPolicy::NEVER)), 10, 200);
    fixture.sleep(ms(100));
    assert!(!fixture.drive.names("/").contains(&"journal".to_owned()));
}

#[test]
fn large_appends_skip_it_and_small_ones_after_them_wait_for_their_sync() {
    each_seed(200, |seed| {
        let fixture = journaled(seed, 8 << 20);
        let log = open_logs(&fixture, 1).remove(0);
        let before = fixture.store.counters();
        fixture.fill(&log, 20, 8000);
        // So does the commit that follows a large one.
        fixture.fill(&log, 1, 200);
        assert_eq!(
            fixture.store.counters().journal_writes,
            before.journal_writes
        );

        // One commit is under way while a large write and then a small one complete.
        fixture
            .drive
            .configure(|disk| disk.sync_delay = ms(50)..=ms(50));
        for (batches, size) in [(1, 200), (20, 8000), (1, 200)] {
            (0..batches).for_each(|_| _ = log.put(sized(size)));
            fixture.until(|| log.ends().written == log.ends().log_end_offset);
        }
        fixture.hold(&log);
        fixture.fill(&log, 1, 200);
        assert!(fixture.store.counters().journal_writes > before.journal_writes);
        let fixture = fixture.cut_power();
        assert_eq!(
            reopen(&fixture, NAME).unwrap().ends().log_end_offset,
            Offset(45)
        );
    });
}

#[test]
fn it_stays_within_its_size_and_idle_logs_are_synced_before_their_entries_go() {
    each_seed(20, |seed| {
        let fixture = journaled(seed, 64 << 10);
        let logs = open_logs(&fixture, 3);
        round(&fixture, &logs, 300);
        (0..100).for_each(|_| round(&fixture, &logs[..1], 300));
        assert!(fixture.store.counters().journal_writes > 80);
        for name in fixture.drive.names(FOLDER) {
            let bytes = fixture.drive.contents(format!("{FOLDER}/{name}")).unwrap();
            assert!(bytes.len() <= 32 << 10);
        }
        let fixture = fixture.cut_power();
        for (name, end) in [("events-0", 102), ("events-1", 1), ("events-2", 1)] {
            assert_eq!(
                reopen(&fixture, name).unwrap().ends().log_end_offset,
                Offset(end)
            );
        }
    });
}

#[test]
fn a_replay_revives_neither_a_truncated_tail_nor_a_deleted_log() {
    let fixture = journaled(1, 8 << 20);
    let mut logs = open_logs(&fixture, 2);
    (0..5).for_each(|_| round(&fixture, &logs, 300));
    for log in logs.drain(..) {
        log.abandon();
        fixture.outcome(log).unwrap();
    }
    fixture.truncate(2);
    fixture.wait(fixture.store.purge("events-1")).unwrap();
    let same_name = reopen(&fixture, "events-1").unwrap();
    assert_eq!(same_name.ends().log_end_offset, Offset(0));

    let fixture = fixture.cut_power();
    assert_eq!(
        reopen(&fixture, NAME).unwrap().ends().log_end_offset,
        Offset(2)
    );
    assert_eq!(
        reopen(&fixture, "events-1").unwrap().ends().log_end_offset,
        Offset(0)
    );
}

#[test]
fn records_whose_segment_failed_to_sync_are_kept_for_the_next_start() {
    each_seed(20, |seed| {
        let fixture = journaled(seed, 64 << 10);
        let mut logs = open_logs(&fixture, 2);
        round(&fixture, &logs, 300);
        let (failing, contents) = (logs.remove(0), fixture.read_log(&logs[0]));
        let expected = fixture.read_log(&failing);
        fixture.drive.fail_next(Operation::Sync, Fault::Io);
        failing.close();
        assert!(matches!(fixture.outcome(failing), Err(Error::Sync { .. })));
        assert!(matches!(reopen(&fixture, NAME), Err(Error::Journal { .. })));

        // The other log goes on, through files that take the kept one's place.
        for _ in 0..100 {
            round(&fixture, &logs, 300);
            fixture.sleep(ms(30));
        }
        assert!(fixture.store.counters().journal_writes > 50);
        assert_eq!(fixture.drive.names(FOLDER).len(), 3);
        fixture.wait(fixture.store.close_journal());
        assert_eq!(fixture.drive.names(FOLDER).len(), 1);

        let fixture = fixture.cut_power();
        assert!(fixture.read_log(&reopen(&fixture, NAME).unwrap()) == expected);
        let other = fixture.read_log(&reopen(&fixture, "events-1").unwrap());
        assert!(other.starts_with(&contents) && other.len() == 101 * 300);
    });
}

#[test]
fn a_replay_that_fails_is_finished_before_its_log_opens() {
    each_seed(20, |seed| {
        let fixture = journaled(seed, 8 << 20);
        let logs = open_logs(&fixture, 1);
        (0..5).for_each(|_| round(&fixture, &logs, 300));
        fixture.drive.cut_power();
        fixture.drive.fail_next(Operation::Write, Fault::NoSpace);
        let fixture = fixture.restart();
        assert_eq!(fixture.drive.names(FOLDER).len(), 1);
        assert_eq!(
            reopen(&fixture, NAME).unwrap().ends().log_end_offset,
            Offset(6)
        );
    });
}

#[test]
fn a_file_has_the_bytes_of_version_1() {
    let fixture = journaled(1, 8 << 20);
    let logs = open_logs(&fixture, 1);
    round(&fixture, &logs, 150);
    let file = fixture.drive.contents(filled_file(&fixture)).unwrap();
    let (label, nonce) = (&file[..24], &file[8..24]);
    assert_eq!(&label[..8], b"PSJL\0\0\0\x01");
    assert_eq!(file[24..28], crc32c::crc32c(label).to_be_bytes());

    let entry = [
        b"\x08events-0\x10",
        &fixture.drive.contents(CHECKPOINT).unwrap()[26..42], // the incarnation
        b"\x00\xc8\x01\x96\x01",                              // segment 0, at byte 200, 150 bytes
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
    let fixture = journaled(1, 8 << 20);
    let logs = open_logs(&fixture, 2);
    round(&fixture, &logs[..1], 300);
    (0..20).for_each(|_| round(&fixture, &logs[1..], 300));
    fixture.drive.cut_power();
    fixture.edit(&filled_file(&fixture), |bytes| bytes[4096..8192].fill(0));
    let log = reopen(&fixture.restart(), "events-1").unwrap();
    assert_eq!(log.ends().log_end_offset, Offset(20));
}

#[test]
fn without_a_checkpoint_the_identity_says_which_entries_to_replay() {
    let fixture = journaled(1, 8 << 20);
    let mut logs = open_logs(&fixture, 1);
    (0..5).for_each(|_| round(&fixture, &logs, 300));
    fixture.close(logs.remove(0));
    fixture.truncate(2);
    let logs = [reopen(&fixture, NAME).unwrap()];
    round(&fixture, &logs, 150);
    let expected = fixture.read_log(&logs[0]);
    fixture.drive.kill();
    fixture.lose_checkpoint();
    fixture.edit(&segment(0), |bytes| bytes.truncate(500));
    let fixture = fixture.restart();
    assert!(fixture.read_log(&reopen(&fixture, NAME).unwrap()) == expected);
}

#[test]
fn journals_that_could_not_be_listed_are_not_written_over() {
    each_seed(5, |seed| {
        let fixture = journaled(seed, 8 << 20);
        let logs = open_logs(&fixture, 1);
        (0..20).for_each(|_| round(&fixture, &logs, 300));
        fixture.drive.cut_power();
        fixture.drive.fail_next(Operation::List, Fault::Io);
        let fixture = fixture.restart();
        for name in [NAME, "new-0"] {
            assert!(matches!(reopen(&fixture, name), Err(Error::Journal { .. })));
        }
        assert_eq!(
            reopen(&fixture.kill(), NAME).unwrap().ends().log_end_offset,
            Offset(21)
        );
    });
}

#[test]
fn without_side_files_a_log_opens_only_if_it_has_all_that_the_journal_does() {
    for loses_records in [false, true] {
        let fixture = journaled(1, 8 << 20);
        let logs = open_logs(&fixture, 1);
        (0..5).for_each(|_| round(&fixture, &logs, 300));
        fixture.drive.kill();
        fixture.edit(CHECKPOINT, |bytes| bytes[10] ^= 1);
        fixture.drive.delete(CHECKPOINT_COPY);
        fixture.drive.delete("/events-0/identity");
        if loses_records {
            fixture.edit(&segment(0), |bytes| bytes.truncate(500));
        }
        match reopen(&fixture.restart(), NAME) {
            Ok(log) => assert!(!loses_records && log.ends().log_end_offset == Offset(6)),
            Err(error) => assert!(loses_records && matches!(error, Error::Damaged { .. })),
        }
    }
}

#[test]
fn a_file_that_outlives_its_replay_never_overwrites_what_follows_a_cut() {
    let fixture = journaled(1, 8 << 20);
    let logs = open_logs(&fixture, 1);
    (0..5).for_each(|_| round(&fixture, &logs, 300));
    fixture.drive.kill();
    let path = filled_file(&fixture);
    let journal = fixture.drive.contents(&path).unwrap();
    // The one record that was synced in place, above the checkpoint.
    fixture.lose_hints();
    fixture.edit(&segment(0), |bytes| bytes[150..160].fill(0));
    let fixture = fixture.restart();
    let log = reopen(&fixture, NAME).unwrap();
    assert_eq!(log.ends().log_end_offset, Offset(0));
    // The checkpoint that follows a recovery must not cover the new records.
    fixture.sleep(ms(100));
    fixture.fill(&log, 20, 8000);
    let expected = fixture.read_log(&log);
    fixture.drive.kill();
    fixture.drive.overwrite(&path, journal);
    let fixture = fixture.restart();
    assert!(fixture.read_log(&reopen(&fixture, NAME).unwrap()) == expected);
}
