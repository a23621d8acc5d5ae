//! What an operator asks of the quorum itself: how it stands, and to add or remove a voter.
//!
//! Any node takes such a petition to the leader, and repeats it until there is a verdict. So each
//! step of one can be repeated, by the next leader too. A removal is first committed to the
//! metadata, which keeps the node from voting again just by restarting.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::{ChangeMembers, Instant};
use penstock_config::Address;
use penstock_metadata::{Command, NodeId};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use uuid::Uuid;

use super::join::RETRY_PAUSE;
use super::node::{Node, QUORUM_TIMEOUT};
use super::route::NoStatus;
use super::types::VoterId;
use super::voter::Voter;
use super::wire::{Answer, Applicant, Fate, Question, Refusal, Status};
use super::{ControllerError, ControllerHandle, Message};

/// Work for the controller's thread.
pub(super) type Errand =
    Box<dyn FnOnce(Arc<Node>) -> Pin<Box<dyn Future<Output = ()> + Send>> + Send>;

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Petition {
    /// Asks only how the quorum stands, which every verdict says.
    Describe,
    AddVoter(VoterId),
    RemoveVoter(VoterId),
}

pub(super) type Verdict = Result<QuorumState, VoterRefusal>;

/// The quorum as its leader sees it, having just heard from a majority.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QuorumState {
    pub leader: NodeId,
    pub term: u64,
    /// An image of this version has all that is committed.
    pub version: u64,
    pub voters: Vec<Member>,
    /// Controllers without a vote, and brokers that aren't controllers.
    pub observers: Vec<Member>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub node: NodeId,
    pub directory_id: Uuid,
    /// Its controller listener, if it has one.
    pub address: Option<Address>,
    /// The last entry that it is known to have.
    pub version: Option<u64>,
    /// How long ago the leader last heard from it.
    pub silence: Option<Duration>,
}

/// Why the voters weren't changed. The text is meant for the client.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum VoterRefusal {
    #[error("No controller with this id and directory id is running and observing the quorum.")]
    NotObserving,
    #[error("The voters left would not have a running majority.")]
    NoMajority,
}

/// A callback that is answered `Stopped` if it is dropped unanswered.
struct Waiter<F: FnOnce(Result<Verdict, ControllerError>)>(Option<F>);

impl<F: FnOnce(Result<Verdict, ControllerError>)> Waiter<F> {
    fn answer(&mut self, answer: Result<Verdict, ControllerError>) {
        if let Some(done) = self.0.take() {
            done(answer);
        }
    }
}

impl<F: FnOnce(Result<Verdict, ControllerError>)> Drop for Waiter<F> {
    fn drop(&mut self) {
        self.answer(Err(ControllerError::Stopped));
    }
}

impl ControllerHandle {
    /// Asks the leader how the quorum stands, after it has made the controller with this node id
    /// and directory id a voter or not, if `change` is given. `done` is called as by `submit`.
    pub fn consult(
        &self,
        change: Option<(NodeId, Uuid, bool)>,
        done: impl FnOnce(Result<Verdict, ControllerError>) + Send + 'static,
    ) {
        let petition = match change {
            None => Petition::Describe,
            Some((node, directory, true)) => Petition::AddVoter(VoterId { node, directory }),
            Some((node, directory, false)) => Petition::RemoveVoter(VoterId { node, directory }),
        };
        let mut waiter = Waiter(Some(done));
        let errand: Errand = Box::new(move |node| {
            Box::pin(async move {
                let verdict = node.in_time(node.petition(petition)).await;
                waiter.answer(verdict.unwrap_or(Err(ControllerError::Unavailable)));
            })
        });
        let _ = self.0.send(Message::Errand(errand));
    }
}

impl Node {
    async fn petition(&self, petition: Petition) -> Result<Verdict, ControllerError> {
        loop {
            let (leader, question) = (self.leader().await, Question::Petition(petition.clone()));
            let answer = tokio::select! {
                answer = self.ask(&leader, question, QUORUM_TIMEOUT) => answer,
                () = self.replacement_of(&leader) => continue,
            };
            match answer {
                Ok(Answer::Verdict(verdict)) => return Ok(verdict),
                Ok(Answer::Refused(Refusal::DiskFull)) => return Err(ControllerError::DiskFull),
                _ => sleep(RETRY_PAUSE).await,
            }
        }
    }

    /// On the leader: takes a petition a step on, and gives the verdict if that was the last.
    pub(super) async fn judge(
        &self,
        voter: &Voter,
        petition: Petition,
    ) -> Result<Verdict, Refusal> {
        voter
            .barrier(&self.holdings, self.settings.cluster_id.as_deref())
            .await?;
        let outcome = match petition {
            Petition::Describe => Ok(()),
            Petition::AddVoter(id) => self.add_voter(voter, id).await?,
            Petition::RemoveVoter(id) => self.remove_voter(voter, id).await?,
        };
        Ok(outcome.map(|()| self.quorum_state(voter)))
    }

