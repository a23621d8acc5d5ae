//! Starts, stops and watches the nodes of a cluster. They are named by node id, from 1.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Index;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::{BrokerId, MetadataRequest};
use penstock_client::Connector;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use rustix::process::Signal;

use crate::batch::Batch;
use crate::broker::{Broker, eventually, wait_until};
use crate::driver::{Driver, LATEST, Topic};

pub const ALL: [i32; 3] = [1, 2, 3];

/// Waits until no other test has a cluster.
pub fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A socket that is bound but doesn't listen keeps its port from everyone who asks for a free
/// one, even while the node is down, and still lets the node bind it. 0 asks for a free one.
pub fn claim(port: u16) -> Option<(u16, OwnedFd)> {
    let (family, kind) = (AddressFamily::INET, SocketType::STREAM);
    let socket = net::socket_with(family, kind, SocketFlags::CLOEXEC, None).unwrap();
    net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, port)).ok()?;
    // Only now, so that another claim on this port fails.
    net::sockopt::set_socket_reuseaddr(&socket, true).unwrap();
    let address = SocketAddrV4::try_from(net::getsockname(&socket).unwrap());
    Some((address.unwrap().port(), socket))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Both,
    Broker,
    Controller,
    /// Both, without a controller listener.
    Lone,
}

/// What Metadata says of a partition.
#[derive(Clone, Debug, PartialEq)]
pub struct Partition {
    pub leader: i32,
    pub epoch: i32,
    pub replicas: Vec<i32>,
    /// In order of id.
    pub isr: Vec<i32>,
}

impl From<MetadataResponsePartition> for Partition {
    fn from(found: MetadataResponsePartition) -> Partition {
        let ids = |nodes: &[BrokerId]| Vec::from_iter(nodes.iter().map(|node| node.0));
        let mut isr = ids(&found.isr_nodes);
        isr.sort_unstable();
        Partition {
            leader: found.leader_id.0,
            epoch: found.leader_epoch,
            replicas: ids(&found.replica_nodes),
            isr,
        }
    }
}

pub struct Cluster {
    nodes: BTreeMap<i32, Broker>,
    brokers: BTreeSet<i32>,
    /// Neither stopped nor paused.
    running: BTreeSet<i32>,
    voter_ports: BTreeMap<i32, u16>,
    claims: Vec<OwnedFd>,
    connector: Connector,
    _turn: MutexGuard<'static, ()>,
}

impl Index<i32> for Cluster {
    type Output = Broker;

    fn index(&self, id: i32) -> &Broker {
        &self.nodes[&id]
    }
}

impl Cluster {
    /// Three brokers that vote.
    pub fn start(settings: &[&str]) -> Cluster {
        Cluster::of(&[(Role::Both, settings); 3])
    }

    pub fn of(nodes: &[(Role, &[&str])]) -> Cluster {
        Cluster::secured(Connector::default(), nodes)
    }

    /// One that lets in this `connector`.
    pub fn secured(connector: Connector, nodes: &[(Role, &[&str])]) -> Cluster {
        let mut cluster = Cluster {
            connector,
            _turn: take_turn(),
            nodes: BTreeMap::new(),
            brokers: BTreeSet::new(),
            running: BTreeSet::new(),
            voter_ports: BTreeMap::new(),
            claims: Vec::new(),
        };
        for (id, _) in (1..).zip(nodes).filter(|(_, node)| node.0 != Role::Broker) {
            let port = cluster.claim_port();
            cluster.voter_ports.insert(id, port);
        }
        for (role, settings) in nodes {
            cluster.spawn(*role, settings);
        }
        cluster.wait_until_formed();
        cluster
    }

    /// Adds a broker that doesn't vote, and gives its id.
    pub fn join(&mut self, settings: &[&str]) -> i32 {
        self.join_as(Role::Broker, settings)
    }

    pub fn join_as(&mut self, role: Role, settings: &[&str]) -> i32 {
        if role != Role::Broker {
            let port = self.claim_port();
            self.voter_ports.insert(self.nodes.len() as i32 + 1, port);
        }
        let id = self.spawn(role, settings);
        self.wait_until_formed();
        id
    }

    fn claim_port(&mut self) -> u16 {
        let (port, socket) = claim(0).unwrap();
        self.claims.push(socket);
        port
    }

