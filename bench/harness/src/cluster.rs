//! The nodes of one [`Launch`], from their start to their end.
//!
//! If their parent is killed outright, the kernel kills them too, and only the folder is left.

use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use penstock_client::Connector;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::error::{During, Error, Failure};
use crate::launch::{Launch, Ports};
use crate::node::Node;
use crate::port::Port;
use crate::probe::known_brokers;
use crate::wait::Wait;

/// The interval is short because the lab measures how long a start takes.
const WAIT: Wait = Wait {
    patience: Duration::from_secs(120),
    interval: Duration::from_millis(2),
};
/// A dying process closes its sockets a moment before it can be waited for.
const WAIT_FOR_DEATH: Wait = Wait {
    patience: Duration::from_millis(500),
    ..WAIT
};
/// How long one request waits for a starting broker, before signals and deaths are looked for.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// How much of its log is quoted when a node has died.
const KEPT_LOG_LINES: usize = 20;
/// Warnings beyond this many unread ones are dropped.
const UNREAD_WARNINGS: usize = 256;
/// Of what the brokers warn of in one pass, this much goes in a report.
const REPORTED_WARNINGS: usize = 20;

/// A warning or an error from a node's log.
#[derive(Debug)]
struct Warning {
    id: usize,
    text: String,
}

#[derive(Debug)]
struct Member {
    id: usize,
    node: Node,
    is_death_reported: bool,
}

impl Member {
    fn spawn(id: usize, command: Command, warnings: SyncSender<Warning>) -> Result<Member, Error> {
        let on_line = move |line: &str| {
            let after_time = line.split_once(' ').map_or("", |(_, rest)| rest.trim());
            if let Some(("WARN" | "ERROR", text)) = after_time.split_once(' ') {
                let text = text.to_owned();
                let _ = warnings.try_send(Warning { id, text });
            }
        };
        Ok(Member {
            id,
            node: Node::spawn(command, KEPT_LOG_LINES, on_line)?,
            is_death_reported: false,
        })
    }

    fn is_running(&mut self) -> bool {
        self.node.process.status().is_none()
    }

    /// How it ended and what it last said. Gives this once, and only after the end.
    fn report_death(&mut self) -> Option<String> {
        let status = self.node.process.status()?;
        if std::mem::replace(&mut self.is_death_reported, true) {
            return None;
        }
        WAIT.until(|| self.node.is_log_complete());
        let mut text = format!("node {} ended with {status}", self.id);
        text.extend(self.node.log().lines().map(|line| format!("\n  {line}")));
        Some(text)
    }
}

/// Brokers on loopback. Dropping it kills them and removes their temporary folder.
///
/// They also die with the thread that started them.
#[derive(Debug)]
pub struct Cluster {
    // The nodes end before their ports and folder go.
    members: Vec<Member>,
    warnings: Receiver<Warning>,
    ports: Ports,
    home: PathBuf,
    spawned: Instant,
    launch: Launch,
    warnings_sender: SyncSender<Warning>,
    _temporary: Option<TempDir>,
}

impl Cluster {
    /// Returns once every broker listens. Raising `stop` gives up.
    pub fn start(launch: &Launch, stop: &AtomicBool) -> Result<Cluster, Error> {
        Cluster::spawn(launch, false, stop)
    }

    /// Also gives each broker a `metrics.listener`. Other starts go without, since its thread would
    /// count in an idle broker's memory and CPU.
    pub fn start_with_metrics(launch: &Launch, stop: &AtomicBool) -> Result<Cluster, Error> {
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
        let members = (1..)
            .zip(commands)
            .map(|(id, command)| Member::spawn(id, command, sender.clone()))
            .collect::<Result<_, _>>()?;
        let mut cluster = Cluster {
            members,
            warnings,
            ports,
            home: home.to_owned(),
            spawned,
            launch: launch.clone(),
            warnings_sender: sender,
            _temporary: temporary,
        };
        cluster.await_listening(stop)?;
        Ok(cluster)
    }

    /// Each broker's address and process id, in order of node id from 1.
    pub fn brokers(&self) -> Vec<(SocketAddr, u32)> {
        let addresses = self.ports.clients.iter().map(Port::address);
        addresses.zip(self.pids()).collect()
    }

    /// The warnings, errors and deaths of nodes since the last call.
    pub fn news(&mut self) -> Vec<String> {
        let deaths = Vec::from_iter(self.members.iter_mut().filter_map(Member::report_death));
        let warnings = self.warnings.try_iter();
        let warnings = warnings.map(|Warning { id, text }| format!("node {id}: {text}"));
        warnings.chain(deaths).collect()
    }

    /// Whether any node is left.
    pub fn is_running(&mut self) -> bool {
        self.members.iter_mut().any(Member::is_running)
    }

    /// Stops the nodes that are left, and fails unless each synced its data and exited with 0.
    /// Raising `hurry` kills them.
    pub fn stop(mut self, hurry: &AtomicBool) -> Result<(), Error> {
        self.members.retain_mut(Member::is_running);
        for member in &self.members {
            member.node.process.terminate();
        }
        WAIT.until(|| hurry.load(Ordering::Relaxed) || !self.is_running());
        let clean = self.clean_exit_code();
        self.members.retain_mut(|member| {
            let process = &mut member.node.process;
            process.kill();
            process.status().and_then(|status| status.code()) != Some(clean)
        });
        match self.first_death() {
            Some(death) => Err(Error::Broker(format!("the stop was not clean: {death}"))),
            None => Ok(()),
        }
    }

