//! The bytes of the side files. A change here needs a new format version.

use penstock_engine::format::{BatchBuilder, Compression, Record, Scratch};
use penstock_engine::{Error, FlushPolicy, Offset, ReadLimit};

use crate::fixture::*;

/// Two batches of two records and 40,083 bytes from producer 7, appended at a known time.
fn written() -> Fixture {
    let mut config = roomy(FlushPolicy::ALWAYS);
    config.index_interval_bytes = 100;
    let fixture = Fixture::new(0);
    let log = fixture.open(&config);
    fixture.drive.configure(|disk| disk.short_chance = 0.0);
    let now = penstock_engine::disk::Clock::now(fixture.executor.clock());
    fixture.sleep(ms(1000) - now);
    for (sequence, timestamp) in [(0, 50), (2, 60)] {
        let mut builder = BatchBuilder::new(Compression::None);
        builder.producer(7, 1, sequence).push(timestamp, None, None);
        log.put(builder.push(timestamp, None, Some(&[0; 40_004])).finish());
    }
    fixture.close(log);
    fixture
}

fn sealed(fields: &[&[u8]]) -> Vec<u8> {
    let bytes = fields.concat();
    [&bytes[..], &crc32c::crc32c(&bytes).to_be_bytes()].concat()
}

const TOPIC_ID: &[u8] = b"\x10\x01\x02\x03\x04\x05\x06\x07\x08\x09\x0a\x0b\x0c\x0d\x0e\x0f\x10";
/// 1,800,000,001,000 as a zigzag varint.
const APPENDED_MS: &[u8] = b"\xd0\xcf\xe2\x85\xe3\x68";
/// 80,166 as a varint.
const SEGMENT_BYTES: &[u8] = b"\xa6\xf2\x04";

/// The fields that the checkpoint of [`written`] has had since version 1.
fn first_fields(incarnation: &[u8]) -> Vec<u8> {
    [
        TOPIC_ID,
        b"\x10",
        incarnation,
        b"\x01\x00\x08", // one segment, from offset 0 to 4
        SEGMENT_BYTES,
        b"\x78", // its newest timestamp, 60
        APPENDED_MS,
        APPENDED_MS,
        b"\x00",             // never rewritten
        b"\x01\x06\x00",     // one leader epoch: 3, from offset 0
        b"\x01\x0e\x02\x00", // one producer: id 7, epoch 1, first seen at offset 0
        APPENDED_MS,
        b"\x02",                 // its two batches: sequence, offsets and newest timestamp
        b"\x00\x00\x04\x64",     // 0, 0 to 2, 50
        b"\x04\x04\x08\x78",     // 2, 2 to 4, 60
        b"\x01\x00",             // coordinator epoch -1, and no marker
        b"\x00\x00\x00\x00\x00", // no transaction open, unsettled, settled, spanning or aborted
        b"\x00",                 // nothing noted as committed
        b"\x00",                 // or deleted
        b"\x00\x00\x00",         // nothing compacted or reached here, or compacted everywhere
        b"\x00\x00\x00\x00",     // no tombstone or marker waiting, no swap done or under way
    ]
    .concat()
}

#[test]
fn the_checkpoint_has_the_bytes_of_version_2() {
    let fixture = written();
    fixture.edit(&segment(0), |bytes| bytes[100] ^= 1);
    let log = fixture.open(&roomy(FlushPolicy::ALWAYS));
    fixture.wait(log.scrub(1)).unwrap();
    fixture.close(log);
    let found = fixture.drive.contents(CHECKPOINT).unwrap();
    let expected = sealed(&[
        b"PSCK\0\0\0\x02",
        &first_fields(&found[26..42]),
        b"\x01\x00\x04\x00", // one damaged range: offsets 0 to 2, this replica's own
        b"\x00\x93\xb9\x02\x00", // bytes 0 to 40,083, which aren't a placeholder
        b"\x06\x64\x00",     // leader epoch 3, timestamps up to 50, no transaction undecided
        b"\x00",             // no range in a swap
        b"\x04\x08\x00",     // a scrub at offset 2 of 4, and none finished
    ]);
    assert_eq!(found, expected);
}

#[test]
fn a_checkpoint_of_version_1_is_used_as_it_is() {
    let (fixture, config) = (written(), roomy(FlushPolicy::ALWAYS));
    let old = sealed(&[b"PSCK\0\0\0\x01", &first_fields(&[7; 16])]);
    fixture.drive.overwrite(CHECKPOINT, old);
    let (log, read) = fixture.bytes_read(|| fixture.open(&config));
    assert!(read < 1000, "{read} bytes were read");
    assert_eq!((log.ends().held, log.damage()), (Offset(4), vec![]));
    assert_eq!(log.producer(7).unwrap().last_sequence, 3);
}

