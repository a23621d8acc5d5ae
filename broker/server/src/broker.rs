//! The broker's role in a node: its listeners and shards.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

use penstock_auth::Security;
use penstock_config::Config;
use penstock_data_dir::{DataDir, DataDirs};
use penstock_engine::Store;
use penstock_metadata::Command;
use penstock_node::context::{Context, Node};
use penstock_node::mailbox::{Mailboxes, ShardId};
use penstock_node::partition::LogDirs;
use penstock_node::peer::Sent;
use penstock_node::shard::{self, Backend, Cores, Shard};
use penstock_quorum::ControllerHandle;

use crate::broadcast::on_every_shard;
use crate::error::Cause;
use crate::listen::BoundListener;
use crate::metrics::ShardHandles;
use crate::publish::{self, Message, Publisher};
use crate::register::{commit, register};

/// How long a start waits for the cluster's other founders to register.
const FORMATION_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a stopping broker lets its followers take its last writes.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(150);
/// How long a stopping broker waits for the quorum to move its leaderships.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(2);

/// What a start has loaded, bound and chosen for the broker before the controller runs.
pub(super) struct BrokerSetup {
    pub config: Config,
    pub security: Arc<Security>,
    pub listeners: Vec<BoundListener>,
    pub backend: Backend,
}

/// What a shard reports once it has closed its logs.
struct ShardStop {
    closed_every_log: bool,
    had_no_failure: bool,
    sent: Sent,
}

pub(super) struct Broker {
    pub listeners: Vec<BoundListener>,
    node: Arc<Node>,
    mailboxes: Mailboxes<Context>,
    // Fields are dropped in this order, and the publisher must stop before the shards.
    publisher: publish::Running,
    shards: Vec<Shard>,
}

impl Broker {
    /// Registers with the quorum, starts the shards, and begins to accept connections. `images` and
    /// `inbox` are the two ends of the channel on which the controller sends metadata images.
    pub fn start(
        setup: BrokerSetup,
        folders: &DataDirs,
        controller: ControllerHandle,
        images: Sender<Message>,
        inbox: Receiver<Message>,
    ) -> Result<Broker, Cause> {
        let BrokerSetup {
            config,
            security,
            listeners,
            backend,
        } = setup;
        let data_dir = &folders.first;
        let (epoch, mut image) = register(&controller, &inbox, data_dir, &config, &listeners)?;
        let Cores(cores) = Cores::plan(config.num_shards);
        let log_dirs = LogDirs::new(folders.present.clone(), folders.missing.clone());
        let node = Arc::new(Node::new(
            config,
            security,
            log_dirs,
            epoch,
            controller,
            cores.len(),
        ));
        let mailboxes = Mailboxes::<Context>::new(cores.len());
        let shared = Arc::default();
        let start = |(shard, core)| {
            Shard::start(
                shard,
                core,
                backend,
                node.clone(),
                mailboxes.clone(),
                Arc::clone(&shared),
            )
        };
        let shards = mailboxes
            .shards()
            .zip(cores.iter().copied())
            .map(start)
            .collect::<io::Result<_>>();
        let shards = shards.map_err(|error| Cause::System("start a shard", error))?;
        if !node.config.is_lone {
            let watched = node.clone();
            node.controller
                .start_heartbeats(node.id, epoch, move || watched.is_healthy());
        }

        // The default number of replicas depends on how many brokers there are.
        let deadline = Instant::now() + FORMATION_TIMEOUT;
        while !image.is_formed() {
            let Ok(Some(later)) = inbox.recv_timeout(deadline - Instant::now()) else {
                tracing::warn!(
                    "a voter that founded the cluster has never registered, so new topics may get fewer replicas than they should"
                );
                break;
            };
            image = later;
        }
        let publisher = Publisher::new(node.clone(), mailboxes.clone()).start(image, images, inbox);
        let publisher =
            publisher.map_err(|error| Cause::System("take stock of the data folders", error))?;
        for bound in &listeners {
            let name = bound.endpoint.listener.clone();
            let socket = bound.socket()?;
            let accept = |context: &Rc<Context>| {
                compio::runtime::spawn(shard::accept(context.clone(), name, socket)).detach()
            };
            mailboxes.send(ShardId(0), accept);
        }
        log_startup(&node.config, &cores, backend, &listeners);
        Ok(Broker {
            listeners,
            node,
            mailboxes,
            publisher,
            shards,
        })
    }

