//! The metadata quorum: Raft, on a thread, files and connections of its own.
//!
//! A command is answered only when a majority of the voters have synced it, and it is in an image
//! that this node has published, so a crash loses no command that was answered. A storage error
//! after the start ends the process: at once on the only voter, and otherwise when the disk works
//! again (see `raft/disk_watch.rs`). A full disk is no such error: see `raft/leader.rs`.
//!
//! The controller's thread never waits for the disk, so a slow one causes no election or fencing.
//! `docs/quorum.md` describes what an operator sees.
//!
//! - `store/` has the log and the snapshot, and `rpc/` the connections between nodes.
//! - `raft/` runs `openraft` on those two, and carries commands to the leader and entries back.
//! - `membership/` founds and joins a cluster, changes its voters and its feature level, and
//!   fences its brokers.
//!
//! The thread's tasks share one `Node`, to which each file adds the methods for its own job.

mod controller;
mod error;
mod handle;
mod local_state;
mod membership;
mod node;
mod raft;
mod reply;
mod rpc;
mod run;
mod status;
mod store;
#[cfg(test)]
mod tests;

pub use self::controller::Controller;
pub use self::error::ControllerError;
pub use self::handle::ControllerHandle;
pub use self::membership::liveness;
pub use self::rpc::messages::{AdminRequest, AdminResult, DiskFault, Member, QuorumState};
pub use self::status::{QuorumStatus, RaftStatus};
pub use self::store::format::VoterId;
pub use self::store::recover::{Recovery, RecoveryError};
