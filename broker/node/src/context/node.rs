//! The state that all shards of a node share, and whether each of them is still running.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use penstock_auth::{Meters, Security};
use penstock_config::Config;
use penstock_metadata::NodeId;

use crate::env::Env;
use crate::mailbox::ShardId;
use crate::partition::LogDirs;

/// A shard or the publisher counts as stuck once it has made no progress for longer than this.
pub const STUCK_AFTER_SECONDS: u64 = 5;

/// What the shards of a node share. Producing and fetching change only the meters of quotas.
pub struct Node<E> {
    pub env: Arc<E>,
    pub id: NodeId,
    /// This incarnation's broker epoch.
    pub epoch: i64,
    pub config: Config,
    pub log_dirs: Arc<LogDirs>,
    pub security: Arc<Security>,
    pub meters: Meters,
    /// How many slots of the fetch session cache are taken.
    pub fetch_session_slots: Arc<AtomicUsize>,
    /// Set once leadership has been handed over, so that no heartbeat reactivates the broker.
    pub is_stopping: AtomicBool,
    /// When the image that is being published came, in seconds from `started`, or `u64::MAX`.
    publishing_since: AtomicU64,
    started: Duration,
    /// When each shard last showed that it runs, in seconds from `started`.
    alive_at: Vec<AtomicU64>,
}

impl<E: Env> Node<E> {
    pub fn new(
        env: E,
        config: Config,
        security: Arc<Security>,
        log_dirs: LogDirs,
        epoch: i64,
        shards: usize,
    ) -> Node<E> {
        Node {
            id: NodeId(config.node_id),
            epoch,
            config,
            log_dirs: Arc::new(log_dirs),
            security,
            meters: Meters::default(),
            fetch_session_slots: Arc::default(),
            is_stopping: AtomicBool::new(false),
            publishing_since: AtomicU64::new(u64::MAX),
            started: env.now(),
            env: Arc::new(env),
            alive_at: (0..shards).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    pub fn uptime(&self) -> Duration {
        self.env.now().saturating_sub(self.started)
    }

    /// Records that a shard's event loop is still running.
    pub fn mark_alive(&self, shard: ShardId) {
        self.alive_at[shard.0].store(self.uptime().as_secs(), Relaxed);
    }

    /// Records that an image is on its way to the shards, or has got there.
    pub fn set_publishing(&self, is_publishing: bool) {
        let since = if is_publishing {
            self.uptime().as_secs()
        } else {
            u64::MAX
        };
        self.publishing_since.store(since, Relaxed);
    }

    /// A broker that has a stuck shard, or can't get its metadata to one, stops its heartbeats, so
    /// that others take its partitions over.
    pub fn is_healthy(&self) -> bool {
        !self.is_stopping.load(Relaxed)
            && !self.is_publisher_stuck()
            && !(0..self.alive_at.len()).any(|shard| self.is_stuck(ShardId(shard)))
    }

    pub fn is_stuck(&self, shard: ShardId) -> bool {
        self.is_long_ago(&self.alive_at[shard.0])
    }

    pub fn is_publisher_stuck(&self) -> bool {
        self.is_long_ago(&self.publishing_since)
    }

    fn is_long_ago(&self, moment: &AtomicU64) -> bool {
        let now = self.uptime().as_secs();
        now.saturating_sub(moment.load(Relaxed)) > STUCK_AFTER_SECONDS
    }
}
