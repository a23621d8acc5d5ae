//! A broker from its registration to its last sync.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::StreamExt;
use penstock_auth::Security;
use penstock_config::Config;
use penstock_metadata::{Command, Image};
use penstock_quorum::ControllerError;

use super::broadcast::on_every_shard;
use super::error::StartError;
use super::publish::{Publisher, RunningPublisher};
use super::register::{Identity, Images, Registered, commit, register};
use super::shard;
use crate::context::{Context, Node};
use crate::env::{Env, Transport};
use crate::mailbox::{Mailboxes, ShardId};
use crate::partition::{LogDirs, Tuning};

/// How long a start waits for the cluster's other founders to register.
const FORMATION_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a stopping broker lets its followers take its last writes.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(150);
/// How long a stopping broker waits for the quorum to move its leaderships.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(2);

/// What a broker starts from.
pub struct Setup {
    pub config: Config,
    pub security: Arc<Security>,
    pub identity: Identity,
    pub log_dirs: LogDirs,
    pub shards: usize,
    pub tuning: Tuning,
    pub images: Images,
}

/// How a stop left the logs, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stopped {
    /// All that was held is synced, so the caller may note a clean stop.
    Clean,
    /// A log had failed earlier, so the next start must count as after a crash.
    AfterFailure,
    /// A log failed while it was being closed.
    Unclean,
}

/// A running broker. Dropping it without [`Broker::stop`] is as safe as a crash, and no safer.
pub struct Broker<E: Env> {
    pub node: Arc<Node<E>>,
    pub mailboxes: Mailboxes<Context<E>>,
    // Fields are dropped in this order, and the publisher must end before the shards.
    publisher: Option<RunningPublisher<E>>,
    _shards: Vec<E::Thread>,
}

impl<E: Env> Broker<E> {
    /// Registers with the quorum, and starts the shards. Requests may be passed to them on return.
    /// Partitions recover in the background, and requests for them wait.
    pub async fn start(env: E, setup: Setup) -> Result<Broker<E>, StartError> {
        let mut images = setup.images;
        let Registered {
            broker_epoch,
            image,
        } = register(&env, &mut images, &setup.identity, &setup.config).await?;
        let node = Arc::new(Node::new(
            env,
            setup.config,
            setup.security,
            setup.log_dirs,
            broker_epoch,
            setup.shards,
        ));
        let mailboxes = Mailboxes::new(setup.shards);
        let shards = shard::start_all(&node, &mailboxes, &setup.tuning).await;
        let shards = shards.map_err(StartError::Shard)?;
        if !node.config.is_lone {
            let watched = node.clone();
            (node.env).start_heartbeats(node.id, broker_epoch, move || watched.is_healthy());
        }
        let image = await_formation(&*node.env, image, &mut images).await;
        let publisher = Publisher::new(node.clone(), mailboxes.clone());
        let publisher = publisher.start(image, images).await?;
        Ok(Broker {
            node,
            mailboxes,
            publisher: Some(publisher),
            _shards: shards,
        })
    }

    /// Hands leadership over, calls `stop_listening`, answers the requests that have arrived, and
    /// closes every log. The shards then do no more I/O, and end when the broker is dropped.
    pub async fn stop(&mut self, stop_listening: impl FnOnce()) -> Stopped {
        if !self.node.config.is_lone && self.node.config.controlled_shutdown {
            self.hand_over().await;
        }
        self.node.is_stopping.store(true, Relaxed);
        stop_listening();
        // Each shard first makes a round trip to the accepting shard. Messages keep their order, so
        // every connection that was assigned to it has then arrived.
        on_every_shard(&self.mailboxes, async |context| {
            context.call(ShardId(0), async |_| ()).await;
            context.coordinators.resign();
            context.transport().drain().await;
        })
        .await;
        if let Some(publisher) = self.publisher.take() {
            publisher.stop().await;
        }
        let outcomes = on_every_shard(&self.mailboxes, async |context| {
            let closed_every_log = context.partitions.close().await;
            for store in &context.partitions.shared.stores {
                store.close_journal().await;
            }
            match closed_every_log {
                true if context.partitions.has_never_failed() => Stopped::Clean,
                true => Stopped::AfterFailure,
                false => Stopped::Unclean,
            }
        });
        outcomes.await.into_iter().max().unwrap_or(Stopped::Unclean)
    }

    /// The controlled shutdown: lets accepted writes commit, then asks the quorum to move
    /// leaderships.
    async fn hand_over(&self) {
        let env = &*self.node.env;
        let deadline = env.now() + DRAIN_TIMEOUT;
        loop {
            let are_committed = on_every_shard(&self.mailboxes, async |context| {
                context.partitions.prepare_to_leave()
            });
            if !are_committed.await.contains(&false) || env.now() >= deadline {
                break;
            }
            env.sleep(Duration::from_millis(2)).await;
        }
        let command = Command::ShutDown {
            node: self.node.id,
            epoch: self.node.epoch,
        };
        let outcome = env.timeout(HAND_OVER_TIMEOUT, commit(env, command)).await;
        if let Err(error) = outcome.unwrap_or(Err(ControllerError::Unavailable)) {
            tracing::warn!("stopping without handing leadership over: {error}");
        }
    }
}

/// Waits a while for an image in which all the cluster's founders have registered, since the
/// default number of replicas depends on how many brokers there are. Gives the latest image.
async fn await_formation(env: &impl Env, mut image: Arc<Image>, images: &mut Images) -> Arc<Image> {
    let deadline = env.now() + FORMATION_TIMEOUT;
    while !image.is_formed() {
        let time_left = deadline.saturating_sub(env.now());
        let Some(Some(later)) = env.timeout(time_left, images.next()).await else {
            tracing::warn!(
                "a voter that founded the cluster has never registered, so new topics may get fewer replicas than they should"
            );
            break;
        };
        image = later;
    }
    image
}
