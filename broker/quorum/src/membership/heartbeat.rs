//! Sends a broker's heartbeats, and on the leader gives [`Liveness`] its clock and sockets.
//!
//! The commands of `Liveness` are never forwarded to another leader. That would let a node that has
//! lost the lead fence brokers that have merely stopped talking to it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use penstock_config::Address;
use penstock_metadata::{BrokerState, Command, NodeId};
use tokio::net::TcpStream;
use tokio::sync::mpsc::Receiver;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::liveness::{Event, Liveness};
use crate::node::Node;
use crate::raft::voter::Voter;
use crate::rpc::messages::{RequestBody, ResponseBody, SubmitResult};

const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// How often a leader without a majority looks whether it has one.
const MAJORITY_CHECK: Duration = Duration::from_millis(20);

pub(crate) struct Heartbeats {
    pub node: NodeId,
    pub epoch: i64,
    pub healthy: Box<dyn Fn() -> bool + Send>,
}

impl Node {
    pub(crate) async fn send_heartbeats(self: Arc<Self>, heartbeats: Heartbeats) {
        let mut interval = self.settings.heartbeat_interval;
        loop {
            let next = Instant::now() + interval;
            let leader = self.route.borrow().leader.clone();
            if let Some(leader) = leader
                && (heartbeats.healthy)()
            {
                let heartbeat = RequestBody::Heartbeat {
                    node: heartbeats.node,
                    epoch: heartbeats.epoch,
                    version: *self.published.borrow(),
                };
                if let Ok(ResponseBody::Heartbeat(session)) =
                    self.call_leader(&leader, heartbeat, interval).await
                {
                    interval = self.settings.heartbeat_interval.min(session / 4);
                }
            }
            sleep_until(next).await;
        }
    }

    /// Runs a new [`Liveness`] each time that this node comes to lead with a majority behind it.
    pub(crate) async fn track_liveness(
        self: Arc<Self>,
        voter: Arc<Voter>,
        mut events: Receiver<Event>,
    ) {
        let wait = voter.raft.wait(None);
        let mut last_won = None;
        while wait
            .metrics(|now| now.state.is_leader(), "lead")
            .await
            .is_ok()
        {
            let won = voter.metrics().current_term;
            if last_won.replace(won) != Some(won) {
                tracing::info!("won the quorum's election for term {won}");
            }
            sleep_until(Instant::now() + MAJORITY_CHECK).await;
            // Events from before this node led are stale.
            while events.try_recv().is_ok() {}
            let start = Instant::now();
            let term = voter.metrics().current_term;
            let session = self.settings.session_timeout;
            let mut liveness = Liveness::new(session, Duration::ZERO, &self.local.image());
            let mut event = Event::Timer;
            while voter.leads() && voter.metrics().current_term == term {
                let actions = liveness.step(start.elapsed(), &self.local.image(), event);
                for (node, epoch) in actions.probes {
                    tokio::spawn(self.clone().probe(voter.clone(), node, epoch));
                }
                if !actions.commands.is_empty() {
                    tokio::spawn(self.clone().commit_fencing(voter.clone(), actions.commands));
                }
                let next = timeout_at(start + actions.deadline, events.recv()).await;
                event = next.ok().flatten().unwrap_or(Event::Timer);
            }
        }
    }

    /// Commits the commands that fence and unfence brokers, and logs those that were applied.
    async fn commit_fencing(self: Arc<Self>, voter: Arc<Voter>, commands: Vec<Command>) {
        let before = self.local.image();
        let was_stopping = |node| {
            before
                .brokers
                .get(node)
                .is_some_and(|broker| broker.state == BrokerState::Stopping)
        };
        let results = self.with_timeout(voter.commit(commands.clone())).await;
        for pair in commands.iter().zip(results.unwrap_or_default()) {
            match pair {
                (Command::Fence { node, .. }, SubmitResult::Applied { .. })
                    if !was_stopping(node) =>
                {
                    tracing::warn!(
                        peer_node = node.0,
                        "broker {node} is not heard from, and is fenced"
                    );
                }
                (Command::Unfence { node, .. }, SubmitResult::Applied { .. }) => {
                    tracing::info!(peer_node = node.0, "broker {node} is heard from again");
                }
                _ => {}
            }
        }
    }

    /// Tries a voter's controller listener, or another broker's listener for its peers.
    async fn probe(self: Arc<Self>, voter: Arc<Voter>, node: NodeId, epoch: i64) {
        let image = self.local.image();
        let Some(broker) = image.brokers.get(&node).filter(|_| node != self.id.node) else {
            return;
        };
        let as_voter = voter.voters().into_iter().find(|(id, _)| id.node == node);
        let as_broker = broker.endpoint(&broker.peer_listener).map(|peer| Address {
            host: peer.host.clone(),
            port: peer.port,
        });
        if let Some(Address { host, port }) = as_voter.map(|(_, address)| address).or(as_broker)
            && let Ok(Err(error)) = timeout(PROBE_TIMEOUT, TcpStream::connect((host, port))).await
            && error.kind() == io::ErrorKind::ConnectionRefused
        {
            self.observe(Event::Refused { node, epoch });
        }
    }
}
