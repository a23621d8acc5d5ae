//! Counts the sound copies of what damage has struck, to tell what a fault took for good.
//!
//! A slot is *doomed* only at the moment when a fault takes its last sound copy. Whatever else
//! becomes of a copy is the broker's doing, and excuses nothing. Every slot that isn't doomed must
//! end up sound on every replica.

use std::rc::Rc;

use penstock_check::RecordId;
use penstock_engine::Offset;
use penstock_engine::format::Batch;
use penstock_metadata::{NodeId, Partition};

use super::cluster::Cluster;
use super::state::slot::{Slot, Slots};
use super::stored::UNCHECKED_BYTES;

pub(super) fn slots_of<'a>(batches: impl IntoIterator<Item = &'a Batch>) -> Slots {
    let slots = |batch: &Batch| {
        let epoch = batch.leader_epoch();
        let offsets = (batch.base_offset().0..batch.next_offset().0).map(Offset);
        offsets.map(move |offset| Slot { offset, epoch })
    };
    batches.into_iter().flat_map(slots).collect()
}

impl Cluster {
    /// The slots of which a replica has a sound copy.
    pub fn copies(&self, topic: usize, node: NodeId) -> Slots {
        self.sample(topic, node);
        let promised = self.ledger(topic).copies.promised.get(&node).cloned();
        promised
            .unwrap_or_else(|| &self.slots_in_segments(topic, node) | &self.unwritten(topic, node))
    }

    /// The slots that a replica has made durable in its journal, ahead of its segments.
    pub fn unwritten(&self, topic: usize, node: NodeId) -> Slots {
        let Some(log) = self.ledger(topic).logs.get(&node).cloned() else {
            return Slots::new();
        };
        let offsets = (log.ends().in_segments.0..log.ends().synced.0).map(Offset);
        let slot = |offset| log.epoch_at(offset).map(|epoch| Slot { offset, epoch });
        offsets.filter_map(slot).collect()
    }

    /// The slots of which a replica has a sound copy in an earlier log. Those that damage has struck
    /// on this replica don't count, since the earlier log may be deleted once they were copied again.
    pub fn earlier_copies(&self, topic: usize, node: NodeId) -> Slots {
        let mut slots = slots_of(&self.earlier_batches(topic, node));
        if let Some(struck) = self.ledger(topic).copies.struck.get(&node) {
            slots.retain(|slot| !struck.contains(slot));
        }
        slots
    }

    /// Notes that damage is taking these slots from a replica's segments or journal.
    pub fn strike(&self, topic: usize, node: NodeId, taken: &Slots) {
        {
            let copies = &mut self.ledger(topic).copies;
            copies.struck.entry(node).or_default().extend(taken);
            if let Some(promised) = copies.promised.get_mut(&node) {
                promised.retain(|slot| !taken.contains(slot));
            }
        }
        self.doom_last_copies(topic, node, taken.clone());
    }

    /// Notes that a replica whose log is closed may come back without its slots from `from` on.
    pub fn lose_copies(&self, topic: usize, node: NodeId, from: Offset) {
        let mut taken = self.copies(topic, node);
        let kept = taken.extract_if(.., |slot| slot.offset < from).collect();
        self.ledger(topic).copies.promised.insert(node, kept);
        self.doom_last_copies(topic, node, taken);
    }

    /// For a replica whose log is closed: damage beyond its checkpoint and its hints can look like a
    /// write that a crash tore, so recovery may cut the log there.
    pub fn expose_tail(&self, topic: usize, node: NodeId) {
        let struck = self.ledger(topic).copies.struck.get(&node).cloned();
        let log = self.ledger(topic).logs.get(&node).cloned();
        let (Some(struck), Some(log), Some(_)) = (struck, log, self.folder(topic, node)) else {
            return;
        };
        let (sound, ends) = (self.slots_in_segments(topic, node), log.ends());
        let unmistakable = self.ledger(topic).copies.unmistakable.get(&node).cloned();
        let hintless = self.ledger(topic).copies.hintless.get(&node).cloned();
        let known_durable = match hintless.is_some_and(|it| Rc::ptr_eq(&it, &log)) {
            true => ends.checkpointed,
            false => ends.hinted,
        };
        let is_exposed = |slot: &&Slot| {
            (known_durable..ends.written).contains(&slot.offset)
                && unmistakable.as_ref().is_none_or(|it| !it.contains(slot))
                && log.epoch_at(slot.offset) == Some(slot.epoch)
        };
        if let Some(first) = struck.difference(&sound).find(is_exposed) {
            self.count("tails with damage", 1);
            self.lose_tail(topic, node, first.offset);
        }
    }

