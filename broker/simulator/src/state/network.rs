//! The cuts, the weather and the stranded messages of the network.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use penstock_engine::disk::sim::SimFile;
use penstock_metadata::NodeId;
use penstock_node::mailbox::ShardId;
use penstock_node::peer_message::PeerMessage;
use penstock_replication::{Envelope, Lane, Records};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cut {
    pub until: Duration,
    pub drops: bool,
}

/// The shard that sends a replication message.
#[derive(Clone)]
pub(crate) struct Origin {
    pub shard: ShardId,
    /// Tells it that its connection to a peer has broken.
    pub on_break: Rc<dyn Fn(NodeId)>,
}

pub(crate) struct InFlightMessage {
    pub from_shard: ShardId,
    pub to: NodeId,
    pub envelope: Envelope,
    pub records: Records<SimFile>,
}

pub(crate) type Trap = fn(NodeId, &PeerMessage) -> bool;

#[derive(Default)]
pub(crate) struct Network {
    /// The chance of each kind of mishap to one message.
    pub weather: Cell<f64>,
    /// By sender and receiver.
    pub cuts: RefCell<BTreeMap<(NodeId, NodeId), Cut>>,
    /// Record bytes sent to each node.
    pub pushed: RefCell<BTreeMap<NodeId, usize>>,
    /// The next peer message that this picks, by its sender, is put in `trapped` and not delivered.
    pub trap: Cell<Option<Trap>>,
    pub trapped: RefCell<Option<PeerMessage>>,
    /// Whether all that followers tell of their cleaning is lost.
    pub drops_cleaning: Cell<bool>,
    pub stranded: RefCell<Vec<Rc<InFlightMessage>>>,
    pub last_arrivals: RefCell<BTreeMap<(NodeId, NodeId, Lane), Duration>>,
}

impl Network {
    /// Ends every cut. What a link has held back comes late, or never.
    pub fn mend(&self) {
        self.cuts.take();
        self.last_arrivals.take();
    }
}
