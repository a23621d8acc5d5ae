//! A small blocking Kafka client, for the command, the lab, the tests and connections to peers.
//!
//! A [`Client`] is one connection to one broker. A [`Router`] is a client of a whole cluster: it
//! finds leaders and coordinators, and retries. On top of that, [`Group`] joins a consumer group
//! and commits offsets, and [`Transactor`] writes transactions.

#![warn(missing_docs)]

mod connection;
mod error;
mod group;
mod router;
mod transactor;

pub use connection::{Client, Connector, Pending, address};
pub use error::ClientError;
pub use group::{Group, GroupError, decode_assignment};
pub use router::{
    Bounds, Broker, CreatedTopic, EARLIEST, Edit, ErrorKind, FetchOptions, Isolation, LATEST,
    NewTopic, Partition, PartitionId, PerPartition, ProduceOptions, RequestError, Resource,
    Routable, Route, Router, Setting, Settings, Topic, by_topic, check, text,
};
pub use transactor::{TransactionError, Transactor};
