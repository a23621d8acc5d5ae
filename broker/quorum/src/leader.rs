//! What the quorum's leader does for other nodes: commit commands, admit voters, and feed the
//! brokers that don't vote.
//!
//! A command enters the log only when room for it is allocated, so a full disk refuses commands
//! and never fails a write. As the reserve runs down, topic creation is refused first and
//! registration last, which leaves room to start and to delete.
//!
//! A controller becomes a learner first, and a voter once it has caught up. It then takes the
//! place of any earlier voter with its node id, unless that one still answers. One that was
//! removed from the voters, or doesn't ask to be one, stays a learner.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use openraft::errors::ClientWriteError;
use openraft::{ChangeMembers, RaftLogReader, ReadPolicy};
use penstock_config::Address;
use penstock_metadata::{AccessChange, Command, SecretBytes};
use tokio::time::timeout;

use super::cluster_id;
use super::file::RESERVE_BYTES;
use super::link::Holdings;
use super::node::Node;
use super::types::{Proposal, VoterId};
use super::voter::Voter;
use super::wire::{self, Answer, Applicant, Fate, Refusal};

/// More than a record adds to its command's JSON.
const RECORD_OVERHEAD_BYTES: u64 = 256;
const FETCH_WAIT: Duration = Duration::from_secs(1);
const PEER_SECRET_BYTES: usize = 32;
const ENTRIES_PER_FETCH: u64 = 256;

/// Room in the log, given back when the commands are written or given up.
struct Promise<'a> {
    total: &'a AtomicU64,
    bytes: u64,
}

impl Drop for Promise<'_> {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

impl Voter {
    /// Proposes each command once, in order. Without a majority this may never return.
    pub(super) async fn commit(&self, commands: Vec<Command>) -> Vec<Fate> {
        let mut fates = vec![Fate::DiskFull; commands.len()];
        let (mut proposals, mut places) = (Vec::new(), Vec::new());
        let total = &self.promised_bytes;
        let mut promise = Promise { total, bytes: 0 };
        for (place, command) in commands.into_iter().enumerate() {
            let bytes = wire::json_bytes(&command) + RECORD_OVERHEAD_BYTES;
            let wanted = total.load(Ordering::Relaxed) + bytes + room_to_leave(&command);
            if self.log.make_room(wanted).await.unwrap_or(true) {
                total.fetch_add(bytes, Ordering::Relaxed);
                promise.bytes += bytes;
                proposals.push(Proposal::Command(command));
                places.push(place);
                fates[place] = Fate::Unknown;
            }
        }
        if proposals.is_empty() {
            return fates;
        } else if self.is_yielding.load(Ordering::Relaxed) {
            return vec![Fate::NotLogged; fates.len()];
        }
        if let Ok(mut results) = self
            .raft
            .client_write_many(proposals, Default::default())
            .await
        {
            for place in places {
                fates[place] = match results.next().await {
                    Some(Ok(Ok(written))) => {
                        let outcome = written.response.expect("a command has an outcome");
                        Fate::Applied(outcome, written.log_id.index)
                    }
                    Some(Ok(Err(ClientWriteError::ForwardToLeader(_)))) => Fate::NotLogged,
                    // An entry that was cut here may still be committed by another leader.
                    Some(Ok(Err(_))) => Fate::Unknown,
                    Some(Err(_)) | None => break,
                };
            }
        }
        fates
    }

    /// Confirms with a majority that this node leads, and returns a version that includes all
    /// that is committed. The first call gives the cluster its id, and its brokers' secret.
    pub(super) async fn barrier(
        &self,
        holdings: &Holdings,
        given_id: Option<&str>,
    ) -> Result<u64, Refusal> {
        let confirmed = self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await;
        confirmed.map_err(|_| Refusal::NotLeader)?;
        if holdings.image().access.peer_secret.is_none() {
            let secret = SecretBytes(rand::random::<[u8; PEER_SECRET_BYTES]>().to_vec());
            let command = Command::ChangeAccess(vec![AccessChange::PeerSecret(secret)]);
            let written = self.raft.client_write(Proposal::Command(command)).await;
            written.map_err(|_| Refusal::NotLeader)?;
        }
        if holdings.image().cluster_id.is_empty() {
            let form = Proposal::FormCluster {
                id: cluster_id::generate(given_id),
                founders: self.voters().keys().map(|id| id.node).collect(),
            };
            let written = self.raft.client_write(form).await;
            written.map_err(|_| Refusal::NotLeader)?;
        }
        Ok(holdings.image().version)
    }

