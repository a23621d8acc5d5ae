//! A compacted partition whose keys are written, overwritten and deleted throughout the soak.
//!
//! One idempotent producer writes one record at a time, and each record follows from its offset. So
//! the log's end alone says what every key must be, for a consumer and in each replica's files.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use fastrand::Rng;
use penstock_engine::format::{Batch, BatchBuilder, Compression, Scratch};

use super::{disk, replicas};
use crate::error::Error;
use crate::faults::session::{Place, Session};
use crate::faults::test_cluster::TestCluster;

const PLACE: Place<'static> = ("table", 0);
const CONFIGS: [(&str, &str); 6] = [
    ("cleanup.policy", "compact"),
    ("min.insync.replicas", "2"),
    ("flush.messages", "1"),
    ("segment.bytes", "8192"),
    ("min.cleanable.dirty.ratio", "0.1"),
    // Shorter than most faults, so that a replica which is away needs the tombstones kept for it.
    ("delete.retention.ms", "500"),
];
const PACE: Duration = Duration::from_millis(10);
/// A few keys are overwritten at once, and the others outlast several faults.
const KEY_COUNTS: [u32; 2] = [8, 1000];
/// A batch's checksum covers what follows these bytes.
const UNCHECKED_BYTES: usize = 17;

#[derive(Clone, Debug, PartialEq)]
struct Record {
    offset: i64,
    key: Vec<u8>,
    /// `None` for a tombstone.
    value: Option<Vec<u8>>,
}

impl Record {
    fn at(offset: i64) -> Record {
        let mut rng = Rng::with_seed(offset as u64);
        let keys = KEY_COUNTS[rng.usize(..2)];
        Record {
            offset,
            key: rng.u32(..keys).to_string().into(),
            value: (rng.u8(..3) > 0).then(|| offset.to_string().into()),
        }
    }
}

/// What has been acknowledged.
#[derive(Default)]
struct Model {
    end: i64,
    last_by_key: BTreeMap<Vec<u8>, Record>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum Violation {
    #[error("offset {0} is out of order, or has a record that wasn't written there")]
    Wrong(i64),
    #[error("offset {0}, the last record of its key, is missing")]
    Lost(i64),
    #[error("offset {0} is there, and the tombstone that deleted its key isn't")]
    Revived(i64),
}

impl Model {
    fn advance(&mut self) {
        let record = Record::at(self.end);
        self.last_by_key.insert(record.key.clone(), record);
        self.end += 1;
    }

