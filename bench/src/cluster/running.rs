//! The nodes of one [`Launch`], from their start to their end.
//!
//! If their parent is killed outright, the kernel kills them too, and only the folder is left.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::launch::{Launch, Ports};
use super::node::{Node, Warning};
use crate::error::{During, Error};

const POLL: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(60);
/// Warnings beyond this many unread ones are dropped.
const UNREAD_WARNINGS: usize = 256;

/// Penstock brokers on loopback. Dropping it kills them and removes their temporary folder.
///
/// They also die with the thread that started them.
#[derive(Debug)]
pub struct Cluster {
    // The nodes end before their ports and folder go.
    nodes: Vec<Node>,
    warnings: Receiver<Warning>,
    ports: Ports,
    _temporary: Option<TempDir>,
}

impl Cluster {
    /// Returns once every broker listens. Raising `stop` gives up.
    pub fn start(launch: &Launch, stop: &AtomicBool) -> Result<Cluster, Error> {
        launch.validate()?;
        let ports = launch.claim_ports()?;
        let temporary =
            (!launch.keep_data).then(|| TempDir::with_prefix_in("penstock-", &launch.dir));
        let temporary = (temporary.transpose())
            .during(format_args!("make a folder in {}", launch.dir.display()))?;
        let home = temporary.as_ref().map_or(&*launch.dir, TempDir::path);
        let (sender, warnings) = mpsc::sync_channel(UNREAD_WARNINGS);
        // None listens before it has a quorum, so all start before any is waited for.
        let nodes = (1..=launch.brokers.into())
            .map(|id| Node::spawn(id, launch.command(id, &ports, home), sender.clone()))
            .collect::<Result<_, _>>()
            .during(format_args!("start {}", launch.program.display()))?;
        let mut cluster = Cluster {
            nodes,
            warnings,
            ports,
            _temporary: temporary,
        };
        cluster.await_listening(stop)?;
        Ok(cluster)
    }

    /// Each broker's address and process id, in order of node id from 1.
    pub fn brokers(&self) -> Vec<(SocketAddr, u32)> {
        let addresses = self.ports.clients.iter().map(|port| port.address.into());
        addresses.zip(self.nodes.iter().map(Node::pid)).collect()
    }

    /// The warnings, errors and deaths of nodes since the last call.
    pub fn news(&mut self) -> Vec<String> {
        let deaths = Vec::from_iter(self.nodes.iter_mut().filter_map(Node::obituary));
        let warnings = self.warnings.try_iter();
        let warnings = warnings.map(|(id, text)| format!("node {id}: {text}"));
        warnings.chain(deaths).collect()
    }

    /// Whether any node is left.
    pub fn is_running(&mut self) -> bool {
        self.nodes.iter_mut().any(|node| node.status().is_none())
    }

    /// Stops the nodes that are left, and fails unless each synced its data and exited with 0.
    /// Raising `hurry` kills them.
    pub fn stop(mut self, hurry: &AtomicBool) -> Result<(), Error> {
        self.nodes.retain_mut(|node| node.status().is_none());
        self.nodes.iter_mut().for_each(Node::terminate);
        self.wait(PATIENCE, |cluster| {
            hurry.load(Ordering::Relaxed) || !cluster.is_running()
        });
        self.nodes.iter_mut().for_each(Node::kill);
        (self.nodes).retain_mut(|node| !node.status().is_some_and(|status| status.success()));
        match self.first_death() {
            Some(death) => Err(Error::Broker(format!("the stop was not clean: {death}"))),
            None => Ok(()),
        }
    }

    pub(crate) fn io_backend(&self) -> Option<String> {
        self.nodes.first()?.io_backend()
    }

    /// The warnings and errors since the last call, without their nodes' ids.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        self.warnings.try_iter().map(|(_, text)| text)
    }

    /// Adds a node's last words to `error`, if one has died.
    pub(crate) fn explain(&mut self, error: Error) -> Error {
        if matches!(error, Error::Interrupted) {
            return error;
        }
        // A dying process closes its sockets a moment before it can be waited for.
        self.wait(Duration::from_millis(500), Cluster::has_lost_a_node);
        match self.first_death() {
            Some(death) => Error::Broker(format!("{error}; {death}")),
            None => error,
        }
    }

    fn await_listening(&mut self, stop: &AtomicBool) -> Result<(), Error> {
        let is_ready = |cluster: &Cluster| cluster.nodes.iter().all(Node::is_listening);
        self.wait(PATIENCE, |cluster| {
            stop.load(Ordering::Relaxed) || is_ready(cluster) || cluster.has_lost_a_node()
        });
        if stop.load(Ordering::Relaxed) {
            return Err(Error::Interrupted);
        }
        let cause = match self.first_death() {
            Some(death) => death,
            None if is_ready(self) => return Ok(()),
            None => [vec![format!("{PATIENCE:?} have passed")], self.news()]
                .concat()
                .join("\n  "),
        };
        Err(Error::Broker(format!("a broker did not start: {cause}")))
    }

    fn has_lost_a_node(&mut self) -> bool {
        self.nodes.iter_mut().any(|node| node.status().is_some())
    }

    fn first_death(&mut self) -> Option<String> {
        self.nodes.iter_mut().find_map(Node::obituary)
    }

    fn wait(&mut self, patience: Duration, mut is_over: impl FnMut(&mut Cluster) -> bool) {
        let deadline = Instant::now() + patience;
        while !is_over(self) && Instant::now() < deadline {
            thread::sleep(POLL);
        }
    }
}