    fn spawn(&mut self, role: Role, settings: &[&str]) -> i32 {
        let (id, port) = (self.nodes.len() as i32 + 1, self.claim_port());
        let (mut roles, mut listeners) = (Vec::new(), Vec::new());
        if role != Role::Controller {
            roles.push("broker");
            listeners.push(format!("PLAINTEXT://127.0.0.1:{port}"));
            self.brokers.insert(id);
        }
        if role != Role::Broker {
            roles.push("controller");
        }
        if matches!(role, Role::Both | Role::Controller) {
            listeners.push(format!("CONTROLLER://{}", self.voter_address(id)));
        }
        let voters = self.voter_ports.keys();
        let voters = Vec::from_iter(voters.map(|&id| format!("{id}@{}", self.voter_address(id))));
        let mut all = vec![
            format!("node.id={id}"),
            format!("process.roles={}", roles.join(",")),
            format!("listeners={}", listeners.join(",")),
            format!("controller.quorum.voters={}", voters.join(",")),
            "auto.leader.rebalance.enable=false".to_owned(),
        ];
        all.extend(settings.iter().map(|setting| setting.to_string()));
        self.nodes.insert(id, Broker::spawn(port, all));
        self.running.insert(id);
        id
    }

    fn wait_until_formed(&self) {
        (self.running.iter()).for_each(|&id| self[id].wait_until_started());
        for id in self.serving() {
            wait_until("the brokers to know of one another", || {
                let known = self
                    .driver(id)
                    .call(12, &MetadataRequest::default())
                    .brokers;
                (self.serving()).all(|id| known.iter().any(|broker| broker.node_id == id))
            });
        }
    }

    fn serving(&self) -> impl Iterator<Item = i32> {
        self.running.intersection(&self.brokers).copied()
    }

    /// The node, which from now on counts as not running.
    pub fn take_down(&mut self, id: i32) -> &mut Broker {
        self.running.remove(&id);
        self.nodes.get_mut(&id).unwrap()
    }

    /// Signals them all, in this order, before waiting for any.
    pub fn kill(&mut self, ids: &[i32]) {
        ids.iter().for_each(|&id| self[id].signal(Signal::KILL));
        ids.iter().for_each(|&id| self.take_down(id).kill());
    }

    pub fn terminate(&mut self, id: i32) {
        self.take_down(id).terminate();
    }

    pub fn pause(&mut self, id: i32) {
        self.take_down(id).pause();
    }

    pub fn resume(&mut self, id: i32) {
        self[id].signal(Signal::CONT);
        self.running.insert(id);
    }

    /// Empties a stopped node's folder.
    pub fn wipe(&self, id: i32) {
        fs::remove_dir_all(self[id].folder()).unwrap();
        fs::create_dir(self[id].folder()).unwrap();
    }

    pub fn restart(&mut self, ids: &[i32]) {
        self.restart_with(ids, &[]);
    }

    pub fn restart_with(&mut self, ids: &[i32], changes: &[&str]) {
        for id in ids {
            self.nodes.get_mut(id).unwrap().respawn(changes);
        }
        self.running.extend(ids);
        self.wait_until_formed();
    }

    /// Waits for a node that was taken down and then respawned by hand.
    pub fn count_as_running(&mut self, id: i32) {
        self.running.insert(id);
        self.wait_until_formed();
    }

    pub fn voter_address(&self, id: i32) -> String {
        format!("127.0.0.1:{}", self.voter_ports[&id])
    }

    pub fn bootstrap(&self) -> String {
        Vec::from_iter(self.brokers.iter().map(|&id| self[id].address())).join(",")
    }

    pub fn driver(&self, id: i32) -> Driver {
        Driver::through(&self.connector, &self[id].address())
    }

    /// The running node that every running node's log names last.
    pub fn quorum_leader(&self) -> i32 {
        let named_by = |&id: &i32| {
            let log = self[id].log();
            let (before, _) = log.rsplit_once(" leads the metadata quorum")?;
            before.rsplit(' ').next()?.parse().ok()
        };
        eventually("a leader of the quorum", || {
            agreed(self.running.iter().map(named_by)).filter(|id| self.running.contains(id))
        })
    }

