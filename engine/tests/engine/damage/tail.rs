//! Faults beyond the checkpoint after a crash: which are damage, and which are cut as torn writes.

use penstock_engine::disk::sim::Fault;
use penstock_engine::format::{BatchBuilder, Compression};
use penstock_engine::{Contents, FlushPolicy, LeaderEpoch, Offset};

use super::{always, ranges, refused, write};
use crate::fixture::*;

/// A killed process's log of six batches. Nothing shows that the last four were ever synced.
fn with_unsynced_tail() -> Fixture {
    let fixture = Fixture::new(1);
    write(&fixture, &always(), 2, 200);
    fixture.fill(&fixture.open(&roomy(FlushPolicy::NEVER)), 4, 200);
    fixture.kill()
}

/// The contents of the files that keep the sound batches of torn tails.
fn cut_files(fixture: &Fixture) -> Vec<Vec<u8>> {
    let names = fixture.drive.names(FOLDER).into_iter();
    let cut = names.filter(|name| name.ends_with(".cut"));
    let contents = cut.map(|name| fixture.drive.contents(format!("{FOLDER}/{name}")));
    contents.flatten().collect()
}

#[test]
fn the_log_is_cut_at_the_first_batch_that_may_be_torn_and_later_ones_are_kept_beside_it() {
    // A batch's base offset, length, leader epoch and magic, and the end of its sector.
    for bytes_lost in [7..8, 11..12, 15..16, 16..17, 100..424] {
        let (fixture, _case) = (with_unsynced_tail(), Case(format!("bytes {bytes_lost:?}")));
        fixture.edit(&segment(0), |bytes| {
            bytes[600..][bytes_lost.clone()].fill(0)
        });
        let before = fixture.drive.contents(segment(0)).unwrap();
        assert_eq!(fixture.open(&always()).ends().held, Offset(3));
        let fixture = fixture.cut_power();
        assert_eq!(fixture.drive.contents(segment(0)).unwrap().len(), 600);
        match bytes_lost.len() {
            1 => assert!(cut_files(&fixture)[0].ends_with(&before[800..])),
            _ => assert_eq!(cut_files(&fixture), [[0; 0]; 0]),
        }
    }
}

#[test]
fn a_cut_tail_is_kept_until_the_log_starts_after_it() {
    let fixture = with_unsynced_tail();
    fixture.edit(&segment(0), |bytes| bytes[400..512].fill(0));
    for (start, files) in [(2, 1), (3, 0)] {
        let log = fixture.open(&always());
        fixture.fill(&log, 1, 200);
        log.delete_before(Offset(start));
        fixture.close(log);
        fixture.close(fixture.open(&always()));
        assert_eq!(cut_files(&fixture).len(), files);
    }
}

#[test]
fn a_cut_tail_is_kept_for_a_week() {
    let fixture = with_unsynced_tail();
    fixture.edit(&segment(0), |bytes| bytes[400..512].fill(0));
    for (hours, files) in [(0, 1), (7 * 24 - 1, 1), (2, 0)] {
        (0..hours).for_each(|_| fixture.sleep(ms(60 * 60 * 1000)));
        fixture.close(fixture.open(&always()));
        assert_eq!(cut_files(&fixture).len(), files, "{hours} hours on");
    }
}

#[test]
fn a_cut_tail_never_takes_the_disks_reserve() {
    let fixture = with_unsynced_tail();
    fixture.edit(&segment(0), |bytes| bytes[400..512].fill(0));
    fixture
        .drive
        .configure(|disk| disk.capacity_bytes = 1 << 20);
    let fixture = fixture.kill();
    assert_eq!(fixture.open(&always()).ends().held, Offset(2));
    assert!(cut_files(&fixture).is_empty());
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
            let fixture = with_unsynced_tail();
            fixture.edit(&segment(0), |bytes| {
                bytes.truncate(1000);
                bytes[offset * 200 + byte] ^= 0xc5;
            });
            if !has_checkpoint {
                fixture.lose_checkpoint();
            }
            let log = fixture.open(&always());
            assert_eq!(
                (log.ends().held, refused(&fixture, &log)),
                (Offset(5), vec![offset as i64])
            );
        }
    }
}

#[test]
fn an_epoch_that_goes_back_above_the_mark_is_a_bad_batch() {
    let fixture = with_unsynced_tail();
    fixture.edit(&segment(0), |bytes| bytes[1000 + 15] -= 1);
    assert_eq!(fixture.open(&always()).ends().held, Offset(5));
}

/// A process that has synced eight batches of 200 bytes in place, and is killed a moment later.
fn with_synced_tail(seed: u64) -> Fixture {
    let fixture = Fixture::new(seed);
    let log = fixture.open(&always());
    (0..8).for_each(|_| fixture.fill(&log, 1, 200));
    fixture.sleep(ms(30));
    assert_eq!(log.ends().checkpointed, Offset(0));
    fixture.drive.kill();
    fixture
}

struct Corruption {
    apply: fn(&mut Vec<u8>),
    /// The offsets that it takes.
    takes: &'static [i64],
}

const CORRUPTIONS: [Corruption; 6] = [
    Corruption {
        apply: |bytes| bytes[512..1024].fill(0),
        takes: &[2, 3, 4, 5],
    },
    Corruption {
        apply: |bytes| bytes[200..230].fill(0x55),
        takes: &[1],
    },
    Corruption {
        apply: |bytes| bytes[1536..].fill(0),
        takes: &[7],
    },
    // A leader epoch that the log could have had.
    Corruption {
        apply: |bytes| bytes[1400 + 15] += 1,
        takes: &[7],
    },
    Corruption {
        apply: |bytes| bytes.truncate(1000),
        takes: &[5, 6, 7],
    },
    Corruption {
        apply: Vec::clear,
        takes: &[0, 1, 2, 3, 4, 5, 6, 7],
    },
];