    fn check(&self, log: &[Record]) -> Result<(), Violation> {
        let (mut found, mut next) = (BTreeMap::new(), 0);
        for record in log {
            if !(next..self.end).contains(&record.offset) || *record != Record::at(record.offset) {
                return Err(Violation::Wrong(record.offset));
            }
            next = record.offset + 1;
            found.insert(&record.key, record);
        }
        for (key, last) in &self.last_by_key {
            match found.get(key) {
                Some(record) if *record == last => {}
                _ if last.value.is_some() => return Err(Violation::Lost(last.offset)),
                Some(record) if record.value.is_some() => {
                    return Err(Violation::Revived(record.offset));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

struct Producer {
    id: i64,
    session: Session,
    model: Model,
}

impl Producer {
    /// Tries once to write the next record.
    fn write(&mut self) -> Result<(), Error> {
        let Record { offset, key, value } = Record::at(self.model.end);
        let now_ms = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        let mut batch = BatchBuilder::new(Compression::None);
        batch.producer(self.id, 0, offset as i32);
        let batch = batch.push(now_ms, Some(&key), value.as_deref()).finish();
        match self.session.produce(PLACE, -1, batch)? {
            Some(stored) if stored == offset => self.model.advance(),
            stored => return Err(Error::Broker(format!("{offset} is stored at {stored:?}"))),
        }
        Ok(())
    }
}

pub(super) struct Table(Mutex<Producer>);

impl Table {
    pub fn create(cluster: &mut TestCluster<'_>) -> Result<Table, Error> {
        cluster.create(PLACE.0, &[&[2, 3, 1]], &CONFIGS)?;
        Ok(Table(Mutex::new(Producer {
            id: cluster.get("a producer id", |cluster| cluster.session.new_producer_id())?,
            session: cluster.session.another(),
            model: Model::default(),
        })))
    }

    pub fn write_until(&self, is_over: &AtomicBool) {
        while !is_over.load(Relaxed) {
            // A failure that lasts shows at the next check.
            let _ = self.producer().write();
            thread::sleep(PACE);
        }
    }

    /// Holds the producer up, and checks what a consumer gets and what each replica has.
    pub fn check(&self, cluster: &mut TestCluster<'_>) -> Result<(), Error> {
        let mut producer = self.producer();
        cluster.get("the table to take a record", |_| producer.write())?;
        let model = &producer.model;
        let served = cluster.get("the table to be read with no deleted key", |cluster| {
            match model.check(&consume(&mut cluster.session, model.end)?) {
                // A slow reader can get a value, and come too late for its tombstone.
                Err(revived @ Violation::Revived(_)) => Err(Error::Broker(revived.to_string())),
                outcome => Ok(outcome),
            }
        })?;
        served.map_err(|it| Error::Broker(format!("a promise was broken: in the table, {it}")))?;
        for id in cluster.all() {
            cluster.get(&format!("node {id} to have the whole table"), |cluster| {
                let log = stored(cluster, id, model.end)?;
                model.check(&log).map_err(io::Error::other)
            })?;
        }
        Ok(())
    }

    /// Shows that the checks were of a compacted log. Call it once the producer has stopped.
    pub fn finish(&self, cluster: &mut TestCluster<'_>) -> Result<(), Error> {
        let left = cluster.get("the table to be compacted", |cluster| {
            let mut producer = self.producer();
            producer.write()?;
            let end = producer.model.end;
            let left = consume(&mut cluster.session, end)?.len();
            let text = format!("it has all its {end} records");
            ((left as i64) < end)
                .then_some(left)
                .ok_or(Error::Broker(text))
        })?;
        self.check(cluster)?;
        let end = self.producer().model.end;
        cluster.tell(format!(
            "compaction left {left} of the table's {end} records"
        ));
        Ok(())
    }

    fn producer(&self) -> MutexGuard<'_, Producer> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Damages a rolled segment of one replica, whose peers may have compacted theirs further.
pub(super) fn flip_a_bit(
    cluster: &mut TestCluster<'_>,
    id: usize,
    rng: &mut Rng,
) -> Result<(), Error> {
    let offsets = cluster.get("a rolled segment of the table", |cluster| {
        let mut rolled = replicas::segments(&replicas::folder(cluster, id, PLACE))?;
        rolled.pop();
        let segment = rng.choice(rolled).ok_or(io::ErrorKind::NotFound)?;
        let batches = replicas::batches(&disk::read(&segment.path)?);
        let batch = rng.choice(batches).ok_or(io::ErrorKind::NotFound)?;
        let position = rng.usize(batch.bytes.start + UNCHECKED_BYTES..batch.bytes.end);
        disk::flip(&segment.path, position, rng.u8(..8)).map(|()| batch.offsets)
    })?;
    cluster.tell(format!(
        "a bit at offsets {offsets:?} of the table on node {id} has flipped"
    ));
    Ok(())
}

fn consume(session: &mut Session, end: i64) -> Result<Vec<Record>, Error> {
    let (mut log, mut from) = (Vec::new(), 0);
    while from < end {
        let batches = session.fetch_batches(PLACE, from)?;
        let last = batches.last().filter(|it| it.next_offset().0 > from);
        let stuck = || Error::Broker(format!("nothing follows offset {from} of the table"));
        let next = last.ok_or_else(stuck)?.next_offset().0;
        let records = records(&batches).map_err(|cause| Error::Broker(cause.to_string()))?;
        log.extend(records.into_iter().filter(|it| it.offset >= from));
        from = next;
    }
    Ok(log)
}

/// Fails unless the replica's segments have sound batches for all the offsets up to `end`.
fn stored(cluster: &TestCluster<'_>, id: usize, end: i64) -> io::Result<Vec<Record>> {
    let mut bytes = Bytes::from(replicas::contents(&replicas::folder(cluster, id, PLACE))?);
    let (mut batches, mut next) = (Vec::new(), 0);
    while next < end {
        let batch = Batch::split(&mut bytes).ok().flatten();
        let batch = batch.filter(|it| it.base_offset().0 == next && !it.is_control());
        let batch = batch.ok_or_else(|| io::Error::other(format!("offset {next} is unsound")))?;
        next = batch.next_offset().0;
        batches.push(batch);
    }
    records(&batches)
}

fn records(batches: &[Batch]) -> io::Result<Vec<Record>> {
    let (mut records, mut scratch) = (Vec::new(), Scratch::default());
    for batch in batches {
        let visited = batch.for_each_record(&mut scratch, |record| {
            records.push(Record {
                offset: record.offset.0,
                key: record.key.unwrap_or_default().to_vec(),
                value: record.value.map(<[u8]>::to_vec),
            });
        });
        visited.map_err(io::Error::other)?;
    }
    Ok(records)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_compaction_may_remove_can_be_missing() {
        let mut model = Model::default();
        (0..200).for_each(|_| model.advance());
        let whole = Vec::from_iter((0..200).map(Record::at));
        let is_live = |it: &Record| it.value.is_some() && model.last_by_key[&it.key] == *it;
        let live = Vec::from_iter(whole.iter().filter(|it| is_live(it)).cloned());
        assert_eq!((model.check(&whole), model.check(&live)), (Ok(()), Ok(())));

        assert_eq!(
            model.check(&live[1..]),
            Err(Violation::Lost(live[0].offset))
        );
        let doubled = [&live[..1], &live].concat();
        assert_eq!(model.check(&doubled), Err(Violation::Wrong(live[0].offset)));
        let mut changed = live.clone();
        changed[0].value = Some(b"other".to_vec());
        assert_eq!(model.check(&changed), Err(Violation::Wrong(live[0].offset)));
        let values = Vec::from_iter(whole.into_iter().filter(|it| it.value.is_some()));
        assert!(matches!(model.check(&values), Err(Violation::Revived(_))));
    }
}
