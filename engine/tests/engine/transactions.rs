//! Markers, the last stable offset and the aborted transactions, against a model.

use bytes::Bytes;
use fastrand::Rng;
use penstock_engine::format::{Batch, BatchBuilder, Compression, Marker};
use penstock_engine::{AppendError, FlushPolicy, Offset, ProducerError, ReadLimit};

use crate::fixture::*;

fn data(producer: i64, epoch: i16, sequence: i32) -> Batch {
    let mut builder = BatchBuilder::new(Compression::None);
    builder.producer(producer, epoch, sequence).transactional();
    parse(builder.push(0, None, Some(&[0; 900])).finish())
}

fn marker(producer: i64, epoch: i16, commit: bool, coordinator_epoch: i32) -> Batch {
    let marker = Marker {
        commit,
        coordinator_epoch,
    };
    Batch::from_marker(producer, epoch, marker, 0)
}

#[test]
fn a_marker_has_kafkas_bytes() {
    let batch = marker(7, 2, true, 9);
    let (header, records) = batch.parts();
    assert_eq!(header[21..23], [0, 0b11_0000]);
    assert_eq!(
        &records[..],
        b"\x20\0\0\0\x08\0\0\0\x01\x0c\0\0\0\0\0\x09\0"
    );
    assert_eq!(batch.marker().map(|it| it.coordinator_epoch), Some(9));
    assert_eq!(data(7, 2, 0).marker(), None);
}

#[test]
fn markers_fence_older_producers_and_coordinators() {
    let fixture = Fixture::new(1);
    let log = fixture.open(&roomy(FlushPolicy::ALWAYS));
    let refusal = |batch| match log.append(batch, EPOCH) {
        Err(AppendError::Producer(error)) => error,
        other => panic!("{other:?}"),
    };
    log.append(data(7, 0, 0), EPOCH).unwrap();
    let mut plain = BatchBuilder::new(Compression::None);
    let plain = parse(plain.producer(7, 0, 1).push(0, None, None).finish());
    assert_eq!(refusal(plain), ProducerError::InTransaction { id: 7 });
    log.expire_producers(ms(0));
    assert_eq!(log.producer(7).unwrap().transaction_start, Some(Offset(0)));

    log.append(marker(7, 1, false, 5), EPOCH).unwrap();
    let state = log.producer(7).unwrap();
    assert_eq!((state.epoch, state.last_sequence), (1, -1));
    assert_eq!(state.last_marker, Some(Offset(1)));
    assert_eq!(state.transaction_start, None);
    use ProducerError::{OutOfOrder, StaleCoordinator, StaleEpoch};
    assert!(matches!(refusal(data(7, 0, 1)), StaleEpoch { .. }));
    assert!(matches!(refusal(data(7, 1, 1)), OutOfOrder { .. }));
    assert!(matches!(
        refusal(marker(7, 2, true, 4)),
        StaleCoordinator { .. }
    ));

    // Neither an operator's marker nor a coordinator's own batch disturbs the sequence.
    log.append(data(7, 1, 0), EPOCH).unwrap();
    log.append(marker(7, 1, false, -1), EPOCH).unwrap();
    log.append(data(7, 1, -1), EPOCH).unwrap();
    let next = log.append(data(7, 1, 1), EPOCH).unwrap();
    assert_eq!(next.base_offset, Offset(5));
    assert_eq!(log.producer(7).unwrap().coordinator_epoch, 5);
}

#[test]
fn a_marker_is_held_only_once_it_is_synced_whatever_the_policy() {
    each_fixture(50, |fixture| {
        let log = fixture.open(&roomy(FlushPolicy::NEVER));
        log.append(data(7, 0, 0), EPOCH).unwrap();
        fixture.hold(&log);
        assert_eq!(log.ends().synced, Offset(0));
        log.append(marker(7, 0, true, 0), EPOCH).unwrap();
        fixture.hold(&log);
        assert_eq!(log.ends().synced, Offset(2));
    });
}

/// Each batch has one record: its producer, and for a marker whether it commits.
#[derive(Default)]
struct Model(Vec<(i64, Option<bool>)>);

impl Model {
    /// The place and kind of the marker that ends the batch at `at`.
    fn ending(&self, at: usize) -> Option<(usize, bool)> {
        let mut later = self.0.iter().enumerate().skip(at);
        later.find_map(|(end, it)| Some((end, it.1?)).filter(|_| it.0 == self.0[at].0))
    }

    fn last_stable(&self, high_watermark: usize) -> usize {
        let is_undecided = |at: &usize| self.ending(*at).is_none_or(|it| it.0 >= high_watermark);
        (0..high_watermark)
            .find(is_undecided)
            .unwrap_or(high_watermark)
    }

