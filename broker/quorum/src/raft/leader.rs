//! What the quorum's leader does for other nodes: commit their commands, confirm that it leads, and
//! answer their fetches of the metadata.
//!
//! A command enters the log only when room for it is allocated, so a full disk refuses commands
//! and never fails a write. As the reserve runs down, topic creation is refused first and
//! registration last, which leaves room to start and to delete.
//!
//! A command that needs more than the cluster's feature level never enters the log.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use openraft::errors::ClientWriteError;
use openraft::{RaftLogReader, ReadPolicy};
use penstock_metadata::{AccessChange, Command, FeatureLevel, SecretBytes};
use tokio::time::timeout;

use super::voter::Voter;
use crate::local_state::LocalState;
use crate::membership::cluster_id;
use crate::rpc::messages::{Refusal, ResponseBody, SubmitResult};
use crate::store::batch::json_bytes;
use crate::store::file::RESERVE_BYTES;
use crate::store::format::Proposal;

/// An upper bound on what a log record adds to its command's JSON.
const RECORD_OVERHEAD_BYTES: u64 = 256;
const FETCH_WAIT: Duration = Duration::from_secs(1);
const PEER_SECRET_BYTES: usize = 32;
const ENTRIES_PER_FETCH: u64 = 256;

/// Counts a batch of commands in `Voter::pending_bytes` until they are written or given up.
struct PendingBytes<'a> {
    total: &'a AtomicU64,
    bytes: u64,
}

impl Drop for PendingBytes<'_> {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

impl Voter {
    /// Proposes each command once, in order. Without a majority this may never return.
    pub(crate) async fn commit(&self, commands: Vec<Command>) -> Vec<SubmitResult> {
        let required = commands.iter().map(Command::required_level).max();
        // A new leader may not yet have applied the entry that raised the level.
        if required > Some(self.level())
            && (self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await).is_err()
        {
            return vec![SubmitResult::NotLogged; commands.len()];
        }
        let mut results = vec![SubmitResult::DiskFull; commands.len()];
        let mut proposals = Vec::new();
        let mut positions = Vec::new();
        let total = &self.pending_bytes;
        let mut pending = PendingBytes { total, bytes: 0 };
        for (position, command) in commands.into_iter().enumerate() {
            if command.required_level() > self.level() {
                results[position] = SubmitResult::NeedsLevel(command.required_level());
                continue;
            }
            let bytes = json_bytes(&command) + RECORD_OVERHEAD_BYTES;
            let wanted = total.load(Ordering::Relaxed) + bytes + room_to_leave(&command);
            if self.log.make_room(wanted).await.unwrap_or(true) {
                total.fetch_add(bytes, Ordering::Relaxed);
                pending.bytes += bytes;
                proposals.push(Proposal::Command(command));
                positions.push(position);
                results[position] = SubmitResult::Unknown;
            }
        }
        if proposals.is_empty() {
            return results;
        } else if self.is_handing_over.load(Ordering::Relaxed) {
            return vec![SubmitResult::NotLogged; results.len()];
        }
        if let Ok(mut responses) = self
            .raft
            .client_write_many(proposals, Default::default())
            .await
        {
            for position in positions {
                results[position] = match responses.next().await {
                    Some(Ok(Ok(written))) => {
                        let outcome = written.response.expect("a command has an outcome");
                        SubmitResult::Applied {
                            outcome,
                            index: written.log_id.index,
                        }
                    }
                    Some(Ok(Err(ClientWriteError::ForwardToLeader(_)))) => SubmitResult::NotLogged,
                    // An entry that was cut here may still be committed by another leader.
                    Some(Ok(Err(_))) => SubmitResult::Unknown,
                    Some(Err(_)) | None => break,
                };
            }
        }
        results
    }

    fn level(&self) -> FeatureLevel {
        self.images.borrow().level
    }

    /// Confirms with a majority that this node leads, and returns a version that includes all
    /// that is committed. The first call gives the cluster its id, and its brokers' secret.
    pub(crate) async fn read_barrier(
        &self,
        local: &LocalState,
        given_id: Option<&str>,
    ) -> Result<u64, Refusal> {
        let confirmed = self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await;
        confirmed.map_err(|_| Refusal::NotLeader)?;
        if local.image().access.peer_secret.is_none() {
            let secret = SecretBytes(rand::random::<[u8; PEER_SECRET_BYTES]>().to_vec());
            let command = Command::ChangeAccess(vec![AccessChange::PeerSecret(secret)]);
            let written = self.raft.client_write(Proposal::Command(command)).await;
            written.map_err(|_| Refusal::NotLeader)?;
        }
        if local.image().cluster_id.is_empty() {
            let form = Proposal::FormCluster {
                id: cluster_id::generate(given_id),
                founders: self.voters().keys().map(|id| id.node).collect(),
            };
            let written = self.raft.client_write(form).await;
            written.map_err(|_| Refusal::NotLeader)?;
        }
        Ok(local.image().version)
    }

    /// What is committed after `version`: the entries if the log still has them, or else the image.
    pub(crate) async fn fetch(&self, local: &LocalState, version: Option<u64>) -> ResponseBody {
        let Some(next) = version.map(|version| version.saturating_add(1)) else {
            return ResponseBody::Image(local.image());
        };
        if timeout(FETCH_WAIT, local.wait_for_version(next))
            .await
            .is_err()
        {
            return ResponseBody::Entries(Vec::new());
        }
        let image = local.image();
        let end = (image.version + 1).min(next + ENTRIES_PER_FETCH);
        match self.log.clone().limited_get_log_entries(next, end).await {
            Ok(entries)
                if entries
                    .first()
                    .is_some_and(|first| first.log_id.index == next) =>
            {
                ResponseBody::Entries(entries)
            }
            _ => ResponseBody::Image(image),
        }
    }
}

/// How much of the log's reserve must remain after `command`.
fn room_to_leave(command: &Command) -> u64 {
    match command {
        Command::CreateTopics { .. } | Command::AddPartitions { .. } => RESERVE_BYTES / 2,
        Command::AllocateProducerIds => RESERVE_BYTES / 4,
        Command::DeleteTopics(_)
        | Command::ChangePartitions { .. }
        | Command::AlterConfigs(_)
        | Command::OrderPartitions(_) => RESERVE_BYTES / 16,
        _ => RESERVE_BYTES / 256,
    }
}
