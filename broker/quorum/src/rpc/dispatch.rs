//! Passes each request to its handler, whether it came from another node or from this one.

use std::time::{Duration, Instant};

use super::link::CallError;
use super::messages::{JoinRequest, LevelOffer, Refusal, RequestBody, ResponseBody, SubmitResult};
use crate::membership::liveness::Event;
use crate::node::{LastHeartbeat, Leader, Node};
use crate::raft::voter::Voter;

impl Node {
    /// Sends a request to the leader, or handles it here if this node leads. `limit` applies only
    /// to a call to another node.
    pub(crate) async fn call_leader(
        &self,
        leader: &Leader,
        body: RequestBody,
        limit: Duration,
    ) -> Result<ResponseBody, CallError> {
        match leader {
            Leader::Here => Ok(self.handle_request(body, 0).await),
            Leader::There(link) => link.call(body, limit).await,
        }
    }

    /// Handles a request that took `bytes` on the wire.
    pub(crate) async fn handle_request(&self, body: RequestBody, bytes: u64) -> ResponseBody {
        let not_leader = ResponseBody::Refused(Refusal::NotLeader);
        let Some(voter) = &self.voter else {
            return not_leader;
        };
        match body {
            RequestBody::Status | RequestBody::StatusOf(_) => {
                ResponseBody::Status(self.status(voter))
            }
            RequestBody::Raft(_, message) => {
                voter.receive(message, bytes).await.unwrap_or(not_leader)
            }
            _ if !voter.is_leader() => not_leader,
            RequestBody::Join { offer, controller } => {
                let joining = self.handle_join(voter, offer, controller);
                match self.with_timeout(joining).await {
                    Some(Ok(version)) => ResponseBody::Joined(version),
                    Some(Err(refusal)) => ResponseBody::Refused(refusal),
                    None => not_leader,
                }
            }
            RequestBody::Admin(request) => {
                match self.with_timeout(self.handle_admin(voter, request)).await {
                    Some(Ok(result)) => ResponseBody::Admin(result),
                    Some(Err(refusal)) => ResponseBody::Refused(refusal),
                    None => not_leader,
                }
            }
            RequestBody::Fetch(version) => voter.fetch(&self.local, version).await,
            RequestBody::Submit(commands) => {
                let unknown = vec![SubmitResult::Unknown; commands.len()];
                ResponseBody::Submitted(
                    self.with_timeout(voter.commit(commands))
                        .await
                        .unwrap_or(unknown),
                )
            }
            RequestBody::Heartbeat {
                node,
                epoch,
                version,
            } => {
                if self.local.image().brokers.contains_key(&node) {
                    let mut heard = self.heard.lock().expect("no holder panics");
                    heard.insert(
                        node,
                        LastHeartbeat {
                            at: Instant::now(),
                            version,
                        },
                    );
                }
                self.observe(Event::Heartbeat {
                    node,
                    epoch,
                    version,
                });
                ResponseBody::Heartbeat(self.settings.session_timeout)
            }
        }
    }

    /// Records the caller's feature levels, admits it if it is a controller, and returns the
    /// version that it must catch up to.
    async fn handle_join(
        &self,
        voter: &Voter,
        offer: LevelOffer,
        controller: Option<JoinRequest>,
    ) -> Result<u64, Refusal> {
        voter
            .read_barrier(&self.local, self.settings.cluster_id.as_deref())
            .await?;
        self.record_offer(voter, offer).await?;
        if let Some(joining) = controller {
            let _one_at_a_time = voter.membership_lock.lock().await;
            voter.admit(self, joining).await?;
        }
        self.raise_level_if_due(voter).await;
        Ok(self.local.image().version)
    }
}
