//! A cluster whose nodes can be stopped, cut off and robbed of their disks one by one.
//!
//! Brokers are numbered from 1. Each has a proxy before each of its listeners: for clients, for
//! peers and, with Penstock, for the quorum. Unless they vote themselves, one more node is the
//! controller.

mod waits;

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::proxy::{Line, Proxy};
use super::session::Session;
use crate::cluster::{Image, Launch, Port};
use crate::error::{During, Error};
use crate::sys;

const IMAGE_BYTES: u64 = 1 << 30;

/// So that a fault is noticed in seconds. An override comes before these, and they before a file.
const BRISK: [(&str, &str); 11] = [
    ("broker.heartbeat.interval.ms", "250"),
    ("broker.session.timeout.ms", "3000"),
    ("replica.lag.time.max.ms", "3000"),
    ("auto.leader.rebalance.enable", "false"),
    ("group.initial.rebalance.delay.ms", "0"),
    ("group.min.session.timeout.ms", "1000"),
    ("offsets.topic.num.partitions", "3"),
    ("transaction.state.log.num.partitions", "3"),
    ("log.cleaner.backoff.ms", "1000"),
    ("log.scrub.interval.ms", "10000"),
    ("log.scrub.bytes.per.second", "268435456"),
];

#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub brokers: usize,
    /// Whether the brokers are the voters.
    pub is_combined: bool,
    pub has_images: bool,
}

pub(super) struct Node {
    child: Option<Child>,
    pub image: Option<Image>,
    pub clients: Proxy,
    pub peers: Proxy,
    pub quorum: Proxy,
    /// For clients, peers and the quorum.
    ports: [Port; 3],
    /// Holds its data folder.
    root: PathBuf,
}

pub(super) struct TestCluster<'a> {
    // The nodes end, and their images are unmounted, before the folder goes.
    nodes: Vec<Node>,
    home: TempDir,
    launch: Launch,
    pub shape: Shape,
    pub session: Session,
    pub steps: Vec<String>,
    stop: &'a AtomicBool,
    began: Instant,
}

impl<'a> TestCluster<'a> {
    pub fn start(
        launch: &Launch,
        shape: Shape,
        stop: &'a AtomicBool,
    ) -> Result<TestCluster<'a>, Error> {
        let home = TempDir::with_prefix_in("penstock-", &launch.dir);
        let home = home.during(format_args!("make a folder in {}", launch.dir.display()))?;
        let count = shape.brokers + usize::from(!shape.is_combined);
        let nodes = (1..=count).map(|id| Node::new(home.path().join(format!("node-{id}")), shape));
        let nodes = nodes.collect::<Result<Vec<_>, _>>()?;

