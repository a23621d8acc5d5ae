//! Why a data folder can't be used, and what an operator can do about it.

use std::io;
use std::path::{Path, PathBuf};

use penstock_metadata::NodeId;

use crate::format::{FORMAT_VERSION, SECOND_CLUSTER};

/// Why a data folder can't be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the data folder {}: {problem}", path.display())]
pub struct DataDirError {
    path: PathBuf,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Problem {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not a folder")]
    NotAFolder,
    #[error("it is not writable: {0}")]
    Unwritable(io::Error),
    #[error("another process is using it")]
    Locked,
    #[error("it belongs to Apache Kafka (it has {0}); set log.dirs to an empty folder")]
    Kafka(&'static str),
    #[error("it has format version {0}, and this Penstock reads versions up to {FORMAT_VERSION}")]
    Version(u32),
    #[error("{} is damaged: {}", .0.display(), .1)]
    Damaged(PathBuf, serde_json::Error),
    #[error("it belongs to node {owner}, but node.id is {node}")]
    OtherNode { owner: NodeId, node: NodeId },
    #[error("it holds {found}, but {missing} is missing; restore that, or use an empty folder")]
    Incomplete {
        found: String,
        missing: &'static str,
    },
    #[error("the folder that holds a node's metadata must come first in log.dirs")]
    OutOfOrder,
    #[error("it is, holds or is a copy of {}, which log.dirs also lists", .0.display())]
    Overlaps(PathBuf),
    #[error("it was set up beside another first folder; empty it, or take it out of log.dirs")]
    Foreign,
    #[error("it was given up, so its {0} is out of date; empty it, or take it out of log.dirs")]
    GivenUp(String),
    #[error(
        "it belongs to a second cluster, which was founded on an empty folder while the nodes of \
         cluster {0:.100?} were away. It keeps the records that were written since. To rejoin the \
         first cluster, move it aside and start with an empty folder. To keep the second instead, \
         stop the nodes of the first and delete {SECOND_CLUSTER}"
    )]
    SecondCluster(String),
}

impl Problem {
    pub(crate) fn at(self, path: &Path) -> DataDirError {
        DataDirError {
            path: path.to_owned(),
            problem: self,
        }
    }
}

impl DataDirError {
    /// What to change, where the message doesn't say.
    pub fn advice(&self) -> Option<&'static str> {
        Some(match &self.problem {
            Problem::Locked => "unless that is this node, stop it or give log.dirs another folder",
            Problem::Version(_) => "run the Penstock that wrote it, or a later one",
            Problem::OtherNode { .. } => "correct node.id or log.dirs",
            Problem::Damaged(..) => "restore the folder, or empty it if the node has peers",
            Problem::Io(_) | Problem::Unwritable(_) | Problem::NotAFolder => {
                "make it a folder that this user owns on a writable disk, or change log.dirs"
            }
            _ => return None,
        })
    }
}
