//! The faults that change or remove stored bytes, and so stay until the broker mends them.

use std::rc::Rc;

use penstock_engine::Offset;
use penstock_metadata::NodeId;

use super::cluster::Cluster;
use super::copies::slots_of;
use super::plan::pick;
use super::state::slot::Slots;
use super::stored::{SegmentFile, Sound, UNCHECKED_BYTES, is_placeholder, sound_in};
use super::target::{Target, kill};

const SECTOR_BYTES: usize = 512;

/// What becomes of a file, from some byte of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Corruption {
    InvertedByte,
    ZeroedSector,
    CutShort,
    Removed,
}

impl Corruption {
    fn apply(self, mut bytes: Vec<u8>, at: usize) -> Option<Vec<u8>> {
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
    /// Harms the segment in which a replica has a sound batch for `offset`, at a byte of that batch.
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
        // A replay makes no file, so this would also take records that no segment has had. The
        // verdict learns of records only from segments.
        if corruption == Corruption::Removed
            && Some(base) == last_base
            && !self.unwritten(topic, node).is_empty()
        {
            return false;
        }
        let old = drive.contents(&path).expect("it was just listed");
        let sound = sound_in(old.clone().into(), &self.ledger(topic).spoiled_headers);
        let Some(aim) = sound.iter().find(|it| it.batch.next_offset() > offset) else {
            return false;
        };
        // Most of what can go wrong in finding the next batch comes from a bad header.
        let reach = pick(&mut self.rng(), [aim.batch.size(), UNCHECKED_BYTES + 6]);
        let at = aim.position + self.rng().usize(..reach);
        let new = corruption.apply(old.clone(), at);
        let now = |it: &Sound, size| new.as_ref()?.get(it.position..it.position + size);
        let is_hit = |it: &&Sound| {
            let size = it.batch.size();
            now(it, size) != Some(&old[it.position..][..size])
        };
        let hit = Vec::from_iter(sound.iter().filter(is_hit));
        let batches = || hit.iter().map(|it| &it.batch);
        let taken = slots_of(batches().filter(|batch| !is_placeholder(batch)));
        if hit.is_empty() || !self.may_take(topic, node, &taken) {
            return false;
        }

        self.note(format_args!(
            "{corruption:?} at byte {at} of {path} on node {node} takes {taken:?}"
        ));
        self.archive(topic, &self.sound_batches(topic, node));
        for it in &hit {
            let (was, is) = (&old[it.position..], now(it, UNCHECKED_BYTES));
            // A base offset of zero shows by its place, and another empty batch may rightly have it.
            let is_zeroed = |header: &[u8]| it.position > 0 && header.starts_with(&[0; 8]);
            let spoiled = is.filter(|header| !was.starts_with(header) && !is_zeroed(header));
            (self.ledger(topic).spoiled_headers).extend(spoiled.map(<[u8]>::to_vec));
        }
        {
            let copies = &mut self.ledger(topic).copies;
            copies.strike_placeholders(node, &slots_of(batches()) - &taken);
            let unmistakable = copies.unmistakable.entry(node).or_default();
            if corruption == Corruption::InvertedByte && !could_be_torn(&old, aim, at) {
                unmistakable.extend(&taken);
            } else {
                // Batches that were bad already may have been hit again.
                unmistakable.clear();
            }
        }
        self.sample(topic, node);
        self.replace_file(node, &path, new);
        self.strike(topic, node, &taken);
        self.ledger(topic).strikes += 1;
        if !self.node(node).is_running() {
            self.expose_tail(topic, node);
        }
        true
    }

    /// Groups and transactions can't go on past a batch that has no sound copy, so their runs
    /// leave as many copies as the settings promise.
    fn may_take(&self, topic: usize, node: NodeId, taken: &Slots) -> bool {
        let mut others = self.committed(topic).replicas.into_iter();
        !self.plan.has_groups
            || (self.can_spare(topic, &[node])
                && others.all(|other| other == node || taken.is_subset(&self.copies(topic, other))))
    }

