//! The rules that keep a held record safe, one at a time.

use std::pin::pin;

use futures_util::future::{Either, select};
use penstock_engine::disk::sim::{Fault, Operation};
use penstock_engine::{AppendError, Error, FlushPolicy, Offset, ReadLimit};
use uuid::Uuid;

use crate::fixture::*;

const ALWAYS: FlushPolicy = FlushPolicy::ALWAYS;
const NEVER: FlushPolicy = FlushPolicy::NEVER;

#[test]
fn nothing_is_held_until_the_kernel_has_it() {
    each_fixture(20, |fixture| {
        let log = fixture.open(&roomy(NEVER));
        fixture.drive.configure(|disk| disk.short_chance = 0.7);
        let mut put = 0;
        fixture.until(|| {
            if put < 30 && fixture.drive.in_flight() == usize::from(put > 0) {
                put = log.put(sized(200)).next_offset.0;
            }
            let written = fixture.drive.contents(segment(0)).unwrap().len() as i64;
            assert!(log.ends().held.0 * 200 <= written);
            log.ends().held == log.ends().log_end_offset
        });
    });
}

#[test]
fn a_sync_covers_no_write_that_completed_while_it_ran() {
    each_fixture(5, |fixture| {
        let log = fixture.open(&roomy(ALWAYS));
        fixture
            .drive
            .configure(|disk| disk.sync_delay = ms(50)..=ms(50));
        log.put(sized(200));
        fixture.sleep(ms(10));
        log.put(sized(200));
        fixture.until(|| log.ends().held > Offset(0));
        assert_eq!(
            (log.ends().held, log.ends().written),
            (Offset(1), Offset(2))
        );
    });
}

#[test]
fn short_writes_are_completed() {
    each_fixture(5, |fixture| {
        fixture.drive.configure(|disk| disk.short_chance = 0.9);
        let log = fixture.open(&roomy(ALWAYS));
        // More buffers than one write takes.
        fixture.fill(&log, 600, 150);
        let batches = (0..600).map(|base| stored(&sized(150), Offset(base), EPOCH));
        assert!(fixture.read_log(&log) == batches.collect::<Vec<_>>().concat());
    });
}

#[test]
fn a_failed_write_or_sync_stops_the_log_and_is_never_retried() {
    for operation in [Operation::Write, Operation::Sync] {
        each_fixture(3, |fixture| {
            let log = fixture.open(&roomy(ALWAYS));
            fixture.fill(&log, 2, 200);
            let syncs = fixture.drive.counts().syncs + u64::from(operation == Operation::Sync);
            fixture.drive.fail_next(operation, Fault::Io);
            log.put(sized(200));
            fixture.sleep(ms(1000));

            assert_eq!(log.ends().held, Offset(2));
            assert_eq!(fixture.drive.counts().syncs, syncs);
            assert_eq!(
                log.append(parse(sized(200)), EPOCH),
                Err(AppendError::Stopped)
            );
            let read = fixture.wait(log.read(Offset(0), END, ReadLimit::Strict(1000)));
            assert!(matches!(read, Err(Error::Stopped)));
            assert!(matches!(
                fixture.wait(log.find_time(9, END)),
                Err(Error::Stopped)
            ));
            let error = fixture.outcome(log).unwrap_err();
            assert!(error.to_string().contains(&segment(0)), "{error}");
        });
    }
}

#[test]
fn recovery_after_a_failed_sync_believes_the_disk_and_not_the_cache() {
    each_fixture(3, |fixture| {
        let log = fixture.open(&roomy(ALWAYS));
        fixture.fill(&log, 2, 200);
        fixture.drive.fail_next(Operation::Sync, Fault::NoSpace);
        log.put(sized(200));
        assert!(!fixture.outcome(log).unwrap_err().is_shortage());
        assert_eq!(fixture.drive.contents(segment(0)).unwrap().len(), 600);
        assert_eq!(fixture.open(&roomy(ALWAYS)).ends().synced, Offset(2));
    });
}

#[test]
fn what_recovery_finds_in_the_cache_it_syncs() {
    each_fixture(10, |fixture| {
        let log = fixture.open(&roomy(NEVER));
        fixture.fill(&log, 9, 200);
        let fixture = fixture.kill();
        assert_eq!(fixture.open(&roomy(NEVER)).ends().synced, Offset(9));
        assert_eq!(
            fixture.cut_power().open(&roomy(NEVER)).ends().synced,
            Offset(9)
        );
    });
}

#[test]
fn a_new_segments_name_is_synced_before_its_records_are_held() {
    each_fixture(20, |fixture| {
        let config = config(ALWAYS, 200);
        let log = fixture.open(&config);
        fixture.fill(&log, 2, 200);
        assert_eq!(fixture.cut_power().open(&config).ends().held, Offset(2));
    });
}

#[test]
fn an_empty_segment_is_synced_before_a_checkpoint_names_it() {
    each_fixture(30, |fixture| {
        let mut config = roomy(ALWAYS);
        config.retention_bytes = Some(0);
        let log = fixture.open(&config);
        fixture.fill(&log, 2, 200);
        log.apply_retention(END);
        fixture.sleep(ms(100));
        let ends = fixture.cut_power().open(&config).ends();
        assert_eq!((ends.start, ends.held), (Offset(2), Offset(2)));
    });
}

