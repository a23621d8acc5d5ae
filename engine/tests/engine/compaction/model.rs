//! Random keyed traffic, and what compaction must leave of it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use fastrand::Rng;
use penstock_engine::disk::sim::SimDisk;
use penstock_engine::format::{Batch, BatchBuilder, Compression, Marker, Scratch};
use penstock_engine::{Error, LeaderEpoch, Log, Offset, ReadLimit};

use crate::fixture::{END, bytes_of, parse};

/// A record's key, and its value unless it is a tombstone.
pub type Entry = (Vec<u8>, Option<Vec<u8>>);
pub type Records = BTreeMap<Offset, Entry>;

const CODECS: [Compression; 5] = [
    Compression::None,
    Compression::Gzip,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd,
];

pub fn records_of(batch: &Batch) -> Records {
    let mut records = Records::new();
    let visited = batch.for_each_record(&mut Scratch::default(), |record| {
        let entry = (record.key.unwrap().to_vec(), record.value.map(Vec::from));
        records.insert(record.offset, entry);
    });
    visited.unwrap();
    records
}

pub fn marker(producer: i64, commit: bool) -> Batch {
    let marker = Marker {
        commit,
        coordinator_epoch: 0,
    };
    Batch::from_marker(producer, 0, marker, 0)
}

/// Every batch that was appended, with its offsets and its records.
#[derive(Default)]
pub struct Model(Vec<(Batch, Records)>);

impl Model {
    pub fn append(&mut self, log: &Log<SimDisk>, batch: Batch, epoch: LeaderEpoch) {
        if let Ok(place) = log.append(batch.clone(), epoch) {
            let batch = batch.placed(place.base_offset, epoch);
            let records = records_of(&batch);
            self.0.push((batch, records));
        }
    }

    /// Appends a marker, or records of a transaction or of none.
    pub fn append_any(&mut self, log: &Log<SimDisk>, epoch: LeaderEpoch, rng: &mut Rng) {
        let producer = rng.i64(0..4);
        if producer < 2 && rng.u8(..5) < 2 {
            return self.append(log, marker(producer, rng.bool()), epoch);
        }
        let codec = CODECS.get(rng.usize(..20)).copied();
        let mut builder = BatchBuilder::new(codec.unwrap_or_default());
        if producer < 2 {
            builder.producer(producer, 0, -1).transactional();
        }
        for _ in 0..rng.u8(1..4) {
            let value = (rng.u8(..4) > 0).then(|| rng.u64(..).to_be_bytes());
            builder.push(1, Some(&[rng.u8(..12)]), value.as_ref().map(|it| &it[..]));
        }
        self.append(log, parse(builder.finish()), epoch);
    }

    pub fn end_transactions(&mut self, log: &Log<SimDisk>, epoch: LeaderEpoch) {
        self.append(log, marker(0, true), epoch);
        self.append(log, marker(1, false), epoch);
    }

    /// Forgets what a crash has taken.
    pub fn cut(&mut self, end: Offset) {
        self.0.retain(|(batch, _)| batch.base_offset() < end);
        assert_eq!(
            self.0.last().map_or(Offset(0), |it| it.0.next_offset()),
            end
        );
    }

    /// The records below `end` that a reader of committed records was ever meant to see.
    pub fn committed(&self, end: Offset) -> Records {
        let (mut commits, mut all) = (BTreeMap::new(), Records::new());
        for (batch, records) in self.0.iter().rev() {
            let producer = batch.producer().filter(|_| batch.is_transactional());
            if let Some(marker) = batch.marker() {
                commits.insert(producer, marker.commit);
            } else if batch.base_offset() < end
                && (producer.is_none() || commits.get(&producer) == Some(&true))
            {
                all.extend(records.clone());
            }
        }
        all
    }

    /// The last value of each key below `end`, at its original offset.
    pub fn last_values(&self, end: Offset) -> Records {
        last_values(&self.committed(end))
    }

    /// Where the first transaction without a marker begins.
    pub fn last_stable(&self) -> Offset {
        let (mut open, mut end) = (BTreeMap::new(), Offset(0));
        for (batch, _) in &self.0 {
            if batch.is_control() {
                open.remove(&batch.producer());
            } else if batch.is_transactional() {
                open.entry(batch.producer()).or_insert(batch.base_offset());
            }
            end = batch.next_offset();
        }
        open.into_values().fold(end, Offset::min)
    }

    /// Checks a log that has all that was appended, however much of it is compacted.
    pub async fn check(&self, disk: &SimDisk, log: &Log<SimDisk>) -> Result<Records, Error> {
        let end = log.last_stable(log.ends().log_end_offset);
        assert_eq!(end, self.last_stable());
        let found = consume(disk, log, end).await?;
        log.scrub(400).await?;
        while log.scrub_progress().is_under_way() {
            log.scrub(400).await?;
        }
        assert_eq!(log.damage(), []);
        self.check_genuine(&found);
        assert_eq!(last_values(&found), self.last_values(end));
        for (batch, _) in &self.0 {
            assert_eq!(
                log.epoch_at(batch.base_offset()),
                Some(batch.leader_epoch())
            );
        }
        Ok(found)
    }

    /// Checks that each record was committed, at that offset.
    pub fn check_genuine(&self, found: &Records) {
        let committed = self.committed(END);
        for (offset, entry) in found {
            assert_eq!(committed.get(offset), Some(entry), "offset {offset}");
        }
    }
}

fn last_values(records: &Records) -> Records {
    let mut keys = BTreeSet::new();
    let last = records.iter().rev().filter(|(_, it)| keys.insert(&it.0));
    let live = last.filter(|(_, (_, value))| value.is_some());
    live.map(|(at, entry)| (*at, entry.clone())).collect()
}

/// Reads the records below `end` in small slices, as a consumer at `read_committed` does.
pub async fn consume(disk: &SimDisk, log: &Log<SimDisk>, end: Offset) -> Result<Records, Error> {
    let (mut next, mut found) = (log.ends().start, Records::new());
    let limit = ReadLimit::WholeBatches(400);
    while let Some((slice, mut aborted)) = log.read_committed(next, end, limit).await? {
        let (mut bytes, mut skipped) = (Bytes::from(bytes_of(disk, &slice).await?), Vec::new());
        while let Some(batch) = Batch::split(&mut bytes).unwrap() {
            assert!((batch.base_offset()..batch.next_offset()).contains(&next));
            let producer = batch.producer().map_or(-1, |(id, _)| id);
            let begun = aborted.extract_if(.., |it| it.first_offset < batch.next_offset());
            skipped.extend(begun.map(|it| it.producer_id));
            if let Some(marker) = batch.marker() {
                skipped.retain(|id| marker.commit || *id != producer);
            } else if !(batch.is_transactional() && skipped.contains(&producer)) {
                found.extend(records_of(&batch));
            }
            next = batch.next_offset();
        }
    }
    Ok(found)
}
