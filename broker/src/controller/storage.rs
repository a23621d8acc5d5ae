//! Opens the quorum's files, once they prove to belong with each other and with the data folder.

use openraft::EntryPayload;

use super::{
    ControllerError,
    log::{Log, State, StoredLog},
    machine::Machine,
    types::{Proposal, VoterId},
};
use crate::data_dir::DataDir;

pub(super) struct Storage {
    pub voter: VoterId,
    pub log: Log,
    pub machine: Machine,
}

impl Storage {
    /// A refusal leaves every file as it was.
    pub(super) fn open(dir: &DataDir) -> Result<Storage, ControllerError> {
        let voter = VoterId {
            node: dir.node_id(),
            directory: dir.directory_id(),
        };
        let log = StoredLog::read(&dir.metadata_log())?;
        let machine = Machine::load(&dir.metadata_snapshot())?;
        check(dir, voter, &log.state, &machine).map_err(|reason| ControllerError::Mismatch {
            folder: dir.path().to_owned(),
            reason,
        })?;
        Ok(Storage {
            voter,
            log: log.open()?,
            machine,
        })
    }
}

fn check(dir: &DataDir, voter: VoterId, log: &State, machine: &Machine) -> Result<(), String> {
    if let Some(purged) = log.purged
        && machine.applied.last_log_id < Some(purged)
    {
        return Err(format!(
            "{} is missing or too old: the metadata log begins after entry {}",
            dir.metadata_snapshot().display(),
            purged.index
        ));
    }

    let image = machine.image.borrow();
    let mut cluster = Some(image.cluster_id.as_str()).filter(|id| !id.is_empty());
    let mut membership = machine.applied.last_membership.membership();
    for entry in &log.entries {
        match &entry.payload {
            EntryPayload::Normal(Proposal::FormCluster(id)) => {
                cluster = cluster.or(Some(id.as_str()))
            }
            EntryPayload::Membership(later) => membership = later,
            _ => {}
        }
    }

    if let Some(expected) = dir.cluster_id()
        && cluster != Some(expected)
    {
        let found = cluster.map_or("is empty".to_owned(), |id| {
            format!("is that of cluster {id}")
        });
        return Err(format!(
            "it belongs to cluster {expected}, but its metadata log {found}"
        ));
    }
    match membership.voter_ids().find(|id| *id != voter) {
        Some(other) => Err(format!(
            "it belongs to voter {voter}, but its metadata log names voter {other}"
        )),
        None => Ok(()),
    }
}
