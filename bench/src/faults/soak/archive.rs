//! A partition that is written once, and in which single batches are damaged on every replica.
//!
//! Those batches must be answered with CORRUPT_MESSAGE for the rest of the run, and all the others
//! be served, whatever becomes of the replicas.

use std::collections::BTreeSet;

use fastrand::Rng;
use kafka_protocol::ResponseError;
use penstock_check::RecordId;
use rustix::process::Signal;

use super::damage::{self, Target};
use crate::error::Error;
use crate::faults::records::batch_of;
use crate::faults::session::Place;
use crate::faults::test_cluster::TestCluster;

const PLACE: Place<'static> = ("archive", 0);
const BATCHES: i64 = 200;
/// The last batches are spared, so that some follow each loss.
const DAMAGED_BELOW: i64 = 150;
/// Bytes of a batch that are in its record's value.
const VALUE: std::ops::Range<usize> = 80..160;

pub(super) struct Archive {
    /// The offsets that have no sound copy.
    lost: BTreeSet<i64>,
}

impl Archive {
    pub fn write(
        cluster: &mut TestCluster<'_>,
        configs: &[(&str, &str)],
    ) -> Result<Archive, Error> {
        cluster.create(PLACE.0, &[&[1, 2, 3]], configs)?;
        let producer = cluster.get("a producer id", |cluster| cluster.session.new_producer_id())?;
        for offset in 0..BATCHES {
            let batch = batch_of(record_at(offset), Some(producer));
            cluster.get("the archive to be written", |cluster| {
                cluster.session.produce(PLACE, -1, batch.clone())
            })?;
        }
        cluster.until_in_sync()?;
        Ok(Archive {
            lost: BTreeSet::new(),
        })
    }

    /// Damages one more batch everywhere, and perhaps has a replica copied afresh after that.
    pub fn lose_a_batch(
        &mut self,
        cluster: &mut TestCluster<'_>,
        id: usize,
        rng: &mut Rng,
    ) -> Result<(), Error> {
        // Going down, each batch can be found by reading from the start.
        let below = self.lost.first().copied().unwrap_or(DAMAGED_BELOW);
        let offset = below - rng.i64(1..=3);
        if offset < 0 {
            return self.until_only_the_lost_are_missing(cluster);
        }
        // A stop leaves no copy in a journal.
        cluster.end(&cluster.all(), Signal::TERM)?;
        for id in cluster.all() {
            Target::at(cluster, id, PLACE, offset, rng.usize(VALUE), rng.u8(..8))?.flip(cluster)?;
        }
        self.lost.insert(offset);
        cluster.restart(&cluster.all())?;
        if rng.bool() {
            let order = [id % 3 + 1, (id + 1) % 3 + 1, id];
            damage::reassign(cluster, PLACE, &order[..2])?;
            damage::reassign(cluster, PLACE, &order)?;
        }
        self.until_only_the_lost_are_missing(cluster)
    }

    pub fn until_only_the_lost_are_missing(
        &self,
        cluster: &mut TestCluster<'_>,
    ) -> Result<(), Error> {
        cluster.get("every batch with a sound copy to be served", |cluster| {
            let mut next = 0;
            while next < BATCHES {
                next = self.read(cluster, next)?;
            }
            Ok::<_, Error>(())
        })
    }

    /// Gives the offset at which to go on.
    fn read(&self, cluster: &mut TestCluster<'_>, from: i64) -> Result<i64, Error> {
        let wrong = |text| {
            Err(Error::Broker(format!(
                "at offset {from} of the archive: {text}"
            )))
        };
        match cluster.session.fetch(PLACE, from) {
            Err(Error::Refused(code))
                if code == ResponseError::CorruptMessage.code() && self.lost.contains(&from) =>
            {
                Ok(from + 1)
            }
            Err(cause) => wrong(cause.to_string()),
            Ok(found) => {
                let expected = (from..found.next).map(|offset| (offset, record_at(offset)));
                match found.next > from && expected.eq(found.records) {
                    true => Ok(found.next),
                    false => wrong("records are left out or changed".to_owned()),
                }
            }
        }
    }
}

fn record_at(offset: i64) -> RecordId {
    RecordId {
        producer: 0,
        number: offset as u64,
    }
}
