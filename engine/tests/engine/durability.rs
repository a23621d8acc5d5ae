//! The rules that keep a held record safe, one at a time.

use std::pin::pin;

use futures_util::future::{Either, select};
use penstock_engine::disk::sim::{Fault, Operation};
use penstock_engine::{AppendError, Error, FlushPolicy, Offset, ReadLimit};
use uuid::Uuid;

use crate::rig::*;

const ALWAYS: FlushPolicy = FlushPolicy::ALWAYS;
const NEVER: FlushPolicy = FlushPolicy::NEVER;

#[test]
fn nothing_is_held_until_the_kernel_has_it() {
    each_rig(20, |rig| {
        let log = rig.open(&roomy(NEVER));
        rig.drive.configure(|disk| disk.short_chance = 0.7);
        let mut put = 0;
        rig.until(|| {
            if put < 30 && rig.drive.in_flight() == usize::from(put > 0) {
                put = log.put(sized(200)).next_offset.0;
            }
            let written = rig.drive.contents(segment(0)).unwrap().len() as i64;
            assert!(log.ends().held.0 * 200 <= written);
            log.ends().held == log.ends().log_end_offset
        });
    });
}

#[test]
fn a_sync_covers_no_write_that_completed_while_it_ran() {
    each_rig(5, |rig| {
        let log = rig.open(&roomy(ALWAYS));
        rig.drive
            .configure(|disk| disk.sync_delay = ms(50)..=ms(50));
        log.put(sized(200));
        rig.sleep(ms(10));
        log.put(sized(200));
        rig.until(|| log.ends().held > Offset(0));
        assert_eq!(
            (log.ends().held, log.ends().written),
            (Offset(1), Offset(2))
        );
    });
}

#[test]
fn short_writes_are_completed() {
    each_rig(5, |rig| {
        rig.drive.configure(|disk| disk.short_chance = 0.9);
        let log = rig.open(&roomy(ALWAYS));
        // More buffers than one write takes.
        rig.fill(&log, 600, 150);
        let batches = (0..600).map(|base| stored(&sized(150), Offset(base), EPOCH));
        assert!(rig.read_log(&log) == batches.collect::<Vec<_>>().concat());
    });
}

#[test]
fn a_failed_write_or_sync_stops_the_log_and_is_never_retried() {
    for operation in [Operation::Write, Operation::Sync] {
        each_rig(3, |rig| {
            let log = rig.open(&roomy(ALWAYS));
            rig.fill(&log, 2, 200);
            let syncs = rig.drive.counts().syncs + u64::from(operation == Operation::Sync);
            rig.drive.fail_next(operation, Fault::Io);
            log.put(sized(200));
            rig.sleep(ms(1000));

            assert_eq!(log.ends().held, Offset(2));
            assert_eq!(rig.drive.counts().syncs, syncs);
            assert_eq!(
                log.append(parse(sized(200)), EPOCH),
                Err(AppendError::Stopped)
            );
            let read = rig.wait(log.read(Offset(0), END, ReadLimit::Strict(1000)));
            assert!(matches!(read, Err(Error::Stopped)));
            assert!(matches!(
                rig.wait(log.find_time(9, END)),
                Err(Error::Stopped)
            ));
            let error = rig.outcome(log).unwrap_err();
            assert!(error.to_string().contains(&segment(0)), "{error}");
        });
    }
}

#[test]
fn recovery_after_a_failed_sync_believes_the_disk_and_not_the_cache() {
    each_rig(3, |rig| {
        let log = rig.open(&roomy(ALWAYS));
        rig.fill(&log, 2, 200);
        rig.drive.fail_next(Operation::Sync, Fault::NoSpace);
        log.put(sized(200));
        assert!(!rig.outcome(log).unwrap_err().is_shortage());
        assert_eq!(rig.drive.contents(segment(0)).unwrap().len(), 600);
        assert_eq!(rig.open(&roomy(ALWAYS)).ends().synced, Offset(2));
    });
}

#[test]
fn what_recovery_finds_in_the_cache_it_syncs() {
    each_rig(10, |rig| {
        let log = rig.open(&roomy(NEVER));
        rig.fill(&log, 9, 200);
        let rig = rig.kill();
        assert_eq!(rig.open(&roomy(NEVER)).ends().synced, Offset(9));
        assert_eq!(rig.cut_power().open(&roomy(NEVER)).ends().synced, Offset(9));
    });
}

#[test]
fn a_new_segments_name_is_synced_before_its_records_are_held() {
    each_rig(20, |rig| {
        let config = config(ALWAYS, 200);
        let log = rig.open(&config);
        rig.fill(&log, 2, 200);
        assert_eq!(rig.cut_power().open(&config).ends().held, Offset(2));
    });
}

#[test]
fn an_empty_segment_is_synced_before_a_checkpoint_names_it() {
    each_rig(30, |rig| {
        let mut config = roomy(ALWAYS);
        config.retention_bytes = Some(0);
        let log = rig.open(&config);
        rig.fill(&log, 2, 200);
        log.apply_retention(END);
        rig.sleep(ms(100));
        let ends = rig.cut_power().open(&config).ends();
        assert_eq!((ends.start, ends.held), (Offset(2), Offset(2)));
    });
}

