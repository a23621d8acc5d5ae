//! The records that simulated producers send. Each has its id in a header, so that even a tombstone
//! can be identified.

use penstock_check::RecordId;
use penstock_engine::Offset;
use penstock_engine::format::{Batch, BatchBuilder, Scratch};

const ID_HEADER: &[u8] = b"id";

/// The key of a record, which follows from its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    producer: u32,
    number: u64,
}

impl Key {
    /// Of eight records in a row, five overwrite one another's keys, one has a unique key, one has
    /// a key that is deleted twenty records later, and one is such a tombstone.
    pub fn of(record: RecordId) -> Key {
        let number = match record.number % 8 {
            2 | 3 => record.number + 100,
            _ if is_tombstone(record) => record.number + 100 - 20,
            _ => record.number % 3,
        };
        let producer = record.producer;
        Key { producer, number }
    }
}

pub(super) fn is_tombstone(record: RecordId) -> bool {
    record.number % 8 == 7
}

pub(super) fn push(builder: &mut BatchBuilder, record: RecordId, unix_ms: i64, padding: usize) {
    let encode =
        |producer: u32, number: u64| [&producer.to_be_bytes()[..], &number.to_be_bytes()].concat();
    let key = Key::of(record);
    let key = encode(key.producer, key.number);
    let id = encode(record.producer, record.number);
    let value = (!is_tombstone(record)).then(|| &[b'.'; 200][..padding]);
    builder.push_with_headers(unix_ms, Some(&key), value, &[(ID_HEADER, Some(&id))]);
}

/// The records of a batch that [`push`] made. A coordinator's batch has none.
pub(super) fn records_in(batch: &Batch) -> Vec<(Offset, RecordId)> {
    let mut records = Vec::new();
    let visited = batch.for_each_record(&mut Scratch::default(), |record| {
        if let Some((ID_HEADER, Some(id))) = record.headers().next() {
            let (producer, number) = id.split_first_chunk().expect("a whole id");
            let id = RecordId {
                producer: u32::from_be_bytes(*producer),
                number: u64::from_be_bytes(number.try_into().expect("a whole id")),
            };
            records.push((record.offset, id));
        }
    });
    visited.expect("a batch with a good checksum has whole records");
    records
}
