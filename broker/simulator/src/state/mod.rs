//! The parts of a `Cluster`. The modules of the same names beside this one act on them.

pub(crate) mod connection;
pub(crate) mod copies;
pub(crate) mod env;
pub(crate) mod ledger;
pub(crate) mod network;
pub(crate) mod node;
pub(crate) mod quorum;
pub(crate) mod slot;
pub(crate) mod tasks;
