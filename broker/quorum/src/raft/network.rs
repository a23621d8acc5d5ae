//! Carries Raft's messages to other voters.
//!
//! Raft opens a client each for heartbeats, entries and snapshots, and each has its own
//! connection, so that a heartbeat never queues behind data.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{AnyError, RaftNetworkFactory, RaftNetworkV2};
use penstock_config::Address;

use crate::local_state::LocalState;
use crate::rpc::link::Link;
use crate::rpc::messages::{RaftMessage, RequestBody, ResponseBody};
use crate::store::format::{Quorum, Vote, VoterId};
use crate::store::state_machine::{Snapshot, SnapshotData};

/// Long enough for a slow disk: giving up would only send the same bytes again.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Network {
    pub local: LocalState,
    /// The addresses in the settings. They override those in the log, so that voters can move.
    pub listed: BTreeMap<i32, Address>,
}

impl RaftNetworkFactory<Quorum> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: VoterId, logged: &Address) -> Peer {
        let address = self.listed.get(&id.node.0).unwrap_or(logged);
        let link = Link::new(address.clone(), self.local.clone());
        Peer { id, link }
    }
}

pub(crate) struct Peer {
    id: VoterId,
    link: Link,
}

/// Sends a message, and takes the one kind of answer that it can have.
macro_rules! call {
    ($peer:expr, $message:expr, $limit:expr, $answer:path) => {
        match $peer
            .link
            .call(RequestBody::Raft($peer.id, $message), $limit)
            .await
        {
            Ok($answer(response)) => Ok(response),
            Ok(ResponseBody::Refused(refusal)) => Err(unreachable(refusal).into()),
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
        call!(self, message, CALL_TIMEOUT, ResponseBody::Appended)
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
            ResponseBody::Voted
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
            ResponseBody::Voted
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
            ResponseBody::Transferred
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
        let install = async { call!(self, message, SNAPSHOT_TIMEOUT, ResponseBody::Installed) };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            result = install => result,
        }
    }
}
