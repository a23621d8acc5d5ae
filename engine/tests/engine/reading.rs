//! Reads and look-ups by time, against a model that searches a list.

use fastrand::Rng;
use penstock_engine::format::{BatchBuilder, Compression};
use penstock_engine::{Error, FlushPolicy, LeaderEpoch, LogConfig, Offset, ReadLimit};

use crate::fixture::*;

struct Stored {
    base: Offset,
    next: Offset,
    /// Counts the rolls before it.
    segment: usize,
    bytes: Vec<u8>,
}

#[derive(Default)]
struct Model {
    batches: Vec<Stored>,
    /// Each record's timestamp and leader epoch, by offset.
    records: Vec<(i64, LeaderEpoch)>,
    rolls: usize,
    active_bytes: usize,
}

impl Model {
    fn append(&mut self, log: &Running, config: &LogConfig, rng: &mut Rng) {
        let epoch = LeaderEpoch((self.batches.len() as i32 / 40).min(EPOCH.0));
        let codec = [Compression::None, Compression::Snappy][rng.usize(..8) / 7];
        let (mut builder, largest) = (BatchBuilder::new(codec), config.segment_bytes as usize / 40);
        for _ in 0..rng.usize(1..5) {
            let rising = self.records.len() as i64 * 3 + rng.i64(0..60);
            let timestamp = if rng.u8(..10) == 0 { -1 } else { rising };
            builder.push(timestamp, None, Some(&vec![7; rng.usize(..largest)]));
            self.records.push((timestamp, epoch));
        }
        let sent = builder.finish();
        let place = log.append(parse(sent.clone()), epoch).unwrap();
        self.active_bytes += sent.len();
        if self.active_bytes > config.segment_bytes as usize {
            (self.rolls, self.active_bytes) = (self.rolls + 1, sent.len());
        }
        let (base, next, segment) = (place.base_offset, place.next_offset, self.rolls);
        let bytes = stored(&sent, base, epoch);
        self.batches.push(Stored {
            base,
            next,
            segment,
            bytes,
        });
    }

    fn check_read(
        &self,
        fixture: &Fixture,
        log: &Running,
        from: Offset,
        until: Offset,
        rng: &mut Rng,
    ) {
        let wanted = |it: &&Stored| it.next > from && it.next <= until;
        let all: Vec<_> = self.batches.iter().filter(wanted).collect();
        let reachable = all.iter().take_while(|it| it.segment == all[0].segment);
        let bytes = reachable
            .map(|it| &it.bytes[..])
            .collect::<Vec<_>>()
            .concat();
        let first = all.first().map_or(1, |first| first.bytes.len());

        let sizes = [
            0,
            1,
            first - 1,
            first,
            first + 1,
            rng.usize(..=bytes.len()),
            bytes.len(),
        ];
        for size in sizes.into_iter().chain([u32::MAX as usize]) {
            for limit in [ReadLimit::Strict, ReadLimit::AtLeastOneBatch].map(|it| it(size as u32)) {
                let _case = Case(format!("{from} to {until}, {limit:?}"));
                let slice = fixture.wait(log.read(from, until, limit)).unwrap();
                let too_large = matches!(limit, ReadLimit::Strict(_)) && first > size;
                assert_eq!(slice.is_none(), all.is_empty() || too_large);
                let Some(slice) = slice else { continue };

                let found = fixture
                    .wait(bytes_of(fixture.store.disk(), &slice))
                    .unwrap();
                assert!(bytes.starts_with(&found));
                assert!((first..=size.max(first)).contains(&found.len()));
                assert!(found.len() == bytes.len() || size < bytes.len());
                if slice.reaches_end {
                    assert_eq!(
                        found.len(),
                        all.iter().map(|it| it.bytes.len()).sum::<usize>()
                    );
                } else if self.batches.iter().any(|it| it.base == until) {
                    assert!(found.len() < all.iter().map(|it| it.bytes.len()).sum());
                }
            }
        }
    }

