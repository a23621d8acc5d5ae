//! A shard: one thread, with its own ring, connections and partitions.
//!
//! Other threads direct a shard by messages to its mailbox, from taking a connection to closing its
//! logs.

mod accept;
mod client;
mod drain;
mod health;
mod runtime;
mod transport;

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;
use std::{io, thread};

use compio::runtime::spawn;
use compio::time::sleep;
use futures_channel::oneshot;
use futures_util::future::join_all;
use penstock_config::Config;
use penstock_engine::disk::CompioDisk;
use penstock_engine::{SharedFolder, Store, StoreConfig};

pub use self::accept::accept;
pub use self::drain::drain;
pub use self::runtime::{Backend, Cores, RingShortage};
use self::transport::{NetworkTransport, Proposals};
use crate::context::{Context, Node};
use crate::mailbox::{Mailboxes, ShardId, ShardSender};
use crate::partition::{Partitions, ShardEnv};
use crate::peer::Links;

/// How often the records of refused batches are aged. No batch that a producer sent behind a
/// refused one stays in flight for this long.
const AGE_REFUSALS_EVERY: Duration = Duration::from_mins(5);

/// A running shard. Dropping it ends the thread at once, whatever it is doing.
pub struct Shard {
    /// Dropped to stop the thread. Apart from its mailbox, only this wakes a shard from outside.
    stop: Option<oneshot::Sender<()>>,
    thread: Option<thread::JoinHandle<()>>,
}

impl Shard {
    /// Returns once the shard reads its mailbox. The first to start replays the journals and fills
    /// in `shared`, so shards start one after another.
    pub fn start(
        id: ShardId,
        core: Option<usize>,
        backend: Backend,
        node: Arc<Node>,
        mailboxes: Mailboxes<Context>,
        shared: Arc<OnceLock<Vec<SharedFolder>>>,
    ) -> io::Result<Shard> {
        let (stop, stopped) = oneshot::channel();
        let (report, started) = mpsc::channel();
        let run = move || match backend.runtime(core) {
            Err(error) => drop(report.send(Err(error))),
            Ok(runtime) => runtime.block_on(async {
                let stores = open_stores(&node, mailboxes.shards().len(), &shared).await;
                let _tasks = set_up(node, ShardSender::new(id, mailboxes), stores);
                let _ = report.send(Ok(()));
                let _ = stopped.await;
            }),
        };
        let thread = thread::Builder::new()
            .name(format!("shard-{}", id.0))
            .spawn(run)?;
        started.recv().map_err(io::Error::other)??;
        Ok(Shard {
            stop: Some(stop),
            thread: Some(thread),
        })
    }
}

impl Drop for Shard {
    fn drop(&mut self) {
        self.stop.take();
        let _ = self.thread.take().map(thread::JoinHandle::join);
    }
}

/// Opens a store in each data folder, or joins those that the first shard has opened.
async fn open_stores(
    node: &Node,
    shards: usize,
    shared: &OnceLock<Vec<SharedFolder>>,
) -> Vec<Store<CompioDisk>> {
    let disk = CompioDisk::for_current_runtime;
    let roots = &node.log_dirs.present;
    if let Some(folders) = shared.get() {
        return join_all(folders.iter().map(|it| Store::join(disk(), it.clone()))).await;
    }
    let limits = store_config(&node.config, shards * roots.len());
    let open = |root: &PathBuf| Store::new(disk(), root.clone(), limits.clone());
    let stores = join_all(roots.iter().map(open)).await;
    shared.get_or_init(|| stores.iter().map(Store::share).collect());
    stores
}

/// Each store's share of the node's limits.
pub fn store_config(config: &Config, stores: usize) -> StoreConfig {
    let mut limits = StoreConfig::default();
    limits.max_open_segments = config.max_open_segments.div_ceil(stores);
    limits.index_cache_bytes = config.index_cache_bytes / stores;
    limits.checkpoint_interval = config.checkpoint_interval;
    limits.reserved_bytes = config.disk_reserved_bytes;
    limits.journal_bytes = config.journal_bytes;
    limits.compaction_bytes = config.cleaner.memory_bytes / stores;
    limits.sharers = stores as u32;
    limits
}

/// Makes the shard's context, and starts the tasks that run for as long as it does.
fn set_up(
    node: Arc<Node>,
    shard_sender: ShardSender<Context>,
    stores: Vec<Store<CompioDisk>>,
) -> Vec<compio::runtime::JoinHandle<()>> {
    let config = &node.config;
    let shards = shard_sender.mailboxes.shards().len();
    let here = shard_sender.here;
    let mailboxes = shard_sender.mailboxes.clone();
    let on_break =
        move |peer| mailboxes.send(here, move |context| context.partitions.link_broke(peer));
    let links = Rc::new(Links::new(
        node.id,
        here,
        node.security.clone(),
        config.inter_broker_listener.clone(),
        on_break,
    ));
    let proposals = Rc::new(Proposals::default());
    let transport = Box::new(NetworkTransport {
        links: links.clone(),
        proposals: proposals.clone(),
    });
    let partitions = Partitions::new(ShardEnv::new(
        stores,
        node.log_dirs.clone(),
        transport,
        config,
        shards,
        node.epoch,
    ));
    let context = Rc::new(Context::new(node.clone(), shard_sender, partitions, links));

    let delivering = context.clone();
    let env = context.partitions.env.clone();
    let repeat = |interval, job: fn(&Context)| spawn(every(interval, context.clone(), job));
    let mut tasks = vec![
        spawn(async move { delivering.shard_sender.deliver(&delivering).await }),
        spawn(async move { env.run().await }),
        spawn(proposals.submit(context.clone())),
        spawn(health::observe(context.clone())),
        repeat(AGE_REFUSALS_EVERY, |context| {
            context.refusals.borrow_mut().age();
            context.partitions.age_refusals();
        }),
        repeat(config.retention_check_interval, |context| {
            context
                .partitions
                .for_each_log(|partition, log| log.apply_retention(partition.high_watermark()));
        }),
        repeat(config.producer_id_expiration_check_interval, |context| {
            let idle = context.config().producer_id_expiration;
            context
                .partitions
                .for_each_log(|_, log| log.expire_producers(idle));
        }),
    ];
    if here == ShardId(0) {
        let log_dirs = 0..node.log_dirs.present.len();
        tasks.extend(log_dirs.map(|index| spawn(health::probe(context.clone(), index))));
    }
    if let Some(interval) = config.cleaner.interval {
        tasks.push(repeat(interval.max(Duration::from_millis(1)), |context| {
            context
                .partitions
                .for_each_log(|partition, log| log.compact(partition.high_watermark()));
        }));
    }
    if let Some(scrubber) = config.scrubber {
        let context = context.clone();
        tasks.push(spawn(async move {
            context.partitions.scrub(scrubber, shards).await
        }));
    }
    if !config.is_lone || config.metrics_listener.is_some() {
        node.mark_alive(here);
        tasks.push(repeat(Duration::from_secs(1), |context| {
            context.node.mark_alive(context.shard_sender.here)
        }));
    }
    tasks
}

async fn every(interval: Duration, context: Rc<Context>, job: impl Fn(&Context)) {
    loop {
        sleep(interval.min(Duration::from_hours(24))).await;
        job(&context);
    }
}
