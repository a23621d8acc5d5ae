//! Takes this node's commands to the leader, in order and in batches, and answers their submitters.
//!
//! A command is sent again only when it is known to be in no log, so none is applied twice.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use penstock_metadata::Command;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::join::RETRY_PAUSE;
use super::link::CallError;
use super::node::{Node, QUORUM_TIMEOUT};
use super::route::Leader;
use super::wire::{self, Answer, Fate, Question};
use super::{ControllerError, Reply};

const MAX_BATCH: usize = 256;
/// How long a leader that has been replaced has to finish answering.
const GRACE: Duration = Duration::from_millis(250);

pub(super) struct Submission {
    pub command: Command,
    /// Closed once the submitter has been told that the quorum is unavailable.
    pub fate: oneshot::Sender<Fate>,
}

impl Node {
    /// Answers a submitter, once its command has a fate or has had its time.
    pub(super) async fn conclude(self: Arc<Self>, fate: oneshot::Receiver<Fate>, reply: Reply) {
        let concluded = self.in_time(async {
            match fate.await {
                Ok(Fate::Applied(outcome, index)) => {
                    let mut published = self.published.subscribe();
                    let version = published.wait_for(|version| *version >= index).await;
                    Ok((outcome, *version.expect("the node has the sender")))
                }
                Ok(Fate::DiskFull) => Err(ControllerError::DiskFull),
                _ => Err(ControllerError::Unavailable),
            }
        });
        reply.send(concluded.await.unwrap_or(Err(ControllerError::Unavailable)));
    }

    pub(super) async fn forward(self: Arc<Self>, mut inbox: UnboundedReceiver<Submission>) {
        let mut queue = VecDeque::new();
        loop {
            if queue.is_empty() {
                let Some(first) = inbox.recv().await else {
                    return;
                };
                queue.push_back(first);
            }
            let leader = self.in_time(self.leader()).await;
            queue.extend(std::iter::from_fn(|| inbox.try_recv().ok()));
            queue.retain(|submission| !submission.fate.is_closed());
            let Some(leader) = leader.filter(|_| !queue.is_empty()) else {
                continue;
            };
            let count = wire::batch_len(queue.iter().take(MAX_BATCH).map(|one| &one.command));
            let batch: Vec<_> = queue.drain(..count).collect();
            let commands = batch.iter().map(|one| one.command.clone()).collect();
            let fates = self.send(&leader, commands).await;
            let mut again = Vec::new();
            for (submission, fate) in batch.into_iter().zip(fates) {
                match fate {
                    Fate::NotLogged => again.push(submission),
                    fate => drop(submission.fate.send(fate)),
                }
            }
            if !again.is_empty() {
                queue = again.into_iter().chain(queue).collect();
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    async fn send(&self, leader: &Leader, commands: Vec<Command>) -> Vec<Fate> {
        let count = commands.len();
        let replaced = async {
            self.replacement_of(leader).await;
            sleep(GRACE).await;
        };
        let answer = tokio::select! {
            answer = self.ask(leader, Question::Submit(commands), QUORUM_TIMEOUT) => answer,
            () = replaced => Err(CallError::Unanswered),
        };
        match answer {
            Ok(Answer::Submitted(fates)) => fates,
            Ok(Answer::Refused(_)) | Err(CallError::NotSent(_)) => vec![Fate::NotLogged; count],
            Ok(_) | Err(CallError::Unanswered) => vec![Fate::Unknown; count],
        }
    }
}
