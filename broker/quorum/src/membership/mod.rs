//! Who belongs to the cluster: its founding, its voters, and which of its brokers are alive.

mod admin;
pub(crate) mod cluster_id;
mod founding;
pub(crate) mod heartbeat;
mod join;
mod levels;
pub mod liveness;
mod second_cluster;
mod voters;
