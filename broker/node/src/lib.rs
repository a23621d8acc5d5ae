//! A broker: its life cycle, and on each shard its requests, partitions and coordinators.
//!
//! It is generic over an [`env::Env`], so the server and the simulator run the same code.
//!
//! The modules are listed from the top down: each uses only those after it.
//! `docs/architecture.md` follows a produce and a fetch through them.

pub mod lifecycle;

pub mod api;

pub mod context;

pub mod coordinator;

pub mod partition;

pub mod env;
pub mod peer;
pub mod view;

pub mod connection;
pub mod failure;

pub mod mailbox;
pub mod notify;
pub mod peer_message;
