//! The ways in which a start or a stop fails.

use std::io;

use penstock_config::ConfigError;
use penstock_data_dir::DataDirError;
use penstock_node::lifecycle::StartError;
use penstock_quorum::ControllerError;

/// Why a broker didn't start, or didn't stop cleanly.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ServerError(#[from] Cause);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error("can't listen on {listener}: {source}")]
    Listen { listener: String, source: io::Error },
    #[error("io.backend is io_uring, which is not available ({0}); auto falls back to epoll")]
    NoRing(io::Error),
    #[error("can't {0}: {1}")]
    System(&'static str, io::Error),
    #[error(transparent)]
    Keys(#[from] ConfigError),
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error(transparent)]
    Controller(#[from] ControllerError),
    #[error(transparent)]
    Broker(#[from] StartError),
    #[error("a partition's log failed while it was being closed")]
    Unclean,
}