    /// Notes that a fault may have taken the hints of a replica whose log is closed.
    pub fn lose_hints(&self, topic: usize, node: NodeId) {
        let log = self.ledger(topic).logs.get(&node).cloned();
        (self.ledger(topic).copies.hintless).extend(log.map(|log| (node, log)));
        self.expose_tail(topic, node);
    }

    /// A replica that is removed takes its copies with it. That may doom a slot only if a fault took
    /// it from a replica that stays during the reassignment, when it may have been read already, and
    /// the quorum hasn't heard of that.
    pub fn judge_removals(&self, topic: usize, old: &Partition, new: &Partition) {
        if old.reassignment.is_none() {
            self.ledger(topic).copies.taken_lately.clear();
        }
        let removed = old.replicas.iter().filter(|it| !new.replicas.contains(it));
        for node in removed.filter(|_| self.ledger(topic).copies.is_struck()) {
            let own = &self.copies(topic, *node) | &self.earlier_copies(topic, *node);
            let last = self.last_copies(topic, *node, own);
            let copies = &mut self.ledger(topic).copies;
            let unheard = new.replicas.iter().filter(|it| !new.mending.contains(it));
            let unheard = unheard.filter_map(|it| copies.taken_lately.get(it));
            let excused = unheard.flat_map(|taken| taken.intersection(&last));
            copies.doomed.extend(excused);
        }
    }

    /// Checks a batch with a good checksum that a consumer was given.
    pub fn judge_header(&self, topic: usize, batch: &Batch) {
        let (ledger, base) = (self.ledger(topic), batch.base_offset());
        let header = &batch.parts().0[..UNCHECKED_BYTES];
        assert!(
            !ledger.spoiled_headers.contains(header),
            "t{topic} served a batch with a corrupt header at offset {base}"
        );
    }

    /// Whether damage has taken the last copy of a record.
    pub fn is_gone(&self, topic: usize, record: RecordId) -> bool {
        let ledger = self.ledger(topic);
        let mut archive = ledger.archive.iter();
        ledger.copies.is_struck()
            && archive.any(|(slot, it)| *it == record && ledger.copies.is_gone(slot))
    }

    pub fn slots_in_segments(&self, topic: usize, node: NodeId) -> Slots {
        slots_of(&self.sound_batches(topic, node))
    }

    pub fn doom_last_copies(&self, topic: usize, node: NodeId, taken: Slots) {
        if !self.committed(topic).replicas.contains(&node) {
            return;
        }
        (self
            .ledger(topic)
            .copies
            .taken_lately
            .entry(node)
            .or_default())
        .extend(&taken);
        let last = self.last_copies(topic, node, taken);
        if !last.is_empty() {
            self.note(format_args!("t{topic} has no sound copy of {last:?}"));
            self.ledger(topic).copies.doomed.extend(last);
        }
    }

    /// Those of a node's `slots` that damage has struck anywhere, and no other replica has.
    fn last_copies(&self, topic: usize, node: NodeId, mut slots: Slots) -> Slots {
        slots.retain(|slot| self.ledger(topic).copies.has_struck(slot));
        for other in self.committed(topic).replicas {
            if other != node && !slots.is_empty() {
                slots = &(&slots - &self.copies(topic, other)) - &self.earlier_copies(topic, other);
            }
        }
        slots
    }
}
