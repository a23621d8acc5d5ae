//! Opens the quorum's files, once they prove to belong with each other, with the data folder and
//! with the node's settings.

use std::collections::BTreeSet;

use openraft::EntryPayload;
use penstock_config::QuorumConfig;
use penstock_data_dir::DataDir;
use penstock_metadata::{Command, FeatureLevel, Image, LevelRange};

use super::format::{Entry, Proposal, VoterId};
use super::log::{Log, StoredLog};
use super::state_machine::{StateMachine, advance};
use crate::error::{ControllerError, check_level};

pub(crate) struct Storage {
    pub id: VoterId,
    pub log: Log,
    pub machine: StateMachine,
    pub level: StoredLevel,
}

/// The feature level of the files at a start, were all of their entries committed.
#[derive(Clone, Copy)]
pub(crate) struct StoredLevel {
    pub level: FeatureLevel,
    /// The version of an image that has this level.
    pub version: u64,
}

impl Storage {
    /// Checks the files, mends them and opens them. If a check fails, no file has been changed.
    pub(crate) fn open(dir: &DataDir, settings: &QuorumConfig) -> Result<Storage, ControllerError> {
        let mut stored = StoredFiles::read_for(dir, settings)?;
        let level = stored.level();
        let log = stored.log.open()?;
        stored.machine.mend()?;
        Ok(Storage {
            id: stored.id,
            log,
            machine: stored.machine,
            level,
        })
    }
}

/// The quorum's files, read and not yet written to.
pub(crate) struct StoredFiles {
    pub id: VoterId,
    pub log: StoredLog,
    pub machine: StateMachine,
}

impl StoredFiles {
    pub(crate) fn read(dir: &DataDir) -> Result<StoredFiles, ControllerError> {
        let stored = StoredFiles {
            id: VoterId {
                node: dir.node_id(),
                directory: dir.directory_id(),
            },
            log: StoredLog::read(&dir.metadata_log())?,
            machine: StateMachine::load(&dir.metadata_snapshot())?,
        };
        stored.check(dir).map_err(|reason| mismatch(dir, reason))?;
        Ok(stored)
    }

    /// Like `read`, and also checks that the files suit a node with these settings.
    pub(crate) fn read_for(
        dir: &DataDir,
        settings: &QuorumConfig,
    ) -> Result<StoredFiles, ControllerError> {
        let stored = StoredFiles::read(dir)?;
        stored
            .check_role(dir, settings)
            .map_err(|reason| mismatch(dir, reason))?;
        stored.check_level(settings)?;
        Ok(stored)
    }

    /// Fails if the files have a feature level above those of a node with these settings.
    pub(crate) fn check_level(&self, settings: &QuorumConfig) -> Result<(), ControllerError> {
        let offered = LevelRange::up_to(settings.max_feature_level);
        check_level(self.level().level, offered)
    }

    /// A `RaiseLevel` may have had no effect, so the log is applied up to the last one.
    fn level(&self) -> StoredLevel {
        let raises = |entry: &&Entry| {
            matches!(
                entry.payload,
                EntryPayload::Normal(Proposal::Command(Command::RaiseLevel { .. }))
            )
        };
        let last = self.after_snapshot().rfind(raises).map(|it| it.log_id);
        let mut image = Image::clone(&self.machine.image.borrow());
        for entry in self
            .after_snapshot()
            .take_while(|it| Some(it.log_id) <= last)
        {
            advance(&mut image, entry);
        }
        StoredLevel {
            level: image.level,
            version: image.version,
        }
    }

    fn after_snapshot(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        let entries = self.log.state.entries.iter();
        entries.filter(|entry| Some(entry.log_id) > self.machine.applied.last_log_id)
    }

    fn check(&self, dir: &DataDir) -> Result<(), String> {
        let log = &self.log.state;
        let applied = self.machine.applied.last_log_id;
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
        let id = self.id;
        let voters = members.voter_ids().collect::<BTreeSet<_>>();
        // Even without seeds, a node that the log names can find the quorum through the log, and
        // one that has yet to join a cluster can find it through the nodes that call it.
        let is_cut_off = settings.seeds.is_empty()
            && members.get_node(&id).is_none()
            && dir.cluster_id().is_some();
        let observes = self.log.state.observes.is_some();
        match voters.iter().find(|other| **other != id) {
            _ if !settings.votes && !voters.is_empty() => {
                Err("it is a controller's, but process.roles doesn't include controller".to_owned())
            }
            Some(other) if is_cut_off || settings.is_lone() => Err(format!(
                "it belongs to voter {id}, but its metadata log names voter {other}, and the \
                 settings describe a cluster of one; give controller.quorum.voters and a \
                 controller listener"
            )),
            None if settings.seeds.is_empty() && !voters.contains(&id) && observes => Err(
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
