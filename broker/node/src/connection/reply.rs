//! What a connection sends for one request: bytes in memory, and ranges of segment files.

use bytes::Bytes;
use penstock_engine::{Pieces, Slice};

use super::closing::Closing;

/// The outcome of a request, as its connection sees it.
pub enum Reply<F> {
    /// The request gets no reply.
    None,
    Bytes(Bytes),
    Parts(Vec<Part<F>>),
    /// The connection closes once the replies before this one have been sent.
    Close(Closing),
}

impl<F> Reply<F> {
    /// The reply's size on the wire.
    pub fn size(&self) -> usize {
        let size = |part: &Part<F>| match part {
            Part::Bytes(bytes) => bytes.len(),
            Part::Stored(slice) => slice.length as usize,
            Part::Pieces(pieces) => pieces.length() as usize,
        };
        match self {
            Reply::Parts(parts) => parts.iter().map(size).sum(),
            _ => self.memory_bytes(),
        }
    }

    /// How much memory the reply takes, which leaves out the records that are still in files.
    pub fn memory_bytes(&self) -> usize {
        let part = |part: &Part<F>| match part {
            Part::Bytes(bytes) => bytes.len(),
            Part::Stored(_) => 0,
            Part::Pieces(pieces) => size_of_val(&pieces.ranges[..]),
        };
        match self {
            Reply::Bytes(bytes) => bytes.len(),
            Reply::Parts(parts) => parts.iter().map(part).sum(),
            Reply::None | Reply::Close(_) => 0,
        }
    }
}

/// A piece of a reply.
pub enum Part<F> {
    Bytes(Bytes),
    Stored(Slice<F>),
    Pieces(Pieces<F>),
}

impl<F> Part<F> {
    pub fn into_bytes(self) -> Option<Bytes> {
        match self {
            Part::Bytes(bytes) => Some(bytes),
            Part::Stored(_) | Part::Pieces(_) => None,
        }
    }
}
