//! The real network, quorum and executor, as a shard's partitions see them.

use std::cell::RefCell;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use indexmap::IndexMap;
use penstock_engine::disk::CompioFile;
use penstock_metadata::{Command, NodeId, PartitionChange};
use penstock_replication::{Envelope, Lane, Records};
use uuid::Uuid;

use crate::context::Context;
use crate::notify::Notify;
use crate::partition::Transport;
use crate::peer::Links;

const MAX_CHANGES_PER_COMMAND: usize = 2000;

/// Changes that wait to be proposed to the quorum: the latest for each partition. One command is in
/// flight at a time.
#[derive(Default)]
pub(super) struct Proposals {
    waiting: RefCell<IndexMap<(Uuid, i32), PartitionChange>>,
    notify: Notify,
}

impl Proposals {
    /// Submits the waiting changes for ever. A lost change is not retried here: its partition
    /// proposes it again.
    pub async fn submit(self: Rc<Self>, context: Rc<Context>) {
        let env = &context.partitions.env;
        loop {
            self.notify
                .until(|| !self.waiting.borrow().is_empty())
                .await;
            let count = self.waiting.borrow().len().min(MAX_CHANGES_PER_COMMAND);
            let changes = self
                .waiting
                .borrow_mut()
                .drain(..count)
                .map(|(_, change)| change)
                .collect();
            let _ = context
                .commit(Command::ChangePartitions {
                    node: env.node,
                    epoch: env.broker_epoch,
                    changes,
                })
                .await;
        }
    }
}

pub(super) struct NetworkTransport {
    pub links: Rc<Links>,
    pub proposals: Rc<Proposals>,
}

impl Transport<CompioFile> for NetworkTransport {
    fn send(&self, to: NodeId, lane: Lane, envelope: Envelope, records: Records<CompioFile>) {
        self.links.send(to, lane, &envelope, records);
    }

    fn propose(&self, change: PartitionChange) {
        self.proposals
            .waiting
            .borrow_mut()
            .insert((change.topic, change.index), change);
        self.proposals.notify.notify_one();
    }

    fn spawn(&self, task: LocalBoxFuture<'static, ()>) {
        compio::runtime::spawn(task).detach();
    }
}
