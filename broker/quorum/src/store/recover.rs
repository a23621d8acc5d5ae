//! Rebuilds the quorum, offline, from one surviving voter.
//!
//! The survivor's whole log is applied, and becomes a snapshot with the survivor as its only
//! voter. The snapshot opens a new [`generation`], so no index or term that
//! the lost voters may have used is used again.
//!
//! Replacing the snapshot is the commit point: a crash before it leaves the old quorum,
//! and a crash after it the new.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, fs, io};

use openraft::{Membership, StoredMembership};
use penstock_config::Config;
use penstock_data_dir::{DataDir, create_folder, replace_file};
use penstock_metadata::{Command, Image, NodeId};

use super::format::{
    GENERATION_INDEXES, GENERATION_TERMS, LogId, Record, SnapshotMeta, Vote, VoterId, generation,
};
use super::log::StoredLog;
use super::mirror::copy_of;
use super::open::StoredFiles;
use super::state_machine::{StateMachine, write_snapshot};
use crate::error::ControllerError;

/// Why the quorum can't be rebuilt from a data folder.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct RecoveryError(ControllerError);

/// A rebuilding of the metadata quorum that is checked but not yet carried out. It keeps the data
/// folder locked, and displays as what it would keep and what may be lost.
pub struct Recovery {
    id: VoterId,
    log: StoredLog,
    machine: StateMachine,
    dir: DataDir,
}

impl Recovery {
    /// Reads the metadata of the stopped voter that `config` describes, and changes nothing.
    ///
    /// # Errors
    ///
    /// When the node is running, or its data folder has no sound copy of the metadata.
    pub fn plan(config: &Config) -> Result<Recovery, RecoveryError> {
        Recovery::read(config).map_err(RecoveryError)
    }

    /// Makes this node the only voter. Returns the folder that holds a copy of its old metadata.
    ///
    /// # Errors
    ///
    /// When the data folder can't be written. The recovery can then be run again.
    pub fn carry_out(self) -> Result<PathBuf, RecoveryError> {
        self.write().map_err(|error| RecoveryError(error.into()))
    }

    fn read(config: &Config) -> Result<Recovery, ControllerError> {
        let no_metadata = || ControllerError::Mismatch {
            folder: config.log_dirs[0].clone(),
            reason: "it holds no metadata; recover on a voter that still has its disk".to_owned(),
        };
        if !config.quorum.votes || !DataDir::exists(&config.log_dirs[0]) {
            return Err(no_metadata());
        }
        let dir = DataDir::open(&config.log_dirs[0], NodeId(config.node_id))?;
        let stored = StoredFiles::read(&dir)?;
        stored.check_level(&config.quorum)?;
        let StoredFiles {
            id,
            log,
            mut machine,
        } = stored;
        // Uncommitted entries are applied too. The lost voters may have committed them, and they
        // are valid even if not.
        for entry in &log.state.entries {
            if Some(entry.log_id) > machine.applied.last_log_id {
                machine.apply_entry(entry);
            }
        }
        if machine.image.borrow().cluster_id.is_empty() {
            return Err(no_metadata());
        }
        Ok(Recovery {
            id,
            log,
            machine,
            dir,
        })
    }

    fn write(self) -> io::Result<PathBuf> {
        let copy = self.keep_copy()?;
        let mut image = Image::clone(&self.machine.image.borrow());
        let next = generation(image.version) + 1;
        let term = self.log.state.vote.map_or(0, |vote| vote.leader_id.term);
        let vote = Vote::new((term + 1).max(next * GENERATION_TERMS), self.id);
        let last = LogId::new(vote.leader_id, next * GENERATION_INDEXES);
        image.apply(last.index, &Command::Recover);

        // The node gives its address when it starts.
        let nodes = BTreeMap::from([(self.id, Default::default())]);
        let alone =
            Membership::new(vec![BTreeSet::from([self.id])], nodes).map_err(io::Error::other)?;
        let meta = SnapshotMeta {
            last_log_id: Some(last),
            last_membership: StoredMembership::new(Some(last), alone),
        };
        let log = self.log.open()?;
        log.write(vec![Record::Vote(vote)])?;
        write_snapshot(&self.dir.metadata_snapshot(), meta, Arc::new(image))?;
        log.write(vec![Record::Purge(last)])?;
        Ok(copy)
    }

    fn keep_copy(&self) -> io::Result<PathBuf> {
        let log = self.dir.metadata_log();
        let mut names = (1..).map(|n| log.with_file_name(format!("before-recovery-{n}")));
        let folder = names
            .find(|name| !name.exists())
            .expect("the names don't end");
        create_folder(&std::path::absolute(&folder)?)?;
        let snapshot = self.dir.metadata_snapshot();
        for path in [copy_of(&log), log, copy_of(&snapshot), snapshot] {
            if let Some(name) = path.file_name().filter(|_| path.exists()) {
                let mut original = fs::File::open(&path)?;
                replace_file(&folder.join(name), |mut file| {
                    io::copy(&mut original, &mut file).map(drop)
                })?;
            }
        }
        Ok(folder)
    }
}

impl fmt::Debug for Recovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recovery")
            .field("dir", &self.dir)
            .finish_non_exhaustive()
    }
}

impl fmt::Display for Recovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let image = self.machine.image.borrow().clone();
        let node = self.id.node;
        let voters = self.machine.applied.last_membership.voter_ids();
        let voters: Vec<_> = voters.map(|id| id.node.to_string()).collect();
        let mut total = 0;
        // The topic of each partition that has no replica on this node, or one outside the ISR.
        let mut elsewhere: Vec<&str> = Vec::new();
        let mut behind: Vec<&str> = Vec::new();
        for topic in image.topics() {
            total += topic.partitions.len();
            for partition in topic.partitions.iter().filter(|p| !p.isr.contains(&node)) {
                if partition.replicas.contains(&node) {
                    behind.push(&topic.name);
                } else {
                    elsewhere.push(&topic.name);
                }
            }
        }
        let cluster = &image.cluster_id;
        let version = image.version;
        let topics = image.topics().count();
        writeln!(
            f,
            "Node {node} has the metadata of cluster {cluster} up to entry {version}:"
        )?;
        writeln!(
            f,
            "{topics} topic(s), {total} partition(s), and the voters {}.",
            voters.join(", ")
        )?;
        writeln!(
            f,
            "\nRecovery makes node {node} the only voter. It may lose:"
        )?;
        writeln!(
            f,
            "- Every change to the metadata after entry {version}. Newer topics are forgotten,"
        )?;
        writeln!(f, "  and topics deleted since then come back.")?;
        writeln!(f, "- Records that only the lost disks held.")?;
        for (mut names, what) in [(elsewhere, "have no replica"), (behind, "are not in sync")] {
            let count = names.len();
            names.dedup();
            let more = if names.len() > 10 { " and others" } else { "" };
            names.truncate(10);
            if count > 0 {
                writeln!(
                    f,
                    "  {count} partition(s) {what} on node {node}, in {}{more}.",
                    names.join(", ")
                )?;
            }
        }
        writeln!(
            f,
            "\nStop every node first. Recover on one survivor only: the one with the highest"
        )?;
        write!(
            f,
            "entry. If a majority of the voters still have their disks, start them instead."
        )
    }
}
