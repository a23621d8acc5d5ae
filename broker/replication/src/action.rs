//! The I/O that a leader asks its runtime to do.

use penstock_engine::Offset;
use penstock_engine::format::Batch;
use penstock_metadata::{Change, NodeId};

use crate::message::{Lane, Message};
use crate::peer::Peer;

/// What a leader wants done.
pub enum Action {
    Send {
        to: Peer,
        lane: Lane,
        stream: u64,
        message: Message,
        batches: Vec<Batch>,
    },
    /// Find whole batches in the log, and pass their extent to
    /// [`Leader::complete_read`](crate::Leader::complete_read).
    Read(Read),
    Propose(Change),
    /// A follower got bad bytes from this offset on: see whether the log is damaged.
    Verify(Offset),
}

/// A read of the log, for a push to the follower `node`.
#[derive(Clone, Copy, Debug)]
pub struct Read {
    pub node: NodeId,
    pub stream: u64,
    pub lane: Lane,
    pub from: Offset,
    pub until: Offset,
}

/// The batches that a [`Read`] found.
#[derive(Clone, Copy, Debug)]
pub struct ReadExtent {
    pub base_offset: Offset,
    pub next_offset: Offset,
    pub bytes: usize,
}
