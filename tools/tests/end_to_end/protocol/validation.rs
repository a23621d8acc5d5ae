//! Produce with batches that are wrong in one way each: an error code, and nothing stored.

use crate::batch::{Batch, CONTROL, Codec, TRANSACTIONAL, old_message};
use crate::driver::Driver;
use crate::driver::code::{CORRUPT_MESSAGE, INVALID_RECORD};

fn good() -> Batch {
    Batch::of(&["one", "two", "three"])
}

fn with_byte(mut bytes: Vec<u8>, position: usize, byte: u8) -> Vec<u8> {
    bytes[position] = byte;
    bytes
}

/// Sends every case down one connection, and then a good batch, which must get offset 0.
#[track_caller]
fn assert_refused(code: i16, cases: impl IntoIterator<Item = (&'static str, Vec<u8>)>) {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    let mut wrong = Vec::new();
    for (index, (name, records)) in cases.into_iter().enumerate() {
        let answer = driver.produce_bytes(&topic, 0, records);
        if answer != Err(code) {
            wrong.push((index, name, answer));
        }
    }
    assert_eq!(wrong, [], "expected error {code}");
    assert_eq!(driver.produce(&topic, 0, &good()), Ok(0));
}

#[test]
fn a_bad_crc_is_corrupt() {
    let cases = Codec::ALL.map(|codec| {
        let mut bytes = good().compressed(codec).encode();
        bytes[17] ^= 1;
        ("a flipped bit in the CRC", bytes)
    });
    assert_refused(CORRUPT_MESSAGE, cases);
}

#[test]
fn an_impossible_length_or_magic_is_corrupt() {
    assert_refused(
        CORRUPT_MESSAGE,
        [
            ("a length of 5", with_byte(good().encode(), 11, 5)),
            ("a negative length", with_byte(good().encode(), 8, 0xff)),
            ("magic 3", with_byte(good().encode(), 16, 3)),
        ],
    );
}

#[test]
fn a_partition_takes_exactly_one_batch() {
    let whole = good().encode();
    assert_refused(
        INVALID_RECORD,
        [
            ("no bytes", Vec::new()),
            ("part of a header", whole[..10].to_vec()),
            ("all but the last byte", whole[..whole.len() - 1].to_vec()),
            ("two batches", whole.repeat(2)),
        ],
    );
}

#[test]
fn the_formats_before_record_batches_are_refused() {
    assert_refused(
        INVALID_RECORD,
        [("magic 0", old_message(0)), ("magic 1", old_message(1))],
    );
}

#[test]
fn the_header_must_agree_with_the_records() {
    let cases = [Codec::Plain, Codec::Gzip, Codec::Zstd].map(|codec| {
        let claiming = |count, last_offset_delta| {
            Batch {
                count,
                last_offset_delta,
                codec,
                ..good()
            }
            .encode()
        };
        [
            ("more records claimed than sent", claiming(4, 3)),
            ("fewer records claimed than sent", claiming(2, 1)),
            ("a huge count", claiming(i32::MAX, i32::MAX - 1)),
            ("a negative count", claiming(-1, 2)),
            ("a last offset delta past the count", claiming(3, 7)),
            ("a last offset delta short of the count", claiming(3, 1)),
            ("no records", Batch::of(&[""; 0]).compressed(codec).encode()),
        ]
    });
    assert_refused(INVALID_RECORD, cases.concat());
}

#[test]
fn the_base_offset_must_be_zero() {
    let cases = [Codec::Plain, Codec::Gzip].map(|codec| {
        (
            "base offset 5",
            Batch {
                base_offset: 5,
                codec,
                ..good()
            }
            .encode(),
        )
    });
    assert_refused(INVALID_RECORD, cases);
}

#[test]
fn records_that_do_not_parse_are_invalid() {
    let one = Batch::of(&["v"]);
    assert_refused(
        INVALID_RECORD,
        [
            (
                "a record longer than the batch",
                one.encode_around(&[100, 0, 0, 0, 1, 1, 0]),
            ),
            (
                "a value longer than the record",
                one.encode_around(&[12, 0, 0, 0, 1, 100, 0]),
            ),
            (
                "a record longer than its fields",
                one.encode_around(&[14, 0, 0, 0, 1, 1, 0, 0]),
            ),
            (
                "a negative header count",
                one.encode_around(&[12, 0, 0, 0, 1, 1, 1]),
            ),
            (
                "a null header key",
                one.encode_around(&[16, 0, 0, 0, 1, 1, 2, 1, 1]),
            ),
        ],
    );
}

#[test]
fn a_client_cannot_write_control_batches() {
    let mut marker = Batch {
        flags: CONTROL,
        ..Batch::of(&[[0; 6]])
    };
    marker.records[0].key = Some(vec![0, 0, 0, 1]);
    assert_refused(INVALID_RECORD, [("a commit marker", marker.encode())]);
}

#[test]
fn a_producer_id_needs_a_sequence() {
    assert_refused(
        INVALID_RECORD,
        [("sequence -1", good().sequenced(1, 0, -1).encode())],
    );
}

#[test]
fn what_does_not_decompress_or_belongs_to_no_transaction_is_not_stored() {
    let mut driver = Driver::start();
    let topic = driver.create(1, &[]);
    let mut cases: Vec<_> = Codec::ALL[1..]
        .iter()
        .map(|&codec| {
            good()
                .compressed(codec)
                .encode_around(b"not compressed at all")
        })
        .collect();
    let unknown_codec = 7;
    cases.push(
        Batch {
            flags: unknown_codec,
            ..good()
        }
        .encode(),
    );
    cases.push(
        Batch {
            flags: TRANSACTIONAL,
            ..good()
        }
        .sequenced(driver.new_producer_id(), 0, 0)
        .encode(),
    );
    // Kafka's codes here are accidents of its libraries' exceptions, so any error will do.
    for (index, records) in cases.into_iter().enumerate() {
        assert!(
            driver.produce_bytes(&topic, 0, records).is_err(),
            "case {index}"
        );
    }
    assert_eq!(driver.produce(&topic, 0, &good()), Ok(0));
}
