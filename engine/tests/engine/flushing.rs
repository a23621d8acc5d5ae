//! How often each policy syncs.

use std::time::Duration;

use penstock_engine::disk::Clock;
use penstock_engine::{FlushPolicy, Offset};

use crate::rig::*;

fn policy(messages: Option<u64>, interval: Option<Duration>) -> FlushPolicy {
    FlushPolicy { messages, interval }
}

#[test]
fn a_limit_of_a_thousand_messages_syncs_once_per_thousand_appends() {
    each_rig(1, |rig| {
        let log = rig.open(&roomy(policy(Some(1000), None)));
        let before = rig.drive.counts().syncs;
        for _ in 0..5500 {
            rig.fill(&log, 1, 150);
            assert!(log.ends().held - log.ends().synced < 1000);
        }
        assert_eq!(rig.drive.counts().syncs - before, 5);
    });
}

#[test]
fn an_interval_syncs_an_idle_partition_once_and_on_time() {
    for messages in [None, Some(1000)] {
        each_rig(3, |rig| {
            let log = rig.open(&roomy(policy(messages, Some(ms(200)))));
            let (clock, before) = (rig.executor.clock(), rig.drive.counts().syncs);
            rig.fill(&log, 1, 150);
            let written_at = clock.now();
            rig.sleep(ms(150));
            rig.fill(&log, 1, 150);
            rig.until(|| rig.drive.counts().syncs > before);
            assert_eq!(clock.now() - written_at, ms(200));
            rig.sleep(ms(10_000));
            assert_eq!(
                (log.ends().synced, rig.drive.counts().syncs - before),
                (Offset(2), 1)
            );
        });
    }
}

#[test]
fn appends_that_arrive_during_a_sync_share_the_next() {
    for policy in [FlushPolicy::ALWAYS, policy(None, Some(Duration::ZERO))] {
        each_rig(3, |rig| {
            let log = rig.open(&roomy(policy));
            rig.drive
                .configure(|disk| disk.sync_delay = ms(50)..=ms(50));
            let before = rig.drive.counts().syncs;
            for _ in 0..200 {
                log.put(sized(150));
                rig.sleep(ms(1));
                assert_eq!(log.ends().held, log.ends().synced);
            }
            rig.hold(&log);
            assert_eq!(rig.drive.counts().syncs - before, 5);
        });
    }
}

#[test]
fn without_limits_only_a_roll_or_a_close_syncs() {
    each_rig(3, |rig| {
        let log = rig.open(&config(FlushPolicy::NEVER, 1000));
        let before = rig.drive.counts().syncs;
        rig.fill(&log, 5, 200);
        log.apply_retention(END);
        rig.sleep(ms(3_600_000));
        assert_eq!(rig.drive.counts().syncs, before);

        rig.fill(&log, 1, 200);
        rig.until(|| log.ends().synced >= Offset(5));
        rig.sleep(ms(100));
        rig.fill(&log, 1, 200);
        log.close();
        rig.until(|| log.has_ended());
        assert_eq!(log.ends().synced, Offset(7));
    });
}

#[test]
fn the_mark_catches_up_however_often_retention_runs_and_then_the_log_is_quiet() {
    each_rig(3, |rig| {
        let log = rig.open(&roomy(FlushPolicy::ALWAYS));
        let first = rig.drive.contents(CHECKPOINT);
        rig.fill(&log, 1, 200);
        for second in 0..65 {
            assert_eq!(
                rig.drive.contents(CHECKPOINT) == first,
                second <= 60,
                "{second}"
            );
            log.apply_retention(END);
            rig.sleep(ms(1000));
        }
        assert!(!rig.executor.step(), "an idle store keeps a timer");
    });
}

#[test]
fn every_written_byte_is_either_unsynced_or_in_a_measured_sync() {
    each_rig(3, |rig| {
        let log = rig.open(&config(FlushPolicy::NEVER, 1000));
        rig.drive
            .configure(|disk| disk.sync_delay = ms(50)..=ms(50));
        for batches in 1..=23 {
            rig.fill(&log, 1, 200);
            let synced = rig.store.segment_syncs().bytes.sum();
            assert_eq!(synced, 200 * log.ends().synced.0 as u64);
            assert_eq!(synced + log.unsynced_bytes(), 200 * batches);
        }
        rig.close(log);
        let syncs = rig.store.segment_syncs();
        assert_eq!(syncs.bytes.sum(), 200 * 23);
        assert!(syncs.micros.sum() >= 50_000 * syncs.micros.count());
    });
}
