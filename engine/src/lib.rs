//! Partition logs of Kafka record batches on one core.

mod ids;

pub use ids::{LeaderEpoch, Offset};
