//! The state of the network: its cut links, its chance of faults and the messages that it keeps.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use penstock_engine::disk::sim::SimFile;
use penstock_metadata::NodeId;
use penstock_node::mailbox::ShardId;
use penstock_node::peer_message::PeerMessage;
use penstock_replication::{Envelope, Lane, Records};

/// A link that is cut in one direction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cut {
    pub until: Duration,
    /// Whether messages are dropped, rather than held back until the cut ends.
    pub drops: bool,
}

/// The shard that sends a replication message.
#[derive(Clone)]
pub(crate) struct Origin {
    pub shard: ShardId,
    /// Tells the shard that its connection to a peer has broken.
    pub on_break: Rc<dyn Fn(NodeId)>,
}

pub(crate) struct InFlightMessage {
    pub from_shard: ShardId,
    pub to: NodeId,
    pub envelope: Envelope,
    pub records: Records<SimFile>,
}

/// Picks a peer message, given its sender.
pub(crate) type Trap = fn(NodeId, &PeerMessage) -> bool;

#[derive(Default)]
pub(crate) struct Network {
    /// The chance that a message is lost. The chances of a delay and of a duplicate are the same.
    pub fault_chance: Cell<f64>,
    /// The cut links, by sender and receiver.
    pub cuts: RefCell<BTreeMap<(NodeId, NodeId), Cut>>,
    /// Record bytes sent to each node.
    pub pushed: RefCell<BTreeMap<NodeId, usize>>,
    /// The next peer message that this picks is put in `trapped`, and not delivered.
    pub trap: Cell<Option<Trap>>,
    pub trapped: RefCell<Option<PeerMessage>>,
    /// Whether every `Message::Cleaned` is dropped.
    pub drops_cleaning: Cell<bool>,
    /// Copies of replication messages, kept to be delivered again any number of epochs later.
    pub stale_duplicates: RefCell<Vec<Rc<InFlightMessage>>>,
    /// When the latest message on each lane arrives, so that the next can't overtake it.
    pub last_arrivals: RefCell<BTreeMap<(NodeId, NodeId, Lane), Duration>>,
}

impl Network {
    /// Ends every cut. Messages that a cut has held back keep their arrival times, so new ones may
    /// overtake them.
    pub fn clear_cuts(&self) {
        self.cuts.take();
        self.last_arrivals.take();
    }
}
