//! Why the controller didn't start, or didn't take a command.

use std::error::Error;
use std::io;
use std::path::PathBuf;

use penstock_data_dir::DataDirError;

/// Why the controller didn't start, or didn't take a command. A submission fails only with one of
/// the first four, and only after `Unavailable` can it still take effect.
#[derive(Debug, thiserror::Error)]
pub enum ControllerError {
    #[error("the disk that holds the metadata is full; delete topics or free some space")]
    DiskFull,
    #[error("the controller has stopped")]
    Stopped,
    #[error("the metadata quorum didn't answer in time; the change may still take effect")]
    Unavailable,
    #[error("the change is too large for the metadata log; make it in parts")]
    TooLarge,
    #[error("can't listen on {listener}: {source}")]
    Listen { listener: String, source: io::Error },
    #[error("cannot be part of the metadata quorum: {0}")]
    Refused(String),
    #[error("cannot use the data folder {}: {reason}", folder.display())]
    Mismatch { folder: PathBuf, reason: String },
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the metadata quorum failed: {0}")]
    Quorum(Box<dyn Error + Send + Sync>),
}

/// Wraps an error of `openraft`.
pub(crate) fn raft_error(error: impl Error + Send + Sync + 'static) -> ControllerError {
    ControllerError::Quorum(Box::new(error))
}