    fn replace_file(&self, node: NodeId, path: &str, bytes: Option<Vec<u8>>) {
        match bytes {
            Some(bytes) => self.node(node).drive.overwrite(path, bytes),
            None => self.node(node).drive.delete(path),
        }
    }

    /// Harms a segment, while the node runs or after killing it.
    fn corrupt_segment(
        self: &Rc<Self>,
        target: Target,
        offset: Offset,
        corruption: Corruption,
    ) -> bool {
        let Target { topic, node, .. } = target;
        self.sample(topic, node);
        let log = self.replica(topic, node).and_then(|it| it.open_log());
        let checkpointed = self
            .ledger(topic)
            .logs
            .get(&node)
            .map(|it| it.ends().checkpointed);
        let mut bases = self.segments(topic, node).into_iter().map(|it| it.base);
        // A checkpoint that ends just where a segment begins may be from before that roll.
        let is_rolled = bases.any(|base| offset < base && Some(base) < checkpointed);
        let loses_end =
            !is_rolled && matches!(corruption, Corruption::CutShort | Corruption::Removed);
        let partition = self.committed(topic);
        let original = partition.reassignment.as_ref().map(|it| &it.original);
        // An only replica that has lost its end waits for `penstock log repair`, which needs real files.
        if loses_end && original.unwrap_or(&partition.replicas).len() == 1 {
            return false;
        }
        // A file keeps its name and size while it is being written or recovered.
        let may_run = log.is_some() && !loses_end;
        if !may_run || self.chance(0.3) {
            kill(self, target);
        }
        let has_struck = self.damage(topic, node, offset, corruption);
        if has_struck && loses_end {
            self.doubt_end(topic, node);
        }
        has_struck
    }

    fn some_stored_offset(&self, Target { topic, node, .. }: Target) -> Option<Offset> {
        let slots = self.slots_in_segments(topic, node);
        self.rng().choice(&slots).map(|slot| slot.offset)
    }

    fn random_corruption(&self) -> Corruption {
        use Corruption::{CutShort, InvertedByte, ZeroedSector};
        let corruptions = [InvertedByte, InvertedByte, ZeroedSector, CutShort];
        pick(&mut self.rng(), corruptions)
    }
}

/// Whether inverting the byte at `at` leaves a batch that a power cut could have left as well: its
/// checksum doesn't locate the byte, or a sector has too little in it to show that it was written.
fn could_be_torn(file: &[u8], sound: &Sound, at: usize) -> bool {
    let (start, end) = (sound.position, sound.position + sound.batch.size());
    let boundary = start.next_multiple_of(SECTOR_BYTES).min(end);
    let is_faint = |part: &[u8]| part.iter().filter(|byte| **byte != 0).count() <= 8;
    let mut parts = [&file[start..boundary], &file[boundary..end]].into_iter();
    at < start + UNCHECKED_BYTES - 4
        || file[at] == 0xff
        || parts.any(|part| !part.is_empty() && is_faint(part))
}

pub(super) fn damaged_segment(cluster: &Rc<Cluster>, target: Target) -> bool {
    let offset = cluster.some_stored_offset(target);
    offset
        .is_some_and(|offset| cluster.corrupt_segment(target, offset, cluster.random_corruption()))
}

/// At the same offset or near it, so that the ranges overlap or only just miss one another.
pub(super) fn damaged_replicas(cluster: &Rc<Cluster>, target: Target) -> bool {
    let Some(offset) = cluster.some_stored_offset(target) else {
        return false;
    };
    let mut replicas = cluster.committed(target.topic).replicas;
    cluster.rng().shuffle(&mut replicas);
    replicas.truncate(pick(&mut cluster.rng(), [2, 3, 5]));
    let spread = pick(&mut cluster.rng(), [0, 3, 20]);
    let strike = |node: &NodeId| {
        let offset = Offset((offset.0 - cluster.rng().i64(0..=spread)).max(0));
        let (node, corruption) = (*node, cluster.random_corruption());
        cluster.corrupt_segment(Target { node, ..target }, offset, corruption)
    };
    replicas.into_iter().filter(strike).count() > 1
}

