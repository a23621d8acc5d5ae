//! What members of either protocol do: find the coordinator, own partitions, commit, and fail.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, TopicName};
use kafka_protocol::protocol::StrBytes;
use penstock_check::{Commit, CommitOutcome, Ownership};
use penstock_coordinator::group::{Request, Response};
use penstock_metadata::NodeId;
use penstock_replication::Lane;

use super::exchange::exchange;
use super::group::{Group, HEARTBEAT, OFFSETS, PARTITIONS, Protocol, SESSION, TOPIC};
use crate::cluster::Cluster;
use crate::ms;
use crate::node::Serving;
use crate::quorum::partition_in;

pub(super) const REQUEST_TIMEOUT: Duration = ms(400);

pub(super) struct Member {
    pub cluster: Rc<Cluster>,
    pub group: Rc<Group>,
    /// Also its address on the network.
    pub number: u32,
    /// Empty until it has one.
    pub id: StrBytes,
    /// Or its member epoch. 0 while it has none.
    pub generation: i32,
    /// What it believes to be its own.
    pub assigned: BTreeSet<i32>,
    /// Those of them whose offsets it has fetched.
    pub started: BTreeSet<i32>,
    /// When it takes its session to lapse.
    lapses: Duration,
    /// What it really owns.
    ownerships: BTreeMap<i32, Ownership>,
    pub coordinator: Option<NodeId>,
    /// When the latest of its requests to have been handled was sent.
    last_handled: Rc<Cell<Duration>>,
}

pub(super) struct Answer {
    pub response: Response,
    pub sent: Duration,
    /// No real client can know this, so it decides only what the history says.
    pub is_from_leader: bool,
}

impl Member {
    pub fn new(cluster: &Rc<Cluster>, group: &Rc<Group>, number: u32) -> Member {
        let (id, generation, assigned, started, lapses, ownerships, coordinator, last_handled) =
            Default::default();
        let (cluster, group) = (cluster.clone(), group.clone());
        Member {
            cluster,
            group,
            number,
            id,
            generation,
            assigned,
            started,
            lapses,
            ownerships,
            coordinator,
            last_handled,
        }
    }

    pub async fn run(mut self) {
        while !self.group.is_over.get() {
            if self.cluster.now() >= self.lapses && !self.assigned.is_empty() {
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
                self.suffer().await;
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

    pub async fn fetch_at_last(mut self) {
        let deadline = self.cluster.now() + Duration::from_secs(60);
        while !self.fetch(false).await {
            assert!(self.cluster.now() < deadline, "no offsets can be fetched");
            self.cluster.sleep(HEARTBEAT).await;
        }
    }

    async fn suffer(&mut self) {
        let (cluster, lasts) = (self.cluster.clone(), self.cluster.some_millis(50..=2000));
        let kind = cluster.rng().u8(..5);
        let what = match (kind, self.coordinator) {
            (0, Some(node)) => {
                cluster.cut((self.address(), node), lasts, cluster.chance(0.5));
                return cluster.count("members cut off", 1);
            }
            (1, _) => {
                self.keep(&BTreeSet::new());
                let farewell = match self.group.protocol {
                    Protocol::Classic => self.classic_leave(),
                    Protocol::Consumer => self.consumer_leave(),
                };
                self.ask(farewell, REQUEST_TIMEOUT).await;
                "members that left"
            }
            (2, _) => "members that died",
            // It wakes up to commit, without a look at the clock.
            _ => {
                cluster.count("members paused", 1);
                return cluster.sleep(lasts).await;
            }
        };
        cluster.count(what, 1);
        self.start_over();
        (self.id, self.coordinator) = Default::default();
        cluster.sleep(lasts / 2).await;
    }

    /// Gives up everything, and must join again.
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
                .note(format_args!("partition {index}: {ownership:?}"));
            self.cluster.count("tenures", 1);
            self.group.history.borrow_mut().owned(index, ownership);
        }
        if let Some((owned, _)) = self.group.leases.borrow_mut().get_mut(&self.number) {
            owned.retain(|index| self.ownerships.contains_key(index));
        }
    }

    /// Acts on a heartbeat that has confirmed `partitions` as its assignment.
    pub fn hold(&mut self, partitions: BTreeSet<i32>, heartbeat: &Answer) {
        self.keep(&partitions);
        (self.assigned, self.lapses) = (partitions, heartbeat.sent + SESSION);
        if !heartbeat.is_from_leader {
            return self.cluster.count("heartbeats answered by the deposed", 1);
        }
        for &index in &self.assigned {
            let ownership = self.ownerships.entry(index).or_insert(Ownership {
                member: self.number,
                generation: self.generation,
                during: self.cluster.now()..self.lapses,
            });
            ownership.during.end = self.lapses;
        }
        let lease = (self.assigned.iter().copied().collect(), self.lapses);
        self.group.leases.borrow_mut().insert(self.number, lease);
    }

    /// Says whether the offsets came.
    pub async fn fetch(&mut self, as_member: bool) -> bool {
        let topic = OffsetFetchRequestTopics::default()
            .with_name(topic_name())
            .with_partition_indexes(PARTITIONS.into());
        let mut request = OffsetFetchRequestGroup::default()
            .with_group_id(self.group_id())
            .with_topics(Some(vec![topic]));
        if as_member && self.group.protocol == Protocol::Consumer {
            (request.member_id, request.member_epoch) = (Some(self.id.clone()), self.generation);
        }
        let answer = self
            .ask((9, Request::FetchOffsets(request)), REQUEST_TIMEOUT)
            .await;
        let Some(Answer {
            response: Response::FetchOffsets(response),
            sent,
            ..
        }) = answer
        else {
            return false;
        };
        if self.error(response.error_code).is_some() {
            return false;
        }
        self.cluster.count("offset fetches", 1);
        for fetched in &response.topics[0].partitions {
            let offset = Some(fetched.committed_offset).filter(|offset| *offset != -1);
            self.group
                .history
                .borrow_mut()
                .fetched(fetched.partition_index, sent, offset);
        }
        true
    }

    pub async fn commit(&mut self) {
        if self.started.is_empty() {
            return;
        }
        self.group.last_offset.update(|offset| offset + 1);
        let (offset, sent) = (self.group.last_offset.get(), self.cluster.now());
        let partitions = self.started.iter().map(|&index| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(index)
                .with_committed_offset(offset)
        });
        let topic = OffsetCommitRequestTopic::default()
            .with_name(topic_name())
            .with_partitions(partitions.collect());
        let request = OffsetCommitRequest::default()
            .with_group_id(self.group_id())
            .with_member_id(self.id.clone())
            .with_generation_id_or_member_epoch(self.generation)
            .with_topics(vec![topic]);
        let answer = self
            .ask((9, Request::Commit(request)), REQUEST_TIMEOUT)
            .await;
        let error = match answer.map(|answer| answer.response) {
            Some(Response::Commit(it)) => self.error(it.topics[0].partitions[0].error_code),
            _ => Some(Code::RequestTimedOut),
        };
        let (what, outcome) = match error {
            None => (
                "commits acknowledged",
                CommitOutcome::Acknowledged(self.cluster.now()),
            ),
            Some(Code::UnknownMemberId | Code::IllegalGeneration | Code::StaleMemberEpoch) => {
                ("commits fenced", CommitOutcome::Refused)
            }
            Some(Code::RequestTimedOut | Code::NotCoordinator) => {
                ("commits of unknown outcome", CommitOutcome::Unknown)
            }
            Some(_) => ("commits put off", CommitOutcome::Refused),
        };
        self.cluster.count(what, 1);
        let (member, generation) = (self.number, self.generation);
        let commit = Commit {
            member,
            generation,
            offset,
            sent,
            outcome,
        };
        self.cluster
            .note(format_args!("partitions {:?}: {commit:?}", self.started));
        for &index in &self.started {
            self.group.history.borrow_mut().committed(index, commit);
            if error.is_none() {
                self.group
                    .last_commits
                    .borrow_mut()
                    .insert(index, (member, sent));
            }
        }
    }

