//! Compaction keeps the last value of each key, at its original offset.

mod ages;
mod crashes;
mod damage;
mod fetching;
mod model;
mod replicas;

use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use penstock_engine::format::{Batch, BatchBuilder, Compression};
use penstock_engine::{Compaction, Error, FlushPolicy, LogConfig, Offset, ReadLimit};

use self::model::{Model, consume, marker};
use crate::fixture::*;

/// Compacts all that there is whenever it is asked, and keeps no tombstone longer than it must.
fn eager() -> Compaction {
    let mut policy = Compaction::default();
    (policy.min_dirty_ratio, policy.max_lag) = (0.0, Some(ms(0)));
    policy.tombstone_retention = ms(0);
    policy
}

fn compacted(segment_bytes: u32, policy: Compaction) -> LogConfig {
    let mut config = config(FlushPolicy::ALWAYS, segment_bytes);
    (config.compaction, config.index_interval_bytes) = (Some(policy), 200);
    config
}

fn compact(fixture: &Fixture, log: &Running) {
    fixture.hold(log);
    fixture.sleep(ms(2));
    log.compact(END);
    fixture.until(|| !log.is_compacting());
}

/// The same for a log that has no other replica.
fn compact_alone(fixture: &Fixture, log: &Running) {
    compact(fixture, log);
    log.note_compacted_everywhere(log.cleanup().compacted);
}

/// A batch of 200 bytes, or a tombstone.
fn keyed(key: u8, has_value: bool) -> Bytes {
    let value = has_value.then_some(&[0; 129][..]);
    let mut builder = BatchBuilder::new(Compression::None);
    builder.push(key.into(), Some(&[key]), value).finish()
}

/// A batch of 200 bytes that is as old as its append.
fn unstamped(key: u8) -> Bytes {
    let mut builder = BatchBuilder::new(Compression::None);
    builder.push(-1, Some(&[key]), Some(&[0; 129])).finish()
}

fn transactional(producer: i64, key: u8) -> Bytes {
    let mut builder = BatchBuilder::new(Compression::None);
    builder.producer(producer, 0, -1).transactional();
    builder.push(0, Some(&[key]), Some(b"value")).finish()
}

fn offsets(fixture: &Fixture, log: &Running) -> Vec<i64> {
    let found = fixture
        .wait(consume(fixture.store.disk(), log, END))
        .unwrap();
    found.keys().map(|offset| offset.0).collect()
}

/// The offsets and the number of records of each batch.
fn layout(fixture: &Fixture, log: &Running) -> Vec<(i64, i64, i32)> {
    let mut bytes = Bytes::from(fixture.read_log(log));
    let batches = std::iter::from_fn(|| Batch::split(&mut bytes).unwrap());
    let shape = |it: Batch| (it.base_offset().0, it.next_offset().0, it.record_count());
    batches.map(shape).collect()
}

#[test]
fn one_gap_stands_for_the_removed_batches_and_small_segments_merge() {
    let fixture = Fixture::new(1);
    let log = fixture.open(&compacted(1000, eager()));
    for key in [9].into_iter().chain([1; 20]) {
        log.put(keyed(key, true));
    }
    compact(&fixture, &log);
    log.put(keyed(1, true));
    compact(&fixture, &log);
    assert_eq!(layout(&fixture, &log), [(0, 1, 1), (1, 21, 0), (21, 22, 1)]);
    assert_eq!(log.size_bytes(), 200 + 61 + 200);
    let found = fixture.wait(log.find_time(2, END)).unwrap();
    assert_eq!(found.map(|it| it.offset), Some(Offset(0)));

    // The segments alone say as much, and a wrong offset in them is still noticed.
    fixture.close(log);
    fixture.lose_checkpoint();
    let log = fixture.open(&compacted(1000, eager()));
    assert_eq!(offsets(&fixture, &log), [0, 21]);
    fixture.close(log);
    fixture.edit(&segment(0), |bytes| bytes[261 + 7] += 1);
    let log = fixture.open(&compacted(1000, eager()));
    compact(&fixture, &log);
    assert_eq!(crate::damage::ranges(&log).len(), 1);
    assert_eq!(log.cleanup().compacted, Offset(0));
}

