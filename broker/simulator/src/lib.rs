//! Runs a cluster of real brokers, each with several shards, from one seed.
//!
//! The disks, the clock, the network, the clients and the quorum's log are simulated. All that is
//! random comes from the seed and all runs on one thread, so a seed gives the same run every time.
//! `docs/testing.md` has the fault model and the commands.
//!
//! A broken promise panics, at once if it can be seen at once.

mod cluster;
mod consumer;
mod copies;
mod damage;
mod faults;
mod groups;
mod healing;
mod jobs;
mod leader_cache;
mod ledger;
mod network;
mod node;
mod plan;
mod producer;
mod quorum;
mod records;
mod requests;
mod run;
mod session;
mod state;
mod stored;
mod target;
mod tests;
mod transactions;
mod verdict;

use std::ops::Range;
use std::time::Duration;

/// The first `count` seeds, unless the environment names others.
fn seeds(count: u64) -> Range<u64> {
    let number = |name: &str| Some(std::env::var(name).ok()?.parse::<u64>().expect(name));
    let first = number("PENSTOCK_TEST_FIRST_SEED").unwrap_or(1);
    let many = first..first + number("PENSTOCK_TEST_SEEDS").unwrap_or(count);
    number("PENSTOCK_TEST_SEED").map_or(many, |seed| seed..seed + 1)
}

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}
