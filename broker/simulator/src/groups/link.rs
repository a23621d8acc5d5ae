//! How a member finds its coordinator, and reaches it over the simulated network.

use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;
use kafka_protocol::ResponseError as Code;
use penstock_coordinator::group::Request;
use penstock_metadata::NodeId;
use penstock_replication::Lane;

use super::exchange::exchange;
use super::group::OFFSETS;
use super::member::{Answer, Member, REQUEST_TIMEOUT};
use crate::cluster::Cluster;
use crate::node::Serving;
use crate::quorum::partition_in;

impl Member {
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

    /// Sends a request to the coordinator. Returns `None` if none is found or no answer comes in
    /// time.
    pub async fn ask(
        &mut self,
        version: i16,
        request: Request,
        timeout: Duration,
    ) -> Option<Answer> {
        let cluster = self.cluster.clone();
        // FindCoordinator has no epoch, so a member can be sent back to an earlier coordinator.
        let node = self.coordinator.take().or_else(|| {
            let asked = cluster.rng().usize(..cluster.nodes.len());
            partition_in(&*cluster.nodes[asked].image()?, OFFSETS)?.leader
        });
        let node = node.filter(|node| !cluster.node(*node).refuses_connections())?;
        let answer = cluster
            .within(timeout, self.send(node, version, request))
            .await?
            .ok()?;
        cluster.trace(format_args!(
            "member {} at {node}: {:?}",
            self.number, answer.response
        ));
        self.coordinator = Some(node);
        Some(answer)
    }

    fn send(&self, node: NodeId, version: i16, request: Request) -> oneshot::Receiver<Answer> {
        let (reply, answer) = oneshot::channel();
        let address = self.address();
        let sent = self.cluster.now();
        let last_handled = self.last_handled.clone();
        let submit = move |cluster: &Rc<Cluster>, serving: &Serving| {
            // Of the requests that a member has given up on, only commits overtake its later ones.
            if sent < last_handled.get() && !matches!(request, Request::Commit(_)) {
                return;
            }
            last_handled.update(|last| last.max(sent));
            let epoch = cluster.replica(OFFSETS, node).map(|it| it.leader_epoch());
            let is_from_leader = epoch == Some(cluster.committed(OFFSETS).leader_epoch);
            let response = exchange(&serving.accept(cluster), version, request);
            let cluster = cluster.clone();
            cluster.clone().spawn(async move {
                if let Some(response) = response.await
                    && let Some(delay) = cluster.transit(node, address, Lane::Answers).arrival()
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
        match self.cluster.transit(address, node, Lane::Live).arrival() {
            Some(delay) => self.cluster.after(delay, move |cluster| {
                cluster.on_node(node, submit);
            }),
            None => self.cluster.after(REQUEST_TIMEOUT, |_| drop(submit)),
        }
        answer
    }
}