#[test]
fn a_pass_waits_for_the_ratio_the_least_lag_and_the_limit_but_not_past_the_greatest_lag() {
    let (fixture, mut policy) = (Fixture::new(1), Compaction::default());
    (policy.min_lag, policy.max_lag) = (ms(5000), Some(ms(60_000)));
    let log = fixture.open(&compacted(400, policy));
    for key in [0, 0, 1, 2, 3, 4, 5, 6, 7] {
        log.put(unstamped(key));
    }
    compact(&fixture, &log);
    assert_eq!(log.cleanup().compacted, Offset(0));
    fixture.sleep(ms(5000));
    log.compact(Offset(1));
    fixture.until(|| !log.is_compacting());
    assert_eq!(log.cleanup().compacted, Offset(0));
    compact(&fixture, &log);
    assert_eq!(log.cleanup().compacted, Offset(8));

    log.put(unstamped(1));
    log.put(unstamped(2));
    fixture.sleep(ms(6000));
    compact(&fixture, &log);
    assert_eq!(offsets(&fixture, &log), [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]);
    fixture.sleep(ms(60_000));
    compact(&fixture, &log);
    assert_eq!(offsets(&fixture, &log), [1, 4, 5, 6, 7, 8, 9, 10]);
}

#[test]
fn a_tombstone_stays_for_its_retention_after_every_replica_has_compacted_past_it() {
    let (fixture, mut policy) = (Fixture::new(1), eager());
    policy.tombstone_retention = ms(10_000);
    let log = fixture.open(&compacted(1000, policy));
    log.put(keyed(1, true));
    log.put(keyed(1, false));
    compact(&fixture, &log);
    fixture.sleep(Duration::from_secs(3600));
    compact_alone(&fixture, &log);
    fixture.sleep(ms(9000));
    compact(&fixture, &log);
    assert_eq!(offsets(&fixture, &log), [1]);

    fixture.sleep(ms(1000));
    let reader = log.keep_deletions();
    compact(&fixture, &log);
    assert_eq!(offsets(&fixture, &log), [1]);
    drop(reader);
    compact(&fixture, &log);
    assert_eq!(layout(&fixture, &log), [(0, 2, 0)]);
}

#[test]
fn markers_outlast_their_data_and_an_open_transaction_holds_compaction_back() {
    let fixture = Fixture::new(1);
    let log = fixture.open(&compacted(1000, eager()));
    log.put(transactional(7, 1));
    log.put(transactional(8, 1));
    log.put(keyed(2, true));
    log.put(keyed(2, true));
    log.append(marker(7, true), EPOCH).unwrap();
    compact_alone(&fixture, &log);
    assert_eq!(log.cleanup().compacted, Offset(0));

    log.append(marker(8, false), EPOCH).unwrap();
    fixture.sleep(ms(10));
    log.expire_producers(ms(0));
    compact_alone(&fixture, &log);
    let kept = [(0, 1, 1), (1, 3, 0), (3, 4, 1), (4, 5, 1)];
    assert_eq!(layout(&fixture, &log), [&kept[..], &[(5, 6, 1)]].concat());
    compact_alone(&fixture, &log);
    assert_eq!(layout(&fixture, &log), [&kept[..], &[(5, 6, 0)]].concat());

    // Another replica may have the committed record until it has compacted past this one.
    log.put(keyed(1, true));
    compact(&fixture, &log);
    compact(&fixture, &log);
    assert_eq!(
        layout(&fixture, &log)[..3],
        [(0, 3, 0), (3, 4, 1), (4, 5, 1)]
    );
    compact_alone(&fixture, &log);
    compact(&fixture, &log);
    assert_eq!(
        layout(&fixture, &log)[..3],
        [(0, 3, 0), (3, 4, 1), (4, 6, 0)]
    );

    // Nothing of the abort may be left to hide the producer's later records.
    log.put(transactional(8, 3));
    log.append(marker(8, true), EPOCH).unwrap();
    fixture.hold(&log);
    assert_eq!(offsets(&fixture, &log), [3, 6, 7]);
}

#[test]
fn a_live_producers_batches_stay_when_empty_so_that_a_copy_knows_its_retries() {
    let fixture = Fixture::new(1);
    let config = compacted(1000, eager());
    let log = fixture.open(&config);
    let mut builder = BatchBuilder::new(Compression::Zstd);
    builder.producer(7, 0, 0).push(0, Some(&[1]), Some(b"a"));
    let first = builder.push(0, Some(&[1]), Some(b"b")).finish();
    log.put(first.clone());
    log.put(keyed(1, true));
    compact(&fixture, &log);
    assert_eq!(layout(&fixture, &log), [(0, 2, 0), (2, 3, 1)]);
    fixture.close(log);
    fixture.lose_checkpoint();
    assert_eq!(fixture.open(&config).put(first).base_offset, Offset(0));
}

