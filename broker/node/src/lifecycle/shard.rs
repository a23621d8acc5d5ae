//! Starts the shards: each a thread with its own stores, partitions and connections.
//!
//! Other threads direct a shard by messages to its mailbox, from taking a connection to closing its
//! logs.

use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use futures_channel::oneshot;
use futures_util::future::join_all;
use penstock_config::Config;
use penstock_engine::{SharedFolder, Store, StoreConfig};

use super::upkeep;
use crate::context::{Context, Node};
use crate::env::{Env, ThreadRole};
use crate::mailbox::{Mailboxes, ShardSender};
use crate::partition::{Replicas, ShardIo, SharedState, Tuning};

/// Returns once every shard reads its mailbox. The first shard replays the journals and passes its
/// data folders on, so shards start one after another.
pub(super) async fn start_all<E: Env>(
    node: &Arc<Node<E>>,
    mailboxes: &Mailboxes<Context<E>>,
    tuning: &Tuning,
) -> io::Result<Vec<E::Thread>> {
    let mut threads = Vec::new();
    let mut folders = Vec::new();
    for id in mailboxes.shards() {
        let (report, started) = oneshot::channel();
        let env = &node.env;
        let node = node.clone();
        let mailboxes = mailboxes.clone();
        let tuning = tuning.clone();
        let run = async move || {
            let stores = match folders.is_empty() {
                true => open_stores(&node, mailboxes.shards().len(), &tuning).await,
                false => join_stores(&*node.env, folders).await,
            };
            let folders = Vec::from_iter(stores.iter().map(Store::share));
            upkeep::start(&context(
                node,
                ShardSender::new(id, mailboxes),
                stores,
                &tuning,
            ));
            let _ = report.send(folders);
        };
        threads.push(env.start_thread(ThreadRole::Shard(id), run)?);
        folders = started.await.map_err(io::Error::other)?;
    }
    Ok(threads)
}

/// Opens a store in each data folder.
async fn open_stores<E: Env>(
    node: &Node<E>,
    shards: usize,
    tuning: &Tuning,
) -> Vec<Store<E::Disk>> {
    let roots = &node.log_dirs.present;
    let limits = store_config(&node.config, tuning, shards * roots.len());
    let open = |root: &PathBuf| Store::new(node.env.disk(), root.clone(), limits.clone());
    join_all(roots.iter().map(open)).await
}

/// Opens a store in each data folder that an earlier shard has opened.
async fn join_stores<E: Env>(env: &E, folders: Vec<SharedFolder>) -> Vec<Store<E::Disk>> {
    let join = |folder| Store::join(env.disk(), folder);
    join_all(folders.into_iter().map(join)).await
}

/// Each store's share of the node's limits.
fn store_config(config: &Config, tuning: &Tuning, stores: usize) -> StoreConfig {
    let mut limits = tuning.store.clone();
    limits.max_open_segments = config.max_open_segments.div_ceil(stores);
    limits.index_cache_bytes = config.index_cache_bytes / stores;
    limits.checkpoint_interval = config.checkpoint_interval;
    limits.reserved_bytes = config.disk_reserved_bytes;
    limits.journal_bytes = config.journal_bytes;
    limits.compaction_bytes = config.cleaner.memory_bytes / stores;
    limits.sharers = stores as u32;
    limits
}

fn context<E: Env>(
    node: Arc<Node<E>>,
    shard_sender: ShardSender<Context<E>>,
    stores: Vec<Store<E::Disk>>,
    tuning: &Tuning,
) -> Rc<Context<E>> {
    let here = shard_sender.here;
    let mailboxes = shard_sender.mailboxes.clone();
    let shards = mailboxes.shards().len();
    let on_break =
        move |peer| mailboxes.send(here, move |context| context.partitions.link_broke(peer));
    let shared = SharedState::new(
        ShardIo {
            env: node.env.clone(),
            transport: Rc::new(node.env.transport(here, on_break)),
            stores,
            log_dirs: node.log_dirs.clone(),
        },
        &node.config,
        tuning,
        shards,
        node.epoch,
    );
    Rc::new(Context::new(node, shard_sender, Replicas::new(shared)))
}
