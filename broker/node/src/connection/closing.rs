//! The reasons for which a connection ends.

use std::io;

/// Why the broker closes a connection.
#[derive(Debug, thiserror::Error)]
pub enum Closing {
    /// The other end has left, or the broker is done with the connection. This isn't logged.
    #[error("the client has gone")]
    Gone,
    #[error("a request claims {size} bytes, and socket.request.max.bytes is {limit}")]
    RequestSize { size: i32, limit: usize },
    #[error("TLS failed: {0}")]
    Tls(String),
    #[error("authentication failed: {0}")]
    Authentication(String),
    #[error("a request was still incomplete after request.receive.timeout.ms")]
    HalfSent,
    #[error("the client hung up in the middle of a request")]
    CutShort,
    /// A connection quota is used up. The text names the setting and its value.
    #[error("{0}")]
    TooMany(String),
    #[error("it was idle for connections.max.idle.ms")]
    Idle,
    #[error("replies that clients don't read have filled queued.max.request.bytes")]
    Unread,
    #[error("can't send stored records: {0}")]
    Segment(io::Error),
    /// Another shard takes the socket over, so it isn't shut down.
    #[error("it has moved to another shard")]
    Moved,
    #[error("{0}")]
    BadRequest(String),
}