#[test]
fn damage_to_what_was_synced_since_the_checkpoint_costs_only_its_batches() {
    for corruption in CORRUPTIONS {
        each_seed(3, |seed| {
            let (fixture, _case) = (
                with_synced_tail(seed),
                Case(format!("{:?}", corruption.takes)),
            );
            fixture.edit(&segment(0), corruption.apply);
            let fixture = fixture.restart();
            let expected = Contents::Log {
                topic_id: TOPIC,
                may_lack_records: fixture.drive.contents(segment(0)).unwrap().len() < 1600,
            };
            assert_eq!(fixture.wait(fixture.store.inspect(NAME)).unwrap(), expected);
            let log = fixture
                .try_open_in(LeaderEpoch(4), NAME, &always())
                .unwrap();
            let damaged = Vec::from_iter(ranges(&log).into_iter().flatten());
            assert_eq!(
                (log.ends().held, &damaged[..]),
                (Offset(8), corruption.takes)
            );
            assert_eq!(refused(&fixture, &log), corruption.takes);
        });
    }
}

#[test]
fn a_kill_at_any_step_of_a_recovery_by_a_hint_costs_nothing_more() {
    for corruption in [&CORRUPTIONS[0], &CORRUPTIONS[4]] {
        for step in 1..90 {
            let (fixture, _case) = (with_synced_tail(step), Case(format!("step {step}")));
            fixture.edit(&segment(0), corruption.apply);
            let fixture = fixture.restart();
            let (store, last) = (fixture.store.clone(), fixture.drive.counts().steps + step);
            let open = async move { store.open(NAME, TOPIC, EPOCH, always()).await.map(drop) };
            let task = fixture.executor.spawn(open);
            fixture.until(|| task.is_finished() || fixture.drive.counts().steps >= last);
            let fixture = fixture.kill();
            let log = fixture.open(&always());
            assert_eq!(log.ends().held, Offset(8));
            assert_eq!(refused(&fixture, &log), corruption.takes);
        }
    }
}

#[test]
fn a_retry_of_a_batch_that_was_damaged_beyond_the_checkpoint_is_recognised() {
    let batch = |sequence| {
        let mut builder = BatchBuilder::new(Compression::None);
        builder.producer(7, 0, sequence).push(0, None, None);
        builder.finish()
    };
    let fixture = Fixture::new(1);
    let log = fixture.open(&always());
    let places = [0, 1].map(|sequence| log.put(batch(sequence)));
    fixture.sleep(ms(30));
    let fixture = fixture.kill();
    fixture.edit(&segment(0), |bytes| bytes[68..].fill(0));
    let log = fixture.open(&always());
    assert_eq!((log.put(batch(1)), ranges(&log)), (places[1], vec![1..2]));
    assert_eq!(log.put(batch(2)).base_offset, Offset(2));
}

#[test]
fn a_truncation_voids_the_hints() {
    let fixture = with_synced_tail(1).restart();
    fixture.truncate(3);
    let log = fixture.open(&always());
    assert_eq!((log.ends().held, ranges(&log)), (Offset(3), vec![]));
}

#[test]
fn a_bad_hint_leaves_the_one_before_it() {
    for name in ["hint.0", "hint.1"] {
        let fixture = with_synced_tail(1);
        fixture.edit(&format!("{FOLDER}/{name}"), |bytes| bytes[30] ^= 1);
        fixture.edit(&segment(0), |bytes| bytes[..200].fill(0));
        let log = fixture.restart().open(&always());
        assert_eq!((log.ends().held, ranges(&log)), (Offset(8), vec![0..1]));
    }
}

#[test]
fn a_hint_in_a_bad_sector_leaves_the_other() {
    let fixture = with_synced_tail(1);
    fixture.edit(&segment(0), |bytes| bytes[..200].fill(0));
    fixture.drive.spoil(format!("{FOLDER}/hint.0"), 0);
    let log = fixture.restart().open(&always());
    assert_eq!((log.ends().held, ranges(&log)), (Offset(8), vec![0..1]));
}

#[test]
fn a_salvaged_log_ends_where_its_hint_does() {
    let fixture = with_synced_tail(1);
    fixture.drive.delete(segment(0));
    let fixture = fixture.restart();
    assert!(fixture.wait(fixture.store.salvage(NAME, TOPIC)).unwrap());
    let log = fixture.open(&always());
    assert_eq!((log.ends().held, ranges(&log)), (Offset(8), vec![0..8]));
}

#[test]
fn a_read_that_fails_at_any_step_of_a_recovery_has_nothing_cut_that_a_hint_covers() {
    for step in 1..120 {
        let (fixture, _case) = (with_synced_tail(1), Case(format!("step {step}")));
        fixture.edit(&segment(0), CORRUPTIONS[0].apply);
        let fixture = fixture.restart();
        (fixture.drive).fail_step(fixture.drive.counts().steps + step, Fault::Io);
        drop(fixture.try_open(NAME, &always()));
        fixture.drive.forget_faults();
        assert_eq!(fixture.kill().open(&always()).ends().held, Offset(8));
    }
}