    /// Reads an error code, and forgets the coordinator if it says to.
    pub fn error(&mut self, code: i16) -> Option<Code> {
        let error = Code::try_from_code(code);
        if matches!(
            error,
            Some(Code::NotCoordinator | Code::CoordinatorNotAvailable)
        ) {
            self.coordinator = None;
        }
        error
    }

    /// Gives `None` if there is no coordinator or no answer in time.
    pub async fn ask(&mut self, request: (i16, Request), timeout: Duration) -> Option<Answer> {
        let cluster = self.cluster.clone();
        // FindCoordinator has no epoch, so a member can be sent back to an earlier coordinator.
        let node = self.coordinator.take().or_else(|| {
            let asked = cluster.rng().usize(..cluster.nodes.len());
            partition_in(&*cluster.nodes[asked].image()?, OFFSETS)?.leader
        });
        let node = node.filter(|node| !cluster.node(*node).refuses_connections())?;
        let answer = cluster
            .within(timeout, self.send(node, request))
            .await?
            .ok()?;
        cluster.note(format_args!(
            "member {} at {node}: {:?}",
            self.number, answer.response
        ));
        self.coordinator = Some(node);
        Some(answer)
    }

    fn send(&self, node: NodeId, request: (i16, Request)) -> oneshot::Receiver<Answer> {
        let ((reply, answer), address) = (oneshot::channel(), self.address());
        let (sent, last_handled) = (self.cluster.now(), self.last_handled.clone());
        let submit = move |cluster: &Rc<Cluster>, serving: &Serving| {
            // Of the requests that a member has given up on, only commits overtake its later ones.
            if sent < last_handled.get() && !matches!(request.1, Request::Commit(_)) {
                return;
            }
            last_handled.update(|last| last.max(sent));
            let epoch = cluster.replica(OFFSETS, node).map(|it| it.leader_epoch());
            let is_from_leader = epoch == Some(cluster.committed(OFFSETS).leader_epoch);
            let (version, request) = request;
            let response = exchange(&serving.accept(cluster), version, request);
            let cluster = cluster.clone();
            cluster.clone().spawn(async move {
                if let Some(response) = response.await
                    && let (delay, true) = cluster.transit(node, address, Lane::Answers)
                {
                    let answer = Answer {
                        response,
                        sent,
                        is_from_leader,
                    };
                    cluster.after(delay, |_| drop(reply.send(answer)));
                }
            });
        };
        match self.cluster.transit(address, node, Lane::Live) {
            (delay, true) => self.cluster.after(delay, move |cluster| {
                cluster.on_node(node, submit);
            }),
            (_, false) => self.cluster.after(REQUEST_TIMEOUT, |_| drop(submit)),
        }
        answer
    }

    pub fn group_id(&self) -> GroupId {
        GroupId(self.group.id.into())
    }

    fn address(&self) -> NodeId {
        NodeId(self.number as i32)
    }
}

pub(super) fn topic_name() -> TopicName {
    TopicName(TOPIC.into())
}
