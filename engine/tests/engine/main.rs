//! The engine's behaviour through its public API, on the simulated disk and on real ones.
//!
//! Seeded tests print the seed that failed. `PENSTOCK_TEST_SEED=N` replays that one, and
//! `PENSTOCK_TEST_SEEDS=N` runs each with at least N seeds.

// Tests compare lists of damaged ranges, which often have just one.
#![allow(clippy::single_range_in_vec_init)]

mod back_ends;
mod batches;
mod compaction;
mod crashes;
mod damage;
mod durability;
mod fixture;
mod flushing;
mod formats;
mod headers;
mod history;
mod identity;
mod journal;
mod mending;
mod pacing;
mod producers;
mod reading;
mod replicas;
mod resources;
mod scrubbing;
mod simulation;
mod transactions;
mod write_behind;
