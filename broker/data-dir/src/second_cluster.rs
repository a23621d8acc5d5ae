//! The mark on a folder whose cluster was founded by mistake, in the place of an earlier one.
//!
//! ```text
//! second-cluster.json  {"version":1,"first_cluster_id":"<base64>"}
//! ```

use std::path::{Path, PathBuf};

use crate::error::{DataDirError, Problem};
use crate::format::{SECOND_CLUSTER, SECOND_CLUSTER_VERSION, SecondCluster};
use crate::json::{read_json, write_json};

/// Lets another thread mark a data folder.
#[derive(Clone)]
pub struct SecondClusterMark {
    pub(crate) folder: PathBuf,
}

impl SecondClusterMark {
    /// Marks the folder, and gives the error with which every start then refuses it.
    pub fn save(self, first_cluster_id: String) -> DataDirError {
        let stored = SecondCluster {
            version: SECOND_CLUSTER_VERSION,
            first_cluster_id,
        };
        let path = self.folder.join(SECOND_CLUSTER);
        if let Err(error) = write_json(&path, &stored) {
            tracing::error!(
                path = %path.display(),
                "can't write {}: {error}",
                path.display()
            );
        }
        Problem::SecondCluster(stored.first_cluster_id).at(&self.folder)
    }
}

/// Refuses a folder that has the mark.
pub(crate) fn check(folder: &Path) -> Result<(), Problem> {
    match read_json::<SecondCluster>(&folder.join(SECOND_CLUSTER))? {
        Some(stored) => Err(Problem::SecondCluster(stored.first_cluster_id)),
        None => Ok(()),
    }
}
