//! Probes a node's disks, and tells a shard's replicas how the disks and the quorum are doing.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;

use crate::context::Context;
use crate::env::{Env, Job};
use crate::partition::Probe;

const CHECK_EVERY: Duration = Duration::from_millis(250);
/// The node counts as isolated once its controller thread has left this many checks unanswered,
/// since that thread then brings no metadata either.
const MAX_UNANSWERED_CHECKS: u32 = 8;

/// Tells the shard's replicas, for ever, of disk faults and of whether the node is isolated.
pub(super) async fn observe<E: Env>(context: Rc<Context<E>>) {
    let env = context.env();
    let mut pending = pin!(env.has_leader());
    let mut unanswered = 0;
    let mut has_leader = true;
    loop {
        if !context.config().is_lone {
            // The answer is polled, since only the mailbox's task may be woken by another thread.
            match pending.as_mut().now_or_never() {
                Some(answer) => {
                    pending.set(env.has_leader());
                    unanswered = 0;
                    has_leader = answer;
                }
                None => unanswered += 1,
            }
        }
        (context.partitions).observe_node(!has_leader || unanswered >= MAX_UNANSWERED_CHECKS);
        env.sleep(CHECK_EVERY).await;
    }
}

/// Probes the data folder with this index among those present, for ever.
pub(super) async fn probe<E: Env>(context: Rc<Context<E>>, log_dir: usize) {
    context
        .env()
        .permit(Job::Probe, context.shard_sender.here)
        .await;
    let log_dirs = &context.node.log_dirs;
    let folder = &log_dirs.present[log_dir];
    let probe = Probe {
        disk: context.partitions.shared.stores[log_dir].disk(),
        folder,
        state: &log_dirs.disks[log_dir],
        reserved_bytes: context.config().disk_reserved_bytes,
        counters: &context.env().device_counters(folder).await,
    };
    probe.run().await;
}
