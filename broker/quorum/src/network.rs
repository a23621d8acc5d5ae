//! Carries Raft's messages to other voters, and hands theirs to Raft.
//!
//! Raft opens a client each for heartbeats, entries and snapshots, and each has its own
//! connection, so that a heartbeat never queues behind data.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{AnyError, RaftNetworkFactory, RaftNetworkV2};
use penstock_config::Address;
use tokio::time::timeout;

use super::file::RESERVE_BYTES;
use super::link::{Holdings, Link};
use super::machine::{Snapshot, SnapshotData};
use super::types::{Quorum, Vote, VoterId};
use super::voter::Voter;
use super::wire::{Answer, Question, RaftMessage, Refusal};

/// Long enough for a slow disk: giving up would only send the same bytes again.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a heartbeat's answer waits for this node's disk.
const HEARTBEAT_PATIENCE: Duration = Duration::from_millis(20);

pub(super) struct Network {
    pub holdings: Holdings,
    /// The settings' addresses, which count before the log's, so that voters can move.
    pub listed: BTreeMap<i32, Address>,
}

impl RaftNetworkFactory<Quorum> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: VoterId, logged: &Address) -> Peer {
        let address = self.listed.get(&id.node.0).unwrap_or(logged);
        let link = Link::new(address.clone(), self.holdings.clone());
        Peer { id, link }
    }
}

pub(super) struct Peer {
    id: VoterId,
    link: Link,
}

/// Sends a message, and takes the one kind of answer that it can have.
macro_rules! call {
    ($peer:expr, $message:expr, $limit:expr, $answer:path) => {
        match $peer
            .link
            .call(Question::Raft($peer.id, $message), $limit)
            .await
        {
            Ok($answer(response)) => Ok(response),
            Ok(Answer::Refused(refusal)) => Err(unreachable(refusal).into()),
            Ok(_) => Err(unreachable("it answered another question").into()),
            Err(error) => Err(unreachable(error).into()),
        }
    };
}

fn unreachable(reason: impl Display) -> Unreachable<Quorum> {
    Unreachable::new(&AnyError::error(reason))
}

impl RaftNetworkV2<Quorum> for Peer {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Quorum>,
        _: RPCOption,
    ) -> Result<AppendResult<Quorum>, RPCError<Quorum>> {
        let message = RaftMessage::Append(request);
        call!(self, message, CALL_TIMEOUT, Answer::Appended)
            .map(|answer| answer.map_err(Into::into))
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Quorum>,
        _: RPCOption,
    ) -> Result<VoteResponse<Quorum>, RPCError<Quorum>> {
        call!(
            self,
            RaftMessage::PreVote(request),
            CALL_TIMEOUT,
            Answer::Voted
        )
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Quorum>,
        _: RPCOption,
    ) -> Result<VoteResponse<Quorum>, RPCError<Quorum>> {
        call!(
            self,
            RaftMessage::Vote(request),
            CALL_TIMEOUT,
            Answer::Voted
        )
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Quorum>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Quorum>, RPCError<Quorum>> {
        call!(
            self,
            RaftMessage::Transfer(request),
            CALL_TIMEOUT,
            Answer::Transferred
        )
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        Snapshot { meta, snapshot }: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Quorum>, StreamingError<Quorum>> {
        let message = RaftMessage::Snapshot(vote, meta, snapshot);
        tokio::select! {
            closed = cancel => Err(closed.into()),
            result = async { call!(self, message, SNAPSHOT_TIMEOUT, Answer::Installed) } => result,
        }
    }
}

impl Voter {
    /// Acts on a message that took `bytes` on the wire. `None` if Raft has stopped.
    pub(super) async fn receive(
        self: &Arc<Self>,
        message: RaftMessage,
        bytes: u64,
    ) -> Option<Answer> {
        // Stored, it takes less than twice that. Falling behind is better than a failed write.
        let room = 2 * bytes + RESERVE_BYTES / 512;
        let raft = &self.raft;
        Some(match message {
            RaftMessage::Append(append) if append.entries.is_empty() => {
                Answer::Appended(self.heartbeat(append).await?.map_err(Into::into))
            }
            RaftMessage::Append(append) if self.log.make_room(room).await.ok()? => {
                Answer::Appended(raft.append_entries(append).await.ok()?.map_err(Into::into))
            }
            RaftMessage::Snapshot(vote, meta, snapshot) if self.log.disk_has(2 * room) => {
                let install = raft.install_full_snapshot(vote, Snapshot { meta, snapshot });
                Answer::Installed(install.await.ok()?)
            }
            RaftMessage::Append(_) | RaftMessage::Snapshot(..) => {
                Answer::Refused(Refusal::DiskFull)
            }
            RaftMessage::PreVote(request) => Answer::Voted(raft.pre_vote(request).await.ok()?),
            RaftMessage::Vote(request) => Answer::Voted(raft.vote(request).await.ok()?),
            RaftMessage::Transfer(request) => {
                Answer::Transferred(raft.handle_transfer_leader(request).await.ok()?)
            }
        })
    }

    /// Raft answers a heartbeat only after every sync in progress, so a slow disk would look like
    /// a lost voter. All that the answer claims is often on the disk already.
    async fn heartbeat(
        self: &Arc<Self>,
        request: AppendEntriesRequest<Quorum>,
    ) -> Option<AppendResult<Quorum>> {
        let (vote, previous, voter) = (request.vote, request.prev_log_id, self.clone());
        let mut answer = tokio::spawn(async move { voter.raft.append_entries(request).await });
        match timeout(HEARTBEAT_PATIENCE, &mut answer).await {
            Ok(answer) => answer.ok()?.ok(),
            Err(_) if self.log.has_synced(vote, previous) => Some(Ok(previous)),
            Err(_) => answer.await.ok()?.ok(),
        }
    }
}
