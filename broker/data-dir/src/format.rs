//! The names of the files in a data folder, and what its JSON files hold.
//!
//! The names of the fields here are the stored JSON, so none may be renamed or removed.

use std::path::PathBuf;

use penstock_metadata::NodeId;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// The version of the identity, which stands for all that is in the folder. It is raised when the
/// folder is opened, so that an earlier release refuses the folder rather than misreads a part.
pub(crate) const FORMAT_VERSION: u32 = 2;
pub(crate) const CLEAN_STOP_VERSION: u32 = 1;
pub(crate) const SECOND_CLUSTER_VERSION: u32 = 1;
pub(crate) const IDENTITY: &str = "identity.json";
pub(crate) const CLEAN_STOP: &str = "clean-stop.json";
pub(crate) const SECOND_CLUSTER: &str = "second-cluster.json";
/// The folder that has a [`ManifestEntry`] for each secondary folder.
pub(crate) const MANIFEST: &str = "folders";
pub(crate) const QUORUM: &str = "quorum";
pub(crate) const METADATA_LOG: &str = "quorum/log";
pub(crate) const METADATA_LOG_COPY: &str = "quorum/log.copy";
pub(crate) const METADATA_SNAPSHOT: &str = "quorum/snapshot";

#[derive(Serialize, Deserialize)]
pub(crate) struct Identity {
    pub version: u32,
    pub node_id: NodeId,
    pub directory_id: Uuid,
    pub cluster_id: Option<String>,
    /// In a secondary folder, the directory id of the first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first: Option<Uuid>,
}

impl Identity {
    pub(crate) fn new(node_id: NodeId, first: Option<Uuid>) -> Identity {
        Identity {
            version: FORMAT_VERSION,
            node_id,
            directory_id: Uuid::new_v4(),
            cluster_id: None,
            first,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CleanStop {
    pub version: u32,
    pub broker_epoch: i64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ManifestEntry {
    pub version: u32,
    /// Where the folder was last seen.
    pub path: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SecondCluster {
    pub version: u32,
    pub first_cluster_id: String,
}
