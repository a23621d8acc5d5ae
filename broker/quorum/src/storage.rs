//! Opens the quorum's files, once they prove to belong with each other, with the data folder and
//! with the node's settings.

use std::collections::BTreeSet;

use openraft::EntryPayload;
use penstock_config::QuorumConfig;
use penstock_data_dir::DataDir;

use super::ControllerError;
use super::log::{Log, StoredLog};
use super::machine::Machine;
use super::types::{Entry, Proposal, VoterId};

pub(super) struct Storage {
    pub id: VoterId,
    pub log: Log,
    pub machine: Machine,
}

impl Storage {
    /// A refusal leaves every file as it was.
    pub(super) fn open(dir: &DataDir, settings: &QuorumConfig) -> Result<Storage, ControllerError> {
        let mut stored = Stored::read_for(dir, settings)?;
        let log = stored.log.open()?;
        stored.machine.mend()?;
        Ok(Storage {
            id: stored.id,
            log,
            machine: stored.machine,
        })
    }
}

/// The files, read and not yet written to.
pub(super) struct Stored {
    pub id: VoterId,
    pub log: StoredLog,
    pub machine: Machine,
}

impl Stored {
    pub(super) fn read(dir: &DataDir) -> Result<Stored, ControllerError> {
        let stored = Stored {
            id: VoterId {
                node: dir.node_id(),
                directory: dir.directory_id(),
            },
            log: StoredLog::read(&dir.metadata_log())?,
            machine: Machine::load(&dir.metadata_snapshot())?,
        };
        stored.check(dir).map_err(|reason| mismatch(dir, reason))?;
        Ok(stored)
    }

    /// Also checks that they suit a node with these settings.
    pub(super) fn read_for(
        dir: &DataDir,
        settings: &QuorumConfig,
    ) -> Result<Stored, ControllerError> {
        let stored = Stored::read(dir)?;
        stored
            .check_role(dir, settings)
            .map_err(|reason| mismatch(dir, reason))?;
        Ok(stored)
    }

    fn after_snapshot(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        let entries = self.log.state.entries.iter();
        entries.filter(|entry| Some(entry.log_id) > self.machine.applied.last_log_id)
    }

    fn check(&self, dir: &DataDir) -> Result<(), String> {
        let (log, applied) = (&self.log.state, self.machine.applied.last_log_id);
        if let Some(purged) = log.purged
            && applied < Some(purged)
        {
            return Err(format!(
                "{} is missing or too old: the metadata log begins after entry {}",
                dir.metadata_snapshot().display(),
                purged.index
            ));
        }
        if applied.is_some() && log.vote.is_none() {
            return Err("it has a metadata snapshot, but its metadata log is empty".to_owned());
        }

        let image = self.machine.image.borrow();
        let formed = self
            .after_snapshot()
            .find_map(|entry| match &entry.payload {
                EntryPayload::Normal(Proposal::FormCluster { id, .. }) => Some(id),
                _ => None,
            });
        let cluster = Some(&image.cluster_id).filter(|id| !id.is_empty());
        match (
            dir.cluster_id(),
            cluster.or(formed).or(log.observes.as_ref()),
        ) {
            (Some(expected), None) => Err(format!(
                "it belongs to cluster {expected}, but its metadata log is empty"
            )),
            (Some(expected), Some(found)) if found != expected => Err(format!(
                "it belongs to cluster {expected}, but its metadata log is that of cluster {found}"
            )),
            _ => Ok(()),
        }
    }

    fn check_role(&self, dir: &DataDir, settings: &QuorumConfig) -> Result<(), String> {
        let logged = self
            .after_snapshot()
            .rev()
            .find_map(|entry| match &entry.payload {
                EntryPayload::Membership(members) => Some(members),
                _ => None,
            });
        let members = logged.unwrap_or(self.machine.applied.last_membership.membership());
        let (id, voters) = (self.id, members.voter_ids().collect::<BTreeSet<_>>());
        // A learner finds the quorum by its log, and one that has only begun to join by its callers.
        let is_stranded = settings.seeds.is_empty()
            && members.get_node(&id).is_none()
            && dir.cluster_id().is_some();
        match voters.iter().find(|other| **other != id) {
            _ if !settings.votes && !voters.is_empty() => {
                Err("it is a controller's, but process.roles doesn't include controller".to_owned())
            }
            Some(other) if is_stranded || settings.is_lone() => Err(format!(
                "it belongs to voter {id}, but its metadata log names voter {other}, and the \
                 settings describe a cluster of one; give controller.quorum.voters and a \
                 controller listener"
            )),
            None if settings.seeds.is_empty() && !voters.contains(&id) && self.log.state.observes.is_some() => Err(
                "it is that of a broker whose quorum is elsewhere; give controller.quorum.voters"
                    .to_owned(),
            ),
            _ => Ok(()),
        }
    }
}

fn mismatch(dir: &DataDir, reason: String) -> ControllerError {
    let folder = dir.path().to_owned();
    ControllerError::Mismatch { folder, reason }
}
