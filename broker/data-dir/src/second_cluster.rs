//! The mark on a folder whose cluster was founded by mistake, in the place of an earlier one.
//!
//! ```text
//! second-cluster.json  {"version":1,"first_cluster_id":"<base64>"}
//! ```

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{DataDir, DataDirError, Problem, read_json, write_json};

pub(super) const SECOND_CLUSTER: &str = "second-cluster.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    first_cluster_id: String,
}

/// Lets another thread mark a data folder.
#[derive(Clone)]
pub struct SecondClusterMark {
    folder: PathBuf,
}

impl DataDir {
    pub fn second_cluster_mark(&self) -> SecondClusterMark {
        SecondClusterMark {
            folder: self.path.clone(),
        }
    }
}

impl SecondClusterMark {
    /// Marks the folder, and gives the error with which every start then refuses it.
    pub fn save(self, first_cluster_id: String) -> DataDirError {
        let stored = Stored {
            version: VERSION,
            first_cluster_id,
        };
        let path = self.folder.join(SECOND_CLUSTER);
        if let Err(error) = write_json(&path, &stored) {
            tracing::error!("can't write {}: {error}", path.display());
        }
        Problem::SecondCluster(stored.first_cluster_id).at(&self.folder)
    }
}

pub(super) fn check(folder: &Path) -> Result<(), Problem> {
    match read_json::<Stored>(&folder.join(SECOND_CLUSTER))? {
        Some(stored) => Err(Problem::SecondCluster(stored.first_cluster_id)),
        None => Ok(()),
    }
}