    async fn add_voter(
        &self,
        voter: &Voter,
        id: VoterId,
    ) -> Result<Result<(), VoterRefusal>, Refusal> {
        let _one_at_a_time = voter.admitting.lock().await;
        let members = voter.metrics().membership_config;
        let address = match members.membership().get_node(&id) {
            Some(address) if self.is_running(id, address).await => address.clone(),
            _ => return Ok(Err(VoterRefusal::NotObserving)),
        };
        self.set_dismissed(voter, id, false).await?;
        let applicant = Applicant {
            id,
            address,
            asks_to_vote: true,
        };
        voter.admit(self, applicant).await.map(Ok)
    }

    async fn remove_voter(
        &self,
        voter: &Voter,
        id: VoterId,
    ) -> Result<Result<(), VoterRefusal>, Refusal> {
        let _one_at_a_time = voter.admitting.lock().await;
        voter.finish_change().await?;
        let mut kept = voter.voters();
        let Some(address) = kept.remove(&id) else {
            return Ok(Ok(()));
        };
        let mut asking = Vec::new();
        for (other, there) in &kept {
            asking.push(self.is_running(*other, there));
        }
        let running = join_all(asking).await.into_iter().filter(|runs| *runs);
        if running.count() * 2 <= kept.len() {
            return Ok(Err(VoterRefusal::NoMajority));
        }
        if id == self.id {
            voter.hand_over().await;
            return Err(Refusal::NotLeader);
        }
        self.set_dismissed(voter, id, true).await?;
        voter.demote_all_but(kept.into_keys().collect()).await?;
        tracing::info!("node {} is no longer a voter", id.node);
        // One that may only be cut off stays a learner. One that has stopped joins again if it starts.
        let status = self.link(&address).status().await;
        if matches!(status, Err(NoStatus::Call(error)) if error.is_refused()) {
            voter
                .change(ChangeMembers::RemoveNodes(BTreeSet::from([id])))
                .await?;
        }
        Ok(Ok(()))
    }

    async fn is_running(&self, id: VoterId, address: &Address) -> bool {
        let can_vote = |status: Status| status.id == id && status.disk.can_vote();
        id == self.id || self.link(address).status().await.is_ok_and(can_vote)
    }

    async fn set_dismissed(
        &self,
        voter: &Voter,
        id: VoterId,
        is_dismissed: bool,
    ) -> Result<(), Refusal> {
        if self.holdings.image().dismissed.contains(&id.directory) == is_dismissed {
            return Ok(());
        }
        let command = Command::SetDismissed {
            directory_id: id.directory,
            is_dismissed,
        };
        match voter.commit(vec![command]).await[..] {
            [Fate::Applied(..)] => Ok(()),
            [Fate::DiskFull] => Err(Refusal::DiskFull),
            _ => Err(Refusal::NotLeader),
        }
    }

    fn quorum_state(&self, voter: &Voter) -> QuorumState {
        let (now, image, listed) = (voter.metrics(), self.holdings.image(), voter.voters());
        let members = now.membership_config.membership();
        let controller = |id: VoterId| {
            let matched = now.replication.as_ref().and_then(|all| *all.get(&id)?);
            let heard = now.heartbeat.as_ref().and_then(|all| *all.get(&id)?);
            let (version, silence) = if id == self.id {
                (
                    now.last_log_index.max(Some(image.version)),
                    Some(Duration::ZERO),
                )
            } else {
                (matched.map(|id| id.index), heard.map(|at| at.elapsed()))
            };
            let address = listed.get(&id).or(members.get_node(&id));
            Member {
                node: id.node,
                directory_id: id.directory,
                address: address.filter(|address| address.port != 0).cloned(),
                version,
                silence,
            }
        };
        let heard = self.heard.lock().expect("no holder panics");
        let is_controller = |node: &NodeId| members.nodes().any(|(id, _)| id.node == *node);
        let brokers = image
            .brokers
            .iter()
            .filter(|(node, _)| !is_controller(node));
        let brokers = brokers.map(|(node, broker)| Member {
            node: *node,
            directory_id: broker.directory_id,
            address: None,
            version: heard.get(node).map(|(_, version)| *version),
            silence: heard.get(node).map(|(at, _)| at.elapsed()),
        });
        QuorumState {
            leader: self.id.node,
            term: now.current_term,
            version: image.version,
            voters: members.voter_ids().map(controller).collect(),
            observers: members
                .non_write_voter_ids()
                .map(controller)
                .chain(brokers)
                .collect(),
        }
    }
}
