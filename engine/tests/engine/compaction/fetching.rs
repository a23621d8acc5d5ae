//! What a consumer is given of a compacted log.

use std::io::Write;

use bytes::Bytes;
use fastrand::Rng;
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use penstock_engine::format::{Batch, BatchBuilder, Compression};
use penstock_engine::{Fetch, LeaderEpoch, Offset, ReadLimit, Records};

use super::model::{Model, records_of};
use super::{compact, compact_alone, compacted, eager, keyed, layout};
use crate::fixture::*;

const ALL: ReadLimit = ReadLimit::AtLeastOneBatch(u32::MAX);

fn request(from: Offset, limit: ReadLimit) -> Fetch {
    Fetch {
        from,
        until: END,
        limit,
        is_committed: true,
    }
}

/// The whole batches of a reply.
fn fetch(fixture: &Fixture, log: &Running, from: Offset, limit: ReadLimit) -> Vec<Batch> {
    let Some(fetched) = fixture.wait(log.fetch(request(from, limit))).unwrap() else {
        return Vec::new();
    };
    let (disk, length) = (fixture.store.disk(), fetched.records.length());
    let mut bytes = Bytes::from(match fetched.records {
        Records::Stored(slice) => fixture.wait(bytes_of(disk, &slice)).unwrap(),
        Records::Made(batch) => [batch.parts().0, batch.parts().1].concat(),
        Records::Pieces(pieces) => {
            let mut slice = fixture.wait(log.read(from, END, ALL)).unwrap().unwrap();
            slice.file = pieces.file;
            let read = |range: &std::ops::Range<u64>| {
                (slice.position, slice.length) = (range.start, (range.end - range.start) as u32);
                fixture.wait(bytes_of(disk, &slice)).unwrap()
            };
            pieces.ranges.iter().flat_map(read).collect()
        }
    });
    assert_eq!(bytes.len(), length as usize);
    std::iter::from_fn(|| Batch::split(&mut bytes).unwrap()).collect()
}

fn shapes(batches: &[Batch]) -> Vec<(i64, i64, i32)> {
    let shape = |it: &Batch| (it.base_offset().0, it.next_offset().0, it.record_count());
    batches.iter().map(shape).collect()
}

fn idempotent(producer: i64, key: u8) -> Bytes {
    let mut builder = BatchBuilder::new(Compression::None);
    builder.producer(producer, 0, 0);
    builder.push(0, Some(&[key]), Some(b"value")).finish()
}

#[test]
fn a_fetch_from_any_offset_gives_the_next_records_and_no_empty_batch_before_the_end() {
    let (mut empty_batches, mut recordless_ends) = (0, 0);
    each_seed(20, |seed| {
        let (fixture, mut rng, mut model) =
            (Fixture::new(seed), Rng::with_seed(seed), Model::default());
        let log = fixture.open(&compacted(rng.u32(300..3000), eager()));
        for number in 0..60 {
            model.append_any(&log, EPOCH, &mut rng);
            if rng.bool() {
                log.put(idempotent(100 + number, rng.u8(..12)));
            }
        }
        model.end_transactions(&log, EPOCH);
        for _ in 0..rng.u8(..3) {
            log.put(keyed(rng.u8(..12), false));
        }
        for _ in 0..rng.u8(1..4) {
            compact_alone(&fixture, &log);
        }
        let mut bytes = Bytes::from(fixture.read_log(&log));
        let stored = Vec::from_iter(std::iter::from_fn(|| Batch::split(&mut bytes).unwrap()));
        empty_batches += stored.iter().filter(|it| it.record_count() == 0).count();
        let records = Vec::from_iter(stored.iter().flat_map(records_of));

        let end = log.ends().held;
        for from in (0..end.0).map(Offset) {
            let bytes = [1, rng.u32(..600), u32::MAX][rng.usize(..3)];
            let reply = fetch(&fixture, &log, from, ReadLimit::AtLeastOneBatch(bytes));
            let (last, others) = reply.split_last().expect("a batch");
            let size: usize = reply.iter().map(Batch::size).sum();
            assert!(others.is_empty() || size <= bytes as usize);
            assert!(others.iter().all(|it| it.record_count() > 0));
            assert!(last.record_count() > 0 || last.next_offset() == end);

            let mut given = Vec::from_iter(reply.iter().flat_map(records_of));
            assert!(given.iter().all(|it| records.contains(it)) && !given.is_empty());
            given.retain(|it| it.0 >= from);
            let due = (records.iter()).filter(|it| (from..last.next_offset()).contains(&it.0));
            assert_eq!(given, Vec::from_iter(due.cloned()), "from {from}");
            assert!(!given.is_empty() || last.next_offset() == end);
            recordless_ends += usize::from(given.is_empty());
        }
    });
    assert!(empty_batches > 0);
    assert!(recordless_ends > 0 || std::env::var("PENSTOCK_TEST_SEED").is_ok());
}

