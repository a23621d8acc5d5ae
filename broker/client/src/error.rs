//! The ways in which a connection to a broker fails.

use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;

use penstock_protocol::FrameError;

/// Why a call failed. Kafka's error codes are not failures: they arrive inside the response.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// No connection could be made.
    #[error("cannot connect to {addr}: {cause}")]
    Connect {
        /// The address as it was given.
        addr: String,
        /// Why the last attempt failed.
        cause: io::Error,
    },
    /// The broker closed or reset the connection.
    #[error("the broker closed the connection")]
    Closed,
    /// A read or a write made no progress within the timeout.
    #[error("the broker did not answer in time")]
    TimedOut,
    /// Any other failure of the socket.
    #[error("the connection failed: {0}")]
    Io(io::Error),
    /// One side refused the other's certificate, or they share no version or cipher.
    #[error("TLS failed: {0}")]
    Tls(io::Error),
    /// The login was refused.
    #[error("authentication failed: {0}")]
    Authentication(String),
    /// A request could not be encoded, or a response decoded.
    #[error(transparent)]
    Frame(#[from] FrameError),
    /// The next response belongs to another request.
    #[error("expected the response to request {expected}, got that to request {got}")]
    OutOfOrder {
        /// The correlation id that was awaited.
        expected: i32,
        /// The correlation id that arrived.
        got: i32,
    },
    /// The broker serves none of the wanted versions.
    #[error("the broker serves none of versions {wanted:?} of API key {api_key}")]
    NoCommonVersion {
        /// The request's key.
        api_key: i16,
        /// The versions that were asked for.
        wanted: RangeInclusive<i16>,
    },
}

/// Classifies a failed read or write. rustls reports its own failures as `InvalidData`.
pub(crate) fn socket_error(cause: io::Error) -> ClientError {
    match cause.kind() {
        ErrorKind::BrokenPipe | ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof => {
            ClientError::Closed
        }
        ErrorKind::InvalidData => ClientError::Tls(cause),
        ErrorKind::WouldBlock | ErrorKind::TimedOut => ClientError::TimedOut,
        _ => ClientError::Io(cause),
    }
}
