//! How a starting node finds its cluster, or has one [founded](super::founding), and catches up.
//!
//! A broker that doesn't vote stores no metadata. It pulls the image and then each committed entry
//! from the leader, so the quorum needs no way to reach it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use penstock_config::{Address, Founding};
use penstock_metadata::{Image, NodeId};
use tokio::sync::watch;
use tokio::time::sleep;

use super::ControllerError;
use super::machine::advance;
use super::network::SNAPSHOT_TIMEOUT;
use super::node::{Node, QUORUM_TIMEOUT};
use super::route::NoStatus;
use super::voter::failed;
use super::wire::{Answer, Applicant, Question, Refusal, Status};

pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(25);
const SURVEY_INTERVAL: Duration = Duration::from_millis(100);
const FIRST_REPORT: Duration = Duration::from_secs(2);
const REPORT_INTERVAL: Duration = Duration::from_secs(30);

pub(super) type Survey = Vec<(Address, Result<Status, NoStatus>)>;

impl Node {
    /// Returns once this node's image has all that was committed before the call, and, if the node
    /// is a controller, once it votes or has been told to observe.
    pub(super) async fn join(&self) -> Result<(), ControllerError> {
        if let Some(voter) = &self.voter {
            if self.settings.founding == Founding::AtOnce && self.status(voter).is_empty {
                let alone = BTreeMap::from([(self.id, self.address.clone())]);
                voter.raft.initialize(alone).await.map_err(failed)?;
            }
            let only_voter = voter.raft.with_raft_state({
                let id = self.id;
                move |state| state.membership_state.effective().voter_ids().eq([id])
            });
            if only_voter.await.map_err(failed)? {
                voter.raft.trigger().elect(false).await.map_err(failed)?;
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
            let controller = self.voter.as_ref().map(|_| Applicant {
                id: self.id,
                address: self.address.clone(),
                asks_to_vote: self.settings.asks_to_vote,
            });
            let answer = tokio::select! {
                answer = self.ask(&leader, Question::Join(controller), 2 * QUORUM_TIMEOUT) => answer,
                () = self.replacement_of(&leader) => continue,
            };
            match answer {
                Ok(Answer::Joined(version)) => {
                    last_refusal.send_replace(Some(Refusal::CatchingUp));
                    self.holdings.reach(version).await;
                    return Ok(());
                }
                Ok(Answer::Refused(taken @ Refusal::IdTaken(_))) => {
                    return Err(ControllerError::Refused(taken.to_string()));
                }
                Ok(Answer::Refused(refusal)) => drop(last_refusal.send_replace(Some(refusal))),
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
                asking.push(async move { (link.address.clone(), self.status_at(&link).await) });
            }
            let survey = join_all(asking).await;
            if let Some(error) = self.foreign_majority(&survey) {
                return error;
            }
            self.note_survey(&survey);
            if let Some(voter) = &self.voter {
                self.found_if_due(voter, &survey, began.elapsed()).await;
            }
            if Instant::now() >= next_report {
                next_report = Instant::now() + REPORT_INTERVAL;
                let reason = self.describe(&survey, last_refusal.borrow().as_ref());
                tracing::warn!("waiting for the metadata quorum: {reason}");
            }
            sleep(SURVEY_INTERVAL).await;
        }
    }

    fn foreign_majority(&self, survey: &Survey) -> Option<ControllerError> {
        let foreign = survey.iter().filter_map(|(address, status)| match status {
            Err(NoStatus::Refused(Refusal::OtherCluster(theirs))) => Some((address, theirs)),
            _ => None,
        });
        // Bootstrap servers needn't name every voter, and those that they leave out may be sound.
        let logged = self.voter.iter().flat_map(|voter| voter.voters());
        let unnamed = logged.filter(|(id, address)| {
            *id != self.id
                && self.settings.voters.is_empty()
                && !self.settings.seeds.contains(address)
        });
        let (address, theirs) = foreign.clone().nth((survey.len() + unnamed.count()) / 2)?;
        let ours = self.holdings.lineage().cluster?;
        Some(ControllerError::Refused(format!(
            "the data folder belongs to cluster {ours}, but the quorum at {address} is that of \
             cluster {theirs}; correct the settings. If that quorum has lost its disks, restore \
             them, and keep this folder, which may have the only copy of its records"
        )))
    }

    fn describe(&self, survey: &Survey, last_refusal: Option<&Refusal>) -> String {
        let listed = &self.settings.voters;
        let describe = |address: &Address, status: &Status| {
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
        for (address, status) in survey {
            parts.push(match status {
                Ok(status) => format!("{address}: {}", describe(address, status)),
                Err(error) => format!("{address}: {error}"),
            });
        }
        let statuses = || survey.iter().filter_map(|(_, status)| status.as_ref().ok());
        let is_empty = self.holdings.lineage().cluster.is_none();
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

    /// Keeps `images` up to date from the leader, whenever this node is pulling.
    pub(super) async fn pull(self: Arc<Self>, images: watch::Sender<Arc<Image>>) {
        let mut is_pulling = self.is_pulling.subscribe();
        loop {
            let _ = is_pulling.wait_for(|is_pulling| *is_pulling).await;
            let leader = self.leader().await;
            let mut image = self.newest_image();
            let version = Some(image.version).filter(|_| !image.cluster_id.is_empty());
            let answer = tokio::select! {
                answer = self.ask(&leader, Question::Fetch(version), SNAPSHOT_TIMEOUT) => answer,
                () = self.replacement_of(&leader) => continue,
            };
            match answer {
                Ok(Answer::Entries(entries)) if entries.is_empty() => continue,
                Ok(Answer::Entries(entries)) => {
                    for entry in &entries {
                        advance(Arc::make_mut(&mut image), entry);
                    }
                }
                Ok(Answer::Image(whole)) if !whole.cluster_id.is_empty() => image = whole,
                _ => {
                    sleep(RETRY_PAUSE).await;
                    continue;
                }
            }
            images.send_replace(image);
        }
    }
}
