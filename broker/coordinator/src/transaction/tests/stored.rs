//! The records' bytes.

use super::*;
use crate::state_machine::RecordError;

fn prepared() -> Record {
    let (mut fixture, producer) = Fixture::ongoing();
    fixture.act(end(producer, true)).unwrap();
    fixture.log.pop().unwrap()
}

#[test]
fn a_record_has_the_layout_of_kafka() {
    let Record { key, value } = prepared();
    assert_eq!(key, b"\0\0\0\x03pay");
    let fields: [&[u8]; 10] = [
        b"\0\x01",
        &7i64.to_be_bytes(),
        b"\0\x01",
        &TIMEOUT_MS.to_be_bytes(),
        b"\x02",
        b"\x02\x02t\x03\0\0\0\0\0\0\0\x01\0",
        &UNIX_MS.to_be_bytes(),
        &UNIX_MS.to_be_bytes(),
        b"\x02\x02\x02\0\x02",
        b"\x90\x4e\x02\0\0",
    ];
    assert_eq!(value, Some(fields.concat()));
}

#[test]
fn a_damaged_record_is_refused_or_read_without_a_panic() {
    let Record { key, value } = prepared();
    let value = value.unwrap();
    for at in 0..value.len() {
        assert_eq!(
            record::decode(&key, Some(&value[..at])),
            Err(RecordError::Truncated)
        );
        let mut fixture = Fixture::new(&[]);
        let mut damaged = value.clone();
        damaged[at] ^= 0xff;
        if record::decode(&key, Some(&damaged)).is_ok() {
            let key = key.clone();
            let value = Some(damaged);
            fixture.log.push(Record { key, value });
            fixture.fail_over();
        }
    }
    assert_eq!(
        record::decode(b"\0\x01\0\0", None),
        Err(RecordError::UnknownType(1))
    );
    assert_eq!(
        record::decode(&key, Some(b"\0\x02")),
        Err(RecordError::UnknownVersion(2))
    );
}
