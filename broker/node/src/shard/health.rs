//! Runs the probes of a node's disks, and keeps a shard's replicas told of the disks and the quorum.

use std::rc::Rc;
use std::time::Duration;

use compio::runtime::spawn_blocking;
use compio::time::sleep;
use penstock_data_dir::device::{Device, Sectors};
use tokio::sync::oneshot;
use tokio::sync::oneshot::error::TryRecvError;

use crate::context::Context;
use crate::partition::{Probe, Traffic};

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// A controller's thread that doesn't answer for this many looks brings no metadata either.
const SILENT_AFTER_LOOKS: u32 = 8;

pub(super) async fn observe(context: Rc<Context>) {
    let (mut question, mut unanswered, mut has_leader) = (None, 0, true);
    loop {
        if !context.config().is_lone {
            let answered = question.get_or_insert_with(|| {
                let (answer, answered) = oneshot::channel();
                context.node.controller.quorum_status(answer);
                answered
            });
            // Awaiting the answer would have another thread wake this task.
            match answered.try_recv() {
                Ok(quorum_status) => {
                    (question, unanswered, has_leader) = (None, 0, quorum_status.has_leader)
                }
                Err(TryRecvError::Empty | TryRecvError::Closed) => unanswered += 1,
            }
        }
        (context.partitions).observe_node(!has_leader || unanswered >= SILENT_AFTER_LOOKS);
        sleep(LOOK_EVERY).await;
    }
}

/// Probes the data folder that is at this place among those present, for ever.
pub(super) async fn probe(context: Rc<Context>, home: usize) {
    let log_dirs = &context.node.log_dirs;
    let folder = log_dirs.present[home].clone();
    let device = spawn_blocking(move || Device::under(&folder)).await;
    let device = device.ok().flatten();
    let traffic = || match device.as_ref().and_then(Device::sectors) {
        Some(Sectors { read, written }) => Traffic { read, written },
        None => Traffic::default(),
    };
    let probe = Probe {
        disk: context.partitions.env.stores[home].disk(),
        folder: &log_dirs.present[home],
        state: &log_dirs.disks[home],
        reserved_bytes: context.config().disk_reserved_bytes,
        traffic: &traffic,
    };
    probe.run().await;
}
