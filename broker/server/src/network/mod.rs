//! A shard's sockets: those that it accepts from clients and peers, and those that it opens.

pub(crate) mod accept;
mod client;
mod drain;
mod links;
pub(crate) mod transport;
