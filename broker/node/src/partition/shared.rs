//! What the partitions of one shard share, including their way to the network and the quorum.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use penstock_config::Config;
use penstock_engine::Store;
use penstock_engine::disk::Clock;
use penstock_metadata::{Image, NodeId};
use penstock_replication::{Credits, Limits};

use super::changes::Changes;
use super::health::NodeHealth;
use super::log_dirs::LogDirs;
use super::proposal_queue::ProposalQueue;
use super::throttle::Throttles;
use super::tuning::Tuning;
use crate::env::Env;

/// A shard's ways to its disks and its peers.
pub struct ShardIo<E: Env> {
    pub env: Arc<E>,
    pub transport: Rc<E::Transport>,
    /// One for each folder that `log_dirs` has present.
    pub stores: Vec<Store<E::Disk>>,
    pub log_dirs: Arc<LogDirs>,
}

pub struct SharedState<E: Env> {
    env: Arc<E>,
    pub transport: Rc<E::Transport>,
    pub proposals: ProposalQueue,
    /// One for each folder that `log_dirs` has present.
    pub stores: Vec<Store<E::Disk>>,
    pub log_dirs: Arc<LogDirs>,
    pub node: NodeId,
    pub broker_epoch: i64,
    pub limits: Limits,
    pub credits: Credits,
    /// This shard's share of `replica.catch.up.bytes.per.second`.
    pub catch_up_rate: Option<u64>,
    pub(super) health: NodeHealth,
    pub(super) throttles: Throttles,
    pub(super) image: RefCell<Arc<Image>>,
    /// Until when catch-up traffic must wait, to pay for the bytes that were sent so far.
    paced_until: Cell<Duration>,
    /// Whether a log has failed, so that this run's end can't be called clean.
    pub(super) has_failed: Cell<bool>,
    /// Whether the broker is about to give up its leaderships.
    pub(super) is_leaving: Cell<bool>,
    /// Counts renamed folders, so that their new names differ.
    pub(super) rename_count: Cell<u64>,
    pub(super) changes: RefCell<Changes>,
}

impl<E: Env> SharedState<E> {
    pub fn new(
        io: ShardIo<E>,
        config: &Config,
        tuning: &Tuning,
        shards: usize,
        broker_epoch: i64,
    ) -> SharedState<E> {
        let catch_up_rate = config
            .replica_catch_up_rate
            .map(|rate| (rate / shards as u64).max(1));
        SharedState {
            health: NodeHealth::new(io.stores.len()),
            env: io.env,
            transport: io.transport,
            proposals: ProposalQueue::default(),
            stores: io.stores,
            log_dirs: io.log_dirs,
            node: NodeId(config.node_id),
            broker_epoch,
            limits: Limits {
                max_lag: config.replica_lag_time_max,
                rebalance_after: config.auto_leader_rebalance,
                zero_copy_min_bytes: config.replica_zero_copy_min_bytes,
                push_bytes: tuning.push_bytes,
                window_bytes: tuning.window_bytes,
            },
            credits: Credits::new(tuning.live_credit_bytes, tuning.catch_up_credit_bytes),
            catch_up_rate,
            throttles: Throttles::default(),
            image: RefCell::default(),
            paced_until: Cell::default(),
            has_failed: Cell::default(),
            is_leaving: Cell::default(),
            rename_count: Cell::default(),
            changes: RefCell::default(),
        }
    }

    /// A disk that serves as the clock, and for reading files that are open.
    pub fn disk(&self) -> &E::Disk {
        self.stores[0].disk()
    }

    /// Runs the stores, for ever.
    pub async fn run(&self) {
        join_all(self.stores.iter().map(Store::run)).await;
    }

    /// The metadata that the shard's partitions have.
    pub fn image(&self) -> Arc<Image> {
        self.image.borrow().clone()
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.env.spawn(task);
    }

    pub(super) fn now(&self) -> Duration {
        self.disk().now()
    }

    /// Waits until the throttle lets more catch-up bytes go.
    pub(super) async fn pace(&self) {
        while let Some(wait) = self.paced_until.get().checked_sub(self.now())
            && !wait.is_zero()
        {
            self.disk().sleep(wait).await;
        }
    }

    /// Charges the throttle with bytes that have gone. Were it charged with reads, streams that
    /// restart while they wait could run up a debt faster than it is paid.
    pub(super) fn charge(&self, bytes: u32) {
        if let Some(rate) = self.catch_up_rate {
            let takes = Duration::from_secs(bytes.into()).div_f64(rate as f64);
            self.paced_until
                .update(|until| until.max(self.now()) + takes);
        }
    }
}
