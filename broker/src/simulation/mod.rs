//! Runs a cluster's real partitions, replication, metadata, fencing and engine from one seed.
//!
//! The disks, the clock, the network, the clients and the quorum's log are simulated. All that is
//! random comes from the seed and all runs on one thread, so a seed gives the same run every time.
//! `docs/testing.md` has the fault model and the commands.
//!
//! A broken promise panics, at once if it can be seen at once.

mod clients;
mod cluster;
mod faults;
mod groups;
mod healing;
mod ledger;
mod network;
mod node;
mod plan;
mod quorum;
mod tests;

use std::time::Duration;

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}
