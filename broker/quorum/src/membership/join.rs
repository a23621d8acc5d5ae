//! How a starting node finds its cluster, or has one [founded](super::founding), and catches up.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use penstock_config::{Address, Founding};
use penstock_metadata::NodeId;
use tokio::sync::watch;
use tokio::time::sleep;

use super::founding::VoterProbe;
use crate::error::{ControllerError, raft_error};
use crate::node::{Node, QUORUM_TIMEOUT, RETRY_PAUSE};
use crate::rpc::link::StatusError;
use crate::rpc::messages::{
    JoinRequest, LevelOffer, Refusal, RequestBody, ResponseBody, VoterStatus,
};

const PROBE_INTERVAL: Duration = Duration::from_millis(100);
const FIRST_REPORT: Duration = Duration::from_secs(2);
const REPORT_INTERVAL: Duration = Duration::from_secs(30);

impl Node {
    /// Returns once this node's image has all that was committed before the call, and, if the node
    /// is a controller, once it votes or has been told to observe.
    pub(crate) async fn join(&self) -> Result<(), ControllerError> {
        if let Some(voter) = &self.voter {
            if self.settings.founding == Founding::AtOnce && self.status(voter).is_empty {
                let alone = BTreeMap::from([(self.id, self.address.clone())]);
                voter.raft.initialize(alone).await.map_err(raft_error)?;
            }
            let only_voter = voter.raft.with_raft_state({
                let id = self.id;
                move |state| state.membership_state.effective().voter_ids().eq([id])
            });
            if only_voter.await.map_err(raft_error)? {
                voter
                    .raft
                    .trigger()
                    .elect(false)
                    .await
                    .map_err(raft_error)?;
            }
        }
        let refusal = watch::Sender::new(None);
        tokio::select! {
            joined = self.catch_up(&refusal) => joined,
            error = self.watch_seeds(&refusal), if !self.settings.is_lone() => Err(error),
        }
    }

    async fn catch_up(
        &self,
        last_refusal: &watch::Sender<Option<Refusal>>,
    ) -> Result<(), ControllerError> {
        loop {
            let leader = self.leader().await;
            let controller = self.voter.as_ref().map(|_| JoinRequest {
                id: self.id,
                address: self.address.clone(),
                asks_to_vote: self.settings.asks_to_vote,
            });
            let offer = LevelOffer {
                directory_id: self.id.directory,
                levels: self.local.levels,
            };
            let body = RequestBody::Join { offer, controller };
            let answer = tokio::select! {
                answer = self.call_leader(&leader, body, 2 * QUORUM_TIMEOUT) => answer,
                () = self.leader_replaced(&leader) => continue,
            };
            match answer {
                Ok(ResponseBody::Joined(version)) => {
                    last_refusal.send_replace(Some(Refusal::CatchingUp));
                    self.local.wait_for_version(version).await;
                    return Ok(());
                }
                Ok(ResponseBody::Refused(taken @ Refusal::IdTaken(_))) => {
                    return Err(ControllerError::Refused(taken.to_string()));
                }
                Ok(ResponseBody::Refused(Refusal::Level { level, offered }))
                    if offered == self.local.levels =>
                {
                    return Err(ControllerError::Level { level, offered });
                }
                // A lone node has no other leader to hope for.
                Ok(ResponseBody::Refused(Refusal::DiskFull)) if self.settings.is_lone() => {
                    return Err(ControllerError::DiskFull);
                }
                Ok(ResponseBody::Refused(refusal)) => {
                    drop(last_refusal.send_replace(Some(refusal)))
                }
                _ => {}
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Founds the cluster when that falls to this node, and says what the start is waiting for.
    /// Returns only if waiting is pointless.
    async fn watch_seeds(&self, last_refusal: &watch::Sender<Option<Refusal>>) -> ControllerError {
        let began = Instant::now();
        let mut next_report = began + FIRST_REPORT;
        loop {
            let mut asking = Vec::new();
            for seed in &self.settings.seeds {
                let link = self.link(seed);
                asking.push(async move {
                    VoterProbe {
                        address: link.address.clone(),
                        status: self.status_at(&link).await,
                    }
                });
            }
            let probes = join_all(asking).await;
            if let Some(error) = self.foreign_majority(&probes) {
                return error;
            }
            self.update_wants_cluster(&probes);
            if let Some(voter) = &self.voter {
                self.found_if_due(voter, &probes, began.elapsed()).await;
            }
            if Instant::now() >= next_report {
                next_report = Instant::now() + REPORT_INTERVAL;
                let reason = self.describe(&probes, last_refusal.borrow().as_ref());
                tracing::warn!("waiting for the metadata quorum: {reason}");
            }
            sleep(PROBE_INTERVAL).await;
        }
    }

    /// The error to stop with, if most of the voters belong to another cluster.
    fn foreign_majority(&self, probes: &[VoterProbe]) -> Option<ControllerError> {
        let foreign = probes.iter().filter_map(|probe| match &probe.status {
            Err(StatusError::Refused(Refusal::OtherCluster(theirs))) => {
                Some((&probe.address, theirs))
            }
            _ => None,
        });
        // Bootstrap servers needn't name every voter, and those that they leave out may be sound.
        let logged = self.voter.iter().flat_map(|voter| voter.voters());
        let unnamed = logged.filter(|(id, address)| {
            *id != self.id
                && self.settings.voters.is_empty()
                && !self.settings.seeds.contains(address)
        });
        let (address, theirs) = foreign.clone().nth((probes.len() + unnamed.count()) / 2)?;
        let ours = self.local.identity().cluster?;
        Some(ControllerError::Refused(format!(
            "the data folder belongs to cluster {ours}, but the quorum at {address} is that of \
             cluster {theirs}; correct the settings. If that quorum has lost its disks, restore \
             them, and keep this folder, which may have the only copy of its records"
        )))
    }

    /// Says, for the log, what each seed answered and what the start is waiting for.
    fn describe(&self, probes: &[VoterProbe], last_refusal: Option<&Refusal>) -> String {
        let listed = &self.settings.voters;
        let describe = |address: &Address, status: &VoterStatus| {
            let node @ NodeId(id) = status.id.node;
            if !listed.is_empty() && listed.get(&id) != Some(address) {
                format!("it is node {node}, which controller.quorum.voters doesn't put there")
            } else if status.leads {
                last_refusal.map_or("it leads".to_owned(), Refusal::to_string)
            } else if !status.is_empty {
                "it has metadata, and doesn't lead".to_owned()
            } else if listed.is_empty() || status.listed.iter().eq(listed.keys()) {
                "its folder is empty".to_owned()
            } else {
                format!(
                    "its folder is empty, and it lists other voters: {:?}",
                    status.listed
                )
            }
        };
        let mut parts = Vec::new();
        for VoterProbe { address, status } in probes {
            parts.push(match status {
                Ok(status) => format!("{address}: {}", describe(address, status)),
                Err(error) => format!("{address}: {error}"),
            });
        }
        let statuses = || probes.iter().filter_map(|probe| probe.status.as_ref().ok());
        let is_empty = self.local.identity().cluster.is_none();
        let advice = if statuses().any(|status| status.leads) {
            return parts.join("; ");
        } else if !is_empty || statuses().any(|status| !status.is_empty) {
            "a majority of the voters must run with their disks; if most of those are gone for \
             good, see `penstock recover`"
        } else {
            &self.founding_advice()
        };
        parts.push(advice.to_owned());
        parts.join("; ")
    }
}
