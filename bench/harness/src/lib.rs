//! Starts brokers and clusters on loopback, for the lab, `penstock cluster` and the tests.
//!
//! A [`Cluster`] runs the nodes of a [`Launch`] together. Whoever stops and starts nodes one by one
//! uses its parts:
//!
//! | To | Use |
//! |---|---|
//! | Reserve a port | [`Port`] |
//! | Give a node its id, roles and listeners | [`Placement`] |
//! | Run it and keep its log | [`Node`] |
//! | Signal, pause and end it, or any other child | [`Process`] |
//! | Ask whether it serves | [`known_brokers`] |
//! | Break its network | [`Proxy`] |
//! | Fill, hang or fail its disk, or cut the power | [`Image`] |
//! | Wait on a condition | [`Wait`] |
//!
//! Each of these cleans up when it is dropped. [`testing`] has what panics instead of failing.

#![warn(missing_docs)]

mod cluster;
mod cpus;
mod error;
mod image;
mod kafka;
mod launch;
mod node;
mod placement;
mod port;
mod probe;
mod process;
mod proxy;
mod sys;
pub mod testing;
mod wait;

pub use cluster::Cluster;
pub use cpus::Cpus;
pub use error::{Error, Failure};
pub use image::{Frozen, Image};
pub use kafka::Kafka;
pub use launch::{Launch, penstock_command};
pub use node::Node;
pub use placement::{Listener, Placement};
pub use port::Port;
pub use probe::known_brokers;
pub use process::Process;
pub use proxy::{Line, Proxy, Recording};
pub use wait::Wait;
