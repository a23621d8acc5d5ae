//! A shard's sockets: those that it accepts from clients and peers, and those that it opens.

pub(crate) mod accept;
mod drain;
mod links;
mod serve;
pub(crate) mod transport;
