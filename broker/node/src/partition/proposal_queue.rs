//! The changes that a shard's replicas want of the quorum, gathered into few commands.

use std::cell::RefCell;

use indexmap::IndexMap;
use penstock_metadata::{PartitionChange, PartitionId};

use crate::notify::Notify;

const MAX_CHANGES_PER_COMMAND: usize = 2000;

/// The latest change for each partition. One that is lost isn't retried here: its partition
/// proposes it again.
#[derive(Default)]
pub struct ProposalQueue {
    waiting: RefCell<IndexMap<PartitionId, PartitionChange>>,
    notify: Notify,
}

impl ProposalQueue {
    pub(super) fn add(&self, change: PartitionChange) {
        let id = PartitionId {
            topic: change.topic,
            index: change.index,
        };
        self.waiting.borrow_mut().insert(id, change);
        self.notify.notify_one();
    }

    /// Waits for a change, and takes as many as fit one command.
    pub async fn take(&self) -> Vec<PartitionChange> {
        self.notify
            .until(|| !self.waiting.borrow().is_empty())
            .await;
        let mut waiting = self.waiting.borrow_mut();
        let count = waiting.len().min(MAX_CHANGES_PER_COMMAND);
        waiting.drain(..count).map(|(_, change)| change).collect()
    }
}