#[test]
fn a_power_cut_leaves_the_old_checkpoint_or_the_new() {
    each_seed(8, |seed| {
        for steps in 0..10 {
            let rig = Rig::new(seed * 10 + steps);
            let log = rig.open(&roomy(ALWAYS));
            rig.fill(&log, 2, 200);
            log.close();
            let last = rig.drive.counts().steps + steps;
            rig.until(|| rig.drive.counts().steps >= last || log.has_ended());
            let rig = rig.cut_power();
            assert_eq!(rig.wait(rig.store.topic_id(NAME)).unwrap(), Some(TOPIC));
        }
    });
}

#[test]
fn a_truncation_is_durable_when_it_returns() {
    each_rig(20, |rig| {
        let config = config(ALWAYS, 600);
        let log = rig.open(&config);
        rig.fill(&log, 8, 200);
        rig.close(log);
        rig.truncate(2);
        assert_eq!(rig.cut_power().open(&config).ends().held, Offset(2));
    });
}

#[test]
fn records_cut_by_a_killed_process_stay_cut_once_the_log_has_opened_without_them() {
    each_rig(30, |rig| {
        let log = rig.open(&roomy(NEVER));
        rig.fill(&log, 8, 200);
        rig.close(log);
        let store = rig.store.clone();
        let cut = rig
            .executor
            .spawn(async move { store.truncate(NAME, TOPIC, Offset(2)).await });
        rig.until(|| rig.drive.contents(segment(0)).unwrap().len() == 400);
        drop(cut);

        let rig = rig.kill();
        assert_eq!(rig.open(&roomy(NEVER)).ends().held, Offset(2));
        assert_eq!(rig.cut_power().open(&roomy(NEVER)).ends().held, Offset(2));
    });
}

#[test]
fn a_log_that_stops_drains_its_io_and_holds_nothing_that_completes_late() {
    each_rig(3, |rig| {
        let log = rig.open(&roomy(NEVER));
        rig.fill(&log, 1, 200);
        rig.drive.configure(|disk| disk.stuck = true);
        log.put(sized(200));
        rig.sleep(ms(10));
        log.abandon();
        rig.sleep(ms(1000));
        assert!(!log.has_ended());

        rig.drive.configure(|disk| disk.stuck = false);
        rig.until(|| log.has_ended());
        assert_eq!(
            (log.ends().written, log.ends().held),
            (Offset(2), Offset(1))
        );
    });
}

#[test]
fn a_read_that_is_overtaken_by_retention_is_out_of_range() {
    each_seed(5, |seed| {
        let rig = Rig::with(seed, |store| store.max_open_segments = 1);
        let mut config = config(ALWAYS, 200);
        config.retention_bytes = Some(400);
        let log = rig.open(&config);
        rig.fill(&log, 3, 200);
        rig.sleep(ms(100));

        let usual = penstock_engine::disk::sim::Behaviour::default().delay;
        rig.drive.configure(|disk| disk.delay = ms(500)..=ms(500));
        let read = pin!(log.read(Offset(0), END, ReadLimit::Strict(200)));
        let Either::Right((_, read)) = rig.wait(select(read, std::future::ready(()))) else {
            panic!("the read had to open its segment");
        };
        rig.drive.configure(|disk| disk.delay = usual);
        log.apply_retention(END);
        assert!(matches!(rig.wait(read), Err(Error::OutOfRange)));
    });
}

#[test]
fn a_slices_bytes_outlast_its_segment_and_its_folder() {
    each_rig(3, |rig| {
        let mut config = config(ALWAYS, 400);
        config.retention_bytes = Some(0);
        let log = rig.open(&config);
        rig.fill(&log, 2, 200);
        let before = rig.read_log(&log);
        let slice = rig.wait(log.read(Offset(0), END, ReadLimit::Strict(400)));
        let slice = slice.unwrap().unwrap();

        log.apply_retention(END);
        rig.until(|| rig.drive.contents(segment(0)).is_none());
        rig.fill(&log, 4, 150);
        rig.close(log);
        rig.wait(rig.store.rename(NAME, "gone")).unwrap();
        rig.wait(rig.store.purge("gone")).unwrap();
        rig.fill(&rig.open(&config), 2, 150);
        assert_eq!(
            rig.wait(bytes_of(rig.store.disk(), &slice)).unwrap(),
            before
        );
    });
}

#[test]
fn a_renamed_folder_stays_renamed_and_is_refused_to_another_topic() {
    each_rig(10, |rig| {
        rig.close(rig.open(&roomy(ALWAYS)));
        rig.wait(rig.store.rename(NAME, "aside")).unwrap();
        let rig = rig.cut_power();
        assert_eq!(rig.drive.names("/"), ["aside"]);
        let opened = rig.wait(rig.store.open("aside", Uuid::max(), EPOCH, roomy(ALWAYS)));
        assert!(matches!(
            opened,
            Err(Error::OtherTopic {
                topic_id: TOPIC,
                ..
            })
        ));
    });
}
