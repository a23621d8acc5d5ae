//! Sends a broker's heartbeats, and on the leader gives [`Liveness`] its clock and sockets.
//!
//! Its commands are proposed here or not at all: forwarded, they would let a node that has lost
//! the lead fence brokers that have merely stopped talking to it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use penstock_config::Address;
use penstock_metadata::{BrokerState, Command, NodeId};
use tokio::net::TcpStream;
use tokio::sync::mpsc::Receiver;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::liveness::{Event, Liveness};
use super::node::Node;
use super::voter::Voter;
use super::wire::{Answer, Fate, Question};

const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// How often a leader without a majority looks whether it has one.
const MAJORITY_CHECK: Duration = Duration::from_millis(20);

pub(super) struct Heartbeats {
    pub node: NodeId,
    pub epoch: i64,
    pub healthy: Box<dyn Fn() -> bool + Send>,
}

impl Node {
    pub(super) async fn send_heartbeats(self: Arc<Self>, heartbeats: Heartbeats) {
        let mut interval = self.settings.heartbeat_interval;
        loop {
            let next = Instant::now() + interval;
            let leader = self.route.borrow().leader.clone();
            if let Some(leader) = leader
                && (heartbeats.healthy)()
            {
                let heartbeat = Question::Heartbeat {
                    node: heartbeats.node,
                    epoch: heartbeats.epoch,
                    version: *self.published.borrow(),
                };
                if let Ok(Answer::Heard(session)) = self.ask(&leader, heartbeat, interval).await {
                    interval = self.settings.heartbeat_interval.min(session / 4);
                }
            }
            sleep_until(next).await;
        }
    }

    pub(super) async fn supervise(self: Arc<Self>, voter: Arc<Voter>, mut events: Receiver<Event>) {
        let (wait, mut last_won) = (voter.raft.wait(None), None);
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
            while events.try_recv().is_ok() {}
            let (start, term) = (Instant::now(), voter.metrics().current_term);
            let session = self.settings.session_timeout;
            let mut liveness = Liveness::new(session, Duration::ZERO, &self.holdings.image());
            let mut event = Event::Timer;
            while voter.leads() && voter.metrics().current_term == term {
                let actions = liveness.step(start.elapsed(), &self.holdings.image(), event);
                for (node, epoch) in actions.probes {
                    tokio::spawn(self.clone().probe(voter.clone(), node, epoch));
                }
                if !actions.commands.is_empty() {
                    tokio::spawn(self.clone().decree(voter.clone(), actions.commands));
                }
                let next = timeout_at(start + actions.deadline, events.recv()).await;
                event = next.ok().flatten().unwrap_or(Event::Timer);
            }
        }
    }

    async fn decree(self: Arc<Self>, voter: Arc<Voter>, commands: Vec<Command>) {
        let before = self.holdings.image();
        let was_stopping = |node| {
            before
                .brokers
                .get(node)
                .is_some_and(|broker| broker.state == BrokerState::Stopping)
        };
        let fates = self.in_time(voter.commit(commands.clone())).await;
        for pair in commands.iter().zip(fates.unwrap_or_default()) {
            match pair {
                (Command::Fence { node, .. }, Fate::Applied(..)) if !was_stopping(node) => {
                    tracing::warn!("broker {node} is not heard from, and is fenced");
                }
                (Command::Unfence { node, .. }, Fate::Applied(..)) => {
                    tracing::info!("broker {node} is heard from again");
                }
                _ => {}
            }
        }
    }

    /// Tries a voter's controller listener, or another broker's listener for its peers.
    async fn probe(self: Arc<Self>, voter: Arc<Voter>, node: NodeId, epoch: i64) {
        let image = self.holdings.image();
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