    fn check_times(&self, fixture: &Fixture, log: &Running, until: Offset, rng: &mut Rng) {
        let start = log.ends().start;
        let offsets = (0..).map(Offset).zip(&self.records);
        let records = offsets.filter(|(offset, _)| (start..until).contains(offset));
        let records: Vec<_> = records
            .map(|(offset, (time, epoch))| (offset, *time, *epoch))
            .collect();
        let since = |time: i64| records.iter().find(|record| record.1 >= time).copied();
        let plain = |found: Result<Option<penstock_engine::Found>, Error>| {
            found
                .unwrap()
                .map(|it| (it.offset, it.timestamp, it.leader_epoch))
        };

        let time = rng.i64(0..self.records.len() as i64 * 3 + 80);
        assert_eq!(
            plain(fixture.wait(log.find_time(time, until))),
            since(time),
            "{time} below {until}"
        );
        let newest = records
            .iter()
            .map(|record| record.1)
            .max()
            .filter(|time| *time >= 0);
        assert_eq!(
            plain(fixture.wait(log.find_newest(until))),
            newest.and_then(since),
            "below {until}"
        );
    }

    fn check(&self, fixture: &Fixture, log: &Running, rng: &mut Rng) {
        let (start, end) = (log.ends().start, Offset(self.records.len() as i64));
        for _ in 0..12 {
            let from = Offset(rng.i64(start.0..=end.0));
            let until = [END, from + rng.i64(0..30)][rng.usize(..2)];
            self.check_read(fixture, log, from, until, rng);
            self.check_times(fixture, log, until, rng);
        }
        for outside in [start + -1, end + 1] {
            let read = fixture.wait(log.read(outside, END, ReadLimit::Strict(100)));
            assert!(matches!(read, Err(Error::OutOfRange)));
        }
    }
}

#[test]
fn reads_and_time_look_ups_agree_with_the_model_under_every_limit() {
    each_seed(12, |seed| {
        let rng = &mut Rng::with_seed(seed);
        let fixture = Fixture::with(seed, |store| {
            store.max_open_segments = rng.usize(..3);
            store.index_cache_bytes = [0, 1 << 20][rng.usize(..2)];
        });
        let mut config = config(FlushPolicy::NEVER, [3000, 90_000][seed as usize % 2]);
        config.index_interval_bytes = [0, 500, 4096, u32::MAX][rng.usize(..4)];
        config.retention_bytes = Some(u64::from(config.segment_bytes) * 2);
        let (mut model, log) = (Model::default(), fixture.open(&config));
        for _ in 0..150 {
            model.append(&log, &config, rng);
        }
        fixture.hold(&log);
        model.check(&fixture, &log, rng);

        let fixture = fixture.kill();
        let log = fixture.open(&config);
        model.check(&fixture, &log, rng);
        log.apply_retention(END);
        fixture.sleep(ms(1000));
        assert!(log.ends().start > Offset(0));
        model.check(&fixture, &log, rng);
    });
}

#[test]
fn nothing_unwritten_is_given() {
    each_fixture(1, |fixture| {
        let log = fixture.open(&config(FlushPolicy::NEVER, 400));
        fixture.fill(&log, 1, 200);
        fixture.drive.configure(|disk| disk.stuck = true);
        for _ in 0..3 {
            log.put(sized(200));
        }
        let read = |from| {
            fixture
                .wait(log.read_stored(Offset(from), END, ReadLimit::Strict(1000)))
                .unwrap()
        };
        assert_eq!(
            read(0).map(|it| (it.length, it.reaches_end)),
            Some((200, true))
        );
        assert!((1..=4).all(|from| read(from).is_none()));
    });
}

#[test]
fn leader_epochs_have_their_ends_and_follow_a_truncation() {
    each_fixture(1, |fixture| {
        let config = roomy(FlushPolicy::ALWAYS);
        let log = fixture.open(&config);
        for epoch in [1, 1, 3] {
            log.append(parse(sized(200)), LeaderEpoch(epoch)).unwrap();
        }
        let ends = |log: &Running| {
            [0, 1, 2, 3, 4]
                .map(|epoch| log.end_of_epoch(LeaderEpoch(epoch)))
                .map(|(epoch, end)| (epoch.0, end.0))
        };
        assert_eq!(ends(&log), [(0, 0), (1, 2), (1, 2), (3, 3), (3, 3)]);
        fixture.close(log);
        fixture.truncate(1);
        assert_eq!(
            ends(&fixture.open(&config)),
            [(0, 0), (1, 1), (1, 1), (1, 1), (1, 1)]
        );
    });
}
