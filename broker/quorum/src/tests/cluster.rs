//! Several controllers in this process, joined over loopback.

use std::{fs, thread};

use penstock_harness::Port;
use penstock_metadata::BrokerState;
use tempfile::{TempDir, tempdir};

use super::*;
use crate::rpc::messages::VoterStatus;
use crate::store::format::VoterId;

/// Nodes 1 to 3 vote, and any other is only a broker.
pub(super) struct Cluster {
    pub nodes: BTreeMap<i32, Node>,
    ports: [Port; 3],
    /// Settings for every node, over the usual ones.
    pub extra: Vec<String>,
    root: TempDir,
}

impl Cluster {
    pub fn new(extra: &[&str]) -> Cluster {
        Cluster {
            nodes: BTreeMap::new(),
            ports: [(); 3].map(|()| Port::free().unwrap()),
            extra: extra.iter().map(ToString::to_string).collect(),
            root: tempdir().unwrap(),
        }
    }

    /// Three voters that are registered brokers, and a topic.
    pub fn running(extra: &[&str]) -> Cluster {
        let mut cluster = Cluster::new(extra);
        cluster.start(&[1, 2, 3]);
        for id in 1..=3 {
            cluster.start_broker(id);
        }
        cluster.nodes[&1].run_with_retries(create("first"));
        cluster.agree_on("first");
        cluster
    }

    pub fn address(&self, id: i32) -> String {
        self.ports[id as usize - 1].address().to_string()
    }

    pub fn folder(&self, id: i32) -> std::path::PathBuf {
        self.root.path().join(id.to_string())
    }

    pub fn lines(&self, id: i32) -> Vec<String> {
        let voters = [1, 2, 3]
            .map(|id| format!("{id}@{}", self.address(id)))
            .join(",");
        let role = match id {
            1..=3 => format!(
                "listeners=PLAINTEXT://127.0.0.1:0,CONTROLLER://{}",
                self.address(id)
            ),
            _ => "process.roles=broker".to_owned(),
        };
        let usual = [
            format!("node.id={id}"),
            format!("controller.quorum.voters={voters}"),
            role,
        ];
        [&usual, &self.extra[..]].concat()
    }

    pub fn config(&self, id: i32) -> Config {
        self.config_with(id, &[])
    }

    pub fn config_with(&self, id: i32, more: &[String]) -> Config {
        settings(&self.folder(id), &[&self.lines(id), more].concat())
    }

    pub fn start(&mut self, ids: &[i32]) {
        let starting: Vec<_> = ids.iter().map(|id| begin(self.config(*id))).collect();
        starting.into_iter().for_each(|start| self.finish(start));
    }

    pub fn finish(&mut self, start: Starting) {
        let node = start.recv_timeout(DEADLINE).unwrap().unwrap();
        self.nodes.insert(node.dir.node_id().0, node);
    }

    /// Registers a node as a broker, and starts its heartbeats.
    pub fn start_broker(&self, id: i32) -> i64 {
        let node = &self.nodes[&id];
        let epoch = node.register();
        node.controller
            .handle()
            .start_heartbeats(NodeId(id), epoch, || true);
        epoch
    }

    pub fn kill(&mut self, id: i32) {
        self.nodes.remove(&id).unwrap().kill();
    }

    pub fn wipe(&mut self, id: i32) {
        self.kill(id);
        fs::remove_dir_all(self.folder(id)).unwrap();
    }

    pub fn status(&self, id: i32) -> VoterStatus {
        self.nodes[&id].visit(|node| node.status(node.voter.as_ref().unwrap()))
    }

    pub fn voters(&self, id: i32) -> Vec<VoterId> {
        self.nodes[&id].visit(|node| node.voter.as_ref().unwrap().voters().into_keys().collect())
    }

    pub fn term(&self, id: i32) -> u64 {
        self.nodes[&id].visit(|node| node.voter.as_ref().unwrap().metrics().current_term)
    }

    /// The leader, and then the other two voters.
    pub fn roles(&self) -> [i32; 3] {
        let mut ids = [1, 2, 3];
        eventually("a voter leads", || {
            ids.rotate_left(1);
            self.nodes.contains_key(&ids[0]) && self.status(ids[0]).leads
        });
        ids
    }

    pub fn agree_on(&self, topic: &str) {
        eventually("every node has the same image", || {
            let images: Vec<_> = self.nodes.values().map(Node::image).collect();
            images[0].topic(topic).is_some() && images.iter().all(|image| *image == images[0])
        });
    }

    pub fn await_broker_state(&self, seen_by: i32, id: i32, state: BrokerState) {
        eventually(&format!("broker {id} is {state:?}"), || {
            self.nodes[&seen_by].image().brokers[&NodeId(id)].state == state
        });
    }
}

pub(super) type Starting = mpsc::Receiver<Result<Node, String>>;

pub(super) fn begin(config: Config) -> Starting {
    let (sender, started) = mpsc::channel();
    thread::spawn(move || drop(sender.send(Node::try_start_with(&config))));
    started
}

#[track_caller]
pub(super) fn assert_start_refused(config: Config, reason: &str) {
    let message = begin(config)
        .recv_timeout(DEADLINE)
        .unwrap()
        .err()
        .expect("it is refused");
    assert!(message.contains(reason), "{message}");
}

/// Gives the starting nodes far longer than a formation takes.
#[track_caller]
pub(super) fn assert_waiting(starts: &[&Starting]) {
    thread::sleep(Duration::from_secs(3));
    for start in starts {
        assert!(matches!(start.try_recv(), Err(mpsc::TryRecvError::Empty)));
    }
}
