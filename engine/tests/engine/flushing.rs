//! How often each policy syncs.

use std::time::Duration;

use penstock_engine::disk::Clock;
use penstock_engine::{FlushPolicy, Offset};

use crate::fixture::*;

fn policy(messages: Option<u64>, interval: Option<Duration>) -> FlushPolicy {
    FlushPolicy { messages, interval }
}

#[test]
fn a_limit_of_a_thousand_messages_syncs_once_per_thousand_appends() {
    each_fixture(1, |fixture| {
        let log = fixture.open(&roomy(policy(Some(1000), None)));
        let before = fixture.drive.counts().syncs;
        for _ in 0..5500 {
            fixture.fill(&log, 1, 150);
            assert!(log.ends().held - log.ends().synced < 1000);
        }
        assert_eq!(fixture.drive.counts().syncs - before, 5);
    });
}

#[test]
fn an_interval_syncs_an_idle_partition_once_and_on_time() {
    for messages in [None, Some(1000)] {
        each_fixture(3, |fixture| {
            let log = fixture.open(&roomy(policy(messages, Some(ms(200)))));
            let (clock, before) = (fixture.executor.clock(), fixture.drive.counts().syncs);
            fixture.fill(&log, 1, 150);
            let written_at = clock.now();
            fixture.sleep(ms(150));
            fixture.fill(&log, 1, 150);
            fixture.until(|| fixture.drive.counts().syncs > before);
            assert_eq!(clock.now() - written_at, ms(200));
            fixture.sleep(ms(10_000));
            assert_eq!(
                (log.ends().synced, fixture.drive.counts().syncs - before),
                (Offset(2), 1)
            );
        });
    }
}

#[test]
fn appends_that_arrive_during_a_sync_share_the_next() {
    for policy in [FlushPolicy::ALWAYS, policy(None, Some(Duration::ZERO))] {
        each_fixture(3, |fixture| {
            let log = fixture.open(&roomy(policy));
            fixture
                .drive
                .configure(|disk| disk.sync_delay = ms(50)..=ms(50));
            let before = fixture.drive.counts().syncs;
            for _ in 0..200 {
                log.put(sized(150));
                fixture.sleep(ms(1));
                assert_eq!(log.ends().held, log.ends().synced);
            }
            fixture.hold(&log);
            assert_eq!(fixture.drive.counts().syncs - before, 5);
        });
    }
}

#[test]
fn without_limits_only_a_roll_or_a_close_syncs() {
    each_fixture(3, |fixture| {
        let log = fixture.open(&config(FlushPolicy::NEVER, 1000));
        let before = fixture.drive.counts().syncs;
        fixture.fill(&log, 5, 200);
        log.apply_retention(END);
        fixture.sleep(ms(3_600_000));
        assert_eq!(fixture.drive.counts().syncs, before);

        fixture.fill(&log, 1, 200);
        fixture.until(|| log.ends().synced >= Offset(5));
        fixture.sleep(ms(100));
        fixture.fill(&log, 1, 200);
        log.close();
        fixture.until(|| log.has_ended());
        assert_eq!(log.ends().synced, Offset(7));
    });
}

#[test]
fn the_mark_catches_up_however_often_retention_runs_and_then_the_log_is_quiet() {
    each_fixture(3, |fixture| {
        let log = fixture.open(&roomy(FlushPolicy::ALWAYS));
        let first = fixture.drive.contents(CHECKPOINT);
        fixture.fill(&log, 1, 200);
        for second in 0..65 {
            assert_eq!(
                fixture.drive.contents(CHECKPOINT) == first,
                second <= 60,
                "{second}"
            );
            log.apply_retention(END);
            fixture.sleep(ms(1000));
        }
        assert!(!fixture.executor.step(), "an idle store keeps a timer");
    });
}

#[test]
fn every_written_byte_is_either_unsynced_or_in_a_measured_sync() {
    each_fixture(3, |fixture| {
        let log = fixture.open(&config(FlushPolicy::NEVER, 1000));
        fixture
            .drive
            .configure(|disk| disk.sync_delay = ms(50)..=ms(50));
        for batches in 1..=23 {
            fixture.fill(&log, 1, 200);
            let synced = fixture.store.segment_syncs().bytes.sum();
            assert_eq!(synced, 200 * log.ends().synced.0 as u64);
            assert_eq!(synced + log.unsynced_bytes(), 200 * batches);
        }
        fixture.close(log);
        let syncs = fixture.store.segment_syncs();
        assert_eq!(syncs.bytes.sum(), 200 * 23);
        assert!(syncs.micros.sum() >= 50_000 * syncs.micros.count());
    });
}
