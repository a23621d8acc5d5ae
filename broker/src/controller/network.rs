//! The network of a quorum with one voter, in which no other node can be reached.

use openraft::{
    AnyError, EmptyNode, RaftNetworkFactory, RaftNetworkV2,
    errors::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::RPCOption,
    raft::{
        AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse,
    },
};

use super::{
    machine::{Snapshot, SnapshotData},
    types::{Quorum, Vote, VoterId},
};

pub(super) struct NoPeers;

fn no_route() -> Unreachable<Quorum> {
    Unreachable::new(&AnyError::error("this node has no peers"))
}

impl RaftNetworkFactory<Quorum> for NoPeers {
    type Network = NoPeers;

    async fn new_client(&mut self, _: VoterId, _: &EmptyNode) -> NoPeers {
        NoPeers
    }
}

impl RaftNetworkV2<Quorum> for NoPeers {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        _: AppendEntriesRequest<Quorum>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Quorum>, RPCError<Quorum>> {
        Err(no_route().into())
    }

    async fn vote(
        &mut self,
        _: VoteRequest<Quorum>,
        _: RPCOption,
    ) -> Result<VoteResponse<Quorum>, RPCError<Quorum>> {
        Err(no_route().into())
    }

    async fn full_snapshot(
        &mut self,
        _: Vote,
        _: Snapshot,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Quorum>, StreamingError<Quorum>> {
        Err(no_route().into())
    }
}