#[test]
fn a_power_cut_leaves_the_old_checkpoint_or_the_new() {
    each_seed(8, |seed| {
        for steps in 0..10 {
            let fixture = Fixture::new(seed * 10 + steps);
            let log = fixture.open(&roomy(ALWAYS));
            fixture.fill(&log, 2, 200);
            log.close();
            let last = fixture.drive.counts().steps + steps;
            fixture.until(|| fixture.drive.counts().steps >= last || log.has_ended());
            let fixture = fixture.cut_power();
            assert_eq!(
                fixture.wait(fixture.store.topic_id(NAME)).unwrap(),
                Some(TOPIC)
            );
        }
    });
}

#[test]
fn a_truncation_is_durable_when_it_returns() {
    each_fixture(20, |fixture| {
        let config = config(ALWAYS, 600);
        let log = fixture.open(&config);
        fixture.fill(&log, 8, 200);
        fixture.close(log);
        fixture.truncate(2);
        assert_eq!(fixture.cut_power().open(&config).ends().held, Offset(2));
    });
}

#[test]
fn records_cut_by_a_killed_process_stay_cut_once_the_log_has_opened_without_them() {
    each_fixture(30, |fixture| {
        let log = fixture.open(&roomy(NEVER));
        fixture.fill(&log, 8, 200);
        fixture.close(log);
        let store = fixture.store.clone();
        let cut = fixture
            .executor
            .spawn(async move { store.truncate(NAME, TOPIC, Offset(2)).await });
        fixture.until(|| fixture.drive.contents(segment(0)).unwrap().len() == 400);
        drop(cut);

        let fixture = fixture.kill();
        assert_eq!(fixture.open(&roomy(NEVER)).ends().held, Offset(2));
        assert_eq!(
            fixture.cut_power().open(&roomy(NEVER)).ends().held,
            Offset(2)
        );
    });
}

#[test]
fn a_log_that_stops_drains_its_io_and_holds_nothing_that_completes_late() {
    each_fixture(3, |fixture| {
        let log = fixture.open(&roomy(NEVER));
        fixture.fill(&log, 1, 200);
        fixture.drive.configure(|disk| disk.stuck = true);
        log.put(sized(200));
        fixture.sleep(ms(10));
        log.abandon();
        fixture.sleep(ms(1000));
        assert!(!log.has_ended());

        fixture.drive.configure(|disk| disk.stuck = false);
        fixture.until(|| log.has_ended());
        assert_eq!(
            (log.ends().written, log.ends().held),
            (Offset(2), Offset(1))
        );
    });
}

#[test]
fn a_read_that_is_overtaken_by_retention_is_out_of_range() {
    each_seed(5, |seed| {
        let fixture = Fixture::with(seed, |store| store.max_open_segments = 1);
        let mut config = config(ALWAYS, 200);
        config.retention_bytes = Some(400);
        let log = fixture.open(&config);
        fixture.fill(&log, 3, 200);
        fixture.sleep(ms(100));

        let usual = penstock_engine::disk::sim::Behaviour::default().delay;
        fixture
            .drive
            .configure(|disk| disk.delay = ms(500)..=ms(500));
        let read = pin!(log.read(Offset(0), END, ReadLimit::Strict(200)));
        let Either::Right((_, read)) = fixture.wait(select(read, std::future::ready(()))) else {
            panic!("the read had to open its segment");
        };
        fixture.drive.configure(|disk| disk.delay = usual);
        log.apply_retention(END);
        assert!(matches!(fixture.wait(read), Err(Error::OutOfRange)));
    });
}

#[test]
fn a_slices_bytes_outlast_its_segment_and_its_folder() {
    each_fixture(3, |fixture| {
        let mut config = config(ALWAYS, 400);
        config.retention_bytes = Some(0);
        let log = fixture.open(&config);
        fixture.fill(&log, 2, 200);
        let before = fixture.read_log(&log);
        let slice = fixture.wait(log.read(Offset(0), END, ReadLimit::Strict(400)));
        let slice = slice.unwrap().unwrap();

        log.apply_retention(END);
        fixture.until(|| fixture.drive.contents(segment(0)).is_none());
        fixture.fill(&log, 4, 150);
        fixture.close(log);
        fixture.wait(fixture.store.rename(NAME, "gone")).unwrap();
        fixture.wait(fixture.store.purge("gone")).unwrap();
        fixture.fill(&fixture.open(&config), 2, 150);
        assert_eq!(
            fixture
                .wait(bytes_of(fixture.store.disk(), &slice))
                .unwrap(),
            before
        );
    });
}

#[test]
fn a_renamed_folder_stays_renamed_and_is_refused_to_another_topic() {
    each_fixture(10, |fixture| {
        fixture.close(fixture.open(&roomy(ALWAYS)));
        fixture.wait(fixture.store.rename(NAME, "aside")).unwrap();
        let fixture = fixture.cut_power();
        assert_eq!(fixture.drive.names("/"), ["aside"]);
        let opened = fixture.wait(
            fixture
                .store
                .open("aside", Uuid::max(), EPOCH, roomy(ALWAYS)),
        );
        assert!(matches!(
            opened,
            Err(Error::OtherTopic {
                topic_id: TOPIC,
                ..
            })
        ));
    });
}
