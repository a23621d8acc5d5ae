//! Probes a node's disks, and tells a shard's replicas how the disks and the quorum are doing.

use std::rc::Rc;
use std::time::Duration;

use compio::runtime::spawn_blocking;
use compio::time::sleep;
use penstock_data_dir::device::{Device, Sectors};
use tokio::sync::oneshot;
use tokio::sync::oneshot::error::TryRecvError;

use crate::context::Context;
use crate::partition::{Probe, Traffic};

const CHECK_EVERY: Duration = Duration::from_millis(250);
/// The node counts as isolated once its controller thread has left this many checks unanswered,
/// since that thread then brings no metadata either.
const MAX_UNANSWERED_CHECKS: u32 = 8;

/// Tells the shard's replicas, for ever, of disk faults and of whether the node is isolated.
pub(super) async fn observe(context: Rc<Context>) {
    let mut pending = None;
    let mut unanswered = 0;
    let mut has_leader = true;
    loop {
        if !context.config().is_lone {
            let answered = pending.get_or_insert_with(|| {
                let (answer, answered) = oneshot::channel();
                context.node.controller.quorum_status(answer);
                answered
            });
            // The answer is polled, since only the mailbox's task may be woken by another thread.
            match answered.try_recv() {
                Ok(quorum_status) => {
                    pending = None;
                    unanswered = 0;
                    has_leader = quorum_status.has_leader;
                }
                Err(TryRecvError::Empty | TryRecvError::Closed) => unanswered += 1,
            }
        }
        (context.partitions).observe_node(!has_leader || unanswered >= MAX_UNANSWERED_CHECKS);
        sleep(CHECK_EVERY).await;
    }
}

/// Probes the data folder with this index among those present, for ever.
pub(super) async fn probe(context: Rc<Context>, log_dir: usize) {
    let log_dirs = &context.node.log_dirs;
    let folder = log_dirs.present[log_dir].clone();
    let device = spawn_blocking(move || Device::under(&folder)).await;
    let device = device.ok().flatten();
    let traffic = || match device.as_ref().and_then(Device::sectors) {
        Some(Sectors { read, written }) => Traffic { read, written },
        None => Traffic::default(),
    };
    let probe = Probe {
        disk: context.partitions.env.stores[log_dir].disk(),
        folder: &log_dirs.present[log_dir],
        state: &log_dirs.disks[log_dir],
        reserved_bytes: context.config().disk_reserved_bytes,
        traffic: &traffic,
    };
    probe.run().await;
}
