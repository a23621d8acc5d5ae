//! Clusters of real processes. One runs at a time, so that they don't starve one another into
//! fencing.

pub mod nodes;
mod writer;

mod command;
mod faults;
mod guarantees;
mod healing;
mod membership;
mod peers;

/// With this, only a node that has gone is fenced: never one that is paused, or short of CPU.
const PATIENT: &str = "broker.session.timeout.ms=600000";