#[test]
fn a_placeholder_has_the_bytes_of_version_1() {
    let fixture = written();
    fixture.edit(&segment(0), |bytes| bytes[100] ^= 1);
    let log = fixture.open(&roomy(FlushPolicy::ALWAYS));
    fixture.wait(log.scrub(1)).unwrap();
    log.mend_from(Vec::new());
    fixture.sleep(ms(1000));
    let batch = fixture
        .wait(log.placeholder(Offset(0), END))
        .unwrap()
        .unwrap();
    assert!(batch.is_control() && batch.producer().is_none());
    assert_eq!((batch.record_count(), batch.next_offset()), (1, Offset(2)));
    let value = sealed(&[
        b"PSPH\0\0\0\x01",
        b"\x01\x00",         // a copy, with no transaction undecided
        b"\x00\x00",         // none aborted in it, or open after it
        b"\x01\x0e\x02\x00", // one producer: id 7, epoch 1, first seen at offset 0
        APPENDED_MS,
        b"\x01\x00\x00\x04\x64\x01\x00", // with its first batch, and no marker
    ]);
    let check = |record: Record| {
        assert_eq!(
            (record.key, record.value),
            (Some(&b"\0\0PS"[..]), Some(&value[..]))
        )
    };
    batch
        .for_each_record(&mut Scratch::default(), check)
        .unwrap();
}

#[test]
fn the_index_has_the_bytes_of_version_1() {
    let expected = sealed(&[
        b"PSIX\0\0\0\x01",
        TOPIC_ID,
        SEGMENT_BYTES,
        b"\x00\x64",                 // base offset 0, an entry every 100 bytes
        b"\x01\x02\x93\xb9\x02\x64", // one entry: offset 2, byte 40,083, timestamps up to 50 before
        b"\x00",                     // no aborted transaction
    ]);
    let found = written()
        .drive
        .contents("/events-0/00000000000000000000.idx");
    assert_eq!(found, Some(expected));
}

#[test]
fn a_checkpoint_from_a_later_release_is_refused_and_left_alone() {
    let (fixture, later) = (written(), sealed(&[b"PSCK\0\0\0\x03", b"anything"]));
    fixture.drive.overwrite(CHECKPOINT, later.clone());
    let opened = fixture.try_open(NAME, &roomy(FlushPolicy::ALWAYS));
    assert!(matches!(opened, Err(Error::NewerFormat { version: 3, .. })));
    assert_eq!(fixture.drive.contents(CHECKPOINT), Some(later));
}

/// A side file with the one place that has `old` changed, and its checksum mended.
fn forged(file: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let body = &file[..file.len() - 4];
    let mut places = (0..body.len()).filter(|at| body[*at..].starts_with(old));
    let at = places.next_back().expect("the bytes to change");
    sealed(&[&body[..at], new, &body[at + old.len()..]])
}

const TWO_BATCHES: &[u8] = b"\x02\x00\x00\x04\x64\x04\x04\x08\x78";

#[test]
fn a_checkpoint_whose_checksum_holds_and_whose_values_cannot_is_rebuilt() {
    let segment = |offsets: &[u8]| [b"\x01", offsets, SEGMENT_BYTES].concat();
    // The last timestamp, the coordinator epoch, all that is unset, and then the swap.
    let last = |swap: &[u8]| [&b"\x78\x01"[..], &[0; 14], swap].concat();
    for (old, new) in [
        (TWO_BATCHES.to_vec(), vec![0]),
        (segment(b"\x00\x08"), segment(b"\x00\x01")),
        (segment(b"\x00\x08"), segment(b"\x00\x00")),
        (segment(b"\x00\x08"), segment(b"\x01\x08")),
        // Swaps of offsets 4 to 0, and of 6 to 8.
        (last(b"\0"), last(b"\x01\x08\x00\x01\0\0\0\x01\0")),
        (last(b"\0"), last(b"\x01\x0c\x10\x01\0\0\0\x01\0")),
    ] {
        let (fixture, _case) = (written(), Case(format!("{new:x?}")));
        fixture.drive.delete(CHECKPOINT_COPY);
        fixture.edit(CHECKPOINT, |bytes| *bytes = forged(bytes, &old, &new));
        let log = fixture.open(&roomy(FlushPolicy::ALWAYS));
        assert_eq!((log.ends().start, log.ends().held), (Offset(0), Offset(4)));
        assert_eq!(log.producer(7).unwrap().last_sequence, 3);
    }
}

#[test]
fn an_index_whose_positions_go_back_is_rebuilt() {
    let (fixture, path) = (written(), "/events-0/00000000000000000000.idx");
    let (old, new) = (b"\x01\x02\x93\xb9\x02\x64", b"\x02\x01\x09\x64\x02\x08\x64");
    fixture.edit(path, |bytes| *bytes = forged(bytes, old, new));
    let log = fixture.open(&roomy(FlushPolicy::ALWAYS));
    let slice = fixture.wait(log.read(Offset(2), END, ReadLimit::AtLeastOneBatch(1)));
    assert_eq!(slice.unwrap().unwrap().position, 40_083);
}

#[test]
fn a_reset_takes_neither_a_negative_start_nor_a_producer_without_batches() {
    let (fixture, config) = (written(), roomy(FlushPolicy::ALWAYS));
    let refused = fixture.wait(fixture.store.reset(NAME, TOPIC, Offset(-1), &[]));
    assert!(matches!(refused, Err(Error::OutOfRange)));
    let log = fixture.open(&config);
    assert_eq!(log.ends().held, Offset(4));

    let producers = forged(&log.producers_before(Offset(4)), TWO_BATCHES, &[0]);
    fixture.close(log);
    let reset = fixture.store.reset(NAME, TOPIC, Offset(4), &producers);
    fixture.wait(reset).unwrap();
    assert_eq!(fixture.open(&config).producers(), []);
}
