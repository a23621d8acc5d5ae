//! What a replica really has on its disk, read without the engine's help.

use std::collections::BTreeSet;

use bytes::Bytes;
use penstock_engine::Offset;
use penstock_engine::format::Batch;
use penstock_metadata::NodeId;

use super::cluster::Cluster;
use super::records::records_in;
use super::state::slot::Slot;

/// The size of a batch's header up to the end of its checksum, which covers only what follows.
pub(super) const UNCHECKED_BYTES: usize = 21;

pub(super) struct SegmentFile {
    pub base: Offset,
    pub path: String,
}

/// A batch that is as it was written, and where it is in its file.
pub(super) struct SoundBatch {
    pub position: usize,
    pub batch: Batch,
}

impl Cluster {
    /// The data folder in which a node has its replica of a topic.
    pub fn data_folder(&self, topic: usize, node: NodeId) -> Option<String> {
        let name = format!("{}-0", self.plan.name(topic));
        let mut roots = self.plan.data_folders().into_iter();
        roots.find(|root| self.node(node).drive.names(root).contains(&name))
    }

    pub fn folder(&self, topic: usize, node: NodeId) -> Option<String> {
        let root = self.data_folder(topic, node)?;
        Some(format!("{root}{}-0", self.plan.name(topic)))
    }

    /// The folders of the logs that a replica had before it was copied afresh.
    pub fn earlier_folders(&self, topic: usize, node: NodeId) -> Vec<String> {
        let prefix = format!("{}-0.", self.plan.name(topic));
        let mut folders = Vec::new();
        for root in self.plan.data_folders() {
            let mut names = self.node(node).drive.names(&root);
            names.retain(|name| name.starts_with(&prefix) && name.ends_with(".earlier"));
            folders.extend(names.iter().map(|name| format!("{root}{name}")));
        }
        folders
    }

    /// A replica's segments, in order.
    pub fn segments(&self, topic: usize, node: NodeId) -> Vec<SegmentFile> {
        let folder = self.folder(topic, node);
        folder.map_or(Vec::new(), |folder| self.segments_in(node, &folder))
    }

    fn segments_in(&self, node: NodeId, folder: &str) -> Vec<SegmentFile> {
        let segment = |name: String| {
            Some(SegmentFile {
                base: Offset(name.strip_suffix(".log")?.parse().ok()?),
                path: format!("{folder}/{name}"),
            })
        };
        let names = self.node(node).drive.names(folder);
        names.into_iter().filter_map(segment).collect()
    }

    /// Every sound batch in a replica's segments, skipping damaged bytes and placeholders.
    pub fn sound_batches(&self, topic: usize, node: NodeId) -> Vec<Batch> {
        self.sound_batches_of(topic, node, &self.segments(topic, node))
    }

    /// Every sound batch in a replica's earlier logs.
    pub fn earlier_batches(&self, topic: usize, node: NodeId) -> Vec<Batch> {
        let folders = self.earlier_folders(topic, node);
        let segments = folders.iter().flat_map(|it| self.segments_in(node, it));
        self.sound_batches_of(topic, node, &Vec::from_iter(segments))
    }

    fn sound_batches_of(&self, topic: usize, node: NodeId, segments: &[SegmentFile]) -> Vec<Batch> {
        let drive = &self.node(node).drive;
        let ledger = self.ledger(topic);
        let files = segments.iter().filter_map(|it| drive.contents(&it.path));
        let sound = files.flat_map(|bytes| sound_in(bytes.into(), &ledger.corrupt_headers));
        let batches = sound.map(|sound| sound.batch);
        batches.filter(|batch| !is_placeholder(batch)).collect()
    }

    /// Records which record is in each slot of these batches, before anything can remove them.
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

/// Whether a batch only stands for records that its replica couldn't get.
pub(super) fn is_placeholder(batch: &Batch) -> bool {
    batch.is_control() && batch.producer().is_none()
}

/// The batches in a file that have a good checksum, rising offsets and no `spoiled` header.
pub(super) fn sound_in(bytes: Bytes, spoiled: &BTreeSet<Vec<u8>>) -> Vec<SoundBatch> {
    let mut position = 0;
    let mut found = Vec::<SoundBatch>::new();
    while position + UNCHECKED_BYTES < bytes.len() {
        let batch = match spoiled.contains(&bytes[position..][..UNCHECKED_BYTES]) {
            true => None,
            false => Batch::split(&mut bytes.slice(position..)).ok().flatten(),
        };
        // The checksum doesn't cover the base offset, which a torn write can change. So a batch
        // must also follow on from the one before.
        let follows = |batch: &Batch| match found.last() {
            // A truncation can leave a placeholder that claims more offsets than it now stands for.
            Some(last) if is_placeholder(&last.batch) => {
                batch.base_offset() > last.batch.base_offset()
            }
            Some(last) if last.position + last.batch.size() == position => {
                batch.base_offset() == last.batch.next_offset()
            }
            Some(last) => batch.base_offset() > last.batch.next_offset(),
            None => position == 0 || batch.base_offset() > Offset(0),
        };
        match batch.filter(follows) {
            Some(batch) => {
                let size = batch.size();
                found.push(SoundBatch { position, batch });
                position += size;
            }
            None => position += 1,
        }
    }
    found
}
