//! The data that a `Cluster` holds. The modules beside this one add the methods that act on it.

pub(crate) mod connection;
pub(crate) mod copies;
pub(crate) mod env;
pub(crate) mod ledger;
pub(crate) mod network;
pub(crate) mod node;
pub(crate) mod quorum;
pub(crate) mod slot;
pub(crate) mod tasks;
