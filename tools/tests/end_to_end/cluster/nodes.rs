//! Starts, stops and watches the nodes of a cluster. They are named by node id, from 1.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::Index;
use std::path::PathBuf;

use kafka_protocol::messages::BrokerId;
use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use penstock_client::Connector;
use penstock_harness::{Listener, Placement, Port, known_brokers};
use rustix::process::Signal;

use crate::batch::Batch;
use crate::broker::{Broker, eventually, wait_until};
use crate::driver::{Driver, LATEST, Topic};

pub const ALL: [i32; 3] = [1, 2, 3];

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
    voter_ports: BTreeMap<i32, Port>,
    connector: Connector,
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
            nodes: BTreeMap::new(),
            brokers: BTreeSet::new(),
            running: BTreeSet::new(),
            voter_ports: BTreeMap::new(),
        };
        for (id, _) in (1..).zip(nodes).filter(|(_, node)| node.0 != Role::Broker) {
            cluster.voter_ports.insert(id, Port::free().unwrap());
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
            let port = Port::free().unwrap();
            self.voter_ports.insert(self.nodes.len() as i32 + 1, port);
        }
        let id = self.spawn(role, settings);
        self.wait_until_formed();
        id
    }

    fn spawn(&mut self, role: Role, settings: &[&str]) -> i32 {
        let id = self.nodes.len() as i32 + 1;
        let port = Port::free().unwrap();
        if role != Role::Controller {
            self.brokers.insert(id);
        }
        let has_quorum_listener = matches!(role, Role::Both | Role::Controller);
        let voters = self.voter_ports.iter();
        let placement = Placement {
            id: id as usize,
            clients: (role != Role::Controller).then(|| Listener::on(&port)),
            peers: None,
            quorum: has_quorum_listener.then(|| Listener::on(&self.voter_ports[&id])),
            is_controller: role != Role::Broker,
            voters: BTreeMap::from_iter(voters.map(|(id, port)| (*id as usize, port.address()))),
        };
        let own = placement.settings().into_iter();
        let mut all = Vec::from_iter(own.map(|(key, value)| format!("{key}={value}")));
        all.push("auto.leader.rebalance.enable=false".to_owned());
        all.extend(settings.iter().map(|setting| setting.to_string()));
        self.nodes.insert(id, Broker::spawn(port, all));
        self.running.insert(id);
        id
    }

    fn wait_until_formed(&self) {
        (self.running.iter()).for_each(|&id| self[id].wait_until_started());
        for id in self.serving() {
            wait_until("the brokers to know of one another", || {
                let known = known_brokers(&self.connector, &self[id].address()).unwrap();
                self.serving().all(|id| known.contains(&(id as usize)))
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
        self.voter_ports[&id].address().to_string()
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
