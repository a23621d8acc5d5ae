//! What the tasks on the controller's thread share, and how a node answers a question.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use penstock_config::{Address, QuorumConfig};
use penstock_metadata::{Image, NodeId};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use super::founding::Callers;
use super::link::{CallError, Holdings, Link};
use super::liveness::Event;
use super::route::{Leader, Route};
use super::types::VoterId;
use super::voter::Voter;
use super::wire::{Answer, Applicant, Fate, Question, Refusal, Status};

/// How long a request waits for the quorum.
pub(super) const QUORUM_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Node {
    pub id: VoterId,
    /// Where other voters reach this one.
    pub address: Address,
    pub settings: QuorumConfig,
    pub holdings: Holdings,
    /// `None` on a broker that doesn't vote.
    pub voter: Option<Arc<Voter>>,
    pub route: watch::Sender<Route>,
    /// To every controller that this node has heard of.
    pub links: Mutex<BTreeMap<Address, Arc<Link>>>,
    pub callers: Mutex<Callers>,
    pub events: mpsc::Sender<Event>,
    /// The version of the last image that `on_image` has had.
    pub published: watch::Sender<u64>,
    /// Whether this node pulls the metadata from the leader: always if it doesn't vote, and
    /// otherwise while its disk may hold Raft up.
    pub is_pulling: watch::Sender<bool>,
    /// The last image that a voter pulled.
    pub pulled: watch::Sender<Arc<Image>>,
    /// When each broker's last heartbeat came here, and the version of its image.
    pub heard: Mutex<BTreeMap<NodeId, (Instant, u64)>>,
}

impl Node {
    pub(super) fn link(&self, address: &Address) -> Arc<Link> {
        let mut links = self.links.lock().expect("no holder panics");
        let new = || Arc::new(Link::new(address.clone(), self.holdings.clone()));
        links.entry(address.clone()).or_insert_with(new).clone()
    }

    /// The later of the image that Raft has applied here and the one that was pulled.
    pub(super) fn newest_image(&self) -> Arc<Image> {
        let pulled = self.pulled.borrow().clone();
        std::cmp::max_by_key(pulled, self.holdings.image(), |image| image.version)
    }

    /// Tells the task that judges liveness. Each kind of event recurs, or has a timeout behind it.
    pub(super) fn observe(&self, event: Event) {
        let _ = self.events.try_send(event);
    }

    pub(super) async fn ask(
        &self,
        leader: &Leader,
        question: Question,
        limit: Duration,
    ) -> Result<Answer, CallError> {
        match leader {
            Leader::Here => Ok(self.answer(question, 0).await),
            Leader::There(link) => link.call(question, limit).await,
        }
    }

    /// Gives up on `work` once the quorum has had its time. A lone node waits only for its own
    /// disk, and does so for as long as that takes.
    pub(super) async fn in_time<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        if self.settings.is_lone() {
            Some(work.await)
        } else {
            timeout(QUORUM_TIMEOUT, work).await.ok()
        }
    }

    /// Answers a question that took `bytes` on the wire.
    pub(super) async fn answer(&self, question: Question, bytes: u64) -> Answer {
        let not_leader = Answer::Refused(Refusal::NotLeader);
        let Some(voter) = &self.voter else {
            return not_leader;
        };
        match question {
            Question::Status | Question::StatusOf(_) => Answer::Status(self.status(voter)),
            Question::Raft(_, message) => voter.receive(message, bytes).await.unwrap_or(not_leader),
            _ if !voter.is_leader() => not_leader,
            Question::Join(controller) => match self.in_time(self.welcome(voter, controller)).await
            {
                Some(Ok(version)) => Answer::Joined(version),
                Some(Err(refusal)) => Answer::Refused(refusal),
                None => not_leader,
            },
            Question::Petition(petition) => match self.in_time(self.judge(voter, petition)).await {
                Some(Ok(verdict)) => Answer::Verdict(verdict),
                Some(Err(refusal)) => Answer::Refused(refusal),
                None => not_leader,
            },
            Question::Fetch(version) => voter.fetch(&self.holdings, version).await,
            Question::Submit(commands) => {
                let unknown = vec![Fate::Unknown; commands.len()];
                Answer::Submitted(
                    self.in_time(voter.commit(commands))
                        .await
                        .unwrap_or(unknown),
                )
            }
            Question::Heartbeat {
                node,
                epoch,
                version,
            } => {
                if self.holdings.image().brokers.contains_key(&node) {
                    let mut heard = self.heard.lock().expect("no holder panics");
                    heard.insert(node, (Instant::now(), version));
                }
                self.observe(Event::Heartbeat {
                    node,
                    epoch,
                    version,
                });
                Answer::Heard(self.settings.session_timeout)
            }
        }
    }

    async fn welcome(&self, voter: &Voter, controller: Option<Applicant>) -> Result<u64, Refusal> {
        voter
            .barrier(&self.holdings, self.settings.cluster_id.as_deref())
            .await?;
        if let Some(applicant) = controller {
            let _one_at_a_time = voter.admitting.lock().await;
            voter.admit(self, applicant).await?;
        }
        Ok(self.holdings.image().version)
    }

    pub(super) fn status(&self, voter: &Voter) -> Status {
        let voters = voter.voters().into_iter();
        let now = voter.metrics();
        Status {
            id: self.id,
            // The others start looking for the successor at once.
            leads: voter.leads() && !voter.is_yielding.load(Relaxed),
            term: now.current_term,
            last_index: now.last_log_index,
            disk: voter.disk(),
            is_empty: voter.log.is_empty() && self.holdings.lineage().cluster.is_none(),
            listed: self.settings.voters.keys().copied().collect(),
            voters: voters.map(|(id, address)| (id.node, address)).collect(),
        }
    }
}
