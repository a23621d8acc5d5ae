//! A Penstock node as a process: starts its parts in order, and stops them in order.
//!
//! [`Config::load`] reads the settings, and [`Server::start`] runs a node with them.

#![warn(missing_docs)]

mod broker;
mod connection;
mod doctor;
mod env;
mod error;
mod file_limit;
mod listen;
mod metrics;
mod network;
mod runtime;

use std::net::SocketAddr;
use std::sync::Arc;

use penstock_auth::Security;
use penstock_config::Config;
use penstock_data_dir::DataDirs;
use penstock_metadata::NodeId;
use penstock_quorum::Controller;

use self::broker::{BrokerSetup, ListeningBroker};
pub use self::doctor::{Finding, Severity};
use self::error::Cause;
pub use self::error::ServerError;
use self::file_limit::raise_file_limit;
use self::listen::BoundListener;
use self::metrics::{Monitor, MonitoredNode};
use self::runtime::Backend;

/// A running node. Dropping it without [`Server::stop`] is as safe as a crash, and no safer.
/// It stays on the thread that started it.
pub struct Server {
    // Fields are dropped in this order, which is the order in which they must stop.
    broker: Option<ListeningBroker>,
    controller: Controller,
    folders: DataDirs,
    monitor: Option<Monitor>,
}

impl Server {
    /// Returns once the node has joined its cluster and accepts connections, which waits for a
    /// quorum. Partitions recover in the background, and requests for them wait.
    ///
    /// A panic on any of the node's threads is a broken invariant. The program should abort on
    /// one, as the `penstock` command does, rather than leave a dead shard behind a live port.
    pub fn start(config: Config) -> Result<Server, ServerError> {
        Ok(Server::assemble(config)?)
    }

    /// The addresses that the client listeners are bound to.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        let listeners = self.broker.iter().flat_map(|broker| &broker.listeners);
        listeners.map(|bound| bound.address).collect()
    }

    /// Logs how many syncs the partitions have cost so far, and how many were journal writes.
    pub fn log_counters(&self) {
        self.broker.iter().for_each(ListeningBroker::log_counters);
    }

    /// Hands leadership over, answers the requests that have arrived, then syncs and closes every
    /// log.
    pub fn stop(self) -> Result<(), ServerError> {
        self.monitor.iter().for_each(Monitor::note_stopping);
        let stopped = self
            .broker
            .map_or(Ok(()), |broker| broker.stop(&self.folders.first));
        self.controller.stop();
        Ok(stopped?)
    }

    fn assemble(config: Config) -> Result<Server, Cause> {
        raise_file_limit();
        let security = Arc::new(Security::load(&config.security)?);
        warn_of_open_listeners(&config, &security);
        let backend = config.is_broker.then(|| Backend::choose(config.io_backend));
        let backend = backend.transpose().map_err(Cause::NoRing)?;
        let listeners = config
            .listeners
            .iter()
            .map(|listener| BoundListener::new(listener, &config));
        let listeners = listeners.collect::<Result<Vec<_>, _>>()?;
        let monitor = start_monitor(&config)?;
        let reserved_bytes = config.disk_reserved_bytes;
        let folders = DataDirs::open(&config.log_dirs, NodeId(config.node_id))?;

        let (publish, images) = futures_channel::mpsc::unbounded();
        let controller =
            Controller::start(&folders.first, &config, security.clone(), move |image| {
                drop(publish.unbounded_send(image))
            })?;
        let paths = Vec::from_iter(folders.present.iter().map(|it| it.display().to_string()));
        tracing::info!(
            "Penstock {} is node {}, with data in {}",
            env!("CARGO_PKG_VERSION"),
            config.node_id,
            paths.join(", ")
        );
        let start = |backend| {
            ListeningBroker::start(
                BrokerSetup {
                    config,
                    security,
                    listeners,
                    backend,
                },
                &folders,
                controller.handle(),
                images,
            )
        };
        let broker = backend.map(start).transpose()?;
        if broker.is_none() {
            tracing::info!("serving as a controller only");
        }
        if let Some(monitor) = &monitor {
            monitor.watch(MonitoredNode {
                controller: controller.handle(),
                backend,
                shards: broker.as_ref().map(ListeningBroker::shards),
                folders: folders.present.clone(),
                missing_folders: folders.missing.clone(),
                reserved_bytes,
            });
        }
        Ok(Server {
            broker,
            controller,
            folders,
            monitor,
        })
    }
}

/// Starts the metrics listener, if there is one. That precedes every slow step of a start, so that
/// probes can be told that the node is starting.
fn start_monitor(config: &Config) -> Result<Option<Monitor>, Cause> {
    let Some(wanted) = &config.metrics_listener else {
        return Ok(None);
    };
    let failed = |source| Cause::Listen {
        listener: format!("{wanted} (metrics.listener)"),
        source,
    };
    let socket = listen::for_metrics(wanted, config).map_err(failed)?;
    let address = socket.local_addr().map_err(failed)?;
    let monitor = Monitor::start(socket, NodeId(config.node_id));
    let monitor = monitor.map_err(|error| Cause::System("start the metrics listener", error))?;
    tracing::info!("serving metrics at http://{address}/metrics");
    Ok(Some(monitor))
}

fn warn_of_open_listeners(config: &Config, security: &Security) {
    let quorum = (config.quorum.listener.iter()).filter(|_| !config.quorum.is_local);
    for listener in config.listeners.iter().chain(quorum) {
        let name = &listener.name;
        if !listener.is_loopback()
            && !security
                .for_listener(name)
                .is_some_and(|it| it.authenticates())
        {
            tracing::warn!(
                "the listener {name} reaches beyond this machine, and asks nobody who they are"
            );
        }
    }
}
