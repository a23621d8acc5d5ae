//! The tasks that run for as long as their shard does.

use std::rc::Rc;
use std::time::Duration;

use penstock_metadata::Command;

use super::health;
use crate::context::Context;
use crate::env::{Env, Job};
use crate::mailbox::ShardId;

/// How often the records of refused batches are aged. No batch that a producer sent behind a
/// refused one stays in flight for this long.
const AGE_REFUSALS_EVERY: Duration = Duration::from_mins(5);
const MARK_ALIVE_EVERY: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_hours(24);

pub(super) fn start<E: Env>(context: &Rc<Context<E>>) {
    let config = context.config();
    let here = context.shard_sender.here;
    spawn(context, async |context| {
        context.shard_sender.deliver(&context).await
    });
    spawn(context, async |context| {
        context.partitions.shared.run().await
    });
    spawn(context, submit_proposals);
    spawn(context, health::observe);
    repeat(context, AGE_REFUSALS_EVERY, async |context| {
        context.refusals.borrow_mut().age();
        context.partitions.age_refusals();
    });
    repeat(context, config.retention_check_interval, async |context| {
        (context.partitions)
            .for_each_log(|partition, log| log.apply_retention(partition.high_watermark()));
    });
    let interval = config.producer_id_expiration_check_interval;
    repeat(context, interval, async |context| {
        let idle = context.config().producer_id_expiration;
        (context.partitions).for_each_log(|_, log| log.expire_producers(idle));
    });
    if here == ShardId(0) {
        for log_dir in 0..context.node.log_dirs.present.len() {
            spawn(context, move |context| health::probe(context, log_dir));
        }
    }
    if let Some(interval) = config.cleaner.interval {
        repeat(context, interval.max(Duration::from_millis(1)), compact);
    }
    if let Some(scrubber) = config.scrubber {
        spawn(context, async move |context| {
            let shards = context.shard_sender.mailboxes.shards().len();
            context.env().permit(Job::Scrub, here).await;
            context.partitions.scrub(scrubber, shards).await
        });
    }
    if !config.is_lone || config.metrics_listener.is_some() {
        context.node.mark_alive(here);
        repeat(context, MARK_ALIVE_EVERY, async move |context| {
            context.node.mark_alive(here)
        });
    }
}

fn spawn<E: Env, F: Future<Output = ()> + 'static>(
    context: &Rc<Context<E>>,
    task: impl FnOnce(Rc<Context<E>>) -> F,
) {
    context.env().spawn(task(context.clone()));
}

fn repeat<E: Env>(
    context: &Rc<Context<E>>,
    interval: Duration,
    job: impl AsyncFn(&Context<E>) + 'static,
) {
    spawn(context, async move |context| {
        loop {
            context.env().sleep(interval.min(LONGEST_INTERVAL)).await;
            job(&context).await;
        }
    });
}

async fn compact<E: Env>(context: &Context<E>) {
    let here = context.shard_sender.here;
    context.env().permit(Job::Compaction, here).await;
    (context.partitions).for_each_log(|partition, log| log.compact(partition.high_watermark()));
}

/// Takes the replicas' proposals to the quorum, one command at a time.
async fn submit_proposals<E: Env>(context: Rc<Context<E>>) {
    loop {
        let command = Command::ChangePartitions {
            node: context.node.id,
            epoch: context.node.epoch,
            changes: context.partitions.shared.proposals.take().await,
        };
        let _ = context.commit(command).await;
    }
}
