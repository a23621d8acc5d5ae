//! The metrics listener, the alert rules and the log.
//!
//! The checks that need `promtool` say that they were skipped if it isn't on the `PATH`. With
//! `PENSTOCK_TEST_REQUIRE_PROMTOOL=1` they fail instead.

mod frozen;
pub mod listener;
mod promtool;

mod figures;
mod follower;
mod health;
mod http;
mod logs;
mod rules;