    fn check(&self, fixture: &Fixture, log: &Running, rng: &mut Rng) {
        let committed = log.committed().0 as usize;
        for high_watermark in [committed, rng.usize(committed..=self.0.len())] {
            let found = log.last_stable(Offset(high_watermark as i64));
            assert_eq!(found.0 as usize, self.last_stable(high_watermark));
        }
        let stable = self.last_stable(self.0.len());
        for _ in 0..stable.min(12) {
            let from = Offset(rng.i64(0..stable as i64));
            let limit = ReadLimit::AtLeastOneBatch(rng.u32(1..20_000));
            let read = fixture.wait(log.read_committed(from, Offset(stable as i64), limit));
            let (slice, aborted) = read.unwrap().unwrap();
            let mut bytes = Bytes::from(
                fixture
                    .wait(bytes_of(fixture.store.disk(), &slice))
                    .unwrap(),
            );

            // As a consumer does it.
            let (mut upcoming, mut skipped) = (aborted, Vec::new());
            while let Some(batch) = Batch::split(&mut bytes).unwrap() {
                let (at, producer) = (batch.base_offset(), batch.producer().unwrap().0);
                let begun = upcoming.extract_if(.., |it| it.first_offset <= at);
                skipped.extend(begun.map(|it| it.producer_id));
                if batch.is_control() {
                    skipped.retain(|id| *id != producer);
                } else {
                    let (_, commits) = self.ending(at.0 as usize).unwrap();
                    assert_eq!(skipped.contains(&producer), !commits, "offset {at}");
                }
            }
        }
    }
}

#[test]
fn readers_skip_exactly_the_aborted_records_through_restarts_and_truncations() {
    each_seed(12, |seed| {
        let (mut rng, mut model) = (Rng::with_seed(seed), Model::default());
        // The larger segments have index files.
        let mut config = config(FlushPolicy::ALWAYS, [6000, 80_000][seed as usize % 2]);
        config.index_interval_bytes = [300, 10_000][seed as usize / 2 % 2];
        let mut fixture = Fixture::with(seed, |limits| limits.index_cache_bytes = 0);
        for _ in 0..12 {
            let log = fixture.open(&config);
            model.check(&fixture, &log, &mut rng);
            for _ in 0..40 {
                let (producer, ends) = (rng.i64(0..4), (rng.u8(..3) == 0).then(|| rng.bool()));
                let batch = ends.map_or(data(producer, 0, -1), |it| marker(producer, 0, it, 0));
                log.append(batch, EPOCH).unwrap();
                model.0.push((producer, ends));
            }
            fixture.hold(&log);
            let end = model.0.len();
            log.note_committed(Offset(rng.usize(end - 30..=end) as i64).max(log.committed()));
            model.check(&fixture, &log, &mut rng);
            if rng.bool() {
                fixture = fixture.cut_power();
            } else {
                fixture.close(log);
            }
            if rng.bool() {
                model.0.truncate(rng.usize(end - 30..end));
                fixture.truncate(model.0.len() as i64);
            }
        }
    });
}

#[test]
fn a_replica_that_begins_inside_a_transaction_has_its_leaders_last_stable_offset() {
    for has_marker in [false, true] {
        let (fixture, mut config) = (Fixture::new(1), config(FlushPolicy::ALWAYS, 1000));
        config.retention_bytes = Some(0);
        let leader = fixture.open(&config);
        leader.append(data(7, 0, 0), EPOCH).unwrap();
        fixture.hold(&leader);
        leader.apply_retention(END);
        fixture.until(|| leader.ends().stored == Offset(1));
        let mut batches = vec![parse(sized(200))];
        batches.extend(has_marker.then(|| marker(7, 0, false, 1)));
        for batch in &batches {
            leader.append(batch.clone(), EPOCH).unwrap();
        }
        fixture.hold(&leader);

        let (other, snapshot) = (Fixture::new(2), leader.producers_before(Offset(1)));
        let reset = other.store.reset(NAME, TOPIC, Offset(1), &snapshot);
        other.wait(reset).unwrap();
        let other = other.cut_power();
        let follower = other.open(&config);
        for (offset, batch) in (1..).zip(batches) {
            let copy = batch.placed(Offset(offset), EPOCH);
            follower.append_copy(copy).unwrap();
        }
        assert_eq!(leader.last_stable(Offset(2)), Offset(1));
        for committed in (1..=leader.ends().held.0).map(Offset) {
            assert_eq!(
                follower.last_stable(committed),
                leader.last_stable(committed)
            );
        }
    }
}
