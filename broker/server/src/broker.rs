//! The broker's role in a node: runs a [`penstock_node`] broker behind its listeners.

use std::rc::Rc;
use std::sync::Arc;

use compio::runtime::Runtime;
use futures_channel::mpsc::UnboundedReceiver;
use penstock_auth::Security;
use penstock_config::Config;
use penstock_data_dir::{DataDir, DataDirs};
use penstock_engine::Store;
use penstock_metadata::Image;
use penstock_node::lifecycle::{Broker, Identity, Setup, Stopped, on_every_shard};
use penstock_node::mailbox::ShardId;
use penstock_node::partition::{LogDirs, Tuning};
use penstock_quorum::ControllerHandle;
use uuid::Uuid;

use crate::env::{Context, ServerEnv};
use crate::error::Cause;
use crate::listen::BoundListener;
use crate::metrics::ShardHandles;
use crate::network::accept::accept;
use crate::runtime::{Backend, Cores};

/// What a start has loaded, bound and chosen for the broker before the controller runs.
pub(super) struct BrokerSetup {
    pub config: Config,
    pub security: Arc<Security>,
    pub listeners: Vec<BoundListener>,
    pub backend: Backend,
}

pub(super) struct ListeningBroker {
    pub listeners: Vec<BoundListener>,
    broker: Broker<ServerEnv>,
    /// Runs the start and the stop on the caller's thread. It is kept, so that a stop needs no
    /// new file descriptor.
    runtime: Runtime,
}

impl ListeningBroker {
    /// Starts the broker, and begins to accept connections.
    pub fn start(
        setup: BrokerSetup,
        folders: &DataDirs,
        controller: ControllerHandle,
        images: UnboundedReceiver<Arc<Image>>,
    ) -> Result<ListeningBroker, Cause> {
        let BrokerSetup {
            config,
            security,
            listeners,
            backend,
        } = setup;
        let env = ServerEnv {
            node_id: folders.first.node_id(),
            controller,
            backend,
            cores: Cores::plan(config.num_shards),
            security: security.clone(),
            inter_broker_listener: config.inter_broker_listener.clone(),
            connection_quotas: Arc::default(),
        };
        let setup = Setup {
            config,
            security,
            identity: Identity {
                incarnation: Uuid::new_v4(),
                directory_id: folders.first.directory_id(),
                clean_epoch: folders.first.clean_epoch(),
                endpoints: listeners.iter().map(|it| it.endpoint.clone()).collect(),
            },
            log_dirs: LogDirs::new(folders.present.clone(), folders.missing.clone()),
            shards: env.cores.0.len(),
            tuning: Tuning::default(),
            images,
        };
        let runtime = Backend::Epoll.runtime(None);
        let runtime = runtime.map_err(|error| Cause::System("make an event loop", error))?;
        let broker = runtime.block_on(Broker::start(env, setup))?;
        for bound in &listeners {
            let name = bound.endpoint.listener.clone();
            let socket = bound.socket()?;
            let accept = |context: &Rc<Context>| {
                compio::runtime::spawn(accept(context.clone(), name, socket)).detach()
            };
            broker.mailboxes.send(ShardId(0), accept);
        }
        let started = ListeningBroker {
            listeners,
            broker,
            runtime,
        };
        started.log_startup();
        Ok(started)
    }

    /// Stops the broker, and notes in `data_dir` if the stop was clean.
    pub fn stop(mut self, data_dir: &DataDir) -> Result<(), Cause> {
        let stop_listening = || self.listeners.iter().for_each(BoundListener::close);
        let stopped = self.runtime.block_on(self.broker.stop(stop_listening));
        if !self.broker.node.config.is_lone {
            self.log_pushes();
        }
        let broker_epoch = self.broker.node.epoch;
        drop(self.broker);
        if stopped == Stopped::Unclean {
            return Err(Cause::Unclean);
        }
        if stopped == Stopped::Clean
            && let Err(error) = data_dir.mark_clean(broker_epoch)
        {
            tracing::warn!(
                "can't note the clean stop, so the next start counts as after a crash: {error}"
            );
        }
        Ok(())
    }

    pub fn shards(&self) -> ShardHandles {
        ShardHandles {
            node: self.broker.node.clone(),
            mailboxes: self.broker.mailboxes.clone(),
        }
    }

    pub fn log_counters(&self) {
        let counters = on_every_shard(&self.broker.mailboxes, async |context| {
            Vec::from_iter(context.partitions.shared.stores.iter().map(Store::counters))
        });
        let counters = self.runtime.block_on(counters).concat();
        let journal_writes: u64 = counters.iter().map(|it| it.journal_writes).sum();
        let syncs = journal_writes + counters.iter().map(|it| it.syncs).sum::<u64>();
        tracing::info!("counters: syncs={syncs} journal_writes={journal_writes}");
    }

    fn log_pushes(&self) {
        let sent = on_every_shard(&self.broker.mailboxes, async |context| {
            context.transport().links.sent()
        });
        let sent = self.runtime.block_on(sent);
        let from_memory: u64 = sent.iter().map(|it| it.from_memory).sum();
        let by_sendfile: u64 = sent.iter().map(|it| it.by_sendfile).sum();
        tracing::info!(
            "pushed to followers: {from_memory} bytes from memory, {by_sendfile} bytes by sendfile"
        );
    }

    /// Logs how the broker runs, and where it listens.
    fn log_startup(&self) {
        let node = &self.broker.node;
        let backend = node.env.backend;
        let Cores(cores) = &node.env.cores;
        let pinning = if cores[0].is_some() {
            "pinned"
        } else {
            "not pinned"
        };
        tracing::info!(
            "I/O back end: {backend}; shards: {}, {pinning}",
            cores.len()
        );
        if let Ok(defaults) = node.config.topic(&Default::default()) {
            tracing::info!("a power cut can lose: {}", defaults.power_cut_loss());
        }
        for bound in &self.listeners {
            tracing::info!("{bound}");
        }
    }
}
