//! Damages a segment's bytes, and records in the ledger which batches that takes.

use penstock_engine::Offset;
use penstock_metadata::NodeId;

use super::cluster::Cluster;
use super::copies::slots_of;
use super::plan::pick;
use super::state::slot::Slots;
use super::stored::{SegmentFile, SoundBatch, UNCHECKED_BYTES, is_placeholder, sound_in};

pub(super) const SECTOR_BYTES: usize = 512;

/// How a file is damaged, at some byte of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Corruption {
    InvertedByte,
    ZeroedSector,
    CutShort,
    Removed,
}

impl Corruption {
    pub fn apply(self, mut bytes: Vec<u8>, at: usize) -> Option<Vec<u8>> {
        match self {
            Corruption::InvertedByte => bytes[at] ^= 0xff,
            Corruption::ZeroedSector => {
                let sector = bytes.chunks_mut(SECTOR_BYTES).nth(at / SECTOR_BYTES);
                sector.expect("the byte is in the file").fill(0);
            }
            Corruption::CutShort => bytes.truncate(at),
            Corruption::Removed => return None,
        }
        Some(bytes)
    }
}

impl Cluster {
    /// Damages the segment that has a replica's sound batch for `offset`, at a byte of that batch.
    /// Returns whether any batch was damaged.
    pub fn damage(
        &self,
        topic: usize,
        node: NodeId,
        offset: Offset,
        corruption: Corruption,
    ) -> bool {
        let drive = &self.node(node).drive;
        let mut segments = self.segments(topic, node).into_iter();
        let last_base = segments.as_slice().last().map(|it| it.base);
        let Some(SegmentFile { path, base }) = segments.rfind(|it| it.base <= offset) else {
            return false;
        };
        // A journal's replay creates no segment, so removing the last one would also take records
        // that are only in the journal. The final check learns of records only from segments.
        if corruption == Corruption::Removed
            && Some(base) == last_base
            && !self.unwritten(topic, node).is_empty()
        {
            return false;
        }
        let old = drive.contents(&path).expect("it was just listed");
        let sound = sound_in(old.clone().into(), &self.ledger(topic).corrupt_headers);
        let Some(aim) = sound.iter().find(|it| it.batch.next_offset() > offset) else {
            return false;
        };
        // Aim at the header half the time, since a bad header makes the next batch hard to find.
        let reach = pick(&mut self.rng(), [aim.batch.size(), UNCHECKED_BYTES + 6]);
        let at = aim.position + self.rng().usize(..reach);
        let new = corruption.apply(old.clone(), at);
        let now = |it: &SoundBatch, size| new.as_ref()?.get(it.position..it.position + size);
        let is_hit = |it: &&SoundBatch| {
            let size = it.batch.size();
            now(it, size) != Some(&old[it.position..][..size])
        };
        let hit = Vec::from_iter(sound.iter().filter(is_hit));
        let batches = || hit.iter().map(|it| &it.batch);
        let taken = slots_of(batches().filter(|batch| !is_placeholder(batch)));
        if hit.is_empty() || !self.may_take(topic, node, &taken) {
            return false;
        }

        self.trace(format_args!(
            "{corruption:?} at byte {at} of {path} on node {node} takes {taken:?}"
        ));
        self.archive(topic, &self.sound_batches(topic, node));
        for it in &hit {
            let was = &old[it.position..];
            let is = now(it, UNCHECKED_BYTES);
            // A zeroed base offset within a file is out of order, and so is detected anyway. It
            // isn't recorded as corrupt, since an empty batch elsewhere may rightly have that
            // header.
            let is_zeroed = |header: &[u8]| it.position > 0 && header.starts_with(&[0; 8]);
            let spoiled = is.filter(|header| !was.starts_with(header) && !is_zeroed(header));
            (self.ledger(topic).corrupt_headers).extend(spoiled.map(<[u8]>::to_vec));
        }
        {
            let copies = &mut self.ledger(topic).copies;
            copies.record_placeholder_damage(node, &slots_of(batches()) - &taken);
            let clearly_not_torn = copies.clearly_not_torn.entry(node).or_default();
            if corruption == Corruption::InvertedByte && !could_be_torn(&old, aim, at) {
                clearly_not_torn.extend(&taken);
            } else {
                // This may look like a torn write, and may have hit batches that were damaged
                // before.
                clearly_not_torn.clear();
            }
        }
        self.sample(topic, node);
        self.replace_file(node, &path, new);
        self.record_damage(topic, node, &taken);
        self.ledger(topic).damage_count += 1;
        if !self.node(node).is_running() {
            self.expose_tail(topic, node);
        }
        true
    }

    /// Whether damage may take these slots from a replica. Coordinators can't get past a batch
    /// that has no sound copy, so their runs stay within what the settings promise to survive.
    fn may_take(&self, topic: usize, node: NodeId, taken: &Slots) -> bool {
        let mut others = self.committed(topic).replicas.into_iter();
        !self.plan.has_groups
            || (self.can_spare(topic, &[node])
                && others.all(|other| other == node || taken.is_subset(&self.copies(topic, other))))
    }

    pub fn replace_file(&self, node: NodeId, path: &str, bytes: Option<Vec<u8>>) {
        match bytes {
            Some(bytes) => self.node(node).drive.overwrite(path, bytes),
            None => self.node(node).drive.delete(path),
        }
    }
}

/// Whether inverting the byte at `at` leaves a batch that a power cut could have left as well: its
/// checksum doesn't locate the byte, or a sector has too little in it to show that it was written.
fn could_be_torn(file: &[u8], sound: &SoundBatch, at: usize) -> bool {
    let start = sound.position;
    let end = sound.position + sound.batch.size();
    let boundary = start.next_multiple_of(SECTOR_BYTES).min(end);
    let is_nearly_zero = |part: &[u8]| part.iter().filter(|byte| **byte != 0).count() <= 8;
    let mut parts = [&file[start..boundary], &file[boundary..end]].into_iter();
    at < start + UNCHECKED_BYTES - 4
        || file[at] == 0xff
        || parts.any(|part| !part.is_empty() && is_nearly_zero(part))
}
