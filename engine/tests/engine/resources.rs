//! Disk space, descriptors, rolling and retention.

use penstock_engine::disk::Clock;
use penstock_engine::format::{BatchBuilder, Compression};
use penstock_engine::{AppendError, FlushPolicy, Offset};

use crate::fixture::*;

const CAPACITY: u64 = 100_000;
const RESERVE: u64 = 20_000;

/// Appends until a refusal outlasts a fresh measurement of the room.
fn fill_up(fixture: &Fixture, log: &Running) {
    let mut refusals = 0;
    while refusals < 3 {
        assert!(
            log.ends().log_end_offset < Offset(1000),
            "nothing is refused"
        );
        match log.append(parse(sized(1000)), EPOCH) {
            Ok(_) => refusals = 0,
            Err(error) => {
                assert_eq!(error, AppendError::DiskFull);
                refusals += 1;
                fixture.sleep(ms(200));
            }
        }
    }
}

fn small_disk(seed: u64) -> Fixture {
    let fixture = Fixture::with(seed, |store| store.reserved_bytes = RESERVE);
    fixture
        .drive
        .configure(|disk| disk.capacity_bytes = CAPACITY);
    fixture.kill()
}

#[test]
fn appends_are_refused_before_the_disk_fills() {
    each_seed(5, |seed| {
        let fixture = small_disk(seed);
        let log = fixture.open(&config(FlushPolicy::ALWAYS, 10_000));
        fill_up(&fixture, &log);
        let used = fixture.drive.used_bytes();
        assert!(used.abs_diff(CAPACITY - RESERVE) <= 1000, "{used} bytes");
        assert_eq!(log.ends().held, log.ends().log_end_offset);
        fixture.close(log);
    });
}

#[test]
fn a_full_disk_still_starts_reads_and_deletes_and_then_writes_resume() {
    each_seed(5, |seed| {
        let (fixture, mut config) = (small_disk(seed), config(FlushPolicy::ALWAYS, 10_000));
        config.retention_bytes = Some(20_000);
        let log = fixture.open(&config);
        fill_up(&fixture, &log);
        let held = log.ends().held;
        // Something else takes the reserve.
        let rest = vec![0; (CAPACITY - fixture.drive.used_bytes()) as usize];
        fixture.drive.overwrite("/hog", rest);

        let fixture = fixture.cut_power();
        let log = fixture.open(&config);
        fixture.sleep(ms(200));
        assert_eq!(fixture.read_log(&log).len() as i64, held.0 * 1000);
        assert_eq!(
            log.append(parse(sized(1000)), EPOCH),
            Err(AppendError::DiskFull)
        );
        log.apply_retention(END);
        fixture.sleep(ms(200));
        assert_eq!(log.ends().start, Offset((held.0 - 20) / 10 * 10));
        fill_up(&fixture, &log);
        assert!(log.ends().held > held + 20);
        fixture.close(log);
    });
}

#[test]
fn a_log_that_uses_the_reserve_writes_when_others_are_refused_and_leaves_some() {
    each_seed(5, |seed| {
        let (fixture, mut config) = (small_disk(seed), config(FlushPolicy::ALWAYS, 10_000));
        let log = fixture.open(&config);
        fill_up(&fixture, &log);
        let held = log.ends().held;
        fixture.close(log);

        config.uses_reserve = true;
        let log = fixture.open(&config);
        fill_up(&fixture, &log);
        assert!(log.ends().held > held + 2);
        assert!(fixture.drive.used_bytes() < CAPACITY - 2000);
    });
}

#[test]
fn a_disk_that_fills_unforeseen_stops_the_log_until_it_is_opened_again() {
    each_fixture(5, |fixture| {
        let config = roomy(FlushPolicy::ALWAYS);
        let log = fixture.open(&config);
        fixture.fill(&log, 2, 200);
        let capacity = fixture.drive.used_bytes() + 100;
        fixture
            .drive
            .configure(|disk| disk.capacity_bytes = capacity);
        log.put(sized(200));
        assert!(fixture.outcome(log).unwrap_err().is_shortage());
        assert_eq!(fixture.read_log(&fixture.open(&config)).len(), 400);
    });
}

#[test]
fn open_files_stay_bounded_however_many_segments_there_are() {
    each_seed(2, |seed| {
        let fixture = Fixture::with(seed, |store| store.max_open_segments = 4);
        let config = config(FlushPolicy::NEVER, 200);
        let log = fixture.open(&config);
        fixture
            .drive
            .configure(|disk| disk.sync_delay = ms(20)..=ms(20));
        fixture.fill(&log, 300, 200);
        assert_eq!(fixture.read_log(&log).len(), 60_000);
        let fixture = fixture.kill();
        let log = fixture.open(&config);
        assert_eq!(fixture.read_log(&log).len(), 60_000);
        fixture.close(log);

        // The cache, four files waiting for a sync, four in one, and a side file.
        let most = fixture.drive.counts().most_open_files;
        assert!(most <= 13, "{most} files");
        assert_eq!(
            (
                fixture.drive.names(FOLDER).len(),
                fixture.drive.open_files()
            ),
            (303, 0)
        );
    });
}

#[test]
fn segments_roll_by_size_and_by_age() {
    each_fixture(1, |fixture| {
        let mut config = config(FlushPolicy::ALWAYS, 600);
        config.segment_age = ms(1000);
        let log = fixture.open(&config);
        let refusal = log.append(parse(sized(601)), EPOCH);
        assert_eq!(refusal, Err(AppendError::LargerThanSegment(600)));
        fixture.fill(&log, 4, 200);
        for _ in 0..2 {
            fixture.sleep(ms(600));
            fixture.fill(&log, 1, 200);
        }
        let sizes = [0, 3, 5].map(|base| fixture.drive.contents(segment(base)).unwrap().len());
        assert_eq!(sizes, [600, 400, 200]);
    });
}

#[test]
fn retention_goes_by_size_and_stops_at_its_limit() {
    each_fixture(3, |fixture| {
        let mut config = config(FlushPolicy::NEVER, 400);
        config.retention_bytes = Some(700);
        let log = fixture.open(&config);
        fixture.fill(&log, 10, 200);
        for (limit, start) in [(Offset(1), 0), (Offset(5), 4), (END, 6)] {
            log.apply_retention(limit);
            fixture.sleep(ms(100));
            assert_eq!(log.ends().start, Offset(start));
            assert_eq!(
                format!("{FOLDER}/{}", fixture.drive.names(FOLDER)[0]),
                segment(start)
            );
        }
    });
}

#[test]
fn retention_goes_by_the_newest_timestamp_or_else_the_time_of_the_append() {
    each_fixture(3, |fixture| {
        let mut config = config(FlushPolicy::ALWAYS, 100);
        config.retention_age = Some(ms(10_000));
        let (log, now) = (fixture.open(&config), fixture.executor.clock().unix_ms());
        for timestamp in [now - 5000, -1, now + 5000] {
            log.put(
                BatchBuilder::new(Compression::None)
                    .push(timestamp, None, None)
                    .finish(),
            );
        }
        fixture.sleep(ms(2500));
        for start in 0..=3 {
            log.apply_retention(END);
            fixture.sleep(ms(5000));
            assert_eq!(log.ends().start, Offset(start));
        }
        assert_eq!(
            log.put(
                BatchBuilder::new(Compression::None)
                    .push(0, None, None)
                    .finish()
            )
            .base_offset,
            Offset(3)
        );
    });
}
