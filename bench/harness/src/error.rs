//! Why a node or a disk could not be started, stopped or broken.

use std::fmt::Display;
use std::io;

/// Why the harness failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// What was asked for makes no sense.
    #[error("{0}")]
    Options(String),
    /// The caller raised the stop flag.
    #[error("interrupted")]
    Interrupted,
    /// A system call or a system program failed.
    #[error("cannot {action}: {cause}")]
    Io {
        /// What was being done.
        action: String,
        /// What the system said.
        cause: io::Error,
    },
    /// A broker did not start, or did not stop cleanly.
    #[error("{0}")]
    Broker(String),
    /// No disk image can be mounted here.
    #[error("a disk image needs root, loop devices and mkfs.ext4: {0}")]
    NeedsRoot(String),
}

/// A caller's own error, which the death of a node may explain.
pub trait Failure: Display + From<Error> {
    /// Whether the user stopped the work, which needs no explanation.
    fn is_interruption(&self) -> bool;
}

/// Names the action that a system call was part of.
pub(crate) trait During<T> {
    fn during(self, action: impl Display) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: impl Display) -> Result<T, Error> {
        self.map_err(|cause| Error::Io {
            action: action.to_string(),
            cause: cause.into(),
        })
    }
}
