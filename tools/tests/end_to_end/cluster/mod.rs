//! Clusters of real processes. Several run at once, each on ports that it has reserved.

pub mod nodes;
pub mod writer;

mod absence;
mod bad_disks;
mod command;
mod crashes;
mod damage;
mod deposed;
mod faults;
mod guarantees;
mod healing;
mod held_back;
mod levels;
mod membership;
mod peers;
mod quorum_disk;
mod second_cluster;
mod versions;

/// With this, only a node that has gone is fenced: never one that is paused, or short of CPU.
pub const PATIENT: &str = "broker.session.timeout.ms=600000";
