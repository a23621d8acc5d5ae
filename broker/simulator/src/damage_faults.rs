//! The faults that damage files: each picks the file, the place and the kind of corruption.

use std::rc::Rc;

use penstock_engine::Offset;
use penstock_metadata::NodeId;

use super::cluster::Cluster;
use super::damage::{Corruption, SECTOR_BYTES};
use super::plan::pick;
use super::target::{Target, kill};

impl Cluster {
    /// Damages a segment, while the node runs or after killing it.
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
        // An only replica that has lost its end waits for `penstock log repair`, which needs real
        // files.
        if loses_end && original.unwrap_or(&partition.replicas).len() == 1 {
            return false;
        }
        // Kill the node first if the fault shortens the log's end, or the log isn't open: the
        // simulator doesn't resize or remove a file that is being written or recovered.
        let may_run = log.is_some() && !loses_end;
        if !may_run || self.chance(0.3) {
            kill(self, target);
        }
        let was_damaged = self.damage(topic, node, offset, corruption);
        if was_damaged && loses_end {
            self.doubt_end(topic, node);
        }
        was_damaged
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

pub(super) fn damaged_segment(cluster: &Rc<Cluster>, target: Target) -> bool {
    let offset = cluster.some_stored_offset(target);
    offset
        .is_some_and(|offset| cluster.corrupt_segment(target, offset, cluster.random_corruption()))
}

/// Damages several replicas at the same offset or near it, so that the damaged ranges overlap or
/// only just miss one another.
pub(super) fn damaged_replicas(cluster: &Rc<Cluster>, target: Target) -> bool {
    let Some(offset) = cluster.some_stored_offset(target) else {
        return false;
    };
    let mut replicas = cluster.committed(target.topic).replicas;
    cluster.rng().shuffle(&mut replicas);
    replicas.truncate(pick(&mut cluster.rng(), [2, 3, 5]));
    let spread = pick(&mut cluster.rng(), [0, 3, 20]);
    let corrupt = |node: &NodeId| {
        let offset = Offset((offset.0 - cluster.rng().i64(0..=spread)).max(0));
        let node = *node;
        let corruption = cluster.random_corruption();
        cluster.corrupt_segment(Target { node, ..target }, offset, corruption)
    };
    replicas.into_iter().filter(corrupt).count() > 1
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
    cluster.trace(format_args!(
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
    let node = target.node;
    let drive = &cluster.node(target.node).drive;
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
    cluster.trace(format_args!(
        "{corruption:?} at byte {at} of {path} on node {node}"
    ));
    cluster.replace_file(node, &path, corruption.apply(old, at));

    let is_here = |topic: &usize| cluster.data_folder(*topic, node).as_ref() == Some(&root);
    for topic in cluster.topics().filter(is_here) {
        cluster.doubt_end(topic, node);
        let taken = &cluster.copies(topic, node) - &cluster.slots_in_segments(topic, node);
        if !taken.is_empty() {
            cluster.count("journals that took records with them", 1);
            cluster.record_damage(topic, node, &taken);
            cluster.ledger(topic).copies.clearly_not_torn.remove(&node);
            cluster.expose_tail(topic, node);
        }
    }
    true
}
