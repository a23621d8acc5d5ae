//! What a pass runs against: brokers that the lab may have started, and a topic that it made.

mod defaults;
mod metrics;
mod topic;

pub(crate) use defaults::TopicDefaults;
pub(crate) use metrics::MetricsListener;
pub(crate) use penstock_harness::Image;
pub use penstock_harness::{Cluster, Cpus, Kafka, Launch};
pub(crate) use topic::{Leader, Topic};
