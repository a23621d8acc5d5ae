//! The types that `openraft` is built with here. Their JSON is part of the stored format.

use std::collections::BTreeSet;
use std::fmt;

use openraft::type_config::alias;
use penstock_config::Address;
use penstock_metadata::{Command, NodeId, Outcome};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// More indexes and terms than a quorum uses in its life. A recovery skips to the next multiple.
pub(super) const GENERATION_INDEXES: u64 = 1_000_000_000_000;
pub(super) const GENERATION_TERMS: u64 = 1_000_000_000;

/// How many times the quorum had been rebuilt when it logged the entry at `index`.
pub(super) fn generation(index: u64) -> u64 {
    index / GENERATION_INDEXES
}

openraft::declare_raft_types!(
    pub(super) Quorum:
        D = Proposal,
        R = Option<Outcome>,
        NodeId = VoterId,
        Node = Address,
);

pub(super) type Entry = alias::EntryOf<Quorum>;
pub(super) type LogId = alias::LogIdOf<Quorum>;
pub(super) type Vote = alias::VoteOf<Quorum>;

/// What the log's ordinary entries hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Proposal {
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
pub(super) struct VoterId {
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
