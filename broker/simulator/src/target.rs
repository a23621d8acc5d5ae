//! What a fault strikes.

use std::rc::Rc;
use std::time::Duration;

use penstock_metadata::NodeId;

use crate::cluster::Cluster;

/// A node, or a topic's replica there, and for about how long.
#[derive(Clone, Copy, Debug)]
pub(super) struct Target {
    pub topic: usize,
    pub node: NodeId,
    pub lasts: Duration,
}

pub(super) fn kill(cluster: &Rc<Cluster>, Target { node, lasts, .. }: Target) -> bool {
    cluster.kill(node);
    cluster.start_after(lasts, node)
}
