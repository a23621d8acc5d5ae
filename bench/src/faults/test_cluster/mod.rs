//! A cluster whose nodes can be stopped, cut off and robbed of their disks one by one.
//!
//! Brokers are numbered from 1. Each has a proxy before each of its listeners: for clients, for
//! peers and, with Penstock, for the quorum. Unless they vote themselves, one more node is the
//! controller.

mod waits;

use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use penstock_client::Connector;
use penstock_harness::{
    Image, Launch, Line, Listener, Placement, Port, Proxy, Wait, known_brokers,
};
use rustix::process::Signal;
use tempfile::TempDir;

use super::session::Session;
use crate::error::{During, Error};

const WAIT: Wait = Wait {
    patience: Duration::from_secs(120),
    interval: Duration::from_millis(25),
};

/// How long one request waits for a starting broker, before signals and deaths are looked for.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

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
    /// `None` while it is meant to be down. It ends before its image is unmounted.
    run: Option<penstock_harness::Node>,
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
        if let Some(run) = &self.node(id).run {
            run.process.signal(signal);
        }
    }

    /// Signals them all, and then waits for each to end.
    pub fn end(&mut self, ids: &[usize], signal: Signal) -> Result<(), Error> {
        self.check()?;
        ids.iter().for_each(|&id| self.signal(id, signal));
        let mut ending = Vec::from_iter(ids.iter().filter_map(|id| self.nodes[id - 1].run.take()));
        let mut failure = None;
        let ended = self.until("the nodes to end", |_| {
            ending.retain_mut(|run| {
                let status = run.exit_status();
                failure = failure.or(status.filter(|status| !status.success()));
                status.is_none()
            });
            ending.is_empty()
        });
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
            self.nodes[id - 1].run = Some(self.spawn(id)?);
        }
        let brokers = Vec::from_iter(ids.iter().filter(|id| **id <= self.shape.brokers));
        let connector = Connector::default().with_timeout(PROBE_TIMEOUT);
        self.until("the brokers to start", |cluster| {
            brokers.iter().all(|id| {
                let address = cluster.node(**id).clients.address.to_string();
                let known = known_brokers(&connector, &address);
                known.is_ok_and(|known| brokers.iter().all(|id| known.contains(id)))
            })
        })
    }

    /// Empties the data folder of a node that has ended.
    pub fn wipe(&mut self, id: usize) -> Result<(), Error> {
        fs::remove_dir_all(self.node(id).data()).during(format_args!("wipe node {id}"))
    }

    pub fn cut_power(&mut self, ids: &[usize]) -> Result<(), Error> {
        self.end(ids, Signal::KILL)?;
        let images = ids.iter().filter_map(|id| self.node(*id).image.as_ref());
        Ok(Image::cut_power(images)?)
    }

    pub fn set_peers(&self, line: Line) {
        self.nodes.iter().for_each(|node| node.peers.set(line));
    }

    pub fn set_clients(&self, line: Line) {
        self.nodes.iter().for_each(|node| node.clients.set(line));
    }

    pub fn pause(&mut self, time: Duration) -> Result<(), Error> {
        let began = Instant::now();
        self.until("time to pass", |_| began.elapsed() >= time)
    }

    pub fn until(
        &mut self,
        what: &str,
        mut holds: impl FnMut(&mut TestCluster<'a>) -> bool,
    ) -> Result<(), Error> {
        self.get(what, |cluster| {
            holds(cluster).then_some(()).ok_or("it didn't happen")
        })
    }

    /// Repeats `attempt` until it succeeds, a node dies by itself, or the run is stopped.
    pub fn get<T, E: Display>(
        &mut self,
        what: &str,
        mut attempt: impl FnMut(&mut TestCluster<'a>) -> Result<T, E>,
    ) -> Result<T, Error> {
        let outcome = WAIT.retry(|| match self.check() {
            Ok(()) => attempt(self).map(Ok),
            Err(fatal) => Ok(Err(fatal)),
        });
        outcome.map_err(|cause| {
            let patience = WAIT.patience;
            Error::Broker(format!("waited {patience:?} in vain for: {what}: {cause}"))
        })?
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
            if let Some(status) = node.run.as_mut().and_then(|run| run.exit_status()) {
                node.run = None;
                return Err(Error::Broker(format!(
                    "node {id} ended by itself, with {status}"
                )));
            }
        }
        Ok(())
    }

    fn spawn(&self, id: usize) -> Result<penstock_harness::Node, Error> {
        let settings = self.placement(id).settings();
        let command = self.launch.node_command(&settings, &self.node(id).data())?;
        // A soak's logs can be long, so they go to a file and none is kept in memory.
        let log = File::options().create(true).append(true).open(self.log(id));
        let mut log = log.during("open a log")?;
        let on_line = move |line: &str| drop(writeln!(log, "{line}"));
        Ok(penstock_harness::Node::spawn(command, 0, on_line)?)
    }

    fn placement(&self, id: usize) -> Placement {
        let node = self.node(id);
        let is_broker = id <= self.shape.brokers;
        let votes = |id: usize| self.shape.is_combined || id > self.shape.brokers;
        let proxied = |port: &Port, proxy: &Proxy| Listener {
            bound: port.address(),
            advertised: proxy.address,
        };
        let quorum_listener = |node: &Node| match self.is_kafka() {
            true => Listener::on(&node.ports[2]),
            false => proxied(&node.ports[2], &node.quorum),
        };
        let voters = self.all().into_iter().filter(|id| votes(*id));
        let voters = voters.map(|id| (id, quorum_listener(self.node(id)).advertised));
        Placement {
            id,
            clients: is_broker.then(|| proxied(&node.ports[0], &node.clients)),
            peers: is_broker.then(|| proxied(&node.ports[1], &node.peers)),
            quorum: votes(id).then(|| quorum_listener(node)),
            is_controller: votes(id),
            voters: voters.collect(),
        }
    }
}

impl Node {
    fn new(root: PathBuf, shape: Shape) -> Result<Node, Error> {
        fs::create_dir(&root).during(format_args!("make {}", root.display()))?;
        let ports = [Port::free()?, Port::free()?, Port::free()?];
        let image = shape.has_images.then(|| Image::mount(&root, IMAGE_BYTES));
        Ok(Node {
            run: None,
            image: image.transpose()?,
            clients: Proxy::to(ports[0].address())?,
            peers: Proxy::to(ports[1].address())?,
            quorum: Proxy::to(ports[2].address())?,
            ports,
            root,
        })
    }

    pub fn data(&self) -> PathBuf {
        self.root.join("data")
    }
}
