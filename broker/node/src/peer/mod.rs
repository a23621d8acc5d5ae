//! The frames in which replication messages and [`PeerMessage`]s go between brokers.
//!
//! Once both ends have proved that they are peers, a connection goes one way. Each shard opens its
//! own to each peer's inter-broker listener: one for each [`Lane`], and one for `PeerMessage`s.
//! There it goes to the shard with the sender's number, which passes on any message for a partition
//! that it doesn't own. So nodes may have different numbers of shards.
//!
//! [`Lane`]: penstock_replication::Lane
//! [`PeerMessage`]: crate::peer_message::PeerMessage

mod frames;
#[cfg(fuzzing)]
pub mod fuzzing;
mod proof;
mod protocol;

pub use frames::{Hello, Outgoing, sized};
pub use proof::Handshake;
pub use protocol::{Protocol, ProtocolKind};
