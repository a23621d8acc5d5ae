//! Takes this node's commands to the leader, in order and in batches, and answers their submitters.
//!
//! A command is sent again only when it is known to be in no log, so none is applied twice.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use penstock_metadata::{Command, Outcome};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::error::ControllerError;
use crate::node::{Leader, Node, QUORUM_TIMEOUT, RETRY_PAUSE};
use crate::reply::Reply;
use crate::rpc::link::CallError;
use crate::rpc::messages::{RequestBody, ResponseBody, SubmitResult};
use crate::store::batch::batch_len;

const MAX_BATCH: usize = 256;
/// How long a leader that has been replaced has to finish answering.
const GRACE: Duration = Duration::from_millis(250);

pub(crate) struct Submission {
    pub command: Command,
    /// Closed once the submitter has been told that the quorum is unavailable.
    pub result: oneshot::Sender<SubmitResult>,
}

impl Node {
    /// Replies to a submitter once its command has failed, has timed out, or is in a published
    /// image.
    pub(crate) async fn reply_when_decided(
        self: Arc<Self>,
        result: oneshot::Receiver<SubmitResult>,
        reply: Reply<(Outcome, u64)>,
    ) {
        let decided = self.with_timeout(async {
            match result.await {
                Ok(SubmitResult::Applied { outcome, index }) => {
                    let mut published = self.published.subscribe();
                    let version = published.wait_for(|version| *version >= index).await;
                    Ok((outcome, *version.expect("the node has the sender")))
                }
                Ok(SubmitResult::DiskFull) => Err(ControllerError::DiskFull),
                Ok(SubmitResult::NeedsLevel(level)) => Err(ControllerError::NeedsLevel(level)),
                _ => Err(ControllerError::Unavailable),
            }
        });
        reply.send(decided.await.unwrap_or(Err(ControllerError::Unavailable)));
    }

    pub(crate) async fn forward(self: Arc<Self>, mut inbox: UnboundedReceiver<Submission>) {
        let mut queue = VecDeque::new();
        loop {
            if queue.is_empty() {
                let Some(first) = inbox.recv().await else {
                    return;
                };
                queue.push_back(first);
            }
            let leader = self.with_timeout(self.leader()).await;
            queue.extend(std::iter::from_fn(|| inbox.try_recv().ok()));
            queue.retain(|submission| !submission.result.is_closed());
            let Some(leader) = leader.filter(|_| !queue.is_empty()) else {
                continue;
            };
            let count = batch_len(queue.iter().take(MAX_BATCH).map(|one| &one.command));
            let batch: Vec<_> = queue.drain(..count).collect();
            let commands = batch.iter().map(|one| one.command.clone()).collect();
            let results = self.send(&leader, commands).await;
            let mut again = Vec::new();
            for (submission, result) in batch.into_iter().zip(results) {
                match result {
                    SubmitResult::NotLogged => again.push(submission),
                    result => drop(submission.result.send(result)),
                }
            }
            if !again.is_empty() {
                queue = again.into_iter().chain(queue).collect();
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    async fn send(&self, leader: &Leader, commands: Vec<Command>) -> Vec<SubmitResult> {
        let count = commands.len();
        let replaced = async {
            self.leader_replaced(leader).await;
            sleep(GRACE).await;
        };
        let body = RequestBody::Submit(commands);
        let answer = tokio::select! {
            answer = self.call_leader(leader, body, QUORUM_TIMEOUT) => answer,
            () = replaced => Err(CallError::Unanswered),
        };
        match answer {
            Ok(ResponseBody::Submitted(results)) => results,
            Ok(ResponseBody::Refused(_)) | Err(CallError::NotSent(_)) => {
                vec![SubmitResult::NotLogged; count]
            }
            Ok(_) | Err(CallError::Unanswered) => vec![SubmitResult::Unknown; count],
        }
    }
}
