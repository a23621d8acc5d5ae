//! Keeps track of which node leads the quorum.
//!
//! Voters and other brokers do it alike: they ask every controller they have heard of, and then
//! keep asking the one that leads. The route is only a guess, and nothing is unsafe if it is wrong.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use openraft::RaftTypeConfig;
use openraft::async_runtime::WatchReceiver;
use openraft::metrics::RaftServerMetrics;
use penstock_metadata::NodeId;
use tokio::time::{sleep, timeout};

use crate::node::{Leader, Node, Route};
use crate::rpc::link::{Link, StatusError};
use crate::rpc::messages::{RequestBody, VoterStatus};

const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// The pause between requests while no leader is known. It grows up to `CHECK_INTERVAL`.
const SEARCH_STEP: Duration = Duration::from_millis(5);

impl Node {
    /// Asks for a status, and names the voter that this node's log has at that address, if any.
    pub(crate) async fn status_at(&self, link: &Link) -> Result<VoterStatus, StatusError> {
        let mut logged = self.voter.iter().flat_map(|voter| voter.voters());
        let expected = logged.find(|(_, address)| *address == link.address);
        let body = expected.map_or(RequestBody::Status, |(id, _)| RequestBody::StatusOf(id));
        link.ask_status(body).await
    }

    /// Waits until a leader is known, and not in doubt.
    pub(crate) async fn leader(&self) -> Leader {
        let mut route = self.route.subscribe();
        let route = route.wait_for(|route| route.is_current).await;
        let leader = route.expect("the node has the sender").leader.clone();
        leader.expect("a current route has a leader")
    }

    /// Returns once a leader other than `leader` is known.
    pub(crate) async fn leader_replaced(&self, leader: &Leader) {
        let mut route = self.route.subscribe();
        let _ = route
            .wait_for(|route| route.leader.as_ref() != Some(leader))
            .await;
    }

    pub(crate) async fn track_leader(self: Arc<Self>) {
        let mut announced = None;
        let Some(voter) = &self.voter else {
            return self.follow(&mut announced).await;
        };
        let mut changes = voter.raft.server_metrics();
        let mut min_leader_term = voter.min_leader_term.subscribe();
        loop {
            let seen = without_contact_time(&changes.borrow_and_update());
            let has_changed = async {
                // This fails once Raft has stopped, and the node then goes on following.
                while changes.changed().await.is_ok() {
                    if without_contact_time(&changes.borrow_and_update()) != seen {
                        return true;
                    }
                }
                false
            };
            let leads = voter.is_leader();
            let follow = async {
                if leads {
                    self.set_leader(Leader::Here, self.id.node, &mut announced);
                    pending().await
                }
                self.follow(&mut announced).await
            };
            tokio::select! {
                true = has_changed => {}
                _ = min_leader_term.changed() => {}
                () = follow => {}
            }
        }
    }

    fn set_leader(&self, leader: Leader, id: NodeId, announced: &mut Option<NodeId>) {
        if announced.replace(id) != Some(id) && !self.settings.is_lone() {
            tracing::info!(peer_node = id.0, "node {id} leads the metadata quorum");
        }
        self.route.send_replace(Route {
            leader: Some(leader),
            is_current: true,
        });
    }

    /// Finds the leader, watches it until it stops leading, and starts again.
    async fn follow(&self, announced: &mut Option<NodeId>) {
        loop {
            self.route.send_modify(|route| route.is_current = false);
            let Some((link, id)) = self.search().await else {
                continue;
            };
            self.set_leader(Leader::There(link.clone()), id, announced);
            loop {
                let _ = timeout(CHECK_INTERVAL, link.closed()).await;
                if self.check(&link).await.is_none() {
                    break;
                }
            }
        }
    }

    /// Finds the leader, or returns `None` on hearing of another node to ask.
    async fn search(&self) -> Option<(Arc<Link>, NodeId)> {
        let contacts = self.contacts();
        let count = contacts.len();
        let ask = async |link: Arc<Link>| {
            let mut pause = Duration::ZERO;
            while self.contacts().len() == count {
                if let Some(id) = self.check(&link).await {
                    return Some((link, id));
                }
                pause = (pause + SEARCH_STEP).min(CHECK_INTERVAL);
                sleep(pause).await;
            }
            None
        };
        let mut asking = FuturesUnordered::new();
        for link in contacts {
            asking.push(ask(link));
        }
        match asking.next().await {
            Some(found) => found,
            // A caller may yet show this node where its cluster is.
            None => {
                sleep(CHECK_INTERVAL).await;
                None
            }
        }
    }

    fn contacts(&self) -> Vec<Arc<Link>> {
        let voters = self.voter.iter().flat_map(|voter| voter.voters());
        let others = voters
            .filter(|(id, _)| *id != self.id)
            .map(|(_, address)| address);
        for address in others.chain(self.settings.seeds.iter().cloned()) {
            self.link(&address);
        }
        let links = self.links.lock().expect("no holder panics");
        links.values().cloned().collect()
    }

    /// The id of the node at `link`, if it leads.
    async fn check(&self, link: &Link) -> Option<NodeId> {
        match (self.status_at(link).await, &self.voter) {
            (Ok(status), _) => {
                for (_, address) in status.voters.iter().filter(|(id, _)| **id != self.id.node) {
                    self.link(address);
                }
                status.leads.then_some(status.id.node)
            }
            (Err(StatusError::Call(error)), Some(voter)) if error.is_refused() => {
                voter.notice_refusal(&link.address).await;
                None
            }
            (Err(_), _) => None,
        }
    }
}

/// Every heartbeat changes the time of the last contact. A new search for each would leave this
/// node without a leader for a moment, in which its shards could take it to be isolated.
fn without_contact_time<C: RaftTypeConfig>(metrics: &RaftServerMetrics<C>) -> RaftServerMetrics<C> {
    let mut metrics = metrics.clone();
    metrics.last_leader_contact = None;
    metrics
}
