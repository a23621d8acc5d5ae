//! A small blocking Kafka client, for the command, the lab, the tests and connections to peers.
//!
//! A [`Client`] is one connection to one broker. [`Group`] joins a consumer group and commits
//! offsets, and [`Transactor`] writes transactions.

#![warn(missing_docs)]

mod connection;
mod error;
mod group;
mod transactor;

pub use connection::{Client, Connector, Pending, address};
pub use error::ClientError;
pub use group::{Group, GroupError, decode_assignment};
pub use transactor::{TransactionError, Transactor};