    /// Hands leadership over, answers the requests that have arrived, and closes every log.
    pub fn stop(self, data_dir: &DataDir) -> Result<(), Cause> {
        if !self.node.config.is_lone && self.node.config.controlled_shutdown {
            self.hand_over();
        }
        self.node.is_stopping.store(true, Relaxed);
        self.listeners.iter().for_each(BoundListener::close);
        // Each shard first makes a round trip to the accepting shard. Messages keep their order, so
        // every connection that was assigned to it has then arrived.
        on_every_shard(&self.mailboxes, async |context| {
            context.call(ShardId(0), async |_| ()).await;
            context.coordinators.resign();
            shard::drain(context).await;
        });
        drop(self.publisher);
        let closed = on_every_shard(&self.mailboxes, async |context| {
            let closed_every_log = context.partitions.close().await;
            for store in &context.partitions.env.stores {
                store.close_journal().await;
            }
            ShardStop {
                closed_every_log,
                had_no_failure: context.partitions.has_never_failed(),
                sent: context.links.sent(),
            }
        });
        drop(self.shards);

        if !self.node.config.is_lone {
            let from_memory: u64 = closed.iter().map(|it| it.sent.from_memory).sum();
            let by_sendfile: u64 = closed.iter().map(|it| it.sent.by_sendfile).sum();
            tracing::info!(
                "pushed to followers: {from_memory} bytes from memory, {by_sendfile} bytes by sendfile"
            );
        }
        if !closed.iter().all(|it| it.closed_every_log) {
            return Err(Cause::Unclean);
        }
        if closed.iter().all(|it| it.had_no_failure)
            && let Err(error) = data_dir.mark_clean(self.node.epoch)
        {
            tracing::warn!(
                "can't note the clean stop, so the next start counts as after a crash: {error}"
            );
        }
        Ok(())
    }

    pub fn shards(&self) -> ShardHandles {
        ShardHandles {
            node: self.node.clone(),
            mailboxes: self.mailboxes.clone(),
        }
    }

    pub fn log_counters(&self) {
        let counters = on_every_shard(&self.mailboxes, async |context| {
            Vec::from_iter(context.partitions.env.stores.iter().map(Store::counters))
        })
        .concat();
        let journal_writes: u64 = counters.iter().map(|it| it.journal_writes).sum();
        let syncs = journal_writes + counters.iter().map(|it| it.syncs).sum::<u64>();
        tracing::info!("counters: syncs={syncs} journal_writes={journal_writes}");
    }

    /// The controlled shutdown: lets accepted writes commit, then asks the quorum to move
    /// leaderships.
    fn hand_over(&self) {
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        while on_every_shard(&self.mailboxes, async |context| {
            context.partitions.prepare_to_leave()
        })
        .contains(&false)
            && Instant::now() < deadline
        {
            thread::sleep(Duration::from_millis(2));
        }
        let command = Command::ShutDown {
            node: self.node.id,
            epoch: self.node.epoch,
        };
        if let Err(error) = commit(&self.node.controller, command, HAND_OVER_TIMEOUT) {
            tracing::warn!("stopping without handing leadership over: {error}");
        }
    }
}

/// Logs how the broker runs, and where it listens.
fn log_startup(
    config: &Config,
    cores: &[Option<usize>],
    backend: Backend,
    listeners: &[BoundListener],
) {
    let pinning = if cores[0].is_some() {
        "pinned"
    } else {
        "not pinned"
    };
    tracing::info!(
        "I/O back end: {backend}; shards: {}, {pinning}",
        cores.len()
    );
    if let Ok(defaults) = config.topic(&Default::default()) {
        tracing::info!("a power cut can lose: {}", defaults.power_cut_loss());
    }
    for bound in listeners {
        tracing::info!("{bound}");
    }
}
