//! The numbered records that the scenarios write, and how a fetch's answer is read back into them.

use std::collections::HashSet;
use std::time::UNIX_EPOCH;

use bytes::Bytes;
use kafka_protocol::messages::fetch_response::PartitionData;
use penstock_check::RecordId;
use penstock_engine::format::{Batch, BatchBuilder, Compression, Scratch};

/// What one fetch found.
pub(super) struct Fetched {
    pub records: Vec<(i64, RecordId)>,
    /// Where to go on.
    pub next: i64,
    pub high_watermark: i64,
}

pub(super) fn batch_of(record: RecordId, producer_id: Option<i64>) -> Bytes {
    let mut batch = BatchBuilder::new(Compression::None);
    if let Some(id) = producer_id {
        batch.producer(id, 0, record.number as i32);
    }
    let now_ms = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
    batch.push(now_ms, None, Some(&value_of(record))).finish()
}

pub(super) fn value_of(record: RecordId) -> Bytes {
    format!("{} {} {:100}", record.producer, record.number, "").into()
}

fn record_in(value: &[u8]) -> Option<RecordId> {
    let mut words = str::from_utf8(value).ok()?.split(' ');
    Some(RecordId {
        producer: words.next()?.parse().ok()?,
        number: words.next()?.parse().ok()?,
    })
}

/// The records of a reply, from `from` on, without those of aborted transactions. The error says
/// what is wrong with the reply. The log must not be compacted, since each batch must follow the last.
pub(super) fn committed(answer: PartitionData, from: i64) -> Result<Fetched, String> {
    let damaged = |cause| format!("a damaged batch: {cause}");
    let (mut bytes, mut aborted) = (
        answer.records.unwrap_or_default(),
        answer.aborted_transactions.unwrap_or_default(),
    );
    let (mut records, mut next, mut aborting) = (Vec::new(), from, HashSet::new());
    while let Some(batch) = Batch::split(&mut bytes).map_err(damaged)? {
        let offsets = batch.base_offset().0..batch.next_offset().0;
        if !offsets.contains(&next) || (next > from && offsets.start != next) {
            return Err(format!("offsets {offsets:?} in place of {next}"));
        }
        next = offsets.end;
        aborting.extend(
            aborted
                .extract_if(.., |it| it.first_offset < next)
                .map(|it| it.producer_id.0),
        );
        let producer = batch.producer().map_or(-1, |(id, _)| id);
        if batch.is_control() {
            aborting.remove(&producer);
        } else if !batch.is_transactional() || !aborting.contains(&producer) {
            let visited = batch.for_each_record(&mut Scratch::default(), |record| {
                // The checker takes a record that can't be read for one that nobody sent.
                let unknown = RecordId {
                    producer: u32::MAX,
                    number: 0,
                };
                records.push((
                    record.offset.0,
                    record.value.and_then(record_in).unwrap_or(unknown),
                ));
            });
            visited.map_err(damaged)?;
        }
    }
    // Only a later batch may be cut short by the size limit.
    if next == from && !bytes.is_empty() {
        return Err("a first batch that is cut short".to_owned());
    }
    records.retain(|(offset, _)| *offset >= from);
    Ok(Fetched {
        records,
        next,
        high_watermark: answer.high_watermark,
    })
}

#[cfg(test)]
mod tests {
    use penstock_engine::{LeaderEpoch, Offset};

    use super::*;

    #[test]
    fn a_served_batch_is_refused_for_any_flipped_bit_that_a_client_could_notice() {
        const LEADER_EPOCH: std::ops::Range<usize> = 12..16;
        let record = RecordId {
            producer: 0,
            number: 0,
        };
        let batch = Batch::split(&mut batch_of(record, None)).unwrap().unwrap();
        let batch = batch.placed(Offset(5), LeaderEpoch(0));
        let sound = [batch.parts().0, batch.parts().1].concat();
        let read = |bytes: Vec<u8>| {
            let answer = PartitionData::default().with_records(Some(bytes.into()));
            committed(answer, 5).map(|found| found.records)
        };
        assert_eq!(read(sound.clone()), Ok(vec![(5, record)]));
        for bit in (0..sound.len() * 8).filter(|bit| !LEADER_EPOCH.contains(&(bit / 8))) {
            let mut damaged = sound.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(read(damaged).is_err(), "bit {bit}");
        }
    }
}
