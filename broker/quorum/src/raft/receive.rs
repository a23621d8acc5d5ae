//! Hands the Raft messages of other voters to this node's Raft.

use std::sync::Arc;
use std::time::Duration;

use openraft::raft::{AppendEntriesRequest, AppendResult};
use tokio::time::timeout;

use super::voter::Voter;
use crate::rpc::messages::{RaftMessage, Refusal, ResponseBody};
use crate::store::file::RESERVE_BYTES;
use crate::store::format::Quorum;
use crate::store::state_machine::Snapshot;

/// How long a heartbeat's answer waits for this node's disk.
const HEARTBEAT_DISK_WAIT: Duration = Duration::from_millis(20);

impl Voter {
    /// Acts on a message that took `bytes` on the wire. `None` if Raft has stopped.
    pub(crate) async fn receive(
        self: &Arc<Self>,
        message: RaftMessage,
        bytes: u64,
    ) -> Option<ResponseBody> {
        // On the disk the message takes less than twice `bytes`. Without that much room it is
        // refused, since falling behind is better than a failed write.
        let room = 2 * bytes + RESERVE_BYTES / 512;
        let raft = &self.raft;
        Some(match message {
            RaftMessage::Append(append) if append.entries.is_empty() => {
                ResponseBody::Appended(self.heartbeat(append).await?.map_err(Into::into))
            }
            RaftMessage::Append(append) if self.log.make_room(room).await.ok()? => {
                ResponseBody::Appended(raft.append_entries(append).await.ok()?.map_err(Into::into))
            }
            RaftMessage::Snapshot(vote, meta, snapshot) if self.log.disk_has(2 * room) => {
                let install = raft.install_full_snapshot(vote, Snapshot { meta, snapshot });
                ResponseBody::Installed(install.await.ok()?)
            }
            RaftMessage::Append(_) | RaftMessage::Snapshot(..) => {
                ResponseBody::Refused(Refusal::DiskFull)
            }
            RaftMessage::PreVote(request) => {
                ResponseBody::Voted(raft.pre_vote(request).await.ok()?)
            }
            RaftMessage::Vote(request) => ResponseBody::Voted(raft.vote(request).await.ok()?),
            RaftMessage::Transfer(request) => {
                ResponseBody::Transferred(raft.handle_transfer_leader(request).await.ok()?)
            }
        })
    }

    /// Raft answers a heartbeat only after every sync in progress, so a slow disk would look like
    /// a lost voter. So if Raft is slow, and all that the answer would claim is already
    /// synced, this answers in its place.
    async fn heartbeat(
        self: &Arc<Self>,
        request: AppendEntriesRequest<Quorum>,
    ) -> Option<AppendResult<Quorum>> {
        let vote = request.vote;
        let previous = request.prev_log_id;
        let voter = self.clone();
        let mut answer = tokio::spawn(async move { voter.raft.append_entries(request).await });
        match timeout(HEARTBEAT_DISK_WAIT, &mut answer).await {
            Ok(answer) => answer.ok()?.ok(),
            Err(_) if self.log.has_synced(vote, previous) => Some(Ok(previous)),
            Err(_) => answer.await.ok()?.ok(),
        }
    }
}
