//! Produce with compressed records that only some decoders can read.

use std::io::Write;

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use crate::batch::{Batch, Codec};
use crate::driver::{Driver, FETCH};

/// Several LZ4 blocks' worth.
fn large() -> Batch {
    Batch::of(&vec![[b'x'; 1000]; 200])
}

fn in_halves(codec: Codec, plain: &[u8]) -> Vec<u8> {
    let (first, second) = plain.split_at(plain.len() / 2);
    [codec.compress(first), codec.compress(second)].concat()
}

#[test]
fn a_framing_that_java_cannot_read_is_refused() {
    let linked = |batch: Batch| {
        let frame = FrameInfo::new().block_mode(BlockMode::Linked);
        let frame = frame.block_size(BlockSize::Max64KB);
        let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
        encoder.write_all(&batch.plain_records()).unwrap();
        (batch.compressed(Codec::Lz4)).encode_around(&encoder.finish().unwrap())
    };
    let plain = large().plain_records();
    let around = |codec, payload: &[u8]| large().compressed(codec).encode_around(payload);
    let block = lz4_flex::block::compress(&plain);
    let legacy = [0x184c_2102, block.len() as u32].map(u32::to_le_bytes);
    let legacy = [legacy.as_flattened(), &block, &[0; 4]].concat();
    let cases = [
        ("linked blocks", linked(large())),
        ("one linked block", linked(Batch::of(&["small"]))),
        ("LZ4's legacy frame", around(Codec::Lz4, &legacy)),
        (
            "two LZ4 frames",
            around(Codec::Lz4, &in_halves(Codec::Lz4, &plain)),
        ),
        (
            "padded zstd",
            around(
                Codec::Zstd,
                &[Codec::Zstd.compress(&plain), vec![0; 9]].concat(),
            ),
        ),
    ];
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    for (name, records) in cases {
        assert!(driver.produce_bytes(&topic, 0, records).is_err(), "{name}");
    }
    assert_eq!(driver.watermarks(&topic, 0), (0, 0));
}

/// Payloads for `plain` that Kafka stores, and that some client can't read.
fn unusual(plain: &[u8]) -> Vec<(&'static str, Codec, Vec<u8>)> {
    let followed =
        |name, codec: Codec, rest: &[u8]| (name, codec, [&codec.compress(plain), rest].concat());
    let halves = |name, codec| (name, codec, in_halves(codec, plain));
    let mut swapped = Codec::SnappyXerial.compress(plain);
    swapped[8..16].reverse();
    let mut unversioned = Codec::SnappyXerial.compress(plain);
    unversioned[8..16].fill(0);
    let skippable = b"\x50\x2a\x4d\x18\x01\0\0\0?";
    vec![
        followed("gzip and zeros", Codec::Gzip, &[0; 700]),
        followed("gzip and one zero", Codec::Gzip, &[0]),
        followed("gzip and text", Codec::Gzip, b"and then some more"),
        followed("LZ4 and zeros", Codec::Lz4, &[0; 9]),
        followed("snappy and zeros", Codec::SnappyXerial, &[0; 3]),
        followed("zstd and a skippable frame", Codec::Zstd, skippable),
        halves("two gzip members", Codec::Gzip),
        halves("two snappy streams", Codec::SnappyXerial),
        halves("two zstd frames", Codec::Zstd),
        ("little-endian snappy", Codec::SnappyXerial, swapped),
        ("snappy version 0", Codec::SnappyXerial, unversioned),
    ]
}

#[test]
fn every_other_framing_that_kafka_takes_is_stored() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    for (name, codec, payload) in unusual(&large().plain_records()) {
        let records = large().compressed(codec).encode_around(&payload);
        assert!(driver.produce_bytes(&topic, 0, records).is_ok(), "{name}");
    }
}

#[test]
fn an_unusual_framing_reaches_consumers_in_the_usual_one() {
    // Kafka passes such batches on as they are, so this starts a broker of its own.
    let broker = crate::broker::Broker::start(&[]);
    let mut driver = Driver::connect(&broker.address());
    let (topic, sent) = (driver.create(1, &[]), large());
    for (name, codec, payload) in unusual(&sent.plain_records()) {
        let records = sent.clone().compressed(codec).encode_around(&payload);
        let offset = driver.produce_bytes(&topic, 0, records).unwrap();
        let answer = driver.fetch_one(FETCH, &topic.fetch(&[(0, offset)]));
        let fetched = answer.records.unwrap();
        assert!(!fetched.ends_with(&payload), "{name}");
        assert_eq!(
            Batch::decode_all(&fetched)[0].records,
            sent.records,
            "{name}"
        );
    }
}