    /// Creates a topic with a partition for each list of replicas, and waits until it serves.
    pub fn create(&self, replicas: &[&[i32]], configs: &[(&str, &str)]) -> Topic {
        let assignments = (0..).zip(replicas).map(|(index, replicas)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(replicas.iter().copied().map(BrokerId).collect())
        });
        let topic = Topic::unknown().creatable(-1, configs);
        let topic = topic.with_replication_factor(-1);
        let asked = self.serving().next().unwrap();
        self.create_through(asked, topic.with_assignments(assignments.collect()))
    }

    pub fn create_through(&self, id: i32, topic: CreatableTopic) -> Topic {
        let name = topic.name.clone();
        let result = self.driver(id).try_create(7, topic);
        assert_eq!(result.error_code, 0);
        let topic = Topic {
            name,
            id: result.topic_id,
        };
        for partition in 0..self.wait_until_in_sync(&topic).len() as i32 {
            self.leader(&topic, partition);
        }
        topic
    }

    /// Waits until every running broker says the same of the topic, and that meets `condition`.
    #[track_caller]
    pub fn wait_for(
        &self,
        topic: &Topic,
        what: &str,
        condition: impl Fn(&[Partition]) -> bool,
    ) -> Vec<Partition> {
        let mut drivers = Vec::from_iter(self.serving().map(|id| self.driver(id)));
        let mut printed = None;
        eventually(what, || {
            let found = agreed(drivers.iter_mut().map(|driver| {
                let found = Some(driver.describe(topic)).filter(|found| found.error_code == 0)?;
                Some(Vec::from_iter(found.partitions.into_iter().map(From::from)))
            }))?;
            if printed.replace(found.clone()).as_ref() != Some(&found) {
                println!("waiting for {what}: {found:?}");
            }
            condition(&found).then_some(found)
        })
    }

    #[track_caller]
    pub fn wait_until_in_sync(&self, topic: &Topic) -> Vec<Partition> {
        self.wait_for(topic, "every replica to be in sync", |all| {
            all.iter().all(|one| one.isr.len() == one.replicas.len())
        })
    }

    /// A connection to the partition's leader, once that serves it.
    #[track_caller]
    pub fn leader(&self, topic: &Topic, partition: i32) -> Driver {
        let index = partition as usize;
        eventually("the leader to serve", || {
            let is_led = |all: &[Partition]| self.running.contains(&all[index].leader);
            let mut driver = self.driver(self.wait_for(topic, "a leader", is_led)[index].leader);
            (driver.look_up(topic, partition, LATEST).error_code == 0).then_some(driver)
        })
    }

    /// The values that consumers can see, as text.
    pub fn values(&self, topic: &Topic, partition: i32) -> Vec<String> {
        let batches: Vec<Batch> = self.leader(topic, partition).read_all(topic, partition);
        let records = batches.into_iter().flat_map(|batch| batch.records);
        Vec::from_iter(records.map(|record| String::from_utf8(record.value.unwrap()).unwrap()))
    }

    /// A replica's segment files, oldest first.
    pub fn segments(&self, id: i32, topic: &Topic, partition: i32) -> Vec<PathBuf> {
        let entries = fs::read_dir(self[id].partition_folder(&topic.name, partition));
        let paths = entries.into_iter().flatten().flatten().map(|e| e.path());
        let mut paths = Vec::from_iter(paths.filter(|p| p.extension().is_some_and(|e| e == "log")));
        paths.sort();
        paths
    }

    /// Waits until every replica is in sync, and its segments hold the same bytes as the others'.
    #[track_caller]
    pub fn wait_until_identical(&self, topic: &Topic) {
        for (index, partition) in (0..).zip(self.wait_until_in_sync(topic)) {
            let stored = |&id: &i32| {
                let files = self.segments(id, topic, index).into_iter().map(fs::read);
                Some(files.collect::<Result<Vec<_>, _>>().ok()?.concat())
            };
            wait_until("the replicas to be identical", || {
                agreed(partition.replicas.iter().map(stored)).is_some_and(|log| !log.is_empty())
            });
        }
    }

    /// How many lines of the nodes' current runs hold all of `words`.
    pub fn count_in_logs(&self, words: &[&str]) -> usize {
        (self.nodes.values().map(|node| node.count_in_log(words))).sum()
    }
}

/// The two of [`ALL`] that aren't `id`.
pub fn others(id: i32) -> [i32; 2] {
    let rest = Vec::from_iter(ALL.into_iter().filter(|other| *other != id));
    rest.try_into().unwrap()
}

fn agreed<T: PartialEq>(mut views: impl Iterator<Item = Option<T>>) -> Option<T> {
    let first = views.next()?;
    views.all(|view| view == first).then_some(first)?
}
