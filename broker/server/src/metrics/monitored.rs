//! The handles by which the metrics thread reaches the rest of a node.

use std::path::PathBuf;
use std::sync::Arc;

use crate::env::{Context, Node};
use crate::runtime::Backend;
use penstock_node::mailbox::Mailboxes;
use penstock_quorum::ControllerHandle;

/// The parts of a node that has started.
pub(crate) struct MonitoredNode {
    pub controller: ControllerHandle,
    /// `None` on a node that is only a controller.
    pub backend: Option<Backend>,
    /// `None` on a node that is only a controller.
    pub shards: Option<ShardHandles>,
    pub folders: Vec<PathBuf>,
    pub missing_folders: Vec<PathBuf>,
    pub reserved_bytes: u64,
}

/// What a broker's shards share, and the way to send them messages.
pub(crate) struct ShardHandles {
    pub node: Arc<Node>,
    pub mailboxes: Mailboxes<Context>,
}
