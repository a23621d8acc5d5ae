//! What a pass runs against: a broker that the lab may have started, and a topic that it made.

mod broker;
mod topic;

pub use broker::Launch;
pub(crate) use broker::OwnBroker;
pub(crate) use topic::Topic;
