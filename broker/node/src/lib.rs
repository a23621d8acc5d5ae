//! What a broker does on each of its shards: serve requests, and keep partitions and coordinators.
//!
//! The modules are listed from the top down: each uses only those after it.
//! `docs/architecture.md` follows a produce and a fetch through them.

pub mod shard;

mod api;

pub mod context;

pub mod peer;

pub mod coordinator;

pub mod partition;

pub mod connection;
pub mod view;

pub mod failure;

pub mod mailbox;
pub mod notify;
