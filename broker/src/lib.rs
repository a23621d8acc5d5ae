//! The Penstock server.
//!
//! [`Config::load`] reads the settings, and [`Server::start`] runs a broker with them. The
//! modules are listed from the top down: each uses only those after it. `docs/architecture.md`
//! follows a produce and a fetch through them.

#[cfg(test)]
mod simulation;

mod server;

mod metrics;
mod shard;

mod api;

mod context;

mod coordinator;

mod partition;
mod peer;

mod connection;
mod replication;

mod view;

mod group;
mod transaction;

mod machine;

mod failure;

mod controller;

mod auth;
mod data_dir;

mod metadata;

mod bell;
mod config;
mod device;
mod mailbox;

pub use auth::load_connector;
pub use config::{Config, ConfigError};
pub use controller::{Recovery, RecoveryError};
#[cfg(fuzzing)]
#[doc(hidden)]
pub use peer::fuzzing;
pub use server::{Finding, Server, ServerError, Severity};
