//! What the tasks on the controller's thread share.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use penstock_config::{Address, QuorumConfig};
use penstock_metadata::{Image, NodeId};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use crate::local_state::LocalState;
use crate::membership::liveness::Event;
use crate::raft::voter::Voter;
use crate::rpc::link::Link;
use crate::rpc::messages::VoterStatus;
use crate::store::format::VoterId;

/// How long a request waits for the quorum.
pub(crate) const QUORUM_TIMEOUT: Duration = Duration::from_secs(5);
/// The pause before a request to the leader is tried again.
pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(25);

pub(crate) struct Node {
    pub id: VoterId,
    /// Where other voters reach this one.
    pub address: Address,
    pub settings: QuorumConfig,
    pub local: LocalState,
    /// `None` on a broker that doesn't vote.
    pub voter: Option<Arc<Voter>>,
    pub route: watch::Sender<Route>,
    /// A link to every controller that this node has heard of.
    pub links: Mutex<BTreeMap<Address, Arc<Link>>>,
    pub callers: Mutex<Callers>,
    /// Goes to the task that decides which brokers to fence.
    pub events: mpsc::Sender<Event>,
    /// The version of the last image that `on_image` has had.
    pub published: watch::Sender<u64>,
    /// Whether this node pulls the metadata from the leader: always if it doesn't vote, and
    /// otherwise while its disk may hold Raft up.
    pub is_pulling: watch::Sender<bool>,
    /// The last image that a voter pulled.
    pub pulled: watch::Sender<Arc<Image>>,
    pub heard: Mutex<BTreeMap<NodeId, LastHeartbeat>>,
}

/// Where the quorum's leader is.
#[derive(Clone)]
pub(crate) enum Leader {
    Here,
    There(Arc<Link>),
}

impl PartialEq for Leader {
    fn eq(&self, other: &Leader) -> bool {
        match (self, other) {
            (Leader::Here, Leader::Here) => true,
            (Leader::There(one), Leader::There(other)) => one.address == other.address,
            _ => false,
        }
    }
}

/// This node's best guess at the leader.
#[derive(Clone, Default)]
pub(crate) struct Route {
    /// The last leader known. Heartbeats go to it even while it is in doubt.
    pub leader: Option<Leader>,
    pub is_current: bool,
}

/// What a node that has yet to join a cluster has learnt from the nodes that call it.
#[derive(Clone, Default)]
pub(crate) struct Callers {
    /// The cluster that one of the callers belongs to.
    pub cluster: Option<String>,
    /// Whether one of the callers waits for a cluster to be founded.
    pub has_newcomer: bool,
}

/// The last heartbeat that a broker sent to this node.
pub(crate) struct LastHeartbeat {
    pub at: Instant,
    /// The version of the broker's image.
    pub version: u64,
}

impl Node {
    pub(crate) fn link(&self, address: &Address) -> Arc<Link> {
        let mut links = self.links.lock().expect("no holder panics");
        let new = || Arc::new(Link::new(address.clone(), self.local.clone()));
        links.entry(address.clone()).or_insert_with(new).clone()
    }

    /// The later of the image that Raft has applied here and the one that was pulled.
    pub(crate) fn newest_image(&self) -> Arc<Image> {
        let pulled = self.pulled.borrow().clone();
        std::cmp::max_by_key(pulled, self.local.image(), |image| image.version)
    }

    /// Passes an event to the task that fences brokers. A full queue drops the event, which is
    /// safe: each kind of event recurs, or has a timeout behind it.
    pub(crate) fn observe(&self, event: Event) {
        let _ = self.events.try_send(event);
    }

    /// Gives up on `work` after [`QUORUM_TIMEOUT`]. A lone node waits only for its own disk, and
    /// does so for as long as that takes.
    pub(crate) async fn with_timeout<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        if self.settings.is_lone() {
            Some(work.await)
        } else {
            timeout(QUORUM_TIMEOUT, work).await.ok()
        }
    }

    pub(crate) fn status(&self, voter: &Voter) -> VoterStatus {
        let voters = voter.voters().into_iter();
        let now = voter.metrics();
        VoterStatus {
            id: self.id,
            // A leader that is handing over denies that it leads, so that the other nodes start
            // looking for its successor at once.
            leads: voter.leads() && !voter.is_handing_over.load(Relaxed),
            term: now.current_term,
            last_index: now.last_log_index,
            disk: voter.disk(),
            is_empty: voter.log.is_empty() && self.local.identity().cluster.is_none(),
            listed: self.settings.voters.keys().copied().collect(),
            voters: voters.map(|(id, address)| (id.node, address)).collect(),
        }
    }
}
