//! A busy store acknowledges from the journal, and writes its segments afterwards.
//! `crashes` has that under every mishap at every step.

use penstock_engine::disk::Clock;
use penstock_engine::disk::sim::{Fault, Operation};
use penstock_engine::{Compaction, Error, FlushPolicy, Offset, ReadLimit};

use crate::rig::*;

const SIZE: usize = 1000;

fn rig_from(rate: u32) -> Rig {
    Rig::with(1, |config| {
        config.journal_bytes = 64 << 20;
        config.write_behind_rate = rate;
    })
}

/// A log with one written batch, which has had the journal made.
fn open(rig: &Rig) -> Running {
    let log = rig.open(&roomy(FlushPolicy::ALWAYS));
    rig.fill(&log, 1, SIZE);
    rig.sleep(ms(100));
    log
}

/// A log with four batches, of which the segment has one.
fn with_buffered_batches() -> (Rig, Running) {
    let rig = rig_from(0);
    let log = open(&rig);
    (0..3).for_each(|_| rig.fill(&log, 1, SIZE));
    assert_eq!(batches_in_segment(&rig), 1);
    (rig, log)
}

fn batches_in_segment(rig: &Rig) -> usize {
    rig.drive.contents(segment(0)).unwrap().len() / SIZE
}

fn assert_has_four_batches(rig: &Rig) {
    let log = rig.open(&roomy(FlushPolicy::ALWAYS));
    assert_eq!(rig.read_log(&log).len(), 4 * SIZE);
}

#[test]
fn batches_that_only_the_journal_has_survive_a_kill_and_a_power_cut() {
    for crash in [Rig::kill, Rig::cut_power] {
        let (rig, _log) = with_buffered_batches();
        assert_has_four_batches(&crash(rig));
    }
}

#[test]
fn only_a_store_that_has_been_busy_for_a_second_writes_behind() {
    let rig = rig_from(100);
    let log = open(&rig);
    let buffered_of = |batches, pause| {
        let before = rig.store.counters().buffered_batches;
        for _ in 0..batches {
            rig.sleep(pause);
            rig.fill(&log, 1, SIZE);
        }
        rig.store.counters().buffered_batches - before
    };
    assert_eq!(buffered_of(150, ms(20)), 0);
    buffered_of(500, ms(4));
    assert_eq!(buffered_of(50, ms(4)), 50);
    assert_eq!(buffered_of(1, ms(10_000)), 0);
}

#[test]
fn the_segment_is_written_once_there_is_a_piece_or_else_after_a_delay() {
    let (rig, log) = with_buffered_batches();
    let syncs = rig.store.counters().syncs;
    rig.sleep(ms(150));
    assert_eq!(batches_in_segment(&rig), 1);
    rig.sleep(ms(60));
    assert_eq!(batches_in_segment(&rig), 4);

    (0..3).for_each(|_| rig.fill(&log, 50, SIZE));
    rig.sleep(ms(20));
    assert_eq!(batches_in_segment(&rig), 154);
    assert_eq!(rig.store.counters().syncs, syncs);
}

#[test]
fn a_reader_gets_what_is_held_without_waiting_for_the_delay() {
    let (rig, log) = with_buffered_batches();
    let (clock, started) = (rig.executor.clock(), rig.executor.clock().now());
    let expected = (0..4).flat_map(|at| stored(&sized(SIZE), Offset(at), EPOCH));
    assert!(rig.read_log(&log) == Vec::from_iter(expected));
    assert!(clock.now() - started < ms(50));
}

#[test]
fn a_reader_that_waits_for_a_write_that_fails_is_told_that_the_log_has_stopped() {
    let (rig, log) = with_buffered_batches();
    rig.drive.fail_next(Operation::Write, Fault::Io);
    let read = rig.wait(log.read(Offset(3), END, ReadLimit::Strict(u32::MAX)));
    assert!(matches!(read, Err(Error::Stopped)));
}

#[test]
fn a_log_whose_compaction_waits_for_a_write_that_fails_stops() {
    let (rig, log) = with_buffered_batches();
    let (mut config, mut compaction) = (roomy(FlushPolicy::ALWAYS), Compaction::default());
    compaction.max_lag = Some(ms(1));
    config.compaction = Some(compaction);
    log.reconfigure(config);
    log.note_committed(Offset(4));
    rig.drive.fail_next(Operation::Write, Fault::Io);
    log.compact(END);
    assert!(matches!(rig.outcome(log), Err(Error::Io { .. })));
}

#[test]
fn a_disk_that_is_getting_full_has_its_segments_written_first() {
    let rig = rig_from(0);
    rig.drive.configure(|disk| disk.capacity_bytes = 1 << 30);
    let log = open(&rig);
    rig.sleep(ms(200));
    rig.fill(&log, 1, SIZE);
    assert_eq!(batches_in_segment(&rig), 2);
}

#[test]
fn a_lazier_policy_holds_nothing_that_the_kernel_lacks() {
    let (rig, log) = with_buffered_batches();
    rig.drive.configure(|disk| disk.stuck = true);
    log.put(sized(SIZE));
    log.reconfigure(roomy(FlushPolicy::NEVER));
    rig.sleep(ms(50));
    assert_eq!(log.ends().held, Offset(4));
    rig.drive.configure(|disk| disk.stuck = false);
    rig.hold(&log);
}

#[test]
fn a_write_of_what_is_already_durable_starts_no_timed_sync() {
    let (rig, log) = with_buffered_batches();
    let mut config = roomy(FlushPolicy::ALWAYS);
    config.flush.interval = Some(ms(5));
    log.reconfigure(config);
    let syncs = rig.store.counters().syncs;
    rig.sleep(ms(1000));
    assert_eq!(batches_in_segment(&rig), 4);
    assert_eq!(rig.store.counters().syncs, syncs);
}

#[test]
fn a_log_that_is_abandoned_writes_its_buffer_before_the_journal_goes() {
    let (rig, log) = with_buffered_batches();
    log.abandon();
    rig.outcome(log).unwrap();
    rig.wait(rig.store.close_journal());
    assert_eq!(rig.drive.names("/journal"), [""; 0]);
    assert_has_four_batches(&rig.cut_power());
}

/// The log has stopped with its buffer unwritten.
fn with_a_full_disk() -> Rig {
    let (rig, log) = with_buffered_batches();
    rig.drive.configure(|disk| disk.capacity_bytes = 0);
    assert!(rig.outcome(log).unwrap_err().is_shortage());
    rig
}

#[test]
fn a_log_whose_buffer_met_a_full_disk_opens_whole_once_there_is_room() {
    for loses_checkpoint in [false, true] {
        let rig = with_a_full_disk();
        let refusal = rig.try_open(NAME, &roomy(FlushPolicy::ALWAYS)).err();
        assert!(refusal.unwrap().is_shortage());
        if loses_checkpoint {
            rig.lose_checkpoint();
        }
        rig.drive.configure(|disk| disk.capacity_bytes = 1 << 40);
        assert_has_four_batches(&rig);
    }
}

#[test]
fn the_journal_keeps_what_met_a_full_disk_for_the_next_start() {
    let rig = with_a_full_disk();
    rig.wait(rig.store.close_journal());
    rig.drive.configure(|disk| disk.capacity_bytes = 1 << 40);
    assert_has_four_batches(&rig.cut_power());
}
