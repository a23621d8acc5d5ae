//! Runs a cluster of real brokers, each with several shards, from one seed.
//!
//! The disks, the clock, the network, the clients and the quorum's log are simulated. All that is
//! random comes from the seed and all runs on one thread, so a seed gives the same run every time.
//! `docs/testing.md` has the fault model and the commands.
//!
//! A check that fails panics, as early as the failure can be seen.
//!
//! `state/` holds the data, and most other files add methods to `Cluster`. Start with `run` in
//! `tests/seeds.rs`, which is one whole run.
//!
//! | Part | Files |
//! |---|---|
//! | A run and its settings | `cluster`, `plan`, `seed_runner` |
//! | What surrounds a broker | `node`, `network`, `quorum`, `jobs`, `session`, `run` |
//! | Clients | `producer`, `consumer`, `leader_cache`, `requests`, `records` |
//! | Faults, and their end | `faults`, `damage_faults`, `damage`, `target`, `healing` |
//! | What is on the disks, and what faults took | `stored`, `ledger`, `copies` |
//! | Checks during a run, and at its end | `commit_checks`, `verdict` |
//! | Workloads and tests | `tests/`, `groups/`, `transactions/` |
//!
//! | Term | Meaning |
//! |---|---|
//! | Topic | An index into the plan's topics, each of which has one partition |
//! | Slot | An offset and its leader epoch, which together identify a record |
//! | Sound | Stored exactly as it was written |
//! | Allowance | The offset from which faults entitle an election to lose committed records |
//! | Earlier log | The log that a replica keeps aside while it is copied afresh |

mod cluster;
mod commit_checks;
mod consumer;
mod copies;
mod damage;
mod damage_faults;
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
mod seed_runner;
mod session;
mod state;
mod stored;
mod target;
mod tests;
mod transactions;
mod verdict;

use std::time::Duration;

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}
