//! Faults beyond the checkpoint after a crash: which are damage, and which are cut as torn writes.

use penstock_engine::disk::sim::Fault;
use penstock_engine::format::{BatchBuilder, Compression};
use penstock_engine::{Contents, FlushPolicy, LeaderEpoch, Offset};

use super::{always, ranges, refused, write};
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
fn a_cut_tail_is_kept_for_a_week() {
    let rig = with_unsynced_tail();
    rig.edit(&segment(0), |bytes| bytes[400..512].fill(0));
    for (hours, files) in [(0, 1), (7 * 24 - 1, 1), (2, 0)] {
        (0..hours).for_each(|_| rig.sleep(ms(60 * 60 * 1000)));
        rig.close(rig.open(&always()));
        assert_eq!(cut_files(&rig).len(), files, "{hours} hours on");
    }
}

#[test]
fn a_cut_tail_never_takes_the_disks_reserve() {
    let rig = with_unsynced_tail();
    rig.edit(&segment(0), |bytes| bytes[400..512].fill(0));
    rig.drive.configure(|disk| disk.capacity_bytes = 1 << 20);
    let rig = rig.kill();
    assert_eq!(rig.open(&always()).ends().held, Offset(2));
    assert!(cut_files(&rig).is_empty());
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

/// A process that has synced eight batches of 200 bytes in place, and is killed a moment later.
fn with_synced_tail(seed: u64) -> Rig {
    let rig = Rig::new(seed);
    let log = rig.open(&always());
    (0..8).for_each(|_| rig.fill(&log, 1, 200));
    rig.sleep(ms(30));
    assert_eq!(log.ends().checkpointed, Offset(0));
    rig.drive.kill();
    rig
}

struct Harm {
    apply: fn(&mut Vec<u8>),
    /// The offsets that it takes.
    takes: &'static [i64],
}

const HARMS: [Harm; 6] = [
    Harm {
        apply: |bytes| bytes[512..1024].fill(0),
        takes: &[2, 3, 4, 5],
    },
    Harm {
        apply: |bytes| bytes[200..230].fill(0x55),
        takes: &[1],
    },
    Harm {
        apply: |bytes| bytes[1536..].fill(0),
        takes: &[7],
    },
    // A leader epoch that the log could have had.
    Harm {
        apply: |bytes| bytes[1400 + 15] += 1,
        takes: &[7],
    },
    Harm {
        apply: |bytes| bytes.truncate(1000),
        takes: &[5, 6, 7],
    },
    Harm {
        apply: Vec::clear,
        takes: &[0, 1, 2, 3, 4, 5, 6, 7],
    },
];

#[test]
fn damage_to_what_was_synced_since_the_checkpoint_costs_only_its_batches() {
    for harm in HARMS {
        each_seed(3, |seed| {
            let (rig, _case) = (with_synced_tail(seed), Case(format!("{:?}", harm.takes)));
            rig.edit(&segment(0), harm.apply);
            let rig = rig.restart();
            let expected = Contents::Log {
                topic_id: TOPIC,
                may_lack_records: rig.drive.contents(segment(0)).unwrap().len() < 1600,
            };
            assert_eq!(rig.wait(rig.store.inspect(NAME)).unwrap(), expected);
            let log = rig.try_open_in(LeaderEpoch(4), NAME, &always()).unwrap();
            let damaged = Vec::from_iter(ranges(&log).into_iter().flatten());
            assert_eq!((log.ends().held, &damaged[..]), (Offset(8), harm.takes));
            assert_eq!(refused(&rig, &log), harm.takes);
        });
    }
}

#[test]
fn a_kill_at_any_step_of_a_recovery_by_a_hint_costs_nothing_more() {
    for harm in [&HARMS[0], &HARMS[4]] {
        for step in 1..90 {
            let (rig, _case) = (with_synced_tail(step), Case(format!("step {step}")));
            rig.edit(&segment(0), harm.apply);
            let rig = rig.restart();
            let (store, last) = (rig.store.clone(), rig.drive.counts().steps + step);
            let open = async move { store.open(NAME, TOPIC, EPOCH, always()).await.map(drop) };
            let task = rig.executor.spawn(open);
            rig.until(|| task.is_finished() || rig.drive.counts().steps >= last);
            let rig = rig.kill();
            let log = rig.open(&always());
            assert_eq!(log.ends().held, Offset(8));
            assert_eq!(refused(&rig, &log), harm.takes);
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
    let rig = Rig::new(1);
    let log = rig.open(&always());
    let places = [0, 1].map(|sequence| log.put(batch(sequence)));
    rig.sleep(ms(30));
    let rig = rig.kill();
    rig.edit(&segment(0), |bytes| bytes[68..].fill(0));
    let log = rig.open(&always());
    assert_eq!((log.put(batch(1)), ranges(&log)), (places[1], vec![1..2]));
    assert_eq!(log.put(batch(2)).base_offset, Offset(2));
}

#[test]
fn a_truncation_voids_the_hints() {
    let rig = with_synced_tail(1).restart();
    rig.truncate(3);
    let log = rig.open(&always());
    assert_eq!((log.ends().held, ranges(&log)), (Offset(3), vec![]));
}

#[test]
fn a_bad_hint_leaves_the_one_before_it() {
    for name in ["hint.0", "hint.1"] {
        let rig = with_synced_tail(1);
        rig.edit(&format!("{FOLDER}/{name}"), |bytes| bytes[30] ^= 1);
        rig.edit(&segment(0), |bytes| bytes[..200].fill(0));
        let log = rig.restart().open(&always());
        assert_eq!((log.ends().held, ranges(&log)), (Offset(8), vec![0..1]));
    }
}

#[test]
fn a_hint_in_a_bad_sector_leaves_the_other() {
    let rig = with_synced_tail(1);
    rig.edit(&segment(0), |bytes| bytes[..200].fill(0));
    rig.drive.spoil(format!("{FOLDER}/hint.0"), 0);
    let log = rig.restart().open(&always());
    assert_eq!((log.ends().held, ranges(&log)), (Offset(8), vec![0..1]));
}

#[test]
fn a_salvaged_log_ends_where_its_hint_does() {
    let rig = with_synced_tail(1);
    rig.drive.delete(segment(0));
    let rig = rig.restart();
    assert!(rig.wait(rig.store.salvage(NAME, TOPIC)).unwrap());
    let log = rig.open(&always());
    assert_eq!((log.ends().held, ranges(&log)), (Offset(8), vec![0..8]));
}

#[test]
fn a_read_that_fails_at_any_step_of_a_recovery_has_nothing_cut_that_a_hint_covers() {
    for step in 1..120 {
        let (rig, _case) = (with_synced_tail(1), Case(format!("step {step}")));
        rig.edit(&segment(0), HARMS[0].apply);
        let rig = rig.restart();
        (rig.drive).fail_step(rig.drive.counts().steps + step, Fault::Io);
        drop(rig.try_open(NAME, &always()));
        rig.drive.forget_faults();
        assert_eq!(rig.kill().open(&always()).ends().held, Offset(8));
    }
}