#[test]
fn at_a_recordless_end_the_last_record_spans_the_rest_unless_it_is_deleted() {
    let fixture = Fixture::new(1);
    let log = fixture.try_open_in(LeaderEpoch(9), NAME, &compacted(1000, eager()));
    let log = log.unwrap();
    let mut builder = BatchBuilder::new(Compression::Gzip);
    builder.push(0, Some(&[1]), Some(b"a"));
    log.put(builder.push(0, Some(&[2]), Some(b"b")).finish());
    log.put(idempotent(7, 3));
    log.append(parse(keyed(3, false)), LeaderEpoch(9)).unwrap();
    compact_alone(&fixture, &log);
    compact(&fixture, &log);
    assert_eq!(layout(&fixture, &log), [(0, 2, 2), (2, 3, 0), (3, 4, 0)]);
    let from = |offset, limit| fetch(&fixture, &log, Offset(offset), limit);
    assert_eq!(shapes(&from(0, ALL)), [(0, 2, 2), (3, 4, 0)]);

    // A consumer checks its position against the epoch of the batch that took it there.
    let reply = from(2, ALL);
    assert_eq!(shapes(&reply), [(0, 4, 1)]);
    assert_eq!(reply[0].leader_epoch(), LeaderEpoch(9));
    assert_eq!(reply[0].compression(), Ok(Compression::None));
    assert_eq!(
        Vec::from_iter(records_of(&reply[0]).into_keys()),
        [Offset(1)]
    );
    assert!(from(2, ReadLimit::Strict(62)).is_empty());

    log.delete_before(Offset(2));
    assert_eq!(shapes(&from(2, ALL)), [(2, 4, 0)]);
}

#[test]
fn empty_batches_are_left_out_of_a_copy_that_has_never_compacted() {
    let fixture = Fixture::new(1);
    let log = fixture.open(&compacted(1000, eager()));
    for producer in 0..4 {
        log.put(idempotent(producer, 1));
    }
    compact(&fixture, &log);
    let copy = fixture.try_open(
        "copy-0",
        &config(penstock_engine::FlushPolicy::ALWAYS, 1000),
    );
    let (copy, mut bytes) = (copy.unwrap(), Bytes::from(fixture.read_log(&log)));
    while let Some(batch) = Batch::split(&mut bytes).unwrap() {
        copy.append_copy(batch).unwrap();
    }
    fixture.hold(&copy);
    assert_eq!(layout(&fixture, &copy).len(), 4);
    assert_eq!(shapes(&fetch(&fixture, &copy, Offset(0), ALL)), [(3, 4, 1)]);
}

#[test]
fn a_batch_that_damage_makes_look_empty_is_not_skipped() {
    let fixture = Fixture::new(1);
    let log = fixture.open(&compacted(1000, eager()));
    for key in [1, 2, 2] {
        log.put(keyed(key, true));
    }
    compact(&fixture, &log);
    assert_eq!(shapes(&fetch(&fixture, &log, Offset(0), ALL))[0], (0, 1, 1));
    fixture.edit(&segment(0), |bytes| bytes[60] = 0);
    assert!(fixture.wait(log.fetch(request(Offset(0), ALL))).is_err());
}

/// Two records in several linked blocks, or in LZ4's legacy frame.
fn unreadable_in_java(key: u8, is_legacy: bool) -> Bytes {
    const HEADER_BYTES: usize = 61;
    const CODEC_AT: usize = 22;
    let mut builder = BatchBuilder::new(Compression::None);
    builder.push(0, Some(&[key]), Some(&[key; 70_000]));
    let plain = builder.push(0, Some(&[0]), Some(b"superseded")).finish();
    let mut bytes = plain[..HEADER_BYTES].to_vec();
    if is_legacy {
        let block = lz4_flex::block::compress(&plain[HEADER_BYTES..]);
        let head = [0x184c_2102, block.len() as u32].map(u32::to_le_bytes);
        bytes.extend([head.as_flattened(), &block, &[0; 4]].concat());
    } else {
        let frame = FrameInfo::new().block_mode(BlockMode::Linked);
        let frame = frame.block_size(BlockSize::Max64KB);
        let mut encoder = FrameEncoder::with_frame_info(frame, &mut bytes);
        encoder.write_all(&plain[HEADER_BYTES..]).unwrap();
        encoder.finish().unwrap();
    }
    crate::batches::patched(&bytes, CODEC_AT, &[Compression::Lz4 as u8])
}

#[test]
fn stored_lz4_that_java_cannot_read_is_fetched_in_independent_blocks() {
    let fixture = Fixture::new(1);
    let log = fixture.open(&compacted(100_000, eager()));
    for key in 1..12 {
        let bytes = match key % 3 {
            0 => keyed(key, false),
            _ => unreadable_in_java(key, key > 6),
        };
        let batch = parse(bytes).placed(log.ends().log_end_offset, EPOCH);
        log.append_copy(batch).unwrap();
    }
    fixture.hold(&log);
    for is_compacted in [false, true] {
        if is_compacted {
            compact_alone(&fixture, &log);
        }
        let (mut given, mut from) = (Vec::new(), Offset(0));
        while from < log.ends().held {
            for batch in fetch(&fixture, &log, from, ALL) {
                if batch.compression() == Ok(Compression::Lz4) {
                    let independent = [0x04, 0x22, 0x4d, 0x18, 0x60];
                    assert!(batch.parts().1.starts_with(&independent), "from {from}");
                }
                given.extend(records_of(&batch));
                from = batch.next_offset();
            }
        }
        let mut stored = Vec::new();
        from = Offset(0);
        while let Some(slice) = fixture.wait(log.read_stored(from, END, ALL)).unwrap() {
            let mut bytes = Bytes::from(
                fixture
                    .wait(bytes_of(fixture.store.disk(), &slice))
                    .unwrap(),
            );
            stored.extend(std::iter::from_fn(|| Batch::split(&mut bytes).unwrap()));
            from = slice.next_offset;
        }
        assert!(given.len() >= 12);
        assert_eq!(given, Vec::from_iter(stored.iter().flat_map(records_of)));
    }
}
