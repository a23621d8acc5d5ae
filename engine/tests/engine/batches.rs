//! The batch parser and validator, against another implementation and against bad bytes.

use bytes::{Bytes, BytesMut};
use fastrand::Rng;
use kafka_protocol::protocol::StrBytes;
use kafka_protocol::records as other;
use penstock_engine::format::{Batch, BatchBuilder, BatchError, Compression, Rules, Scratch};

use crate::fixture::{each_seed, parse};

const CODECS: [Compression; 5] = [
    Compression::None,
    Compression::Gzip,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd,
];
const ANY_TIME: Rules = Rules::CreateTime(i64::MIN..=i64::MAX);
const HEADER_BYTES: usize = 61;

/// A record's timestamp, key and value.
type Plain = (i64, Option<Bytes>, Option<Bytes>);

fn field(rng: &mut Rng) -> Option<Bytes> {
    let length = [0, rng.usize(..8), rng.usize(55..140)][rng.usize(..3)];
    (rng.u8(..5) > 0).then(|| (0..length).map(|_| rng.u8(..4)).collect())
}

fn records(rng: &mut Rng) -> Vec<Plain> {
    let base = rng.i64(0..1 << 50);
    let record = |rng: &mut Rng| (base + rng.i64(0..1 << 30), field(rng), field(rng));
    (0..rng.usize(1..8)).map(|_| record(rng)).collect()
}

fn build(codec: Compression, records: &[Plain]) -> Bytes {
    let mut builder = BatchBuilder::new(codec);
    for (timestamp, key, value) in records {
        builder.push(*timestamp, key.as_deref(), value.as_deref());
    }
    builder.finish()
}

/// Makes a batch's length and checksum fit its bytes again.
fn repair(mut bytes: Vec<u8>) -> Bytes {
    let length = bytes.len() as u32 - 12;
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    let checksum = crc32c::crc32c(&bytes[21..]);
    bytes[17..21].copy_from_slice(&checksum.to_be_bytes());
    bytes.into()
}

pub fn patched(batch: &[u8], at: usize, with: &[u8]) -> Bytes {
    repair([&batch[..at], with, &batch[at + with.len()..]].concat())
}

fn validated(bytes: Bytes, rules: &Rules, scratch: &mut Scratch) -> Result<Vec<Plain>, BatchError> {
    let (mut batch, mut found) = (parse(bytes), Vec::new());
    batch.validate(rules, scratch)?;
    let own = |field: Option<&[u8]>| field.map(Bytes::copy_from_slice);
    let visit = batch.for_each_record(scratch, |it| {
        found.push((it.timestamp, own(it.key), own(it.value)))
    });
    visit.expect("a batch that is valid can be read");
    Ok(found)
}

fn check(bytes: Bytes) -> Result<Vec<Plain>, BatchError> {
    validated(bytes, &ANY_TIME, &mut Scratch::with_limit(1 << 20))
}

fn three() -> Vec<Plain> {
    [1000, 3000, 2000]
        .map(|time| (time, None, Some("value".into())))
        .to_vec()
}

#[test]
fn built_batches_read_back_under_every_codec() {
    let mut scratch = Scratch::with_limit(usize::MAX);
    each_seed(60, |seed| {
        let records = records(&mut Rng::with_seed(seed));
        for codec in CODECS {
            let bytes = build(codec, &records);
            assert_eq!(parse(bytes.clone()).compression(), Ok(codec));
            assert_eq!(
                validated(bytes, &ANY_TIME, &mut scratch).as_ref(),
                Ok(&records)
            );
        }
    });
}

