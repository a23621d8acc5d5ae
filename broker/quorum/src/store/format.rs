//! What the quorum stores in its log and its snapshot.
//!
//! The names of the fields and variants here are the stored JSON, so none may be renamed or
//! removed. The files in `golden/` pin them, and the JSON of the `openraft` types that they hold.
//! Entries and snapshots also travel between nodes in this form.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use openraft::type_config::alias;
use penstock_config::Address;
use penstock_metadata::{Command, Image, NodeId, Outcome};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::file::Magic;

pub(crate) const LOG_MAGIC: Magic = b"PNSTKLOG";
pub(crate) const SNAPSHOT_MAGIC: Magic = b"PNSTKSNP";

/// The indexes and terms of one generation, which are more than a quorum uses in its life. A
/// recovery starts a new generation by skipping to the next multiple of each.
pub(crate) const GENERATION_INDEXES: u64 = 1_000_000_000_000;
pub(crate) const GENERATION_TERMS: u64 = 1_000_000_000;

/// How many times the quorum had been rebuilt when it logged the entry at `index`.
pub(crate) fn generation(index: u64) -> u64 {
    index / GENERATION_INDEXES
}

openraft::declare_raft_types!(
    pub(crate) Quorum:
        D = Proposal,
        R = Option<Outcome>,
        NodeId = VoterId,
        Node = Address,
);

pub(crate) type Entry = alias::EntryOf<Quorum>;
pub(crate) type LogId = alias::LogIdOf<Quorum>;
pub(crate) type Vote = alias::VoteOf<Quorum>;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Quorum>;

/// One frame of the log's file.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Record {
    Vote(Vote),
    Entry(Entry),
    /// Removes the entries after this one, or all of them.
    TruncateAfter(Option<LogId>),
    /// Removes the entries up to and including this one.
    Purge(LogId),
    /// The folder joined this cluster without voting, so an empty log has lost nothing.
    Observes(String),
}

/// The only frame of the snapshot's file.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredSnapshot {
    pub meta: SnapshotMeta,
    pub image: Arc<Image>,
}

/// What the log's ordinary entries hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Proposal {
    /// Sets the cluster id. Only the first has any effect.
    FormCluster {
        id: String,
        founders: BTreeSet<NodeId>,
    },
    Command(Command),
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A voter's Raft id, stored as `<node>:<directory>`. A node that lost its disk has forgotten its
/// votes, and the directory id makes it a different voter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct VoterId {
    pub node: NodeId,
    pub directory: Uuid,
}

impl fmt::Display for VoterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.node, self.directory)
    }
}

impl From<VoterId> for String {
    fn from(id: VoterId) -> String {
        id.to_string()
    }
}

impl TryFrom<String> for VoterId {
    type Error = String;

    fn try_from(text: String) -> Result<VoterId, String> {
        let parse = || {
            let (node, directory) = text.split_once(':')?;
            Some(VoterId {
                node: NodeId(node.parse().ok()?),
                directory: directory.parse().ok()?,
            })
        };
        parse().ok_or_else(|| format!("'{text}' is not a voter id"))
    }
}
