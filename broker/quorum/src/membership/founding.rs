//! Decides whether a controller with an empty folder founds a cluster.
//!
//! An empty folder may be a lost disk, so founding takes some evidence that the cluster is new:
//!
//! - Of several listed voters, the lowest founds once each has said that its folder is empty. One
//!   that has metadata, or can't be reached, keeps any number of wiped ones from founding.
//! - A node whose settings name no other has nobody to ask. But a cluster that has grown from it
//!   keeps calling it, so it listens first, as its [`Founding`] says.
//!
//! A call from a node that belongs to a cluster rules founding out, and shows where to join.
//! One that comes too late [stops the new cluster](super::second_cluster).

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use penstock_config::{Address, Founding};

use crate::node::{Callers, Node};
use crate::raft::voter::Voter;
use crate::rpc::link::StatusError;
use crate::rpc::messages::{ClusterIdentity, VoterStatus};

/// Longer than the pause between the calls of a node that is running and can reach this one.
const BRIEF_LISTEN: Duration = Duration::from_secs(1);
/// Also covers a call whose connection was tried while this machine was down.
const FULL_LISTEN: Duration = Duration::from_secs(3);
/// Callers choose the addresses, so only this many are taken from them.
const MAX_CONTACTS: usize = 16;

/// What came of asking one of the seeds for its status.
pub(crate) struct VoterProbe {
    pub address: Address,
    pub status: Result<VoterStatus, StatusError>,
}

impl Node {
    fn callers(&self) -> Callers {
        self.callers.lock().expect("no holder panics").clone()
    }

    /// Until this node has a cluster, remembers what its callers say of theirs, and where they are.
    pub(crate) fn note_caller(&self, caller: &ClusterIdentity) {
        if self.local.folder_cluster.is_some() || *self.published.borrow() > 0 {
            return;
        }
        let mut callers = self.callers.lock().expect("no holder panics");
        let Some(cluster) = &caller.cluster else {
            return callers.has_newcomer |= caller.wants_cluster;
        };
        callers.cluster.get_or_insert_with(|| cluster.clone());
        let has_room = self.links.lock().expect("no holder panics").len() < MAX_CONTACTS;
        if let Some(address) = &caller.address
            && self.settings.seeds.is_empty()
            && has_room
        {
            self.link(address);
        }
    }

    /// Has this node ask for a new cluster only while nothing suggests that there is an old one. It
    /// may have lost its disk too, and know of more nodes than the one that would found.
    pub(crate) fn update_wants_cluster(&self, probes: &[VoterProbe]) {
        let mut statuses = probes.iter().map(|probe| &probe.status);
        let are_empty = statuses.all(|status| status.as_ref().is_ok_and(|it| it.is_empty));
        let wants_cluster = are_empty && self.callers().cluster.is_none();
        self.local.wants_cluster.store(wants_cluster, Relaxed);
    }

    /// Founds the cluster if that falls to this node, which has taken calls for `listened`.
    pub(crate) async fn found_if_due(
        &self,
        voter: &Voter,
        probes: &[VoterProbe],
        listened: Duration,
    ) {
        let own = self.status(voter);
        let listed = &self.settings.voters;
        let callers = self.callers();
        if !own.is_empty || callers.cluster.is_some() {
            return;
        }
        let mut founders = BTreeMap::from([(self.id, self.address.clone())]);
        for VoterProbe { address, status } in probes {
            if let Ok(status) = status
                && status.is_empty
                && status.listed == own.listed
                && listed.get(&status.id.node.0) == Some(address)
            {
                founders.insert(status.id, address.clone());
            }
        }
        let is_due = match self.settings.founding {
            Founding::WithOtherVoters => {
                own.listed.first() == Some(&self.id.node.0) && founders.len() == listed.len()
            }
            Founding::AtOnce => true,
            Founding::UnlessCalled => listened >= BRIEF_LISTEN,
            Founding::ForNewcomer => listened >= FULL_LISTEN && callers.has_newcomer,
            Founding::Never => false,
        };
        if is_due && voter.raft.initialize(founders).await.is_ok() {
            tracing::info!("every voter's folder is empty: starting a new cluster");
        }
    }

    /// What a node with an empty folder waits for, when no node that it has asked has metadata.
    pub(crate) fn founding_advice(&self) -> String {
        match (self.callers().cluster, self.settings.founding) {
            (Some(cluster), _) => format!(
                "the data folder is empty, but a node of cluster {cluster:.30?} calls this one. A \
                 majority of its voters must run with their disks; if those are gone for good, \
                 restore this node, or stop and empty the others to start a new cluster"
            ),
            (None, Founding::Never) => "controller.quorum.bootstrap.servers only finds a running \
                                        quorum; to start one, list controller.quorum.voters"
                .to_owned(),
            (None, Founding::ForNewcomer) => format!(
                "the data folder is empty, and may be a lost disk, so this node waits to be called \
                 by its cluster, or by a new node that wants one. To start a cluster with this \
                 node alone, start it once with controller.quorum.voters={}@{}",
                self.id.node, self.address
            ),
            (None, _) => "a new cluster starts when all its voters run".to_owned(),
        }
    }
}
