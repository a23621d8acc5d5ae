//! What a pass runs against: brokers that the lab may have started, and a topic that it made.

mod cpus;
mod defaults;
mod image;
mod kafka;
mod launch;
mod metrics;
mod node;
mod running;
mod topic;

pub use cpus::Cpus;
pub(crate) use defaults::TopicDefaults;
pub(crate) use image::Image;
pub use kafka::Kafka;
pub use launch::Launch;
pub(crate) use launch::Port;
pub(crate) use metrics::MetricsListener;
pub use running::Cluster;
pub(crate) use topic::{Leader, Topic};
