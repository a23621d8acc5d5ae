//! Segments roll, and compaction's lags count, by record timestamps.

use std::time::Duration;

use bytes::Bytes;
use penstock_engine::disk::Clock;
use penstock_engine::format::{BatchBuilder, Compression};
use penstock_engine::{Compaction, FlushPolicy, Offset};

use super::{compact, compacted, offsets};
use crate::fixture::*;

const HOUR: Duration = Duration::from_secs(3600);

fn minutes_ago(fixture: &Fixture, minutes: i64) -> Bytes {
    let timestamp = fixture.store.disk().unix_ms() - minutes * 60_000;
    let mut builder = BatchBuilder::new(Compression::None);
    builder.push(timestamp, Some(b"key"), Some(b"v")).finish()
}

#[test]
fn a_batch_stamped_a_segments_age_after_its_first_rolls_it_also_after_a_restart() {
    for (restarts, index_interval_bytes) in [(false, 4096), (true, 4096), (true, 1)] {
        let (fixture, mut config) = (Fixture::new(1), roomy(FlushPolicy::ALWAYS));
        (config.segment_age, config.retention_age) = (HOUR, Some(HOUR));
        config.index_interval_bytes = index_interval_bytes;
        let mut log = fixture.open(&config);
        for minutes in [3000, 2990, 2980] {
            log.put(minutes_ago(&fixture, minutes));
        }
        if restarts {
            fixture.close(log);
            log = fixture.open(&config);
        }
        // Old records that come later begin no segment.
        for minutes in [0, 3000, 0] {
            log.put(minutes_ago(&fixture, minutes));
        }
        fixture.hold(&log);
        let has_segment = |base: &i64| fixture.drive.contents(segment(*base)).is_some();
        assert_eq!(Vec::from_iter((0..6).filter(has_segment)), [0, 3]);
        log.apply_retention(END);
        fixture.until(|| log.ends().start == Offset(3));
    }
}

#[test]
fn the_greatest_lag_counts_from_the_first_timestamp_and_the_least_from_the_newest() {
    let mut policy = Compaction::default();
    // A ratio that is never reached leaves only the lag to call for a pass.
    (policy.min_dirty_ratio, policy.max_lag) = (2.0, Some(HOUR));
    for (min_lag, expected) in [(HOUR / 2, &[2, 3][..]), (HOUR * 3 / 4, &[0, 1, 2, 3])] {
        policy.min_lag = min_lag;
        let fixture = Fixture::new(1);
        let log = fixture.open(&compacted(1 << 20, policy.clone()));
        for minutes in [90, 60, 40, 0] {
            log.put(minutes_ago(&fixture, minutes));
        }
        compact(&fixture, &log);
        assert_eq!(offsets(&fixture, &log), expected);
    }
}
