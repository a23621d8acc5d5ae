//! The nodes of one [`Launch`], from their start to their end.
//!
//! If their parent is killed outright, the kernel kills them too, and only the folder is left.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tempfile::TempDir;

use super::launch::{Launch, Ports};
use super::metrics::MetricsListener;
use super::node::{Node, Warning};
use super::topic::{is_answering, is_serving};
use crate::error::{During, Error};

const POLL: Duration = Duration::from_millis(2);
const PATIENCE: Duration = Duration::from_secs(120);
/// How long one request waits for a starting broker, before signals and deaths are looked for.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// Warnings beyond this many unread ones are dropped.
const UNREAD_WARNINGS: usize = 256;
/// Of what the brokers warn of in one pass, this much goes in a report.
const REPORTED_WARNINGS: usize = 20;

/// Penstock brokers on loopback. Dropping it kills them and removes their temporary folder.
///
/// They also die with the thread that started them.
#[derive(Debug)]
pub struct Cluster {
    // The nodes end before their ports and folder go.
    nodes: Vec<Node>,
    warnings: Receiver<Warning>,
    ports: Ports,
    home: PathBuf,
    spawned: Instant,
    is_kafka: bool,
    _temporary: Option<TempDir>,
}

impl Cluster {
    /// Returns once every broker listens. Raising `stop` gives up.
    pub fn start(launch: &Launch, stop: &AtomicBool) -> Result<Cluster, Error> {
        Cluster::spawn(launch, false, stop)
    }

    /// Also gives each broker a `metrics.listener`. Other starts go without, since its thread would
    /// count in an idle broker's memory and CPU.
    pub(crate) fn start_with_metrics(launch: &Launch, stop: &AtomicBool) -> Result<Cluster, Error> {
        Cluster::spawn(launch, true, stop)
    }

    fn spawn(launch: &Launch, serves_metrics: bool, stop: &AtomicBool) -> Result<Cluster, Error> {
        launch.validate()?;
        let ports = launch.claim_ports(serves_metrics)?;
        let temporary =
            (!launch.keep_data).then(|| TempDir::with_prefix_in("penstock-", &launch.dir));
        let temporary = (temporary.transpose())
            .during(format_args!("make a folder in {}", launch.dir.display()))?;
        let home = temporary.as_ref().map_or(&*launch.dir, TempDir::path);
        let (sender, warnings) = mpsc::sync_channel(UNREAD_WARNINGS);
        let commands = (1..=launch.brokers.into()).map(|id| launch.command(id, &ports, home));
        let commands = commands.collect::<Result<Vec<_>, _>>()?;
        let spawned = Instant::now();
        // None listens before it has a quorum, so all start before any is waited for.
        let nodes = (1..)
            .zip(commands)
            .map(|(id, command)| Node::spawn(id, command, sender.clone()))
            .collect::<Result<_, _>>()
            .during(format_args!("start {}", launch.program.display()))?;
        let mut cluster = Cluster {
            nodes,
            warnings,
            ports,
            home: home.to_owned(),
            spawned,
            is_kafka: launch.kafka.is_some(),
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
        let is_kafka = self.is_kafka;
        self.nodes.iter_mut().for_each(Node::terminate);
        self.wait(PATIENCE, |cluster| {
            hurry.load(Ordering::Relaxed) || !cluster.is_running()
        });
        self.nodes.iter_mut().for_each(Node::kill);
        // A JVM that has run its shutdown hooks still exits with the signal's number.
        let clean = if is_kafka {
            128 + Signal::TERM.as_raw()
        } else {
            0
        };
        (self.nodes)
            .retain_mut(|node| node.status().and_then(|status| status.code()) != Some(clean));
        match self.first_death() {
            Some(death) => Err(Error::Broker(format!("the stop was not clean: {death}"))),
            None => Ok(()),
        }
    }

    pub(crate) fn io_backend(&self) -> Option<String> {
        self.metrics_listeners().first()?.io_backend()
    }

    pub(crate) fn bootstrap(&self) -> String {
        self.ports.clients[0].address.to_string()
    }

    pub(crate) fn pids(&self) -> Vec<u32> {
        self.nodes.iter().map(Node::pid).collect()
    }

    /// Empty unless it was started with metrics.
    pub(crate) fn metrics_listeners(&self) -> Vec<MetricsListener> {
        let ports = self.ports.metrics.iter();
        ports
            .map(|port| MetricsListener(port.address.into()))
            .collect()
    }

    /// The folder that holds every node's own.
    pub(crate) fn home(&self) -> &Path {
        &self.home
    }

    /// The time since the processes were started, which for Kafka is after it was formatted.
    pub(crate) fn age(&self) -> Duration {
        self.spawned.elapsed()
    }

    /// Whether every broker answers a request for metadata, and names all the others.
    pub(crate) fn is_serving(&self) -> bool {
        let mut addresses = self
            .ports
            .clients
            .iter()
            .map(|port| port.address.to_string());
        addresses.all(|address| is_serving(&address, self.nodes.len()))
    }

    pub(crate) fn signal(&mut self, signal: Signal) {
        self.nodes.iter_mut().for_each(|node| node.signal(signal));
    }

    /// The first warnings and errors since the last call, for a report.
    pub(crate) fn complaints(&self) -> impl Iterator<Item = String> {
        let first = self.warnings.try_iter().take(REPORTED_WARNINGS);
        first.map(|(_, text)| format!("broker: {text}"))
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
        let mut is_ready = false;
        self.wait(PATIENCE, |cluster| {
            is_ready = match cluster.is_kafka {
                true => cluster.is_serving(),
                false => cluster.is_answering(),
            };
            is_ready || stop.load(Ordering::Relaxed) || cluster.has_lost_a_node()
        });
        if stop.load(Ordering::Relaxed) {
            return Err(Error::Interrupted);
        }
        let cause = match self.first_death() {
            Some(death) => death,
            None if is_ready => return Ok(()),
            None => [vec![format!("{PATIENCE:?} have passed")], self.news()]
                .concat()
                .join("\n  "),
        };
        Err(Error::Broker(format!("a broker did not start: {cause}")))
    }

    fn is_answering(&self) -> bool {
        let mut ports = self.ports.clients.iter();
        ports.all(|port| is_answering(&port.address.to_string(), PROBE_TIMEOUT))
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
