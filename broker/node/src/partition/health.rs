//! A shard's view of its node's disks, and of its contact with the quorum.

use std::cell::Cell;

use penstock_protocol::DiskFault;

/// What a shard's replicas have been told of their node.
pub(super) struct NodeHealth {
    /// One for each data folder.
    pub disks: Vec<ObservedDisk>,
    /// Whether the node is out of touch with the quorum.
    pub is_isolated: Cell<bool>,
}

#[derive(Clone, Default)]
pub(super) struct ObservedDisk {
    pub fault: Cell<Option<DiskFault>>,
    /// This shard's syncs that the disk's shared state has counted.
    pub syncs: Cell<u64>,
}

impl NodeHealth {
    pub fn new(folders: usize) -> NodeHealth {
        NodeHealth {
            disks: vec![ObservedDisk::default(); folders],
            is_isolated: Cell::new(false),
        }
    }
}