#[test]
fn batches_pass_to_and_from_another_implementation() {
    each_seed(200, |seed| {
        let rng = &mut Rng::with_seed(seed);
        let records = records(rng);
        let decoded = other::RecordBatchDecoder::decode(&mut build(Compression::None, &records));
        let mut theirs = decoded.unwrap().records;
        let plain = theirs
            .iter()
            .map(|it| (it.timestamp, it.key.clone(), it.value.clone()));
        assert_eq!(plain.collect::<Vec<_>>(), records);

        for record in &mut theirs {
            for key in &["", "one", "two"][..rng.usize(..4)] {
                record
                    .headers
                    .insert(StrBytes::from_static_str(key), field(rng));
            }
        }
        let (mut bytes, compression) = (BytesMut::new(), other::Compression::None);
        let options = other::RecordEncodeOptions {
            version: 2,
            compression,
        };
        other::RecordBatchEncoder::encode(&mut bytes, &theirs, &options).unwrap();
        assert_eq!(check(bytes.freeze()), Ok(records));
    });
}

#[test]
fn every_prefix_is_incomplete_and_every_flip_under_the_checksum_is_caught() {
    let batch = build(Compression::None, &three());
    for at in 0..batch.len() {
        let mut prefix = batch.slice(..at);
        assert!(matches!(Batch::split(&mut prefix), Ok(None)) && prefix.len() == at);
    }
    for bit in 16 * 8..batch.len() * 8 {
        let mut flipped = batch.to_vec();
        flipped[bit / 8] ^= 1 << (bit % 8);
        let error = Batch::split(&mut flipped.into()).unwrap_err();
        assert!(matches!(
            error,
            BatchError::Checksum { .. } | BatchError::Magic(_)
        ));
    }
}

#[test]
fn mutations_with_a_repaired_checksum_give_records_or_an_error() {
    let mut scratch = Scratch::with_limit(1 << 20);
    each_seed(40, |seed| {
        let (rng, mut refused) = (&mut Rng::with_seed(seed), 0);
        for codec in CODECS {
            let records = records(rng);
            let intact = build(codec, &records);
            for _ in 0..25 {
                let mut bytes = intact.to_vec();
                let (at, value) = (
                    rng.usize(21..bytes.len()),
                    [0, 0x7f, 0x80, 0xff, rng.u8(..)][rng.usize(..5)],
                );
                match rng.u8(..4) {
                    0 => bytes.truncate(at.max(HEADER_BYTES)),
                    1 => drop(bytes.splice(at..at, vec![value; rng.usize(1..12)])),
                    _ => bytes[at] = value,
                }
                refused += u32::from(validated(repair(bytes), &ANY_TIME, &mut scratch).is_err());
            }
            // A refusal must leave nothing behind that spoils the next batch.
            assert_eq!(validated(intact, &ANY_TIME, &mut scratch), Ok(records));
        }
        assert!(refused > 40, "{refused}");
    });
}

#[test]
fn random_bytes_are_never_a_batch() {
    each_seed(1000, |seed| {
        let rng = &mut Rng::with_seed(seed);
        let mut bytes = vec![0; rng.usize(HEADER_BYTES..200)];
        rng.fill(&mut bytes);
        bytes[16] = 2;
        assert!(!matches!(
            Batch::split(&mut bytes.clone().into()),
            Ok(Some(_))
        ));
        let header = build(Compression::None, &three()).slice(..HEADER_BYTES);
        let header = patched(&header, 22, &[rng.u8(..8)]);
        assert!(check(repair([&header[..], &bytes].concat())).is_err());
    });
}

#[test]
fn records_that_inflate_past_the_limit_are_refused() {
    let bomb = [(0, None, Some(vec![0; 300_000].into()))];
    let size = build(Compression::None, &bomb).len() - HEADER_BYTES;
    for codec in &CODECS[1..] {
        let with_limit = |limit| {
            validated(
                build(*codec, &bomb),
                &ANY_TIME,
                &mut Scratch::with_limit(limit),
            )
        };
        assert_eq!(
            with_limit(size - 1).err(),
            Some(BatchError::Inflated(size - 1))
        );
        assert_eq!(with_limit(1000).err(), Some(BatchError::Inflated(1000)));
        assert!(with_limit(size).is_ok());
    }
}