        let (mut launch, copies) = (launch.clone(), shape.brokers.to_string());
        let internal = [
            ("offsets.topic.replication.factor", &*copies),
            ("transaction.state.log.replication.factor", &copies),
            (
                "transaction.state.log.min.isr",
                if shape.brokers > 2 { "2" } else { "1" },
            ),
        ];
        let defaults = BRISK.into_iter().chain(internal);
        (launch.overrides).splice(..0, defaults.map(|(key, value)| (key.into(), value.into())));
        let brokers = nodes[..shape.brokers]
            .iter()
            .map(|node| node.clients.address.to_string());
        let mut cluster = TestCluster {
            session: Session::new(brokers.collect()),
            nodes,
            home,
            launch,
            shape,
            steps: Vec::new(),
            stop,
            began: Instant::now(),
        };
        cluster
            .restart(&cluster.all())
            .map_err(|error| cluster.explain(error))?;
        Ok(cluster)
    }

    pub fn all(&self) -> Vec<usize> {
        (1..=self.nodes.len()).collect()
    }

    pub fn is_kafka(&self) -> bool {
        self.launch.kafka.is_some()
    }

    pub fn node(&self, id: usize) -> &Node {
        &self.nodes[id - 1]
    }

    pub fn tell(&mut self, step: impl Into<String>) {
        let step = format!(
            "{:7.1} s  {}",
            self.began.elapsed().as_secs_f64(),
            step.into()
        );
        let _ = writeln!(std::io::stderr(), "{step}");
        self.steps.push(step);
    }

    pub fn signal(&mut self, id: usize, signal: Signal) {
        if let Some(child) = &self.nodes[id - 1].child {
            let _ = kill_process(Pid::from_child(child), signal);
        }
    }

    /// Signals them all, and then waits for each to end.
    pub fn end(&mut self, ids: &[usize], signal: Signal) -> Result<(), Error> {
        self.check()?;
        ids.iter().for_each(|&id| self.signal(id, signal));
        let mut ending =
            Vec::from_iter(ids.iter().filter_map(|id| self.nodes[id - 1].child.take()));
        let mut failure = None;
        let ended = self.until("the nodes to end", |_| {
            ending.retain_mut(|child| {
                let status = child.try_wait().ok().flatten();
                failure = failure.or(status.filter(|status| !status.success()));
                status.is_none()
            });
            ending.is_empty()
        });
        ending.iter_mut().for_each(kill);
        // A JVM exits with the signal's number even after a clean stop.
        match failure.filter(|_| signal == Signal::TERM && !self.is_kafka()) {
            Some(status) => Err(Error::Broker(format!(
                "a node that was asked to stop ended with {status}"
            ))),
            None => ended,
        }
    }

    /// Returns once each of these that is a broker serves.
    pub fn restart(&mut self, ids: &[usize]) -> Result<(), Error> {
        for &id in ids {
            self.nodes[id - 1].child = Some(self.spawn(id)?);
        }
        let brokers = Vec::from_iter(ids.iter().filter(|id| **id <= self.shape.brokers));
        self.until("the brokers to start", |cluster| {
            let ask = |id: usize| {
                Session::new(vec![cluster.node(id).clients.address.to_string()]).brokers()
            };
            brokers
                .iter()
                .all(|id| ask(**id).is_ok_and(|known| brokers.iter().all(|id| known.contains(id))))
        })
    }

    /// Empties the data folder of a node that has ended.
    pub fn wipe(&mut self, id: usize) -> Result<(), Error> {
        fs::remove_dir_all(self.node(id).data()).during(format_args!("wipe node {id}"))
    }

    pub fn cut_power(&mut self, ids: &[usize]) -> Result<(), Error> {
        self.end(ids, Signal::KILL)?;
        Image::cut_power(ids.iter().filter_map(|id| self.node(*id).image.as_ref()))
    }

    pub fn set_peers(&self, line: Line) {
        self.nodes.iter().for_each(|node| node.peers.set(line));
    }

    pub fn set_clients(&self, line: Line) {
        self.nodes.iter().for_each(|node| node.clients.set(line));
    }

    /// Creates a topic with these replicas for each partition, and waits until all are in sync.
    pub fn create(
        &mut self,
        topic: &str,
        replicas: &[&[i32]],
        configs: &[(&str, &str)],
    ) -> Result<(), Error> {
        self.get("the topic to be made", |cluster| {
            cluster.session.create(topic, replicas, configs)
        })?;
        self.until_in_sync()
    }

    /// Adds the end of each node's log to an error.
    pub fn explain(&self, error: Error) -> Error {
        let Error::Broker(mut text) = error else {
            return error;
        };
        for id in self.all() {
            let log = fs::read_to_string(self.log(id)).unwrap_or_default();
            let last = Vec::from_iter(log.lines().rev().take(5));
            text.extend(
                last.iter()
                    .rev()
                    .map(|line| format!("\n  node {id}: {line:.300}")),
            );
        }
        Error::Broker(text)
    }

    pub fn keep_logs(&self, out: &Path) -> Result<(), Error> {
        let keep = |id| fs::copy(self.log(id), out.join(format!("node-{id}.log"))).map(drop);
        self.all()
            .into_iter()
            .try_for_each(keep)
            .during(format_args!("keep the logs in {}", out.display()))
    }

    fn log(&self, id: usize) -> PathBuf {
        self.home.path().join(format!("node-{id}.log"))
    }

    fn check(&mut self) -> Result<(), Error> {
        if self.stop.load(Relaxed) {
            return Err(Error::Interrupted);
        }
        for (id, node) in (1..).zip(&mut self.nodes) {
            if let Some(status) = node.child.as_mut().and_then(|it| it.try_wait().ok()?) {
                node.child = None;
                return Err(Error::Broker(format!(
                    "node {id} ended by itself, with {status}"
                )));
            }
        }
        Ok(())
    }

    fn spawn(&self, id: usize) -> Result<Child, Error> {
        let (node, is_broker) = (self.node(id), id <= self.shape.brokers);
        let votes = |id: &usize| self.shape.is_combined || *id > self.shape.brokers;
        let voters = self.all().into_iter().filter(votes);
        let voter_address = |id| match self.is_kafka() {
            true => self.node(id).ports[2].address.into(),
            false => self.node(id).quorum.address,
        };
        let voters = Vec::from_iter(voters.map(|id| format!("{id}@{}", voter_address(id))));
        let [clients, peers, quorum] = node.ports.each_ref().map(|port| port.address);
        let (mut roles, mut listeners, mut advertised) = (Vec::new(), Vec::new(), Vec::new());
        if is_broker {
            roles.push("broker");
            listeners.push(format!("PLAINTEXT://{clients},PEERS://{peers}"));
            advertised.push(format!("PLAINTEXT://{}", node.clients.address));
            advertised.push(format!("PEERS://{}", node.peers.address));
        }
        if votes(&id) {
            roles.push("controller");
            listeners.push(format!("CONTROLLER://{quorum}"));
            advertised.push(format!("CONTROLLER://{}", voter_address(id)));
        }
        let own = [
            ("node.id", &*id.to_string()),
            ("process.roles", &roles.join(",")),
            ("listeners", &listeners.join(",")),
            ("advertised.listeners", &advertised.join(",")),
            (
                "listener.security.protocol.map",
                "PLAINTEXT:PLAINTEXT,PEERS:PLAINTEXT,CONTROLLER:PLAINTEXT",
            ),
            ("inter.broker.listener.name", "PEERS"),
            ("controller.quorum.voters", &voters.join(",")),
        ];
        let mut command = self.launch.command_with(&own, &node.data())?;
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.log(id))
            .during("open a log")?;
        // In a group of its own the node misses Ctrl-C, so that the lab can stop things in order.
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(log)
            .process_group(0);
        sys::die_with_this_thread(&mut command);
        command.spawn().during(format_args!("start node {id}"))
    }
}

impl Node {
    fn new(root: PathBuf, shape: Shape) -> Result<Node, Error> {
        fs::create_dir(&root).during(format_args!("make {}", root.display()))?;
        let claim = || Port::claim(0).during("find a free port");
        let ports = [claim()?, claim()?, claim()?];
        let proxy = |port: &Port| Proxy::to(port.address.into()).during("start a proxy");
        Ok(Node {
            child: None,
            image: shape
                .has_images
                .then(|| Image::mount(&root, IMAGE_BYTES))
                .transpose()?,
            clients: proxy(&ports[0])?,
            peers: proxy(&ports[1])?,
            quorum: proxy(&ports[2])?,
            ports,
            root,
        })
    }

    pub fn data(&self) -> PathBuf {
        self.root.join("data")
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.child.iter_mut().for_each(kill);
    }
}

fn kill(child: &mut Child) {
    let _ = child.kill();
    let _ = child.wait();
}
