//! Counts the sound copies of damaged records, to tell which ones faults have taken for good.
//!
//! A slot becomes *unrecoverable* only at the moment when a fault takes its last sound copy. If the
//! broker itself discards that copy, the loss isn't excused. Every other slot must end up sound on
//! every replica.

use std::rc::Rc;

use penstock_check::RecordId;
use penstock_engine::Offset;
use penstock_engine::format::Batch;
use penstock_metadata::{Absence, NodeId, Partition};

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
        let expected_on_open = self
            .ledger(topic)
            .copies
            .expected_on_open
            .get(&node)
            .cloned();
        expected_on_open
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

    /// The slots of which a replica has a sound copy in an earlier log. Those that were ever
    /// damaged on this replica don't count, since the earlier log may be deleted once they were
    /// copied again.
    pub fn earlier_copies(&self, topic: usize, node: NodeId) -> Slots {
        let mut slots = slots_of(&self.earlier_batches(topic, node));
        if let Some(damaged) = self.ledger(topic).copies.damaged.get(&node) {
            slots.retain(|slot| !damaged.contains(slot));
        }
        slots
    }

    /// Records that damage is taking these slots from a replica's segments or journal.
    pub fn record_damage(&self, topic: usize, node: NodeId, taken: &Slots) {
        {
            let copies = &mut self.ledger(topic).copies;
            copies.damaged.entry(node).or_default().extend(taken);
            if let Some(expected_on_open) = copies.expected_on_open.get_mut(&node) {
                expected_on_open.retain(|slot| !taken.contains(slot));
            }
        }
        self.mark_unrecoverable(topic, node, taken.clone());
    }

    /// Records that a replica whose log is closed may come back without its slots from `from` on.
    pub fn lose_copies(&self, topic: usize, node: NodeId, from: Offset) {
        let mut taken = self.copies(topic, node);
        let kept = taken.extract_if(.., |slot| slot.offset < from).collect();
        self.ledger(topic)
            .copies
            .expected_on_open
            .insert(node, kept);
        self.mark_unrecoverable(topic, node, taken);
    }

    /// Allows a closed log to lose its tail from the first damaged slot beyond its checkpoint and
    /// hints. Recovery can mistake damage there for a torn write, and truncate the log.
    pub fn expose_tail(&self, topic: usize, node: NodeId) {
        let damaged = self.ledger(topic).copies.damaged.get(&node).cloned();
        let log = self.ledger(topic).logs.get(&node).cloned();
        let (Some(damaged), Some(log), Some(_)) = (damaged, log, self.folder(topic, node)) else {
            return;
        };
        let sound = self.slots_in_segments(topic, node);
        let ends = log.ends();
        let clearly_not_torn = self
            .ledger(topic)
            .copies
            .clearly_not_torn
            .get(&node)
            .cloned();
        let lost_hints = self.ledger(topic).copies.lost_hints.get(&node).cloned();
        let known_durable = match lost_hints.is_some_and(|it| Rc::ptr_eq(&it, &log)) {
            true => ends.checkpointed,
            false => ends.hinted,
        };
        let is_exposed = |slot: &&Slot| {
            (known_durable..ends.written).contains(&slot.offset)
                && clearly_not_torn
                    .as_ref()
                    .is_none_or(|it| !it.contains(slot))
                && log.epoch_at(slot.offset) == Some(slot.epoch)
        };
        if let Some(first) = damaged.difference(&sound).find(is_exposed) {
            self.count("tails with damage", 1);
            self.lose_tail(topic, node, first.offset);
        }
    }

    /// Records that a fault may have taken the hints of a replica whose log is closed.
    pub fn lose_hints(&self, topic: usize, node: NodeId) {
        let log = self.ledger(topic).logs.get(&node).cloned();
        (self.ledger(topic).copies.lost_hints).extend(log.map(|log| (node, log)));
        self.expose_tail(topic, node);
    }

    /// Decides which slots may be lost with the replicas that a change removes.
    ///
    /// A last copy may go only if, during the reassignment, a fault took the slot from a replica
    /// that stays, and the quorum hasn't heard of that. The replica may have verified the slot just
    /// before the fault, so the broker couldn't know.
    pub fn excuse_removals(&self, topic: usize, old: &Partition, new: &Partition) {
        if old.reassignment.is_none() {
            self.ledger(topic).copies.taken_during_move.clear();
        }
        let removed = old.replicas.iter().filter(|it| !new.replicas.contains(it));
        (self.ledger(topic).copies.removed).extend(removed.clone());
        for node in removed.filter(|_| self.ledger(topic).copies.has_damage()) {
            let own = &self.copies(topic, *node) | &self.earlier_copies(topic, *node);
            let last = self.last_copies(topic, *node, own);
            let copies = &mut self.ledger(topic).copies;
            let unheard = new.replicas.iter().filter(|it| !new.mending.contains(it));
            let unheard = unheard.filter_map(|it| copies.taken_during_move.get(it));
            let excused = unheard.flat_map(|taken| taken.intersection(&last));
            copies.unrecoverable.extend(excused);
        }
    }

    /// Checks that a batch which a consumer was given has no damage outside its checksum.
    pub fn check_header(&self, topic: usize, batch: &Batch) {
        let ledger = self.ledger(topic);
        let base = batch.base_offset();
        let header = &batch.parts().0[..UNCHECKED_BYTES];
        assert!(
            !ledger.corrupt_headers.contains(header),
            "t{topic} served a batch with a corrupt header at offset {base}"
        );
    }

    /// Whether damage has taken the last copy of a record.
    pub fn is_gone(&self, topic: usize, record: RecordId) -> bool {
        let ledger = self.ledger(topic);
        let mut archive = ledger.archive.iter();
        ledger.copies.has_damage()
            && archive.any(|(slot, it)| *it == record && ledger.copies.is_gone(slot))
    }

    pub fn slots_in_segments(&self, topic: usize, node: NodeId) -> Slots {
        slots_of(&self.sound_batches(topic, node))
    }

    /// Records that a fault took `taken` from a replica, and marks the slots that had no other
    /// copy.
    pub fn mark_unrecoverable(&self, topic: usize, node: NodeId, taken: Slots) {
        if !self.committed(topic).replicas.contains(&node) {
            return;
        }
        (self
            .ledger(topic)
            .copies
            .taken_during_move
            .entry(node)
            .or_default())
        .extend(&taken);
        let last = self.last_copies(topic, node, taken);
        if !last.is_empty() {
            self.trace(format_args!("t{topic} has no sound copy of {last:?}"));
            self.ledger(topic).copies.unrecoverable.extend(last);
        }
    }

    /// Those of a node's `slots` that were damaged on some replica, and that no other replica has.
    fn last_copies(&self, topic: usize, node: NodeId, mut slots: Slots) -> Slots {
        slots.retain(|slot| self.ledger(topic).copies.was_damaged(slot));
        let partition = self.committed(topic);
        // A node that gets a replica back may yet act on its removal, and delete what it has.
        let may_be_deleted = |node: NodeId| {
            partition.absence(node) == Some(Absence::New)
                && self.ledger(topic).copies.removed.contains(&node)
        };
        for &other in &partition.replicas {
            if other != node && !may_be_deleted(other) && !slots.is_empty() {
                slots = &(&slots - &self.copies(topic, other)) - &self.earlier_copies(topic, other);
            }
        }
        slots
    }
}
