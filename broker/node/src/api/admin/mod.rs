//! The requests that administer a running cluster. Any broker takes them.
//!
//! Each first catches up with the quorum, so it sees all that earlier requests did, whichever
//! broker answered those. Nothing here is trusted to still hold when its command is applied: the
//! metadata checks each again.

pub(super) mod configs;
pub(super) mod elect_leaders;
pub(super) mod log_dirs;
mod lookup;
pub(super) mod partitions;
pub(super) mod quorum;
pub(super) mod reassignments;
