//! The subcommands that operators use, run as they run them.
//!
//! The tests that start from a `Driver` or a `Fixture` also run against `PENSTOCK_TEST_BOOTSTRAP`.

pub mod run;

mod audit;
mod consume;
mod doctor;
mod group;
mod log;
mod produce;
mod rebalance;
mod status;
mod topic;
mod usage;