#[test]
fn a_compressed_stream_that_is_cut_short_is_refused_and_what_follows_one_is_never_stored() {
    for codec in CODECS {
        let batch = build(codec, &three());
        for end in HEADER_BYTES..batch.len() {
            assert!(
                check(repair(batch[..end].to_vec())).is_err(),
                "{codec:?} cut at {end}"
            );
        }
        let mut longer = parse(repair([&batch[..], b"more"].concat()));
        let verdict = longer.validate(&ANY_TIME, &mut Scratch::default());
        let is_taken = matches!(codec, Compression::Gzip | Compression::Lz4);
        assert_eq!(verdict.is_ok(), is_taken, "{codec:?}");
        assert!(!is_taken || !longer.parts().1.ends_with(b"more"));
    }
}

#[test]
fn snappy_is_read_in_javas_framing_and_a_false_size_is_refused() {
    let plain = build(Compression::None, &three());
    let header = patched(&plain[..HEADER_BYTES], 22, &[2]);
    let mut framed = [&header[..], b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01"].concat();
    for block in plain[HEADER_BYTES..].chunks(20) {
        let block = snap::raw::Encoder::new().compress_vec(block).unwrap();
        framed.extend((block.len() as u32).to_be_bytes().into_iter().chain(block));
    }
    assert_eq!(check(repair(framed.clone())), Ok(three()));
    let limited = validated(repair(framed), &ANY_TIME, &mut Scratch::with_limit(30));
    assert_eq!(limited, Err(BatchError::Inflated(30)));

    let claims_half_a_megabyte = check(repair([&header[..], b"\x80\x80\x20\0\0"].concat()));
    assert!(
        claims_half_a_megabyte
            .unwrap_err()
            .to_string()
            .contains("claims more")
    );
}

#[test]
fn each_broken_rule_is_named() {
    let batch = build(Compression::None, &three());
    let cases: [(usize, &[u8], &str); 9] = [
        (7, &[1], "base offset"),
        (22, &[5], "codec 5"),
        (22, &[8], "LogAppendTime"),
        (22, &[32], "control records"),
        (26, &[1], "disagree"),
        (43, &[0], "negative sequence"),
        (60, &[0], "no records"),
        (61, &[1], "length is negative"),
        (64, &[2], "count up"),
    ];
    for (at, with, cause) in cases {
        let error = check(patched(&batch, at, with)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let short = [&batch[..11], &[48], &batch[12..]].concat();
    assert_eq!(
        Batch::split(&mut short.into()).err(),
        Some(BatchError::Length(48))
    );
    let late = validated(batch, &Rules::CreateTime(0..=2500), &mut Scratch::default());
    assert_eq!(
        late,
        Err(BatchError::Timestamp {
            index: 1,
            timestamp: 3000
        })
    );
}

#[test]
fn validation_sets_the_newest_timestamp_and_the_stored_checksum_fits() {
    use crate::fixture::{EPOCH, Fixture, roomy};

    let unstamped = patched(&build(Compression::Gzip, &three()), 35, &[0xff; 8]);
    for (rules, times) in [
        (ANY_TIME, [1000, 3000, 2000]),
        (Rules::LogAppendTime(77), [77; 3]),
    ] {
        let (fixture, mut batch) = (Fixture::new(0), parse(unstamped.clone()));
        batch.validate(&rules, &mut Scratch::default()).unwrap();
        let log = fixture.open(&roomy(penstock_engine::FlushPolicy::ALWAYS));
        assert_eq!(log.append(batch, EPOCH).unwrap().max_timestamp, times[1]);
        fixture.hold(&log);

        let (stored, mut found) = (parse(fixture.read_log(&log).into()), Vec::new());
        stored
            .for_each_record(&mut Scratch::default(), |it| found.push(it.timestamp))
            .unwrap();
        assert_eq!(found, times);
    }
}