#[test]
fn a_reader_keeps_its_old_file_and_a_full_disk_only_puts_compaction_off() {
    let fixture = Fixture::with(1, |limits| limits.reserved_bytes = 0);
    let log = fixture.open(&compacted(1000, eager()));
    for _ in 0..6 {
        log.put(keyed(1, true));
    }
    fixture.hold(&log);
    let read = log.read(Offset(0), END, ReadLimit::Strict(u32::MAX));
    let slice = fixture.wait(read).unwrap().unwrap();
    let before = fixture
        .wait(bytes_of(fixture.store.disk(), &slice))
        .unwrap();
    let mut patient = compacted(1000, Compaction::default());
    log.reconfigure(patient.clone());
    fixture.sleep(ms(1000));

    // There is no room for the new segment, and then none for the checkpoint.
    for room in [0, 270] {
        let capacity = fixture.drive.used_bytes() + room;
        fixture
            .drive
            .configure(|disk| disk.capacity_bytes = capacity);
        compact(&fixture, &log);
        assert!(log.is_open());
        assert_eq!(offsets(&fixture, &log), [0, 1, 2, 3, 4, 5]);
    }
    fixture
        .drive
        .configure(|disk| disk.capacity_bytes = 1 << 30);
    fixture.sleep(ms(1000));
    patient.compaction = Some(eager());
    log.reconfigure(patient);
    compact(&fixture, &log);
    fixture.sleep(ms(1000));
    compact(&fixture, &log);
    assert_eq!(offsets(&fixture, &log), [5]);
    assert_eq!(
        fixture
            .wait(bytes_of(fixture.store.disk(), &slice))
            .unwrap(),
        before
    );
}

#[test]
fn readers_see_only_committed_records_while_segments_are_swapped_under_them() {
    each_seed(30, |seed| {
        let (mut rng, mut model) = (Rng::with_seed(seed), Model::default());
        let fixture = Fixture::with(seed, |limits| {
            (limits.max_open_segments, limits.index_cache_bytes) = (1, 0);
        });
        let log = fixture.open(&compacted(700, eager()));
        for _ in 0..4 {
            for _ in 0..20 {
                model.append_any(&log, EPOCH, &mut rng);
            }
            fixture.hold(&log);
            log.compact(END);
            while log.is_compacting() {
                let end = log.last_stable(log.ends().held);
                let readers = (0..4).map(|_| consume(fixture.store.disk(), &log, end));
                for found in fixture.wait(futures_util::future::join_all(readers)) {
                    model.check_genuine(&found.unwrap());
                }
                fixture.sleep(Duration::from_micros(rng.u64(..500)));
            }
            fixture
                .wait(model.check(fixture.store.disk(), &log))
                .unwrap();
        }
    });
}

#[test]
fn a_truncation_into_a_gap_takes_all_of_it_and_the_active_segment_is_never_rewritten() {
    let fixture = Fixture::new(1);
    let mut config = compacted(2000, eager());
    let log = fixture.open(&config);
    for (key, has_value) in [(1, false), (2, true), (2, true), (2, true)] {
        log.put(keyed(key, has_value));
    }
    compact_alone(&fixture, &log);
    fixture.close(log);
    fixture.truncate(2);
    config.compaction.as_mut().unwrap().max_lag = None;
    let log = fixture.open(&config);
    assert_eq!(log.cleanup().compacted, Offset(1));
    compact(&fixture, &log);
    assert_eq!(log.put(keyed(3, true)).base_offset, Offset(1));
    fixture.hold(&log);
    assert_eq!(offsets(&fixture, &log), [0, 1]);
}

#[test]
fn a_deleted_prefix_is_hidden_at_once_and_stays_deleted_once_that_is_reported() {
    each_fixture(20, |fixture| {
        let config = config(FlushPolicy::NEVER, 400);
        let log = fixture.open(&config);
        log.put(keyed(90, true));
        log.put(keyed(91, true));
        let mut builder = BatchBuilder::new(Compression::None);
        for timestamp in [80, 10, 20] {
            builder.push(timestamp, Some(b"key"), Some(&[0; 50]));
        }
        log.put(builder.finish());
        log.put(keyed(30, true));
        fixture.hold(&log);
        log.delete_before(Offset(3));
        let read = log.read(Offset(2), END, ReadLimit::Strict(1000));
        assert!(matches!(fixture.wait(read), Err(Error::OutOfRange)));
        fixture.until(|| log.cleanup().start == Offset(3));

        let fixture = fixture.cut_power();
        let log = fixture.open(&config);
        assert_eq!(log.ends().start, Offset(3));
        let first_since = |time| fixture.wait(log.find_time(time, END)).unwrap();
        let found = [0, 15, 25, 35].map(|time| first_since(time).map(|it| it.offset.0));
        assert_eq!(found, [Some(3), Some(4), Some(5), None]);
        let newest = fixture.wait(log.find_newest(END)).unwrap();
        assert_eq!(newest.map(|it| it.offset), Some(Offset(5)));

        log.delete_before(END);
        fixture.until(|| log.ends().stored == Offset(6));
        assert_eq!(log.size_bytes(), 0);
    });
}
