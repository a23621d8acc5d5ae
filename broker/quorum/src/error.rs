//! Why the controller didn't start, or didn't take a command.

use std::error::Error;
use std::io;
use std::path::PathBuf;

use penstock_data_dir::DataDirError;
use penstock_metadata::{FeatureLevel, LevelRange};

/// Why the controller didn't start, or didn't take a command. A submission fails only with one of
/// the first five, and only after `Unavailable` can it still take effect.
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
    #[error("the change needs feature level {0}, which the cluster has yet to reach")]
    NeedsLevel(FeatureLevel),
    #[error(
        "the cluster is at feature level {level}, and this node offers levels {offered}; run a \
         release that has level {level}, with no lower feature.level.max"
    )]
    Level {
        level: FeatureLevel,
        offered: LevelRange,
    },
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

/// Fails if a node that offers these levels could misread metadata of `level`. A level below the
/// range proves nothing, since the metadata may only be behind.
pub(crate) fn check_level(level: FeatureLevel, offered: LevelRange) -> Result<(), ControllerError> {
    if level > offered.max {
        return Err(ControllerError::Level { level, offered });
    }
    Ok(())
}

/// Wraps an error of `openraft`.
pub(crate) fn raft_error(error: impl Error + Send + Sync + 'static) -> ControllerError {
    ControllerError::Quorum(Box::new(error))
}
