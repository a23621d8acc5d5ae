//! A node's data folders: whose they are, and that only one process uses them. The first holds:
//!
//! ```text
//! identity.json    {"version":2,"node_id":1,"directory_id":"<uuid>","cluster_id":"<base64>"}
//! clean-stop.json  {"version":1,"broker_epoch":7}, once the broker has stopped cleanly
//! folders/         the manifest: a file for each of the node's secondary data folders
//! journal/         appends that may be durable nowhere else yet
//! quorum/          the metadata log and snapshot, and a copy of each
//! <topic>-<n>/     a partition
//! ```
//!
//! A folder is set up in three durable steps: the identity with a null cluster id, the metadata
//! log, and the identity with the cluster id that the log committed. A start after a crash
//! resumes them. Once the identity names a cluster, a missing log is a loss and not a new cluster.
//!
//! The lock is an `flock` on the folder itself, so opening a folder that is set up needs no free
//! space, and refusing one leaves nothing behind.

pub mod device;
mod error;
mod files;
mod first;
mod format;
mod inspect;
mod json;
mod preflight;
mod second_cluster;
mod secondary;
#[cfg(test)]
mod tests;

pub use self::error::DataDirError;
pub use self::files::{create_folder, is_disk_full, replace_file, subfolders, sync_folder};
pub use self::first::DataDir;
pub use self::preflight::{Preflight, nearest_existing};
pub use self::second_cluster::SecondClusterMark;
pub use self::secondary::DataDirs;
