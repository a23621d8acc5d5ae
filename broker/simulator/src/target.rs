//! The target of a fault, and the kill that many faults begin with.

use std::rc::Rc;
use std::time::Duration;

use penstock_metadata::NodeId;

use crate::cluster::Cluster;

/// The node, or the topic's replica there, that a fault hits, and about how long the fault lasts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Target {
    pub topic: usize,
    pub node: NodeId,
    pub lasts: Duration,
}

/// Kills the node, and starts it again when the fault ends.
pub(super) fn kill(cluster: &Rc<Cluster>, Target { node, lasts, .. }: Target) -> bool {
    cluster.kill(node);
    cluster.start_after(lasts, node)
}
