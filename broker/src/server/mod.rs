//! Starts a node's parts in order, and stops them in order.

mod listen;
mod publish;

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, mpsc};

use rustix::process::{Resource, getrlimit, setrlimit};

use self::listen::Bound;
use self::publish::{Publisher, on_every_shard};
use crate::config::Config;
use crate::context::{Context, Node};
use crate::controller::{Controller, ControllerError};
use crate::data_dir::{DataDir, DataDirError};
use crate::mailbox::{Mailboxes, ShardId};
use crate::metadata::{Command, NodeId};
use crate::shard::{self, Backend, Cores, Shard};

/// Why a broker didn't start, or didn't stop cleanly.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ServerError(#[from] Cause);

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("can't listen on {listener}: {source}")]
    Listen { listener: String, source: io::Error },
    #[error("io.backend is io_uring, which is not available ({0}); auto falls back to epoll")]
    NoRing(io::Error),
    #[error("can't {0}: {1}")]
    System(&'static str, io::Error),
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error(transparent)]
    Controller(#[from] ControllerError),
    #[error("a partition's log failed while it was being closed")]
    Unclean,
}

/// A running broker. Dropping it without [`Server::stop`] is as safe as a crash, and no safer.
pub struct Server {
    listeners: Vec<Bound>,
    mailboxes: Mailboxes<Context>,
    // The rest stop in this order.
    controller: Controller,
    publisher: publish::Running,
    shards: Vec<Shard>,
    _data_dir: DataDir,
}

impl Server {
    /// Returns once the broker accepts connections. Partitions recover in the background, and
    /// requests for them wait.
    ///
    /// A panic on any of the broker's threads is a broken invariant. The program should abort on
    /// one, as the `penstock` command does, rather than leave a dead shard behind a live port.
    pub fn start(config: Config) -> Result<Server, ServerError> {
        Ok(Server::assemble(config)?)
    }

    /// The addresses that the client listeners are bound to.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.listeners.iter().map(|bound| bound.address).collect()
    }

    /// Answers the requests that have arrived, then syncs and closes every log.
    pub fn stop(self) -> Result<(), ServerError> {
        self.listeners.iter().for_each(Bound::close);
        // Through the accepting shard, so that every connection it dealt out has arrived.
        on_every_shard(&self.mailboxes, async |context| {
            context.call(ShardId(0), async |_| ()).await;
            shard::drain(context).await;
        });
        self.controller.stop();
        drop(self.publisher);
        let closed = on_every_shard(&self.mailboxes, async |context| {
            context.partitions.close().await
        });
        drop(self.shards);
        if closed.contains(&false) {
            Err(Cause::Unclean.into())
        } else {
            Ok(())
        }
    }

    fn assemble(config: Config) -> Result<Server, Cause> {
        raise_file_limit();
        let id = NodeId(config.node_id);
        let backend = Backend::choose(config.io_backend).map_err(Cause::NoRing)?;
        let listeners = config
            .listeners
            .iter()
            .map(|listener| Bound::new(listener, &config));
        let listeners = listeners.collect::<Result<Vec<_>, _>>()?;
        let data_dir = DataDir::open(&config.log_dir, id)?;

        let (images, inbox) = mpsc::channel();
        let publish = images.clone();
        let controller =
            Controller::start(&data_dir, &config, move |image| drop(publish.send(Some(image))))?;
        let known = inbox
            .try_iter()
            .flatten()
            .last()
            .expect("the controller starts with an image");
        let previous_epoch = known.brokers.get(&id).map(|broker| broker.epoch);
        register(&controller, &data_dir, &config, &listeners, previous_epoch)?;

        let Cores(cores) = Cores::plan(config.num_shards);
        let mailboxes = Mailboxes::new(cores.len());
        let (connections, fetch_session_slots) = Default::default();
        let node = Arc::new(Node {
            id,
            config,
            controller: controller.handle(),
            connections,
            fetch_session_slots,
        });
        let start =
            |(shard, core)| Shard::start(shard, core, backend, node.clone(), mailboxes.clone());
        let shards = mailboxes
            .shards()
            .zip(cores.iter().copied())
            .map(start)
            .collect::<io::Result<_>>();
        let shards = shards.map_err(|error| Cause::System("start a shard", error))?;

        let publisher = Publisher::new(node.clone(), mailboxes.clone()).start(images, inbox);
        let publisher =
            publisher.map_err(|error| Cause::System("take stock of the data folder", error))?;
        for bound in &listeners {
            let (name, socket) = (bound.endpoint.listener.clone(), bound.socket()?);
            let accept = |context: &_| {
                compio::runtime::spawn(shard::accept(std::rc::Rc::clone(context), name, socket))
                    .detach()
            };
            mailboxes.send(ShardId(0), accept);
        }
        announce(&node, &cores, backend, &listeners);
        Ok(Server {
            listeners,
            mailboxes,
            controller,
            publisher,
            shards,
            _data_dir: data_dir,
        })
    }
}

/// Tells the quorum of this start, which gives each partition a new leader epoch.
fn register(
    controller: &Controller,
    data_dir: &DataDir,
    config: &Config,
    listeners: &[Bound],
    previous_epoch: Option<i64>,
) -> Result<(), ControllerError> {
    let command = Command::RegisterBroker(crate::metadata::Registration {
        node: data_dir.node_id(),
        incarnation: uuid::Uuid::new_v4(),
        previous_epoch,
        clean_epoch: None,
        directory_id: data_dir.directory_id(),
        rack: config.rack.clone(),
        endpoints: listeners
            .iter()
            .map(|bound| bound.endpoint.clone())
            .collect(),
        peer_listener: listeners[0].endpoint.listener.clone(),
        min_insync_replicas: None,
    });
    let (done, outcome) = mpsc::channel();
    controller
        .handle()
        .submit(command, move |outcome| drop(done.send(outcome)));
    outcome
        .recv()
        .map_err(|_| ControllerError::Stopped)?
        .map(drop)
}

/// The usual soft limit of 1,024 descriptors is there for `select`, which nothing here uses.
fn raise_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = setrlimit(Resource::Nofile, limit);
}

fn announce(node: &Node, cores: &[Option<usize>], backend: Backend, listeners: &[Bound]) {
    let config = &node.config;
    tracing::info!(
        "Penstock {} is node {}, with data in {}",
        env!("CARGO_PKG_VERSION"),
        node.id,
        config.log_dir.display()
    );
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
