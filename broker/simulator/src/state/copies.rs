//! What damage has taken from a topic's replicas.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use penstock_engine::disk::sim::SimDisk;
use penstock_engine::{LeaderEpoch, Log, Offset};
use penstock_metadata::NodeId;

use crate::state::slot::{Slot, Slots};

/// What damage has taken from one topic's replicas.
#[derive(Default)]
pub(crate) struct Copies {
    /// The slots whose last sound copy a fault has taken.
    pub unrecoverable: Slots,
    /// Retention has had some replica delete the records below this.
    pub expired_below: Offset,
    /// For each leader epoch, where its leader's log of earlier epochs ends. Followers must
    /// truncate what they have from that slot on.
    pub truncations: BTreeMap<LeaderEpoch, Slot>,
    /// What damage has taken from each replica, whether or not it has been repaired since.
    pub damaged: BTreeMap<NodeId, Slots>,
    /// What any fault has taken from each replica since the latest reassignment began.
    pub taken_during_move: BTreeMap<NodeId, Slots>,
    /// For each replica whose log is closed, the slots that it must have when it opens again. Its
    /// segments don't tell: they may have unsynced slots, and lack those that are in a journal.
    pub expected_on_open: BTreeMap<NodeId, Slots>,
    /// The `damaged` slots that recovery can't mistake for a torn write.
    pub clearly_not_torn: BTreeMap<NodeId, Slots>,
    /// For each replica, the last opening of its log whose hints a fault may have taken.
    pub lost_hints: BTreeMap<NodeId, Rc<Log<SimDisk>>>,
    /// The nodes from which a reassignment has ever removed a replica.
    pub removed: BTreeSet<NodeId>,
}

impl Copies {
    pub fn has_damage(&self) -> bool {
        !self.damaged.is_empty()
    }

    pub fn has_damage_on(&self, node: NodeId) -> bool {
        self.damaged.contains_key(&node)
    }

    /// Records damage to placeholders. They hold no records, so no copy is lost.
    pub fn record_placeholder_damage(&mut self, node: NodeId, slots: Slots) {
        self.damaged.entry(node).or_default().extend(slots);
    }

    /// Whether the slot is allowed to have no sound copy: a fault took the last one, or damage took
    /// some and retention or truncation may have removed the others.
    pub fn is_gone(&self, slot: &Slot) -> bool {
        let was_given_up = || slot.offset < self.expired_below || self.was_truncated(slot);
        self.unrecoverable.contains(slot) || (was_given_up() && self.was_damaged(slot))
    }

    /// Whether a later leader lacked the slot, so that its followers had to cut their copies.
    /// Another election can still bring it back from a replica that never followed that leader.
    pub fn was_truncated(&self, slot: &Slot) -> bool {
        let mut later = self.truncations.range(LeaderEpoch(slot.epoch.0 + 1)..);
        later.any(|(_, cut)| (slot.epoch, slot.offset) >= (cut.epoch, cut.offset))
    }

    pub fn was_damaged(&self, slot: &Slot) -> bool {
        self.damaged.values().any(|slots| slots.contains(slot))
    }
}
