//! A topic's history, and what faults may have taken from its replicas.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use penstock_check::{History, RecordId};
use penstock_engine::disk::sim::SimDisk;
use penstock_engine::{Log, Offset};
use penstock_metadata::NodeId;

use crate::state::copies::Copies;
use crate::state::slot::Slot;

/// What the checks know about one topic.
#[derive(Default)]
pub(crate) struct Ledger {
    pub history: History,
    pub copies: Copies,
    /// How many fetches have reached a broker.
    pub fetches: usize,
    /// How often a segment has been damaged.
    pub damage_count: usize,
    /// The records that have been seen on a disk, which compaction or damage may since have taken.
    pub archive: BTreeMap<Slot, RecordId>,
    /// The first `UNCHECKED_BYTES` of batches that were damaged where the checksum doesn't show it.
    pub corrupt_headers: BTreeSet<Vec<u8>>,
    /// Whether an operator reassigns the topic, so that any node may have had a replica.
    pub is_moved: bool,
    /// Whether the change that is being committed is an operator's order to start empty.
    pub is_being_given_up: bool,
    /// Whether any election has been allowed to lose records.
    pub has_allowance: bool,
    /// The offset from which the latest election was allowed to lose records.
    pub last_allowance: Option<Offset>,
    /// The log that each replica was last seen to have open. Its `ends()` can still be read after
    /// it has closed.
    pub logs: BTreeMap<NodeId, Rc<Log<SimDisk>>>,
    /// The replicas that a fault may have taken records from, until they are back in the ISR.
    pub possible_losses: BTreeMap<NodeId, PossibleLoss>,
}

pub(crate) struct PossibleLoss {
    /// The first offset that the replica may have lost.
    pub from: Offset,
    /// The node's last incarnation before the fault.
    pub incarnation: u128,
    /// Whether the replica can't tell the loss from a write that a crash tore.
    pub is_silent: bool,
}

impl Ledger {
    /// Whether the replica's folder is gone, and it hasn't been seen to open another.
    pub fn is_emptied(&self, node: NodeId) -> bool {
        self.possible_losses.contains_key(&node) && !self.logs.contains_key(&node)
    }

    pub fn lost_from(&self, node: NodeId) -> Option<Offset> {
        self.possible_losses.get(&node).map(|loss| loss.from)
    }
}
