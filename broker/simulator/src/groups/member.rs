//! What members of either protocol do: run their loop, own partitions, and fail.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::{GroupId, TopicName};
use kafka_protocol::protocol::StrBytes;
use penstock_check::Ownership;
use penstock_coordinator::group::Response;
use penstock_metadata::NodeId;

use super::group::{Group, HEARTBEAT, Lease, Protocol, SESSION, TOPIC};
use crate::cluster::Cluster;
use crate::ms;

pub(super) const REQUEST_TIMEOUT: Duration = ms(400);

pub(super) struct Member {
    pub cluster: Rc<Cluster>,
    pub group: Rc<Group>,
    /// The member's number in the history, and its address on the network.
    pub number: u32,
    /// The member id, or empty until it has one.
    pub id: StrBytes,
    /// The generation, or with KIP-848 the member epoch. It is 0 outside the group.
    pub generation: i32,
    /// The partitions that the member believes it owns.
    pub assigned: BTreeSet<i32>,
    /// The assigned partitions whose offsets it has fetched, and which it commits.
    pub started: BTreeSet<i32>,
    /// When the member considers its session to have lapsed.
    session_deadline: Duration,
    /// The partitions that it really owns: those that the current coordinator confirmed.
    ownerships: BTreeMap<i32, Ownership>,
    pub coordinator: Option<NodeId>,
    /// The send time of its newest request that a broker has handled.
    pub last_handled: Rc<Cell<Duration>>,
}

pub(super) struct Answer {
    pub response: Response,
    pub sent: Duration,
    /// Whether the broker led the offsets partition in the committed epoch. No real client can know
    /// this, so it affects only the history, and not what the member does.
    pub is_from_leader: bool,
}

impl Member {
    pub fn new(cluster: &Rc<Cluster>, group: &Rc<Group>, number: u32) -> Member {
        Member {
            cluster: cluster.clone(),
            group: group.clone(),
            number,
            id: StrBytes::default(),
            generation: 0,
            assigned: BTreeSet::new(),
            started: BTreeSet::new(),
            session_deadline: Duration::ZERO,
            ownerships: BTreeMap::new(),
            coordinator: None,
            last_handled: Rc::default(),
        }
    }

    pub async fn run(mut self) {
        while !self.group.is_over.get() {
            if self.cluster.now() >= self.session_deadline && !self.assigned.is_empty() {
                self.cluster.count("sessions lapsed", 1);
                self.start_over();
            }
            match self.group.protocol {
                Protocol::Classic => self.classic_turn().await,
                Protocol::Consumer => self.consumer_turn().await,
            }
            if self.started != self.assigned && self.fetch(true).await {
                self.started = self.assigned.clone();
            }
            if !self.cluster.is_healing.get() && self.cluster.chance(0.04) {
                self.inject_fault().await;
            }
            self.commit().await;
            self.cluster
                .sleep(HEARTBEAT / 2 + self.cluster.some_millis(0..=100))
                .await;
        }
        self.start_over();
    }

    /// Fetches the offsets from outside the group, and looks for the coordinator each time.
    pub async fn monitor(mut self) {
        while !self.group.is_over.get() {
            self.coordinator = None;
            self.fetch(false).await;
            self.cluster.sleep(self.cluster.some_millis(50..=500)).await;
        }
    }

    pub async fn fetch_final_offsets(mut self) {
        let deadline = self.cluster.now() + Duration::from_secs(60);
        while !self.fetch(false).await {
            assert!(self.cluster.now() < deadline, "no offsets can be fetched");
            self.cluster.sleep(HEARTBEAT).await;
        }
    }

    async fn inject_fault(&mut self) {
        let cluster = self.cluster.clone();
        let lasts = self.cluster.some_millis(50..=2000);
        let kind = cluster.rng().u8(..5);
        let what = match (kind, self.coordinator) {
            (0, Some(node)) => {
                cluster.cut(self.address(), node, lasts, cluster.chance(0.5));
                return cluster.count("members cut off", 1);
            }
            (1, _) => {
                self.keep(&BTreeSet::new());
                let (version, request) = match self.group.protocol {
                    Protocol::Classic => self.classic_leave(),
                    Protocol::Consumer => self.consumer_leave(),
                };
                self.ask(version, request, REQUEST_TIMEOUT).await;
                "members that left"
            }
            (2, _) => "members that died",
            // A paused member goes on to commit without checking whether its session has lapsed.
            _ => {
                cluster.count("members paused", 1);
                return cluster.sleep(lasts).await;
            }
        };
        cluster.count(what, 1);
        self.start_over();
        self.id = StrBytes::default();
        self.coordinator = None;
        cluster.sleep(lasts / 2).await;
    }

    /// Gives up every partition. The member must then join again.
    pub fn start_over(&mut self) {
        self.keep(&BTreeSet::new());
        self.generation = 0;
    }

    /// Gives up all but `partitions`.
    pub fn keep(&mut self, partitions: &BTreeSet<i32>) {
        self.assigned.retain(|index| partitions.contains(index));
        self.started.retain(|index| partitions.contains(index));
        let now = self.cluster.now();
        let has_ended = |index: &i32, ownership: &mut Ownership| {
            !partitions.contains(index) || ownership.during.end <= now
        };
        for (index, mut ownership) in self.ownerships.extract_if(.., has_ended) {
            ownership.during.end = ownership.during.end.min(now);
            self.cluster
                .trace(format_args!("partition {index}: {ownership:?}"));
            self.cluster.count("tenures", 1);
            self.group.history.borrow_mut().owned(index, ownership);
        }
        if let Some(lease) = self.group.leases.borrow_mut().get_mut(&self.number) {
            lease
                .partitions
                .retain(|index| self.ownerships.contains_key(index));
        }
    }

    /// Acts on a heartbeat that has confirmed `partitions` as its assignment.
    pub fn hold(&mut self, partitions: BTreeSet<i32>, heartbeat: &Answer) {
        self.keep(&partitions);
        self.assigned = partitions;
        self.session_deadline = heartbeat.sent + SESSION;
        if !heartbeat.is_from_leader {
            return self.cluster.count("heartbeats answered by the deposed", 1);
        }
        for &index in &self.assigned {
            let ownership = self.ownerships.entry(index).or_insert(Ownership {
                member: self.number,
                generation: self.generation,
                during: self.cluster.now()..self.session_deadline,
            });
            ownership.during.end = self.session_deadline;
        }
        let lease = Lease {
            partitions: self.assigned.iter().copied().collect(),
            until: self.session_deadline,
        };
        self.group.leases.borrow_mut().insert(self.number, lease);
    }

    pub fn group_id(&self) -> GroupId {
        GroupId(self.group.id.into())
    }

    pub fn address(&self) -> NodeId {
        NodeId(self.number as i32)
    }
}

pub(super) fn topic_name() -> TopicName {
    TopicName(TOPIC.into())
}
