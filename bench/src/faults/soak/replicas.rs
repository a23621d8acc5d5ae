//! What the replicas have on their disks. Clients read only the leader's, so only this shows whether
//! the others are whole.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use penstock_engine::format::Batch;

use super::disk::{self, BLOCK_BYTES};
use crate::error::Error;
use crate::faults::session::Place;
use crate::faults::test_cluster::TestCluster;

pub(super) struct Segment {
    pub path: PathBuf,
    pub base_offset: i64,
}

/// One batch, with its place in the bytes that it was read from.
#[derive(Clone)]
pub(super) struct Stored {
    pub offsets: Range<i64>,
    pub bytes: Range<usize>,
}

/// Batches that every replica has, and so must have for ever.
pub(super) struct Stretch {
    pub place: Place<'static>,
    /// Never empty.
    pub batches: Vec<Stored>,
    bytes: Vec<u8>,
}

impl Stretch {
    /// The batches of one segment, as far as all replicas have them.
    pub fn of(
        cluster: &TestCluster<'_>,
        place: Place<'static>,
        segment: &Segment,
    ) -> io::Result<Stretch> {
        let mut bytes = disk::read(&segment.path)?;
        let end = batches(&bytes).last().map_or(0, |it| it.offsets.end);
        for id in cluster.all() {
            let copy = read_from(&folder(cluster, id, place), segment.base_offset..end)?;
            let common = bytes.iter().zip(&copy).take_while(|(a, b)| a == b).count();
            bytes.truncate(common);
        }
        // The last block may still be written to.
        bytes.truncate(bytes.len().saturating_sub(BLOCK_BYTES));
        let batches = batches(&bytes);
        let last = batches.last();
        bytes.truncate(
            last.ok_or(io::Error::other("too little is written"))?
                .bytes
                .end,
        );
        Ok(Stretch {
            place,
            batches,
            bytes,
        })
    }

    pub fn offsets(&self) -> Range<i64> {
        self.batches[0].offsets.start..self.batches[self.batches.len() - 1].offsets.end
    }

    /// Waits until every replica has these batches again, bit for bit.
    pub fn until_whole(&self, cluster: &mut TestCluster<'_>) -> Result<(), Error> {
        let (topic, index) = self.place;
        let what = format!(
            "offsets {:?} of {topic}-{index} to be mended",
            self.offsets()
        );
        cluster.get(&what, |cluster| {
            for id in cluster.all() {
                let copy = read_from(&folder(cluster, id, self.place), self.offsets())?;
                if !copy.starts_with(&self.bytes) {
                    return Err(io::Error::other(format!("node {id} has other bytes")));
                }
            }
            Ok(())
        })
    }
}

pub(super) fn folder(cluster: &TestCluster<'_>, id: usize, (topic, index): Place<'_>) -> PathBuf {
    cluster.node(id).data().join(format!("{topic}-{index}"))
}

pub(super) fn segments(folder: &Path) -> io::Result<Vec<Segment>> {
    let segment = |path: PathBuf| {
        let base_offset = path.file_stem()?.to_str()?.parse().ok()?;
        Some(Segment { path, base_offset })
    };
    let paths = disk::entries(folder, "log")?;
    Ok(paths.into_iter().filter_map(segment).collect())
}

/// The batches before the first that is damaged or cut short.
pub(super) fn batches(bytes: &[u8]) -> Vec<Stored> {
    let mut rest = Bytes::copy_from_slice(bytes);
    let mut found = Vec::new();
    while let Ok(Some(batch)) = Batch::split(&mut rest) {
        let end = bytes.len() - rest.len();
        found.push(Stored {
            offsets: batch.base_offset().0..batch.next_offset().0,
            bytes: end - batch.size()..end,
        });
    }
    found
}

/// A replica's bytes from the first of these offsets to the end of the segment that has the last.
fn read_from(folder: &Path, offsets: Range<i64>) -> io::Result<Vec<u8>> {
    let segments = segments(folder)?;
    let first = segments.partition_point(|it| it.base_offset <= offsets.start);
    let mut bytes = Vec::new();
    for segment in &segments[first.saturating_sub(1)..] {
        if segment.base_offset < offsets.end {
            bytes.extend(disk::read(&segment.path)?);
        }
    }
    let mut all = batches(&bytes).into_iter();
    let start = all.find(|it| it.offsets.start == offsets.start);
    Ok(bytes.split_off(start.map_or(bytes.len(), |it| it.bytes.start)))
}

/// The partitions whose replicas differ once nothing is written.
pub(super) fn divergences(
    cluster: &mut TestCluster<'_>,
    topics: [&str; 2],
) -> Result<Vec<String>, Error> {
    cluster.until_in_sync()?;
    let mut found = Vec::new();
    for place in topics
        .iter()
        .flat_map(|topic| (0..3).map(|it| (*topic, it)))
    {
        let name = format!("{}-{}", place.0, place.1);
        // A follower that is in sync may still be writing the last marker.
        let what = format!("the replicas of {name} to be of one size");
        let copies = cluster.get(&what, |cluster| {
            let copies = cluster
                .all()
                .into_iter()
                .map(|id| contents(&folder(cluster, id, place)));
            let copies = copies.collect::<io::Result<Vec<_>>>()?;
            let sizes = Vec::from_iter(copies.iter().map(Vec::len));
            let agree = sizes.iter().all(|size| *size > 0 && *size == sizes[0]);
            agree
                .then_some(copies)
                .ok_or(io::Error::other(format!("they have {sizes:?} bytes")))
        })?;
        if copies.iter().any(|copy| *copy != copies[0]) {
            found.push(format!("the replicas of {name} have different bytes"));
        }
    }
    Ok(found)
}

pub(super) fn contents(folder: &Path) -> io::Result<Vec<u8>> {
    let segments = segments(folder)?.into_iter().map(|it| disk::read(&it.path));
    Ok(segments.collect::<io::Result<Vec<_>>>()?.concat())
}
