//! The routing client: which broker a request goes to, and whether to send it again.
//!
//! `routing` defines [`Router`]. The files beside it add the typed calls.

mod configs;
mod error;
mod leaders;
mod metadata;
mod offsets;
mod pool;
mod records;
mod routing;
mod topics;
mod versions;

pub use configs::{Edit, Resource, Setting, Settings};
pub(crate) use error::Result;
pub use error::{ErrorKind, RequestError, check};
pub use leaders::PerPartition;
pub(crate) use metadata::metadata_request;
pub use metadata::{Broker, Partition, PartitionId, Topic, by_topic, text};
pub use offsets::{Bounds, EARLIEST, Isolation, LATEST};
pub use records::{FetchOptions, ProduceOptions};
pub(crate) use routing::milliseconds;
pub use routing::{Route, Router};
pub use topics::{CreatedTopic, NewTopic};
pub use versions::Routable;
