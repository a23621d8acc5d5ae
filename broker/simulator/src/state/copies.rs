//! What damage has taken from a topic's replicas.

use std::collections::BTreeMap;
use std::rc::Rc;

use penstock_engine::disk::sim::SimDisk;
use penstock_engine::{LeaderEpoch, Log, Offset};
use penstock_metadata::NodeId;

use crate::state::slot::{Slot, Slots};

/// Of one topic.
#[derive(Default)]
pub(crate) struct Copies {
    pub doomed: Slots,
    /// Retention has had some replica delete the records below this.
    pub expired_below: Offset,
    /// For each leader epoch, the first slot of an earlier one that is beyond its leader's log.
    pub cuts: BTreeMap<LeaderEpoch, Slot>,
    /// What damage has taken from each replica, whether or not it has been mended since.
    pub struck: BTreeMap<NodeId, Slots>,
    /// What any fault has taken from each replica since the latest reassignment began.
    pub taken_lately: BTreeMap<NodeId, Slots>,
    /// For a replica whose log is closed: what its next opening must find. Its segments may have
    /// more, which was never synced, and less, which a journal has.
    pub promised: BTreeMap<NodeId, Slots>,
    /// Those of `struck` whose damage no torn write could leave.
    pub unmistakable: BTreeMap<NodeId, Slots>,
    /// For each replica, the last opening of its log whose hints a fault may have taken.
    pub hintless: BTreeMap<NodeId, Rc<Log<SimDisk>>>,
}

impl Copies {
    pub fn is_struck(&self) -> bool {
        !self.struck.is_empty()
    }

    pub fn is_struck_on(&self, node: NodeId) -> bool {
        self.struck.contains_key(&node)
    }

    /// Notes that bytes have gone bad which only stood for these slots.
    pub fn strike_placeholders(&mut self, node: NodeId, slots: Slots) {
        self.struck.entry(node).or_default().extend(slots);
    }

    /// Whether the slot may have no sound copy.
    pub fn is_gone(&self, slot: &Slot) -> bool {
        let was_given_up = || slot.offset < self.expired_below || self.was_cut(slot);
        self.doomed.contains(slot) || (was_given_up() && self.has_struck(slot))
    }

    /// Whether a later leader lacked the slot, so that its followers had to cut their copies. Another
    /// election can still bring it back from a replica that never followed that leader.
    pub fn was_cut(&self, slot: &Slot) -> bool {
        let mut later = self.cuts.range(LeaderEpoch(slot.epoch.0 + 1)..);
        later.any(|(_, cut)| (slot.epoch, slot.offset) >= (cut.epoch, cut.offset))
    }

    pub fn has_struck(&self, slot: &Slot) -> bool {
        self.struck.values().any(|slots| slots.contains(slot))
    }
}
