//! How other threads reach the controller's thread.

use std::pin::Pin;
use std::sync::Arc;

use penstock_metadata::{Command, NodeId, Outcome};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use crate::error::ControllerError;
use crate::membership::heartbeat::Heartbeats;
use crate::node::Node;
use crate::reply::Reply;
use crate::rpc::messages::{AdminRequest, AdminResult};
use crate::status::QuorumStatus;

/// Submits commands from any thread.
#[derive(Clone, Debug)]
pub struct ControllerHandle(pub(crate) UnboundedSender<Message>);

impl ControllerHandle {
    /// Queues `command` without blocking; the caller bounds how many it has waiting.
    ///
    /// `done` is called exactly once, with the outcome and the version of an image that includes
    /// it and that `on_image` has already had. It runs on the controller's thread, or inside this
    /// call if the controller has stopped. Except on a lone node, it is called within about five
    /// seconds. The command is applied at most once.
    pub fn submit(
        &self,
        command: Command,
        done: impl FnOnce(Result<(Outcome, u64), ControllerError>) + Send + 'static,
    ) {
        // If the controller has stopped, the `Reply` is dropped, which calls `done`.
        let _ = self.0.send(Message::Submit(command, Reply::new(done)));
    }

    /// Sends this registration's heartbeats, in place of any earlier one's, whenever `healthy`
    /// holds. That runs on the controller's thread and must not block. A lone node sends none, and
    /// is never fenced.
    pub fn start_heartbeats(
        &self,
        node: NodeId,
        broker_epoch: i64,
        healthy: impl Fn() -> bool + Send + 'static,
    ) {
        let _ = self.0.send(Message::Heartbeats(Heartbeats {
            node,
            epoch: broker_epoch,
            healthy: Box::new(healthy),
        }));
    }

    /// Takes `request` to the quorum's leader, which answers with the state of the quorum after
    /// it. `done` is called as by `submit`.
    pub fn consult(
        &self,
        request: AdminRequest,
        done: impl FnOnce(Result<AdminResult, ControllerError>) + Send + 'static,
    ) {
        let reply: Reply<AdminResult> = Reply::new(done);
        let task: Task = Box::new(move |node| {
            Box::pin(async move {
                let result = node.with_timeout(node.send_admin(request)).await;
                reply.send(result.unwrap_or(Err(ControllerError::Unavailable)));
            })
        });
        let _ = self.0.send(Message::Task(task));
    }

    /// Asks what this node knows of the quorum. `answer` is dropped if the controller has stopped.
    pub fn quorum_status(&self, answer: oneshot::Sender<QuorumStatus>) {
        let _ = self.0.send(Message::Task(Box::new(move |node| {
            Box::pin(async move { drop(answer.send(node.quorum_status())) })
        })));
    }
}

/// Work that the controller's thread spawns, and finishes before it stops.
pub(crate) type Task =
    Box<dyn FnOnce(Arc<Node>) -> Pin<Box<dyn Future<Output = ()> + Send>> + Send>;

/// Lets a test look at the node, or hold up its thread.
#[cfg(test)]
pub(crate) type Visit = Box<dyn FnOnce(&Node) + Send>;

pub(crate) enum Message {
    Task(Task),
    Heartbeats(Heartbeats),
    #[cfg(test)]
    Visit(Visit),
    Submit(Command, Reply<(Outcome, u64)>),
    Stop,
}
