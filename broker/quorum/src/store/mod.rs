//! The quorum's log and snapshot on the disk.

pub(crate) mod batch;
pub(crate) mod file;
pub(crate) mod format;
pub(crate) mod log;
pub(crate) mod mirror;
pub(crate) mod open;
pub(crate) mod recover;
pub(crate) mod state_machine;
pub(crate) mod writer;