    /// What is committed after `version`: the entries if the log still has them, or else the image.
    pub(super) async fn fetch(&self, holdings: &Holdings, version: Option<u64>) -> Answer {
        let Some(next) = version.map(|version| version.saturating_add(1)) else {
            return Answer::Image(holdings.image());
        };
        if timeout(FETCH_WAIT, holdings.reach(next)).await.is_err() {
            return Answer::Entries(Vec::new());
        }
        let image = holdings.image();
        let end = (image.version + 1).min(next + ENTRIES_PER_FETCH);
        match self.log.clone().limited_get_log_entries(next, end).await {
            Ok(entries)
                if entries
                    .first()
                    .is_some_and(|first| first.log_id.index == next) =>
            {
                Answer::Entries(entries)
            }
            _ => Answer::Image(image),
        }
    }

    /// Takes a controller a step towards its place in the quorum, and succeeds once it has that.
    /// The caller holds `admitting`.
    pub(super) async fn admit(&self, node: &Node, applicant: Applicant) -> Result<(), Refusal> {
        let Applicant {
            id,
            address,
            asks_to_vote,
        } = applicant;
        self.finish_change().await?;
        let now = self.metrics();
        let members = now.membership_config.membership();
        let is_rival = |other: &VoterId| other.node == id.node && *other != id;
        for (rival, there) in self.voters().into_iter().filter(|(id, _)| is_rival(id)) {
            if node
                .link(&there)
                .status()
                .await
                .is_ok_and(|status| status.id == rival)
            {
                return Err(Refusal::IdTaken(there));
            }
        }
        let stale: BTreeSet<_> = members.non_write_voter_ids().filter(is_rival).collect();
        if !stale.is_empty() {
            self.change(ChangeMembers::RemoveNodes(stale)).await?;
        }
        if members.get_node(&id) != Some(&address) {
            self.change(ChangeMembers::SetNodes(BTreeMap::from([(id, address)])))
                .await?;
        }
        let observes = !asks_to_vote || node.holdings.image().dismissed.contains(&id.directory);
        if observes || members.voter_ids().any(|voter| voter == id) {
            return Ok(());
        }
        let matched = now.replication.as_ref().and_then(|all| *all.get(&id)?);
        if matched < *now.membership_config.log_id() {
            return Err(Refusal::CatchingUp);
        }
        let kept = members.voter_ids().filter(|other| !is_rival(other));
        self.change(ChangeMembers::ReplaceAllVoters(kept.chain([id]).collect()))
            .await?;
        tracing::info!("node {} has become a voter", id.node);
        Ok(())
    }

    /// Succeeds unless an earlier leader stopped halfway through a change, which it then finishes.
    pub(super) async fn finish_change(&self) -> Result<(), Refusal> {
        let members = self.metrics().membership_config;
        if let [_, goal] = &members.membership().get_joint_config()[..] {
            self.demote_all_but(goal.clone()).await?;
            return Err(Refusal::CatchingUp);
        }
        Ok(())
    }

    /// A voter that loses its vote this way stays a learner. It may be a broker too, and need the
    /// metadata.
    pub(super) async fn demote_all_but(&self, voters: BTreeSet<VoterId>) -> Result<(), Refusal> {
        self.propose(ChangeMembers::ReplaceAllVoters(voters), true)
            .await
    }

    pub(super) async fn change(
        &self,
        change: ChangeMembers<VoterId, Address>,
    ) -> Result<(), Refusal> {
        self.propose(change, false).await
    }

    async fn propose(
        &self,
        change: ChangeMembers<VoterId, Address>,
        keeps_learners: bool,
    ) -> Result<(), Refusal> {
        if !self
            .log
            .make_room(RESERVE_BYTES / 256)
            .await
            .unwrap_or(true)
        {
            return Err(Refusal::DiskFull);
        }
        let changed = self.raft.change_membership(change, keeps_learners).await;
        changed.map(drop).map_err(|_| Refusal::CatchingUp)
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
