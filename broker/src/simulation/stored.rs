//! What a replica really has on its disk, read without the engine's help.

use std::collections::BTreeSet;

use bytes::{Buf, Bytes};
use penstock_engine::format::Batch;
use penstock_engine::{LeaderEpoch, Offset};

use super::cluster::Cluster;
use super::records::records_in;
use crate::metadata::NodeId;

/// A batch's header up to the end of its checksum, which covers only what follows.
pub(super) const UNCHECKED_BYTES: usize = 21;

/// Names one record for ever, since a leader gives each offset out once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Slot {
    pub offset: Offset,
    pub epoch: LeaderEpoch,
}

pub(super) struct SegmentFile {
    pub base: Offset,
    pub path: String,
}

/// A batch that is as it was written, and where it is in its file.
pub(super) struct Sound {
    pub position: usize,
    pub batch: Batch,
}

impl Cluster {
    /// The path of a replica's folder, in whichever data folder it is.
    pub fn folder(&self, topic: usize, node: NodeId) -> Option<String> {
        let name = format!("{}-0", self.plan.name(topic));
        let mut roots = self.plan.data_folders().into_iter();
        let root = roots.find(|root| self.node(node).drive.names(root).contains(&name))?;
        Some(format!("{root}{name}"))
    }

    /// A replica's segments, in order.
    pub fn segments(&self, topic: usize, node: NodeId) -> Vec<SegmentFile> {
        let Some(folder) = self.folder(topic, node) else {
            return Vec::new();
        };
        let segment = |name: String| {
            Some(SegmentFile {
                base: Offset(name.strip_suffix(".log")?.parse().ok()?),
                path: format!("{folder}/{name}"),
            })
        };
        let names = self.node(node).drive.names(&folder);
        names.into_iter().filter_map(segment).collect()
    }

    /// Every sound batch in a replica's segments, whatever lies between them.
    pub fn sound_batches(&self, topic: usize, node: NodeId) -> Vec<Batch> {
        let segments = self.segments(topic, node);
        let (drive, ledger) = (&self.node(node).drive, self.ledger(topic));
        let files = segments.iter().filter_map(|it| drive.contents(&it.path));
        let sound = files.flat_map(|bytes| sound_in(bytes.into(), &ledger.spoiled_headers));
        sound.map(|sound| sound.batch).collect()
    }

    /// Notes which record is in each slot of these batches, before anything can remove them.
    pub fn archive(&self, topic: usize, batches: &[Batch]) {
        let archive = &mut self.ledger(topic).archive;
        for batch in batches {
            let epoch = batch.leader_epoch();
            for (offset, record) in records_in(batch) {
                let known = *archive.entry(Slot { offset, epoch }).or_insert(record);
                assert_eq!(
                    known, record,
                    "offset {offset} of t{topic} has two records in epoch {epoch}"
                );
            }
        }
    }
}

/// The batches in a file that have a good checksum, and none of the `spoiled` headers.
pub(super) fn sound_in(mut bytes: Bytes, spoiled: &BTreeSet<Vec<u8>>) -> Vec<Sound> {
    let (size, mut found) = (bytes.len(), Vec::new());
    while bytes.len() > UNCHECKED_BYTES {
        let position = size - bytes.len();
        let is_spoiled = spoiled.contains(&bytes[..UNCHECKED_BYTES]);
        match (!is_spoiled).then(|| Batch::split(&mut bytes)) {
            Some(Ok(Some(batch))) => found.push(Sound { position, batch }),
            _ => bytes.advance(1),
        }
    }
    found
}
