//! What a pass runs against: brokers that the lab may have started, and a topic that it made.

mod launch;
mod node;
mod running;
mod topic;

pub use launch::Launch;
pub use running::Cluster;
pub(crate) use topic::Topic;
