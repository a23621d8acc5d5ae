//! Carries replication messages between brokers.
//!
//! Connections go one way. Each shard opens its own to each peer, one for each [`Lane`], on the
//! peer's inter-broker listener. Whichever shard accepts it passes each message to the shard that
//! owns its partition, so nodes may have different numbers of shards.
//!
//! [`Lane`]: crate::replication::Lane

mod frames;
mod links;

pub(crate) use frames::{Hello, decode};
pub(crate) use links::{Links, Sent};
