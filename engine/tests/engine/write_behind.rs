//! A busy store acknowledges from the journal, and writes its segments afterwards.
//! `crashes` has that under every kind of failure at every step.

use penstock_engine::disk::Clock;
use penstock_engine::disk::sim::{Fault, Operation};
use penstock_engine::{Compaction, Error, FlushPolicy, Offset, ReadLimit};

use crate::fixture::*;

const SIZE: usize = 1000;

fn fixture_from(rate: u32) -> Fixture {
    Fixture::with(1, |config| {
        config.journal_bytes = 64 << 20;
        config.write_behind_rate = rate;
    })
}

/// A log with one written batch, which has had the journal made.
fn open(fixture: &Fixture) -> Running {
    let log = fixture.open(&roomy(FlushPolicy::ALWAYS));
    fixture.fill(&log, 1, SIZE);
    fixture.sleep(ms(100));
    log
}

/// A log with four batches, of which the segment has one.
fn with_buffered_batches() -> (Fixture, Running) {
    let fixture = fixture_from(0);
    let log = open(&fixture);
    (0..3).for_each(|_| fixture.fill(&log, 1, SIZE));
    assert_eq!(batches_in_segment(&fixture), 1);
    (fixture, log)
}

fn batches_in_segment(fixture: &Fixture) -> usize {
    fixture.drive.contents(segment(0)).unwrap().len() / SIZE
}

fn assert_has_four_batches(fixture: &Fixture) {
    let log = fixture.open(&roomy(FlushPolicy::ALWAYS));
    assert_eq!(fixture.read_log(&log).len(), 4 * SIZE);
}

#[test]
fn batches_that_only_the_journal_has_survive_a_kill_and_a_power_cut() {
    for crash in [Fixture::kill, Fixture::cut_power] {
        let (fixture, _log) = with_buffered_batches();
        assert_has_four_batches(&crash(fixture));
    }
}

#[test]
fn only_a_store_that_has_been_busy_for_a_second_writes_behind() {
    let fixture = fixture_from(100);
    let log = open(&fixture);
    let buffered_of = |batches, pause| {
        let before = fixture.store.counters().buffered_batches;
        for _ in 0..batches {
            fixture.sleep(pause);
            fixture.fill(&log, 1, SIZE);
        }
        fixture.store.counters().buffered_batches - before
    };
    assert_eq!(buffered_of(150, ms(20)), 0);
    buffered_of(500, ms(4));
    assert_eq!(buffered_of(50, ms(4)), 50);
    assert_eq!(buffered_of(1, ms(10_000)), 0);
}

#[test]
fn the_segment_is_written_once_there_is_a_piece_or_else_after_a_delay() {
    let (fixture, log) = with_buffered_batches();
    let syncs = fixture.store.counters().syncs;
    fixture.sleep(ms(150));
    assert_eq!(batches_in_segment(&fixture), 1);
    fixture.sleep(ms(60));
    assert_eq!(batches_in_segment(&fixture), 4);

    (0..3).for_each(|_| fixture.fill(&log, 50, SIZE));
    fixture.sleep(ms(20));
    assert_eq!(batches_in_segment(&fixture), 154);
    assert_eq!(fixture.store.counters().syncs, syncs);
}

#[test]
fn a_reader_gets_what_is_held_without_waiting_for_the_delay() {
    let (fixture, log) = with_buffered_batches();
    let (clock, started) = (fixture.executor.clock(), fixture.executor.clock().now());
    let expected = (0..4).flat_map(|at| stored(&sized(SIZE), Offset(at), EPOCH));
    assert!(fixture.read_log(&log) == Vec::from_iter(expected));
    assert!(clock.now() - started < ms(50));
}

#[test]
fn a_reader_that_waits_for_a_write_that_fails_is_told_that_the_log_has_stopped() {
    let (fixture, log) = with_buffered_batches();
    fixture.drive.fail_next(Operation::Write, Fault::Io);
    let read = fixture.wait(log.read(Offset(3), END, ReadLimit::Strict(u32::MAX)));
    assert!(matches!(read, Err(Error::Stopped)));
}

#[test]
fn a_log_whose_compaction_waits_for_a_write_that_fails_stops() {
    let (fixture, log) = with_buffered_batches();
    let (mut config, mut compaction) = (roomy(FlushPolicy::ALWAYS), Compaction::default());
    compaction.max_lag = Some(ms(1));
    config.compaction = Some(compaction);
    log.reconfigure(config);
    log.note_committed(Offset(4));
    fixture.drive.fail_next(Operation::Write, Fault::Io);
    log.compact(END);
    assert!(matches!(fixture.outcome(log), Err(Error::Io { .. })));
}

#[test]
fn a_disk_that_is_getting_full_has_its_segments_written_first() {
    let fixture = fixture_from(0);
    fixture
        .drive
        .configure(|disk| disk.capacity_bytes = 1 << 30);
    let log = open(&fixture);
    fixture.sleep(ms(200));
    fixture.fill(&log, 1, SIZE);
    assert_eq!(batches_in_segment(&fixture), 2);
}

#[test]
fn a_lazier_policy_holds_nothing_that_the_kernel_lacks() {
    let (fixture, log) = with_buffered_batches();
    fixture.drive.configure(|disk| disk.stuck = true);
    log.put(sized(SIZE));
    log.reconfigure(roomy(FlushPolicy::NEVER));
    fixture.sleep(ms(50));
    assert_eq!(log.ends().held, Offset(4));
    fixture.drive.configure(|disk| disk.stuck = false);
    fixture.hold(&log);
}

#[test]
fn a_write_of_what_is_already_durable_starts_no_timed_sync() {
    let (fixture, log) = with_buffered_batches();
    let mut config = roomy(FlushPolicy::ALWAYS);
    config.flush.interval = Some(ms(5));
    log.reconfigure(config);
    let syncs = fixture.store.counters().syncs;
    fixture.sleep(ms(1000));
    assert_eq!(batches_in_segment(&fixture), 4);
    assert_eq!(fixture.store.counters().syncs, syncs);
}

#[test]
fn a_log_that_is_abandoned_writes_its_buffer_before_the_journal_goes() {
    let (fixture, log) = with_buffered_batches();
    log.abandon();
    fixture.outcome(log).unwrap();
    fixture.wait(fixture.store.close_journal());
    assert_eq!(fixture.drive.names("/journal"), [""; 0]);
    assert_has_four_batches(&fixture.cut_power());
}

/// The log has stopped with its buffer unwritten.
fn with_a_full_disk() -> Fixture {
    let (fixture, log) = with_buffered_batches();
    fixture.drive.configure(|disk| disk.capacity_bytes = 0);
    assert!(fixture.outcome(log).unwrap_err().is_shortage());
    fixture
}

#[test]
fn a_log_whose_buffer_met_a_full_disk_opens_whole_once_there_is_room() {
    for loses_checkpoint in [false, true] {
        let fixture = with_a_full_disk();
        let refusal = fixture.try_open(NAME, &roomy(FlushPolicy::ALWAYS)).err();
        assert!(refusal.unwrap().is_shortage());
        if loses_checkpoint {
            fixture.lose_checkpoint();
        }
        fixture
            .drive
            .configure(|disk| disk.capacity_bytes = 1 << 40);
        assert_has_four_batches(&fixture);
    }
}

#[test]
fn the_journal_keeps_what_met_a_full_disk_for_the_next_start() {
    let fixture = with_a_full_disk();
    fixture.wait(fixture.store.close_journal());
    fixture
        .drive
        .configure(|disk| disk.capacity_bytes = 1 << 40);
    assert_has_four_batches(&fixture.cut_power());
}