pub(super) fn removed_segment(cluster: &Rc<Cluster>, target: Target) -> bool {
    let oldest = cluster
        .segments(target.topic, target.node)
        .into_iter()
        .next();
    let oldest = oldest.map(|it| it.base).filter(|_| cluster.chance(0.3));
    let offset = oldest.or_else(|| cluster.some_stored_offset(target));
    offset.is_some_and(|offset| cluster.corrupt_segment(target, offset, Corruption::Removed))
}

/// Removes or damages a checkpoint, or another of a replica's files that has no records. It
/// leaves one of the checkpoint's two copies.
pub(super) fn lost_side_file(cluster: &Rc<Cluster>, target: Target) -> bool {
    let Target { topic, node, .. } = target;
    kill(cluster, target);
    let Some(folder) = cluster.folder(topic, node) else {
        return false;
    };
    let drive = &cluster.node(node).drive;
    let copies =
        ["checkpoint", "checkpoint.copy"].map(|it| drive.contents(format!("{folder}/{it}")));
    if copies[0] != copies[1] {
        return false;
    }
    let mut names = drive.names(&folder);
    names.retain(|name| !name.ends_with(".log") && !name.ends_with(".tmp"));
    let Some(name) = cluster.rng().choice(names) else {
        return false;
    };
    let path = format!("{folder}/{name}");
    let Some(old) = drive.contents(&path).filter(|old| !old.is_empty()) else {
        return false;
    };
    let corruption = pick(
        &mut cluster.rng(),
        [Corruption::Removed, Corruption::InvertedByte],
    );
    let at = cluster.rng().usize(..old.len());
    let new = corruption.apply(old, at);
    cluster.note(format_args!(
        "{corruption:?} at byte {at} of {path} on node {node}"
    ));
    cluster.replace_file(node, &path, new);
    if name.starts_with("hint") {
        cluster.lose_hints(topic, node);
    }
    true
}

/// A power cut, after which a journal is damaged or gone. That takes what only the journal had.
pub(super) fn damaged_journal(cluster: &Rc<Cluster>, target: Target) -> bool {
    let (node, drive) = (target.node, &cluster.node(target.node).drive);
    if !cluster.may_lose(cluster.topics(), &[node]) {
        return false;
    }
    for topic in cluster.topics() {
        cluster.archive(topic, &cluster.sound_batches(topic, node));
    }
    cluster.cut_power(node);
    kill(cluster, target);
    let Some(root) = cluster.data_folder(target.topic, node) else {
        return false;
    };
    if !drive.names(&root).iter().any(|name| name == "journal") {
        return false;
    }
    let Some(name) = cluster.rng().choice(drive.names(format!("{root}journal"))) else {
        return false;
    };
    let path = format!("{root}journal/{name}");
    let old = drive.contents(&path).expect("it was just listed");
    let mut used = old.chunks(SECTOR_BYTES).enumerate().collect::<Vec<_>>();
    used.retain(|(_, sector)| *sector != [0; SECTOR_BYTES]);
    let Some((sector, bytes)) = cluster.rng().choice(used) else {
        return false;
    };
    let at = sector * SECTOR_BYTES + cluster.rng().usize(..bytes.len().min(200));
    let corruptions = [
        Corruption::InvertedByte,
        Corruption::ZeroedSector,
        Corruption::Removed,
    ];
    let corruption = pick(&mut cluster.rng(), corruptions);
    cluster.note(format_args!(
        "{corruption:?} at byte {at} of {path} on node {node}"
    ));
    cluster.replace_file(node, &path, corruption.apply(old, at));

    let is_here = |topic: &usize| cluster.data_folder(*topic, node).as_ref() == Some(&root);
    for topic in cluster.topics().filter(is_here) {
        cluster.doubt_end(topic, node);
        let taken = &cluster.copies(topic, node) - &cluster.slots_in_segments(topic, node);
        if !taken.is_empty() {
            cluster.count("journals that took records with them", 1);
            cluster.strike(topic, node, &taken);
            cluster.ledger(topic).copies.unmistakable.remove(&node);
            cluster.expose_tail(topic, node);
        }
    }
    true
}
