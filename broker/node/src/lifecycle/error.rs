//! The ways in which a broker's start fails.

use std::io;

use penstock_quorum::ControllerError;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Controller(#[from] ControllerError),
    #[error("can't start a shard: {0}")]
    Shard(io::Error),
    #[error("can't take stock of the data folders: {0}")]
    Folders(io::Error),
    #[error("can't start the metadata's publisher: {0}")]
    Publisher(io::Error),
}
