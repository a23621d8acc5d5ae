//! The topic `__consumer_offsets`, as a lag monitor or a careless client meets it.

use bytes::{Buf, BufMut};

use super::code::*;
use super::fixture::Fixture;
use super::members::Classic;
use crate::batch::{Batch, now_ms};
use crate::driver::{Topic, text};

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// Kafka's choice, from Java's hash of the group id.
pub fn partition_of(group: &str) -> i32 {
    let hash = group.encode_utf16().fold(0i32, |hash, unit| {
        hash.wrapping_mul(31).wrapping_add(unit.into())
    });
    hash.checked_abs().unwrap_or(0) % 4
}

fn key(version: i16, names: &[&str]) -> Vec<u8> {
    let mut key = version.to_be_bytes().to_vec();
    for name in names {
        key.put_i16(name.len() as i16);
        key.put_slice(name.as_bytes());
    }
    key
}

/// The values of the key's records in the group's partition, oldest first.
fn values(fixture: &mut Fixture, key: &[u8]) -> Vec<Option<Vec<u8>>> {
    let batches = fixture
        .driver
        .read_all(&Topic::named(OFFSETS_TOPIC), partition_of(&fixture.group));
    let records = batches.into_iter().flat_map(|batch| batch.records);
    Vec::from_iter(
        records
            .filter(|r| r.key.as_deref() == Some(key))
            .map(|r| r.value),
    )
}

/// Reads a short string. From version 4 of either value its length is compact.
fn string(rest: &mut &[u8], version: i16) -> String {
    let length = if version >= 4 {
        usize::from(rest.get_u8()) - 1
    } else {
        rest.get_u16().into()
    };
    String::from_utf8(rest.split_off(..length).unwrap().to_vec()).unwrap()
}

#[test]
fn a_commit_is_a_record_in_kafkas_format_and_a_deletion_is_a_tombstone() {
    let mut fixture = Fixture::new(2);
    // Several groups, so that no wrong hash finds the partition by luck.
    for _ in 0..8 {
        fixture.next_group();
        let mut request = fixture.commit_request(&[(1, 42)]);
        request.topics[0].partitions[0].committed_leader_epoch = 7;
        request.topics[0].partitions[0].committed_metadata = Some(text("note"));
        let before = now_ms();
        assert_eq!(
            (fixture.send_commit(9, &request), fixture.delete_group()),
            (vec![0], 0)
        );

        let mut key = key(1, &[&fixture.group, &fixture.topic.name]);
        key.put_i32(1);
        let values = values(&mut fixture, &key);
        let [Some(value), None] = &values[..] else {
            panic!("{values:?}")
        };
        let rest = &mut &value[..];
        let version = rest.get_i16();
        assert!(matches!(version, 3 | 4), "{version}");
        assert_eq!(
            (rest.get_i64(), rest.get_i32(), &*string(rest, version)),
            (42, 7, "note")
        );
        assert!((before..=now_ms()).contains(&rest.get_i64()));
    }
}

#[test]
fn a_classic_generation_is_a_record_in_kafkas_format() {
    let mut fixture = Fixture::new(1);
    let member = Classic::new(&fixture).settled();
    let key = key(2, &[&fixture.group]);
    let value = values(&mut fixture, &key).pop().flatten().unwrap();
    let rest = &mut &value[..];
    let version = rest.get_i16();
    assert!(matches!(version, 3 | 4), "{version}");
    assert_eq!((&*string(rest, version), rest.get_i32()), ("consumer", 1));
    assert_eq!(
        [string(rest, version), string(rest, version)],
        ["range", &member.id()]
    );
    assert!(rest.windows(5).any(|bytes| bytes == b"alone"));
}

#[test]
fn the_topic_is_internal_and_takes_no_produce() {
    let mut fixture = Fixture::new(1);
    let topic = Topic::named(OFFSETS_TOPIC);
    let found = fixture.driver.describe(&topic);
    assert_eq!((found.is_internal, found.partitions.len()), (true, 4));
    assert!(!fixture.driver.describe(&fixture.topic).is_internal);

    let mut batch = Batch::of(&["value"]);
    batch.records[0].key = Some(key(2, &[&fixture.group]));
    assert_eq!(
        fixture
            .driver
            .produce(&topic, partition_of(&fixture.group), &batch),
        Err(INVALID_TOPIC)
    );
    assert!(values(&mut fixture, batch.records[0].key.as_ref().unwrap()).is_empty());
    assert_eq!(
        fixture
            .driver
            .try_create(7, topic.creatable(1, &[]))
            .error_code,
        TOPIC_ALREADY_EXISTS
    );
}
