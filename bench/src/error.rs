//! Why a measurement could not be made, or showed a broker at fault.

use std::io;
use std::time::Duration;

use kafka_protocol::ResponseError;
use penstock_client::{ClientError, ErrorKind, RequestError};
use penstock_protocol::FrameError;

/// Why the lab stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The workload or the target makes no sense.
    #[error("{0}")]
    Options(String),
    /// The caller raised the stop flag.
    #[error("interrupted")]
    Interrupted,
    /// A system call failed.
    #[error("cannot {action}: {cause}")]
    Io {
        /// What was being done.
        action: String,
        /// What the system said.
        cause: io::Error,
    },
    /// A request that sets up or clears away failed.
    #[error(transparent)]
    Client(#[from] ClientError),
    /// A request to a cluster failed, without an error code.
    #[error(transparent)]
    Request(RequestError),
    /// A request could not be encoded, or a response decoded.
    #[error(transparent)]
    Frame(#[from] FrameError),
    /// The broker refused something that the run needs, or broke the protocol.
    #[error("{0}")]
    Broker(String),
    /// The broker answered with this error code.
    #[error("{}", code_name(*.0))]
    Refused(i16),
    /// The engine, running alone, failed or gave back something else than it was given.
    #[error("{0}")]
    Engine(String),
    /// A connection with work outstanding stayed silent.
    #[error("the broker at {address} made no progress for {timeout:?}")]
    Stalled {
        /// The broker's advertised address.
        address: String,
        /// The workload's timeout.
        timeout: Duration,
    },
    /// A fault that needs root was asked for without it.
    #[error("a power cut needs root, loop devices and mkfs.ext4: {0}")]
    NeedsRoot(String),
    /// What was read back differs from what was acknowledged.
    #[error("{lost} acknowledged records were lost and {duplicated} were duplicated")]
    Unverified {
        /// Records that were acknowledged and never read.
        lost: u64,
        /// Reads of a record beyond the first.
        duplicated: u64,
    },
}

impl From<RequestError> for Error {
    fn from(error: RequestError) -> Error {
        match error.kind() {
            ErrorKind::Refused(code) => Error::Refused(code.code()),
            _ => Error::Request(error),
        }
    }
}

impl From<penstock_harness::Error> for Error {
    fn from(error: penstock_harness::Error) -> Error {
        use penstock_harness::Error as Harness;
        match error {
            Harness::Options(text) => Error::Options(text),
            Harness::Interrupted => Error::Interrupted,
            Harness::Io { action, cause } => Error::Io { action, cause },
            Harness::Broker(text) => Error::Broker(text),
            Harness::NeedsRoot(cause) => Error::NeedsRoot(cause),
        }
    }
}

impl penstock_harness::Failure for Error {
    fn is_interruption(&self) -> bool {
        matches!(self, Error::Interrupted)
    }
}

/// Names the action that a system call was part of.
pub(crate) trait During<T> {
    fn during(self, action: impl std::fmt::Display) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: impl std::fmt::Display) -> Result<T, Error> {
        self.map_err(|cause| Error::Io {
            action: action.to_string(),
            cause: cause.into(),
        })
    }
}

/// One of Kafka's error codes, by name and number.
pub(crate) fn code_name(code: i16) -> String {
    match ResponseError::try_from_code(code) {
        Some(error) => format!("{error:?} (error {code})"),
        None => "no error".to_owned(),
    }
}