    /// The first broker's address.
    pub fn bootstrap(&self) -> String {
        self.ports.clients[0].address().to_string()
    }

    /// The process ids, in order of node id.
    pub fn pids(&self) -> Vec<u32> {
        self.members.iter().map(|it| it.node.process.id()).collect()
    }

    /// Each broker's `metrics.listener`. Empty unless it was started with metrics.
    pub fn metrics_addresses(&self) -> Vec<SocketAddr> {
        self.ports.metrics.iter().map(Port::address).collect()
    }

    /// The folder that holds every node's own.
    pub fn home(&self) -> &Path {
        &self.home
    }

    /// The time since the processes were started, which for Kafka is after it was formatted.
    pub fn age(&self) -> Duration {
        self.spawned.elapsed()
    }

    /// Whether every broker answers a request for metadata, and names all the others.
    pub fn is_serving(&self) -> bool {
        self.each_names(self.members.len(), &self.connector())
    }

    /// Sends every node a signal.
    pub fn signal(&mut self, signal: Signal) {
        for member in &self.members {
            member.node.process.signal(signal);
        }
    }

    /// Sends node `id` a signal.
    pub fn signal_node(&mut self, id: usize, signal: Signal) {
        self.members[id - 1].node.process.signal(signal);
    }

    /// Waits for node `id` to end, and starts it again. Fails unless it was killed or stopped cleanly.
    pub fn restart_node(&mut self, id: usize, stop: &AtomicBool) -> Result<(), Error> {
        let clean = self.clean_exit_code();
        let member = &mut self.members[id - 1];
        WAIT.until(|| stop.load(Ordering::Relaxed) || !member.is_running());
        if stop.load(Ordering::Relaxed) {
            return Err(Error::Interrupted);
        }
        let is_expected = |status: ExitStatus| {
            status.code() == Some(clean) || status.signal() == Some(Signal::KILL.as_raw())
        };
        if !member.node.process.status().is_some_and(is_expected) {
            let cause = (member.report_death()).unwrap_or_else(|| format!("node {id} didn't end"));
            return Err(Error::Broker(format!("the stop was not clean: {cause}")));
        }
        let command = self.launch.command(id, &self.ports, &self.home)?;
        *member = Member::spawn(id, command, self.warnings_sender.clone())?;
        self.await_listening(stop)
    }

    /// How clients reach the brokers.
    pub fn connector(&self) -> Connector {
        self.launch.tls.clone().unwrap_or_default()
    }

    /// The first warnings and errors since the last call, for a report.
    pub fn complaints(&self) -> impl Iterator<Item = String> {
        let first = self.warnings.try_iter().take(REPORTED_WARNINGS);
        first.map(|warning| format!("broker: {}", warning.text))
    }

    /// Adds a node's last words to `error`, if one has died.
    pub fn explain<E: Failure>(&mut self, error: E) -> E {
        if error.is_interruption() {
            return error;
        }
        WAIT_FOR_DEATH.until(|| self.has_lost_a_node());
        match self.first_death() {
            Some(death) => Error::Broker(format!("{error}; {death}")).into(),
            None => error,
        }
    }

    fn await_listening(&mut self, stop: &AtomicBool) -> Result<(), Error> {
        let impatient = self.connector().with_timeout(PROBE_TIMEOUT);
        let mut is_ready = false;
        WAIT.until(|| {
            is_ready = match self.launch.kafka.is_some() {
                true => self.is_serving(),
                false => self.each_names(0, &impatient),
            };
            is_ready || stop.load(Ordering::Relaxed) || self.has_lost_a_node()
        });
        if stop.load(Ordering::Relaxed) {
            return Err(Error::Interrupted);
        }
        let cause = match self.first_death() {
            Some(death) => death,
            None if is_ready => return Ok(()),
            None => [
                vec![format!("{:?} have passed", WAIT.patience)],
                self.news(),
            ]
            .concat()
            .join("\n  "),
        };
        Err(Error::Broker(format!("a broker did not start: {cause}")))
    }

    /// Whether every broker answers, and names at least this many brokers.
    fn each_names(&self, brokers: usize, connector: &Connector) -> bool {
        self.ports.clients.iter().all(|port| {
            let known = known_brokers(connector, &port.address().to_string());
            known.is_ok_and(|known| known.len() >= brokers)
        })
    }

    /// A JVM that has run its shutdown hooks still exits with the signal's number.
    fn clean_exit_code(&self) -> i32 {
        match self.launch.kafka {
            Some(_) => 128 + Signal::TERM.as_raw(),
            None => 0,
        }
    }

    fn has_lost_a_node(&mut self) -> bool {
        !self.members.iter_mut().all(Member::is_running)
    }

    fn first_death(&mut self) -> Option<String> {
        self.members.iter_mut().find_map(Member::report_death)
    }
}
